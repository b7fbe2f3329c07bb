//! The unperturbed images of a plane, and what every sum over them needs to know of its pixels.

use fearless_simd::{mask32x16, prelude::*};

use crate::{
    Complex32, Matrix,
    acquisition::NoiseMap,
    numeric::{
        lanes::{self, widest},
        vector::{Pixels, Reals, first, load, only},
    },
};

/// Anatomy is where the network's image exceeds this share of its brightness.
pub(crate) const ANATOMY: f32 = 0.1;
/// The detail of a pixel in flat tissue, where a little of a probe still comes through.
const FLAT: f32 = 0.05;

/// In working units.
pub(crate) struct PlaneImages<'a> {
    pub matrix: Matrix,
    /// The inverse FFT.
    pub plain: &'a [Complex32],
    /// The image of the measured samples, with the network's own in the gaps, so that removed aliasing is no residual.
    pub measured: &'a [Complex32],
    pub clean: &'a [Complex32],
    /// Otherwise `clean` is real, and stands for the magnitude.
    pub is_complex: bool,
    /// What the images will be multiplied by before they are delivered. All sums but those of the Lipschitz value and of
    /// the disagreement are taken as if they had been.
    pub shading: Option<&'a [f32]>,
    pub noise: &'a NoiseMap,
    /// The shaded magnitude under which a pixel is no anatomy.
    pub air: f32,
}

/// Sixteen pixels of one row of the network's image.
pub(super) struct Clean<S: Simd> {
    /// The lanes that lie in the row.
    pub valid: mask32x16<S>,
    /// 1 in the anatomy, and 0 elsewhere.
    pub inside: Reals<S>,
    pub image: Pixels<S>,
    pub magnitude: Reals<S>,
    /// The magnitude times the shading, and the square of the shading.
    pub shaded: Reals<S>,
    pub gain: Reals<S>,
    /// The deviation of the noise.
    pub noise: Reals<S>,
    /// The phase of the image, and that along which the data are compared with it. A real image has none of its own.
    pub phase: Pixels<S>,
    pub data_phase: Pixels<S>,
    /// How sharply the image bends, from 0 to 1. It is a half where the bend is as large as the noise. The share of a
    /// probe that comes through a pixel grows with it.
    pub detail: Reals<S>,
    /// From -1 in a sharp pit to 1 on a sharp peak.
    pub peak: Reals<S>,
}

impl<S: Simd> Clean<S> {
    /// The pixels from this row and column on, up to column `end`. `magnitudes` are the image's, in the rows around too.
    #[inline(always)]
    pub fn of(simd: S, images: &PlaneImages<'_>, magnitudes: &[f32], [row, column]: [usize; 2], end: usize) -> Self {
        let (Matrix { rows, columns }, valid) = (images.matrix, first(simd, end - column));
        let at = row * columns + column;
        let (image, magnitude) = (Pixels::load(simd, images.clean, at), load(simd, magnitudes, at));
        let phase = phase_of(image, magnitude);
        let data_phase = match images.is_complex {
            true => phase,
            false => {
                let measured = Pixels::load(simd, images.measured, at);
                phase_of(measured, measured.power().sqrt())
            }
        };
        let one = Reals::splat(simd, 1.0);
        let shading = if let Some(shading) = images.shading { load(simd, shading, at) } else { one };
        let noise = valid.select(images.noise.factors(simd, [row, column]) * images.noise.level, one);

        let [above, below] = [row.saturating_sub(1), (row + 1).min(rows - 1)].map(|row| row * columns + column);
        let down = only(valid, magnitude * 2.0 - load(simd, magnitudes, above) - load(simd, magnitudes, below));
        let sides = load(simd, magnitudes, at.saturating_sub(1)) + load(simd, magnitudes, at + 1);
        let across = only(valid, magnitude * 2.0 - sides);
        let (bend, peak, shaded) = (down.abs() + across.abs(), down + across, only(valid, magnitude * shading));
        Self {
            valid,
            // A pixel that is not finite counts, and so spoils the scores.
            inside: only(valid & !shaded.simd_lt(images.air), one),
            image,
            magnitude,
            shaded,
            gain: shading * shading,
            noise,
            phase,
            data_phase,
            detail: (bend + noise * FLAT) / (bend + noise),
            peak: peak / (peak.abs() + noise),
        }
    }
}

/// A zero pixel has phase zero.
#[inline(always)]
fn phase_of<S: Simd>(pixels: Pixels<S>, magnitude: Reals<S>) -> Pixels<S> {
    let is_zero = magnitude.simd_lt(f32::MIN_POSITIVE.sqrt());
    let Pixels { re, im } = pixels.times(magnitude.recip());
    Pixels { re: is_zero.select(Reals::splat(re.simd, 1.0), re), im: only(!is_zero, im) }
}

/// The magnitudes that an image will be delivered with.
pub(crate) fn shaded_magnitudes(image: &[Complex32], shading: Option<&[f32]>, magnitudes: &mut [f32]) {
    widest(
        #[inline(always)]
        || {
            lanes::magnitudes(image, magnitudes);
            magnitudes
                .iter_mut()
                .zip(shading.unwrap_or_default())
                .for_each(|(magnitude, shading)| *magnitude *= shading);
        },
    );
}
