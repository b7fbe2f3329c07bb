//! Takes tones and narrow bands out of one channel, so that an echo under them shows.
//!
//! They can be predicted from the samples just before, and an echo's broad band cannot. Only tests read the result.

use std::ops::Range;

use num_complex::Complex64;

use super::{FewLines, some_of, stride};
use crate::{
    Complex32,
    acquisition::{SHORTEST_SIDE, Sampling},
    numeric::{covariance::Covariance, lanes::widest},
};

/// A sample is predicted from this many before it, which takes out as many tones.
pub(super) const TAPS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct ToneFilter {
    pub axis: usize,
    /// The oldest sample's comes first.
    weights: [Complex32; TAPS],
}

/// Some measured rows, counted through the planes, from the outer half of k-space. They hold little signal.
pub(super) fn outer_rows(sampling: &Sampling) -> FewLines {
    let ([planes, rows, _], extent) = (sampling.sides, sampling.extent(1));
    some_of((0..planes * rows).filter(move |line| {
        sampling.lines[0].has(line / rows, line % rows) && 4 * (line % rows).abs_diff(rows / 2) >= extent.len()
    }))
}

impl ToneFilter {
    /// The filter along the axis on which it leaves least, if it takes out most of the power.
    pub fn fit(samples: &[Complex32], sampling: &Sampling, sums: &mut Covariance) -> Option<Self> {
        let ([_, rows, columns], mut best) = (sampling.sides, (0.5, None));
        let lines = outer_rows(sampling);
        for axis in (0..3).filter(|&axis| sampling.extent(axis).len() >= SHORTEST_SIDE) {
            let (stride, first) = (stride(sampling.sides, axis), sampling.extent(axis).start + TAPS);
            let span = if axis == 2 { first } else { 0 }..sampling.extent(2).end;
            sums.clear(TAPS + 1);
            for line in lines.iter().filter(|&line| [line / rows, line % rows, first][axis] >= first) {
                let oldest = line * columns + span.start - TAPS * stride;
                widest(
                    #[inline(always)]
                    || sums.add(TAPS, |tap| &samples[oldest + tap * stride..][..span.len()]),
                );
            }
            sums.factorize(TAPS);
            let explained = sums.row(TAPS, TAPS).iter().map(Complex64::norm_sqr).sum::<f64>() / sums[[TAPS, TAPS]].re;
            if explained > best.0 {
                let mut weights = [Complex64::ZERO; TAPS];
                sums.solve(TAPS, &mut weights);
                best = (
                    explained,
                    Some(Self {
                        axis,
                        weights: weights.map(|weight| Complex32::new(weight.re as f32, weight.im as f32)),
                    }),
                );
            }
        }
        best.1
    }

    /// Writes what is left of some columns of one row. A sample whose predecessors were not measured becomes zero.
    #[inline(always)]
    pub fn apply(
        filter: Option<Self>,
        samples: &[Complex32],
        sampling: &Sampling,
        line: usize,
        span: Range<usize>,
        left: &mut [Complex32],
    ) {
        let [_, rows, columns] = sampling.sides;
        let Some(Self { axis, weights }) = filter else {
            return left[..span.len()].copy_from_slice(&samples[line * columns..][span]);
        };
        let stride = stride(sampling.sides, axis);
        let missing = TAPS.saturating_sub([line / rows, line % rows, span.start][axis]);
        let skipped = if axis == 2 || missing == 0 { missing.min(span.len()) } else { span.len() };
        left[..skipped].fill(Complex32::ZERO);
        let (start, left) = (line * columns + span.start + skipped, &mut left[skipped..span.len()]);
        let Some(oldest) = start.checked_sub(TAPS * stride).filter(|_| !left.is_empty()) else { return };
        left.copy_from_slice(&samples[start..][..left.len()]);
        for (tap, weight) in weights.into_iter().enumerate() {
            left.iter_mut()
                .zip(&samples[oldest + tap * stride..])
                .for_each(|(left, earlier)| *left -= weight * earlier);
        }
        for ((left, &own), &earliest) in left.iter_mut().zip(&sampling.mask[start..]).zip(&sampling.mask[oldest..]) {
            *left *= f32::from(own & earliest);
        }
    }
}
