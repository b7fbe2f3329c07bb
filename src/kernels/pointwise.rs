//! Everything between layers: a gather, then a chain of changes on each value, a cache-sized piece at a time.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{
    Kernels, Panicked, Quantization, Storage, Threads,
    values::{Factor, ROUNDER, clamp},
};

/// In a gather, the index of a zero.
pub const ABSENT: u32 = u32::MAX;

const PIECE: usize = 512;
const JOB: usize = 16 * PIECE;

/// One pass's worth of values, read from a tensor.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Which of the inputs.
    pub input: usize,
    /// How that is stored.
    pub encoding: Storage,
    /// Where each value comes from within its pass, unless they are in order.
    pub gather: Option<Vec<u32>>,
}

/// A change to each value.
#[derive(Clone, Debug)]
pub enum Change {
    /// Adds constants, which repeat along the pass.
    Offset(Vec<f32>),
    /// Multiplies by constants, which repeat along the pass.
    Scale(Vec<f32>),
    /// Adds another tensor.
    Add(Operand),
    /// Multiplies by another tensor, taking each pair of values as a complex number. With `true`, by its conjugate.
    Turn(Operand, bool),
    /// Keeps within a lowest and a highest value.
    Clamp(f32, f32),
    /// The absolute value.
    Abs,
    /// The hyperbolic tangent, to within 3e-7.
    Tanh,
    /// The nearest whole number, with ties to even.
    Nearest,
    /// Quantizes and dequantizes.
    Round(Quantization),
}

impl Change {
    /// The other tensor that it reads, if any.
    pub fn operand_mut(&mut self) -> Option<&mut Operand> {
        if let Self::Add(operand) | Self::Turn(operand, _) = self { Some(operand) } else { None }
    }
}

/// A chain of changes from one tensor to another.
#[derive(Clone, Debug)]
pub struct Pointwise {
    /// The values to start from.
    pub source: Operand,
    /// In order.
    pub changes: Vec<Change>,
    /// How results are stored.
    pub output: Storage,
}

impl Pointwise {
    /// The heap that the gathers and constants take.
    pub fn bytes(&self) -> usize {
        let gather = |operand: &Operand| size_of_val(operand.gather.as_deref().unwrap_or_default());
        let each = |change: &Change| match change {
            Change::Offset(values) | Change::Scale(values) => size_of_val(values.as_slice()),
            Change::Add(operand) | Change::Turn(operand, _) => gather(operand),
            _ => 0,
        };
        gather(&self.source) + self.changes.iter().map(each).sum::<usize>()
    }

    /// Each tensor holds one pass after another.
    pub fn run(
        &self,
        kernels: &Kernels,
        threads: &mut Threads,
        passes: usize,
        inputs: &[&[u8]],
        output: &mut [u8],
    ) -> Result<(), Panicked> {
        let size = self.output.size();
        let jobs = output.chunks_mut(output.len() / passes).enumerate().flat_map(|(pass, output)| {
            output.chunks_mut(JOB * size).enumerate().map(move |(job, output)| (pass, job * JOB, output))
        });
        threads.for_each(jobs, |_, (pass, start, output)| {
            let input = |operand: &Operand| {
                let length = inputs[operand.input].len() / passes;
                &inputs[operand.input][pass * length..][..length]
            };
            dispatch!(kernels.level, _ => self.run_job(input, start, output));
        })
    }

    #[inline(always)]
    fn run_job<'a>(&self, input: impl Fn(&Operand) -> &'a [u8], start: usize, output: &mut [u8]) {
        let (mut values, mut others) = ([0.0; PIECE], [0.0; PIECE]);
        for (start, output) in (start..).step_by(PIECE).zip(output.chunks_mut(PIECE * self.output.size())) {
            let values = &mut values[..output.len() / self.output.size()];
            self.source.read(input(&self.source), start, values);
            for change in &self.changes {
                match *change {
                    Change::Offset(ref constants) => combine(values, constants, start, |a, b| a + b),
                    Change::Scale(ref constants) => combine(values, constants, start, |a, b| a * b),
                    Change::Add(ref operand) => {
                        operand.read(input(operand), start, &mut others[..values.len()]);
                        combine(values, &others, 0, |a, b| a + b);
                    }
                    Change::Turn(ref operand, conjugate) => {
                        operand.read(input(operand), start, &mut others[..values.len()]);
                        let sign = if conjugate { -1.0 } else { 1.0 };
                        for (value, &[re, im]) in values.as_chunks_mut().0.iter_mut().zip(others.as_chunks().0) {
                            let (im, [a, b]) = (im * sign, *value);
                            *value = [a * re - b * im, b * re + a * im];
                        }
                    }
                    Change::Clamp(low, high) => map(values, |value| clamp(value, low, high)),
                    Change::Abs => map(values, f32::abs),
                    Change::Tanh => map(values, tanh),
                    Change::Nearest => map(values, f32::round_ties_even),
                    Change::Round(grid) => map(values, |value| grid.steps(value) * grid.scale),
                }
            }
            match self.output {
                Storage::Floats => cast_slice_mut(output).copy_from_slice(values),
                Storage::Bytes(grid) => {
                    for (byte, &value) in output.iter_mut().zip(&*values) {
                        *byte = u8::from_float(grid.steps(value)).wrapping_add(grid.zero);
                    }
                }
            }
        }
    }
}

impl Operand {
    #[inline(always)]
    fn read(&self, pass: &[u8], start: usize, values: &mut [f32]) {
        match self.encoding {
            Storage::Floats => self.read_as(cast_slice(pass), start, values, |value: f32| value),
            Storage::Bytes(Quantization { scale, zero }) => {
                self.read_as(pass, start, values, |byte| (f32::from(byte) - f32::from(zero)) * scale);
            }
        }
    }

    #[inline(always)]
    fn read_as<T: Copy>(&self, stored: &[T], start: usize, values: &mut [f32], decode: impl Fn(T) -> f32) {
        if let Some(gather) = &self.gather {
            for (value, &index) in values.iter_mut().zip(&gather[start..]) {
                *value = stored.get(index as usize).map_or(0.0, |&stored| decode(stored));
            }
        } else {
            for (value, &stored) in values.iter_mut().zip(&stored[start..]) {
                *value = decode(stored);
            }
        }
    }
}

#[inline(always)]
fn map(values: &mut [f32], change: impl Fn(f32) -> f32) {
    for value in values {
        *value = change(*value);
    }
}

/// Pairs `values`, which begin at `start` in the pass, with constants that repeat along it.
#[inline(always)]
fn combine(mut values: &mut [f32], constants: &[f32], start: usize, change: impl Fn(f32, f32) -> f32) {
    if let [constant] = *constants {
        return map(values, |value| change(value, constant));
    }
    let mut next = &constants[start % constants.len()..];
    while !values.is_empty() {
        let (now, later) = values.split_at_mut(next.len().min(values.len()));
        for (value, &constant) in now.iter_mut().zip(next) {
            *value = change(*value, constant);
        }
        (values, next) = (later, constants);
    }
}

/// `m / (m + 2)` with `m = exp(2x) - 1`, which keeps its precision near zero. Branch-free, so that it vectorizes.
#[inline(always)]
fn tanh(value: f32) -> f32 {
    // Beyond 9 the result is 1 in `f32`.
    let doubled = 2.0 * clamp(value, -9.0, 9.0);
    let shifted = doubled * std::f32::consts::LOG2_E + ROUNDER;
    let rest = doubled - (shifted - ROUNDER) * std::f32::consts::LN_2;
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    let series =
        [720.0, 120.0, 24.0, 6.0, 2.0].iter().fold(1.0 / 5040.0, |sum, factorial| sum * rest + 1.0 / factorial);
    let m = power * (rest + rest * rest * series) + (power - 1.0);
    m / (m + 2.0)
}

/// The mean of each run of `input`, one for each float of `output`.
pub fn mean(input: &[u8], output: &mut [u8]) {
    let (input, output): (&[f32], &mut [f32]) = (cast_slice(input), cast_slice_mut(output));
    for (run, mean) in input.chunks(input.len() / output.len()).zip(output) {
        *mean = (run.iter().map(|&value| f64::from(value)).sum::<f64>() / run.len() as f64) as f32;
    }
}

/// Rounds each pass to 256 steps that span its own values and zero, as ONNX's `DynamicQuantizeLinear` does.
pub fn round_to_own_range(kernels: &Kernels, passes: usize, input: &[u8], output: &mut [u8]) {
    let (input, output): (&[f32], &mut [f32]) = (cast_slice(input), cast_slice_mut(output));
    for (pass, rounded) in input.chunks(input.len() / passes).zip(output.chunks_mut(input.len() / passes)) {
        dispatch!(kernels.level, _ => round_pass(pass, rounded));
    }
}

#[inline(always)]
fn round_pass(pass: &[f32], rounded: &mut [f32]) {
    // Magnitudes order like their bits, and integers reduce in vector lanes. Flipping the sign finds the lowest value.
    let [high, low] = [0, i32::MIN].map(|sign| {
        f32::from_bits(pass.iter().fold(0, |largest, value| largest.max(value.to_bits() as i32 ^ sign)) as u32)
    });
    let scale = clamp((high + low) / 255.0, f32::MIN_POSITIVE, f32::INFINITY);
    let grid = Quantization { scale, zero: (low / scale).round_ties_even() as u8 };
    for (rounded, &value) in rounded.iter_mut().zip(pass) {
        *rounded = grid.steps(value) * scale;
    }
}
