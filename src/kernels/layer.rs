//! What dense and convolution layers share: their interface, and the choice of product.

use super::{
    Kernel, Kernels, Panicked, Storage, Threads,
    values::{Factor, Staging, Sum},
};

/// A layer with its packed weights. One that was made from a ledger that only counts must never run.
pub trait Layer: Send + Sync {
    /// What a call of the planned size takes. A smaller image takes no more.
    fn cost(&self) -> Cost;
    /// Fills the call's output.
    fn run(&self, call: Call<'_>) -> Result<(), Panicked>;
    /// For a layer planned with [`DenseShape::fixed_offsets`](super::DenseShape): the call's input holds the offsets
    /// of the perturbed passes, as floats.
    fn learn_offsets(&self, _call: Call<'_>) -> Result<(), Panicked> {
        Ok(())
    }
}

/// What one call of a layer takes.
pub struct Cost {
    /// The method and the product, for people.
    pub method: String,
    /// The multiply-adds that it really does.
    pub multiply_adds: u64,
    /// The scratch memory of each thread.
    pub scratch_bytes: usize,
    /// The length of [`Call::common`].
    pub common_bytes: usize,
}

/// What one run of a layer works on. Tensors hold one pass after another, with the channels of a pixel together.
pub struct Call<'a> {
    /// With the scratch memory that [`Layer::cost`] asks for.
    pub threads: &'a mut Threads,
    /// Dirty, [aligned](super::Aligned) scratch memory that the threads share.
    pub common: &'a mut [u8],
    /// The rows and columns of a convolution's input, if they are fewer than planned, by a multiple of the stride.
    pub image: Option<[usize; 2]>,
    /// What fixed offsets are multiplied by.
    pub amplitude: f32,
    /// The tensor that is multiplied.
    pub input: &'a [u8],
    /// The tensor of [`Fusion::addend`](super::Fusion), or nothing.
    pub addend: &'a [u8],
    /// The tensor that is filled.
    pub output: &'a mut [u8],
}

/// How many inputs go through a layer at once.
#[derive(Clone, Copy, Debug)]
pub struct Passes {
    /// The number of passes.
    pub count: usize,
    /// The first few, which make the image. The others feed only scores, and may be rounded more.
    pub clean: usize,
    /// How far the other passes are from the clean ones, as a share of the network's input. Their rounding must stay
    /// small beside that.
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
#[derive(Clone, Debug, PartialEq)]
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
    /// How the input is stored. Floats are rounded to 16 bits to meet integer weights, except by Winograd's method.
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
    type Built;

    fn build<A: Factor, W: Factor, S: Sum>(self, kernel: Kernel<A, W, S>, staging: Staging) -> Self::Built;
}

/// The largest 16-bit input.
const LARGEST_WORD: f32 = 32767.0;
/// The deepest sum of 16-bit inputs and int8 weights that cannot pass 32 bits.
pub(super) const WORD_DEPTH: usize = 512;
/// The same for 8-bit inputs and weights.
const BYTE_DEPTH: usize = i32::MAX as usize / (255 * 255);

impl Arithmetic<'_> {
    /// What takes a channel's sums to steps of the output.
    pub(super) fn scale_of(&self, channel: usize) -> f32 {
        self.finish.scale[channel] * self.input.step() / self.output.step()
    }

    /// A channel's bias, in steps of the output.
    pub(super) fn bias_of(&self, channel: usize) -> f32 {
        self.finish.bias[channel] / self.output.step()
    }

    pub(super) fn byte_kernel(&self) -> Option<Kernel<u8, i8, i32>> {
        self.kernels.bytes.filter(|_| self.input != Storage::Floats && self.weights == WeightKind::Int8)
    }

    /// Chooses the fastest product whose sums of `depth` terms cannot overflow. `streamed` weights are read from
    /// main memory, and so stay narrow.
    pub(super) fn build<B: Builder>(&self, depth: usize, streamed: bool, builder: B) -> B::Built {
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
