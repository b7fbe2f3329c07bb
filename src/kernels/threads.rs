//! The thread hand-over: workers start at load, spin during a slice, sleep between slices, and never allocate.
#![allow(unsafe_code)]

use std::{
    io,
    sync::{
        Arc, Barrier, Mutex, RwLock, TryLockError,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::{self, JoinHandle},
};

use super::aligned::Aligned;

type Task<'a> = &'a (dyn Fn(&mut [u8], Role) + Sync);

#[derive(Clone, Copy)]
enum Role {
    Caller,
    Worker,
}

#[derive(Default)]
struct Shared {
    /// Workers hold the read lock while they work, so taking the write lock waits for just those that joined in.
    task: RwLock<Option<Task<'static>>>,
    tasks_posted: AtomicUsize,
    awake: AtomicBool,
    stopping: AtomicBool,
}

/// The calling thread and its helpers, each with scratch memory of its own.
pub struct Threads {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    scratch: Aligned<u8>,
}

impl Threads {
    /// `count` includes the caller.
    pub fn new(count: usize, scratch_bytes: usize) -> io::Result<Self> {
        let mut threads = Self { shared: Arc::default(), workers: Vec::new(), scratch: Aligned::zeroed(scratch_bytes) };
        for _ in 1..count {
            let (shared, scratch) = (threads.shared.clone(), Aligned::zeroed(scratch_bytes));
            // A starting thread allocates, which must be over before the first slice.
            let started = Arc::new(Barrier::new(2));
            let announce = started.clone();
            threads.workers.push(thread::Builder::new().name("automap-gate".into()).spawn(move || {
                announce.wait();
                shared.work(scratch);
            })?);
            started.wait();
        }
        Ok(threads)
    }

    /// Awake workers spin, ready for the next layer. Sleeping ones take no part.
    pub fn set_awake(&self, awake: bool) {
        self.shared.awake.store(awake, Ordering::Release);
        if awake {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
    }

    /// Runs every job once, on whichever thread is free, with that thread's dirty scratch memory. The caller and the
    /// workers start from opposite ends, so that from layer to layer each finds its inputs in its own cache.
    pub(super) fn for_each<J>(
        &mut self,
        jobs: impl DoubleEndedIterator<Item = J> + Send,
        work: impl Fn(&mut [u8], J) + Sync,
    ) {
        let jobs = Mutex::new(jobs);
        let next = |role| loop {
            match (jobs.try_lock(), role) {
                (Ok(mut jobs), Role::Caller) => return jobs.next(),
                (Ok(mut jobs), Role::Worker) => return jobs.next_back(),
                (Err(TryLockError::WouldBlock), _) => std::hint::spin_loop(),
                (Err(TryLockError::Poisoned(_)), _) => return None,
            }
        };
        self.share(&|scratch, role| {
            while let Some(job) = next(role) {
                work(scratch, job);
            }
        });
    }

    fn share(&mut self, task: Task<'_>) {
        struct Withdraw<'a>(&'a Shared);
        impl Drop for Withdraw<'_> {
            fn drop(&mut self) {
                self.0.post(None);
            }
        }
        let _withdraw = Withdraw(&self.shared);
        // SAFETY: only the lifetime changes. Workers use the task under the read lock alone, and `_withdraw` takes
        // it back under the write lock before this function returns or unwinds.
        self.shared.post(Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(task) }));
        self.shared.tasks_posted.fetch_add(1, Ordering::Release);
        task(&mut self.scratch, Role::Caller);
    }
}

impl Shared {
    fn post(&self, task: Option<Task<'static>>) {
        let mut waits = 0;
        loop {
            match self.task.try_write() {
                Ok(mut slot) => return *slot = task,
                Err(_) => pause(&mut waits),
            }
        }
    }

    fn work(&self, mut scratch: Aligned<u8>) {
        // A job left half done would be a plausible wrong image.
        struct AbortOnPanic;
        impl Drop for AbortOnPanic {
            fn drop(&mut self) {
                if thread::panicking() {
                    std::process::abort();
                }
            }
        }
        let (_abort, mut seen, mut waits) = (AbortOnPanic, 0, 0);
        while !self.stopping.load(Ordering::Acquire) {
            let posted = self.tasks_posted.load(Ordering::Acquire);
            if posted != seen
                && let Ok(task) = self.task.try_read()
            {
                (seen, waits) = (posted, 0);
                task.inspect(|task| task(&mut scratch, Role::Worker));
            } else if self.awake.load(Ordering::Acquire) {
                pause(&mut waits);
            } else {
                thread::park();
            }
        }
    }
}

/// Spins at first, then yields, in case the thread being waited for needs this core.
fn pause(waits: &mut u32) {
    *waits = waits.saturating_add(1);
    if *waits < 1000 { std::hint::spin_loop() } else { thread::yield_now() }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.set_awake(true);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}
