//! Sets of a frame's channels, and the role that each was given.

use serde::{Serialize, Serializer};

/// The most receiver channels in a frame.
pub const MAX_CHANNELS: usize = u128::BITS as usize;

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

/// What was done with the channels of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Channels {
    /// The channels that make the image. One that is all zero is neither a coil nor an antenna.
    pub coils: ChannelSet,
    /// The channels that hear only interference. What they predict was subtracted from the coils, on both paths.
    pub antennas: ChannelSet,
    /// How much that lowered the noise, in decibels.
    pub antenna_gain_db: f32,
}
