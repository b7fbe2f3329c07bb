//! One row of a tile of the network's image, laid out so that sums over it vectorize.

use std::ops::Range;

use super::PlaneImages;
use crate::Complex32;

/// Columns worked on at a time, so that the partial sums stay in the first-level cache.
pub(super) const TILE: usize = 128;

/// What both kinds of sum need to know about one row of a tile.
pub(super) struct TileRow {
    pub magnitude: [f32; TILE],
    /// The magnitude times the shading, and the square of the shading.
    shaded: [f32; TILE],
    pub gain: [f32; TILE],
    /// 1 in the anatomy, and 0 elsewhere.
    pub inside: [f32; TILE],
    pub output: Phases,
    /// The phase along which the data are compared with the output. A real output has none of its own.
    pub data: Phases,
}

impl TileRow {
    #[inline(always)]
    pub fn of(images: &PlaneImages<'_>, row: usize, columns: &Range<usize>) -> Self {
        let span = row * images.matrix.columns + columns.start..row * images.matrix.columns + columns.end;
        let (output, magnitude) = Phases::of(&images.clean[span.clone()]);
        let data = if images.is_complex { output } else { Phases::of(&images.measured[span.clone()]).0 };
        let (mut shaded, mut gain, mut inside) = (magnitude, [1.0; TILE], [0.0; TILE]);
        for ((shaded, gain), shading) in
            shaded.iter_mut().zip(&mut gain).zip(images.shading.map_or(&[][..], |all| &all[span]))
        {
            (*shaded, *gain) = (*shaded * shading, shading * shading);
        }
        for (inside, &shaded) in inside.iter_mut().zip(&shaded).take(columns.len()) {
            *inside = if shaded < images.air { 0.0 } else { 1.0 };
        }
        Self { magnitude, shaded, gain, inside, output, data }
    }

    #[inline(always)]
    pub fn add<const N: usize>(&self, [even, weighted]: &mut [[[f32; TILE]; N]; 2], at: usize, terms: [f32; N]) {
        for term in 0..N {
            even[term][at] += self.inside[at] * terms[term];
            weighted[term][at] += self.inside[at] * terms[term] * self.shaded[at];
        }
    }
}

/// The phase of each pixel, as a unit vector. A zero pixel has phase zero.
#[derive(Clone, Copy)]
pub(super) struct Phases {
    cosine: [f32; TILE],
    sine: [f32; TILE],
}

impl Phases {
    /// Also gives the magnitudes.
    #[inline(always)]
    fn of(pixels: &[Complex32]) -> (Self, [f32; TILE]) {
        let [mut cosine, mut sine, mut magnitudes] = [[0.0; TILE]; 3];
        for (((cosine, sine), magnitude), pixel) in cosine.iter_mut().zip(&mut sine).zip(&mut magnitudes).zip(pixels) {
            let power = pixel.norm_sqr();
            *magnitude = power.sqrt();
            let (is_zero, scale) = (power < f32::MIN_POSITIVE, magnitude.recip());
            *cosine = if is_zero { 1.0 } else { pixel.re * scale };
            *sine = if is_zero { 0.0 } else { pixel.im * scale };
        }
        (Self { cosine, sine }, magnitudes)
    }

    #[inline(always)]
    pub fn part_of(&self, value: Complex32, at: usize) -> f32 {
        value.re * self.cosine[at] + value.im * self.sine[at]
    }
}
