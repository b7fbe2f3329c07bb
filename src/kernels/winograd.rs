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

use std::io;

use fearless_simd::{Level, f32x16, i16x16, i16x32, prelude::*};

use super::{
    Arithmetic, ConvolutionShape, Encoding, Kernel, Layer, PANEL, Passes, Rows, Threads, WeightKind,
    aligned::{Aligned, bytes_for, carve},
    convolution::Band,
    epilogue::{Epilogue, QUAD, QUAD_BYTES},
    values::{Factor, ROUNDER, Sum, clamp},
    winograd_transforms::{points, powers, transform_input, transform_output},
};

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
/// With more, staying within 32 bits would round the weights too much.
const MAX_CHANNELS: usize = 256;

/// Under this, the rounding in a tile of 8 would move the scores of 128 channels by over 2%.
const LEAST_PERTURBATION: f32 = 0.05;

/// No tile of 6 takes bytes further. Weights get the rest of 16 bits.
const INPUT_LIMIT: f32 = 17_340.0;

type Words = [i16; PANEL];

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
    /// Up to `BATCH` and `STRIP`. Processors with narrower vectors have smaller caches.
    batch: usize,
    strip: usize,
    /// A run's width of the input's zero point.
    padding: Vec<u8>,
}

enum Tilings {
    Three(Tiling<6, 4>),
    FinerFive(Tiling<6, 2>),
    Five { clean: Tiling<6, 2>, perturbed: Tiling<8, 4> },
}

/// Tiles of `N` by `N` inputs and `M` by `M` outputs.
struct Tiling<const N: usize, const M: usize> {
    /// By strip, then product, then panel.
    weights: Aligned<i16>,
    /// In the same order: what the kernel knows of each column of them.
    terms: Aligned<i32>,
    /// For each product: what brings its inputs into 16 bits.
    input_gains: [[f32; N]; N],
    /// By panel, product and filter: what undoes the gains of the inputs and weights. One gain for all filters would
    /// coarsen those with a few large weights, which in a trained network carry the image.
    output_gains: Aligned<[f32; PANEL]>,
}

impl Winograd {
    /// `None` if the method does not apply.
    pub fn plan(shape: ConvolutionShape, arithmetic: &Arithmetic<'_>) -> Option<Self> {
        let Encoding::Bytes(input) = arithmetic.input else { return None };
        let least_perturbation = LEAST_PERTURBATION * (shape.channels as f32 / 128.0).max(1.0);
        let tilings = match shape.kernel {
            [3, 3] => Tilings::Three(Tiling::default()),
            [5, 5] if arithmetic.passes.perturbation < least_perturbation => Tilings::FinerFive(Tiling::default()),
            [5, 5] => Tilings::Five { clean: Tiling::default(), perturbed: Tiling::default() },
            _ => return None,
        };
        let (batch, strip) = if arithmetic.kernels.words.width == STRIP { (BATCH, STRIP) } else { (24, STRIP / 2) };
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
                batch,
                strip,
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
        self.batch * self.shape.channels + SKEW
    }

    /// Two or three rows of tiles fill their batches better than one.
    fn band_rows(&self) -> usize {
        4 * (2 * self.batch / self.shape.output[1].div_ceil(4)).clamp(1, self.shape.output[0].div_ceil(8))
    }
}

const SUM_STRIDE: usize = BATCH * STRIP + SKEW / 2;

impl<const N: usize, const M: usize> Default for Tiling<N, M> {
    fn default() -> Self {
        let (weights, terms, output_gains) = Default::default();
        Self { weights, terms, input_gains: [[1.0; N]; N], output_gains }
    }
}

impl<const N: usize, const M: usize> Tiling<N, M> {
    fn new(layer: &Common, windows: &[f32]) -> Self {
        let (channels, taps) = (layer.shape.channels, N - M + 1);
        let mut tiling = Self {
            weights: Aligned::zeroed(N * N * channels * layer.columns),
            terms: Aligned::zeroed(N * N * layer.columns),
            input_gains: [[1.0; N]; N],
            output_gains: Aligned::zeroed(N * N * layer.columns / PANEL),
        };
        let by_input: [[i32; N]; N] =
            std::array::from_fn(|input| transform_input(std::array::from_fn(|index| i32::from(index == input))));
        let rows: [[i32; N]; N] = std::array::from_fn(|row| by_input.map(|column| column[row]));
        let points = points::<N>();
        let norms: [f32; N] =
            std::array::from_fn(|row| powers(points[row], N).zip(rows[row]).map(|(a, b)| a * b).sum::<i32>() as f32);
        let mut reaches = Vec::new();
        for (down, across) in (0..N).flat_map(|down| (0..N).map(move |across| (down, across))) {
            let coefficients = rows[down].iter().flat_map(|a| rows[across].iter().map(move |b| a * b));
            let reach = input_reach(coefficients, layer.padding[0]);
            tiling.input_gains[down][across] = (INPUT_LIMIT / reach).min(1.0);
            reaches.push((reach * tiling.input_gains[down][across]).ceil());
        }

        // One filter at a time, with a plane of channels for each tap, so that the sums vectorize.
        let [mut planes, mut half_done, mut weights] = [taps * taps, taps, 1].map(|count| vec![0.0; count * channels]);
        let point_powers = points.map(|point| powers(point, taps).map(|power| power as f32).collect::<Vec<_>>());
        let offsets: Vec<_> = (0..channels).map(|channel| layer.kernel.position(channels, channel, 0)).collect();
        for (filter, windows) in windows.chunks(channels * taps * taps).enumerate() {
            for (channel, window) in windows.chunks(taps * taps).enumerate() {
                planes[channel..].iter_mut().step_by(channels).zip(window).for_each(|(tap, &weight)| *tap = weight);
            }
            let strip = filter - filter % layer.strip;
            let first = strip * N * N * channels + layer.kernel.position(channels, 0, filter - strip);
            for down in 0..N {
                weigh(&planes, &point_powers[down], &mut half_done);
                for (across, powers) in point_powers.iter().enumerate() {
                    weigh(&half_done, powers, &mut weights);
                    let product = down * N + across;
                    let gain = weight_gain(&weights, reaches[product]);
                    tiling.output_gains[filter / PANEL * N * N + product][filter % PANEL] =
                        (tiling.input_gains[down][across] * gain * norms[down] * norms[across]).recip();
                    let packed =
                        &mut tiling.weights[first + product * layer.strip.min(layer.columns - strip) * channels..];
                    offsets.iter().zip(&weights).for_each(|(&at, weight)| packed[at] = i16::from_float(weight * gain));
                }
            }
        }
        layer.kernel.study(&tiling.weights[..N * N * channels * layer.columns], &mut tiling.terms);
        tiling
    }

    fn run_band(&self, layer: &Common, mut scratch: &mut [u8], band: Band<'_>) {
        let ConvolutionShape { channels, filters, output, .. } = layer.shape;
        let inputs: &mut [i16] = carve(&mut scratch, N * N * layer.input_stride());
        let sums: &mut [i32] = carve(&mut scratch, N * N * SUM_STRIDE);
        let half_done: &mut [Words] = carve(&mut scratch, N * RUN_WIDTH * channels / PANEL);
        let finished: &mut [u8] = carve(&mut scratch, QUAD * QUAD_BYTES);
        let rows = band.output.len() / (output[1] * filters * layer.epilogue.output.size());
        let across = output[1].div_ceil(M);
        let tiles = rows.div_ceil(M) * across;
        let batch = tiles.div_ceil(tiles.div_ceil(layer.batch));

        for first in (0..tiles).step_by(batch) {
            let (count, mut corners) = (batch.min(tiles - first), [[0; 2]; BATCH]);
            let mut tile = 0;
            while tile < count {
                let (row, column) = ((first + tile) / across * M, (first + tile) % across * M);
                let run = RUN.min(count - tile).min(across - column / M);
                (0..run).for_each(|index| corners[tile + index] = [row, column + index * M]);
                let half_done = &mut half_done.as_chunks_mut().0[..(run * M + N - M) * channels / PANEL];
                let (corner, products) = ([band.first_row + row, column], inputs[tile * channels..].as_chunks_mut().0);
                dispatch!(layer.level, simd => {
                    Self::transform_columns(simd, layer, band.input, corner, half_done);
                    self.transform_rows(simd, layer, half_done, run, products);
                });
                tile += run;
            }
            for strip in (0..layer.columns).step_by(layer.strip) {
                let width = layer.strip.min(layer.columns - strip);
                for product in 0..N * N {
                    let column = strip * N * N + product * width;
                    let weights = &self.weights[column * channels..][..width * channels];
                    let rows = Rows::plain(&inputs[product * layer.input_stride()..], count, channels, channels);
                    layer.kernel.multiply_studied(
                        &rows,
                        weights,
                        &self.terms[column..][..width],
                        &mut sums[product * SUM_STRIDE..],
                    );
                }
                let output = &mut *band.output;
                dispatch!(layer.level, simd => {
                    for (tile, &corner) in corners[..count].iter().enumerate() {
                        for offset in (0..width).step_by(PANEL) {
                            let (sums, panel) = (&sums[tile * width + offset..], (strip + offset) / PANEL);
                            self.finish_tile(simd, layer, sums, panel, finished);
                            Self::place(layer, finished, panel, corner, output);
                        }
                    }
                });
            }
        }
    }

    /// Transforms the columns under a run of tiles, whose first output is at `corner`. Neighbours overlap, and share
    /// this half of the work. `half_done` is by column, then group of channels.
    #[inline(always)]
    fn transform_columns<S: Simd>(
        simd: S,
        layer: &Common,
        image: &[u8],
        corner: [usize; 2],
        half_done: &mut [[Words; N]],
    ) {
        let ConvolutionShape { input, padding, channels, .. } = layer.shape;
        let groups = channels / PANEL;
        let before = padding[1].saturating_sub(corner[1]);
        let first = (corner[1] + before).saturating_sub(padding[1]).min(input[1]);
        let (left, rest) = half_done.split_at_mut(half_done.len().min(before * groups));
        let (middle, right) = rest.split_at_mut(rest.len().min((input[1] - first) * groups));
        left.fill([[0; PANEL]; N]);
        right.fill([[0; PANEL]; N]);
        let mut sources: [&[[u8; PANEL]]; N] = [&[]; N];
        for (down, source) in sources.iter_mut().enumerate() {
            let row = (corner[0] + down).checked_sub(padding[0]).filter(|&row| row < input[0]);
            let bytes = row.map_or(&layer.padding[..], |row| &image[(row * input[1] + first) * channels..]);
            *source = &bytes.as_chunks().0[..middle.len()];
        }
        // A constant has only the product at the point 1.
        let zero = i16x16::splat(simd, transform_input([i32::from(layer.padding[0]); N])[1] as i16);
        for (at, target) in middle.iter_mut().enumerate() {
            let mut column = [zero; N];
            for (value, source) in column.iter_mut().zip(sources) {
                *value = i16x16::from_fn(simd, |lane| source[at][lane].into());
            }
            column = transform_input(column);
            column[1] -= zero;
            target.iter_mut().zip(column).for_each(|(target, value)| value.store_array(target));
        }
    }

    /// Finishes the transform of a run of tiles. `products` starts with the first tile's first product.
    #[inline(always)]
    fn transform_rows<S: Simd>(
        &self,
        simd: S,
        layer: &Common,
        half_done: &[[Words; N]],
        tiles: usize,
        products: &mut [Words],
    ) {
        let (groups, stride) = (layer.shape.channels / PANEL, layer.input_stride() / PANEL);
        for tile in 0..tiles {
            for group in 0..groups {
                let mut sources = [&half_done[0]; N];
                for (across, source) in sources.iter_mut().enumerate() {
                    *source = &half_done[(tile * M + across) * groups + group];
                }
                let mut at = tile * groups + group;
                for (down, &gains) in self.input_gains.iter().enumerate() {
                    let mut values = [i16x16::splat(simd, 0); N];
                    for (value, source) in values.iter_mut().zip(sources) {
                        *value = i16x16::load_array_ref(simd, &source[down]);
                    }
                    for value in if N == 6 { transform_input(values) } else { rounded(simd, values, gains) } {
                        value.store_array(&mut products[at]);
                        at += stride;
                    }
                }
            }
        }
    }

    /// Turns one panel of a tile's sums into output pixels.
    #[inline(always)]
    fn finish_tile<S: Simd>(&self, simd: S, layer: &Common, sums: &[i32], panel: usize, finished: &mut [u8]) {
        let (sums, gains) = (&sums[..(N * N - 1) * SUM_STRIDE + PANEL], &self.output_gains[panel * N * N..][..N * N]);
        let blank = f32x16::splat(simd, 0.0);
        let mut half_done = [[blank; M]; N];
        for (across, half_done) in half_done.iter_mut().enumerate() {
            let [mut column, mut factors] = [[blank; N]; 2];
            for down in 0..N {
                column[down] = i32::load(simd, &sums[(down * N + across) * SUM_STRIDE..][..PANEL]);
                factors[down] = f32x16::load_array_ref(simd, &gains[down * N + across]);
            }
            *half_done = transform_output(column, Some(factors));
        }
        let mut quads = [[blank; QUAD]; QUAD];
        for down in 0..M {
            let row: [_; M] = transform_output::<S, N, M>(std::array::from_fn(|across| half_done[across][down]), None);
            for across in 0..M {
                quads.as_flattened_mut()[down * M + across] = layer.epilogue.scaled(row[across], panel);
            }
        }
        if M * M == QUAD { layer.epilogue.store([quads[0]], finished) } else { layer.epilogue.store(quads, finished) }
    }

    /// Copies one finished panel of a tile to those of its pixels that exist.
    #[inline(always)]
    fn place(layer: &Common, finished: &[u8], panel: usize, [top, left]: [usize; 2], band: &mut [u8]) {
        let (panel_bytes, width) = (layer.epilogue.panel_bytes(), layer.shape.output[1]);
        let pixel_bytes = layer.shape.filters * layer.epilogue.output.size();
        let start = (top * width + left) * pixel_bytes + panel * panel_bytes;
        let length = panel_bytes.min(pixel_bytes - panel * panel_bytes);
        let (lines, columns) = (finished[..M * M * panel_bytes].chunks_exact(M * panel_bytes), M.min(width - left));
        if (columns, length, panel_bytes) == (M, PANEL, PANEL) {
            for (down, line) in finished.as_chunks::<PANEL>().0.as_chunks::<M>().0[..M].iter().enumerate() {
                let start = start + down * width * pixel_bytes;
                let Some(row) = band.get_mut(start..start + (M - 1) * pixel_bytes + PANEL) else { break };
                for (across, pixel) in line.iter().enumerate() {
                    row[across * pixel_bytes..][..PANEL].copy_from_slice(pixel);
                }
            }
        } else {
            for (line, row) in lines.zip(band[start..].chunks_mut(width * pixel_bytes)) {
                for (pixel, target) in line.chunks(panel_bytes).zip(row.chunks_mut(pixel_bytes)).take(columns) {
                    target[..length].copy_from_slice(&pixel[..length]);
                }
            }
        }
    }
}

/// The input transform in floats, scaled back into 16 bits.
#[inline(always)]
fn rounded<S: Simd, const N: usize>(simd: S, mut row: [i16x16<S>; N], gains: [f32; N]) -> [i16x16<S>; N] {
    let mut floats = [f32x16::splat(simd, 0.0); N];
    for (floats, words) in floats.iter_mut().zip(row) {
        let (low, high) = words.widen();
        *floats = low.combine(high).to_float();
    }
    floats = transform_input(floats);
    for at in (0..N).step_by(2) {
        let first: i16x32<S> = floats[at].mul_add(gains[at], ROUNDER).bitcast();
        let second: i16x32<S> = floats[at + 1].mul_add(gains[at + 1], ROUNDER).bitcast();
        (row[at], row[at + 1]) = first.unzip_low(second).split();
    }
    row
}

/// Overwrites `sum` with the sum of `planes`, each times its factor.
fn weigh(planes: &[f32], factors: &[f32], sum: &mut [f32]) {
    sum.fill(0.0);
    for (plane, factor) in planes.chunks_exact(sum.len()).zip(factors) {
        sum.iter_mut().zip(plane).for_each(|(sum, value)| *sum += factor * value);
    }
}

/// The largest magnitude that a sum of bytes less their zero point can take under these coefficients.
fn input_reach(coefficients: impl Iterator<Item = i32> + Clone, zero: u8) -> f32 {
    let (low, high) = (-i32::from(zero), 255 - i32::from(zero));
    let reach = |sign: i32| coefficients.clone().map(|c| (sign * c * low).max(sign * c * high)).sum::<i32>();
    reach(1).max(reach(-1)) as f32
}

/// The gain, at most 1, that keeps each weight of a filter plus an input within 16 bits, and their sum within 32.
fn weight_gain(weights: &[f32], input_reach: f32) -> f32 {
    let (mut largest, mut total) = ([0.0_f32; 4], [0.0_f32; 4]);
    for weights in weights.as_chunks::<4>().0 {
        largest = std::array::from_fn(|lane| clamp(weights[lane].abs(), largest[lane], f32::INFINITY));
        total = std::array::from_fn(|lane| total[lane] + weights[lane].abs());
    }
    let (largest, total) = (largest.into_iter().fold(0.0, f32::max), total.iter().sum::<f32>());
    // Rounding adds up to half a step a channel; the rest of the margin covers the floats here.
    let room = 0.9999 * i32::MAX as f32 / (input_reach + 1.0) - weights.len() as f32 / 2.0;
    ((32766.0 - input_reach) / largest).min(room / total).min(1.0)
}

impl Layer for Winograd {
    fn method(&self) -> String {
        "Winograd, 16 x 16 bits".into()
    }

    fn multiply_adds(&self) -> u64 {
        let ConvolutionShape { output, channels, .. } = self.layer.shape;
        let products = |(products, side, passes): (usize, usize, usize)| {
            (products * passes * output[0].div_ceil(side) * output[1].div_ceil(side)) as u64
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
