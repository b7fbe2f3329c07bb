//! The threads that share out the planes of a volume, and the scratch memory of each.

use std::{
    io,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{
    SliceError,
    frame::Geometry,
    kernels::Threads,
    numeric::{filter::Filter, fourier::Fourier, memory::Memory},
};

pub(crate) struct Worker {
    number: usize,
    pub fourier: Fourier,
    /// The room of a [`Filter`].
    pub lines: Vec<f32>,
    /// One float for each pixel of a working plane.
    pub scratch: Vec<f32>,
    pub has_failed: bool,
}

pub(crate) struct Workers {
    threads: Threads,
    workers: Vec<Worker>,
}

impl Workers {
    /// There are `count` of them, the caller included. Each thread calls `start` first.
    pub fn new(geometry: &Geometry, count: usize, start: fn(), memory: &mut Memory) -> io::Result<Self> {
        let matrix = geometry.matrix();
        memory.note(count * size_of::<Worker>());
        let worker = |number| Worker {
            number,
            fourier: Fourier::with_lengths(matrix, geometry.lengths(), memory),
            lines: memory.zeros(Filter::room(matrix.columns)),
            scratch: memory.zeros(matrix.pixels()),
            has_failed: false,
        };
        let workers = (0..count).map(worker).collect();
        Ok(Self { threads: Threads::starting_with(start, count, 0, memory)?, workers })
    }

    /// The calling thread's own.
    pub fn first(&mut self) -> &mut Worker {
        &mut self.workers[0]
    }

    /// Awake threads spin between jobs, and so start the next one at once.
    pub fn set_awake(&mut self, awake: bool) {
        self.threads.set_awake(awake);
    }

    /// Runs every job once, on whichever worker is free.
    pub fn each<J>(
        &mut self,
        jobs: impl DoubleEndedIterator<Item = J> + Send,
        work: impl Fn(&mut Worker, J) + Sync,
    ) -> Result<(), SliceError> {
        let has_panicked = self.threads.for_each_with(&mut self.workers, jobs, work).is_err();
        let failures = self.workers.iter_mut().map(|worker| std::mem::take(&mut worker.has_failed));
        if failures.fold(has_panicked, |any, has_failed| any | has_failed) { Err(SliceError::Internal) } else { Ok(()) }
    }
}

/// What a higher layer keeps once for each worker. No two workers ever wait for the same lock.
pub(crate) struct PerWorker<T>(Vec<Mutex<T>>);

impl<T> PerWorker<T> {
    pub fn new(each: impl IntoIterator<Item = T>, memory: &mut Memory) -> Self {
        let each: Vec<_> = each.into_iter().map(Mutex::new).collect();
        memory.note(each.capacity() * size_of::<Mutex<T>>());
        Self(each)
    }

    pub fn of(&self, worker: &Worker) -> MutexGuard<'_, T> {
        self.0[worker.number].lock().unwrap_or_else(PoisonError::into_inner)
    }
}
