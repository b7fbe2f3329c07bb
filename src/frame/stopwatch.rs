//! Where the time of the last frame went.

use std::time::{Duration, Instant};

use crate::numeric::memory::Memory;

pub(crate) struct Stopwatch {
    since: Instant,
    /// Never grows past the room that it was given.
    laps: Vec<(&'static str, Duration)>,
}

impl Stopwatch {
    /// The engine's own steps are fewer than this.
    const STEPS: usize = 24;

    pub fn new(operations: usize, memory: &mut Memory) -> Self {
        Self { since: Instant::now(), laps: memory.room(Self::STEPS + operations).unwrap_or_default() }
    }

    pub fn start(&mut self) {
        self.laps.clear();
        self.since = Instant::now();
    }

    /// Ends a step.
    pub fn lap(&mut self, name: &'static str) {
        self.part(name, self.since.elapsed());
    }

    /// Takes a part that was timed elsewhere out of the step in hand.
    pub fn part(&mut self, name: &'static str, time: Duration) {
        self.since += time;
        if self.laps.len() < self.laps.capacity() {
            self.laps.push((name, time));
        }
    }

    pub fn laps(&self) -> &[(&'static str, Duration)] {
        &self.laps
    }
}
