//! Faults of the acquisition. Each raises a flag, and samples that are known to be bad are mended for the network.
//!
//! No test reads the network's image, so a scan has the same flags on either path.

mod centre;
mod coil;
mod doubling;
mod ghosts;
mod interference;
mod receiver;
mod spikes;

use centre::Centre;
use coil::Coil;
use doubling::DoublingSearch;
use ghosts::GhostSearch;
use interference::StreakSearch;
use spikes::SpikeSearch;

use crate::{
    ChannelSet, Complex32, FaultScores, Flag, Flags, MAX_CHANNELS,
    acquisition::{Acquisition, SHORTEST_SIDE},
    frame::Geometry,
    numeric::{fourier::Sides, lanes::widest, memory::Memory, square},
};

/// The tests of a frame, in their order here. K-space goes by channel, plane, row and column.
pub(crate) struct Faults {
    geometry: Geometry,
    limits: FaultScores,
    spikes: SpikeSearch,
    centre: Centre,
    ghosts: GhostSearch,
    doubling: DoublingSearch,
    streaks: StreakSearch,
    clipped: ChannelSet,
    /// The indices of the spikes that can be left out. Any more than fit are only flagged.
    bad_samples: heapless::Vec<usize, 256>,
    /// Each with its channel.
    offsets: heapless::Vec<(usize, Complex32), MAX_CHANNELS>,
    pub scores: FaultScores,
    pub flags: Flags,
}

impl Faults {
    pub fn new(geometry: &Geometry, limits: FaultScores, memory: &mut Memory) -> Self {
        Self {
            geometry: geometry.clone(),
            limits,
            spikes: SpikeSearch::new(geometry.encoded, memory),
            centre: Centre::new(memory),
            ghosts: GhostSearch::new(memory),
            doubling: DoublingSearch::new(memory),
            streaks: StreakSearch::new(geometry.matrix(), memory),
            clipped: ChannelSet::default(),
            bad_samples: heapless::Vec::new(),
            offsets: heapless::Vec::new(),
            scores: FaultScores::default(),
            flags: Flags::default(),
        }
    }

    /// Subtracting what the antennas hear would hide clipping, so that is sought first.
    pub fn examine_raw(&mut self, kspace: &[Complex32]) {
        // Off the grid every readout may cross the echo, so a few of them share their largest part by chance.
        let fewest = self.geometry.trajectory.as_ref().map_or(0, |_| self.geometry.layout[1] / 8).max(2);
        let channels = kspace.chunks_exact(self.geometry.layout.iter().product()).enumerate();
        self.clipped =
            channels.filter(|(_, samples)| receiver::is_cut_at_a_limit(samples, fewest)).map(|(at, _)| at).collect();
        self.scores = FaultScores::default();
        self.bad_samples.clear();
        self.offsets.clear();
    }

    /// Returns whether there is anything to [mend](Faults::mend). A spike that the antennas have taken out is no fault.
    pub fn examine_samples(&mut self, kspace: &[Complex32], acquisition: &Acquisition) -> bool {
        if !has_sides(self.geometry.encoded, SHORTEST_SIDE) {
            return false;
        }
        self.flags.set(Flag::Clipped, acquisition.channels.coils.iter().any(|coil| self.clipped.contains(coil)));
        self.flags.set(Flag::LostLines, acquisition.pattern.has_lost_lines);
        // Every other test of the samples needs a grid.
        if self.geometry.trajectory.is_some() {
            return false;
        }
        for (channel, coil) in Coil::each(kspace, acquisition) {
            self.flags.set(Flag::DeadPart, receiver::has_dead_part(coil));
            self.offsets.extend(receiver::find_offset(coil).map(|offset| (channel, offset)));
            self.spikes.find(coil, |index| {
                self.flags.set(Flag::Spike, true);
                if !spikes::is_near_echo(coil, index) {
                    self.bad_samples.push(channel * coil.samples.len() + index).ok();
                }
            });
        }
        let has_faint_line = acquisition.sampling.faint_lines(acquisition.echo).next().is_some();
        self.flags.set(Flag::Offset, !self.offsets.is_empty());
        self.flags.set(Flag::LostLines, has_faint_line);
        has_faint_line || !self.offsets.is_empty() || !self.bad_samples.is_empty()
    }

    /// Subtracts each offset, and empties the spikes and the faint lines. The signal under a spike has about a hundredth
    /// of its power at most. A faint line becomes a lost one, which the filler fills in.
    pub fn mend(&self, kspace: &mut [Complex32], Acquisition { sampling, echo, .. }: &Acquisition) {
        let (mask, [_, rows, columns]) = (&sampling.mask, sampling.sides);
        for &(channel, offset) in &self.offsets {
            let samples = kspace[channel * mask.len()..].iter_mut().zip(mask);
            samples.for_each(|(sample, &is_measured)| *sample -= offset * f32::from(is_measured));
        }
        self.bad_samples.iter().for_each(|&index| kspace[index] = Complex32::ZERO);
        for [plane, axis, at] in sampling.faint_lines(*echo) {
            let (first, step, count) = if axis == 1 { (at * columns, 1, columns) } else { (at, columns, rows) };
            for channel in kspace.chunks_exact_mut(mask.len()) {
                let line = channel[plane * rows * columns + first..].iter_mut().step_by(step).take(count);
                line.for_each(|sample| *sample = Complex32::ZERO);
            }
        }
    }

    /// Looks around the echo of each coil. All coils see the same ghosts, so only the strongest is searched for them.
    pub fn examine_centre(&mut self, kspace: &[Complex32], acquisition: &Acquisition) {
        // In a smaller plane, the fit to each line explains much by chance.
        if !has_sides(self.geometry.block_sides(), square::SIDE / 2) || self.geometry.trajectory.is_some() {
            return;
        }
        let Self { scores, limits, centre, ghosts, doubling, flags, .. } = self;
        let coils = || Coil::each(kspace, acquisition);
        let strongest = coils().max_by(|(_, one), (_, other)| one.echo_power().total_cmp(&other.echo_power()));
        for (channel, coil) in coils() {
            if centre.take(coil) {
                scores.stray_wave = scores.stray_wave.max(centre.stray_wave());
                scores.saturation = scores.saturation.max(centre.saturation());
                if strongest.is_some_and(|(strongest, _)| strongest == channel) {
                    widest(
                        #[inline(always)]
                        || {
                            let air = centre.air();
                            scores.ghosting = air * ghosts.ghosting(centre);
                            scores.doubling = air * doubling.between_lines(centre);
                            scores.partition_doubling = air * doubling.between_partitions(centre, coil);
                        },
                    );
                }
            }
        }
        flags.set(Flag::Clipped, scores.saturation > limits.saturation);
        // A clipped sample is a stray wave too, and either unsettles the fit to the lines.
        flags.set(Flag::Spike, scores.stray_wave > limits.stray_wave && !flags.contains(Flag::Clipped));
        let is_settled = scores.stray_wave <= limits.stray_wave && !flags.contains(Flag::Clipped);
        // Ghosting and doubling measure one fault, so their evidence adds up.
        let between_lines = scores.ghosting / limits.ghosting + scores.doubling / limits.doubling;
        flags.set(
            Flag::Motion,
            is_settled && (between_lines > 1.0 || scores.partition_doubling > limits.partition_doubling),
        );
    }

    /// `image` is the inverse FFT, with the coils combined.
    pub fn examine_image(&mut self, image: &[Complex32], acquisition: &Acquisition) {
        let Self { scores, limits, flags, .. } = self;
        flags.set(Flag::NoiseMismatch, acquisition.is_noise_mismatched && has_sides(self.geometry.work, SHORTEST_SIDE));
        // Off the grid, a tone does not gather in one line of the image.
        if has_sides(self.geometry.work, SHORTEST_SIDE) && self.geometry.trajectory.is_none() {
            scores.streak = self.streaks.strongest(image, acquisition.pattern.share);
            scores.band = interference::strongest_band(&acquisition.noise);
            flags.set(Flag::Interference, scores.streak > limits.streak || scores.band > limits.band);
        }
    }
}

fn has_sides([_, rows, columns]: Sides, least: usize) -> bool {
    rows.min(columns) >= least
}
