//! Repeated runs of one piece of work: their times, and the allocations that they make.

use std::{
    alloc::System,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Turns that we and the peers take, so that a change in the machine's speed falls on all alike.
pub const TURNS: usize = 5;
pub const TURN: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Runs {
    pub milliseconds: Vec<f64>,
    /// In all runs together, timed or not.
    pub allocations: usize,
}

/// In milliseconds.
#[derive(Serialize, Deserialize)]
pub struct Latency {
    pub median: f64,
    pub p99: f64,
    pub worst: f64,
}

impl Runs {
    /// Runs `work` untimed, to bring its memory into the caches.
    pub fn warm_up<T>(&mut self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let outcome = self.time(work);
        self.milliseconds.pop();
        outcome
    }

    pub fn time<T>(&mut self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let (region, start) = (Region::new(ALLOCATOR), Instant::now());
        let outcome = work();
        let (elapsed, change) = (start.elapsed(), region.change());
        self.allocations += change.allocations + change.reallocations;
        self.milliseconds.push(elapsed.as_secs_f64() * 1e3);
        outcome
    }

    /// Warms up, and then times `work` for one turn, or once if it takes longer. Gives the outcome of the last run.
    pub fn take_turn<T>(&mut self, mut work: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        self.warm_up(&mut work)?;
        let start = Instant::now();
        loop {
            let outcome = self.time(&mut work)?;
            if start.elapsed() >= TURN {
                return Ok(outcome);
            }
        }
    }

    pub fn median(&self) -> f64 {
        Latency::of(&self.milliseconds).median
    }
}

impl Latency {
    pub fn of(times: &[f64]) -> Self {
        let mut sorted = times.to_vec();
        sorted.sort_by(f64::total_cmp);
        let [median, p99, worst] =
            [0.5, 0.99, 1.0].map(|share| sorted[(sorted.len() as f64 * share).ceil() as usize - 1]);
        Self { median, p99, worst }
    }
}
