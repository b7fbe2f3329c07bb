//! The engine's unit of work: the k-space of one slice or slab on all its channels, and its description at load.

mod flags;
mod geometry;

use std::ops::Range;

pub use flags::{Flag, Flags};
pub(crate) use geometry::{Geometry, crop, middle, pad};
use serde::{Serialize, Serializer};

use crate::{Complex32, Matrix, Path, acquisition};

/// The most receiver channels in a frame.
pub const MAX_CHANNELS: usize = u128::BITS as usize;

/// What an engine is loaded for. Triples are in the order planes, rows, columns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameShape {
    /// Receiver channels, coils and antennas alike: from 1 to [`MAX_CHANNELS`].
    pub channels: usize,
    /// The size of k-space. More than one plane makes a 3D scan, whose planes are its partitions.
    pub encoded: [usize; 3],
    /// The block of k-space that holds the samples, if a console pads it with zeros. The network works on this block,
    /// and its image is interpolated afterwards.
    pub measured: [Range<usize>; 3],
    /// The axes along which samples are left out of that block. Any of them loads the network that fills samples in;
    /// an engine without it refers shortened scans.
    pub shortened: [bool; 3],
    /// The pixels that stay, about the centre, once oversampling is removed.
    pub kept: [usize; 3],
    /// The size to which those are interpolated. Planes are never interpolated, so their number is the kept one.
    pub delivered: [usize; 3],
}

impl FrameShape {
    /// Fully sampled frames, delivered at the size of their k-space.
    pub fn new(planes: usize, channels: usize, matrix: Matrix) -> Self {
        let encoded = [planes, matrix.rows, matrix.columns];
        let measured = encoded.map(|length| 0..length);
        Self { channels, encoded, measured, shortened: [false; 3], kept: encoded, delivered: encoded }
    }

    /// The same shape, with `measured` and `shortened` as this k-space has them. Call it on one scan of a protocol
    /// before loading. It allocates. K-space of another size, or that is empty or not finite, changes nothing.
    pub fn fitted_to(mut self, kspace: &[Complex32]) -> Self {
        if self.fault().is_none()
            && kspace.len() == self.samples()
            && let Some(found) = acquisition::block_and_gaps(&self, kspace)
        {
            (self.measured, self.shortened) = found;
        }
        self
    }

    /// The complex samples of a frame.
    pub fn samples(&self) -> usize {
        self.encoded.iter().fold(self.channels, |product, &side| product.saturating_mul(side))
    }

    /// The pixels of all its delivered planes.
    pub fn pixels(&self) -> usize {
        self.delivered.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    /// What is wrong with the shape, if anything is.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        let everywhere = |holds: &dyn Fn(usize) -> bool| (0..3).all(holds);
        let Self { encoded, measured, kept, delivered, .. } = self;
        const _: () = assert!(MAX_CHANNELS == 128 && Matrix::MAX_SIDE == 2048, "the messages below name these limits");
        let rules = [
            ((1..=MAX_CHANNELS).contains(&self.channels), "it must have from 1 to 128 channels"),
            (everywhere(&|axis| (1..=Matrix::MAX_SIDE).contains(&encoded[axis])), "each side must be from 1 to 2048"),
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

/// One slice or slab, and what the console knows about it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Centred k-space by plane, channel, row and column. A sample that was not measured is zero.
    pub kspace: &'a [Complex32],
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

/// Some of a frame's channels, with bit 0 for the first. It serializes as a list of their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ChannelSet(pub u128);

impl ChannelSet {
    /// The numbers of the channels, in order.
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        (0..MAX_CHANNELS - self.0.leading_zeros() as usize).filter(move |&channel| self.contains(channel))
    }

    /// Whether this channel is among them.
    pub fn contains(self, channel: usize) -> bool {
        channel < MAX_CHANNELS && self.0 >> channel & 1 == 1
    }

    /// How many they are.
    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }
}

impl FromIterator<usize> for ChannelSet {
    /// Numbers from [`MAX_CHANNELS`] on name no channel, and are passed over.
    fn from_iter<I: IntoIterator<Item = usize>>(channels: I) -> Self {
        Self(
            channels.into_iter().filter(|&channel| channel < MAX_CHANNELS).fold(0, |bits, channel| bits | 1 << channel),
        )
    }
}

impl Serialize for ChannelSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
