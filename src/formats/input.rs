//! Any file of k-space to the volumes of a scan.

use std::{
    fs::File,
    io::BufReader,
    mem,
    path::{Path, PathBuf},
    str::FromStr,
};

use ndarray::{Array2, ArrayD};

use super::{
    Arrangement, AxisName, FileError, FormatError, PatientPosition, array, cfl,
    container::Container,
    error::{in_file, invalid},
    hdf5, marge, mrd, npy, npz,
};
use crate::{
    Complex32, ReadoutAxis, Trajectory,
    scan::{
        Framing, Reconstructor, ScanError, Slice, Volume,
        limits::{self, MAX_SAMPLES},
    },
};

/// What a file may not say about itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The axes of a bare array. If there are none, two are (row, column) and three are (slice, row, column).
    pub axes: Vec<AxisName>,
    /// The array, variable or group to read, in a file that holds several.
    pub dataset: Option<String>,
    /// The extent of the images of a bare array.
    pub field_of_view: Option<FieldOfView>,
    /// Which samples of a bare array were measured, shaped `([partition,] row, column)`.
    /// See [`Frame::mask`](crate::Frame::mask).
    pub mask: Option<ArrayD<bool>>,
    /// The axis of a bare array's readout.
    pub readout: Option<ReadoutAxis>,
    /// Where the samples lie, if not on the grid: those of a bare array, whose rows are then the readouts, or those of
    /// readouts that carry no trajectory.
    pub trajectory: Option<Trajectory>,
    /// Lines about the centre that were measured apart from a bare array, with its axes. They may have fewer partitions,
    /// rows and columns, and one repetition, echo and average. See [`Frame::calibration`](crate::Frame::calibration).
    pub calibration: Option<ArrayD<Complex32>>,
    /// How the patient lay in a MaRGE scan, which does not say so itself. Without it, the images have no directions.
    pub patient_position: Option<PatientPosition>,
}

impl ReadOptions {
    /// Readouts come with a header, which these options must not contradict.
    pub(super) fn check_unused(&self) -> Result<(), FormatError> {
        if self.axes.is_empty()
            && self.field_of_view.is_none()
            && self.mask.is_none()
            && self.readout.is_none()
            && self.calibration.is_none()
        {
            return Ok(());
        }
        Err(invalid(
            "--mask, --readout, --calibration, --axes and --field-of-view are for bare arrays, and this file holds readouts with a header",
        ))
    }
}

/// The extent of the images, in millimetres.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FieldOfView {
    /// From the first row to past the last.
    pub height: f32,
    /// From the first column to past the last.
    pub width: f32,
    /// Through all slices and partitions.
    pub depth: Option<f32>,
}

impl FromStr for FieldOfView {
    type Err = &'static str;

    /// Reads `HEIGHTxWIDTH` or `HEIGHTxWIDTHxDEPTH`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let length = |text: &str| text.trim().parse().ok().filter(|length: &f32| length.is_normal() && *length > 0.0);
        match text.split(['x', 'X']).map(length).collect::<Option<Vec<_>>>().as_deref() {
            Some(&[height, width]) => Ok(Self { height, width, depth: None }),
            Some(&[height, width, depth]) => Ok(Self { height, width, depth: Some(depth) }),
            _ => Err("expected HEIGHTxWIDTH or HEIGHTxWIDTHxDEPTH in millimetres, such as 240x200x100"),
        }
    }
}

/// A scan that has been read and checked against the limits.
#[non_exhaustive]
pub struct ScanFile {
    /// How its images are arranged.
    pub arrangement: Arrangement,
    /// Its slices or slabs. Each is made when it is asked for, which fails only if memory is short.
    pub volumes: Box<dyn Iterator<Item = Result<Volume, ScanError>> + Send>,
}

/// All planes of a scan, in the order of its [`Arrangement`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reconstruction {
    /// The pixels of one image after another.
    pub images: Vec<f32>,
    /// The same of the uncertainty maps, or none if they were not asked for.
    pub maps: Vec<f32>,
    /// The same of the complex images.
    pub complex: Vec<Complex32>,
    /// The same of the plain inverse FFT.
    pub plain: Vec<f32>,
    /// The verdict and the time of each plane. Its pixels have moved to the fields above.
    pub slices: Vec<Slice>,
    /// The receiver channels of the scan, used or not.
    pub channels: usize,
}

impl ScanFile {
    /// Reads a file in any of the formats that `recon` takes. `axes` names those of a bare array, and may be empty.
    pub fn open(path: &Path, axes: &[AxisName]) -> Result<Self, FileError> {
        Self::open_with(path, &ReadOptions { axes: axes.to_vec(), ..ReadOptions::default() })
    }

    /// As [`ScanFile::open`], with every option.
    pub fn open_with(path: &Path, options: &ReadOptions) -> Result<Self, FileError> {
        let mut scan = match cfl::Pair::for_input(path) {
            Some(pair) => pair.read(options)?,
            None => in_file(path, || Self::by_signature(path, options))?,
        };
        in_file(path, || Ok(limits::check("pixels", scan.arrangement.pixels(), MAX_SAMPLES)?))?;
        if let Some(patient) = options.patient_position {
            in_file(path, || scan.arrangement.set_patient_position(patient))?;
        }
        Ok(scan)
    }

    /// Takes centred k-space that is already in memory, with any strides. [`Arrangement::arrange`] gives its images
    /// the same axes.
    pub fn from_array(kspace: ArrayD<Complex32>, options: &ReadOptions) -> Result<Self, FormatError> {
        array::scan(kspace, options, &[], Framing::whole)
    }

    /// Reconstructs every volume, and calls `progress` after each plane.
    pub fn reconstruct(
        self,
        reconstructor: &Reconstructor,
        mut progress: impl FnMut(),
    ) -> Result<Reconstruction, ScanError> {
        let Self { arrangement, volumes } = self;
        let (pixels, slices) = (arrangement.pixels(), limits::room(arrangement.slices())?);
        let mut all = Reconstruction { images: limits::room(pixels)?, slices, ..Reconstruction::default() };
        for volume in volumes {
            let volume = volume?;
            all.channels = all.channels.max(volume.kspace.dim().1);
            for slice in reconstructor.slices(volume)? {
                let mut slice = slice?;
                append(&mut all.images, Some(mem::take(&mut slice.image)), pixels)?;
                append(&mut all.maps, slice.uncertainty.take(), pixels)?;
                append(&mut all.complex, slice.complex.take(), pixels)?;
                append(&mut all.plain, slice.plain.take(), pixels)?;
                all.slices.push(slice);
                progress();
            }
        }
        Ok(all)
    }

    /// The files that [`ScanFile::open`] reads for this path.
    pub fn sources(path: &Path) -> Vec<PathBuf> {
        cfl::Pair::for_input(path).map_or_else(|| vec![path.to_owned()], cfl::Pair::into_paths)
    }

    fn by_signature(path: &Path, options: &ReadOptions) -> Result<Self, FormatError> {
        let container = Container::of(path)?.ok_or_else(|| {
            invalid("not a NumPy .npy or .npz, MATLAB .mat, BART .cfl or HDF5 file, nor an MRD stream")
        })?;
        let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
        match container {
            Container::Npy => Self::from_array(npy::read_complex(path)?, options),
            Container::Npz => Self::from_array(npz::read(reader, options.dataset.as_deref())?, options),
            Container::Matlab => marge::read(reader, options),
            Container::Hdf5 | Container::MatlabHdf5 => hdf5::read(path, container == Container::MatlabHdf5, options),
            Container::MrdStream1 | Container::MrdStream2 => {
                options.check_unused().and_then(|()| mrd::read(&mut reader, options.trajectory.as_ref()))
            }
        }
    }
}

/// Adds a plane, if there is one, to those before it. The first makes room for all `pixels` of the scan.
fn append<T>(planes: &mut Vec<T>, plane: Option<Array2<T>>, pixels: usize) -> Result<(), ScanError> {
    let Some(plane) = plane else { return Ok(()) };
    limits::grow(planes, pixels - planes.len())?;
    planes.extend(plane.into_raw_vec_and_offset().0);
    Ok(())
}
