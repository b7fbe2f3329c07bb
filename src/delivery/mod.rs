//! From working images to the delivered ones: padding put back, oversampling cropped, interpolation, and straightening.

mod field_map;
mod folds;
mod route;
mod straightener;

pub use field_map::{FieldMap, FieldMapError};
use folds::Tissue;
pub(crate) use route::Route;
use straightener::Straightener;

use crate::{
    Complex32, FrameShape, SliceError,
    frame::Geometry,
    numeric::{complex::in_phase, fourier::Sides, lanes::widest, memory::Memory},
    workers::Workers,
};

/// What a volume that is to be delivered holds.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Image,
    /// All of a channel's k-space. If a working image has room for that, one must be [lent](Delivery::trade_room).
    Samples,
}

pub(crate) struct Delivery {
    delivered: Sides,
    pub route: Route,
    from_samples: Route,
    room: Vec<Complex32>,
    borrows_room: bool,
    /// It goes on from the end of either route, line by line, and so needs no room for a volume.
    pub straightener: Option<Straightener>,
}

impl Delivery {
    /// With a field map, `geometry` is that of its bent shape, and the frames that are delivered come beside it.
    pub fn new(
        geometry: &Geometry,
        field: Option<(&FieldMap<'_>, &FrameShape)>,
        workers: usize,
        memory: &mut Memory,
    ) -> Self {
        let (route, from_samples) = (Route::from_image(geometry), Route::from_samples(geometry));
        let borrows_room = from_samples.room() <= geometry.voxels();
        let room = memory.zeros(route.room().max(if borrows_room { 0 } else { from_samples.room() }));
        let straightener =
            field.map(|(map, shape)| Straightener::new(map, shape, geometry.delivered, &route, workers, memory));
        let delivered = field.map_or(geometry.delivered, |(_, shape)| shape.delivered);
        Self { delivered, route, from_samples, room, borrows_room, straightener }
    }

    /// Exchanges its room with a working image that is not in use, if it counts on that. A second call undoes that.
    pub fn trade_room(&mut self, image: &mut Vec<Complex32>) {
        if self.borrows_room {
            std::mem::swap(&mut self.room, image);
        }
    }

    fn pixels(&self) -> usize {
        self.delivered[1] * self.delivered[2]
    }

    /// Hands `put` each pixel in the wanted planes of `target`, with the value that `volume` delivers there.
    fn follow<T: Send>(
        &mut self,
        (volume, origin): (&[Complex32], Origin),
        is_wanted: impl Fn(usize) -> bool + Sync,
        workers: &mut Workers,
        target: &mut [T],
        put: impl Fn(&mut T, Complex32) + Sync,
    ) -> Result<(), SliceError> {
        let (route, pixels) = match origin {
            Origin::Image => (&self.route, self.pixels()),
            Origin::Samples => (&self.from_samples, self.pixels()),
        };
        let image = route.follow(volume, &mut self.room, &mut workers.first().fourier);
        let planes = image.chunks_exact(image.len() / self.delivered[0]).zip(target.chunks_exact_mut(pixels));
        let planes = planes.enumerate().filter(|&(plane, _)| is_wanted(plane));
        if let Some(straightener) = &self.straightener {
            return workers.each(planes, |worker, (plane, (image, target))| {
                straightener.plane(worker, plane, image, target, &put)
            });
        }
        for (_, (image, target)) in planes {
            widest(
                #[inline(always)]
                || target.iter_mut().zip(image).for_each(|(pixel, &value)| put(pixel, value)),
            );
        }
        Ok(())
    }

    /// Writes the root sum of squares of `volumes` into the wanted planes of `images`.
    pub fn magnitudes<'a>(
        &mut self,
        volumes: impl Iterator<Item = &'a [Complex32]>,
        origin: Origin,
        is_wanted: impl Fn(usize) -> bool + Sync,
        workers: &mut Workers,
        images: &mut [f32],
    ) -> Result<(), SliceError> {
        let (planes, pixels) = (self.delivered[0], self.pixels());
        let wanted = || (0..planes).filter(|&plane| is_wanted(plane)).map(|plane| plane * pixels..(plane + 1) * pixels);
        wanted().for_each(|plane| images[plane].fill(0.0));
        for volume in volumes.take_while(|_| wanted().next().is_some()) {
            self.follow((volume, origin), &is_wanted, workers, images, |sum, pixel| *sum += pixel.norm_sqr())?;
        }
        for plane in wanted() {
            widest(
                #[inline(always)]
                || images[plane].iter_mut().for_each(|sum| *sum = sum.sqrt()),
            );
        }
        Ok(())
    }

    /// Writes the magnitudes of the wanted planes of `images` with the phase of `volume`.
    pub fn with_phase(
        &mut self,
        volume: &[Complex32],
        origin: Origin,
        is_wanted: impl Fn(usize) -> bool + Sync,
        workers: &mut Workers,
        images: &[f32],
        complex: &mut [Complex32],
    ) -> Result<(), SliceError> {
        self.follow((volume, origin), &is_wanted, workers, complex, |pixel, value| *pixel = value)?;
        let planes = complex.chunks_exact_mut(self.pixels()).zip(images.chunks_exact(self.pixels()));
        for (_, (complex, sizes)) in planes.enumerate().filter(|&(plane, _)| is_wanted(plane)) {
            complex.iter_mut().zip(sizes).for_each(|(pixel, &size)| *pixel = in_phase(size, *pixel));
        }
        Ok(())
    }

    /// Writes a map of something that grows with the image. `value` is told the delivered plane, and the nearest working
    /// plane, row and column, which will do for a rough map.
    pub fn map(&self, value: impl Fn(usize, Sides) -> f32, map: &mut [f32]) {
        let (nearest, gain) = (|axis: usize, delivered| self.route.under(axis, delivered)[0], self.route.gain() as f32);
        for (plane, map) in map.chunks_exact_mut(self.pixels()).enumerate() {
            let value = |at| gain * value(plane, at);
            if let Some(straightener) = &self.straightener {
                straightener.map(&self.route, plane, value, map);
                continue;
            }
            for (row, values) in map.chunks_exact_mut(self.delivered[2]).enumerate() {
                let (plane, row) = (nearest(0, plane), nearest(1, row));
                (0..).zip(values).for_each(|(column, pixel)| *pixel = value([plane, row, nearest(2, column)]));
            }
        }
    }

    /// What straightening does to the tissue of a delivered plane, if there is a field map. `is_tissue` is told a working
    /// plane, row and column.
    pub fn survey(&mut self, plane: usize, is_tissue: impl Fn(Sides) -> bool) -> Option<Tissue> {
        Some(self.straightener.as_mut()?.survey(&self.route, plane, is_tissue))
    }
}
