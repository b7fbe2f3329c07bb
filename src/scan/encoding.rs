//! What a scan's header announces: the grid, and the lines and images that will come.

use ndarray::Array2;

use super::{Framing, ScanError};

/// Lines are due out to this share of the way from the centre, since a tenth of an axis may be empty at its edge.
const DUE_RADIUS: f32 = 0.8;

/// The values that a counter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The lowest.
    pub first: usize,
    /// The highest.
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

    pub(crate) fn len(self) -> usize {
        self.last.saturating_sub(self.first).saturating_add(1)
    }

    pub(super) fn contains(self, counter: usize) -> bool {
        (self.first..=self.last).contains(&counter)
    }

    /// Counters that fill the axis can lie only one way, whatever is said of their centre.
    fn centre_on(self, length: usize) -> usize {
        if self.len() == length { self.first.saturating_add(length / 2) } else { self.centre }
    }

    /// How far an index lies from the centre, over the furthest counter's distance. Infinite if it is not promised.
    fn radius(self, index: usize, length: usize) -> f32 {
        let centre = self.centre_on(length);
        let reach = centre.abs_diff(self.first).max(centre.abs_diff(self.last)).max(1);
        let counter = index.saturating_add(centre).checked_sub(length / 2);
        match counter.filter(|&counter| self.contains(counter) && (self.is_stated || counter == centre)) {
            Some(counter) => counter.abs_diff(centre) as f32 / reach as f32,
            None => f32::INFINITY,
        }
    }

    pub(super) fn index(self, name: &str, counter: usize, length: usize) -> Result<usize, ScanError> {
        let centre = self.centre_on(length);
        counter.saturating_add(length / 2).checked_sub(centre).filter(|&index| index < length).ok_or_else(|| {
            ScanError::Inconsistent(format!(
                "{name} {counter} lies outside the {length} encoded {name}s, whose centre is {name} {centre}"
            ))
        })
    }
}

/// One Cartesian grid of a scan, and what will be acquired on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    /// Partitions, rows and columns, oversampling included.
    pub matrix: [usize; 3],
    /// What is delivered.
    pub framing: Framing,
    /// The partition counters.
    pub partitions: Span,
    /// The phase-encode counters.
    pub lines: Span,
    /// The counters of the repeats of each line.
    pub averages: Span,
    /// The slices or slabs announced, with every echo, cardiac phase, repetition and set counted.
    pub volumes: usize,
}

impl Encoding {
    /// Whether announced lines are missing, given those that `came`, by partition and row. The corners may be, as in
    /// elliptical sampling. Whole rows between measured ones are left to the engine, which knows the model's mask.
    pub(super) fn lacks_lines(&self, came: &Array2<bool>) -> bool {
        let (partitions, rows) = came.dim();
        let used: Vec<_> = came.columns().into_iter().map(|row| row.iter().any(|&came| came)).collect();
        let measured = used.iter().position(|&used| used)..used.iter().rposition(|&used| used);
        came.indexed_iter().any(|((partition, row), &came)| {
            let radius = || self.partitions.radius(partition, partitions).hypot(self.lines.radius(row, rows));
            !came && (used[row] || !measured.contains(&Some(row))) && radius() < DUE_RADIUS
        })
    }
}
