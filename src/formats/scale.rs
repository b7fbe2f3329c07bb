//! One scale from floats to whole numbers for a whole series.
//!
//! Viewers show the stored numbers. The scale is never offered to them as a rescaling, which some round to whole
//! numbers again, so that a dim scan turns black.

use std::f64::consts::{PI, TAU};

use super::Picture;

pub(super) struct GreyScale {
    /// A true value is a stored one times this, plus the intercept.
    pub slope: f64,
    pub intercept: f64,
    /// The stored value to show as white.
    white: u16,
}

impl GreyScale {
    /// Some readers take 16 bits for signed, so the last stays clear.
    pub const HIGHEST: u16 = i16::MAX as u16;

    /// The brightest pixel gets the highest value.
    pub fn of<'a>(images: impl IntoIterator<Item = &'a [f32]>) -> Self {
        let (mut peak, mut white) = (0.0_f32, 0.0_f32);
        for image in images {
            let own_peak = image.iter().copied().fold(0.0, f32::max);
            (peak, white) = (peak.max(own_peak), white.max(Picture::white_of(image).min(own_peak)));
        }
        let slope = if peak > 0.0 { f64::from(peak) / f64::from(Self::HIGHEST) } else { 1.0 };
        let scale = Self { slope, intercept: 0.0, white: 0 };
        Self { white: scale.store(white).max(1), ..scale }
    }

    /// For radians, from minus pi to pi.
    pub fn of_phase() -> Self {
        Self { slope: TAU / f64::from(Self::HIGHEST), intercept: -PI, white: Self::HIGHEST }
    }

    pub fn store(&self, pixel: f32) -> u16 {
        ((f64::from(pixel) - self.intercept) / self.slope + 0.5) as u16
    }

    /// The centre and the width, in stored values, of the window from black to white.
    pub fn window(&self) -> [f64; 2] {
        let width = f64::from(self.white) + 1.0;
        [width / 2.0, width]
    }
}

/// A number in at most the 16 characters that DICOM allows.
pub(super) fn decimal(value: f64) -> String {
    let short = (value as f32 + 0.0).to_string();
    if short.len() <= 16 && (value as f32).is_normal() == value.is_normal() { short } else { format!("{value:.7e}") }
}
