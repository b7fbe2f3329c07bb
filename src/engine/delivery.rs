//! From working images to the delivered magnitudes: padding put back, oversampling cropped, and interpolation.

use super::{intake::Intake, scorer::Scorer};
use crate::{
    Complex32, Path, Verdict,
    frame::{Geometry, crop, middle, pad},
    numeric::{
        fourier::{Direction, Fourier, Sides},
        lanes::{self, widest},
        memory::Memory,
    },
};

pub(super) struct Delivery {
    geometry: Geometry,
    /// Empty if a working image is delivered as it is.
    resampled: Vec<Complex32>,
}

impl Delivery {
    pub fn new(geometry: &Geometry, memory: &mut Memory) -> Self {
        let is_as_delivered = geometry.work == geometry.delivered && !(0..3).any(|axis| geometry.is_padded(axis));
        let unpadded =
            (0..3).map(|axis| if geometry.is_padded(axis) { geometry.encoded[axis] } else { geometry.work[axis] });
        let largest = unpadded.product::<usize>().max(geometry.delivered.iter().product());
        Self { geometry: geometry.clone(), resampled: memory.zeros(if is_as_delivered { 0 } else { largest }) }
    }

    fn pixels(&self) -> usize {
        self.geometry.delivered[1] * self.geometry.delivered[2]
    }

    /// Writes the magnitudes of `image` into the planes that take the network path.
    pub fn network(&mut self, image: &[Complex32], verdicts: &[Verdict], fourier: &mut Fourier, images: &mut [f32]) {
        let pixels = self.pixels();
        let planes = self.resample(image, fourier).chunks_exact(pixels).zip(images.chunks_exact_mut(pixels));
        for ((image, magnitudes), _) in planes.zip(verdicts).filter(|(_, verdict)| verdict.path == Path::Network) {
            widest(
                #[inline(always)]
                || lanes::magnitudes(image, magnitudes),
            );
        }
    }

    /// Writes the root sum of squares of the coils' inverse FFTs into the referred planes.
    pub fn fallback(&mut self, intake: &Intake, verdicts: &[Verdict], fourier: &mut Fourier, images: &mut [f32]) {
        let pixels = self.pixels();
        let referred = || {
            (0..verdicts.len())
                .filter(|&plane| verdicts[plane].path == Path::Ifft)
                .map(|plane| plane * pixels..(plane + 1) * pixels)
        };
        referred().for_each(|plane| images[plane].fill(0.0));
        for coil in intake.findings.channels.coils.iter() {
            let image = self.resample(intake.channel_image(coil), fourier);
            for plane in referred() {
                images[plane.clone()].iter_mut().zip(&image[plane]).for_each(|(sum, pixel)| *sum += pixel.norm_sqr());
            }
        }
        referred().for_each(|plane| images[plane].iter_mut().for_each(|sum| *sum = sum.sqrt()));
    }

    /// Writes the deviation that noise leaves in each pixel. The map is rough, so the nearest working pixel will do.
    pub fn uncertainty(&self, intake: &Intake, scorer: Option<&Scorer>, verdicts: &[Verdict], map: &mut [f32]) {
        let (geometry, noise) = (&self.geometry, &intake.noise.map);
        let (level, pixels) = (noise.level * geometry.gain() as f32, geometry.matrix().pixels());
        for (line, deviations) in map.chunks_exact_mut(geometry.delivered[2]).enumerate() {
            let (plane, row) = (line / geometry.delivered[1], geometry.under(1, line % geometry.delivered[1])[0]);
            let (scorer, plane) =
                (scorer.filter(|_| verdicts[plane].path == Path::Network), geometry.under(0, plane)[0]);
            for (column, deviation) in deviations.iter_mut().enumerate() {
                let column = geometry.under(2, column)[0];
                let pixel = row * geometry.work[2] + column;
                let shading = intake.shading().map_or(1.0, |shading| shading[plane * pixels + pixel]);
                let gain = scorer.map_or(1.0, |scorer| scorer.spread(plane, pixel).sqrt());
                *deviation = level * noise.rows[row] * noise.columns[column] * shading * gain;
            }
        }
    }

    fn resample<'a>(&'a mut self, image: &'a [Complex32], fourier: &mut Fourier) -> &'a [Complex32] {
        if self.resampled.is_empty() {
            return image;
        }
        let Geometry { encoded, kept, delivered, ref block, .. } = self.geometry;
        let (values, mut sides) = (&mut self.resampled, self.geometry.work);
        values[..image.len()].copy_from_slice(image);
        for axis in (0..3).filter(|&axis| self.geometry.is_padded(axis)) {
            interpolate(values, &mut sides, axis, encoded[axis], block[axis].start, fourier);
        }
        crop(values, 1, sides, kept, middle(sides, kept));
        sides = kept;
        for axis in (1..3).filter(|&axis| delivered[axis] > kept[axis]) {
            interpolate(values, &mut sides, axis, delivered[axis], middle(delivered, kept)[axis], fourier);
            // A finer matrix keeps the brightness of its pixels, which padding by the console does not.
            let gain = (delivered[axis] as f32 / kept[axis] as f32).sqrt();
            values[..sides.iter().product()].iter_mut().for_each(|pixel| *pixel *= gain);
        }
        &values[..sides.iter().product()]
    }
}

/// Gives one axis of the volume at the front of `values` a new length, by putting its k-space at `start` among zeros.
fn interpolate(
    values: &mut [Complex32],
    sides: &mut Sides,
    axis: usize,
    length: usize,
    start: usize,
    fourier: &mut Fourier,
) {
    let (inner, mut starts) = (*sides, [0; 3]);
    (sides[axis], starts[axis]) = (length, start);
    fourier.along(axis, &mut values[..inner.iter().product()], inner, Direction::ToKspace);
    pad(values, *sides, inner, starts);
    fourier.along(axis, &mut values[..sides.iter().product()], *sides, Direction::ToImage);
}
