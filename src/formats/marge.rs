//! The scan in a MATLAB file: a bare array, or what the MaRGE console saves.

use std::io::{BufRead, Seek};

use ndarray::{Array3, ArrayD, Axis, Ix2, Slice};

use super::{
    AxisName::{Column, Partition, Row},
    FormatError, ReadOptions, ScanFile, array,
    container::{choose, has_plane},
    matlab::MatFile,
};
use crate::{
    Complex32,
    scan::{Framing, NoiseScan},
};

/// Shaped (partition, phase, read), and already averaged.
const KSPACE: &str = "kSpace3D";

pub(super) fn read(reader: impl BufRead + Seek, options: &ReadOptions) -> Result<ScanFile, FormatError> {
    let mut file = MatFile::open(reader)?;
    let arrays = file.variables.iter().filter(|variable| variable.complex_shape().is_some_and(has_plane));
    let candidates: Vec<_> = arrays.map(|variable| (variable.name.clone(), variable.clone())).collect();
    let is_from_marge = candidates.iter().any(|(name, _)| name == KSPACE);
    let (name, variable) = choose(candidates, options.dataset.as_deref().or(is_from_marge.then_some(KSPACE)))?;
    let mut kspace = file.samples(&variable)?;
    let usual_axes = [Partition, Row, Column];
    if name != KSPACE || kspace.ndim() != 3 || !(options.axes.is_empty() || options.axes == usual_axes) {
        return ScanFile::from_array(kspace, options);
    }

    drop_estimated_partitions(&mut kspace, &mut file);
    let noise = noise(&mut file, kspace.len_of(Axis(2)));
    let averages = file.numbers("nScans").and_then(|counts| counts.first().copied()).filter(|&count| count >= 1.0);
    let extents = extents(&mut file).unwrap_or_default();
    let mut scan = array::scan(kspace, options, &usual_axes, |matrix| Framing {
        spacing: [0, 1, 2].map(|axis| extents[axis] / matrix[axis] as f32),
        ..Framing::whole(matrix)
    })?;
    // Without the number of averages, the noise readouts do not give the level of the mean.
    if let Some(averages) = averages {
        scan.volumes = Box::new(scan.volumes.map(move |volume| {
            let mut volume = volume?;
            (volume.noise, volume.noise_factor) = (noise.clone(), averages.sqrt().recip());
            Ok(volume)
        }));
    }
    Ok(scan)
}

/// In millimetres, along the partitions, rows and columns. The file gives centimetres along the magnet's axes.
fn extents(file: &mut MatFile<impl BufRead + Seek>) -> Option<[f32; 3]> {
    let (centimetres, axes) = (file.numbers("fov")?, file.numbers("axesOrientation")?);
    let along = |axis: usize| {
        Some(10.0 * centimetres.get(*axes.get(axis)? as usize)?).filter(|size| size.is_normal() && *size > 0.0)
    };
    Some([along(2).unwrap_or(0.0), along(1)?, along(0)?])
}

/// With `k_fill = "POCS"`, MaRGE estimates the partitions that partial Fourier left out. The gate would take them for
/// measured ones, with noise of their own.
fn drop_estimated_partitions(kspace: &mut ArrayD<Complex32>, file: &mut MatFile<impl BufRead + Seek>) {
    let partitions = kspace.len_of(Axis(0));
    let is_partial = matches!(file.numbers("parFourierFraction").as_deref(), Some(&[fraction]) if fraction < 1.0);
    let past_centre = file.numbers("partialAcquisition").and_then(|counts| counts.first().copied());
    let Some(past_centre) = past_centre.filter(|&count| is_partial && count >= 1.0) else { return };
    let measured = (partitions / 2).saturating_add(past_centre as usize).min(partitions);
    let mut estimated = kspace.slice_axis_mut(Axis(0), Slice::from(measured..));
    if estimated.outer_iter().next_back().is_some_and(|last| last.iter().any(|&sample| sample != Complex32::ZERO)) {
        log::warn!(
            "only the first {measured} of the {partitions} partitions were measured; the console's estimate of the rest is left out"
        );
        estimated.fill(Complex32::ZERO);
    }
}

fn noise(file: &mut MatFile<impl BufRead + Seek>, columns: usize) -> Option<Array3<Complex32>> {
    let variable = file.variables.iter().find(|variable| variable.name == "data_noise")?.clone();
    let mut scan = NoiseScan::default();
    for readout in file.samples(&variable).ok()?.into_dimensionality::<Ix2>().ok()?.rows() {
        scan.add(readout.insert_axis(Axis(0)), 0.0);
    }
    scan.on_grid(1, columns, 0.0)
}
