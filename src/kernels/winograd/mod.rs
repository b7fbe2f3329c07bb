//! Convolutions by Winograd's method, which trades most multiplications for a few additions.
//!
//! | Input | Window | Tile | Products a pixel | Used for |
//! |---|---|---|---|---|
//! | bytes | 3x3 | 6 to 4 | 2.25 for 9 | every pass |
//! | bytes | 5x5 | 6 to 2 | 9 for 25 | the clean pass, and those with small probes |
//! | bytes | 5x5 | 8 to 4 | 4 for 25 | perturbed passes |
//! | floats | 6x6, stride 2 | 8 to 6 | 7.1 for 36 | every pass |
//!
//! Bytes are multiplied at 16 bits. A tile of 6 transforms them exactly; a tile of 8 rounds them. Transformed weights
//! are rounded only where they would pass 16 bits, or where some input could take a sum past 32.
//!
//! Floats stay floats. With a stride of 2, each 2x2 pixels count as one pixel of four times the channels, which makes
//! the window 3x3.

mod domain;
mod grid;
mod input;
mod output;
mod run;
mod tiling;
mod transforms;

use super::{
    Arithmetic, Call, ConvolutionShape, Cost, Fusion, Layer, PANEL, Panicked, Passes, Storage, WeightKind,
    convolution::Band,
};
use crate::numeric::memory::Memory;
use grid::TileGrid;
use tiling::Tiling;

/// The most tiles transformed together: enough to pay for reading the weights, few enough to stay in the second cache.
const BATCH: usize = 36;
/// The most filters that are summed together before the output transform.
const STRIP: usize = 4 * PANEL;
/// The most tiles whose products are summed before they are transformed: few enough to stay in the first cache.
const GROUP: usize = 12;
/// With more channels, staying within 32 bits would round the weights too much.
const MAX_CHANNELS: usize = 256;
/// With fewer float channels, the transforms cost more than the method saves. With more, too few tiles fit a batch.
const FLOAT_CHANNELS: std::ops::RangeInclusive<usize> = 2..=16;
/// With smaller probes, the rounding in a tile of 8 would move the scores of 128 channels by over 2%.
const LEAST_PERTURBATION: f32 = 0.05;

/// The tiles that a layer uses: see the table above.
#[derive(Clone, Copy)]
pub(super) enum Method {
    Three,
    FineFive,
    /// With tiles of 8 for the perturbed passes.
    MixedFive,
    StridedSix,
}

impl Method {
    /// `None` if the method does not apply.
    pub fn of(shape: &ConvolutionShape, arithmetic: &Arithmetic<'_>) -> Option<Self> {
        let Passes { count, clean, perturbation } = arithmetic.passes;
        let has_large_probes =
            count > clean && perturbation >= LEAST_PERTURBATION * (shape.channels as f32 / 128.0).max(1.0);
        let fits_words = shape.channels.is_multiple_of(PANEL) && arithmetic.weights != WeightKind::Float;
        match (arithmetic.input, shape.kernel, shape.stride) {
            _ if shape.channels > MAX_CHANNELS => None,
            (Storage::Floats, [6, 6], [2, 2]) if FLOAT_CHANNELS.contains(&shape.channels) => Some(Self::StridedSix),
            (Storage::Bytes(_), [3, 3], [1, 1]) if fits_words => Some(Self::Three),
            (Storage::Bytes(_), [5, 5], [1, 1]) if fits_words && has_large_probes => Some(Self::MixedFive),
            (Storage::Bytes(_), [5, 5], [1, 1]) if fits_words => Some(Self::FineFive),
            _ => None,
        }
    }

    /// The multiply-adds that one output pixel takes, on average over the passes.
    pub fn products_per_pixel(self, shape: &ConvolutionShape, arithmetic: &Arithmetic<'_>) -> f32 {
        let per_weight = match self {
            Self::Three => 2.25,
            Self::FineFive => 9.0,
            Self::StridedSix => 64.0 / 9.0,
            Self::MixedFive => 4.0 + 5.0 * arithmetic.passes.clean as f32 / arithmetic.passes.count as f32,
        };
        per_weight * (shape.channels * shape.filters.next_multiple_of(PANEL)) as f32
    }

    pub fn plan(
        self,
        shape: ConvolutionShape,
        fusion: Fusion,
        arithmetic: &Arithmetic<'_>,
        windows: &[f32],
        memory: &mut Memory,
    ) -> Box<dyn Layer> {
        let layer = (shape, fusion, arithmetic, windows);
        let clean: Box<dyn Tiles> = match self {
            Self::Three => Box::new(Tiling::<i16, 6, 4>::new(layer, memory)),
            Self::FineFive | Self::MixedFive => Box::new(Tiling::<i16, 6, 2>::new(layer, memory)),
            Self::StridedSix => Box::new(Tiling::<f32, 8, 6>::new(layer, memory)),
        };
        let perturbed = matches!(self, Self::MixedFive).then(|| Box::new(Tiling::<i16, 8, 4>::new(layer, memory)) as _);
        let band_step = if matches!(self, Self::StridedSix) { 6 } else { 4 };
        Box::new(Winograd { shape, passes: arithmetic.passes, band_step, clean, perturbed })
    }
}

/// A [`Tiling`] of any size and type.
trait Tiles: Send + Sync {
    fn product_name(&self) -> String;
    fn multiply_adds(&self, shape: &ConvolutionShape, rows: usize) -> u64;
    fn scratch_bytes(&self) -> usize;
    fn run_band(&self, scratch: &mut [u8], band: Band<'_>);
}

struct Winograd {
    shape: ConvolutionShape,
    passes: Passes,
    /// A band is a multiple of this many rows, which its tiles cover exactly.
    band_step: usize,
    clean: Box<dyn Tiles>,
    /// For the perturbed passes, if they have tiles of their own.
    perturbed: Option<Box<dyn Tiles>>,
}

impl Winograd {
    fn tiles_of(&self, pass: usize) -> &dyn Tiles {
        self.perturbed.as_deref().filter(|_| pass >= self.passes.clean).unwrap_or(&*self.clean)
    }

    /// Two or three rows of tiles fill their batches better than one, and two threads need at least two bands.
    fn band_rows(&self, shape: &ConvolutionShape) -> usize {
        let side = self.band_step;
        side * (2 * BATCH / shape.output[1].div_ceil(side)).clamp(1, shape.output[0].div_ceil(2 * side))
    }
}

impl Layer for Winograd {
    fn cost(&self) -> Cost {
        let (shape, band_rows) = (&self.shape, self.band_rows(&self.shape));
        let of_pass = |pass| {
            let bands = (0..shape.output[0]).step_by(band_rows).map(|first| band_rows.min(shape.output[0] - first));
            bands.map(|rows| self.tiles_of(pass).multiply_adds(shape, rows)).sum::<u64>()
        };
        Cost {
            method: format!("Winograd, {}", self.clean.product_name()),
            multiply_adds: (0..self.passes.count).map(of_pass).sum(),
            scratch_bytes: self.clean.scratch_bytes().max(self.tiles_of(self.passes.clean).scratch_bytes()),
            common_bytes: 0,
        }
    }

    fn run(&self, call: Call<'_>) -> Result<(), Panicked> {
        let shape = self.shape.for_call(&call);
        let bands = shape.bands(self.passes.count, self.band_rows(&shape), [call.input, &[]], call.output);
        call.threads.for_each(bands, |scratch, band| self.tiles_of(band.pass).run_band(scratch, band))
    }
}
