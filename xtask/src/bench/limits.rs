//! What one core of this machine can do at best.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use automap_gate::{
    InstructionSet,
    kernels::{Kernel, Kernels, PANEL, Rows},
};
use serde::{Deserialize, Serialize};

/// Far more than any cache holds.
const MEMORY_BYTES: usize = 256 << 20;
const TRIAL: Duration = Duration::from_millis(10);
const TRIALS: usize = 20;

/// All in thousands of millions a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// Multiply-adds of the innermost loops, on operands that stay in cache.
    pub floats: f64,
    pub words: f64,
    pub bytes: Option<f64>,
    /// Bytes read from main memory.
    pub memory: f64,
}

impl Limits {
    pub fn measure(set: InstructionSet) -> Self {
        let kernels = Kernels::new(set).expect("an engine runs on this set");
        let memory = vec![1_u64; MEMORY_BYTES / size_of::<u64>()];
        Self {
            floats: arithmetic(kernels.floats),
            words: arithmetic(kernels.tiles),
            bytes: kernels.bytes.map(arithmetic),
            memory: [1, 2, 4, 8]
                .map(|streams| best_rate(MEMORY_BYTES, || read(&memory, streams)))
                .into_iter()
                .fold(0.0, f64::max),
        }
    }

    pub fn printed(self) -> Self {
        let bytes = self.bytes.map_or(String::new(), |rate| format!("{rate:.0} at 8 bits, "));
        println!("One core: {bytes}{:.0} at 16 bits and {:.0} in f32, in G multiply-adds/s", self.words, self.floats);
        println!("Memory: {:.1} GB/s from one core", self.memory);
        self
    }

    /// The limit of the product that an operation's method names.
    pub fn of_method(&self, method: &str) -> f64 {
        match self.bytes {
            Some(rate) if method.ends_with(" 8 x 8 bits") => rate,
            _ if method.ends_with("bits") => self.words,
            _ => self.floats,
        }
    }
}

/// One read a cache line, so that only the memory can be the limit. Several streams keep more reads in flight.
fn read(memory: &[u64], streams: usize) {
    let (memory, length) = (black_box(memory), memory.len() / streams);
    let across = |line: usize| (0..streams).fold(0, |all, stream| all ^ memory[stream * length + line]);
    black_box((0..length).step_by(8).fold(0, |all, line| all ^ across(line)));
}

fn arithmetic<A: Copy + Default, W: Copy + Default, S: Copy + Default>(kernel: Kernel<A, W, S>) -> f64 {
    const ROWS: usize = 42;
    const COLUMNS: usize = 3 * PANEL;
    let depth = 256 / size_of::<W>();
    let (inputs, weights) = (vec![A::default(); depth + ROWS * 8], vec![W::default(); depth * COLUMNS + 64]);
    let weights = &weights[weights.as_ptr().align_offset(64)..][..depth * COLUMNS];
    let mut sums = vec![S::default(); ROWS * COLUMNS];
    let (rows, terms) = (Rows::plain(&inputs, ROWS, 8, depth), [S::default(); COLUMNS]);
    best_rate(ROWS * depth * COLUMNS, || kernel.multiply_studied(&rows, weights, &terms, &mut sums))
}

fn best_rate(amount: usize, mut work: impl FnMut()) -> f64 {
    let trial = |_| {
        let (start, mut done) = (Instant::now(), 0.0);
        while start.elapsed() < TRIAL {
            work();
            done += amount as f64;
        }
        done / start.elapsed().as_secs_f64() / 1e9
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}
