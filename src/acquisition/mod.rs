//! What the measured data say before any network runs: how k-space was sampled, and the noise in each pixel.

pub(crate) mod channels;
mod cut_echo;
mod noise;
mod pattern;
mod sampling;

use std::ops::Range;

pub(crate) use cut_echo::is_echo_cut;
pub(crate) use noise::{Corners, NoiseMap, NoiseMeter, Whitening};
pub(crate) use pattern::{Coverage, Pattern};
pub(crate) use sampling::{EMPTY_POWER, Sampling};

use crate::{
    Complex32, FrameShape,
    numeric::{lanes, memory::Memory},
};

/// On a shorter side, statistics along a line mean nothing, and no fault is flagged.
pub(crate) const SHORTEST_SIDE: usize = 8;

/// The measured block of a frame's k-space, and the axes along which samples are missing from it.
pub(crate) fn block_and_gaps(shape: &FrameShape, kspace: &[Complex32]) -> Option<([Range<usize>; 3], [bool; 3])> {
    let (peak, pixels) = (lanes::peak(kspace), shape.encoded[1] * shape.encoded[2]);
    let mut memory = Memory::reserving();
    let mut sampling = Sampling::new(shape.encoded, &mut memory);
    memory.finish().ok().filter(|_| peak.is_normal())?;
    let plane_of = |channel: usize, plane: usize| &kspace[(plane * shape.channels + channel) * pixels..][..pixels];
    // A power of two scales exactly, so that the engine finds the same lines empty.
    sampling.examine(shape.channels, plane_of, (-peak.log2().floor()).exp2(), None);
    let block = [0, 1, 2].map(|axis| sampling.block(axis));
    let gaps = sampling.pattern(&block).gaps;
    Some((block, gaps))
}
