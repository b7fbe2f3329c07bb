//! What was measured: where the samples lie, each channel's role, the echo, the readout's axis and the noise.
//!
//! What the caller declares stands. The rest is found here, once, and no later step looks for it again.

mod centre;
pub(crate) mod channels;
mod cut_echo;
mod density;
mod echo;
mod faint_lines;
mod fit;
mod line_table;
mod noise;
mod pattern;
mod sampling;
mod units;

pub(crate) use centre::Centre;
use channels::ChannelSorter;
pub(crate) use density::Density;
pub(crate) use echo::{Place, find_echo};
use noise::NoiseReadouts;
#[cfg(feature = "formats")]
pub(crate) use noise::noise_power;
pub(crate) use noise::{Corners, NoiseMap, NoiseMeter, Whitening};
pub use pattern::MaskMeasures;
pub(crate) use pattern::{Coverage, Pattern};
pub(crate) use sampling::Sampling;
pub(crate) use units::Unit;

use crate::{
    ChannelSet, Channels, Complex32, Flags, Frame, MAX_CHANNELS, SliceError,
    frame::Geometry,
    numeric::{lanes, memory::Memory},
    workers::Worker,
};

/// On a shorter side, statistics along a line mean nothing, and no fault is flagged.
pub(crate) const SHORTEST_SIDE: usize = 8;
/// If the antennas take more than this off the noise, a noise scan or a given level no longer describes the image.
const NOTICEABLE_GAIN_DB: f32 = 0.5;

/// The facts of the frame in hand. The methods find them, in their order here, from k-space or images that go by channel,
/// plane, row and column.
pub(crate) struct Acquisition {
    geometry: Geometry,
    /// The sampling of a plane that a model for undersampled data was made for. It is empty for any other model.
    expected: Vec<bool>,
    sorter: Option<ChannelSorter>,
    /// That of the trajectory, if there is one.
    density: Option<Density>,
    readouts: NoiseReadouts,
    /// Whether every sample is zero. Nothing else is then known.
    pub is_empty: bool,
    pub unit: Unit,
    pub sampling: Sampling,
    pub channels: Channels,
    /// What taking interference out of the coils may have cost.
    pub flags: Flags,
    /// The echo of each coil, in their order.
    pub echoes: heapless::Vec<Place, MAX_CHANNELS>,
    /// That of the strongest coil.
    pub echo: Place,
    pub pattern: Pattern,
    /// The covariance of the coils' noise, if there can be several.
    pub whitening: Option<Whitening>,
    /// The noise in the image that the network is given.
    pub noise: NoiseMeter,
    /// Whether the noise level that was given is far from what the data show.
    pub is_noise_mismatched: bool,
}

impl Acquisition {
    pub fn new(geometry: &Geometry, expected: &[bool], density: Option<Density>, memory: &mut Memory) -> Self {
        let Geometry { channels, layout, work, .. } = *geometry;
        Self {
            geometry: geometry.clone(),
            expected: memory.collect(expected.len(), |at| expected[at]),
            sorter: (channels > 1).then(|| ChannelSorter::new(channels, layout, memory)),
            density,
            readouts: NoiseReadouts::new(geometry, memory),
            is_empty: true,
            unit: Unit::default(),
            sampling: Sampling::new(layout, memory),
            channels: Channels::default(),
            flags: Flags::default(),
            echoes: heapless::Vec::new(),
            echo: Place::default(),
            pattern: Pattern::default(),
            whitening: (channels > 1).then(|| Whitening::new(channels, work, memory)),
            noise: NoiseMeter::new(work[0], geometry.matrix(), memory),
            is_noise_mismatched: false,
        }
    }

    /// Takes `kspace` to working units, and finds which samples were measured.
    pub fn find_samples(&mut self, kspace: &mut [Complex32], frame: &Frame<'_>) -> Result<(), SliceError> {
        let [_, rows, columns] = self.geometry.layout;
        if let Some(mask) = frame.mask {
            kspace.chunks_exact_mut(mask.len()).for_each(|channel| apply_mask(channel, mask));
        }
        let peak = lanes::peak(kspace);
        if !peak.is_finite() {
            let at = kspace.iter().position(|sample| !sample.is_finite()).unwrap_or(0);
            return Err(SliceError::NotFinite { row: at / columns % rows, column: at % columns });
        }
        (self.is_empty, self.channels, self.pattern) = (peak == 0.0, Channels::default(), Pattern::default());
        if !self.is_empty {
            self.unit = Unit::of(peak);
            self.unit.adopt(kspace, frame.forward_fft);
            self.find_sampling(kspace, frame);
        }
        Ok(())
    }

    /// Emptying bad samples changes what was measured, so this and [`Acquisition::find_pattern`] then run again.
    pub fn find_sampling(&mut self, kspace: &[Complex32], frame: &Frame<'_>) {
        let [_, rows, columns] = self.geometry.layout;
        let expected = Some(self.expected.as_slice()).filter(|mask| mask.len() == rows * columns);
        self.sampling.examine(kspace, frame.mask, expected);
    }

    /// Tells coils from antennas, and takes what those hear out of the coils.
    pub fn sort_channels(&mut self, kspace: &mut [Complex32], frame: &Frame<'_>) -> Result<(), SliceError> {
        let named = frame.antennas;
        let names_a_stranger = named.is_some_and(|named| named.iter().any(|channel| channel >= self.geometry.channels));
        (self.channels, self.flags) = match &mut self.sorter {
            Some(sorter) if !names_a_stranger => {
                sorter.sort(kspace, &self.sampling, self.geometry.trajectory.as_ref(), frame)
            }
            _ => {
                let coils = ChannelSet(named.is_none_or(|named| named.count() == 0).into());
                (Channels { coils, ..Channels::default() }, Flags::default())
            }
        };
        if self.channels.coils.count() == 0 { Err(SliceError::Antennas) } else { Ok(()) }
    }

    /// Finds the echoes, now that interference no longer hides them, and with them the pattern of the samples.
    pub fn find_pattern(&mut self, kspace: &[Complex32]) {
        if let Some(Density { pattern, .. }) = self.density {
            // The weights were found at load, and hold only if every readout came.
            let has_lost_lines = self.sampling.profiles[1].contains(&0.0);
            let coverage = if has_lost_lines { Coverage::Unknown } else { pattern.coverage };
            self.pattern = Pattern { coverage, has_lost_lines, ..pattern };
            return;
        }
        let (&Geometry { encoded, ref block, .. }, mask) = (&self.geometry, &self.sampling.mask);
        let mut strongest = -1.0;
        self.echoes.clear();
        for samples in self.channels.coils.iter().map(|coil| &kspace[coil * mask.len()..][..mask.len()]) {
            let echo = find_echo(samples, encoded, |at| mask[at]);
            let power = samples[(echo[0] * encoded[1] + echo[1]) * encoded[2] + echo[2]].norm_sqr();
            if power > strongest {
                (self.echo, strongest) = (echo, power);
            }
            self.echoes.extend([echo]);
        }
        self.pattern = match self.expected.len() {
            0 => self.sampling.pattern(block, self.echo),
            length if length == encoded[1] * encoded[2] => self.sampling.pattern_under(&self.expected),
            // The model fits only the cropped image, in which its mask means nothing.
            _ => Pattern { coverage: Coverage::OutsideMask, ..self.sampling.pattern(block, self.echo) },
        };
        let is_outside = |axis: usize| {
            let extent = self.sampling.extent(axis);
            extent.start < block[axis].start || extent.end > block[axis].end
        };
        if (0..3).any(is_outside) {
            self.pattern.coverage = Coverage::OutsideBlock;
        }
    }

    /// The part of k-space that can show the sensitivities, in the frame's calibration lines if it has any.
    pub fn centre(&self, frame: &Frame<'_>) -> Option<Centre> {
        match (self.density, frame.calibration) {
            (Some(_), _) => Centre::off_grid(&self.pattern, &self.geometry),
            (None, []) => Centre::of_lines(&self.sampling, self.pattern.gaps, self.echo),
            (None, lines) => Centre::of_calibration(lines, &self.geometry, self.pattern.gaps),
        }
    }

    /// The power of the noise in the image over that in a sample.
    pub fn noise_share(&self) -> f32 {
        self.density.map_or(self.pattern.share, |density| density.noise_share)
    }

    /// The share of all of k-space that was measured, padding included.
    pub fn measured_share(&self) -> f32 {
        let Sampling { everywhere, mask, .. } = &self.sampling;
        let samples = if self.expected.is_empty() { everywhere.of } else { everywhere.filled };
        let share = self.density.map_or(samples as f32 / mask.len() as f32, |density| density.pattern.share);
        if self.is_empty { 0.0 } else { share }
    }

    /// Reads the frame's noise readouts, and finds the covariance of several coils from them or else from their `images`.
    pub fn measure_channel_noise(
        &mut self,
        images: &[Complex32],
        frame: &Frame<'_>,
        worker: &mut Worker,
    ) -> Result<(), SliceError> {
        let Channels { coils, antenna_gain_db, .. } = self.channels;
        self.readouts.read(frame, self.unit, coils, &mut worker.fourier)?;
        if let Some(whitening) = self.whitening.as_mut().filter(|_| coils.count() > 1) {
            let spectra = if antenna_gain_db < NOTICEABLE_GAIN_DB { self.readouts.spectra.as_slice() } else { &[] };
            lanes::widest(
                #[inline(always)]
                || whitening.estimate(images, coils.0, spectra, self.readouts.length()),
            );
        }
        Ok(())
    }

    /// Maps the noise in the combined `image`, which has `left_by_coils` times that of a coil.
    pub fn measure_noise(
        &mut self,
        image: &[Complex32],
        left_by_coils: f32,
        is_filled: bool,
        frame: &Frame<'_>,
        worker: &mut Worker,
    ) {
        let on_grid = || Corners::share_under(&self.sampling, &self.geometry);
        let in_corners = self.density.map_or_else(on_grid, |density| density.in_corners);
        let corners = match (self.expected.is_empty(), self.pattern.is_aliased) {
            (false, _) => Corners::Unused,
            (true, true) => Corners::Exactly(in_corners),
            (true, false) => Corners::MaybeFiltered(in_corners),
        };
        self.noise.measure(image, corners, frame.readout, &mut worker.lines);
        let given = frame.noise_sd.map(|level| (f64::from(level) / self.unit.value()) as f32).or(self.readouts.level);
        let in_image = given.map(|level| level * left_by_coils * self.noise_share().sqrt());
        self.is_noise_mismatched = in_image.is_some_and(|level| self.noise.map.weigh_given(level, is_filled))
            && self.channels.antenna_gain_db < NOTICEABLE_GAIN_DB;
    }

    /// The largest share of the regions of the zero-filled `image` whose echo partial Fourier has cut off.
    pub fn share_cut_off(&self, image: &[Complex32]) -> f32 {
        let share = |axis, cut| cut_echo::share_cut_off(image, self.geometry.work, axis, cut, self.noise.brightness);
        (0..3).filter_map(|axis| Some(share(axis, self.pattern.cuts[axis]?))).fold(0.0, f32::max)
    }
}

/// Sets the samples to zero that `mask` leaves out. An empty mask leaves none out.
#[inline(always)]
pub(crate) fn apply_mask(kspace: &mut [Complex32], mask: &[bool]) {
    for (sample, &is_measured) in kspace.iter_mut().zip(mask) {
        *sample = if is_measured { *sample } else { Complex32::ZERO };
    }
}
