//! Working units. Dividing a frame by a power of two is exact, and keeps every later sum far from both ends of `f32`.

use crate::{Complex32, numeric::lanes::widest};

/// One working unit is two to this power in the caller's units.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unit(i32);

impl Unit {
    /// The unit in which a finite `peak` above zero lies between 1 and 2.
    pub fn of(peak: f32) -> Self {
        Self(f64::from(peak).log2().floor() as i32)
    }

    pub fn value(self) -> f64 {
        2.0_f64.powi(self.0)
    }

    /// Takes a console's samples to working units, and to the sign of the inverse transform: the forward transform of
    /// k-space is the conjugate of the inverse transform of its conjugate.
    pub fn adopt(self, samples: &mut [Complex32], forward_fft: bool) {
        let ([first, second], sign) = (Self(-self.0).factors(), if forward_fft { -1.0 } else { 1.0 });
        widest(
            #[inline(always)]
            || {
                for sample in samples {
                    *sample = Complex32::new(sample.re * first * second, sample.im * first * (sign * second));
                }
            },
        );
    }

    /// Takes values from working units to the caller's.
    pub fn restore(self, values: &mut [f32]) {
        let [first, second] = self.factors();
        values.iter_mut().for_each(|value| *value = *value * first * second);
    }

    /// There are two, because one factor for a denormal frame would not fit `f32`.
    fn factors(self) -> [f32; 2] {
        [self.0 / 2, self.0 - self.0 / 2].map(|exponent| 2.0_f32.powi(exponent))
    }
}
