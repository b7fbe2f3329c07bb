//! The k-space of a slice or slab, as a file or a stream gives it.

use ndarray::{Array3, Array4, Axis};

use super::{Framing, ScanError};
use crate::{Complex32, Flags, ReadoutAxis, Trajectory};

/// The centred k-space of one 2D slice or 3D slab. Samples that were never acquired are zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Volume {
    /// Shaped (partitions, coils, rows, columns), or off the grid (1, coils, readouts, samples).
    pub kspace: Array4<Complex32>,
    /// Where the samples lie, if not on the grid. The framing is then one of its matrix.
    pub trajectory: Option<Trajectory>,
    /// As [`Frame::calibration`](crate::Frame::calibration), shaped like `kspace`.
    pub calibration: Option<Array4<Complex32>>,
    /// As [`Frame::mask`](crate::Frame::mask), shaped (partitions, rows, columns).
    pub mask: Option<Array3<bool>>,
    /// As [`Frame::readout`](crate::Frame::readout).
    pub readout: Option<ReadoutAxis>,
    /// The time from one sample of a readout to the next, in microseconds, if it is known.
    pub dwell_time_us: Option<f32>,
    /// The readout's gradient was negative and its samples have been reversed, so a field moves tissue the other way.
    pub is_readout_reversed: bool,
    /// As [`FieldMap::hertz`](crate::FieldMap::hertz). It needs the dwell time, and takes rows for readouts unless `readout`
    /// says otherwise.
    pub field_hertz: Option<Vec<f32>>,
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
        let (noise_factor, faults) = (1.0, Flags::default());
        Self {
            kspace,
            trajectory: None,
            calibration: None,
            mask: None,
            readout: None,
            dwell_time_us: None,
            is_readout_reversed: false,
            field_hertz: None,
            framing,
            noise: None,
            noise_factor,
            faults,
            is_unnamed_partition: false,
        }
    }

    /// The dwell time, for work that cannot do without it.
    pub(crate) fn usable_dwell_time(dwell_time_us: Option<f32>) -> Result<f32, ScanError> {
        let cause = match dwell_time_us {
            Some(time) if time.is_normal() && time > 0.0 => return Ok(time),
            Some(_) => "the dwell time must be finite and above zero",
            None => "a field map needs the dwell time, and the scan does not state it: give --dwell-time",
        };
        Err(ScanError::Inconsistent(cause.into()))
    }

    /// Empties the samples outside the mask, so that an engine can be fitted to the others.
    pub(super) fn clear_unmeasured(&mut self) -> Result<(), ScanError> {
        let (Some(mask), (partitions, _, rows, columns)) = (&self.mask, self.kspace.dim()) else { return Ok(()) };
        if mask.dim() != (partitions, rows, columns) {
            let (found, wanted) = (mask.shape(), [partitions, rows, columns]);
            return Err(ScanError::Inconsistent(format!("the mask is shaped {found:?}, but k-space {wanted:?}")));
        }
        if mask.fold(true, |all, &is_measured| all & is_measured) {
            return Ok(());
        }
        for mut coil in self.kspace.axis_iter_mut(Axis(1)) {
            coil.zip_mut_with(mask, |sample, &is_measured| {
                *sample = if is_measured { *sample } else { Complex32::ZERO }
            });
        }
        Ok(())
    }
}
