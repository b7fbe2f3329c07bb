//! A layer's weights, transformed for one size of tile, and the gains that keep every product within its bits.

use fearless_simd::Level;

use super::{
    STRIP,
    domain::Domain,
    input::LINE,
    transforms::{points, powers, transform_input},
};
use crate::{
    kernels::{Aligned, Arithmetic, ConvolutionShape, Fusion, Kernel, PANEL, PanelPlaces, epilogue::Rounding},
    numeric::memory::Memory,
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
    /// The filters that are summed together. The last strip may have fewer.
    pub strip: usize,
    /// By strip, then column and row of the product, then panel.
    pub weights: Aligned<A>,
    /// In the same order: the term that [`Kernel::study`] found for each column of them.
    pub terms: Aligned<A::Sum>,
    /// For each product: what brings its inputs into 16 bits.
    pub input_gains: [[f32; N]; N],
    /// What takes each sum to steps of the output: by strip, column of the product, panel, row and filter. One gain for
    /// all filters would coarsen those with a few large weights, which in a trained network carry the image.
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
        let zero = arithmetic.input.zero();
        let mut tiling = Self {
            level: arithmetic.kernels.level,
            kernel: A::kernel(&arithmetic.kernels).for_filters(shape.filters),
            rounding: Rounding::new(arithmetic),
            fusion,
            depth,
            columns,
            strip: (columns / PANEL).div_ceil(columns.div_ceil(STRIP)) * PANEL,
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

        // The filters of a panel lie side by side, in a plane for each tap, so that all the work vectorizes.
        let [mut planes, mut half_done, mut weights] =
            [taps * taps, taps, 1].map(|count| vec![[0.0; PANEL]; count * depth]);
        let point_powers = points.map(|point| powers(point, taps).map(|power| power as f32).collect::<Vec<_>>());
        let places = places_in_planes(shape, taps);
        for (first, windows) in (0..).step_by(PANEL).zip(windows.chunks(PANEL * places.len())) {
            planes.fill([0.0; PANEL]);
            for (lane, windows) in windows.chunks(places.len()).take(PANEL).enumerate() {
                places.iter().zip(windows).for_each(|(&place, &weight)| planes[place][lane] = weight);
            }
            let scales: [f32; PANEL] = std::array::from_fn(|lane| arithmetic.scale_of((first + lane) % shape.filters));
            let strip = first - first % self.strip;
            let width = self.strip.min(self.columns - strip);
            let panel = self.kernel.panel([depth, width / PANEL], (first - strip) / PANEL);
            dispatch!(self.level, _ => {
                for down in 0..N {
                    weigh(&planes, &point_powers[down], &mut half_done);
                    for across in 0..N {
                        weigh(&half_done, &point_powers[across], &mut weights);
                        let gains = A::weight_gains(&weights, reaches[down * N + across]);
                        let packed = &mut self.weights[(strip * N * N + (across * N + down) * width) * depth..];
                        match self.kernel.group() {
                            1 => interleave::<A, 1>(&weights, gains, panel, packed),
                            _ => interleave::<A, 2>(&weights, gains, panel, packed),
                        }
                        let common = self.input_gains[down][across] * norms[down] * norms[across];
                        let at = (strip * N + across * width + first - strip) * N + down * PANEL;
                        for (lane, gain) in self.output_gains[at..at + PANEL].iter_mut().enumerate() {
                            *gain = scales[lane] / (common * gains[lane]);
                        }
                    }
                }
            });
        }
        let strips = self.weights[..N * N * depth * self.columns].chunks(N * N * depth * self.strip);
        for (weights, terms) in strips.zip(self.terms.chunks_mut(N * N * self.strip)) {
            let width = weights.len() / (N * N * depth);
            let products = weights.chunks(width * depth).zip(terms.chunks_mut(width));
            products.for_each(|(weights, terms)| self.kernel.study(weights, terms));
        }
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
#[inline(always)]
fn weigh(planes: &[[f32; PANEL]], factors: &[f32], sum: &mut [[f32; PANEL]]) {
    let (planes, sum) = (planes.as_flattened(), sum.as_flattened_mut());
    sum.fill(0.0);
    for (plane, factor) in planes.chunks_exact(sum.len()).zip(factors).filter(|&(_, &factor)| factor != 0.0) {
        sum.iter_mut().zip(plane).for_each(|(sum, value)| *sum += factor * value);
    }
}

/// Packs a panel of weights, each times its filter's gain, for a kernel that takes `G` terms together.
#[inline(always)]
fn interleave<A: Domain, const G: usize>(
    weights: &[[f32; PANEL]],
    gains: [f32; PANEL],
    panel: PanelPlaces,
    packed: &mut [A],
) {
    for (group, weights) in weights.as_chunks::<G>().0.iter().enumerate() {
        let target = packed[panel.of(group * G, 0)..][..G * PANEL].as_chunks_mut::<G>().0;
        for (lane, target) in target.iter_mut().enumerate() {
            for (target, weights) in target.iter_mut().zip(weights) {
                *target = A::from_float(weights[lane] * gains[lane]);
            }
        }
    }
}

/// The largest magnitude that a sum of bytes less their zero point can take under these coefficients.
fn input_reach(coefficients: impl Iterator<Item = i32> + Clone, zero: u8) -> f32 {
    let (low, high) = (-i32::from(zero), 255 - i32::from(zero));
    let reach = |sign: i32| coefficients.clone().map(|c| (sign * c * low).max(sign * c * high)).sum::<i32>();
    reach(1).max(reach(-1)) as f32
}
