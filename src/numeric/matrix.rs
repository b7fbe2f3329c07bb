//! The size of a slice.

use std::{fmt, str::FromStr};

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
