//! The way from one grid to the delivered one, as a list of steps that is compiled at load. Images, maps and spacings all
//! follow it, so they cannot disagree.

use crate::{
    Complex32,
    frame::{Geometry, crop, middle, pad},
    numeric::fourier::{Direction, Fourier, Sides},
};

/// Each axis has at most one of each action.
const MOST_LEGS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// From samples to pixels.
    Transform,
    /// Puts the samples back at this start among the zeros that the console padded them with.
    Pad(usize),
    /// Keeps the middle.
    Crop,
    /// Makes the pixels finer. They keep their brightness, which they do not under padding.
    Interpolate,
}

/// One action on one axis, and the sides of the volume before and after it.
#[derive(Clone, Copy, Debug)]
struct Leg {
    action: Action,
    axis: usize,
    from: Sides,
    to: Sides,
}

#[derive(Clone, Debug)]
pub(crate) struct Route {
    legs: heapless::Vec<Leg, MOST_LEGS>,
    end: Sides,
}

impl Route {
    /// From the working image.
    pub fn from_image(geometry: &Geometry) -> Self {
        let mut route = Self { legs: heapless::Vec::new(), end: geometry.work };
        for axis in 0..3 {
            if geometry.is_padded(axis) {
                route.add(Action::Pad(geometry.block[axis].start), axis, geometry.encoded[axis]);
            }
            route.add(Action::Crop, axis, geometry.kept[axis]);
        }
        route.interpolated(geometry)
    }

    /// From all of a channel's k-space, padding included.
    pub fn from_samples(geometry: &Geometry) -> Self {
        let mut route = Self { legs: heapless::Vec::new(), end: geometry.encoded };
        for axis in 0..3 {
            route.add(Action::Transform, axis, geometry.encoded[axis]);
            route.add(Action::Crop, axis, geometry.kept[axis]);
        }
        route.interpolated(geometry)
    }

    fn interpolated(mut self, geometry: &Geometry) -> Self {
        (0..3).for_each(|axis| self.add(Action::Interpolate, axis, geometry.delivered[axis]));
        self
    }

    fn add(&mut self, action: Action, axis: usize, length: usize) {
        let from = self.end;
        self.end[axis] = length;
        if self.end != from || action == Action::Transform {
            self.legs.extend([Leg { action, axis, from, to: self.end }]);
        }
    }

    /// The pixels that a volume takes up at the most on the way; none if there is nothing to do.
    pub fn room(&self) -> usize {
        self.legs.iter().flat_map(|leg| [leg.from, leg.to]).map(|sides| sides.iter().product()).max().unwrap_or(0)
    }

    /// Takes `volume` along the route, in `room` unless there is nothing to do.
    pub fn follow<'a>(
        &self,
        volume: &'a [Complex32],
        room: &'a mut [Complex32],
        fourier: &mut Fourier,
    ) -> &'a [Complex32] {
        if self.legs.is_empty() {
            return volume;
        }
        room[..volume.len()].copy_from_slice(volume);
        self.legs.iter().for_each(|leg| leg.apply(room, fourier));
        &room[..self.end.iter().product()]
    }

    /// The distance between delivered pixels, in those at the start.
    pub fn spacing(&self, axis: usize) -> f64 {
        self.along(axis).map(Leg::spacing).product()
    }

    /// The indices at the start that a delivered one lies between, the nearer first. They are the same if it lies on one.
    pub fn under(&self, axis: usize, delivered: usize) -> [usize; 2] {
        let length = self.along(axis).next().map_or(self.end, |leg| leg.from)[axis];
        // Every action keeps the centre where it is.
        let place = (delivered as f64 - (self.end[axis] / 2) as f64) * self.spacing(axis) + (length / 2) as f64;
        let other = place.floor() + place.ceil() - place.round();
        [place.round(), other].map(|index| index.rem_euclid(length as f64) as usize)
    }

    /// A delivered pixel over one at the start: a unitary transform spreads a block's energy over its padding too.
    pub fn gain(&self) -> f64 {
        self.legs.iter().filter(|leg| matches!(leg.action, Action::Pad(_))).map(Leg::spacing).product::<f64>().sqrt()
    }

    fn along(&self, axis: usize) -> impl Iterator<Item = &Leg> {
        self.legs.iter().filter(move |leg| leg.axis == axis)
    }
}

impl Leg {
    fn spacing(&self) -> f64 {
        if self.action == Action::Crop { 1.0 } else { self.from[self.axis] as f64 / self.to[self.axis] as f64 }
    }

    /// Works on the volume at the front of `values`.
    fn apply(&self, values: &mut [Complex32], fourier: &mut Fourier) {
        let Self { action, axis, from, to } = *self;
        let [before, after] = [from, to].map(|sides| ..sides.iter().product());
        let mut among_zeros = |values: &mut [Complex32], start: Sides| {
            fourier.along(axis, &mut values[before], from, Direction::ToKspace);
            pad(values, to, from, start);
            fourier.along(axis, &mut values[after], to, Direction::ToImage);
        };
        match action {
            Action::Transform => fourier.along(axis, &mut values[before], from, Direction::ToImage),
            Action::Crop => crop(values, 1, from, to, middle(from, to)),
            Action::Pad(start) => among_zeros(values, [0, 1, 2].map(|other| if other == axis { start } else { 0 })),
            Action::Interpolate => {
                among_zeros(values, middle(to, from));
                let gain = self.spacing().sqrt().recip() as f32;
                values[after].iter_mut().for_each(|pixel| *pixel *= gain);
            }
        }
    }
}
