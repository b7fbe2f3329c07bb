//! The lines that run across one in-plane axis, by plane and position, and the gaps between them.

use std::ops::Range;

use super::{MaskMeasures, Place, Sampling, pattern::LINES_PER_EMPTY_LINE};

/// Inside this share of the way from the centre, a missing line is a hole and not a corner that an ellipse cuts off.
const INNER_RADIUS: f32 = 0.8;

/// It covers the measured extent.
pub(super) struct LineTable<'a> {
    sampling: &'a Sampling,
    pub axis: usize,
    planes: Range<usize>,
    span: Range<usize>,
}

impl<'a> LineTable<'a> {
    pub fn new(sampling: &'a Sampling, axis: usize) -> Self {
        Self { sampling, axis, planes: sampling.extent(0), span: sampling.extent(axis) }
    }

    /// The table that lacks the most lines. Its axis is the phase-encoding one, if any line is missing.
    pub fn sparsest(sampling: &'a Sampling) -> Self {
        let [rows, columns] = [1, 2].map(|axis| Self::new(sampling, axis));
        if columns.share() < rows.share() { columns } else { rows }
    }

    fn has(&self, plane: usize, at: usize) -> bool {
        self.sampling.lines[self.axis - 1].has(plane, at)
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.planes.clone().flat_map(|plane| self.span.clone().map(move |at| (plane, at)))
    }

    pub fn share(&self) -> f32 {
        self.places().filter(|&(plane, at)| self.has(plane, at)).count() as f32
            / (self.planes.len() * self.span.len()) as f32
    }

    pub fn share_of_planes(&self) -> f32 {
        self.sampling.profiles[0].iter().filter(|&&power| power > 0.0).count() as f32 / self.planes.len() as f32
    }

    pub fn varies_by_plane(&self) -> bool {
        self.places().any(|(plane, at)| self.has(plane, at) != self.has(self.planes.start, at))
    }

    /// The share of the lines that are missing although no ellipse would leave them out.
    pub fn holes(&self) -> f32 {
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

    /// Each run of lines that are missing between measured ones in the plane of the echo.
    fn runs(&self, [plane, ..]: Place) -> impl Iterator<Item = Range<usize>> {
        let measured = self.span.clone().filter(move |&at| self.has(plane, at));
        measured.clone().zip(measured.skip(1)).map(|(before, after)| before + 1..after).filter(|run| !run.is_empty())
    }

    /// A plan spreads its gaps out. Most of them in one place is a stretch of the scan that was lost.
    pub fn has_one_wide_gap(&self, echo: Place) -> bool {
        let (widest, all) = self.runs(echo).fold((0, 0), |(widest, all), run| (run.len().max(widest), all + run.len()));
        2 * widest > all && !self.varies_by_plane()
    }

    /// Whether the gaps fold the image into sharp copies, as a regular pattern does, and as missing planes do.
    pub fn folds(&self, echo: Place) -> bool {
        let mut missing_planes = self.planes.clone().filter(|&plane| self.sampling.profiles[0][plane] == 0.0);
        missing_planes.clone().count() * LINES_PER_EMPTY_LINE > self.planes.len()
            || missing_planes.any(|plane| plane.abs_diff(echo[0]) <= 1)
            || self.is_regular(echo[self.axis])
    }

    /// `None` if the echo lies at a gap.
    pub fn measures(&self, echo: Place, is_planned: bool) -> Option<MaskMeasures> {
        let distance =
            |run: &Range<usize>| echo[self.axis].abs_diff(run.start).min(echo[self.axis].abs_diff(run.end - 1));
        let nearest = self.runs(echo).map(|run| distance(&run)).min().unwrap_or(usize::MAX);
        let mut measures = MaskMeasures::default();
        if is_planned {
            measures.centre = (nearest as f32 / self.span.len() as f32).min(1.0);
        }
        let kept = self.share() * self.span.len() as f32;
        if self.varies_by_plane() {
            // The planes beside a gap help to fill it, so its width does not matter.
            measures.points =
                kept / self.sampling.block(self.axis).len().min(self.sampling.hull(self.axis).len()) as f32;
        } else {
            // Few random lines leave wide margins, which look like padding. So their share is that of the whole axis.
            measures.lines = kept / self.sampling.sides[self.axis] as f32;
            measures.gap =
                self.runs(echo).map(|run| run.len().saturating_sub(distance(&run))).max().unwrap_or(0) as f32;
        }
        (nearest > 1).then_some(measures)
    }

    /// Whether the measured lines repeat at some step, away from the centre.
    fn is_regular(&self, echo: usize) -> bool {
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
        (2..=8).any(|step| repeats(step) > 0.85 && repeats(step) > next + 0.25)
    }
}
