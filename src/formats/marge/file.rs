//! The scan in a MATLAB file: what the MaRGE console saves, or else a bare array.

use std::io::{BufRead, Seek};

use ndarray::{Array3, ArrayD, Axis, Ix2, Slice, Zip};

use super::{MargeGeometry, echoes, petra, samples};
use crate::{
    Complex32, ReadoutAxis,
    formats::{
        AxisName::{self, Average, Coil, Column, Echo, Partition, Row},
        FormatError, ReadOptions, ScanFile, array,
        container::{choose, has_plane},
        error::invalid,
        matlab::MatFile,
    },
    scan::{Framing, NoiseScan, limits},
};

/// Shaped (partition, phase, read), averaged, and moved by `dfov`.
const KSPACE: &str = "kSpace3D";
/// The mean of the single scans may differ from MaRGE's own by this share of its energy, and still be the same scan.
const AGREEMENT: f64 = 0.01;

/// Where a sequence keeps its measurements.
#[derive(Clone, Copy, PartialEq)]
enum Sequence<'a> {
    /// In one array, shaped like [`KSPACE`].
    Single(&'a str),
    /// RareDoubleImage. Its [`KSPACE`] is the transform of a magnitude image.
    OddAndEven,
    /// MSE. Its [`KSPACE`] has the echoes folded into the partitions.
    Echoes,
}

impl Sequence<'_> {
    /// Each array of averaged k-space, with the array that has its single scans.
    fn arrays(&self) -> Vec<(&str, Option<&str>)> {
        match *self {
            Self::Single(name) => vec![(name, (name == KSPACE).then_some("data_full"))],
            Self::OddAndEven => vec![
                ("kSpace3D_odd_echoes", Some("data_full_odd_echoes")),
                ("kSpace3D_even_echoes", Some("data_full_even_echoes")),
            ],
            Self::Echoes => vec![("kSpace3D_MSE", None)],
        }
    }
}

pub(in crate::formats) fn read(reader: impl BufRead + Seek, options: &ReadOptions) -> Result<ScanFile, FormatError> {
    let mut file = MatFile::open(reader)?;
    let name = file.text("seqName");
    let is_from_marge = file.find(KSPACE).is_some() || (name.is_some() && file.find("nPoints").is_some());
    let wanted = options.dataset.as_deref();
    let has_usual_axes = options.axes.is_empty() || options.axes == [Partition, Row, Column];
    if name.as_deref() == Some("PETRA") && options.axes.is_empty() && wanted.is_none_or(|wanted| wanted == petra::TABLE)
    {
        return petra::read(file, options);
    }
    if is_from_marge && has_usual_axes && wanted.is_none_or(|wanted| wanted.starts_with(KSPACE)) {
        let name = name.unwrap_or_default();
        let has = |sequence: Sequence<'_>| file.find(sequence.arrays()[0].0).is_some();
        let sequence = match wanted.unwrap_or(KSPACE) {
            KSPACE if name == "RareDoubleImage" || has(Sequence::OddAndEven) => Sequence::OddAndEven,
            KSPACE | "kSpace3D_MSE" if name == "MSE" || has(Sequence::Echoes) => Sequence::Echoes,
            array => Sequence::Single(array),
        };
        return MargeFile::new(file, name)?.scan(sequence, options);
    }

    if is_from_marge {
        log::warn!("this array of a MaRGE file is read as it is, without the file's geometry and readout direction");
    }
    let arrays = file.variables.iter().filter(|variable| variable.complex_shape().is_some_and(has_plane));
    let candidates = arrays.map(|variable| (variable.name.clone(), variable.clone())).collect();
    let (_, variable) = choose(candidates, wanted.or(is_from_marge.then_some(KSPACE)))?;
    ScanFile::from_array(file.samples(&variable)?, options)
}

struct MargeFile<R> {
    file: MatFile<R>,
    sequence_name: String,
    /// Partitions, rows and columns.
    matrix: [usize; 3],
    /// The samples of a readout that is still oversampled.
    raw_columns: usize,
    /// `None` if the file does not name its axes.
    geometry: Option<MargeGeometry>,
    is_readout_reversed: bool,
}

impl<R: BufRead + Seek> MargeFile<R> {
    fn new(mut file: MatFile<R>, sequence_name: String) -> Result<Self, FormatError> {
        let shape = file.find(KSPACE).and_then(|kspace| kspace.complex_shape()?.try_into().ok());
        let matrix = match file.numbers("nPoints").as_deref() {
            Some(&[columns, rows, partitions]) => Some([partitions, rows, columns].map(|length| length as usize)),
            _ => shape,
        };
        let matrix = matrix.ok_or_else(|| unknown(&sequence_name, "it states no matrix in `nPoints`"))?;
        limits::grid(matrix)?;
        let factors = file.number("oversampling_factor").zip(file.number("decimation_factor"));
        let raw_columns = factors.map_or(0, |(up, down)| (matrix[2] as f64 * up / down) as usize).max(matrix[2]);
        let direction = file.number("rd_direction").or_else(|| file.number("rd_grad_amplitude"));
        let is_readout_reversed = direction.is_some_and(|direction| direction < 0.0);
        let field_of_view = lengths(&mut file, "fov", 10.0).map(|length| length.max(0.0));
        let offset = lengths(&mut file, "dfov", 1.0);
        let is_oblique = file.number("angle").is_some_and(|angle| angle != 0.0);
        let gradient = file.number("rd_grad_amplitude").map_or(0.0, f64::abs);
        let axes = file.numbers("axesOrientation").and_then(|orientation| MargeGeometry::axes_from(&orientation));
        let geometry =
            axes.map(|axes| MargeGeometry { axes, field_of_view, offset, is_readout_reversed, gradient, is_oblique });
        Ok(Self { file, sequence_name, matrix, raw_columns, geometry, is_readout_reversed })
    }

    fn scan(mut self, sequence: Sequence<'_>, options: &ReadOptions) -> Result<ScanFile, FormatError> {
        let mut sets = Vec::new();
        for (averaged, single_scans) in sequence.arrays() {
            let mut kspace = self.averaged(averaged, sequence == Sequence::Echoes)?;
            let estimates = self.drop_unmeasured(&mut kspace);
            match single_scans.map(|name| self.single_scans(name, &kspace)).transpose()?.flatten() {
                Some(scans) => sets.push(scans),
                None => {
                    estimates.filter(|_| sets.is_empty()).inspect(|warning| log::warn!("{warning}"));
                    sets.push(kspace);
                }
            }
        }
        // Side by side as two channels, odd and even echoes are aligned together when their scans are averaged.
        let views: Vec<_> = sets.iter().map(|set| set.view().insert_axis(Axis(2))).collect();
        let kspace = ndarray::concatenate(Axis(2), &views)
            .map_err(|_| unknown(&self.sequence_name, "its odd and even echoes have unlike numbers of scans"))?;
        drop(sets);

        let first_axis = if sequence == Sequence::Echoes { Echo } else { Average };
        let axes: [AxisName; 5] = [first_axis, Partition, Coil, Row, Column];
        // Without the number of scans, the noise readouts do not give the level of their mean.
        let scans_in_each = match first_axis {
            Average if kspace.len_of(Axis(0)) > 1 => Some(1.0),
            _ => self.file.number("nScans").filter(|&count| count >= 1.0),
        };
        let noise = scans_in_each.and_then(|_| self.noise());
        let extents = self.geometry.map_or([0.0; 3], |geometry| geometry.along_image(geometry.field_of_view));
        let options = ReadOptions { axes: axes.to_vec(), ..options.clone() };
        let mut scan = array::scan(kspace, &options, &axes, |matrix| Framing {
            spacing: [0, 1, 2].map(|axis| extents[axis] / matrix[axis] as f32),
            ..Framing::whole(matrix)
        })?;
        scan.arrangement.marge = self.geometry;
        let (geometry, is_readout_reversed) = (self.geometry, self.is_readout_reversed);
        let readout_ms = self.file.number("acqTime").filter(|&time| time > 0.0);
        let dwell_time_us = readout_ms.map(|time| (1e3 * time / self.matrix[2] as f64) as f32);
        scan.volumes = Box::new(scan.volumes.map(move |volume| {
            let mut volume = volume?;
            let sets = volume.kspace.len_of(Axis(1));
            if sets > 1 {
                volume.kspace = echoes::mean_in_phase(&volume.kspace)?;
            }
            (volume.noise, volume.readout) = (noise.clone(), Some(ReadoutAxis::Column));
            (volume.dwell_time_us, volume.is_readout_reversed) = (dwell_time_us, is_readout_reversed);
            geometry.inspect(|geometry| geometry.describe_readout(&mut volume));
            volume.noise_factor /= (sets as f32 * scans_in_each.unwrap_or(1.0) as f32).sqrt();
            Ok(volume)
        }));
        Ok(scan)
    }

    /// The readouts of an array, on its last axis, as a positive gradient and no oversampling would give them.
    fn readouts(&mut self, name: &str) -> Result<Option<ArrayD<Complex32>>, FormatError> {
        let Some(variable) = self.file.find(name).filter(|variable| variable.complex_shape().is_some()).cloned() else {
            return Ok(None);
        };
        let mut readouts = self.file.samples(&variable)?;
        let last = Axis(readouts.ndim().saturating_sub(1));
        if readouts.shape().last() == Some(&self.raw_columns) && self.raw_columns > self.matrix[2] {
            readouts = samples::decimate(&readouts, self.matrix[2])?;
        }
        if self.is_readout_reversed && readouts.ndim() > 0 {
            readouts.invert_axis(last);
        }
        Ok(Some(readouts))
    }

    /// Shaped (echoes, partitions, rows, columns), and held against `nPoints`.
    fn averaged(&mut self, name: &str, has_echoes: bool) -> Result<ArrayD<Complex32>, FormatError> {
        let kspace = self.readouts(name)?;
        let kspace = kspace.ok_or_else(|| unknown(&self.sequence_name, &format!("it has no complex `{name:.64}`")))?;
        let (shape, [partitions, rows, columns]) = (kspace.shape().to_vec(), self.matrix);
        match shape[..] {
            [a, b, _, c] if has_echoes && [a, b, c] == self.matrix => Ok(kspace.permuted_axes(&[2, 0, 1, 3][..])),
            [a, b, c] if !has_echoes && [a, b, c] == self.matrix => Ok(kspace.insert_axis(Axis(0))),
            [b, c] if !has_echoes && [1, b, c] == self.matrix => Ok(kspace.insert_axis(Axis(0)).insert_axis(Axis(0))),
            _ => Err(unknown(
                &self.sequence_name,
                &format!(
                    "`{name:.64}` is shaped {shape:?}, and `nPoints` gives {partitions} partitions of {rows}x{columns}"
                ),
            )),
        }
    }

    /// Empties the partitions that partial Fourier left out. Gives a warning if MaRGE had estimated them.
    fn drop_unmeasured(&mut self, kspace: &mut ArrayD<Complex32>) -> Option<String> {
        let partitions = self.matrix[0];
        let fraction = self.file.number("parFourierFraction").filter(|&fraction| fraction < 1.0)?;
        let past_centre = self.file.number("partialAcquisition").filter(|&count| count >= 1.0);
        let mut measured = past_centre.map_or(partitions, |count| (partitions / 2).saturating_add(count as usize));
        let is_filled_in = (past_centre.is_none() || measured < partitions)
            && samples::is_filled_in(
                samples::peak(kspace.index_axis(Axis(1), partitions - 1)),
                samples::peak(&*kspace),
            );
        if is_filled_in {
            measured = measured.min(samples::kept_by_pocs(partitions, fraction));
        }
        kspace.slice_axis_mut(Axis(1), Slice::from(measured.min(partitions)..)).fill(Complex32::ZERO);
        (is_filled_in && measured < partitions).then(|| samples::estimates_warning(measured, partitions))
    }

    /// The scans before they were averaged, shaped (scans, partitions, rows, columns), if there are several. MaRGE's own
    /// mean is blurred if the magnet drifted. It still shows whether the scans were understood.
    fn single_scans(&mut self, name: &str, mean: &ArrayD<Complex32>) -> Result<Option<ArrayD<Complex32>>, FormatError> {
        if !matches!(self.file.find(name).and_then(|variable| variable.complex_shape()), Some([(2..), _, _, _])) {
            return Ok(None);
        }
        let [partitions, rows, columns] = self.matrix;
        let fits = |scans: &ArrayD<_>| scans.shape()[1] <= partitions && scans.shape()[2..] == [rows, columns];
        let scans = self.readouts(name)?.filter(fits).map(|measured| self.on_grid(&measured)).transpose()?;
        let scans = scans.filter(|scans| has_mean(scans, mean));
        if scans.is_none() {
            log::warn!("the scans in `{name}` do not give MaRGE's own mean, so that is used, with any drift in it");
        }
        Ok(scans)
    }

    /// Adds the partitions that were not measured, and moves the image by `dfov`.
    fn on_grid(&self, measured: &ArrayD<Complex32>) -> Result<ArrayD<Complex32>, FormatError> {
        let mut shape = measured.raw_dim();
        shape[1] = self.matrix[0];
        limits::samples(&[shape[0], shape[1], shape[2], shape[3]])?;
        let mut scans = limits::collect(shape, std::iter::repeat(Complex32::ZERO))?;
        scans.slice_axis_mut(Axis(1), Slice::from(..measured.len_of(Axis(1)))).assign(measured);
        let Some(geometry) = self.geometry else { return Ok(scans) };
        let [offsets, extents] = [geometry.offset, geometry.field_of_view].map(|values| geometry.along_image(values));
        for axis in (0..3).filter(|&axis| extents[axis] > 0.0) {
            // A readout's samples lie symmetrically about zero frequency.
            let centre = (self.matrix[axis] - usize::from(axis == 2)) as f32 / 2.0;
            samples::recentre(&mut scans, axis + 1, centre, offsets[axis] / extents[axis]);
        }
        Ok(scans)
    }

    fn noise(&mut self) -> Option<Array3<Complex32>> {
        let mut scan = NoiseScan::default();
        for readout in self.readouts("data_noise").ok()??.into_dimensionality::<Ix2>().ok()?.rows() {
            scan.add(readout.insert_axis(Axis(0)), 0.0);
        }
        scan.on_grid(1, self.matrix[2], 0.0)
    }
}

/// Three lengths in millimetres, from a unit of that many. Those that the file does not state are zero.
pub(super) fn lengths(file: &mut MatFile<impl BufRead + Seek>, name: &str, millimetres: f64) -> [f32; 3] {
    let values = file.numbers(name).and_then(|values| <[f64; 3]>::try_from(values).ok());
    values.unwrap_or_default().map(|value| (value * millimetres) as f32).map(|x| if x.is_normal() { x } else { 0.0 })
}

/// Whether the plain mean of `scans` is `mean`, wherever that holds a finite sample.
fn has_mean(scans: &ArrayD<Complex32>, mean: &ArrayD<Complex32>) -> bool {
    let (mut error, mut energy) = (0.0, 0.0);
    Zip::from(scans.lanes(Axis(0))).and(mean.index_axis(Axis(0), 0)).for_each(|scans, &mean| {
        if mean.is_finite() && mean != Complex32::ZERO {
            error += f64::from((scans.sum() / scans.len() as f32 - mean).norm()).powi(2);
            energy += f64::from(mean.norm()).powi(2);
        }
    });
    error <= AGREEMENT * energy
}

fn unknown(sequence: &str, cause: &str) -> FormatError {
    let sequence = if sequence.is_empty() { "without a name".to_owned() } else { format!("`{sequence:.64}`") };
    invalid(format!(
        "MaRGE's sequence {sequence} cannot be read: {cause}. To read one of its arrays as it is, give --dataset and --axes"
    ))
}
