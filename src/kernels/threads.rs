//! The thread hand-over: workers start at load, spin during a slice, sleep between slices, and never allocate.
#![allow(unsafe_code)]

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{
        Arc, Barrier, Mutex, PoisonError, RwLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
};

use super::Aligned;
use crate::numeric::memory::Memory;

/// A waiting thread spins this many times, which covers the usual gap between two layers.
const SPINS: u32 = 1000;
/// It then yields this many times, and then sleeps, since yielding never lets a thread of lower priority run.
const YIELDS: u32 = 1000;

type Task<'a> = &'a (dyn Fn(&mut [u8], Role) + Sync);

#[derive(Clone, Copy)]
enum Role {
    Caller,
    Worker,
}

/// A job panicked, so whatever the jobs were writing is incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a thread panicked and left its work unfinished")]
pub struct Panicked;

#[derive(Default)]
struct Shared {
    /// Workers hold the read lock while they work, so taking the write lock waits for just those that joined in.
    task: RwLock<Option<Task<'static>>>,
    tasks_posted: AtomicUsize,
    awake: AtomicBool,
    stopping: AtomicBool,
}

/// The calling thread and its workers, each with scratch memory of its own.
///
/// The child of a `fork` has none of the workers, so there the caller does all the work.
pub struct Threads {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// The process in which the workers live.
    process: u32,
    scratch: Aligned<u8>,
}

impl Threads {
    /// `count` includes the caller. No worker starts unless `memory` is real.
    pub fn new(count: usize, scratch_bytes: usize, memory: &mut Memory) -> io::Result<Self> {
        Self::starting_with(|| (), count, scratch_bytes, memory)
    }

    /// Each worker has called `start` by the time that this returns.
    pub fn starting_with(start: fn(), count: usize, scratch_bytes: usize, memory: &mut Memory) -> io::Result<Self> {
        let scratch = Aligned::zeroed(scratch_bytes, memory);
        let mut threads = Self { shared: Arc::default(), workers: Vec::new(), process: process::id(), scratch };
        for _ in 1..count {
            let (shared, scratch) = (threads.shared.clone(), Aligned::zeroed(scratch_bytes, memory));
            if !memory.is_real() {
                continue;
            }
            // A starting thread allocates, which must be over before the first slice.
            let started = Arc::new(Barrier::new(2));
            let announce = started.clone();
            threads.workers.push(thread::Builder::new().name("automap-gate".into()).spawn(move || {
                start();
                announce.wait();
                shared.work(scratch);
            })?);
            started.wait();
        }
        Ok(threads)
    }

    /// Awake workers spin between calls, ready for the next. Otherwise each call has to wake them.
    pub fn set_awake(&mut self, awake: bool) {
        self.shared.awake.store(awake, Ordering::Release);
        if awake && self.has_workers() {
            self.wake();
        }
    }

    /// Runs every job once, on whichever thread is free, with that thread's dirty scratch memory. The caller and the
    /// workers start from opposite ends, so that from layer to layer each finds its inputs in its own cache.
    pub fn for_each<J>(
        &mut self,
        jobs: impl DoubleEndedIterator<Item = J> + Send,
        work: impl Fn(&mut [u8], J) + Sync,
    ) -> Result<(), Panicked> {
        let jobs = Mutex::new(jobs);
        self.share(&|scratch, role| role.take_from(&jobs).for_each(|job| work(scratch, job)))
    }

    /// Like [`Threads::for_each`], but each thread borrows one of `states`. Threads that find none left stay idle.
    ///
    /// # Panics
    /// If `states` is empty.
    pub fn for_each_with<T: Send, J>(
        &mut self,
        states: &mut [T],
        jobs: impl DoubleEndedIterator<Item = J> + Send,
        work: impl Fn(&mut T, J) + Sync,
    ) -> Result<(), Panicked> {
        assert!(!states.is_empty());
        let (states, jobs) = (Mutex::new(states.iter_mut()), Mutex::new(jobs));
        self.share(&|_, role| {
            if let Some(state) = role.take_from(&states).next() {
                role.take_from(&jobs).for_each(|job| work(state, job));
            }
        })
    }

    /// Runs `task` on this thread, and on every worker that comes in time.
    fn share(&mut self, task: Task<'_>) -> Result<(), Panicked> {
        let panicked = AtomicBool::new(false);
        let guarded = |scratch: &mut [u8], role| {
            if catch_unwind(AssertUnwindSafe(|| task(scratch, role))).is_err() {
                panicked.store(true, Ordering::Relaxed);
            }
        };
        let posted = self.has_workers().then(|| {
            // SAFETY: only the lifetime changes. Workers use the task under the read lock alone, and dropping
            // `Posted` takes it back under the write lock before this function returns or unwinds.
            self.shared.post(Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(&guarded) }));
            self.shared.tasks_posted.fetch_add(1, Ordering::Release);
            Posted(&self.shared)
        });
        self.wake();
        guarded(&mut self.scratch, Role::Caller);
        drop(posted);
        if panicked.load(Ordering::Relaxed) { Err(Panicked) } else { Ok(()) }
    }

    /// After a `fork` it forgets them, since they cannot be joined, and one may have held the lock at that moment.
    fn has_workers(&mut self) -> bool {
        if !self.workers.is_empty() && process::id() != self.process {
            self.workers.drain(..).for_each(std::mem::forget);
        }
        !self.workers.is_empty()
    }

    fn wake(&self) {
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.set_awake(true);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Role {
    fn take_from<I: DoubleEndedIterator>(self, items: &Mutex<I>) -> impl Iterator<Item = I::Item> {
        // The lock is poisoned only by a panic, which fails the call anyway.
        std::iter::from_fn(move || match self {
            Self::Caller => items.lock().ok()?.next(),
            Self::Worker => items.lock().ok()?.next_back(),
        })
    }
}

/// Takes the task back when it is dropped.
struct Posted<'a>(&'a Shared);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        self.0.post(None);
    }
}

impl Shared {
    fn post(&self, task: Option<Task<'static>>) {
        let mut waits = 0;
        let mut slot = loop {
            match self.task.try_write() {
                Ok(slot) => break slot,
                Err(_) if pause(&mut waits) => {}
                Err(_) => break self.task.write().unwrap_or_else(PoisonError::into_inner),
            }
        };
        *slot = task;
    }

    fn work(&self, mut scratch: Aligned<u8>) {
        let (mut seen, mut waits) = (0, 0);
        while !self.stopping.load(Ordering::Acquire) {
            let posted = self.tasks_posted.load(Ordering::Acquire);
            if posted != seen
                && let Ok(task) = self.task.try_read()
            {
                (seen, waits) = (posted, 0);
                task.inspect(|task| task(&mut scratch, Role::Worker));
            } else if !(self.awake.load(Ordering::Acquire) && pause(&mut waits)) {
                thread::park();
                waits = 0;
            }
        }
    }
}

/// Waits a moment. Returns false, at once, when it is time to sleep instead.
fn pause(waits: &mut u32) -> bool {
    match *waits {
        ..SPINS => std::hint::spin_loop(),
        done if done < SPINS + YIELDS => thread::yield_now(),
        _ => return false,
    }
    *waits += 1;
    true
}
