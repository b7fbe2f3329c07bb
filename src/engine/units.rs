//! Working units. Dividing a slice by a power of two is exact, and keeps every later sum far from both ends of `f32`.

use crate::{Complex32, Matrix, SliceError, lanes::widest};

/// One working unit is two to this power in the caller's units.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unit(i32);

impl Unit {
    /// Brings the largest part of any sample to between 1 and 2. An all-zero slice has no unit.
    pub fn normalize(kspace: &mut [Complex32], matrix: Matrix) -> Result<Option<Self>, SliceError> {
        widest(
            #[inline(always)]
            || {
                // As integers, NaN and infinity lie above every finite value.
                let bits = kspace
                    .iter()
                    .map(|sample| sample.re.abs().to_bits().max(sample.im.abs().to_bits()))
                    .fold(0, u32::max);
                let peak = f32::from_bits(bits);
                if !peak.is_finite() {
                    let at = kspace.iter().position(|sample| !sample.is_finite()).unwrap_or(0);
                    return Err(SliceError::NotFinite { row: at / matrix.columns, column: at % matrix.columns });
                }
                if peak == 0.0 {
                    return Ok(None);
                }
                let exponent = f64::from(peak).log2().floor() as i32;
                let [first, second] = Self(-exponent).factors();
                kspace.iter_mut().for_each(|sample| *sample = *sample * first * second);
                Ok(Some(Self(exponent)))
            },
        )
    }

    pub fn value(self) -> f64 {
        2.0_f64.powi(self.0)
    }

    /// Takes values from working units to the caller's.
    pub fn restore(self, values: &mut [f32]) {
        let [first, second] = self.factors();
        values.iter_mut().for_each(|value| *value = *value * first * second);
    }

    /// Two, because one factor for a denormal slice would not fit `f32`.
    fn factors(self) -> [f32; 2] {
        [self.0 / 2, self.0 - self.0 / 2].map(|exponent| 2.0_f32.powi(exponent))
    }
}
