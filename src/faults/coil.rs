//! One coil's k-space, with what the acquisition knows about it.

use crate::{
    Complex32,
    acquisition::{Acquisition, Place, Sampling},
};

/// How far one place lies from another, in planes, rows and columns.
pub(super) type Steps = [isize; 3];

#[derive(Clone, Copy)]
pub(super) struct Coil<'a> {
    /// By plane, row and column, with zeros where nothing was measured.
    pub samples: &'a [Complex32],
    pub sampling: &'a Sampling,
    pub echo: Place,
}

impl<'a> Coil<'a> {
    /// Each coil of a frame, with the number of its channel.
    pub fn each(kspace: &'a [Complex32], acquisition: &'a Acquisition) -> impl Iterator<Item = (usize, Self)> {
        let Acquisition { sampling, channels, echoes, .. } = acquisition;
        let samples = |channel: usize| &kspace[channel * sampling.mask.len()..][..sampling.mask.len()];
        let coils = channels.coils.iter().zip(echoes);
        coils.map(move |(channel, &echo)| (channel, Self { samples: samples(channel), sampling, echo }))
    }

    pub fn index(&self, [plane, row, column]: Place) -> usize {
        (plane * self.sampling.sides[1] + row) * self.sampling.sides[2] + column
    }

    pub fn place(&self, index: usize) -> Place {
        let [_, rows, columns] = self.sampling.sides;
        [index / (rows * columns), index / columns % rows, index % columns]
    }

    pub fn echo_power(&self) -> f32 {
        self.samples[self.index(self.echo)].norm_sqr()
    }

    /// The index of the sample that lies these steps from a place, if there is one and it was measured.
    pub fn measured_at(&self, from: Place, steps: Steps) -> Option<usize> {
        let place = [0, 1, 2].map(|axis| from[axis].wrapping_add_signed(steps[axis]));
        let is_inside = place.iter().zip(self.sampling.sides).all(|(&at, side)| at < side);
        is_inside.then(|| self.index(place)).filter(|&index| self.sampling.mask[index])
    }
}

pub(super) fn steps(from: Place, to: Place) -> Steps {
    [0, 1, 2].map(|axis| to[axis] as isize - from[axis] as isize)
}
