//! From the k-space of all channels to one complex image, its noise map and what the screen found.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{SliceError, crew::Crew, stopwatch::Stopwatch, units::Unit};
use crate::{
    ChannelSet, Complex32, Flag, Flags, Frame, MAX_CHANNELS,
    acquisition::{self, Corners, Coverage, NoiseMeter, SHORTEST_SIDE, Sampling, channels::Antennas},
    encoding::Coils,
    faults::ReceiverCheck,
    frame::{Geometry, crop, middle},
    gate::{Channels, Findings},
    numeric::{fourier::Direction, lanes, memory::Memory},
};

/// This many noise samples give the coils' covariance to 2%.
const COVARIANCE_SAMPLES: usize = 2048;
/// Motion is a fault of the whole scan, so a volume is flagged if this share of its planes shows it. Where partitions
/// are missing it takes the second share, because their ringing looks like motion in up to half of the planes.
const MOVED_PLANES: [f32; 2] = [0.25, 0.65];

/// If the antennas take more than this off the noise, a noise scan or a given level no longer describes the image.
const NOTICEABLE_GAIN_DB: f32 = 0.5;

/// What the network that will see the frame can take.
pub(super) struct Abilities {
    pub has_network: bool,
    pub has_filler: bool,
    /// The sampling of a plane that a model for undersampled data expects.
    pub mask: Option<Vec<bool>>,
}

/// What only a frame of several channels needs.
struct Combiner {
    antennas: Antennas,
    coils: Coils,
    image: Vec<Complex32>,
    /// The combined image has even noise. Times this, it has the brightness of the root sum of squares.
    shading: Vec<f32>,
    /// Noise readouts within the delivered band, by readout, channel and column.
    noise: Vec<Complex32>,
}

pub(super) struct Intake {
    geometry: Geometry,
    abilities: Abilities,
    /// By channel. It holds k-space at first, and then the working image of each channel.
    channels: Vec<Complex32>,
    combiner: Option<Combiner>,
    receiver: ReceiverCheck,
    noise_readout: Vec<Complex32>,
    pub sampling: Sampling,
    pub noise: NoiseMeter,
    pub unit: Unit,
    pub findings: Findings,
}

impl Intake {
    pub fn new(geometry: &Geometry, abilities: Abilities, memory: &mut Memory) -> Self {
        let Geometry { channels, encoded, work, kept, .. } = *geometry;
        let combiner = (channels > 1).then(|| Combiner {
            antennas: Antennas::new(channels, encoded, memory),
            coils: Coils::new(channels, work, memory),
            image: memory.zeros(geometry.voxels()),
            shading: memory.zeros(geometry.voxels()),
            noise: memory.room(COVARIANCE_SAMPLES.next_multiple_of(kept[2]) * channels).unwrap_or_default(),
        });
        Self {
            geometry: geometry.clone(),
            abilities,
            channels: memory.zeros(channels * encoded.iter().product::<usize>()),
            combiner,
            receiver: ReceiverCheck::new(encoded, memory),
            noise_readout: memory.zeros(encoded[2]),
            sampling: Sampling::new(encoded, memory),
            noise: NoiseMeter::new(work[0], geometry.matrix(), memory),
            unit: Unit::default(),
            findings: Findings::default(),
        }
    }

    /// The place for the k-space of each plane and channel, in the order that a frame has them.
    pub fn place(&mut self, index: usize) -> &mut [Complex32] {
        let Geometry { channels, encoded: [planes, rows, columns], .. } = self.geometry;
        &mut self.channels[(index % channels * planes + index / channels) * rows * columns..][..rows * columns]
    }

    /// The inverse FFT of one channel.
    pub fn channel_image(&self, channel: usize) -> &[Complex32] {
        &self.channels[channel * self.geometry.voxels()..][..self.geometry.voxels()]
    }

    /// The image that the network is given.
    pub fn image(&self) -> &[Complex32] {
        let only_coil = || self.channel_image(self.findings.channels.coils.iter().next().unwrap_or(0));
        self.combined().map_or_else(only_coil, |combiner| &combiner.image)
    }

    /// What the network's image must be multiplied by, if anything.
    pub fn shading(&self) -> Option<&[f32]> {
        self.combined().map(|combiner| combiner.shading.as_slice())
    }

    fn combined(&self) -> Option<&Combiner> {
        self.combiner.as_ref().filter(|_| self.findings.channels.coils.count() > 1)
    }

    /// What one working unit of the network's image is worth in the delivered one.
    pub fn worth(&self) -> f64 {
        let typical_shading = self.shading().map_or(1.0, |shading| {
            let terms = shading
                .iter()
                .zip(self.image())
                .map(|(&shading, pixel)| (f64::from(shading), f64::from(pixel.norm_sqr())));
            let (total, power) = terms
                .fold((0.0, f64::MIN_POSITIVE), |sums, (shading, power)| (sums.0 + shading * power, sums.1 + power));
            total / power
        });
        self.unit.value() * self.geometry.gain() * typical_shading
    }

    /// Works through the k-space that was put in each [`Intake::place`].
    pub fn take(&mut self, frame: &Frame<'_>, crew: &mut Crew, stopwatch: &mut Stopwatch) -> Result<(), SliceError> {
        let (has_network, peak) = (self.abilities.has_network, lanes::peak(&self.channels));
        let (flags, is_unnamed_partition) = (frame.faults, frame.is_unnamed_partition);
        self.findings =
            Findings { is_empty: peak == 0.0, has_network, flags, is_unnamed_partition, ..Findings::default() };
        if !peak.is_finite() {
            let [_, rows, columns] = self.geometry.encoded;
            let at = self.channels.iter().position(|sample| !sample.is_finite()).unwrap_or(0);
            return Err(SliceError::NotFinite { row: at / columns % rows, column: at % columns });
        }
        if self.findings.is_empty {
            return Ok(());
        }
        self.unit = Unit::of(peak);
        self.unit.adopt(&mut self.channels, frame.forward_fft);
        self.examine_sampling()?;
        stopwatch.lap("sampling");
        self.sort_channels(frame.antennas)?;
        stopwatch.lap("antennas and faults");
        self.transform(crew)?;
        stopwatch.lap("inverse FFT");
        let measured_noise = self.read_noise(frame, crew)?;
        let left_by_coils = self.combine();
        stopwatch.lap("coils");
        let given_noise = frame.noise_sd.map(|level| (f64::from(level) / self.unit.value()) as f32).or(measured_noise);
        self.measure_noise(given_noise.map(|level| level * left_by_coils), crew);
        stopwatch.lap("noise");
        self.examine_image(crew)?;
        stopwatch.lap("motion");
        Ok(())
    }

    fn examine_sampling(&mut self) -> Result<(), SliceError> {
        let Geometry { channels, encoded: [planes, rows, columns], ref block, .. } = self.geometry;
        let plane_of = |channel: usize, plane: usize| {
            &self.channels[(channel * planes + plane) * rows * columns..][..rows * columns]
        };
        let mask = self.abilities.mask.as_deref().filter(|mask| mask.len() == rows * columns);
        self.sampling.examine(channels, plane_of, 1.0, mask);
        let is_inside = |axis: usize| {
            block[axis].start <= self.sampling.extent(axis).start && self.sampling.extent(axis).end <= block[axis].end
        };
        if !(0..3).all(is_inside) {
            return Err(SliceError::OutsideBlock);
        }
        let mut pattern = mask.map_or_else(|| self.sampling.pattern(block), |mask| self.sampling.pattern_under(mask));
        if mask.is_none() && self.abilities.mask.is_some() {
            // The model fits only the cropped image, in which its mask means nothing.
            pattern.coverage = Coverage::OutsideMask;
        }
        self.findings.pattern = pattern;
        self.findings.measured_share = pattern.share * self.geometry.gain().powi(2) as f32;
        self.findings.flags.set(Flag::LostLines, pattern.has_lost_lines && rows.min(columns) >= SHORTEST_SIDE);
        Ok(())
    }

    /// Tells coils from antennas, and cancels what those hear. Subtracting would hide clipping, so that is sought first.
    /// A spike that the antennas take out is no fault.
    fn sort_channels(&mut self, named: Option<ChannelSet>) -> Result<(), SliceError> {
        let Geometry { channels, encoded, .. } = self.geometry;
        let mut faults = [Flags::default(); MAX_CHANNELS];
        for (kspace, faults) in self.channels.chunks_exact(encoded.iter().product()).zip(&mut faults) {
            *faults = self.receiver.examine(kspace);
        }
        let names_a_stranger = named.is_some_and(|named| named.iter().any(|channel| channel >= channels));
        let sorted = match &mut self.combiner {
            Some(combiner) if !names_a_stranger => {
                let found = combiner.antennas.cancel(&mut self.channels, named.map(|named| named.0));
                Channels {
                    coils: ChannelSet(found.coils),
                    antennas: ChannelSet(found.antennas),
                    antenna_gain_db: found.gain_db,
                }
            }
            _ => Channels {
                coils: ChannelSet(named.is_none_or(|named| named.count() == 0).into()),
                ..Channels::default()
            },
        };
        if sorted.coils.count() == 0 {
            return Err(SliceError::Antennas);
        }
        for (coil, kspace) in self
            .channels
            .chunks_exact(encoded.iter().product())
            .enumerate()
            .filter(|&(coil, _)| sorted.coils.contains(coil))
        {
            self.findings.flags.set(Flag::Clipped, faults[coil].contains(Flag::Clipped));
            self.findings.flags |=
                if sorted.antenna_gain_db == 0.0 { faults[coil] } else { self.receiver.examine(kspace) };
        }

        // Combining coils smears each sample over its neighbours, and so does cropping. The mask then no longer fits.
        let Findings { pattern, .. } = self.findings;
        let mask_fits =
            sorted.coils.count() == 1 && !(0..3).any(|axis| pattern.gaps[axis] && self.geometry.is_cropped_early(axis));
        self.findings.is_filled = self.abilities.has_filler && mask_fits && pattern.gaps.contains(&true);
        self.findings.channels = sorted;
        Ok(())
    }

    /// Leaves the working image of each coil at the front of `channels`, in the place of its number.
    fn transform(&mut self, crew: &mut Crew) -> Result<(), SliceError> {
        let Geometry { channels, encoded, work, ref block, .. } = self.geometry;
        let (sides, coils) = (self.geometry.block_sides(), self.findings.channels.coils);
        crop(&mut self.channels, channels, encoded, sides, [0, 1, 2].map(|axis| block[axis].start));
        let blocks = &mut self.channels[..channels * sides.iter().product::<usize>()];
        crew.each(blocks.chunks_exact_mut(sides.iter().product()).enumerate(), |worker, (channel, volume)| {
            if coils.contains(channel) {
                worker.fourier.along(0, volume, sides, Direction::ToImage);
            }
        })?;
        crew.each(blocks.chunks_exact_mut(sides[1] * sides[2]).enumerate(), |worker, (index, plane)| {
            for axis in [2, 1].into_iter().filter(|_| coils.contains(index / sides[0])) {
                worker.fourier.along(axis, plane, sides, Direction::ToImage);
            }
        })?;
        crop(blocks, channels, sides, work, middle(sides, work));
        Ok(())
    }

    /// The level of the coils' noise readouts inside the delivered band. Outside it, a carrier or the slope of the
    /// receiver's filter says nothing about the image.
    fn read_noise(&mut self, frame: &Frame<'_>, crew: &mut Crew) -> Result<Option<f32>, SliceError> {
        let Geometry { channels, encoded, kept, .. } = self.geometry;
        let (mut power, mut samples) = (0.0, 0);
        self.combiner.iter_mut().for_each(|combiner| combiner.noise.clear());
        for (index, readout) in frame.noise.chunks_exact(encoded[2]).enumerate() {
            self.noise_readout.copy_from_slice(readout);
            self.unit.adopt(&mut self.noise_readout, frame.forward_fft);
            crew.first().fourier.along(2, &mut self.noise_readout, encoded, Direction::ToImage);
            let band = &self.noise_readout[middle(encoded, kept)[2]..][..kept[2]];
            if self.findings.channels.coils.contains(index % channels) {
                power += band.iter().map(|sample| f64::from(sample.norm_sqr())).sum::<f64>();
                samples += band.len();
            }
            let has_room = |noise: &Vec<Complex32>| noise.len() + band.len() <= noise.capacity();
            self.combiner
                .iter_mut()
                .filter(|combiner| has_room(&combiner.noise))
                .for_each(|combiner| combiner.noise.extend(band));
        }
        if !power.is_finite() {
            return Err(SliceError::NoiseLevel);
        }
        Ok((power > 0.0).then(|| (power / (2 * samples) as f64).sqrt() as f32))
    }

    /// Returns the noise of the combined image over that of a coil.
    fn combine(&mut self) -> f32 {
        let Channels { coils, antenna_gain_db, .. } = self.findings.channels;
        let Some(Combiner { coils: combiner, image, shading, noise, .. }) =
            self.combiner.as_mut().filter(|_| coils.count() > 1)
        else {
            return 1.0;
        };
        let noise = if antenna_gain_db < NOTICEABLE_GAIN_DB { noise.as_slice() } else { &[] };
        let images = &self.channels[..self.geometry.channels * self.geometry.voxels()];
        combiner.combine(images, coils.0, noise, self.geometry.kept[2], image, shading)
    }

    /// `given` is the deviation of a measured sample, in working units.
    fn measure_noise(&mut self, given: Option<f32>, crew: &mut Crew) {
        let Findings { pattern, channels, is_filled, .. } = self.findings;
        let in_corners = Corners::share_under(&self.sampling, &self.geometry);
        let corners = match (&self.abilities.mask, pattern.is_aliased) {
            (Some(_), _) => Corners::Unused,
            (None, true) => Corners::Exactly(in_corners),
            (None, false) => Corners::MaybeFiltered(in_corners),
        };
        let image = match self.combiner.as_ref().filter(|_| channels.coils.count() > 1) {
            Some(combiner) => &combiner.image,
            None => {
                &self.channels[channels.coils.iter().next().unwrap_or(0) * self.geometry.voxels()..]
                    [..self.geometry.voxels()]
            }
        };
        let has_interference = self.noise.measure(image, corners, &mut crew.first().leveller);
        let is_mismatched =
            given.is_some_and(|level| self.noise.map.weigh_given(level * pattern.share.sqrt(), is_filled));
        if self.geometry.work[1].min(self.geometry.work[2]) >= SHORTEST_SIDE {
            // Undersampling streaks the image along whole lines, as interference does.
            self.findings.flags.set(Flag::Interference, has_interference && !pattern.is_aliased);
            self.findings
                .flags
                .set(Flag::NoiseMismatch, is_mismatched && channels.antenna_gain_db < NOTICEABLE_GAIN_DB);
        }
    }

    fn examine_image(&mut self, crew: &mut Crew) -> Result<(), SliceError> {
        let (Findings { pattern, is_filled, .. }, work) = (self.findings, self.geometry.work);
        let (image, noise, moved) = (self.image(), &self.noise, AtomicUsize::new(0));
        if matches!(pattern.coverage, Coverage::Complete | Coverage::Partial) && !pattern.is_aliased {
            crew.each(image.chunks_exact(work[1] * work[2]), |worker, plane| {
                moved.fetch_add(worker.motion.examine(plane, &mut worker.leveller).into(), Ordering::Relaxed);
            })?;
        }
        let loses_an_echo = |axis: usize| {
            pattern.cuts[axis].is_some_and(|cut| acquisition::is_echo_cut(image, work, axis, cut, noise.brightness))
        };
        self.findings.is_echo_cut = is_filled && (0..3).any(loses_an_echo);
        let least_moved = MOVED_PLANES[usize::from(pattern.gaps[0])] * work[0] as f32;
        self.findings.flags.set(Flag::Motion, moved.into_inner() as f32 >= least_moved);
        Ok(())
    }
}
