//! What the measured lines amount to: a whole scan, a padded one, one that was shortened by plan, or lost lines.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    Place,
    line_table::LineTable,
    sampling::{Count, Sampling},
};

/// Scanners leave a few lines empty at the edges of a plane, and lose a few: up to one in this many is allowed.
pub(super) const LINES_PER_EMPTY_LINE: usize = 10;
/// A random pattern leaves its edges empty by chance: together up to this many times its widest gap, and this share.
const UNDRAWN_GAPS: usize = 5;
const UNDRAWN_SHARE: f32 = 0.4;
/// With a smaller share of holes, lines were lost rather than left out by plan.
const PLANNED_HOLES: f32 = 0.12;
/// Coarse rounding leaves zeros on measured lines, but not more than this allows overall and near the centre.
const LEAST_FILLED: [f32; 2] = [0.75, 0.97];
/// The edge of k-space has under this share of the power at three quarters of the way only if a window lowered it.
const WINDOWED: f32 = 0.12;

/// How the measured samples compare with the block that the engine was loaded for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Coverage {
    #[default]
    Complete,
    /// So few lines are missing that the denoiser will do where there is no filler.
    NearlyComplete,
    /// Partial Fourier.
    Partial,
    /// Lines or points left out at random.
    Sparse,
    /// Lines are left out in step, or whole planes are. That folds the image into sharp copies, which only coils undo.
    Regular,
    /// The samples follow a trajectory.
    OffGrid,
    /// An axis ends at the centre of k-space or before it, or is padded beyond the block.
    CutShort,
    /// Samples are missing in a way that no network here is known to handle.
    Unknown,
    /// A window has emptied the outer parts of k-space, or has hidden the noise of a scan with gaps.
    Windowed,
    /// A model for undersampled data would throw measured samples away.
    OutsideMask,
    /// There are samples in what the engine was told is padding.
    OutsideBlock,
}

/// How much a mask leaves out, in the terms that decide whether a filler can cope with it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MaskMeasures {
    /// The share of its axis that partial Fourier keeps.
    pub partial: f32,
    /// The share of the lines that is kept, where all planes keep the same.
    pub lines: f32,
    /// The share of the lines that is kept, where the planes differ.
    pub points: f32,
    /// The distance from the echo to the nearest gap, as a share of the axis.
    pub centre: f32,
    /// The most lines by which a gap is wider than its distance from the echo.
    pub gap: f32,
}

impl Default for MaskMeasures {
    /// Those of a whole scan.
    fn default() -> Self {
        Self { partial: 1.0, lines: 1.0, points: 1.0, centre: 1.0, gap: 0.0 }
    }
}

impl MaskMeasures {
    /// The harder of the two in each term.
    pub(crate) fn hardest(self, other: Self) -> Self {
        Self {
            partial: self.partial.min(other.partial),
            lines: self.lines.min(other.lines),
            points: self.points.min(other.points),
            centre: self.centre.min(other.centre),
            gap: self.gap.max(other.gap),
        }
    }

    /// Whether `other` is no harder in any term.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.hardest(other) == self
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pattern {
    pub coverage: Coverage,
    pub has_lost_lines: bool,
    /// Whether lines are missing between measured ones, which folds the image over itself.
    pub is_aliased: bool,
    /// The axis of the plane along which a regular pattern folds it.
    pub fold_axis: Option<usize>,
    /// The axes along which the measured samples vary, leaving aside a few empty lines at the edges.
    pub gaps: [bool; 3],
    /// For each axis with partial Fourier: the last measured index on the short side, counted from the centre.
    pub cuts: [Option<isize>; 3],
    /// The share of the block that was measured.
    pub share: f32,
    pub measures: MaskMeasures,
}

/// The empty lines at the edges that still leave an axis of this length whole. Planes are thick, so even the outermost
/// partition holds much of the signal.
fn allowance(axis: usize, length: usize) -> usize {
    if axis == 0 { 0 } else { length.div_ceil(LINES_PER_EMPTY_LINE) }
}

impl Sampling {
    /// The empty lines at the edges of an axis that a random pattern like this one could leave by chance.
    fn undrawn(&self, axis: usize) -> usize {
        let gaps = self.profiles[axis][self.extent(axis)].split(|&power| power > 0.0).map(<[f32]>::len);
        (UNDRAWN_GAPS * gaps.max().unwrap_or(0)).min((UNDRAWN_SHARE * self.sides[axis] as f32) as usize)
    }

    /// The smallest range about the centre of k-space that holds the measured extent.
    pub(super) fn hull(&self, axis: usize) -> Range<usize> {
        let (extent, length) = (self.extent(axis), self.sides[axis]);
        let reach = (length / 2).saturating_sub(extent.start).max(extent.end.saturating_sub(length / 2));
        (length / 2).saturating_sub(reach)..length.min(length / 2 + reach)
    }

    /// The range of an axis that is left without its padding.
    pub(super) fn block(&self, axis: usize) -> Range<usize> {
        /// Fewer planes about the centre are a scan that broke off, and not one that was padded.
        const LEAST_PADDED: usize = 4;
        let (extent, hull, length) = (self.extent(axis), self.hull(axis), self.sides[axis]);
        let is_even = hull.len() - extent.len() <= allowance(axis, hull.len()).max(1);
        let has_two_margins = extent.start > 0 && extent.end < length;
        let block = if is_even && has_two_margins { extent } else { hull };
        let is_padded =
            length - block.len() > allowance(axis, length).max(self.undrawn(axis)) && block.len() >= LEAST_PADDED;
        if is_padded { block } else { 0..length }
    }

    /// Whether more lines are empty at the edges of an axis of `block` than scanners usually leave.
    fn is_cut(&self, block: &[Range<usize>; 3], axis: usize) -> bool {
        block[axis].len().saturating_sub(self.extent(axis).len()) > allowance(axis, block[axis].len())
    }

    /// The axes along which samples are missing from `block`.
    pub(super) fn gaps(&self, block: &[Range<usize>; 3]) -> [bool; 3] {
        let (table, mut gaps) = (LineTable::sparsest(self), [0, 1, 2].map(|axis| self.is_cut(block, axis)));
        gaps[0] |= table.varies_by_plane();
        gaps[table.axis] |= table.share() < 1.0;
        gaps
    }

    /// Judges the sampling within `block`.
    pub(super) fn pattern(&self, block: &[Range<usize>; 3], echo: Place) -> Pattern {
        let voxels = block.iter().map(Range::len).product::<usize>();
        let share = (self.everywhere.of as f32 / voxels as f32).min(1.0);
        let mut pattern = Pattern { share, gaps: self.gaps(block), ..Pattern::default() };
        let (mut is_cut_short, mut broke_off) = (false, false);
        for axis in (0..3).filter(|&axis| self.is_cut(block, axis)) {
            let (extent, centre) = (self.extent(axis), self.sides[axis] / 2);
            let ends = [extent.start, extent.end - 1].map(|end| end as isize - centre as isize);
            pattern.cuts[axis] = Some(if -ends[0] < ends[1] { ends[0] } else { ends[1] });
            // Random lines leave margins by chance, and partitions do not.
            let whole = if axis == 0 { self.block(axis) } else { self.hull(axis) };
            pattern.measures.partial = pattern.measures.partial.min(extent.len() as f32 / whole.len() as f32);
            broke_off |= !extent.contains(&centre) || 2 * extent.len() <= whole.len();
            is_cut_short |= broke_off || ends.contains(&0) || self.block(axis).len() < block[axis].len();
        }

        let table = LineTable::sparsest(self);
        let (share, holes) = (table.share(), table.holes());
        let is_planned = holes >= PLANNED_HOLES && !table.has_one_wide_gap(echo);
        pattern.is_aliased = holes > 0.0;
        pattern.has_lost_lines = broke_off || (holes > 0.0 && !is_planned);
        let folds = share < 1.0 && table.folds(echo);
        let measures = if share < 1.0 && !folds { table.measures(echo, is_planned) } else { Some(pattern.measures) };
        pattern.measures = measures.map_or(pattern.measures, |measures| measures.hardest(pattern.measures));

        let other_axis = LineTable::new(self, 3 - table.axis);
        let has_gaps_on_both_axes = other_axis.share() < table.share_of_planes();
        let is_ragged = has_gaps_on_both_axes || self.has_stray_zeros();
        // A window or a shutter empties k-space from the outside, and leaves no gaps between the samples of a row.
        let is_rounded = is_ragged && !is_planned && !is_short(self.enclosed, LEAST_FILLED[1]);
        // With aliasing in the air, only the edges of k-space show the noise, and a window takes it from them.
        let hides_its_noise = is_planned && self.is_windowed(other_axis.axis);
        let kinds = [
            (is_rounded, Coverage::Windowed),
            (is_ragged || measures.is_none() || (folds && is_cut_short), Coverage::Unknown),
            (hides_its_noise, Coverage::Windowed),
            (is_cut_short, Coverage::CutShort),
            (folds, Coverage::Regular),
            ((1.0 - share) * LINES_PER_EMPTY_LINE as f32 > 1.0, Coverage::Sparse),
            (pattern.cuts != [None; 3], Coverage::Partial),
            (share < 1.0, Coverage::NearlyComplete),
        ];
        pattern.coverage = kinds.into_iter().find_map(|(holds, kind)| holds.then_some(kind)).unwrap_or_default();
        pattern.fold_axis = (pattern.coverage == Coverage::Regular).then_some(table.axis);
        pattern
    }

    /// Judges the sampling against the mask of a plane that a model for undersampled data was made for.
    pub(super) fn pattern_under(&self, mask: &[bool]) -> Pattern {
        let [planes, rows, columns] = self.sides;
        let expected = planes * mask.iter().filter(|&&read| read).count();
        let share = self.everywhere.filled as f32 / (planes * rows * columns) as f32;
        let mut pattern = Pattern { share, is_aliased: true, ..Pattern::default() };
        let mut lacks_samples =
            (self.everywhere.filled as f32) < LEAST_FILLED[0] * expected as f32 || self.profiles[0].contains(&0.0);
        for (table, (length, across, steps)) in
            [(rows, columns, [columns, 1]), (columns, rows, [1, columns])].into_iter().enumerate()
        {
            let is_read = |&at: &usize| (0..across).any(|other| mask[at * steps[0] + other * steps[1]]);
            let missing = |&at: &usize| (0..planes).filter(|&plane| !self.lines[table].has(plane, at)).count();
            let wanted = (0..length).filter(is_read);
            lacks_samples |= wanted.clone().map(|at| missing(&at)).sum::<usize>()
                > planes * wanted.count().div_ceil(LINES_PER_EMPTY_LINE);
            pattern.has_lost_lines |= self.extent(table + 1).filter(is_read).any(|at| missing(&at) > 0);
        }
        if self.is_outside_mask {
            pattern.coverage = Coverage::OutsideMask;
        } else if lacks_samples {
            pattern.coverage = Coverage::Unknown;
        }
        pattern
    }

    /// Whether the power falls steeply towards the end of an axis that is farther from the centre.
    fn is_windowed(&self, axis: usize) -> bool {
        let (extent, centre) = (self.extent(axis), self.sides[axis] / 2);
        let [before, after] = [centre.saturating_sub(extent.start), extent.end.saturating_sub(centre + 1)];
        let (reach, profile) = (before.max(after), &self.profiles[axis]);
        let power = |distance: usize| profile[if before >= after { centre - distance } else { centre + distance }];
        let band = |last: usize| (last.saturating_sub((reach / 12).max(2))..=last).map(power).sum::<f32>();
        band(reach) < WINDOWED * band(3 * reach / 4)
    }

    /// Whether samples are missing that do not make up whole lines, or that only some channels lack.
    fn has_stray_zeros(&self) -> bool {
        is_short(self.everywhere, LEAST_FILLED[0]) || is_short(self.central, LEAST_FILLED[1])
    }
}

fn is_short(Count { filled, of }: Count, least: f32) -> bool {
    (filled as f32) < least * of as f32
}
