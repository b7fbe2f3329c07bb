//! How bright the bulk of the anatomy is, whatever small bright thing lies beside it.

use crate::Complex32;

/// The histogram reaches from this share of the brightness, over eight octaves.
const FAINTEST: f32 = 1.0 / 256.0;
const BINS: usize = 64;
/// A bin is the exponent of a float and the top three bits of its mantissa, so there are eight to an octave.
const BITS_WITHIN_BIN: u32 = 20;
/// One pixel in this many is enough for a median.
const STRIDE: usize = 7;

/// The typical signal of a shaded image, as a share of its brightness.
pub(super) fn typical_signal(image: &[Complex32], shading: Option<&[f32]>, brightness: f32) -> f32 {
    let mut signal = [0.0_f64; BINS];
    for (at, pixel) in image.iter().enumerate().step_by(STRIDE) {
        let share = pixel.norm_sqr().sqrt() * shading.map_or(1.0, |shading| shading[at]) / brightness;
        let bin = share.to_bits().saturating_sub(FAINTEST.to_bits()) >> BITS_WITHIN_BIN;
        signal[(bin as usize).min(BINS - 1)] += f64::from(share.min(1.0));
    }
    // Half of the signal lies under the typical one. Weighing by signal keeps air and faint ghosts out.
    let mut left = signal.iter().sum::<f64>() / 2.0;
    for (bin, &signal) in signal.iter().enumerate() {
        if left < signal {
            let bits = (bin as f64 + left / signal) * f64::from(1 << BITS_WITHIN_BIN);
            return f32::from_bits(FAINTEST.to_bits() + bits as u32);
        }
        left -= signal;
    }
    1.0
}
