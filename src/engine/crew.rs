//! The threads that share out the planes of a volume, and what each of them keeps for itself.

use super::SliceError;
use crate::{
    ModelError,
    faults::MotionCheck,
    frame::Geometry,
    kernels::Threads,
    model::Stages,
    numeric::{fourier::Fourier, memory::Memory, phase::Leveller},
};

pub(super) struct Worker {
    pub fourier: Fourier,
    pub leveller: Leveller,
    pub motion: MotionCheck,
    /// One float for each pixel of a working plane.
    pub scratch: Vec<f32>,
    /// The default model's networks. An imported AUTOMAP is too large to have one for each thread.
    pub stages: Option<Stages>,
    pub has_failed: bool,
}

pub(super) struct Crew {
    threads: Threads,
    workers: Vec<Worker>,
}

impl Crew {
    /// There are `count` workers, the caller among them. The others get twins of `stages`.
    pub fn new(
        geometry: &Geometry,
        count: usize,
        stages: Option<Stages>,
        memory: &mut Memory,
    ) -> Result<Self, ModelError> {
        let twin = |_| stages.as_ref().map(|stages| stages.twin(memory)).transpose();
        let twins = (1..count).map(twin).collect::<Result<Vec<_>, _>>()?;
        let matrix = geometry.matrix();
        memory.note(count * size_of::<Worker>());
        let worker = |stages| Worker {
            fourier: Fourier::with_lengths(matrix, geometry.lengths(), memory),
            leveller: Leveller::new(matrix, memory),
            motion: MotionCheck::new(matrix, memory),
            scratch: memory.zeros(matrix.pixels()),
            stages,
            has_failed: false,
        };
        let workers = [stages].into_iter().chain(twins).map(worker).collect();
        Ok(Self { threads: Threads::starting_with(Stages::prepare_thread, count, 0, memory)?, workers })
    }

    /// The calling thread's own.
    pub fn first(&mut self) -> &mut Worker {
        &mut self.workers[0]
    }

    pub fn stages(&self) -> Option<&Stages> {
        self.workers[0].stages.as_ref()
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
