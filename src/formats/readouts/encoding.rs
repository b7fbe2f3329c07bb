//! What a scan's header announces: the grid, and the lines and images that will come.

use ndarray::{Array2, Axis};

use super::{NamedCounter, inconsistent};
use crate::{
    formats::mrd::AcquisitionHeader,
    scan::{Framing, ScanError, Space},
};

/// Lines are due out to this share of the way from the centre, since a tenth of an axis may be empty at its edge.
const DUE_RADIUS: f32 = 0.8;

/// Headers round their fields of view, by up to this share.
pub(super) const ROUNDING: f32 = 0.01;

/// Whole echo trains may give more lines than the matrix has, up to this many times as many.
const MAX_OVERRUN: f32 = 1.5;

/// The values that a counter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::formats) struct Span {
    pub first: usize,
    pub last: usize,
    /// The one at the centre of k-space.
    pub centre: usize,
    /// Whether the scan promises all these values. Otherwise they are only the most that can come.
    pub is_stated: bool,
}

impl Span {
    /// A counter that is the index into an axis of this length.
    pub fn whole(length: usize) -> Self {
        Self { first: 0, last: length.saturating_sub(1), centre: length / 2, is_stated: false }
    }

    /// The span on an axis of one element, where only one value can come.
    pub fn on_one(self) -> Self {
        Self { last: self.first, ..self }
    }

    pub fn len(self) -> usize {
        self.last.saturating_sub(self.first).saturating_add(1)
    }

    pub(super) fn contains(self, counter: usize) -> bool {
        (self.first..=self.last).contains(&counter)
    }

    /// Counters that fill the axis can lie only one way, whatever is said of their centre.
    fn centre_on(self, length: usize) -> usize {
        if self.len() == length { self.first.saturating_add(length / 2) } else { self.centre }
    }

    /// Whether an index of the axis is the centre, or is promised and not at the edge of what is promised.
    fn is_due(self, index: usize, length: usize) -> bool {
        let centre = self.centre_on(length);
        let reach = centre.abs_diff(self.first).max(centre.abs_diff(self.last)).max(1);
        index.saturating_add(centre).checked_sub(length / 2).is_some_and(|counter| {
            let is_promised = self.contains(counter) && (self.is_stated || counter == centre);
            is_promised && (counter.abs_diff(centre) as f32) < DUE_RADIUS * reach as f32
        })
    }

    /// Whether due lines are missing before the first or after the last that `came`. A pattern with gaps may begin
    /// and end with one, so as many as twice its widest gap are let pass.
    fn ends_early(self, came: &[bool]) -> bool {
        let present: Vec<_> = (0..came.len()).filter(|&index| came[index]).collect();
        let (Some(&first), Some(&last)) = (present.first(), present.last()) else { return true };
        let margin = 2 * present.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap_or(0);
        (0..came.len()).any(|index| (index + margin < first || index > last + margin) && self.is_due(index, came.len()))
    }

    /// Whether a counter is promised, but lies beyond an axis that the promised values overrun a little.
    pub(super) fn overruns(self, counter: usize, length: usize) -> bool {
        let reach = self.centre.abs_diff(self.first).max(self.centre.abs_diff(self.last));
        let is_slight = 2.0 * reach as f32 <= MAX_OVERRUN * length as f32;
        is_slight && self.contains(counter) && self.checked_index(counter, length).is_none()
    }

    /// How many of its values lie on an axis of this length.
    pub(super) fn len_on(self, length: usize) -> usize {
        let centre = self.centre_on(length);
        let (first, end) = (centre.saturating_sub(length / 2), centre.saturating_add(length - length / 2));
        end.min(self.last.saturating_add(1)).saturating_sub(first.max(self.first))
    }

    fn checked_index(self, counter: usize, length: usize) -> Option<usize> {
        counter.saturating_add(length / 2).checked_sub(self.centre_on(length)).filter(|&index| index < length)
    }

    pub(super) fn index(self, name: &str, counter: usize, length: usize) -> Result<usize, ScanError> {
        let centre = self.centre_on(length);
        self.checked_index(counter, length).ok_or_else(|| {
            inconsistent(format!(
                "{name} {counter} lies outside the {length} encoded {name}s, whose centre is {name} {centre}"
            ))
        })
    }
}

/// One grid of a scan, and what will be acquired on it or between its points.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::formats) struct EncodingSpace {
    /// The grid, oversampling included.
    pub encoded: Space,
    pub wanted: Space,
    /// How the one becomes the other.
    pub framing: Framing,
    pub partitions: Span,
    pub lines: Span,
    pub averages: Span,
    /// The slices or slabs announced, with every echo, cardiac phase, repetition and set counted.
    pub volumes: usize,
    pub weighting: Option<NamedCounter>,
    /// The trajectory as the header calls it, unless it calls it Cartesian.
    pub other_trajectory: Option<&'static str>,
    /// Whether several segments are announced. Off the grid, each may number its readouts afresh.
    pub has_segments: bool,
    /// Whether the header says that calibration lines come from a scan of their own.
    pub has_separate_calibration: bool,
}

impl EncodingSpace {
    /// Whether a readout is one that was announced, and that the grid has no room for.
    pub(super) fn is_overrun_by(&self, header: &AcquisitionHeader) -> bool {
        let [partitions, rows, _] = self.encoded.matrix;
        self.lines.overruns(header.kspace_encode_step_1.into(), rows)
            || self.partitions.overruns(header.kspace_encode_step_2.into(), partitions)
    }

    /// Whether the scan broke off, given how often each line `came`, by partition and row. Gaps between measured
    /// lines are left to the engine, which can tell a planned pattern from a loss.
    pub(super) fn ends_early(&self, came: &Array2<u32>) -> bool {
        [self.partitions, self.lines].into_iter().enumerate().any(|(axis, span)| {
            let came: Vec<_> = came.axis_iter(Axis(axis)).map(|lines| lines.iter().any(|&count| count > 0)).collect();
            span.ends_early(&came)
        })
    }

    /// Whether the encoded rows are just the number of readouts, as some converters state it off the grid. Its pixels then
    /// have another shape than the wanted ones.
    pub(super) fn counts_readouts(&self) -> bool {
        let [encoded, wanted] = [self.encoded, self.wanted].map(|Space { matrix, field_of_view }| {
            field_of_view[1] / matrix[1] as f32 / (field_of_view[2] / matrix[2] as f32)
        });
        self.lines.is_stated && self.lines.len() == self.encoded.matrix[1] && (encoded / wanted - 1.0).abs() > ROUNDING
    }

    /// The same with the wanted grid as the encoded one. Partitions that were encoded stay.
    pub(super) fn on_wanted_grid(&self) -> Result<Self, ScanError> {
        let mut encoded = self.wanted;
        if self.encoded.matrix[0] > 1 {
            (encoded.matrix[0], encoded.field_of_view[0]) = (self.encoded.matrix[0], self.encoded.field_of_view[0]);
        }
        Ok(Self { encoded, framing: Framing::new(encoded, self.wanted)?, ..*self })
    }

    /// The same plane with another number of partitions, each as thick as a wanted plane.
    pub(super) fn with_partitions(&self, partitions: usize) -> Result<Self, ScanError> {
        let depth = self.wanted.field_of_view[0] / self.wanted.matrix[0] as f32 * partitions as f32;
        let [encoded, wanted] = [self.encoded, self.wanted].map(|mut space| {
            (space.matrix[0], space.field_of_view[0]) = (partitions, depth);
            space
        });
        Ok(Self {
            encoded,
            wanted,
            framing: Framing::new(encoded, wanted)?,
            partitions: Span::whole(partitions),
            ..*self
        })
    }
}
