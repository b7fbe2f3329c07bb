//! One readout: where its samples belong, and what a noise readout says.

use std::ops::Range;

use ndarray::{Array2, Array3, Axis, s};
use serde::Serialize;

use super::{ScanError, limits::MAX_COILS};
use crate::Complex32;

/// The counters that tell one slice or slab from another. They order by their fields, from the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Counters {
    /// Which of the scan's encodings applies.
    pub encoding: u16,
    /// The time frame.
    pub repetition: u16,
    /// The cardiac phase.
    pub phase: u16,
    /// The preparation.
    pub set: u16,
    /// The echo.
    pub echo: u16,
    /// The 2D slice or 3D slab.
    pub slice: u16,
}

/// One line of k-space, or of noise, on all channels.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readout<'a> {
    /// All samples of the first channel, then of the second, and so on, in the order of acquisition.
    pub samples: &'a [Complex32],
    /// The number of channels.
    pub channels: usize,
    /// Samples to drop at the start and at the end of each channel.
    pub discard: [usize; 2],
    /// The sample at the centre of k-space, counted from the first stored one.
    pub centre: usize,
    /// Whether the readout ran from right to left.
    pub reversed: bool,
    /// The time between samples, in any one unit; zero if unknown.
    pub dwell: f32,
    /// The slice or slab.
    pub counters: Counters,
    /// The middle of the slice or slab in millimetres, and then its read and phase directions.
    pub pose: [[f32; 3]; 3],
    /// The phase-encode counter.
    pub line: usize,
    /// The partition counter of a 3D scan.
    pub partition: usize,
    /// The counter of the repeats of this line.
    pub average: usize,
}

impl Readout<'_> {
    /// Whether it lies elsewhere by more than rounding: half a millimetre, or about a degree.
    pub(super) fn is_apart_from(&self, pose: &[[f32; 3]; 3]) -> bool {
        let differs = |(vector, tolerance): (usize, f32)| {
            (0..3).any(|i| (self.pose[vector][i] - pose[vector][i]).abs() > tolerance)
        };
        [0.5, 0.02, 0.02].into_iter().enumerate().any(differs)
    }

    /// The indices, within a channel, of the samples that are not discarded.
    pub(super) fn kept(&self) -> Result<Range<usize>, ScanError> {
        let length = self.samples.len().checked_div(self.channels).unwrap_or(0);
        let kept = self.discard[0]..length.saturating_sub(self.discard[1]);
        if kept.is_empty() || length * self.channels != self.samples.len() {
            return Err(ScanError::Inconsistent(format!(
                "a readout has {} samples on {} channels, and discards {} and {} of each",
                self.samples.len(),
                self.channels,
                self.discard[0],
                self.discard[1]
            )));
        }
        Ok(kept)
    }

    /// The kept samples of each channel.
    pub(super) fn by_channel(&self, kept: Range<usize>) -> impl Iterator<Item = &[Complex32]> {
        self.samples.chunks_exact(self.samples.len() / self.channels).map(move |channel| &channel[kept.clone()])
    }

    /// The column of the leftmost kept sample. The grid is periodic, so the rest may wrap round its right edge.
    pub(super) fn first_column(&self, kept: &Range<usize>, columns: usize) -> Result<usize, ScanError> {
        let half = columns / 2;
        let fills_the_row = kept.len() == columns;
        // The centre was never filled in, or was counted from the first kept sample.
        if fills_the_row && (self.centre == 0 || (kept.start > 0 && self.centre == half)) {
            return Ok(0);
        }
        if kept.len() <= columns && kept.contains(&self.centre) {
            let (before, after) = (self.centre - kept.start, kept.end - 1 - self.centre);
            if fills_the_row || before.max(after) <= half {
                return Ok((columns + half - if self.reversed { after } else { before }) % columns);
            }
        }
        Err(ScanError::Inconsistent(format!(
            "a readout of {} samples with its centre at {} does not fit the {columns} encoded columns of the header",
            kept.len(),
            self.centre
        )))
    }
}

/// The latest run of like noise readouts.
#[derive(Debug, Default)]
pub(super) struct NoiseScan {
    /// Each is shaped (channels, samples).
    readouts: Vec<Array2<Complex32>>,
    samples: usize,
    dwell: f32,
}

impl NoiseScan {
    /// With fewer samples than this, the engine's own estimate is the better one.
    const FEWEST_SAMPLES: usize = 32;
    /// These give the level to a third of a percent, so more are not kept.
    const MOST_SAMPLES: usize = 1 << 15;

    pub fn add(&mut self, readout: &Readout<'_>) {
        let Ok(kept) = readout.kept() else { return };
        if self.readouts.first().is_none_or(|first| first.nrows() != readout.channels) || self.dwell != readout.dwell {
            *self = Self { dwell: readout.dwell, ..Self::default() };
        }
        if self.samples < Self::MOST_SAMPLES && readout.channels <= MAX_COILS {
            self.samples += kept.len();
            let (shape, samples) = ((readout.channels, kept.len()), readout.by_channel(kept).flatten().copied());
            self.readouts.push(Array2::from_shape_vec(shape, samples.collect()).expect("each channel is whole"));
        }
    }

    /// The noise as readouts of `columns` samples at another dwell time would have it: (readouts, channels, columns).
    /// A shorter readout is padded with zeros and raised to make up for them, which keeps its spectrum.
    pub fn on_grid(&self, channels: usize, columns: usize, dwell: f32) -> Option<Array3<Complex32>> {
        let is_usable = self.samples >= Self::FEWEST_SAMPLES && self.readouts.first()?.nrows() == channels;
        let pieces: Vec<_> = (self.readouts.iter())
            .flat_map(|readout| {
                let whole = readout.axis_chunks_iter(Axis(1), columns);
                whole.take((readout.ncols() / columns).max(1))
            })
            .take(Self::MOST_SAMPLES.div_ceil(columns))
            .collect();
        let bandwidth_ratio = if self.dwell > 0.0 && dwell > 0.0 { self.dwell / dwell } else { 1.0 };
        let mut grid = Array3::zeros((pieces.len(), channels, columns));
        for (mut row, piece) in grid.outer_iter_mut().zip(pieces).filter(|_| is_usable) {
            let gain = (bandwidth_ratio * columns as f32 / piece.ncols() as f32).sqrt();
            row.slice_mut(s![.., ..piece.ncols()]).assign(&(&piece * gain));
        }
        let is_sound =
            grid.iter().all(|sample| sample.is_finite()) && grid.iter().any(|&sample| sample != Complex32::ZERO);
        is_sound.then_some(grid)
    }
}
