//! What dense and convolution layers share: their interface, and the choice of product.

use std::io;

use super::{
    Kernel, Kernels, Storage, Threads,
    values::{Factor, Staging, Sum},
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
    pub input: Storage,
    /// The range of the weights.
    pub weights: WeightKind,
    /// What follows the sums.
    pub finish: &'a Finish,
    /// How results are stored.
    pub output: Storage,
}

/// Builds a layer around whichever product [`Arithmetic::build`] chooses.
pub(super) trait Builder {
    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Box<dyn Layer>;
}

/// Leaves room in 16 bits to add any weight.
const LARGEST_WORD: f32 = 32767.0 - 255.0;
/// The deepest sum of 16-bit inputs and int8 weights that cannot pass 32 bits.
pub(super) const WORD_DEPTH: usize = 512;
/// The same for 8-bit inputs and weights.
const BYTE_DEPTH: usize = i32::MAX as usize / (255 * 255);

impl Arithmetic<'_> {
    pub(super) fn byte_kernel(&self) -> Option<Kernel<u8, i8, i32>> {
        self.kernels.bytes.filter(|_| self.input != Storage::Floats && self.weights == WeightKind::Int8)
    }

    /// Chooses the fastest product whose sums of `depth` terms cannot overflow. `streamed` weights are read from
    /// main memory, and so stay narrow.
    pub(super) fn build(&self, depth: usize, streamed: bool, builder: impl Builder) -> Box<dyn Layer> {
        let kernels = self.kernels;
        let (as_floats, as_words, deepest) = match self.input {
            Storage::Floats if self.weights == WeightKind::Int9 => {
                (Staging::Floats, Staging::Scaled(LARGEST_WORD), WORD_DEPTH / 2)
            }
            Storage::Floats => (Staging::Floats, Staging::Scaled(LARGEST_WORD), WORD_DEPTH),
            Storage::Bytes(input) => {
                let centred = Staging::Bytes { offset: input.zero.into(), zero: 0 };
                (centred, centred, BYTE_DEPTH)
            }
        };
        if self.weights == WeightKind::Float || depth > deepest {
            builder.build(kernels.floats, as_floats)
        } else if let (Some(kernel), Storage::Bytes(input)) = (self.byte_kernel(), self.input) {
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
