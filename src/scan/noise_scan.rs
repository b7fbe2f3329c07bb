//! Readouts of noise alone.

use ndarray::{Array2, Array3, ArrayView2, Axis, s};

use crate::{Complex32, scan::limits::MAX_COILS};

/// With fewer samples than this, the engine's own estimate is the better one.
const FEWEST_SAMPLES: usize = 32;
/// These give the level to a third of a percent, so more are not kept.
const MOST_SAMPLES: usize = 1 << 15;

/// The latest run of like noise readouts.
#[derive(Debug, Default)]
pub(crate) struct NoiseScan {
    /// Each is shaped (channels, samples).
    readouts: Vec<Array2<Complex32>>,
    samples: usize,
    dwell: f32,
}

impl NoiseScan {
    /// `dwell` is the time between samples, or zero if it is unknown. A readout that is broken or empty is left out.
    pub fn add(&mut self, readout: ArrayView2<'_, Complex32>, dwell: f32) {
        if self.readouts.first().is_none_or(|first| first.nrows() != readout.nrows()) || self.dwell != dwell {
            *self = Self { dwell, ..Self::default() };
        }
        let is_sound = || {
            readout.iter().all(|sample| sample.is_finite()) && readout.iter().any(|&sample| sample != Complex32::ZERO)
        };
        if self.samples < MOST_SAMPLES && readout.nrows() <= MAX_COILS && is_sound() {
            self.samples += readout.ncols();
            self.readouts.push(readout.to_owned());
        }
    }

    /// The noise as readouts of `columns` samples at another dwell time would have it: (readouts, channels, columns).
    /// A shorter readout is padded with zeros and raised to make up for them, which keeps its spectrum.
    pub fn on_grid(&self, channels: usize, columns: usize, dwell: f32) -> Option<Array3<Complex32>> {
        if self.samples < FEWEST_SAMPLES || self.readouts.first()?.nrows() != channels {
            return None;
        }
        let pieces: Vec<_> = (self.readouts.iter())
            .flat_map(|readout| readout.axis_chunks_iter(Axis(1), columns).take((readout.ncols() / columns).max(1)))
            .take(MOST_SAMPLES.div_ceil(columns))
            .collect();
        let bandwidth_ratio = if self.dwell > 0.0 && dwell > 0.0 { self.dwell / dwell } else { 1.0 };
        let mut grid = Array3::zeros((pieces.len(), channels, columns));
        for (mut row, piece) in grid.outer_iter_mut().zip(pieces) {
            let gain = (bandwidth_ratio * columns as f32 / piece.ncols() as f32).sqrt();
            row.slice_mut(s![.., ..piece.ncols()]).zip_mut_with(&piece, |raised, sample| *raised = sample * gain);
        }
        grid.iter().all(|sample| sample.is_finite()).then_some(grid)
    }
}
