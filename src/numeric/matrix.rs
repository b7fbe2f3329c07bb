//! The size of a slice, and parts of one.

use std::{fmt, ops::Range, str::FromStr};

use serde::{Deserialize, Serialize};

/// The size of a slice, in k-space and in the image alike. Samples and pixels are stored row by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Matrix {
    /// The slow axis.
    pub rows: usize,
    /// The fast axis.
    pub columns: usize,
}

impl Matrix {
    /// The longest side that anything here accepts.
    pub const MAX_SIDE: usize = 2048;

    /// A matrix of this size. Loading checks it against [`Matrix::MAX_SIDE`].
    pub const fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns }
    }

    /// The number of pixels, which is also the number of complex samples.
    pub const fn pixels(self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    pub(crate) fn is_within_limits(self) -> bool {
        [self.rows, self.columns].iter().all(|side| (1..=Self::MAX_SIDE).contains(side))
    }
}

impl fmt::Display for Matrix {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{}x{}", self.rows, self.columns))
    }
}

impl FromStr for Matrix {
    type Err = String;

    /// Reads `ROWSxCOLUMNS`.
    fn from_str(text: &str) -> Result<Self, String> {
        text.split_once(['x', 'X'])
            .and_then(|(rows, columns)| Some(Self::new(rows.parse().ok()?, columns.parse().ok()?)))
            .filter(|matrix| matrix.is_within_limits())
            .ok_or_else(|| format!("expected ROWSxCOLUMNS, such as 96x128, with sides from 1 to {}", Self::MAX_SIDE))
    }
}

/// Some rows and columns of a plane.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Region {
    pub fn whole(matrix: Matrix) -> Self {
        Self { rows: 0..matrix.rows, columns: 0..matrix.columns }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// With this many more pixels on each side, as far as the plane goes.
    pub fn grown(&self, margin: usize, plane: Matrix) -> Self {
        let grown = |span: &Range<usize>, side: usize| span.start.saturating_sub(margin)..side.min(span.end + margin);
        if self.is_empty() {
            return Self::default();
        }
        Self { rows: grown(&self.rows, plane.rows), columns: grown(&self.columns, plane.columns) }
    }

    /// The smallest region that holds both.
    pub fn with(self, other: Self) -> Self {
        let both = |one: Range<usize>, other: Range<usize>| one.start.min(other.start)..one.end.max(other.end);
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self { rows: both(self.rows, other.rows), columns: both(self.columns, other.columns) },
        }
    }

    /// The pixels of each of its rows, in a plane of this width.
    pub fn lines(&self, width: usize) -> impl Iterator<Item = Range<usize>> {
        self.rows.clone().map(move |row| row * width + self.columns.start..row * width + self.columns.end)
    }
}
