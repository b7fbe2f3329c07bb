//! Calibration lines that were measured apart from the image, on a grid of their own.

use std::iter;

use ndarray::{Array4, ArrayD, ArrayViewD, Axis, IxDyn, Slice};

use super::{AxisName, FormatError, error::invalid};
use crate::{
    Complex32,
    scan::{ScanError, limits},
};

/// Those of a bare array, with the axes of [`AxisName::ALL`].
pub(super) struct CalibrationLines(ArrayD<Complex32>);

impl CalibrationLines {
    /// `lines` has the `axes` of the scan, whose shape is `scan`.
    pub fn new(lines: &ArrayD<Complex32>, axes: &[AxisName], scan: &[usize]) -> Result<Self, FormatError> {
        let fits = |((name, &own), &theirs): ((&AxisName, &usize), &usize)| match name {
            AxisName::Partition | AxisName::Row | AxisName::Column => (1..=theirs).contains(&own),
            AxisName::Repetition | AxisName::Echo | AxisName::Average => own == 1 || own == theirs,
            AxisName::Slice | AxisName::Coil => own == theirs,
        };
        if lines.ndim() != scan.len() || !axes.iter().zip(lines.shape()).zip(scan).all(fits) {
            return Err(invalid(format!(
                "the calibration lines are shaped {:?}, but the scan {scan:?}. They need its axes, slices and coils",
                lines.shape()
            )));
        }
        if !lines.iter().all(|sample| sample.is_finite()) {
            return Err(invalid("the calibration lines hold NaN or infinity"));
        }
        Ok(Self(AxisName::with_all(limits::copy(lines)?, axes)))
    }

    /// The lines for this repetition, echo and slice, among zeros in k-space of this shape.
    pub fn for_volume(&self, indices: [usize; 3], shape: &[usize]) -> Result<Array4<Complex32>, ScanError> {
        let averages = indices.into_iter().fold(self.0.view(), |view, index| {
            let last = view.len_of(Axis(0)) - 1;
            view.index_axis_move(Axis(0), index.min(last))
        });
        let mean = averages.sum_axis(Axis(0)) / averages.len_of(Axis(0)) as f32;
        Ok(centred_on(mean.view(), shape)?.into_dimensionality().expect("four axes are left"))
    }
}

/// Cuts or pads an array to another shape, and keeps its centre at the centre.
pub(super) fn centred_on<T: Copy + Default>(array: ArrayViewD<'_, T>, shape: &[usize]) -> Result<ArrayD<T>, ScanError> {
    let mut centred = limits::collect(IxDyn(shape), iter::repeat(T::default()))?;
    let shared = |axis: Axis, length: usize| {
        let count = array.len_of(axis).min(shape[axis.0]);
        Slice::from(length / 2 - count / 2..length / 2 - count / 2 + count)
    };
    centred
        .slice_each_axis_mut(|each| shared(each.axis, each.len))
        .assign(&array.slice_each_axis(|each| shared(each.axis, each.len)));
    Ok(centred)
}
