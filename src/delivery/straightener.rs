//! The last step of the delivery in an uneven magnet: each complex line is read at the places to which its tissue has
//! moved, and multiplied by the stretch there.

use std::ops::Range;

use super::{
    FieldMap, FieldMapError, Route,
    field_map::Lines,
    folds::{Places, Stretch, Tissue},
};
use crate::{
    Complex32, FrameShape,
    numeric::{fourier::Sides, lanes::widest, memory::Memory, resample::Resampler},
    workers::{PerWorker, Worker},
};

pub(crate) struct Straightener {
    warp: Warp,
    resamplers: PerWorker<Resampler>,
    /// The working index of each pixel of a bent line.
    working: Vec<u16>,
    /// Scratch for one line.
    shows: Vec<bool>,
    pieces: Vec<Range<usize>>,
}

/// A field map, made ready to be followed.
struct Warp {
    lines: Lines,
    bent_lines: Lines,
    step: f32,
    /// By plane, line and pixel.
    places: Vec<f32>,
    stretches: Vec<Stretch>,
}

impl Warp {
    #[inline(always)]
    fn line(&self, plane: usize, line: usize) -> (Places<'_>, &[Stretch]) {
        let start = (plane * self.lines.count + line) * self.lines.length;
        let pixels = start..start + self.lines.length;
        let places =
            Places { places: &self.places[pixels.clone()], step: self.step, bent_length: self.bent_lines.length };
        (places, &self.stretches[pixels])
    }

    /// The working place of a line. Its index along the readout is yet to be set.
    fn working_line(&self, route: &Route, plane: usize, line: usize) -> Sides {
        let across = route.under(3 - self.lines.axis, line)[0];
        [route.under(0, plane)[0], across, across]
    }
}

impl Straightener {
    /// `route` ends at the `bent` sides, which the map gives for the delivered `shape`.
    pub(super) fn new(
        map: &FieldMap<'_>,
        shape: &FrameShape,
        bent: Sides,
        route: &Route,
        workers: usize,
        memory: &mut Memory,
    ) -> Self {
        let [lines, bent_lines] = [shape.delivered, bent].map(|sides| Lines::of(sides, map.readout));
        let step = shape.kept[lines.axis] as f32 / lines.length as f32;
        let (places, stretches) = (memory.zeros(shape.pixels()), memory.zeros(shape.pixels()));
        let resamplers: Vec<_> = (0..workers).map(|_| Resampler::new(bent_lines.length, memory)).collect();
        let mut straightener = Self {
            warp: Warp { lines, bent_lines, step, places, stretches },
            resamplers: PerWorker::new(resamplers, memory),
            working: memory.collect(bent_lines.length, |pixel| route.under(lines.axis, pixel)[0] as u16),
            shows: memory.zeros(bent_lines.length),
            pieces: memory.room(lines.length).unwrap_or_default(),
        };
        if memory.is_real() {
            straightener.adopt(map, shape);
        }
        straightener
    }

    /// Follows another map from now on, with no allocation.
    pub fn replace(&mut self, map: &FieldMap<'_>, shape: &FrameShape) -> Result<(), FieldMapError> {
        let (needed, own) = (Lines::of(map.bent_shape(shape)?.delivered, map.readout), self.warp.bent_lines);
        if needed.axis != own.axis || needed.length > own.length {
            return Err(FieldMapError::Reach);
        }
        self.adopt(map, shape);
        Ok(())
    }

    fn adopt(&mut self, map: &FieldMap<'_>, shape: &FrameShape) {
        let Warp { lines, bent_lines, step, ref mut places, ref mut stretches } = self.warp;
        let middle = (bent_lines.length / 2) as f32;
        places.iter_mut().zip(map.offsets(shape)).for_each(|(place, offset)| *place = offset + middle);
        for (places, stretches) in places.chunks_exact(lines.length).zip(stretches.chunks_exact_mut(lines.length)) {
            Places { places, step, bent_length: bent_lines.length }.settle(stretches, &mut self.pieces);
        }
    }

    /// The axis of the readout, and the length of a bent line.
    pub fn bent_axis(&self) -> [usize; 2] {
        [self.warp.lines.axis, self.warp.bent_lines.length]
    }

    /// Hands `put` each pixel of `target` with its value in one `bent` plane.
    pub(super) fn plane<T>(
        &self,
        worker: &Worker,
        plane: usize,
        bent: &[Complex32],
        target: &mut [T],
        put: impl Fn(&mut T, Complex32),
    ) {
        let (warp, mut resampler) = (&self.warp, self.resamplers.of(worker));
        widest(
            #[inline(always)]
            || {
                for line in 0..warp.lines.count {
                    resampler.take(warp.bent_lines.read(bent, line));
                    let (Places { places, .. }, stretches) = warp.line(plane, line);
                    for ((&place, stretch), pixel) in places.iter().zip(stretches).zip(warp.lines.write(target, line)) {
                        let value = match stretch.factor() {
                            Some(stretch) => resampler.at(place) * stretch,
                            None => Complex32::ZERO,
                        };
                        put(pixel, value);
                    }
                }
            },
        );
    }

    /// Writes one plane of a map that grows with the image, from its `value` at the nearest working place.
    pub(super) fn map(&self, route: &Route, plane: usize, value: impl Fn(Sides) -> f32, map: &mut [f32]) {
        for line in 0..self.warp.lines.count {
            let ((places, stretches), mut at) =
                (self.warp.line(plane, line), self.warp.working_line(route, plane, line));
            for (index, (pixel, stretch)) in self.warp.lines.write(map, line).zip(stretches).enumerate() {
                at[self.warp.lines.axis] = self.working[places.nearest(index)].into();
                *pixel = stretch.factor().map_or(0.0, |stretch| stretch * value(at));
            }
        }
    }

    /// What straightening does to the tissue of a delivered plane. `is_tissue` is told a working place.
    pub(super) fn survey(&mut self, route: &Route, plane: usize, is_tissue: impl Fn(Sides) -> bool) -> Tissue {
        let (axis, mut tissue) = (self.warp.lines.axis, Tissue::default());
        for line in 0..self.warp.lines.count {
            let ((places, stretches), [depth, across, _]) =
                (self.warp.line(plane, line), self.warp.working_line(route, plane, line));
            for (shows, &along) in self.shows.iter_mut().zip(&self.working) {
                *shows =
                    is_tissue(if axis == 2 { [depth, across, along.into()] } else { [depth, along.into(), across] });
            }
            places.survey(stretches, &self.shows, &mut tissue);
        }
        tissue
    }
}
