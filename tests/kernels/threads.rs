//! The thread hand-over survives a panic and a `fork`.
#![allow(unsafe_code)]

use std::{
    sync::{
        Barrier,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use automap_gate::{
    kernels::{Panicked, Threads},
    memory::Memory,
};

fn threads(count: usize) -> Threads {
    Threads::new(count, 0, &mut Memory::reserving()).unwrap()
}

fn adds_up(threads: &mut Threads) -> bool {
    let total = AtomicUsize::new(0);
    let outcome = threads.for_each(1..=100, |_, job| _ = total.fetch_add(job, Ordering::Relaxed));
    outcome.is_ok() && total.into_inner() == 5050
}

#[test]
fn a_panic_on_either_thread_fails_the_call_and_not_the_next() {
    let (mut threads, caller) = (threads(2), thread::current().id());
    for on_caller in [false, true] {
        // The barrier makes each thread take one of the two jobs.
        let both_started = Barrier::new(2);
        let outcome = threads.for_each(0..2, |_, _| {
            both_started.wait();
            if (thread::current().id() == caller) == on_caller {
                std::panic::resume_unwind(Box::new("on purpose"));
            }
        });
        assert_eq!(outcome, Err(Panicked));
        assert!(adds_up(&mut threads));
    }
}

#[test]
fn each_thread_has_a_state_of_its_own() {
    let (mut states, both_started) = ([None; 2], Barrier::new(2));
    let note_thread = |state: &mut Option<_>, _| {
        both_started.wait();
        *state = Some(thread::current().id());
    };
    threads(2).for_each_with(&mut states, 0..2, note_thread).unwrap();
    assert_ne!(states[0].unwrap(), states[1].unwrap());

    let mut total = [0];
    threads(3).for_each_with(&mut total, 1..=100, |total, job| *total += job).unwrap();
    assert_eq!(total, [5050]);
}

#[test]
fn the_child_of_a_fork_can_run_and_close() {
    for runs_first in [false, true] {
        let mut threads = threads(3);
        threads.set_awake(true);
        assert!(adds_up(&mut threads));
        // SAFETY: the child only uses and drops `threads`, and leaves by `_exit`. The alarm ends it if it hangs.
        let status = unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(20);
                let works = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
                    let works = !runs_first || adds_up(&mut threads);
                    drop(threads);
                    works
                }));
                libc::_exit(i32::from(!works.unwrap_or(false)));
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!(status, 0);
        assert!(adds_up(&mut threads));
    }
}
