//! The caller's buffers, and what each plane's verdict puts into them.

use bytemuck::cast_slice_mut;

use super::{frame_path::FramePath, sized};
use crate::{
    Complex32, Extras, Path, SliceError,
    delivery::{Delivery, Origin},
    gate,
    numeric::lanes,
    workers::Workers,
};

/// A pixel of the inverse FFT shows tissue above this share of the brightness, which ringing and faint ghosts stay under.
const TISSUE: f32 = 0.15;
/// It must also be above this many deviations of the noise, as noise alone is once in 3,000 pixels.
const OVER_NOISE: f32 = 4.0;

pub(super) struct Buffers<'a> {
    pub images: &'a mut [f32],
    pub extras: Extras<'a>,
}

impl Buffers<'_> {
    pub fn check(&self, pixels: usize) -> Result<(), SliceError> {
        let Extras { uncertainty, complex, plain } = &self.extras;
        sized("image", self.images.len(), pixels)?;
        sized("uncertainty", uncertainty.as_deref().map_or(pixels, <[_]>::len), pixels)?;
        sized("complex", complex.as_deref().map_or(pixels, <[_]>::len), pixels)?;
        sized("plain", plain.as_deref().map_or(pixels, <[_]>::len), pixels)
    }

    /// Those that are images, and not a map.
    fn pictures(&mut self) -> impl Iterator<Item = &mut [f32]> {
        let complex = self.extras.complex.as_deref_mut().map(cast_slice_mut);
        [Some(&mut *self.images), complex, self.extras.plain.as_deref_mut()].into_iter().flatten()
    }

    pub fn clear(&mut self) {
        self.pictures().for_each(|buffer| buffer.fill(0.0));
        self.extras.uncertainty.iter_mut().for_each(|map| map.fill(0.0));
    }

    /// Writes the root sum of squares of the coils into the referred planes.
    fn fall_back<'a>(
        &mut self,
        coils: impl Iterator<Item = &'a [Complex32]> + Clone,
        origin: Origin,
        is_referred: impl Fn(usize) -> bool + Copy + Sync,
        delivery: &mut Delivery,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        delivery.magnitudes(coils.clone(), origin, is_referred, workers, self.images)?;
        if let Some(plain) = &mut self.extras.plain {
            delivery.magnitudes(coils.clone(), origin, |_| true, workers, plain)?;
        }
        if let Some((complex, first)) = self.extras.complex.as_mut().zip(coils.clone().next()) {
            delivery.with_phase(first, origin, is_referred, workers, self.images, complex)?;
        }
        Ok(())
    }
}

impl FramePath {
    /// Delivers the inverse FFT of all of k-space, while that is still in place.
    pub fn deliver_samples(&mut self, buffers: &mut Buffers<'_>) -> Result<(), SliceError> {
        let samples = self.acquisition.sampling.mask.len();
        let coils =
            self.acquisition.channels.coils.iter().map(|coil| &self.encoding.values[coil * samples..][..samples]);
        self.has_fallback = true;
        // The network has not run yet, so its image is free.
        self.prober.iter_mut().for_each(|prober| self.delivery.trade_room(&mut prober.image));
        let outcome = buffers.fall_back(coils, Origin::Samples, |_| true, &mut self.delivery, &mut self.workers);
        self.prober.iter_mut().for_each(|prober| self.delivery.trade_room(&mut prober.image));
        outcome
    }

    /// Has the verdicts describe the straightened planes, if there is a field map.
    pub fn follow_field_map(&mut self) {
        let (noise, [_, rows, columns]) = (&self.acquisition.noise, self.geometry.work);
        let image = if self.findings.is_empty { &[] } else { self.encoding.image() };
        let is_tissue = |[plane, row, column]: [usize; 3]| {
            let over_noise = OVER_NOISE * noise.map.level * noise.map.rows[row] * noise.map.columns[column];
            let pixel = image.get((plane * rows + row) * columns + column);
            pixel.is_some_and(|pixel| pixel.norm_sqr() > over_noise.max(TISSUE * noise.brightness).powi(2))
        };
        for (plane, verdict) in self.verdicts.iter_mut().enumerate() {
            let Some(tissue) = self.delivery.survey(plane, is_tissue) else { return };
            *verdict = gate::straightened(*verdict, tissue.stretch().into(), tissue.is_spoiled());
        }
    }

    pub fn deliver(&mut self, forward_fft: bool, buffers: &mut Buffers<'_>) -> Result<(), SliceError> {
        if self.findings.is_empty {
            buffers.clear();
            return Ok(());
        }
        if !self.has_fallback {
            let (coils, workers) = (self.encoding.coil_images(), &mut self.workers);
            let is_referred = |plane: usize| self.verdicts[plane].path == Path::Ifft;
            buffers.fall_back(coils, Origin::Image, is_referred, &mut self.delivery, workers)?;
        }
        self.deliver_network(buffers)?;
        if let Some(map) = &mut buffers.extras.uncertainty {
            self.deliver_uncertainty(map);
        }
        buffers.pictures().for_each(|buffer| self.acquisition.unit.restore(buffer));
        if let Some(complex) = buffers.extras.complex.as_mut().filter(|_| forward_fft) {
            complex.iter_mut().for_each(|pixel| *pixel = pixel.conj());
        }
        let overflows = lanes::largest(buffers.images).max(buffers.extras.plain.as_deref().map_or(0.0, lanes::largest));
        if overflows.is_infinite() { Err(SliceError::Overflow) } else { Ok(()) }
    }

    fn deliver_network(&mut self, buffers: &mut Buffers<'_>) -> Result<(), SliceError> {
        let Self { encoding, delivery, verdicts, .. } = self;
        let is_accepted = |plane: usize| verdicts[plane].path == Path::Network;
        let Some(prober) = self.prober.as_mut().filter(|_| (0..verdicts.len()).any(is_accepted)) else { return Ok(()) };
        let (image, pixels, workers) = (&mut prober.image, self.geometry.matrix().pixels(), &mut self.workers);
        // Interpolating between planes would carry a referred plane's faults into the accepted ones.
        let planes =
            || self.working_verdicts.iter().map(|verdict| verdict.path).zip(encoding.image().chunks_exact(pixels));
        for (image, (_, plain)) in
            image.chunks_exact_mut(pixels).zip(planes()).filter(|(_, (path, _))| *path == Path::Ifft)
        {
            image
                .iter_mut()
                .zip(plain)
                .for_each(|(pixel, plain)| *pixel = if prober.is_complex { *plain } else { plain.norm().into() });
        }
        image.iter_mut().zip(encoding.shading().unwrap_or_default()).for_each(|(pixel, shading)| *pixel *= shading);
        delivery.magnitudes([image.as_slice()].into_iter(), Origin::Image, is_accepted, workers, buffers.images)?;
        if let Some(complex) = &mut buffers.extras.complex {
            if !prober.is_complex {
                image.iter_mut().zip(encoding.image()).for_each(|(pixel, plain)| *pixel = plain * pixel.re);
            }
            encoding.restore_phase(image);
            delivery.with_phase(image, Origin::Image, is_accepted, workers, buffers.images, complex)?;
        }
        Ok(())
    }

    /// The deviation that noise leaves in each pixel.
    fn deliver_uncertainty(&self, map: &mut [f32]) {
        let (noise, [_, rows, columns]) = (&self.acquisition.noise.map, self.geometry.work);
        // Samples outside the block bring noise that the working image lacks.
        let in_block = self.findings.pattern.share * self.delivery.route.gain().powi(2) as f32;
        let level =
            noise.level * if self.is_outside_block() { (self.findings.measured_share / in_block).sqrt() } else { 1.0 };
        let deviation = |delivered: usize, [plane, row, column]: [usize; 3]| {
            let prober = self.prober.as_ref().filter(|_| self.verdicts[delivered].path == Path::Network);
            let shading =
                self.encoding.shading().map_or(1.0, |shading| shading[(plane * rows + row) * columns + column]);
            let gain = prober.map_or(1.0, |prober| prober.spread(plane, row * columns + column).sqrt());
            level * noise.rows[row] * noise.columns[column] * shading * gain
        };
        self.delivery.map(deviation, map);
        self.acquisition.unit.restore(map);
        map.iter_mut().for_each(|deviation| *deviation = deviation.min(f32::MAX));
    }
}
