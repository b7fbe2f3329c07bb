//! Any file of k-space to the volumes of a scan.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use ndarray::{Array4, ArrayD, ArrayViewD, Axis, Zip};

use super::{
    Arrangement, AxisName, FileError, FormatError, cfl,
    error::{in_file, invalid},
    hdf5, mrd, npy,
};
use crate::{
    Complex32,
    scan::{
        Framing, Volume,
        limits::{self, MAX_COILS, MAX_SAMPLES, MAX_SLICES},
    },
};

const MATLAB_ADVICE: &str = "MATLAB files are not read: convert MaRGE's with \
    numpy.save('k.npy', scipy.io.loadmat(FILE)['kSpace3D']), and pass --axes partition,row,column";

/// A scan that has been read and checked against the limits.
pub struct ScanFile {
    /// How its images are arranged.
    pub layout: Arrangement,
    /// Its slices or slabs.
    pub volumes: Box<dyn Iterator<Item = Volume>>,
}

impl ScanFile {
    /// Reads a NumPy, BART, ISMRMRD, fastMRI or M4Raw file. `axes` names those of a bare array, and may be empty.
    pub fn open(path: &Path, axes: &[AxisName]) -> Result<Self, FileError> {
        let scan = match cfl::Pair::for_input(path) {
            Some(pair) => pair.read(axes)?,
            None => in_file(path, || Self::by_signature(path, axes))?,
        };
        in_file(path, || Ok(limits::check("pixels", scan.layout.pixels(), MAX_SAMPLES)?))?;
        Ok(scan)
    }

    /// The files that [`ScanFile::open`] reads for this path.
    pub fn sources(path: &Path) -> Vec<PathBuf> {
        cfl::Pair::for_input(path).map_or_else(|| vec![path.to_owned()], cfl::Pair::into_paths)
    }

    fn by_signature(path: &Path, axes: &[AxisName]) -> Result<Self, FormatError> {
        let mut signature = Vec::new();
        File::open(path)?.take(5).read_to_end(&mut signature)?;
        match &signature[..] {
            b"\x93NUMP" => Self::from_array(npy::read_complex(path)?, axes),
            b"\x89HDF\r" if axes.is_empty() => hdf5::read(path),
            b"\x89HDF\r" => Err(invalid("--axes is for bare arrays, and an HDF5 file states its own")),
            b"MATLA" => Err(invalid(MATLAB_ADVICE)),
            b"yardl" => Err(invalid(mrd::VERSION_2_ADVICE)),
            _ => Err(invalid("not a NumPy .npy, BART .cfl or HDF5 file; an MRD stream goes to `serve --stdio`")),
        }
    }

    pub(super) fn from_array(array: ArrayD<Complex32>, axes: &[AxisName]) -> Result<Self, FormatError> {
        Self::from_framed_array(array, axes, Framing::whole)
    }

    pub(super) fn from_framed_array(
        mut array: ArrayD<Complex32>,
        axes: &[AxisName],
        framing: impl FnOnce([usize; 3]) -> Framing,
    ) -> Result<Self, FormatError> {
        let axes = name_axes(array.shape(), axes)?;
        let order = AxisName::ALL.map(|name| {
            axes.iter().position(|&axis| axis == name).unwrap_or_else(|| {
                array.insert_axis_inplace(Axis(array.ndim()));
                array.ndim() - 1
            })
        });
        let array = array.permuted_axes(&order[..]);
        let &[repetitions, echoes, slices, _, partitions, coils, rows, columns] = array.shape() else {
            unreachable!("each name has one axis")
        };
        let volumes = repetitions * echoes * slices;
        limits::grid([partitions, rows, columns])?;
        limits::check("coils", coils, MAX_COILS)?;
        limits::check("slices", volumes * partitions, MAX_SLICES)?;

        let framing = framing([partitions, rows, columns]);
        let volume = move |index: usize| {
            let indices = [index / (echoes * slices), index / slices % echoes, index % slices];
            let repeats = indices.into_iter().fold(array.view(), |view, index| view.index_axis_move(Axis(0), index));
            Volume::new(average(repeats), framing)
        };
        let layout = Arrangement { counts: [repetitions, echoes, slices], framing, axes, places: Vec::new() };
        Ok(Self { layout, volumes: Box::new((0..volumes).map(volume)) })
    }
}

fn name_axes(shape: &[usize], given: &[AxisName]) -> Result<Vec<AxisName>, FormatError> {
    use AxisName::{Column, Row, Slice};
    let axes = match (shape.len(), given) {
        (2, []) => &[Row, Column],
        (3, []) => &[Slice, Row, Column][..],
        _ => given,
    };
    let count = |name| axes.iter().filter(|&&axis| axis == name).count();
    if axes.len() != shape.len() || count(Row) * count(Column) == 0 || axes.iter().any(|&name| count(name) > 1) {
        return Err(invalid(format!(
            "name each axis of this array, shaped {shape:?}, once with --axes, row and column among them: \
             for example --axes slice,coil,row,column"
        )));
    }
    Ok(axes.to_vec())
}

/// The mean along the first axis. A zero stands for a sample that this repeat did not acquire.
fn average(repeats: ArrayViewD<'_, Complex32>) -> Array4<Complex32> {
    let mut mean = repeats.index_axis(Axis(0), 0).as_standard_layout().into_owned();
    if repeats.len_of(Axis(0)) > 1 {
        Zip::from(&mut mean).and(repeats.lanes(Axis(0))).for_each(|mean, samples| {
            *mean = samples.sum() / samples.iter().filter(|&&sample| sample != Complex32::ZERO).count().max(1) as f32;
        });
    }
    mean.into_dimensionality().expect("four axes are left")
}
