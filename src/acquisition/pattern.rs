//! What the measured lines amount to: a whole scan, a padded one, a pattern that the filler knows, or lost lines.
//!
//! The limits on known patterns are those of the masks that the filler was trained on. On others its error was up to
//! eight times the predicted one, and no score showed it.

use std::ops::Range;

use super::{
    SHORTEST_SIDE,
    sampling::{Count, Sampling},
};

/// Scanners leave a few lines empty at the edges of a plane, and lose a few: up to one in this many is allowed.
const LINES_PER_EMPTY_LINE: usize = 10;
/// A random pattern leaves its edges empty by chance: together up to this many times its widest gap, and this share.
const UNDRAWN_GAPS: usize = 5;
const UNDRAWN_SHARE: f32 = 0.4;
/// Partial Fourier keeps at least this share of its axis.
const LEAST_PARTIAL: f32 = 0.55;
/// Random lines keep at least this share, and random points of (partition, line) this.
const LEAST_LINES: f32 = 0.26;
const LEAST_POINTS: f32 = 0.17;
/// Inside this share of the way from the centre, a missing line is a hole and not a corner that an ellipse cuts off.
const INNER_RADIUS: f32 = 0.8;
/// With a smaller share of holes, lines were lost rather than left out by plan.
const PLANNED_HOLES: f32 = 0.12;
/// Coarse rounding leaves zeros on measured lines, but not more than this allows overall and near the centre.
const LEAST_FILLED: [f32; 2] = [0.75, 0.97];
/// The edge of k-space has under this share of the power at three quarters of the way only if a window lowered it.
const WINDOWED: f32 = 0.12;
/// A line under this share of the power of all its neighbours is lost. Sound scans stay above 0.15.
const FAINT_POWER: f32 = 0.05;
const FAINT_BESIDE_TWIN: f32 = 0.25;

/// How the measured samples compare with the block that the engine was loaded for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Coverage {
    #[default]
    Complete,
    /// So few lines are missing that the denoiser will do where there is no filler.
    NearlyComplete,
    /// Partial Fourier that the filler knows.
    Partial,
    /// Lines or points left out in a way that the filler knows.
    Sparse,
    /// Too little is left of an axis, or it is padded beyond the block.
    CutShort,
    /// Samples are missing in a way that no network here is known to handle.
    Unknown,
    /// A model for undersampled data would throw measured samples away.
    OutsideMask,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pattern {
    pub coverage: Coverage,
    pub has_lost_lines: bool,
    /// Whether lines are missing between measured ones, which folds the image over itself.
    pub is_aliased: bool,
    /// The axes along which the measured samples vary, leaving aside a few empty lines at the edges.
    pub gaps: [bool; 3],
    /// For each axis with partial Fourier: the last measured index on the short side, counted from the centre.
    pub cuts: [Option<isize>; 3],
    /// The share of the block that was measured.
    pub share: f32,
}

/// The empty lines at the edges that still leave an axis of this length whole. Planes are thick, so even the outermost
/// partition holds much of the signal.
fn allowance(axis: usize, length: usize) -> usize {
    if axis == 0 { 0 } else { length.div_ceil(LINES_PER_EMPTY_LINE) }
}

/// The lines that run across one in-plane axis, within the measured extent.
struct Table<'a> {
    sampling: &'a Sampling,
    axis: usize,
    planes: Range<usize>,
    span: Range<usize>,
}

impl Sampling {
    /// The table that lacks the most lines. Its axis is the phase-encoding one, if any line is missing.
    fn sparsest_table(&self) -> Table<'_> {
        let [rows, columns] =
            [1, 2].map(|axis| Table { sampling: self, axis, planes: self.extent(0), span: self.extent(axis) });
        if columns.share() < rows.share() { columns } else { rows }
    }

    /// The empty lines at the edges of an axis that a random pattern like this one could leave by chance.
    fn undrawn(&self, axis: usize) -> usize {
        let gaps = self.profiles[axis][self.extent(axis)].split(|&power| power > 0.0).map(<[f32]>::len);
        (UNDRAWN_GAPS * gaps.max().unwrap_or(0)).min((UNDRAWN_SHARE * self.sides[axis] as f32) as usize)
    }

    /// The smallest range about the centre of k-space that holds the measured extent.
    fn hull(&self, axis: usize) -> Range<usize> {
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

    /// Judges the sampling within `block`, which must hold every measured sample.
    pub fn pattern(&self, block: &[Range<usize>; 3]) -> Pattern {
        let voxels = block.iter().map(Range::len).product::<usize>();
        let mut pattern = Pattern { share: self.everywhere.on_lines as f32 / voxels as f32, ..Pattern::default() };
        let (mut is_padded, mut broke_off, mut ends_at_centre) = (false, false, false);
        for (axis, block) in block.iter().enumerate() {
            let (extent, centre) = (self.extent(axis), self.sides[axis] / 2);
            if block.len() - extent.len() > allowance(axis, block.len()) {
                let ends = [extent.start, extent.end - 1].map(|end| end as isize - centre as isize);
                pattern.gaps[axis] = true;
                pattern.cuts[axis] = Some(if -ends[0] < ends[1] { ends[0] } else { ends[1] });
                is_padded |= self.block(axis).len() < block.len();
                // Random lines leave margins by chance, and partitions do not.
                let whole = if axis == 0 { self.block(axis) } else { self.hull(axis) };
                broke_off |= !extent.contains(&centre) || (extent.len() as f32) < LEAST_PARTIAL * whole.len() as f32;
                ends_at_centre |= ends.contains(&0);
            }
        }

        let table = self.sparsest_table();
        let (share, holes) = (table.share(), table.holes());
        let is_planned = holes >= PLANNED_HOLES && !table.has_one_wide_gap();
        pattern.is_aliased = holes > 0.0;
        pattern.has_lost_lines = broke_off || (holes > 0.0 && !is_planned) || self.has_faint_line();
        let is_partial = pattern.gaps.contains(&true);
        pattern.gaps[0] |= table.varies_by_plane();
        pattern.gaps[table.axis] |= share < 1.0;

        let is_few = (1.0 - share) * LINES_PER_EMPTY_LINE as f32 <= 1.0;
        let other_axis = Table { axis: 3 - table.axis, span: self.extent(3 - table.axis), ..self.sparsest_table() };
        let has_gaps_on_both_axes = other_axis.share() < table.measured_planes() as f32 / table.planes.len() as f32;
        // With aliasing in the air, only the edges of k-space show the noise, and a window takes it from them.
        let hides_its_noise = is_planned && self.is_windowed(other_axis.axis);
        pattern.coverage = if self.has_stray_zeros()
            || has_gaps_on_both_axes
            || hides_its_noise
            || (share < 1.0 && !table.is_known(is_planned))
        {
            Coverage::Unknown
        } else if is_padded || broke_off || ends_at_centre {
            Coverage::CutShort
        } else if !is_few {
            Coverage::Sparse
        } else if is_partial {
            Coverage::Partial
        } else if share < 1.0 {
            Coverage::NearlyComplete
        } else {
            Coverage::Complete
        };
        pattern
    }

    /// Judges the sampling against the mask of a plane that a model for undersampled data was made for.
    pub fn pattern_under(&self, mask: &[bool]) -> Pattern {
        let [planes, rows, columns] = self.sides;
        let expected = planes * mask.iter().filter(|&&read| read).count();
        let share = self.everywhere.filled as f32 / (planes * rows * columns) as f32;
        let mut pattern = Pattern { share, is_aliased: true, ..Pattern::default() };
        let mut is_short =
            (self.everywhere.filled as f32) < LEAST_FILLED[0] * expected as f32 || self.profiles[0].contains(&0.0);
        for (table, (length, across, steps)) in
            [(rows, columns, [columns, 1]), (columns, rows, [1, columns])].into_iter().enumerate()
        {
            let is_read = |&at: &usize| (0..across).any(|other| mask[at * steps[0] + other * steps[1]]);
            let missing = |&at: &usize| (0..planes).filter(|&plane| !self.lines[table].has(plane, at)).count();
            let wanted = (0..length).filter(is_read);
            is_short |= wanted.clone().map(|at| missing(&at)).sum::<usize>()
                > planes * wanted.count().div_ceil(LINES_PER_EMPTY_LINE);
            pattern.has_lost_lines |= self.extent(table + 1).filter(is_read).any(|at| missing(&at) > 0);
        }
        pattern.has_lost_lines |= self.has_faint_line();
        if self.is_outside_mask {
            pattern.coverage = Coverage::OutsideMask;
        } else if is_short {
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
        let is_short = |(Count { filled, on_lines }, least): (Count, f32)| (filled as f32) < least * on_lines as f32;
        [self.everywhere, self.central].into_iter().zip(LEAST_FILLED).any(is_short)
    }

    /// Whether a line came, but with far less signal than each of its neighbours. An object with straight edges does that
    /// too, but then also on the other side of the centre.
    fn has_faint_line(&self) -> bool {
        let [planes, rows, columns] = self.sides;
        let [centre, echoes @ ..] = self.profiles.each_ref().map(|profile| {
            (0..profile.len()).max_by(|&one, &other| profile[one].total_cmp(&profile[other])).unwrap_or(0)
        });
        // The echo lies between two lines, so the twin is the faintest of three.
        let is_faint = |at: usize, near: &[f32], power: f32, table: usize, across: &dyn Fn(usize) -> f32| {
            let opposite = (2 * echoes[table]).saturating_sub(at + 1)
                ..self.sides[table + 1].min((2 * echoes[table] + 2).saturating_sub(at));
            let mut twins = opposite.filter(|&twin| twin != at).map(across).filter(|&twin| twin > 0.0);
            power > 0.0
                && near.iter().all(|other| power < FAINT_POWER * other)
                && twins.all(|twin| power < FAINT_BESIDE_TWIN * twin)
        };
        let in_every_plane = |table: usize| {
            let profile = &self.profiles[table + 1];
            (1..profile.len() - 1)
                .any(|at| is_faint(at, &[profile[at - 1], profile[at + 1]], profile[at], table, &|twin| profile[twin]))
        };
        let in_one_plane = |(table, length): (usize, usize)| {
            let power =
                |plane: usize, at: usize| if plane < planes { self.lines[table].power(plane, at) } else { f32::MAX };
            let near = |plane: usize, at: usize| {
                [power(plane, at - 1), power(plane, at + 1), power(plane.wrapping_sub(1), at), power(plane + 1, at)]
            };
            // A line across a plane that is mostly empty, as at the tip of an ellipse, is faint by chance.
            let across = self.extent(2 - table);
            let is_long = |&plane: &usize| {
                2 * across.clone().filter(|&at| self.lines[1 - table].has(plane, at)).count() > across.len()
            };
            (0..planes).filter(is_long).any(|plane| {
                let across = |twin: usize| power((2 * centre).wrapping_sub(plane), twin);
                (1..length - 1).any(|at| is_faint(at, &near(plane, at), power(plane, at), table, &across))
            })
        };
        rows.min(columns) >= SHORTEST_SIDE
            && ((0..2).any(in_every_plane) || [(0, rows), (1, columns)].into_iter().any(in_one_plane))
    }
}

impl Table<'_> {
    fn has(&self, plane: usize, at: usize) -> bool {
        self.sampling.lines[self.axis - 1].has(plane, at)
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.planes.clone().flat_map(|plane| self.span.clone().map(move |at| (plane, at)))
    }

    fn share(&self) -> f32 {
        self.places().filter(|&(plane, at)| self.has(plane, at)).count() as f32
            / (self.planes.len() * self.span.len()) as f32
    }

    fn measured_planes(&self) -> usize {
        self.sampling.profiles[0].iter().filter(|&&power| power > 0.0).count()
    }

    fn varies_by_plane(&self) -> bool {
        self.places().any(|(plane, at)| self.has(plane, at) != self.has(self.planes.start, at))
    }

    /// The share of the lines that are missing although no ellipse would leave them out.
    fn holes(&self) -> f32 {
        let radius = |axis: usize, at: usize| {
            let hull = self.sampling.hull(axis);
            (at as f32 - (self.sampling.sides[axis] / 2) as f32) / (hull.len() as f32 / 2.0)
        };
        let is_hole = |&(plane, at): &(usize, usize)| {
            let in_line = |mut span: Range<usize>| span.any(|other| self.has(plane, other));
            let in_stack = |mut planes: Range<usize>| planes.any(|other| self.has(other, at));
            !self.has(plane, at)
                && (radius(0, plane).hypot(radius(self.axis, at)) < INNER_RADIUS
                    || (in_line(self.span.start..at) && in_line(at..self.span.end))
                    || (in_stack(self.planes.start..plane) && in_stack(plane..self.planes.end)))
        };
        self.places().filter(is_hole).count() as f32 / (self.planes.len() * self.span.len()) as f32
    }

    /// The strongest line: its plane, and its position in that plane.
    fn echo(&self) -> (usize, usize) {
        let power = |&(plane, at): &(usize, usize)| self.sampling.lines[self.axis - 1].power(plane, at);
        self.places().max_by(|one, other| power(one).total_cmp(&power(other))).unwrap_or_default()
    }

    /// Each run of lines that are missing between measured ones in the plane of the echo.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (plane, _) = self.echo();
        let measured = self.span.clone().filter(move |&at| self.has(plane, at));
        measured.clone().zip(measured.skip(1)).map(|(before, after)| before + 1..after).filter(|run| !run.is_empty())
    }

    /// A plan spreads its gaps out. Most of them in one place is a stretch of the scan that was lost.
    fn has_one_wide_gap(&self) -> bool {
        let (widest, all) = self.runs().fold((0, 0), |(widest, all), run| (run.len().max(widest), all + run.len()));
        2 * widest > all && !self.varies_by_plane()
    }

    fn is_known(&self, is_planned: bool) -> bool {
        let ((plane, echo), is_points) = (self.echo(), self.varies_by_plane());
        let reach = if is_planned { (self.span.len() / 48).max(1) } else { 1 };
        let is_gap_safe = |run: Range<usize>| {
            let distance = echo.abs_diff(run.start).min(echo.abs_diff(run.end - 1));
            // Random gaps widen away from the centre, and the planes beside a gap in one plane help to fill it.
            distance > reach && (is_points || run.len() <= 4 + distance)
        };
        let missing_planes = self.planes.clone().filter(|&other| self.sampling.profiles[0][other] == 0.0);
        let has_planes = missing_planes.clone().all(|other| other.abs_diff(plane) > 1)
            && missing_planes.count() * LINES_PER_EMPTY_LINE <= self.planes.len();
        // Few random lines leave wide margins, which look like padding. So their share is that of the whole axis.
        let length = match is_points {
            true => self.sampling.block(self.axis).len().min(self.sampling.hull(self.axis).len()),
            false => self.sampling.sides[self.axis],
        };
        let share = self.share() * self.span.len() as f32 / length as f32;
        // Regular patterns fold the image into sharp copies. The filler knows only every other line.
        let is_irregular = self.period(echo).is_none_or(|period| period == 2 && !is_points);
        has_planes
            && is_irregular
            && self.runs().all(is_gap_safe)
            && share >= if is_points { LEAST_POINTS } else { LEAST_LINES }
    }

    /// The step at which the measured lines repeat away from the centre, if they do.
    fn period(&self, echo: usize) -> Option<usize> {
        const FEWEST_LINES: usize = 6;
        let repeats = |step: usize| {
            let is_outer = |at: usize| 5 * at.abs_diff(echo) > self.span.len();
            let starts =
                self.places().filter(|&(plane, at)| is_outer(at) && at + step < self.span.end && self.has(plane, at));
            let (again, all) = starts
                .fold((0, 0), |(again, all), (plane, at)| (again + usize::from(self.has(plane, at + step)), all + 1));
            if all >= FEWEST_LINES { again as f32 / all as f32 } else { 0.0 }
        };
        let next = repeats(1);
        (2..=8).find(|&step| repeats(step) > 0.85 && repeats(step) > next + 0.25)
    }
}
