//! A layer's weights, transformed for one size of tile, and the gains that keep every product within its bits.

use super::{
    Common, STRIP,
    transforms::{points, powers, transform_input},
};
use crate::kernels::{
    PANEL,
    aligned::Aligned,
    values::{Factor, clamp},
};

/// No tile of 6 takes bytes further. Weights get the rest of 16 bits.
const INPUT_LIMIT: f32 = 17_340.0;

/// Tiles of `N` by `N` inputs and `M` by `M` outputs.
pub(super) struct Tiling<const N: usize, const M: usize> {
    /// By strip, then product, then panel.
    pub weights: Aligned<i16>,
    /// In the same order: what the kernel knows of each column of them.
    pub terms: Aligned<i32>,
    /// For each product: what brings its inputs into 16 bits.
    pub input_gains: [[f32; N]; N],
    /// By panel, product and filter: what undoes the gains of the inputs and weights. One gain for all filters would
    /// coarsen those with a few large weights, which in a trained network carry the image.
    pub output_gains: Aligned<[f32; PANEL]>,
}

impl<const N: usize, const M: usize> Default for Tiling<N, M> {
    fn default() -> Self {
        let (weights, terms, output_gains) = Default::default();
        Self { weights, terms, input_gains: [[1.0; N]; N], output_gains }
    }
}

impl<const N: usize, const M: usize> Tiling<N, M> {
    pub fn new(layer: &Common, windows: &[f32]) -> Self {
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
            let strip = filter - filter % STRIP;
            let first = strip * N * N * channels + layer.kernel.position(channels, 0, filter - strip);
            for down in 0..N {
                weigh(&planes, &point_powers[down], &mut half_done);
                for (across, powers) in point_powers.iter().enumerate() {
                    weigh(&half_done, powers, &mut weights);
                    let product = down * N + across;
                    let gain = weight_gain(&weights, reaches[product]);
                    tiling.output_gains[filter / PANEL * N * N + product][filter % PANEL] =
                        (tiling.input_gains[down][across] * gain * norms[down] * norms[across]).recip();
                    let packed = &mut tiling.weights[first + product * STRIP.min(layer.columns - strip) * channels..];
                    offsets.iter().zip(&weights).for_each(|(&at, weight)| packed[at] = i16::from_float(weight * gain));
                }
            }
        }
        layer.kernel.study(&tiling.weights[..N * N * channels * layer.columns], &mut tiling.terms);
        tiling
    }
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
