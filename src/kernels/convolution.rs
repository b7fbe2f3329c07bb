//! The shape of a convolution, the choice of its method, and its division into jobs.

use std::io;

use super::{Arithmetic, Call, InstructionSet, Layer, PANEL, Storage, direct, winograd};
use crate::numeric::memory::Memory;

/// The size of a convolution with zero padding. Pairs are rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvolutionShape {
    /// The input image.
    pub input: [usize; 2],
    /// The output image, which implies the padding below and to the right.
    pub output: [usize; 2],
    /// The window.
    pub kernel: [usize; 2],
    /// From one window to the next.
    pub stride: [usize; 2],
    /// The padding above and to the left.
    pub padding: [usize; 2],
    /// Input channels.
    pub channels: usize,
    /// Output channels.
    pub filters: usize,
    /// Whether the weights are those of a transposed convolution: by channel and then filter, with the window
    /// turned half round. Otherwise they arrive by filter, channel, row and column.
    pub transposed: bool,
}

/// Work that a convolution does as it stores its results.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fusion {
    /// Whether each output pixel becomes 2x2 pixels, which take a quarter of the filters each, in reading order.
    pub spreads: bool,
    /// How a tensor is stored that is added to the results before they are clamped. It has the shape of the output.
    pub addend: Option<Storage>,
}

impl Fusion {
    /// Whether a convolution of this shape can take an addend. Larger windows may use Winograd's method, which cannot.
    pub fn allows_addend(self, shape: &ConvolutionShape) -> bool {
        shape.kernel[0] < 3 && shape.filters.is_multiple_of(self.lines() * PANEL)
    }

    /// The rows of the stored output that one row of the convolution fills.
    pub(super) fn lines(self) -> usize {
        if self.spreads { 2 } else { 1 }
    }
}

/// Makes a convolution by whichever method is fastest with these kernels. The image's size has no say in that, so a
/// layer gives the same results on an image whatever size it was planned for.
///
/// `windows` are from [`ConvolutionShape::read_windows`], and are read only if `memory` is real.
///
/// # Panics
/// If `fusion` has an addend that it does not [allow](Fusion::allows_addend).
pub fn plan_convolution(
    shape: ConvolutionShape,
    fusion: Fusion,
    arithmetic: &Arithmetic<'_>,
    windows: &[f32],
    memory: &mut Memory,
) -> Box<dyn Layer> {
    assert!(fusion.addend.is_none() || fusion.allows_addend(&shape));
    // How many times as fast the direct product is as the one that Winograd's method needs.
    let advantage = match (arithmetic.kernels.set, arithmetic.byte_kernel(), arithmetic.input) {
        (InstructionSet::NeonDot, Some(_), _) => 4.0,
        (_, Some(_), _) | (_, None, Storage::Floats) => 2.0,
        (_, None, Storage::Bytes(_)) => 1.0,
    };
    // The transforms add about a quarter, and more where few filters share them.
    let cost = advantage + if shape.filters > PANEL { advantage / 4.0 } else { 1.0 };
    let is_reference = arithmetic.kernels.set == InstructionSet::Scalar;
    match winograd::Method::of(&shape, arithmetic).filter(|_| !is_reference) {
        Some(method) if cost * method.products_per_pixel(&shape, arithmetic) < direct::products_per_pixel(&shape) => {
            method.plan(shape, fusion, arithmetic, windows, memory)
        }
        _ => direct::plan(shape, fusion, arithmetic, windows, memory),
    }
}

/// One job: some rows of one pass's output.
pub(super) struct Band<'a> {
    /// With the size of this call's image.
    pub shape: ConvolutionShape,
    pub pass: usize,
    /// The whole pass.
    pub input: &'a [u8],
    pub first_row: usize,
    pub rows: usize,
    /// These rows of the tensor that is added, or nothing.
    pub addend: &'a [u8],
    pub output: &'a mut [u8],
}

impl ConvolutionShape {
    /// The same convolution on the image of this call.
    pub(super) fn for_call(self, call: &Call<'_>) -> Self {
        let input = call.image.unwrap_or(self.input);
        let output = [0, 1].map(|axis| self.output[axis] - (self.input[axis] - input[axis]) / self.stride[axis]);
        Self { input, output, ..self }
    }

    pub(super) fn bands<'a>(
        self,
        passes: usize,
        band_rows: usize,
        [input, addend]: [&'a [u8]; 2],
        output: &'a mut [u8],
    ) -> impl DoubleEndedIterator<Item = Band<'a>> + Send + use<'a> {
        let [row_bytes, addend_row_bytes] = [output.len(), addend.len()].map(|bytes| bytes / passes / self.output[0]);
        let passes = input.chunks(input.len() / passes).zip(output.chunks_mut(self.output[0] * row_bytes));
        passes.enumerate().flat_map(move |(pass, (input, output))| {
            output.chunks_mut(band_rows * row_bytes).enumerate().map(move |(band, output)| {
                let (first_row, rows) = (band * band_rows, output.len() / row_bytes);
                let addend =
                    &addend[(pass * self.output[0] + first_row) * addend_row_bytes..][..rows * addend_row_bytes];
                Band { shape: self, pass, input, first_row, rows, addend, output }
            })
        })
    }

    /// Reads the weights as one window after another, by filter and then channel.
    pub fn read_windows(&self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<Vec<f32>> {
        let taps = self.kernel[0] * self.kernel[1];
        let mut weights = vec![0.0; self.filters * self.channels * taps];
        read(&mut weights)?;
        if !self.transposed {
            return Ok(weights);
        }
        let starts = (0..self.filters)
            .flat_map(|filter| (0..self.channels).map(move |channel| (channel * self.filters + filter) * taps));
        Ok(starts.flat_map(|start| weights[start..start + taps].iter().rev().copied()).collect())
    }
}
