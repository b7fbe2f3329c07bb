//! A map of the magnet's field, and where it has moved each pixel.

use crate::{FrameShape, ReadoutAxis, numeric::fourier::Sides};

/// An oversampled readout keeps this many pixels beyond the last that is read, since a cut line rings near its ends. The
/// margin also grows in steps of this, so that similar maps need the same engine.
const GUARD: usize = 4;

/// How far the magnet is off at each delivered pixel. An engine that has one delivers the true shape and brightness.
///
/// Tissue at +f hertz lies f x dwell time x samples of a readout further along the readout in the uncorrected image,
/// counted in pixels before any interpolation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FieldMap<'a> {
    /// At the true places, by delivered plane, row and column. Values in the air may be wild, but must be finite.
    pub hertz: &'a [f32],
    /// The time from one sample of k-space to the next along the readout, in microseconds.
    pub dwell_time_us: f32,
    /// The axis of the readout.
    pub readout: ReadoutAxis,
}

/// Why a field map cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldMapError {
    /// It does not have one value for each delivered pixel.
    #[error("the field map has {found} values, but the images have {expected} pixels")]
    Size {
        /// The pixels of a frame.
        expected: usize,
        /// The values of the map.
        found: usize,
    },
    /// A value is NaN or infinite. This is the index of the first.
    #[error("value {0} of the field map is NaN or infinite")]
    NotFinite(usize),
    /// The dwell time is missing or out of range.
    #[error("a field map needs a dwell time that is finite and above zero")]
    DwellTime,
    /// The samples follow a trajectory, along which an uneven field blurs tissue and does not only move it.
    #[error("a field map cannot straighten a scan whose samples follow a trajectory off the grid")]
    OffGrid,
    /// It was to replace another, for which the engine reserved too little.
    #[error(
        "the engine was not loaded with a field map that has this readout and reaches as far into its oversampling"
    )]
    Reach,
}

impl<'a> FieldMap<'a> {
    /// A map for frames whose readouts are rows, as raw scans have them.
    pub fn new(hertz: &'a [f32], dwell_time_us: f32) -> Self {
        Self { hertz, dwell_time_us, readout: ReadoutAxis::Column }
    }

    /// The frames that the engine works on before it straightens them. Along the readout they are not interpolated, and
    /// keep as much of any oversampling as tissue may have moved into.
    pub(crate) fn bent_shape(&self, shape: &FrameShape) -> Result<FrameShape, FieldMapError> {
        if shape.trajectory.is_some() {
            return Err(FieldMapError::OffGrid);
        }
        if self.hertz.len() != shape.pixels() {
            return Err(FieldMapError::Size { expected: shape.pixels(), found: self.hertz.len() });
        }
        self.hertz
            .iter()
            .position(|hertz| !hertz.is_finite())
            .map_or(Ok(()), |at| Err(FieldMapError::NotFinite(at)))?;
        if !(self.dwell_time_us.is_finite() && self.dwell_time_us > 0.0) {
            return Err(FieldMapError::DwellTime);
        }
        let (lines, mut bent) = (Lines::of(shape.delivered, self.readout), shape.clone());
        let (encoded, kept) = (shape.encoded[lines.axis], shape.kept[lines.axis]);
        let measured = self.offsets(shape).map(f32::abs).filter(|&offset| offset <= encoded as f32 / 2.0);
        let beyond = (measured.fold(0.0, f32::max) - kept as f32 / 2.0).ceil() as usize;
        let length = encoded.min(kept + 2 * (beyond + GUARD).next_multiple_of(GUARD));
        (bent.kept[lines.axis], bent.delivered[lines.axis]) = (length, length);
        Ok(bent)
    }

    /// How far from the middle of the bent image each pixel is found, line by line.
    pub(super) fn offsets(&self, shape: &FrameShape) -> impl Iterator<Item = f32> {
        let lines = Lines::of(shape.delivered, self.readout);
        let pixels_per_hertz = self.dwell_time_us * 1e-6 * shape.encoded[lines.axis] as f32;
        let (step, middle) = (shape.kept[lines.axis] as f32 / lines.length as f32, (lines.length / 2) as f32);
        self.hertz.chunks_exact(lines.pixels()).flat_map(move |plane| {
            (0..lines.count)
                .flat_map(move |line| lines.read(plane, line).zip(0_u16..))
                .map(move |(hertz, index)| (f32::from(index) - middle) * step + hertz * pixels_per_hertz)
        })
    }
}

/// A plane, taken as lines along the readout.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Lines {
    /// That of the readout: 1 or 2.
    pub axis: usize,
    pub count: usize,
    pub length: usize,
}

impl Lines {
    pub fn of(sides: Sides, readout: ReadoutAxis) -> Self {
        let axis = readout.index();
        Self { axis, count: sides[3 - axis], length: sides[axis] }
    }

    pub fn pixels(self) -> usize {
        self.count * self.length
    }

    /// Where a line starts in its plane, and the distance between its pixels.
    fn start_and_stride(self, line: usize) -> (usize, usize) {
        if self.axis == 2 { (line * self.length, 1) } else { (line, self.count) }
    }

    #[inline(always)]
    pub fn read<T>(self, plane: &[T], line: usize) -> impl Iterator<Item = &T> {
        let (start, stride) = self.start_and_stride(line);
        (0..self.length).map(move |index| &plane[start + index * stride])
    }

    #[inline(always)]
    pub fn write<T>(self, plane: &mut [T], line: usize) -> impl Iterator<Item = &mut T> {
        let (start, stride) = self.start_and_stride(line);
        plane[start..].iter_mut().step_by(stride).take(self.length)
    }
}
