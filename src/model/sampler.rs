//! The samples that an AUTOMAP reads, and their plain image, for work outside a frame.

use super::Model;
use crate::{
    Complex32, Matrix,
    acquisition::apply_mask,
    encoding::OffGrid,
    numeric::{
        fourier::Fourier,
        memory::{Memory, OutOfMemory},
    },
};

pub(crate) enum Sampler<'a> {
    /// An empty mask leaves nothing out.
    Grid(Fourier, &'a [bool]),
    OffGrid(Box<OffGrid>),
}

impl<'a> Sampler<'a> {
    pub fn whole(matrix: Matrix) -> Self {
        Self::Grid(Fourier::new(matrix), &[])
    }

    pub fn of(model: &'a Model, matrix: Matrix) -> Result<Self, OutOfMemory> {
        let Some(trajectory) = model.trajectory() else {
            return Ok(Self::Grid(Fourier::new(matrix), model.mask().unwrap_or_default()));
        };
        let mut memory = Memory::reserving();
        let off_grid = OffGrid::new(trajectory, &mut memory.zeros(matrix.pixels()), &mut memory);
        memory.finish().map(|_| Self::OffGrid(Box::new(off_grid)))
    }

    pub fn samples_of(&mut self, image: &[Complex32]) -> Vec<Complex32> {
        match self {
            Self::Grid(fourier, mask) => {
                let mut samples = image.to_vec();
                fourier.forward_in_place(&mut samples);
                apply_mask(&mut samples, mask);
                samples
            }
            Self::OffGrid(off_grid) => off_grid.forward(image).to_vec(),
        }
    }

    /// `samples` are zero outside a mask.
    pub fn image_of(&mut self, samples: &[Complex32], image: &mut [Complex32]) {
        match self {
            Self::Grid(fourier, _) => fourier.inverse(samples, image),
            Self::OffGrid(off_grid) => off_grid.adjoint(samples, None, image),
        }
    }
}
