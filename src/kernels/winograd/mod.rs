//! 3x3 and 5x5 convolutions of bytes by Winograd's method, with 16-bit products.
//!
//! | Window | Tile | Products a pixel | Used for |
//! |---|---|---|---|
//! | 3x3 | 6 to 4 | 2.25 for 9 | every pass |
//! | 5x5 | 6 to 2 | 9 for 25 | the clean pass, and those with small probes |
//! | 5x5 | 8 to 4 | 4 for 25 | perturbed passes |
//!
//! A tile of 6 transforms bytes into 16 bits exactly; a tile of 8 rounds them. Transformed weights are rounded only
//! where they would pass 16 bits, or where some input could take a sum past 32.

mod grid;
mod run;
mod tiling;
mod transforms;

use std::io;

use fearless_simd::Level;

use super::{
    Arithmetic, ConvolutionShape, Kernel, Layer, PANEL, Passes, Storage, Threads, WeightKind,
    aligned::bytes_for,
    epilogue::{Epilogue, QUAD, QUAD_BYTES},
};
use grid::TileGrid;
use tiling::Tiling;

/// The most tiles transformed together: enough to pay for reading the weights, few enough to stay in the second cache.
const BATCH: usize = 36;
/// Neighbouring tiles transformed together: few enough to stay in the first cache.
const RUN: usize = 6;
/// The most pixels across such a run.
const RUN_WIDTH: usize = 4 * RUN + 4;
/// The most filters summed together before the output transform.
const STRIP: usize = 4 * PANEL;
/// Keeps the products of one tile out of a single cache set.
const SKEW: usize = 32;
const SUM_STRIDE: usize = BATCH * STRIP + SKEW / 2;
/// With more, staying within 32 bits would round the weights too much.
const MAX_CHANNELS: usize = 256;

/// Under this, the rounding in a tile of 8 would move the scores of 128 channels by over 2%.
const LEAST_PERTURBATION: f32 = 0.05;

pub(super) struct Winograd {
    layer: Common,
    tilings: Tilings,
}

struct Common {
    shape: ConvolutionShape,
    level: Level,
    kernel: Kernel<i16, i16, i32>,
    passes: Passes,
    epilogue: Epilogue,
    /// The filters, in whole panels.
    columns: usize,
    /// A run's width of the input's zero point.
    padding: Vec<u8>,
}

#[expect(clippy::large_enum_variant, reason = "there is one to a layer")]
enum Tilings {
    Three(Tiling<6, 4>),
    FinerFive(Tiling<6, 2>),
    Five { clean: Tiling<6, 2>, perturbed: Tiling<8, 4> },
}

impl Winograd {
    /// `None` if the method does not apply.
    pub fn plan(shape: ConvolutionShape, arithmetic: &Arithmetic<'_>) -> Option<Self> {
        let Storage::Bytes(input) = arithmetic.input else { return None };
        let least_perturbation = LEAST_PERTURBATION * (shape.channels as f32 / 128.0).max(1.0);
        let tilings = match shape.kernel {
            [3, 3] => Tilings::Three(Tiling::default()),
            [5, 5] if arithmetic.passes.perturbation < least_perturbation => Tilings::FinerFive(Tiling::default()),
            [5, 5] => Tilings::Five { clean: Tiling::default(), perturbed: Tiling::default() },
            _ => return None,
        };
        let fits = shape.stride == [1, 1] && shape.channels.is_multiple_of(PANEL) && shape.channels <= MAX_CHANNELS;
        (fits && arithmetic.weights != WeightKind::Float).then(|| Self {
            tilings,
            layer: Common {
                shape,
                level: arithmetic.kernels.level,
                kernel: arithmetic.kernels.words,
                passes: arithmetic.passes,
                epilogue: Epilogue::new(arithmetic, shape.filters),
                columns: shape.filters.next_multiple_of(PANEL),
                padding: vec![input.zero; RUN_WIDTH * shape.channels],
            },
        })
    }

    /// For each tiling: products a tile, the side of its output, and its passes.
    fn uses(&self) -> Vec<(usize, usize, usize)> {
        let Passes { count, clean, .. } = self.layer.passes;
        match self.tilings {
            Tilings::Three(_) => vec![(36, 4, count)],
            Tilings::FinerFive(_) => vec![(36, 2, count)],
            Tilings::Five { .. } => vec![(36, 2, clean), (64, 4, count - clean)],
        }
    }
}

impl Common {
    fn input_stride(&self) -> usize {
        BATCH * self.shape.channels + SKEW
    }

    /// Two or three rows of tiles fill their batches better than one.
    fn band_rows(&self) -> usize {
        4 * (2 * BATCH / self.shape.output[1].div_ceil(4)).clamp(1, self.shape.output[0].div_ceil(8))
    }
}

impl Layer for Winograd {
    fn method(&self) -> String {
        "Winograd, 16 x 16 bits".into()
    }

    fn multiply_adds(&self) -> u64 {
        let ConvolutionShape { output, channels, .. } = self.layer.shape;
        let band_rows = self.layer.band_rows();
        let products = |(products, side, passes): (usize, usize, usize)| {
            let tiles = |first: usize| TileGrid::new(&self.layer.shape, side).tiles(band_rows.min(output[0] - first));
            (products * passes * (0..output[0]).step_by(band_rows).map(tiles).sum::<usize>()) as u64
        };
        self.uses().into_iter().map(products).sum::<u64>() * (channels * self.layer.columns) as u64
    }

    fn weight_bytes(&self) -> usize {
        let products: usize = self.uses().iter().map(|&(products, ..)| products).sum();
        let each = bytes_for::<i16>(self.layer.shape.channels * self.layer.columns)
            + self.layer.columns * (size_of::<f32>() + size_of::<i32>());
        products * each + self.layer.epilogue.bytes()
    }

    fn buffer_bytes(&self) -> usize {
        self.layer.padding.len()
    }

    fn scratch_bytes(&self) -> usize {
        let products = self.uses().iter().map(|&(products, ..)| products).max().unwrap_or(0);
        bytes_for::<i16>(products * self.layer.input_stride())
            + bytes_for::<i32>(products * SUM_STRIDE)
            + bytes_for::<i16>(products.isqrt() * RUN_WIDTH * self.layer.shape.channels)
            + QUAD * QUAD_BYTES
    }

    fn load(&mut self, read: &mut dyn FnMut(&mut [f32]) -> io::Result<()>) -> io::Result<()> {
        let (layer, windows) = (&self.layer, self.layer.shape.read_windows(read)?);
        self.tilings = match self.tilings {
            Tilings::Three(_) => Tilings::Three(Tiling::new(layer, &windows)),
            Tilings::FinerFive(_) => Tilings::FinerFive(Tiling::new(layer, &windows)),
            Tilings::Five { .. } => {
                Tilings::Five { clean: Tiling::new(layer, &windows), perturbed: Tiling::new(layer, &windows) }
            }
        };
        Ok(())
    }

    fn run(&mut self, threads: &mut Threads, input: &[u8], output: &mut [u8]) {
        let layer = &self.layer;
        let bands = layer.shape.bands(layer.passes.count, layer.band_rows(), input, output);
        threads.for_each(bands, |scratch, band| match &self.tilings {
            Tilings::Three(tiling) => tiling.run_band(layer, scratch, band),
            Tilings::FinerFive(tiling) => tiling.run_band(layer, scratch, band),
            Tilings::Five { clean, .. } if band.pass < layer.passes.clean => clean.run_band(layer, scratch, band),
            Tilings::Five { perturbed, .. } => perturbed.run_band(layer, scratch, band),
        });
    }
}
