//! The local phase of a complex image, which models of format 1 take out before their convolutions.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::{
    Matrix,
    kernels::{Panicked, Threads, bytes_for, carve},
    numeric::{
        filter::Filter,
        matrix::Region,
        phase::{Slope, local_phase},
    },
};

/// [`local_phase`] as an operation, for an image in units of its noise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalPhase {
    /// Of one pass.
    pub rows: usize,
    /// Complex pixels in a row.
    pub columns: usize,
}

impl LocalPhase {
    /// The scratch memory that each thread needs.
    pub fn scratch_bytes(self) -> usize {
        bytes_for::<f32>(Filter::room(self.columns))
    }

    /// Both tensors hold floats, one pass after another.
    pub fn run(self, threads: &mut Threads, input: &[u8], output: &mut [u8]) -> Result<(), Panicked> {
        let pixels = self.rows * self.columns;
        let passes = cast_slice(input).chunks(pixels).zip(cast_slice_mut(output).chunks_mut(pixels));
        threads.for_each(passes, |mut scratch, (image, phase)| {
            let (room, matrix) =
                (carve(&mut scratch, Filter::room(self.columns)), Matrix::new(self.rows, self.columns));
            local_phase((image, matrix), (Slope::NONE, 1.0), &Region::whole(matrix), room, phase);
        })
    }
}
