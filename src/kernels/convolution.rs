//! The shape of a convolution, the choice of its method, and its division into jobs.

use std::io;

use super::{Arithmetic, InstructionSet, Layer, PANEL, direct, winograd::Winograd};

/// The size of a convolution with zero padding. Pairs are rows, then columns.
#[derive(Clone, Copy, Debug)]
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

/// Plans a convolution by whichever method is fastest with these kernels.
pub fn plan_convolution(shape: ConvolutionShape, arithmetic: &Arithmetic<'_>) -> Box<dyn Layer> {
    let direct = direct::plan(shape, arithmetic);
    // How many times as fast the direct product is as Winograd's 16-bit one.
    let advantage = match (arithmetic.kernels.set, arithmetic.byte_kernel()) {
        (InstructionSet::Scalar, _) => return direct,
        (InstructionSet::NeonDot, Some(_)) => 4,
        (_, Some(_)) => 2,
        (_, None) => 1,
    };
    // The transforms add about a quarter, and more where few filters share them.
    let cost = |winograd: &Winograd| {
        winograd.multiply_adds() * (4 * advantage + if shape.filters > PANEL { advantage } else { 4 })
    };
    match Winograd::plan(shape, arithmetic) {
        Some(winograd) if cost(&winograd) < 4 * direct.multiply_adds() => Box::new(winograd),
        _ => direct,
    }
}

/// One job: some rows of one pass's output.
pub(super) struct Band<'a> {
    pub pass: usize,
    /// The whole pass.
    pub input: &'a [u8],
    pub first_row: usize,
    pub output: &'a mut [u8],
}

impl ConvolutionShape {
    pub(super) fn bands<'a>(
        &self,
        passes: usize,
        rows: usize,
        input: &'a [u8],
        output: &'a mut [u8],
    ) -> impl DoubleEndedIterator<Item = Band<'a>> + Send + use<'a> {
        let output_bytes = output.len() / passes;
        let band_bytes = output_bytes / self.output[0] * rows;
        let passes = input.chunks(input.len() / passes).zip(output.chunks_mut(output_bytes)).enumerate();
        passes.flat_map(move |(pass, (input, output))| {
            let bands = output.chunks_mut(band_bytes).enumerate();
            bands.map(move |(band, output)| Band { pass, input, first_row: band * rows, output })
        })
    }

    /// Reads the weights as one window after another, by filter and then channel.
    pub(super) fn read_windows(&self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<Vec<f32>> {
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
