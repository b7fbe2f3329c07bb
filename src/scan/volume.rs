//! The k-space of a slice or slab, as a file or a stream gives it.

use ndarray::{Array3, Array4};

use super::Framing;
use crate::{Complex32, Flags};

/// The centred k-space of one 2D slice or 3D slab. Samples that were never acquired are zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Volume {
    /// Shaped (partitions, coils, rows, columns).
    pub kspace: Array4<Complex32>,
    /// What is delivered.
    pub framing: Framing,
    /// Readouts of noise alone, as one repeat at this scan's dwell time has it. Shaped (readouts, coils, columns).
    pub noise: Option<Array3<Complex32>>,
    /// The deviation of the noise in a sample of `kspace` over that in one repeat: under 1 after averaging.
    pub noise_factor: f32,
    /// Faults that only the readouts show: announced lines that are missing or cut short, and unlike repeats.
    pub faults: Flags,
    /// It was taken for a slice, but is plainly one partition of a 3D scan whose axes were not named.
    pub is_unnamed_partition: bool,
}

impl Volume {
    /// K-space that is all there is to know: nothing was announced, and no noise was measured.
    pub fn new(kspace: Array4<Complex32>, framing: Framing) -> Self {
        Self { kspace, framing, noise: None, noise_factor: 1.0, faults: Flags::default(), is_unnamed_partition: false }
    }
}
