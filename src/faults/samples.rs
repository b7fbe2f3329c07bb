//! One coil's k-space, with what every test of it needs to know: its power, and where the echo is.

use std::ops::Range;

use crate::{Complex32, acquisition::Place, numeric::complex::energy};

/// Signal goes on into the next plane if it has this share of its power there.
const GOES_ON: f32 = 0.02;

pub(super) struct Samples<'a> {
    pub values: &'a [Complex32],
    pub shape: [usize; 3],
    pub mean_power: f32,
    /// A sample of this power or less has no phase.
    pub empty: f32,
    pub echo: Place,
}

impl<'a> Samples<'a> {
    #[inline(always)]
    pub fn new(values: &'a [Complex32], shape: [usize; 3], echo: Place) -> Self {
        let mean_power = energy(values) / values.len() as f32;
        Self { values, shape, mean_power, empty: 1e-10 * mean_power, echo }
    }

    #[inline(always)]
    pub fn row(&self, plane: usize, row: usize) -> &'a [Complex32] {
        &self.values[(plane * self.shape[1] + row) * self.shape[2]..][..self.shape[2]]
    }

    pub fn at(&self, [plane, row, column]: Place) -> Complex32 {
        self.row(plane, row)[column]
    }

    pub fn power(&self, place: Place) -> f32 {
        self.at(place).norm_sqr()
    }

    /// A place moved by these steps, around the ends of each axis.
    pub fn moved(&self, place: Place, steps: [isize; 3]) -> Place {
        [0, 1, 2].map(|axis| (place[axis] as isize + steps[axis]).rem_euclid(self.shape[axis] as isize) as usize)
    }

    /// The power of the two samples above and below a place, and of the two beside it.
    pub fn sides(&self, place: Place) -> [f32; 2] {
        let pair = |[down, across]: [isize; 2]| {
            self.power(self.moved(place, [0, down, across])) + self.power(self.moved(place, [0, -down, -across]))
        };
        [[1, 0], [0, 1]].map(pair)
    }

    /// The lines of an axis that lie within `reach` of the echo.
    pub fn near_echo(&self, axis: usize, reach: usize) -> Range<usize> {
        self.echo[axis].saturating_sub(reach)..self.shape[axis].min(self.echo[axis] + reach + 1)
    }

    /// Whether a place lies within `reach` of the echo's row and column, or next to the centre. In another plane
    /// than the echo's it must also go on into the planes beside it.
    pub fn is_at_echo(&self, place: Place, reach: usize) -> bool {
        let is_near =
            |other: Place, reach: usize| [1, 2].iter().all(|&axis| place[axis].abs_diff(other[axis]) <= reach);
        let goes_on = |step: isize| {
            let beside = self.power(self.moved(place, [step, 0, 0]));
            beside <= self.empty || beside > GOES_ON * self.power(place)
        };
        (is_near(self.echo, reach) || is_near(self.shape.map(|side| side / 2), 1))
            && (place[0] == self.echo[0] || goes_on(-1) || goes_on(1))
    }
}
