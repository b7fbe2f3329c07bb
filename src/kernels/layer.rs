//! What dense and convolution layers share: their interface, the choice of product, and the work after the sums.

use std::io;

use fearless_simd::{f32x16, i32x16, prelude::*, u8x16};

use super::{
    Encoding, Kernel, Kernels, PANEL, Threads,
    values::{Factor, ROUNDER, Staging, Sum, clamp},
};

/// A planned layer. It reserves nothing large until it is given its weights.
pub trait Layer: Send {
    /// The method and the product, for people.
    fn method(&self) -> String;
    /// The multiply-adds that a run really does.
    fn multiply_adds(&self) -> u64;
    /// The heap that the packed weights will take.
    fn weight_bytes(&self) -> usize;
    /// The rest of the heap that `load` will keep.
    fn buffer_bytes(&self) -> usize;
    /// The scratch memory that each thread needs.
    fn scratch_bytes(&self) -> usize;
    /// Packs the weights. `read` fills its buffer with the next of them, as steps from zero if they are integers.
    fn load(&mut self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<()>;
    /// Input and output hold one pass after another, with the channels of a pixel together.
    fn run(&mut self, threads: &mut Threads, input: &[u8], output: &mut [u8]);
    /// For a layer planned with [`DenseShape::fixed_offsets`](super::DenseShape): the offsets of its perturbed passes.
    fn learn_offsets(&mut self, _threads: &mut Threads, _offsets: &[f32]) {}
    /// For such a layer: what the offsets are multiplied by in the next run.
    fn set_amplitude(&mut self, _amplitude: f32) {}
}

/// How many inputs go through a layer at once.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    /// All of them.
    pub count: usize,
    /// The first few, which make the image. The others feed only scores, and may be rounded more.
    pub clean: usize,
    /// How far the others are from those, as a share of the network's input, which bounds that rounding.
    pub perturbation: f32,
}

/// The range of a layer's weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeightKind {
    /// Any float.
    Float,
    /// From -128 to 127.
    Int8,
    /// From -255 to 255: bytes with a zero point off the middle.
    Int9,
}

/// What follows the sums: `clamp(sum * scale + bias)`, with a scale and a bias for each output channel.
#[derive(Clone, Debug)]
pub struct Finish {
    /// What one step of a channel's weights is worth.
    pub scale: Vec<f32>,
    /// Added after scaling.
    pub bias: Vec<f32>,
    /// The lowest result.
    pub low: f32,
    /// The highest result.
    pub high: f32,
}

/// Everything about a layer but its shape and its weights.
#[derive(Clone, Copy)]
pub struct Arithmetic<'a> {
    /// The instruction set.
    pub kernels: Kernels,
    /// The batch.
    pub passes: Passes,
    /// Floats meet integer weights at 16 bits.
    pub input: Encoding,
    /// The range of the weights.
    pub weights: WeightKind,
    /// What follows the sums.
    pub finish: &'a Finish,
    /// How results are stored.
    pub output: Encoding,
}

/// Builds a layer around whichever product [`Arithmetic::build`] chooses.
pub(super) trait Builder {
    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Box<dyn Layer>;
}

/// The deepest sum of 16-bit inputs and int8 weights that cannot pass 32 bits.
pub(super) const WORD_DEPTH: usize = 512;
/// The same for 8-bit inputs and weights.
const BYTE_DEPTH: usize = i32::MAX as usize / (255 * 255);

impl Arithmetic<'_> {
    pub(super) fn byte_kernel(&self) -> Option<Kernel<u8, i8, i32>> {
        self.kernels.bytes.filter(|_| self.input != Encoding::Floats && self.weights == WeightKind::Int8)
    }

    /// Chooses the fastest product whose sums of `depth` terms cannot overflow. `streamed` weights are read from
    /// main memory, and so stay narrow.
    pub(super) fn build(&self, depth: usize, streamed: bool, builder: impl Builder) -> Box<dyn Layer> {
        let kernels = self.kernels;
        let (as_floats, as_words, deepest) = match self.input {
            Encoding::Floats if self.weights == WeightKind::Int9 => {
                (Staging::Floats, Staging::Scaled(32767.0), WORD_DEPTH / 2)
            }
            Encoding::Floats => (Staging::Floats, Staging::Scaled(32767.0), WORD_DEPTH),
            Encoding::Bytes(input) => {
                let centred = Staging::Bytes { offset: input.zero.into(), zero: 0 };
                (centred, centred, BYTE_DEPTH)
            }
        };
        if self.weights == WeightKind::Float || depth > deepest {
            builder.build(kernels.floats, as_floats)
        } else if let (Some(kernel), Encoding::Bytes(input)) = (self.byte_kernel(), self.input) {
            let offset = if kernels.signed_bytes { 128 } else { 0 };
            builder.build(kernel, Staging::Bytes { offset, zero: i16::from(input.zero) - offset })
        } else if streamed && self.weights == WeightKind::Int8 {
            builder.build(kernels.words_by_bytes, as_words)
        } else {
            builder.build(kernels.words, as_words)
        }
    }
}

/// Names a product by the widths of its factors.
pub(super) fn product_name<A, W>() -> String {
    match (8 * size_of::<A>(), 8 * size_of::<W>()) {
        (32, _) => "f32".into(),
        (input, weight) => format!("{input} x {weight} bits"),
    }
}

/// A [`Finish`] from the units of the factors straight to those of the stored output, in whole panels.
pub(super) struct Epilogue {
    scale: Vec<[f32; PANEL]>,
    bias: Vec<[f32; PANEL]>,
    low: f32,
    high: f32,
    pub output: Encoding,
}

impl Epilogue {
    /// The channels repeat if there are more `columns` than channels.
    pub fn new(arithmetic: &Arithmetic<'_>, columns: usize) -> Self {
        let Arithmetic { finish, output, .. } = *arithmetic;
        let input_step = if let Encoding::Bytes(input) = arithmetic.input { input.scale } else { 1.0 };
        let (step, zero, lowest, highest) = match output {
            Encoding::Floats => (1.0, 0.0, f32::NEG_INFINITY, f32::INFINITY),
            Encoding::Bytes(output) => (output.scale, output.zero.into(), 0.0, 255.0),
        };
        let panels = |values: &[f32], convert: &dyn Fn(f32) -> f32| {
            let panel = |panel| std::array::from_fn(|lane| convert(values[(panel * PANEL + lane) % values.len()]));
            (0..columns.div_ceil(PANEL)).map(panel).collect()
        };
        Self {
            scale: panels(&finish.scale, &|scale| scale * input_step / step),
            bias: panels(&finish.bias, &|bias| bias / step + zero),
            low: clamp(finish.low / step + zero, lowest, highest),
            high: clamp(finish.high / step + zero, lowest, highest),
            output,
        }
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(self.scale.as_slice())
    }

    /// Takes a constant part off a column's sums.
    pub fn subtract(&mut self, column: usize, sum: f32) {
        self.bias[column / PANEL][column % PANEL] -= sum * self.scale[column / PANEL][column % PANEL];
    }

    /// The constants of one panel, for sums whose inputs were in steps of `step`.
    #[inline(always)]
    pub fn panel<S: Simd>(&self, simd: S, panel: usize, step: f32) -> PanelEpilogue<S> {
        PanelEpilogue {
            scale: f32x16::from_slice(simd, &self.scale[panel]) * step,
            bias: f32x16::from_slice(simd, &self.bias[panel]),
            low: f32x16::splat(simd, self.low),
            high: f32x16::splat(simd, self.high),
            quantized: self.output != Encoding::Floats,
            start: panel * PANEL,
        }
    }
}

pub(super) struct PanelEpilogue<S: Simd> {
    scale: f32x16<S>,
    bias: f32x16<S>,
    low: f32x16<S>,
    high: f32x16<S>,
    quantized: bool,
    start: usize,
}

impl<S: Simd> PanelEpilogue<S> {
    /// Finishes the panel's sums into their place in one row of output, which may end within the panel.
    #[inline(always)]
    pub fn store(&self, sums: f32x16<S>, row: &mut [u8]) {
        // In this order of operands a NaN survives on every instruction set.
        let values = self.high.min(self.low.max(sums.mul_add(self.scale, self.bias)));
        if self.quantized {
            let (low, high) = ((values + ROUNDER).bitcast::<i32x16<S>>() & 255).split();
            let (low, high) = low.relaxed_narrow(high).cast_unsigned().split();
            let bytes: u8x16<S> = low.relaxed_narrow(high);
            match row.get_mut(self.start..self.start + PANEL) {
                Some(whole) => bytes.store_slice(whole),
                None => store_some(std::hint::black_box(bytes.to_array()).as_slice(), &mut row[self.start..]),
            }
        } else {
            let row = &mut row[self.start * size_of::<f32>()..];
            match row.get_mut(..size_of::<[f32; PANEL]>()) {
                Some(whole) => values.to_bytes().store_slice(whole),
                None => store_some(std::hint::black_box(values.to_bytes().to_array()).as_slice(), row),
            }
        }
    }
}

/// Its callers hide `lanes` from the compiler, which would otherwise send whole panels through the stack as well.
#[cold]
fn store_some(lanes: &[u8], target: &mut [u8]) {
    target.copy_from_slice(&lanes[..target.len()]);
}
