//! A layer's weights, transformed for one size of tile, and the gains that keep every product within its bits.

use fearless_simd::Level;

use super::{
    STRIP,
    domain::Domain,
    input::LINE,
    transforms::{points, powers, transform_input},
};
use crate::{
    kernels::{Aligned, Arithmetic, ConvolutionShape, Fusion, Kernel, PANEL, Storage, epilogue::Rounding},
    memory::Memory,
};

/// Tiles of `N` by `N` inputs and `M` by `M` outputs.
pub(super) struct Tiling<A: Domain, const N: usize, const M: usize> {
    pub level: Level,
    pub kernel: Kernel<A, A, A::Sum>,
    pub rounding: Rounding,
    pub fusion: Fusion,
    /// The terms of each sum: the channels, times the pixels of a stride.
    pub depth: usize,
    /// The filters, in whole panels.
    pub columns: usize,
    /// By strip, then column and row of the product, then panel.
    pub weights: Aligned<A>,
    /// In the same order: what the kernel knows of each column of them.
    pub terms: Aligned<A::Sum>,
    /// For each product: what brings its inputs into 16 bits.
    pub input_gains: [[f32; N]; N],
    /// By strip, column of the product, panel, row and filter: what takes the sums to steps of the output. One gain for all filters would
    /// coarsen those with a few large weights, which in a trained network carry the image.
    pub output_gains: Aligned<f32>,
    pub bias: Vec<[f32; PANEL]>,
    /// The input's zero point, and a line's worth of it.
    pub zero: u8,
    pub padding: Vec<A::Stored>,
}

impl<A: Domain, const N: usize, const M: usize> Tiling<A, N, M> {
    pub fn new(
        (shape, fusion, arithmetic, windows): (ConvolutionShape, Fusion, &Arithmetic<'_>, &[f32]),
        memory: &mut Memory,
    ) -> Self {
        let depth = shape.channels * shape.stride[0] * shape.stride[1];
        let columns = shape.filters.next_multiple_of(PANEL);
        let zero = if let Storage::Bytes(input) = arithmetic.input { input.zero } else { 0 };
        let mut tiling = Self {
            level: arithmetic.kernels.level,
            kernel: A::kernel(&arithmetic.kernels).for_filters(shape.filters),
            rounding: Rounding::new(arithmetic),
            fusion,
            depth,
            columns,
            weights: Aligned::zeroed(N * N * depth * columns, memory),
            terms: Aligned::zeroed(N * N * columns, memory),
            input_gains: [[1.0; N]; N],
            output_gains: Aligned::zeroed(N * N * columns, memory),
            bias: memory.collect(columns / PANEL, |panel| {
                std::array::from_fn(|lane| arithmetic.bias_of((panel * PANEL + lane) % shape.filters))
            }),
            zero,
            padding: Vec::new(),
        };
        tiling.padding = memory.zeros(LINE / size_of::<A>());
        bytemuck::cast_slice_mut(&mut tiling.padding).fill(zero);
        if memory.is_real() {
            tiling.pack(&shape, arithmetic, windows);
        }
        tiling
    }

    fn pack(&mut self, shape: &ConvolutionShape, arithmetic: &Arithmetic<'_>, windows: &[f32]) {
        let (depth, taps, points) = (self.depth, N - M + 1, points::<N>());
        let by_input: [[i32; N]; N] =
            std::array::from_fn(|input| transform_input(std::array::from_fn(|index| i32::from(index == input))));
        let rows: [[i32; N]; N] = std::array::from_fn(|row| by_input.map(|column| column[row]));
        let norms: [f32; N] =
            std::array::from_fn(|row| powers(points[row], N).zip(rows[row]).map(|(a, b)| a * b).sum::<i32>() as f32);
        let mut reaches = Vec::new();
        for (down, across) in (0..N).flat_map(|down| (0..N).map(move |across| (down, across))) {
            let reach = input_reach(rows[down].iter().flat_map(|a| rows[across].iter().map(move |b| a * b)), self.zero);
            self.input_gains[down][across] = (A::INPUT_LIMIT / reach).min(1.0);
            reaches.push((reach * self.input_gains[down][across]).ceil());
        }

        // One filter at a time, with a plane of channels for each tap, so that the sums vectorize.
        let [mut planes, mut half_done, mut weights] = [taps * taps, taps, 1].map(|count| vec![0.0; count * depth]);
        let point_powers = points.map(|point| powers(point, taps).map(|power| power as f32).collect::<Vec<_>>());
        let places = places_in_planes(shape, taps);
        let offsets: Vec<_> = (0..depth).map(|term| self.kernel.position(depth, term, 0)).collect();
        for (filter, windows) in windows.chunks(planes.len()).enumerate() {
            places.iter().zip(windows).for_each(|(&place, &weight)| planes[place] = weight);
            let strip = filter - filter % STRIP;
            let width = STRIP.min(self.columns - strip);
            let first = strip * N * N * depth + self.kernel.position(depth, 0, filter - strip);
            for down in 0..N {
                weigh(&planes, &point_powers[down], &mut half_done);
                for (across, powers) in point_powers.iter().enumerate() {
                    weigh(&half_done, powers, &mut weights);
                    let gain = A::weight_gain(&weights, reaches[down * N + across]);
                    let panel = (strip * N + across * width + filter - strip) / PANEL;
                    self.output_gains[(panel * N + down) * PANEL + filter % PANEL] = arithmetic.scale_of(filter)
                        / (self.input_gains[down][across] * gain * norms[down] * norms[across]);
                    let packed = &mut self.weights[first + (across * N + down) * width * depth..];
                    offsets.iter().zip(&weights).for_each(|(&at, weight)| packed[at] = A::from_float(weight * gain));
                }
            }
        }
        self.kernel.study(&self.weights[..N * N * depth * self.columns], &mut self.terms);
    }
}

/// Where each weight of a filter goes: by tap, then row and column within the stride, then channel.
fn places_in_planes(shape: &ConvolutionShape, taps: usize) -> Vec<usize> {
    let ConvolutionShape { kernel, stride, channels, .. } = *shape;
    let place = |(channel, y, x): (usize, usize, usize)| {
        let (tap, within) = (y / stride[0] * taps + x / stride[1], y % stride[0] * stride[1] + x % stride[1]);
        (tap * stride[0] * stride[1] + within) * channels + channel
    };
    let area = kernel[0] * kernel[1];
    (0..channels * area).map(|index| place((index / area, index % area / kernel[1], index % kernel[1]))).collect()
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
