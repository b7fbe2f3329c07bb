//! The small kernel that reads a twice-oversampled signal between its points: the "exponential of a semicircle" of Barnett
//! et al. (2019), which does as well as Kaiser and Bessel's window.

use std::f32::consts::TAU;

#[derive(Clone, Copy)]
pub(super) struct Semicircle {
    /// The width, in points.
    pub taps: usize,
    pub steepness: f32,
}

impl Semicircle {
    /// That of a point at this distance.
    pub fn weight(self, distance: f32) -> f32 {
        let share = 2.0 * distance / self.taps as f32;
        (self.steepness * ((1.0 - share * share).max(0.0).sqrt() - 1.0)).exp()
    }

    /// What the kernel passes of a wave with this many cycles for each point.
    pub fn spectrum(self, cycles: f32) -> f32 {
        const PIECES: usize = 8;
        let distances =
            (0..self.taps * PIECES).map(|piece| (piece as f32 + 0.5) / PIECES as f32 - self.taps as f32 / 2.0);
        distances.map(|distance| self.weight(distance) * (TAU * cycles * distance).cos()).sum::<f32>() / PIECES as f32
    }
}
