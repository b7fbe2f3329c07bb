//! A trajectory that comes apart from its samples: as a NumPy array, or as BART writes it.

use std::path::Path;

use ndarray::ArrayViewD;

use super::{
    AxisName, FileError, FormatError, ReadOptions, cfl,
    error::{in_file, invalid},
    npy,
};
use crate::{
    ReadoutAxis, Trajectory,
    scan::{
        ScanError,
        limits::{self, MAX_PLACES},
    },
};

/// Reads a trajectory in cycles over the field of view, for an image of these planes, rows and columns.
///
/// A `.npy` is shaped as [`trajectory_from_array`] takes it. BART's has x, y and z in dimension 0, which are the column,
/// the row and the plane, then the samples, and then the readouts.
pub fn read_trajectory(path: &Path, matrix: [usize; 3]) -> Result<Trajectory, FileError> {
    let Some(pair) = cfl::Pair::for_input(path) else { return npy::read_trajectory(path, matrix) };
    let sizes = pair.sizes()?;
    let shape = in_file(path, || bart_shape(&sizes))?;
    let values = pair.values(&shape)?;
    in_file(path, || {
        if values.iter().any(|value| value.im != 0.0) {
            return Err(invalid("a trajectory is real, and this has imaginary parts"));
        }
        let mut places = limits::room(values.len())?;
        places.extend(values.chunks_exact(3).flat_map(|place| [place[2].re, place[1].re, place[0].re]));
        Ok(Trajectory::new(&places, shape, matrix).map_err(ScanError::from)?)
    })
}

/// Takes places shaped (readout, sample, axis), as [`Trajectory::new`] does, with any strides.
pub fn trajectory_from_array(places: ArrayViewD<'_, f32>, matrix: [usize; 3]) -> Result<Trajectory, FormatError> {
    let (shape, places) = (checked_shape(places.shape())?, places.as_standard_layout());
    Ok(Trajectory::new(places.as_slice().expect("the layout is standard"), shape, matrix).map_err(ScanError::from)?)
}

pub(super) fn checked_shape(shape: &[usize]) -> Result<[usize; 3], FormatError> {
    let &[readouts, samples, axes @ (2 | 3)] = shape else {
        return Err(invalid(format!(
            "the trajectory is shaped {shape:?}, but must be (readout, sample, axis), with two axes or three"
        )));
    };
    limits::check("places in a trajectory", readouts.saturating_mul(samples), MAX_PLACES)?;
    Ok([readouts, samples, axes])
}

fn bart_shape(sizes: &[usize]) -> Result<[usize; 3], FormatError> {
    let size = |dimension: usize| sizes.get(dimension).copied().unwrap_or(1);
    if size(0) != 3 {
        return Err(invalid(format!("BART's trajectory has 3 coordinates in dimension 0, and this has {}", size(0))));
    }
    match (3..sizes.len()).find(|&dimension| size(dimension) > 1) {
        Some(dimension) => Err(invalid(format!(
            "the trajectory changes along dimension {dimension}, but one must serve the whole scan: \
             take both apart with `bart slice`"
        ))),
        None => checked_shape(&[size(2), size(1), 3]),
    }
}

/// Fails if a bare array with these `axes`, or an option that describes it, contradicts the trajectory.
pub(super) fn check_array(
    options: &ReadOptions,
    axes: &[AxisName],
    [rows, columns]: [usize; 2],
) -> Result<(), FormatError> {
    let Some(trajectory) = &options.trajectory else { return Ok(()) };
    let (readouts, samples) = (trajectory.readouts(), trajectory.samples());
    let misfit = format!(
        "the trajectory has {readouts} readouts of {samples} samples, but the scan {rows} of {columns}. \
         In --axes, row names the readouts and column their samples"
    );
    let rules = [
        (
            !axes.contains(&AxisName::Partition),
            "samples that follow a trajectory have no `partition` in --axes: all readouts go along `row`, \
             and the trajectory's first axis gives their partition",
        ),
        ([rows, columns] == [readouts, samples], &misfit),
        (options.mask.is_none(), "--mask is for the grid: leave unmeasured samples out of the trajectory"),
        (options.readout != Some(ReadoutAxis::Row), "with --trajectory, the column counts the samples of a readout"),
        (options.calibration.is_none(), "--calibration is for the grid: a trajectory's own centre shows the coils"),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(invalid(rule)))
}
