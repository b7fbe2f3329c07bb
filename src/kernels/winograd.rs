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

use fearless_simd::{Level, f32x8, f32x16, i16x16, i32x8, prelude::*};

use super::{
    Arithmetic, ConvolutionShape, Encoding, Kernel, Layer, PANEL, Passes, Rows, Threads, WeightKind,
    aligned::{Aligned, bytes_for, carve},
    convolution::Band,
    layer::Epilogue,
    values::{Factor, ROUNDER, Sum, clamp},
    winograd_transforms::{points, powers, transform_input, transform_output},
};

/// Tiles transformed together: enough to pay for reading the weights, few enough to stay in the second cache.
const BATCH: usize = 24;
/// Neighbouring tiles transformed together: few enough to stay in the first cache.
const RUN: usize = 6;
/// The most pixels across such a run.
const RUN_WIDTH: usize = 4 * RUN + 4;
/// Filters summed together before the output transform.
const STRIP: usize = 2 * PANEL;
/// Keeps the products of one tile out of a single cache set.
const SKEW: usize = 32;
/// With more, staying within 32 bits would round the weights too much.
const MAX_CHANNELS: usize = 256;

/// Under this, the rounding in a tile of 8 would move the scores of 128 channels by over 2%.
const LEAST_PERTURBATION: f32 = 0.05;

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
    /// A run's width of the input's zero point.
    padding: Vec<u8>,
}

enum Tilings {
    Three(Tiling<6, 4>),
    FinerFive(Tiling<6, 2>),
    Five { clean: Tiling<6, 2>, perturbed: Tiling<8, 4> },
}

/// Tiles of `N` by `N` inputs and `M` by `M` outputs.
#[derive(Default)]
struct Tiling<const N: usize, const M: usize> {
    /// By strip, then product, then panel.
    weights: Aligned<i16>,
    /// For each product: what brings its inputs into 16 bits.
    input_gains: Vec<f32>,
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

const SUM_STRIDE: usize = BATCH * STRIP + SKEW / 2;

impl<const N: usize, const M: usize> Tiling<N, M> {
    fn new(layer: &Common, windows: &[f32]) -> Self {
        let (channels, taps) = (layer.shape.channels, N - M + 1);
        let mut tiling = Self {
            weights: Aligned::zeroed(N * N * channels * layer.columns),
            input_gains: vec![1.0; N * N],
            output_gains: Aligned::zeroed(N * N * layer.columns / PANEL),
        };
        let by_input: [[i32; N]; N] =
            std::array::from_fn(|input| transform_input(std::array::from_fn(|index| i32::from(index == input))));
        let rows: [[i32; N]; N] = std::array::from_fn(|row| by_input.map(|column| column[row]));
        let points = points::<N>();
        let norms: [f32; N] =
            std::array::from_fn(|row| powers(points[row], N).zip(rows[row]).map(|(a, b)| a * b).sum::<i32>() as f32);
        let mut reaches = Vec::new();
        for (product, (down, across)) in (0..N).flat_map(|down| (0..N).map(move |across| (down, across))).enumerate() {
            let coefficients = rows[down].iter().flat_map(|a| rows[across].iter().map(move |b| a * b));
            let reach = input_reach(coefficients, layer.padding[0]);
            tiling.input_gains[product] = (32767.0 / reach).min(1.0);
            reaches.push((reach * tiling.input_gains[product]).ceil());
        }

        // One filter at a time, with a plane of channels for each tap, so that the sums vectorize.
        let [mut planes, mut half_done, mut weights] = [taps * taps, taps, 1].map(|count| vec![0.0; count * channels]);
        let point_powers = points.map(|point| powers(point, taps).map(|power| power as f32).collect::<Vec<_>>());
        let offsets: Vec<_> = (0..channels).map(|channel| layer.kernel.position(channels, channel, 0)).collect();
        for (filter, windows) in windows.chunks(channels * taps * taps).enumerate() {
            for (channel, window) in windows.chunks(taps * taps).enumerate() {
                planes[channel..].iter_mut().step_by(channels).zip(window).for_each(|(tap, &weight)| *tap = weight);
            }
            let strip = filter - filter % STRIP;
            let first = strip * N * N * channels + layer.kernel.position(channels, 0, filter - strip);
            for down in 0..N {
                weigh(&planes, &point_powers[down], &mut half_done);
                for (across, powers) in point_powers.iter().enumerate() {
                    weigh(&half_done, powers, &mut weights);
                    let product = down * N + across;
                    let gain = weight_gain(&weights, reaches[product]);
                    tiling.output_gains[filter / PANEL * N * N + product][filter % PANEL] =
                        (tiling.input_gains[product] * gain * norms[down] * norms[across]).recip();
                    let packed = &mut tiling.weights[first + product * STRIP.min(layer.columns - strip) * channels..];
                    offsets.iter().zip(&weights).for_each(|(&at, weight)| packed[at] = i16::from_float(weight * gain));
                }
            }
        }
        tiling
    }

    fn run_band(&self, layer: &Common, mut scratch: &mut [u8], band: Band<'_>) {
        let ConvolutionShape { channels, filters, output, .. } = layer.shape;
        let inputs: &mut [i16] = carve(&mut scratch, N * N * layer.input_stride());
        let sums: &mut [i32] = carve(&mut scratch, N * N * SUM_STRIDE);
        let half_done: &mut [Words] = carve(&mut scratch, N * RUN_WIDTH * channels / PANEL);
        let rows = band.output.len() / (output[1] * filters * layer.epilogue.output.size());
        let across = output[1].div_ceil(M);
        let tiles = rows.div_ceil(M) * across;
        let batch = tiles.div_ceil(tiles.div_ceil(BATCH));
        let corner = |tile: usize| [tile / across * M, tile % across * M];

        for first in (0..tiles).step_by(batch) {
            let count = batch.min(tiles - first);
            let mut tile = 0;
            while tile < count {
                let [row, column] = corner(first + tile);
                let run = RUN.min(count - tile).min(across - column / M);
                let half_done = &mut half_done[..N * (run * M + N - M) * channels / PANEL];
                let (corner, products) = ([band.first_row + row, column], inputs[tile * channels..].as_chunks_mut().0);
                dispatch!(layer.level, simd => {
                    Self::transform_columns(simd, layer, band.input, corner, half_done);
                    self.transform_rows(simd, layer, half_done, products);
                });
                tile += run;
            }
            let strips = self.weights[..N * N * channels * layer.columns].chunks(N * N * channels * STRIP);
            for (strip, weights) in strips.enumerate() {
                let width = STRIP.min(layer.columns - strip * STRIP);
                for (product, weights) in weights.chunks(width * channels).enumerate() {
                    let rows = Rows::plain(&inputs[product * layer.input_stride()..], count, channels, channels);
                    layer.kernel.multiply(&rows, weights, &mut sums[product * SUM_STRIDE..]);
                }
                for tile in 0..count {
                    for offset in (0..width).step_by(PANEL) {
                        let (sums, panel) = (&sums[tile * width + offset..], (strip * STRIP + offset) / PANEL);
                        let (corner, output) = (corner(first + tile), &mut *band.output);
                        dispatch!(layer.level, simd => self.finish_tile(simd, layer, sums, panel, corner, output));
                    }
                }
            }
        }
    }

    /// Transforms the columns under a run of tiles, whose first output is at `corner`. Neighbours overlap, and share
    /// this half of the work. `half_done` has `N` rows.
    #[inline(always)]
    fn transform_columns<S: Simd>(simd: S, layer: &Common, image: &[u8], corner: [usize; 2], half_done: &mut [Words]) {
        let ConvolutionShape { input, padding, channels, .. } = layer.shape;
        let (groups, zero) = (channels / PANEL, i16::from(layer.padding[0]));
        let width = half_done.len() / (N * groups);
        let before = padding[1].saturating_sub(corner[1]).min(width);
        let first = (corner[1] + before).saturating_sub(padding[1]).min(input[1]);
        let length = (width - before).min(input[1] - first) * groups;
        let sources: [&[[u8; PANEL]]; N] = std::array::from_fn(|down| {
            let row = (corner[0] + down).checked_sub(padding[0]).filter(|&row| row < input[0]);
            &row.map_or(&layer.padding[..], |row| &image[(row * input[1] + first) * channels..]).as_chunks().0[..length]
        });
        let mut rows = half_done.chunks_exact_mut(width * groups);
        let mut targets: [&mut [Words]; N] = std::array::from_fn(|_| {
            let (left, rest) = rows.next().unwrap_or_default().split_at_mut(before * groups);
            let (middle, right) = rest.split_at_mut(length);
            left.iter_mut().chain(right).for_each(|padding| *padding = [0; PANEL]);
            middle
        });
        for at in 0..length {
            let mut column = [i16x16::splat(simd, zero); N];
            for (value, source) in column.iter_mut().zip(sources) {
                *value = i16x16::from_fn(simd, |lane| source[at][lane].into()) - *value;
            }
            for (target, value) in targets.iter_mut().zip(transform_input(column)) {
                value.store_array(&mut target[at]);
            }
        }
    }

    /// Finishes the transform of a run of tiles. `products` starts with the first tile's first product.
    #[inline(always)]
    fn transform_rows<S: Simd>(&self, simd: S, layer: &Common, half_done: &[Words], products: &mut [Words]) {
        let (groups, stride) = (layer.shape.channels / PANEL, layer.input_stride() / PANEL);
        let row_length = half_done.len() / N;
        let length = (row_length - (N - M) * groups) / M;
        for (down, row) in half_done.chunks_exact(row_length).enumerate() {
            let gains: [f32; N] = std::array::from_fn(|across| self.input_gains[down * N + across]);
            let sources: [&[Words]; N] =
                std::array::from_fn(|across| &row[across * groups..][..row_length - (N - 1) * groups]);
            let mut rows = products[down * N * stride..].chunks_mut(stride);
            let mut targets: [&mut [Words]; N] =
                std::array::from_fn(|_| &mut rows.next().unwrap_or_default()[..length]);
            let (mut from, mut group) = (0, 0);
            for at in 0..length {
                let mut values = [i16x16::splat(simd, 0); N];
                for (value, source) in values.iter_mut().zip(sources) {
                    *value = i16x16::load_array_ref(simd, &source[from]);
                }
                let values = if N == 6 { transform_input(values) } else { rounded(values, gains) };
                for (target, value) in targets.iter_mut().zip(values) {
                    value.store_array(&mut target[at]);
                }
                (from, group) =
                    if group + 1 == groups { (from + 1 + (M - 1) * groups, 0) } else { (from + 1, group + 1) };
            }
        }
    }

    /// Turns one panel of a tile's sums into output pixels.
    #[inline(always)]
    fn finish_tile<S: Simd>(
        &self,
        simd: S,
        layer: &Common,
        sums: &[i32],
        panel: usize,
        corner: [usize; 2],
        band: &mut [u8],
    ) {
        let (sums, gains) = (&sums[..(N * N - 1) * SUM_STRIDE + PANEL], &self.output_gains[panel * N * N..][..N * N]);
        let blank = f32x16::splat(simd, 0.0);
        let mut half_done = [[blank; M]; N];
        for (across, half_done) in half_done.iter_mut().enumerate() {
            let mut column = [blank; N];
            for (down, value) in column.iter_mut().enumerate() {
                let product = down * N + across;
                *value = i32::load(simd, &sums[product * SUM_STRIDE..][..PANEL])
                    * f32x16::load_array_ref(simd, &gains[product]);
            }
            *half_done = transform_output(column);
        }
        let epilogue = layer.epilogue.panel(simd, panel, 1.0);
        let (pixel_bytes, width) = (layer.shape.filters * layer.epilogue.output.size(), layer.shape.output[1]);
        #[expect(clippy::needless_range_loop, reason = "the index runs over the inner arrays")]
        for down in 0..M {
            let start = (corner[0] + down) * width * pixel_bytes;
            let Some(row) = band.get_mut(start..start + width * pixel_bytes) else { break };
            let values: [_; M] = transform_output::<_, N, M>(std::array::from_fn(|across| half_done[across][down]));
            for (across, values) in values.into_iter().enumerate() {
                if corner[1] + across < width {
                    epilogue.store(values, &mut row[(corner[1] + across) * pixel_bytes..][..pixel_bytes]);
                }
            }
        }
    }
}

/// The input transform in floats, scaled back into 16 bits. Even and odd lanes go separately, which needs no shuffle.
#[inline(always)]
fn rounded<S: Simd, const N: usize>(mut row: [i16x16<S>; N], gains: [f32; N]) -> [i16x16<S>; N] {
    let [mut even, mut odd] = [[row[0].bitcast::<f32x8<S>>(); N]; 2];
    for (even, words) in even.iter_mut().zip(row) {
        *even = ((words.bitcast::<i32x8<S>>() << 16) >> 16).to_float();
    }
    even = transform_input(even);
    for (odd, words) in odd.iter_mut().zip(row) {
        *odd = (words.bitcast::<i32x8<S>>() >> 16).to_float();
    }
    odd = transform_input(odd);
    for (index, words) in row.iter_mut().enumerate() {
        let even: i32x8<S> = even[index].mul_add(gains[index], ROUNDER).bitcast();
        let odd: i32x8<S> = odd[index].mul_add(gains[index], ROUNDER).bitcast();
        *words = ((even & 0xffff) | (odd << 16)).bitcast();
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

/// The gain, at most 1, that keeps each weight of a filter within 16 bits and its sum within 32.
fn weight_gain(weights: &[f32], input_reach: f32) -> f32 {
    let (mut largest, mut total) = ([0.0_f32; 4], [0.0_f32; 4]);
    for weights in weights.as_chunks::<4>().0 {
        largest = std::array::from_fn(|lane| clamp(weights[lane].abs(), largest[lane], f32::INFINITY));
        total = std::array::from_fn(|lane| total[lane] + weights[lane].abs());
    }
    let (largest, total) = (largest.into_iter().fold(0.0, f32::max), total.iter().sum::<f32>());
    // Rounding adds up to half a step a channel; the rest of the margin covers the floats here.
    let room = 0.9999 * i32::MAX as f32 / (input_reach + 1.0) - weights.len() as f32 / 2.0;
    (32767.0 / largest).min(room / total).min(1.0)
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
            + (self.layer.columns + 1) * size_of::<f32>();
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
