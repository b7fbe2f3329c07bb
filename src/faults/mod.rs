//! Faults of the receiver, and motion. They are flagged and not mended, and neither path cures them.

mod edges;
mod faint_lines;
mod motion;
mod offset;
mod receiver;
mod samples;
mod spikes;

use std::sync::atomic::{AtomicUsize, Ordering};

use motion::MotionCheck;
use receiver::ReceiverCheck;
use samples::Samples;

use crate::{
    ChannelSet, Complex32, Flag, Flags, SliceError,
    acquisition::{Acquisition, Coverage, SHORTEST_SIDE},
    frame::Geometry,
    numeric::{lanes::widest, memory::Memory},
    workers::{PerWorker, Workers},
};

/// Motion is a fault of the whole scan, so a volume is flagged if this share of its planes shows it. Where partitions
/// are missing it takes the second share, because their ringing looks like motion in up to half of the planes.
const MOVED_PLANES: [f32; 2] = [0.25, 0.65];

/// The tests of a frame, in their order here. K-space goes by channel, plane, row and column.
pub(crate) struct Faults {
    geometry: Geometry,
    receiver: ReceiverCheck,
    motion: PerWorker<MotionCheck>,
    clipped: ChannelSet,
    pub flags: Flags,
}

impl Faults {
    pub fn new(geometry: &Geometry, workers: usize, memory: &mut Memory) -> Self {
        let motion: Vec<_> = (0..workers).map(|_| MotionCheck::new(geometry.matrix(), memory)).collect();
        Self {
            geometry: geometry.clone(),
            receiver: ReceiverCheck::new(geometry.encoded, memory),
            motion: PerWorker::new(motion, memory),
            clipped: ChannelSet::default(),
            flags: Flags::default(),
        }
    }

    /// Subtracting what the antennas hear would hide clipping, so that is sought first.
    pub fn examine_raw(&mut self, kspace: &[Complex32]) {
        let (sides, samples) = (self.geometry.encoded, self.geometry.encoded.iter().product());
        let is_clipped = |&channel: &usize| {
            widest(
                #[inline(always)]
                || receiver::shares_a_limit(&Samples::new(&kspace[channel * samples..][..samples], sides, [0; 3])),
            )
        };
        self.clipped = (0..self.geometry.channels).filter(is_clipped).collect();
    }

    /// A spike that the antennas have taken out is no fault.
    pub fn examine_samples(&mut self, kspace: &[Complex32], acquisition: &Acquisition) {
        let [_, rows, columns] = self.geometry.encoded;
        if rows.min(columns) < SHORTEST_SIDE {
            return;
        }
        let Acquisition { sampling, channels, echoes, echo, pattern, .. } = acquisition;
        for (coil, &echo) in channels.coils.iter().zip(echoes) {
            self.flags.set(Flag::Clipped, self.clipped.contains(coil));
            self.flags |= self.receiver.examine(&kspace[coil * sampling.mask.len()..][..sampling.mask.len()], echo);
        }
        self.flags.set(Flag::LostLines, pattern.has_lost_lines || faint_lines::has_faint_line(sampling, *echo));
    }

    /// `image` is the inverse FFT, with the coils combined.
    pub fn examine_image(
        &mut self,
        image: &[Complex32],
        acquisition: &Acquisition,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let (pattern, work, moved) = (acquisition.pattern, self.geometry.work, AtomicUsize::new(0));
        if work[1].min(work[2]) >= SHORTEST_SIDE {
            // Undersampling streaks the image along whole lines, as interference does.
            self.flags.set(Flag::Interference, acquisition.is_striped && !pattern.is_aliased);
            self.flags.set(Flag::NoiseMismatch, acquisition.is_noise_mismatched);
        }
        if matches!(pattern.coverage, Coverage::Complete | Coverage::Partial) && !pattern.is_aliased {
            workers.each(image.chunks_exact(work[1] * work[2]), |worker, plane| {
                let mut motion = self.motion.of(worker);
                moved.fetch_add(motion.examine(plane, &mut worker.leveller).into(), Ordering::Relaxed);
            })?;
        }
        let least_moved = MOVED_PLANES[usize::from(pattern.gaps[0])] * work[0] as f32;
        self.flags.set(Flag::Motion, moved.into_inner() as f32 >= least_moved);
        Ok(())
    }
}
