//! One scale from floats to 16 bits for a whole series.

use super::Picture;

pub(super) struct Scale {
    /// As it is written, so that a reader restores the values exactly.
    slope: f64,
    white: f64,
}

impl Scale {
    /// The brightest pixel gets the highest value.
    pub fn of<'a>(images: impl IntoIterator<Item = &'a [f32]>) -> Self {
        let (mut peak, mut white) = (0.0_f32, 0.0_f32);
        for image in images {
            let own_peak = image.iter().copied().fold(0.0, f32::max);
            (peak, white) = (peak.max(own_peak), white.max(Picture::white_of(image).min(own_peak)));
        }
        let slope = if peak > 0.0 { f64::from(peak) / f64::from(u16::MAX) } else { 1.0 };
        Self { slope: decimal(slope).parse().unwrap_or(slope), white: f64::from(white).max(slope) }
    }

    pub fn store(&self, pixel: f32) -> u16 {
        (f64::from(pixel) / self.slope + 0.5) as u16
    }

    /// The rescaling and the window, by their names in DICOM and MRD. DICOM's usual window must be at least 1 wide in
    /// restored units, so a dimmer series has none.
    pub fn attributes(&self) -> Vec<(&'static str, String)> {
        let mut attributes = vec![("RescaleSlope", decimal(self.slope)), ("RescaleIntercept", "0".into())];
        if self.white >= NARROWEST_WINDOW {
            attributes.extend([("WindowCenter", decimal(self.white / 2.0)), ("WindowWidth", decimal(self.white))]);
        }
        attributes
    }
}

/// The window's formula takes 1 off its width, which would distort a narrower one.
const NARROWEST_WINDOW: f64 = 100.0;

/// A number in at most the 16 characters that DICOM allows.
pub(super) fn decimal(value: f64) -> String {
    let short = (value as f32 + 0.0).to_string();
    if short.len() <= 16 && (value as f32).is_normal() == value.is_normal() { short } else { format!("{value:.7e}") }
}
