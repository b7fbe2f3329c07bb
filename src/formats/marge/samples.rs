//! What MaRGE does to its samples between the receiver and `kSpace3D`.

use std::f32::consts::TAU;

use ndarray::{Array1, ArrayD, ArrayRef, Axis, Dimension, Slice};

use crate::{
    Complex32,
    numeric::{
        fourier::{Direction, LineFourier},
        memory::Memory,
    },
    scan::{ScanError, limits},
};

/// MaRGE's transforms leave less than this share of the strongest sample where nothing was measured.
const ROUNDING: f32 = 1e-6;

/// The centred unitary transform along one axis of an array in row-major order.
pub(super) fn transform<D: Dimension>(array: &mut ArrayRef<Complex32, D>, axis: usize, direction: Direction) {
    let (length, stride) = (array.shape()[axis], array.shape()[axis + 1..].iter().product());
    let values = array.as_slice_mut().expect("the layout is standard");
    LineFourier::new(length, &mut Memory::reserving()).transform(values, stride, direction);
}

/// Crops oversampled readouts, which lie along the last axis, to the field of view. The echo keeps its height.
pub(super) fn decimate(readouts: &ArrayD<Complex32>, columns: usize) -> Result<ArrayD<Complex32>, ScanError> {
    let (mut profiles, last) = (limits::copy(readouts)?, readouts.ndim() - 1);
    let length = limits::check("samples on a side", profiles.len_of(Axis(last)), u16::MAX.into())?;
    transform(&mut profiles, last, Direction::ToImage);
    let first = length / 2 - columns / 2;
    let mut cropped = limits::copy(&profiles.slice_axis(Axis(last), Slice::from(first..first + columns)))?;
    transform(&mut cropped, last, Direction::ToKspace);
    Ok(cropped * (columns as f32 / length as f32).sqrt())
}

/// Brings to the middle of the image what lay this share of the field of view further along `axis`. Zero frequency is
/// at the index `centre`.
pub(super) fn recentre(kspace: &mut ArrayD<Complex32>, axis: usize, centre: f32, share: f32) {
    let length = kspace.len_of(Axis(axis));
    if length > 1 && share != 0.0 {
        let ramp = Array1::from_shape_fn(length, |index| Complex32::cis(TAU * (index as f32 - centre) * share));
        kspace.lanes_mut(Axis(axis)).into_iter().for_each(|mut lane| lane *= &ramp);
    }
}

/// The size of the strongest of these samples.
pub(super) fn peak<'a>(samples: impl IntoIterator<Item = &'a Complex32>) -> f32 {
    samples.into_iter().map(Complex32::l1_norm).filter(|size| size.is_finite()).fold(0.0, f32::max)
}

/// With `k_fill = "POCS"`, MaRGE estimates the partitions that partial Fourier left out, and the gate would take them
/// for measured ones. Given the peak of the last partition and of the whole scan, this tells whether it did.
pub(super) fn is_filled_in(last_peak: f32, scan_peak: f32) -> bool {
    last_peak > ROUNDING * scan_peak
}

/// How many partitions POCS leaves as they were measured. It may overwrite the last measured one.
pub(super) fn kept_by_pocs(partitions: usize, fraction: f64) -> usize {
    ((partitions as f64 * fraction) as usize).clamp(partitions / 2 + 1, partitions)
}

pub(super) fn estimates_warning(measured: usize, partitions: usize) -> String {
    format!(
        "only the first {measured} of the {partitions} partitions hold measurements; the console's estimate of the \
         rest is left out"
    )
}
