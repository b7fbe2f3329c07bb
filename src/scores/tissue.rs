//! How bright the bulk of the anatomy is, whatever small bright thing lies beside it.

use crate::Complex32;

/// Ordinary anatomy's 99th percentile is up to about this many times its typical signal. With more, a marker or a coil's
/// hot spot would excuse noise that invents spots. With less, limbs whose fat is bright would be referred early.
const MOST_OVER_TYPICAL: f32 = 1.8;
/// The histogram reaches from this share of the brightness, over eight octaves.
const FAINTEST: f32 = 1.0 / 256.0;
const BINS: usize = 64;
/// A bin is the exponent of a float and the top three bits of its mantissa, so there are eight to an octave.
const BITS_WITHIN_BIN: u32 = 20;
/// One pixel in this many is enough for a median.
const STRIDE: usize = 7;

/// The brightness that noise is measured against: the 99th percentile, unless most of the signal is far fainter.
pub(crate) fn tissue_brightness(image: &[Complex32], brightness: f32) -> f32 {
    let mut signal = [0.0_f64; BINS];
    for share in image.iter().step_by(STRIDE).map(|pixel| pixel.norm_sqr().sqrt() / brightness) {
        let bin = share.to_bits().saturating_sub(FAINTEST.to_bits()) >> BITS_WITHIN_BIN;
        signal[(bin as usize).min(BINS - 1)] += f64::from(share.min(1.0));
    }
    // Half of the signal lies under the typical one. Weighing by signal keeps air and faint ghosts out.
    let mut left = signal.iter().sum::<f64>() / 2.0;
    for (bin, &signal) in signal.iter().enumerate() {
        if left < signal {
            let bits = (bin as f64 + left / signal) * f64::from(1 << BITS_WITHIN_BIN);
            return brightness * (MOST_OVER_TYPICAL * f32::from_bits(FAINTEST.to_bits() + bits as u32)).min(1.0);
        }
        left -= signal;
    }
    brightness
}
