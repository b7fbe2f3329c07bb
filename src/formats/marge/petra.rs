//! MaRGE's PETRA sequence: half spokes, and single points for the middle of k-space that their dead time leaves out.

use std::{
    f32::consts::TAU,
    io::{BufRead, Seek},
};

use ndarray::{Dim, Ix2};

use super::{MargeGeometry, file::lengths};
use crate::{
    Complex32, Trajectory,
    formats::{
        AxisName::{Column, Row},
        FormatError, ReadOptions, ScanFile, array,
        error::invalid,
        matlab::MatFile,
    },
    scan::{
        Framing, ScanError,
        limits::{self, MAX_PLACES},
    },
};

/// It has a row for each sample: k along read, phase and partition in cycles a metre, and then the averaged signal.
pub(super) const TABLE: &str = "kSpaceRaw";

/// Unlike MaRGE's other sequences, this one gives `fov` and `dfov` along read, phase and partition.
pub(super) fn read(mut file: MatFile<impl BufRead + Seek>, options: &ReadOptions) -> Result<ScanFile, FormatError> {
    let lacking = |what: &str| invalid(format!("MaRGE's PETRA scan cannot be read without {what}"));
    if options.trajectory.is_some() {
        return Err(invalid("--trajectory is not needed: a PETRA scan has its own"));
    }
    let Some(&[columns, rows, planes]) = file.numbers("nPoints").as_deref() else { return Err(lacking("`nPoints`")) };
    let matrix = [planes, rows, columns].map(|length| length as usize);
    limits::grid(matrix)?;
    let along_image = |[read, phase, partition]: [f32; 3]| [partition, phase, read];
    let [extents, offsets] =
        [("fov", 10.0), ("dfov", 1.0)].map(|(name, unit)| along_image(lengths(&mut file, name, unit)));
    if (0..3).any(|axis| matrix[axis] > 1 && extents[axis] <= 0.0) {
        return Err(lacking("its field of view in `fov`"));
    }
    let table = file.find(TABLE).filter(|table| matches!(table.complex_shape(), Some([_, (4..)]))).cloned();
    let table = table.ok_or_else(|| lacking("a complex `kSpaceRaw` of three coordinates and the signal"))?;
    let count = limits::check("places in a trajectory", table.complex_shape().map_or(0, |shape| shape[0]), MAX_PLACES)?;
    let table = file.samples(&table)?.into_dimensionality::<Ix2>().expect("it has two axes");

    // An axis of one point is not encoded, and its gradient stays off.
    let per_millimetre =
        |sample: usize| [0, 1, 2].map(|axis| if matrix[axis] > 1 { 1e-3 * table[[sample, 2 - axis]].re } else { 0.0 });
    let mut places = limits::room(3 * count)?;
    places.extend((0..count).map(per_millimetre).flat_map(|k| [0, 1, 2].map(|axis| k[axis] * extents[axis])));
    let trajectory = Trajectory::new(&places, [1, count, 3], matrix).map_err(ScanError::from)?;
    let moved = |sample: usize| {
        let turns: f32 = per_millimetre(sample).iter().zip(offsets).map(|(k, offset)| k * offset).sum();
        table[[sample, 3]] * Complex32::cis(-TAU * turns)
    };
    let samples = limits::collect(Dim([1, count]), (0..count).map(moved))?;

    let options = ReadOptions { axes: vec![Row, Column], trajectory: Some(trajectory), ..options.clone() };
    let spacing = [0, 1, 2].map(|axis| extents[axis].max(0.0) / matrix[axis] as f32);
    let mut scan =
        array::scan(samples.into_dyn(), &options, &[], |matrix| Framing { spacing, ..Framing::whole(matrix) })?;
    let axes = file.numbers("axesOrientation").and_then(|orientation| MargeGeometry::axes_from(&orientation));
    scan.arrangement.marge = axes.map(|axes| {
        let mut geometry = MargeGeometry { axes, ..MargeGeometry::default() };
        // That phase brings what lay at minus `dfov` to the middle.
        (geometry.field_of_view, geometry.offset) =
            (geometry.along_magnet(extents), geometry.along_magnet(offsets.map(|offset| -offset)));
        geometry
    });
    Ok(scan)
}
