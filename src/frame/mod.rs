//! The engine's unit of work: the k-space of one slice or slab on all its channels, and its description at load.

mod channels;
mod error;
mod flags;
mod geometry;
mod path;
mod stopwatch;
mod trajectory;

use std::{ops::Range, str::FromStr};

pub use channels::{ChannelSet, Channels, MAX_CHANNELS};
pub use error::SliceError;
pub use flags::{FaultScores, Flag, Flags};
pub(crate) use geometry::{Geometry, crop, middle, pad};
pub use path::Path;
pub(crate) use stopwatch::Stopwatch;
pub use trajectory::{Trajectory, TrajectoryError};

use crate::{Complex32, Matrix};

/// What an engine is loaded for. Triples are in the order planes, rows, columns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameShape {
    /// Receiver channels, coils and antennas alike: from 1 to [`MAX_CHANNELS`].
    pub channels: usize,
    /// The size of k-space. More than one plane makes a 3D scan, whose planes are its partitions.
    pub encoded: [usize; 3],
    /// The block of k-space that holds the samples, if a console pads it with zeros. The network works on this block,
    /// and its image is interpolated afterwards. A frame with a sample outside it is referred.
    pub measured: [Range<usize>; 3],
    /// The axes along which samples are left out of that block. Any of them loads the network that fills samples in;
    /// an engine without it refers shortened scans.
    pub shortened: [bool; 3],
    /// The pixels that stay, about the centre, once oversampling is removed.
    pub kept: [usize; 3],
    /// The size to which those are interpolated. Planes are never interpolated, so their number is the kept one.
    pub delivered: [usize; 3],
    /// Where the samples lie, if not on the grid. `encoded` is then its matrix, and `measured` and `shortened` are not read.
    pub trajectory: Option<Trajectory>,
}

impl FrameShape {
    /// Fully sampled frames, delivered at the size of their k-space.
    pub fn new(planes: usize, channels: usize, matrix: Matrix) -> Self {
        let encoded = [planes, matrix.rows, matrix.columns];
        let measured = encoded.map(|length| 0..length);
        Self { channels, encoded, measured, shortened: [false; 3], kept: encoded, delivered: encoded, trajectory: None }
    }

    /// Frames whose samples follow a trajectory, by channel, readout and sample.
    pub fn along(trajectory: Trajectory, channels: usize) -> Self {
        let [planes, rows, columns] = trajectory.matrix();
        Self { trajectory: Some(trajectory), ..Self::new(planes, channels, Matrix::new(rows, columns)) }
    }

    /// How the samples of one channel lie in a frame. Off the grid they are one plane, with a row for each readout.
    pub(crate) fn layout(&self) -> [usize; 3] {
        self.trajectory.as_ref().map_or(self.encoded, |trajectory| [1, trajectory.readouts(), trajectory.samples()])
    }

    /// Whether the engine needs the network that fills samples in.
    pub(crate) fn has_gaps(&self) -> bool {
        self.shortened.contains(&true) || self.trajectory.is_some()
    }

    /// The complex samples of a frame.
    pub fn samples(&self) -> usize {
        self.layout().iter().fold(self.channels, |product, &side| product.saturating_mul(side))
    }

    /// The pixels of all its delivered planes.
    pub fn pixels(&self) -> usize {
        self.delivered.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    /// The first rule that the shape breaks, if it breaks any.
    pub(crate) fn broken_rule(&self) -> Option<&'static str> {
        let everywhere = |holds: &dyn Fn(usize) -> bool| (0..3).all(holds);
        let Self { encoded, measured, kept, delivered, .. } = self;
        const _: () = assert!(MAX_CHANNELS == 128 && Matrix::MAX_SIDE == 2048, "the messages below name these limits");
        let rules = [
            ((1..=MAX_CHANNELS).contains(&self.channels), "it must have from 1 to 128 channels"),
            (everywhere(&|axis| (1..=Matrix::MAX_SIDE).contains(&encoded[axis])), "each side must be from 1 to 2048"),
            (
                self.trajectory.as_ref().is_none_or(|trajectory| trajectory.matrix() == *encoded),
                "k-space must have the size of the trajectory's matrix",
            ),
            (
                everywhere(&|axis| !measured[axis].is_empty() && measured[axis].end <= encoded[axis]),
                "the measured block must lie inside k-space",
            ),
            (
                everywhere(&|axis| (1..=encoded[axis]).contains(&kept[axis])),
                "the kept pixels must lie inside the image",
            ),
            (
                delivered[0] == kept[0]
                    && everywhere(&|axis| (kept[axis]..=Matrix::MAX_SIDE).contains(&delivered[axis])),
                "it must deliver the kept planes, with the kept rows and columns or up to 2048",
            ),
        ];
        rules.into_iter().find_map(|(holds, rule)| (!holds).then_some(rule))
    }
}

/// The axis of k-space along which the samples of one readout follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadoutAxis {
    /// The row counts the samples, so each readout is a column.
    Row,
    /// The column counts the samples, so each readout is a row. Raw scans are stored like this.
    Column,
}

impl ReadoutAxis {
    /// Its place among planes, rows and columns.
    pub(crate) const fn index(self) -> usize {
        match self {
            Self::Row => 1,
            Self::Column => 2,
        }
    }
}

impl FromStr for ReadoutAxis {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "row" => Ok(Self::Row),
            "column" => Ok(Self::Column),
            _ => Err("expected row or column"),
        }
    }
}

/// One slice or slab, and what the console knows about it. What is declared stands, and the rest is found from the data.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Centred k-space by plane, channel, row and column. A sample that was not measured is zero. Off the grid it
    /// goes by channel, readout and sample, and here and below a readout counts as a row.
    pub kspace: &'a [Complex32],
    /// Which samples were measured, by plane, row and column. The others are ignored, whatever they hold. A zero counts
    /// as measured, unless its whole row or column is empty. `None` takes the lines that hold something.
    pub mask: Option<&'a [bool]>,
    /// Lines about the centre that were measured apart, to show the coils' sensitivities. They lie as in `kspace`, among
    /// zeros. Without them, a scan of several coils with gaps must have a measured centre of its own.
    pub calibration: &'a [Complex32],
    /// The axis of the readout. `None` takes the one along which the noise varies more.
    pub readout: Option<ReadoutAxis>,
    /// Readouts of noise alone by readout, channel and column, with the deviation that the noise has in `kspace`.
    /// There may be none.
    pub noise: &'a [Complex32],
    /// Replaces [`Settings::noise_sd`](crate::Settings::noise_sd) and the level of `noise`.
    pub noise_sd: Option<f32>,
    /// The console's images are the forward FFT of its k-space, with a negative exponent.
    pub forward_fft: bool,
    /// The channels that hear only interference. `None` finds them from the data.
    pub antennas: Option<ChannelSet>,
    /// Replaces [`Settings::force`](crate::Settings::force).
    pub force: Option<Path>,
    /// Faults that the console knows of and that k-space does not show. Every verdict carries them.
    pub faults: Flags,
    /// This is one partition of a 3D scan that was taken for a stack of slices, and so no image of anything.
    pub(crate) is_unnamed_partition: bool,
}

impl<'a> Frame<'a> {
    /// A frame of which nothing is known but its k-space.
    pub fn new(kspace: &'a [Complex32]) -> Self {
        let (noise, faults) = (&[], Flags::default());
        Self {
            kspace,
            mask: None,
            calibration: &[],
            readout: None,
            noise,
            noise_sd: None,
            forward_fft: false,
            antennas: None,
            force: None,
            faults,
            is_unnamed_partition: false,
        }
    }
}

/// What a frame can give beside its magnitude images. Each buffer has their size.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Extras<'a> {
    /// As [`SliceOptions::uncertainty`](crate::SliceOptions::uncertainty).
    pub uncertainty: Option<&'a mut [f32]>,
    /// The delivered images with their phase. With several coils it is the phase that the first one sees, and a network
    /// that gives only a magnitude gets that of the inverse FFT.
    pub complex: Option<&'a mut [Complex32]>,
    /// The images that the frame would have got if every plane had been referred.
    pub plain: Option<&'a mut [f32]>,
}
