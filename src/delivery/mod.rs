//! From working images to the delivered ones: padding put back, oversampling cropped, and interpolation.

mod route;

pub(crate) use route::Route;

use crate::{
    Complex32,
    frame::Geometry,
    numeric::{
        complex::in_phase,
        fourier::{Fourier, Sides},
        lanes::widest,
        memory::Memory,
    },
};

/// What a volume that is to be delivered holds.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Image,
    /// All of a channel's k-space. Only an engine for padded frames has the room for this.
    Samples,
}

pub(crate) struct Delivery {
    delivered: Sides,
    pub route: Route,
    from_samples: Route,
    room: Vec<Complex32>,
}

impl Delivery {
    pub fn new(geometry: &Geometry, memory: &mut Memory) -> Self {
        let (route, from_samples) = (Route::from_image(geometry), Route::from_samples(geometry));
        let is_padded = (0..3).any(|axis| geometry.is_padded(axis));
        let room = memory.zeros(route.room().max(if is_padded { from_samples.room() } else { 0 }));
        Self { delivered: geometry.delivered, route, from_samples, room }
    }

    fn pixels(&self) -> usize {
        self.delivered[1] * self.delivered[2]
    }

    fn follow<'a>(&'a mut self, volume: &'a [Complex32], origin: Origin, fourier: &mut Fourier) -> &'a [Complex32] {
        let route = match origin {
            Origin::Image => &self.route,
            Origin::Samples => &self.from_samples,
        };
        route.follow(volume, &mut self.room, fourier)
    }

    /// Writes the root sum of squares of `volumes` into the wanted planes of `images`.
    pub fn magnitudes<'a>(
        &mut self,
        volumes: impl Iterator<Item = &'a [Complex32]>,
        origin: Origin,
        is_wanted: impl Fn(usize) -> bool,
        fourier: &mut Fourier,
        images: &mut [f32],
    ) {
        let (planes, pixels) = (self.delivered[0], self.pixels());
        let wanted = || (0..planes).filter(|&plane| is_wanted(plane)).map(|plane| plane * pixels..(plane + 1) * pixels);
        wanted().for_each(|plane| images[plane].fill(0.0));
        for volume in volumes.take_while(|_| wanted().next().is_some()) {
            let image = self.follow(volume, origin, fourier);
            for plane in wanted() {
                let pixels = images[plane.clone()].iter_mut().zip(&image[plane]);
                widest(
                    #[inline(always)]
                    || pixels.for_each(|(sum, pixel)| *sum += pixel.norm_sqr()),
                );
            }
        }
        wanted().for_each(|plane| images[plane].iter_mut().for_each(|sum| *sum = sum.sqrt()));
    }

    /// Writes the magnitudes of the wanted planes of `images` with the phase of `volume`.
    pub fn with_phase(
        &mut self,
        volume: &[Complex32],
        origin: Origin,
        is_wanted: impl Fn(usize) -> bool,
        fourier: &mut Fourier,
        images: &[f32],
        complex: &mut [Complex32],
    ) {
        let pixels = self.pixels();
        let planes = self.follow(volume, origin, fourier).chunks_exact(pixels).zip(images.chunks_exact(pixels));
        for (plane, ((phases, sizes), complex)) in planes.zip(complex.chunks_exact_mut(pixels)).enumerate() {
            for ((pixel, &size), &like) in complex.iter_mut().zip(sizes).zip(phases).filter(|_| is_wanted(plane)) {
                *pixel = in_phase(size, like);
            }
        }
    }

    /// Writes a map of something that grows with the image. `value` is told the delivered plane, and the nearest working
    /// plane, row and column, which will do for a rough map.
    pub fn map(&self, value: impl Fn(usize, Sides) -> f32, map: &mut [f32]) {
        let ([_, rows, columns], gain) = (self.delivered, self.route.gain() as f32);
        let nearest = |axis: usize, delivered: usize| self.route.under(axis, delivered)[0];
        for (line, values) in map.chunks_exact_mut(columns).enumerate() {
            let (plane, row) = (nearest(0, line / rows), nearest(1, line % rows));
            (0..)
                .zip(values)
                .for_each(|(column, pixel)| *pixel = gain * value(line / rows, [plane, row, nearest(2, column)]));
        }
    }
}
