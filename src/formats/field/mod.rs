//! A magnet's field as a file gives it, and its values on the voxels of a scan.

mod file;
mod grid;
mod picture;
mod polynomial;
mod stream;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
    sync::Arc,
};

pub use file::FieldFile;
use flate2::bufread::GzDecoder;
use grid::{Grid, Lattice};
use ndarray::{ArrayD, ArrayRef, Dimension, IntoDimension};
use polynomial::Polynomial;
pub(super) use stream::StreamField;

use super::{
    Arrangement, AxisName, FileError, FormatError, ScanFile,
    arrangement::Pose,
    error::{in_file, invalid},
    marge::{HERTZ_PER_TESLA, MargeGeometry},
    npy,
};
use crate::scan::{Framing, ScanError, Volume, limits};

const MAX_TEXT_BYTES: usize = 1 << 20;
/// So far off that no readout holds it, which leaves the pixel black.
const UNKNOWN_HERTZ: f32 = 1e30;

/// How far a magnet is off, for straightening its scans. A clone shares the values.
#[derive(Clone, Debug)]
pub struct Field {
    source: Arc<Source>,
    /// The time from one sample of a readout to the next, in microseconds. `None` takes what each scan states.
    pub dwell_time_us: Option<f32>,
}

#[derive(Debug)]
enum Source {
    Array(ArrayD<f32>),
    Grid(Grid),
    Polynomial(Polynomial),
}

/// Where one volume lies in its scan, and in the patient if that is known.
#[derive(Clone, Copy)]
struct Site<'a> {
    arrangement: &'a Arrangement,
    volume: usize,
    pose: Option<Pose>,
}

impl Field {
    /// Reads a `.npy` or a NIfTI-1 file in hertz, or MaRGE's polynomial in tesla and metres.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut reader = in_file(path, || Ok(BufReader::new(File::open(path)?)))?;
        if in_file(path, || Ok(reader.fill_buf()?.starts_with(b"\x93NUMPY")))? {
            let hertz = npy::read_real(path)?;
            return in_file(path, || Self::from_array(hertz));
        }
        in_file(path, || {
            let grid = match reader.fill_buf()? {
                [0x1f, 0x8b, ..] => Grid::read(GzDecoder::new(reader))?,
                [0x5c, 1, 0, 0, ..] | [0, 0, 1, 0x5c, ..] => Grid::read(reader)?,
                _ => return Self::from_text(reader),
            };
            check_finite(&grid.hertz).map(|()| Self::of(Source::Grid(grid)))
        })
    }

    /// Takes hertz at the true places, shaped like the scan's images. Echoes and repetitions may share one map.
    pub fn from_array(hertz: ArrayD<f32>) -> Result<Self, FormatError> {
        check_finite(&hertz).map(|()| Self::of(Source::Array(hertz)))
    }

    /// Reads the polynomial that MaRGE's SPDS sequence writes. It is parsed as arithmetic, and never run.
    pub fn from_polynomial(text: &str) -> Result<Self, FormatError> {
        Polynomial::parse(text).map(Source::Polynomial).map(Self::of)
    }

    fn from_text(reader: impl Read) -> Result<Self, FormatError> {
        let mut bytes = Vec::new();
        reader.take(MAX_TEXT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let text = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0'));
        let text =
            text.ok_or_else(|| invalid("a field map must be a .npy, a NIfTI-1 file or the text of a polynomial"))?;
        limits::check("bytes of a polynomial", text.len(), MAX_TEXT_BYTES)?;
        Self::from_polynomial(text)
    }

    fn of(source: Source) -> Self {
        Self { source: Arc::new(source), dwell_time_us: None }
    }

    /// Whether it finds its values by where a volume lies, and not by its number.
    fn has_geometry(&self) -> bool {
        matches!(*self.source, Source::Polynomial(_) | Source::Grid(Grid { lattice: Some(_), .. }))
    }

    /// Gives a volume its field map.
    fn attach(&self, volume: &mut Volume, site: Site<'_>) -> Result<(), ScanError> {
        let Site { arrangement, .. } = site;
        let by_number = |hertz: &ArrayRef<f32, _>, axes| arrangement.volume_in(hertz, axes, site.volume);
        let hertz = match &*self.source {
            Source::Array(hertz) => by_number(hertz, &arrangement.axes)?,
            Source::Polynomial(polynomial) => in_magnet(polynomial, arrangement.marge, &volume.framing)?,
            Source::Grid(grid) => match grid.lattice.zip(pose_for_maps(site)?) {
                Some((lattice, pose)) => resampled(grid, &lattice, &pose, &volume.framing)?,
                None => {
                    let ([_, _, slices], [planes, ..]) = (arrangement.counts, volume.framing.delivered);
                    let (depth, rows, columns) = grid.hertz.dim();
                    let shape = if depth == slices * planes { [slices, planes] } else { [1, depth] };
                    let stack = grid.hertz.view().into_shape_with_order(&[shape[0], shape[1], rows, columns][..]);
                    by_number(&stack.expect("the layout is standard"), &AxisName::OF_IMAGES[2..])?
                }
            },
        };
        (volume.field_hertz, volume.dwell_time_us) = (Some(hertz), self.dwell_time_us.or(volume.dwell_time_us));
        Ok(())
    }
}

impl ScanFile {
    /// Has each volume straightened. A field that does not fit the scan makes its volumes errors.
    pub fn with_field(self, field: Field) -> Self {
        let (arrangement, is_placed) = (self.arrangement.clone(), self.arrangement.poses().is_some());
        let volumes = self.volumes.enumerate().map(move |(number, volume)| {
            let (mut volume, place) = (volume?, arrangement.places.get(number).filter(|_| is_placed));
            field.attach(
                &mut volume,
                Site { arrangement: &arrangement, volume: number, pose: place.map(|place| place.1) },
            )?;
            Ok(volume)
        });
        Self { volumes: Box::new(volumes), ..self }
    }
}

fn check_finite<D: Dimension>(hertz: &ArrayRef<f32, D>) -> Result<(), FormatError> {
    // Iterating with indices is many times slower, so it waits for a map that is known to be bad.
    if hertz.fold(true, |all, hertz| all & hertz.is_finite()) {
        return Ok(());
    }
    let first = hertz.indexed_iter().find(|(_, hertz)| !hertz.is_finite());
    let at = first.map(|(at, _)| at.into_dimension().as_array_view().to_vec()).unwrap_or_default();
    Err(invalid(format!("the field map is NaN or infinite at {at:?}")))
}

/// A map belongs to the magnet, so for MaRGE it lies the same way however the patient does.
fn pose_for_maps(Site { arrangement, pose, .. }: Site<'_>) -> Result<Option<Pose>, ScanError> {
    match arrangement.marge {
        Some(geometry) if geometry.is_oblique => Err(oblique()),
        Some(geometry) => Ok(arrangement.has_voxel_size().then(|| geometry.pose(MargeGeometry::POSITION_OF_MAPS))),
        None => Ok(pose),
    }
}

fn oblique() -> ScanError {
    ScanError::Inconsistent("`angle` turns this scan in the magnet, so its field map must be a .npy of its own".into())
}

fn resampled(grid: &Grid, lattice: &Lattice, pose: &Pose, framing: &Framing) -> Result<Vec<f32>, ScanError> {
    let first = Pose { position: pose.moved(framing.plane_offset(0)), ..*pose }.corner(framing);
    let directions = [pose.normal, pose.phase, pose.read];
    let voxels =
        Lattice { first, steps: [0, 1, 2].map(|axis| directions[axis].map(|part| part * framing.spacing[axis])) };
    let (mut hertz, indices) =
        (limits::room(limits::samples(&framing.delivered)?)?, ndarray::indices(framing.delivered));
    let value = |index: (usize, usize, usize)| grid.at(lattice.index(voxels.position(index.into())));
    hertz.extend(indices.into_iter().map(|index| value(index).unwrap_or(UNKNOWN_HERTZ)));
    match hertz.iter().filter(|&&hertz| hertz == UNKNOWN_HERTZ).count() {
        0 => {}
        all if all == hertz.len() => {
            return Err(ScanError::Inconsistent("by its orientation, the field map lies outside the scan".into()));
        }
        some => log::warn!("the field map does not reach {some} of {} pixels, which stay black", hertz.len()),
    }
    Ok(hertz)
}

/// MaRGE takes the field of a voxel at minus its place in the magnet.
fn in_magnet(tesla: &Polynomial, geometry: Option<MargeGeometry>, framing: &Framing) -> Result<Vec<f32>, ScanError> {
    let geometry = geometry.filter(|_| framing.spacing.iter().all(|&size| size > 0.0)).ok_or_else(|| {
        ScanError::Inconsistent("a polynomial needs a MaRGE scan that states its axes and its field of view".into())
    })?;
    if geometry.is_oblique {
        return Err(oblique());
    }
    let (offsets, [planes, rows, columns]) = (geometry.along_image(geometry.offset), framing.delivered);
    let metres = |axis: usize, index: usize| {
        let from_middle = (index as f64 - (framing.delivered[axis] / 2) as f64) * f64::from(framing.spacing[axis]);
        -1e-3 * (from_middle + f64::from(offsets[axis]))
    };
    let mut hertz = limits::room(limits::samples(&framing.delivered)?)?;
    for (plane, row) in ndarray::indices((planes, rows)) {
        let line = tesla.along(geometry.axes[2], geometry.along_magnet([metres(0, plane), metres(1, row), 0.0]));
        let value = |column| ((HERTZ_PER_TESLA * line(metres(2, column))) as f32).clamp(f32::MIN, f32::MAX);
        hertz.extend((0..columns).map(value));
    }
    Ok(hertz)
}
