//! The linear map from an image to the samples of each channel, and its adjoint: the coils' sensitivities, and then a grid
//! with a mask or a trajectory.
//!
//! The adjoint makes the network's input. The filler steps by the adjoint of its residual, and the gate is told what the
//! network's image leaves unexplained in each channel.

mod aliasing;
mod coils;
mod grid;
mod off_grid;
mod residual;
mod round_trip;
mod sensitivity;
mod tones;

pub(crate) use aliasing::wraps_round;
use coils::Coils;
pub(crate) use off_grid::OffGrid;
pub(crate) use round_trip::RoundTrip;

use crate::{
    ChannelSet, Channels, Complex32, Frame, SliceError,
    acquisition::{Acquisition, Centre, Coverage, Density},
    frame::Geometry,
    numeric::{lanes::widest, memory::Memory},
    workers::Workers,
};

pub(crate) struct Encoding {
    geometry: Geometry,
    pub round_trip: RoundTrip,
    /// An engine for one channel has none.
    coils: Option<Coils>,
    channels: Channels,
    /// The samples, by channel. On the grid, [`Encoding::transform`] puts the working images in their place.
    pub values: Vec<Complex32>,
    /// Off the grid, the images go here.
    gridded: Vec<Complex32>,
}

impl Encoding {
    /// `has_own_mask` is for a model that was made for one mask.
    pub fn new(geometry: &Geometry, has_filler: bool, has_own_mask: bool, memory: &mut Memory) -> Self {
        let (&Geometry { channels, work, .. }, voxels) = (geometry, geometry.voxels());
        let mut gridded = memory.zeros(if geometry.trajectory.is_some() { channels * voxels } else { 0 });
        let scratch = gridded.get_mut(..voxels).unwrap_or_default();
        let off_grid = geometry.trajectory.as_ref().map(|trajectory| OffGrid::new(trajectory, scratch, memory));
        let needs = [has_filler || has_own_mask, has_filler && channels > 1];
        Self {
            geometry: geometry.clone(),
            round_trip: RoundTrip::new(geometry, off_grid, needs, memory),
            coils: (channels > 1).then(|| Coils::new(channels, work, memory)),
            channels: Channels::default(),
            values: memory.zeros(channels * geometry.samples()),
            gridded,
        }
    }

    /// That of the trajectory, if there is one.
    pub fn density(&self) -> Option<Density> {
        self.round_trip.off_grid().map(|off_grid| off_grid.density)
    }

    /// Takes k-space that goes by plane and then by channel.
    pub fn take(&mut self, kspace: &[Complex32]) {
        sort_by_channel(&self.geometry, kspace, &mut self.values);
    }

    /// Whether the filler can work on this frame. Cropping smears each sample over its neighbours, so that the gaps no
    /// longer lie where they did. A few lost lines are not worth the blurred sensitivities that coils would then have.
    pub fn can_fill(&self, Acquisition { channels, pattern, .. }: &Acquisition) -> bool {
        let is_smeared = |axis: usize| pattern.gaps[axis] && self.geometry.is_cropped_early(axis);
        let is_needless = channels.coils.count() > 1 && pattern.coverage == Coverage::NearlyComplete;
        pattern.gaps.contains(&true) && !is_needless && !(0..3).any(is_smeared)
    }

    /// The first half of the adjoint, from the samples to the image of each channel. With a `centre`, the sensitivities
    /// will come from that part of k-space, and will take part in the round trip.
    pub fn transform(
        &mut self,
        acquisition: &Acquisition,
        centre: Option<Centre>,
        frame: &Frame<'_>,
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        let Channels { coils, antennas, .. } = acquisition.channels;
        (self.channels, self.round_trip.coils) = (acquisition.channels, centre.map_or(0, |_| coils.count()));
        let (mut maps, heard) =
            (std::mem::take(&mut self.round_trip.maps), coils.iter().chain(antennas.iter()).collect());
        let (RoundTrip { grid, .. }, geometry) = (&self.round_trip, &self.geometry);
        let mut transform = || {
            if let Some(mut off_grid) = self.round_trip.off_grid() {
                let mut adjoint = |wanted: ChannelSet, centre, images: &mut [Complex32]| {
                    let channels =
                        self.values.chunks_exact(geometry.samples()).zip(images.chunks_exact_mut(geometry.voxels()));
                    for (_, (samples, image)) in channels.enumerate().filter(|&(channel, _)| wanted.contains(channel)) {
                        off_grid.adjoint(samples, centre, image);
                    }
                };
                adjoint(centre.map_or_else(ChannelSet::default, |_| coils), centre, &mut maps);
                adjoint(heard, None, &mut self.gridded);
                return Ok(());
            }
            if let Some(centre) = centre {
                if frame.calibration.is_empty() {
                    maps.copy_from_slice(&self.values);
                } else {
                    sort_by_channel(geometry, frame.calibration, &mut maps);
                    acquisition.unit.adopt(&mut maps, frame.forward_fft);
                }
                grid.keep_centre(&mut maps, centre);
                grid.adjoint(&mut maps, coils, workers)?;
            }
            grid.adjoint(&mut self.values, heard, workers)
        };
        let outcome = transform();
        self.round_trip.maps = maps;
        outcome
    }

    /// The working image of each channel.
    pub fn images(&self) -> &[Complex32] {
        either(&self.gridded, &self.values)
    }

    /// The second half, from those to one image. Returns its noise over that of a coil.
    pub fn combine(&mut self, acquisition: &Acquisition) -> f32 {
        let coils = self.coils.as_mut().filter(|_| self.channels.coils.count() > 1).zip(acquisition.whitening.as_ref());
        let RoundTrip { maps, coils: mapped, .. } = &mut self.round_trip;
        let unfolded = (*mapped > 0).then_some(maps.as_mut_slice());
        let images = either(&self.gridded, &self.values);
        coils.map_or(1.0, |(coils, whitening)| coils.combine(images, unfolded, self.channels.coils, whitening))
    }

    /// The inverse FFT of each coil.
    pub fn coil_images(&self) -> impl Iterator<Item = &[Complex32]> + Clone {
        self.channels.coils.iter().map(|coil| &self.images()[coil * self.geometry.voxels()..][..self.geometry.voxels()])
    }

    /// Those of the first coil, which only a scan off the grid keeps.
    pub fn samples(&self) -> &[Complex32] {
        let first = self.channels.coils.iter().next().filter(|_| self.geometry.trajectory.is_some());
        first.map_or(&[], |coil| &self.values[coil * self.geometry.samples()..][..self.geometry.samples()])
    }

    /// The adjoint of the samples, which the network is given.
    pub fn image(&self) -> &[Complex32] {
        self.combined().map_or_else(|| self.coil_images().next().unwrap_or_default(), |coils| &coils.image)
    }

    /// What an image must be multiplied by to have the brightness of the root sum of squares, if anything.
    pub fn shading(&self) -> Option<&[f32]> {
        self.combined().map(|coils| coils.shading.as_slice())
    }

    /// The deviation of the smooth error that the shading puts into an image, over that of the noise.
    pub fn shading_doubt(&self) -> f32 {
        self.combined().map_or(0.0, |coils| coils.doubt)
    }

    fn combined(&self) -> Option<&Coils> {
        self.coils.as_ref().filter(|_| self.channels.coils.count() > 1)
    }

    /// Gives an image the phase that the first coil sees, which combining took out of it.
    pub fn restore_phase(&mut self, image: &mut [Complex32]) {
        if let Some(coils) = self.coils.as_mut().filter(|_| self.channels.coils.count() > 1) {
            let planes = image.chunks_exact_mut(self.geometry.matrix().pixels());
            planes.enumerate().for_each(|(plane, image)| coils.restore_phase(plane, image));
        }
    }

    /// The share of what the gaps hide that the coils cannot recover, in the worst region that is brighter than `air`.
    /// `room` is two images.
    pub fn share_aliased(
        &self,
        acquisition: &Acquisition,
        air: f32,
        room: [&mut [Complex32]; 2],
        workers: &mut Workers,
    ) -> Result<f32, SliceError> {
        let image = self.image();
        let is_tissue = |at: usize| image[at].norm_sqr() > air * air;
        aliasing::share_left(&self.round_trip, &acquisition.sampling, self.geometry.work, is_tissue, room, workers)
    }

    /// Pushes `estimate` through the encoding. For each plane, `report` is told the most power that is left in a channel, over
    /// that of its noise. Pixels darker than `air` once shaded are not looked at. A lone coil on the grid is not among the
    /// channels, since its image is the network's input, which the scores compare with the estimate.
    ///
    /// The round trip cannot be used afterwards.
    pub fn residuals(
        &mut self,
        estimate: &[Complex32],
        air: f32,
        acquisition: &Acquisition,
        workers: &mut Workers,
        mut report: impl FnMut(usize, f32),
    ) -> Result<(), SliceError> {
        let (matrix, Channels { coils: set, antennas, .. }) = (self.geometry.matrix(), self.channels);
        let in_samples = self.residual_in_samples(estimate, acquisition);
        if in_samples.is_none() {
            self.round_trip.predict_coils(estimate, workers)?;
        }
        let predicted = (self.round_trip.coils > 0).then_some(self.round_trip.maps.as_slice());
        let (images, noise) = (either(&self.gridded, &self.values), &acquisition.noise.map);
        let mut coils = self.coils.as_mut().filter(|_| set.count() > 1).zip(acquisition.whitening.as_ref());
        for (plane, estimate) in estimate.chunks_exact(matrix.pixels()).enumerate() {
            let image_of = |channel: usize| {
                &images[channel * self.geometry.voxels() + plane * matrix.pixels()..][..matrix.pixels()]
            };
            let most = widest(
                #[inline(always)]
                || {
                    let mut most = in_samples.unwrap_or(0.0);
                    if let Some((coils, whitening)) = coils.as_mut().filter(|_| in_samples.is_none()) {
                        most = coils.residual(
                            plane,
                            set.iter().map(image_of),
                            whitening,
                            (estimate, predicted),
                            air,
                            noise,
                        );
                    }
                    for antenna in antennas.iter().map(image_of) {
                        let antenna = coils.as_mut().map_or(antenna, |(coils, _)| coils.levelled(plane, antenna));
                        most = most.max(residual::in_antenna(antenna, estimate, matrix.columns));
                    }
                    most
                },
            );
            report(plane, most);
        }
        Ok(())
    }

    /// Off the grid, the coils are judged on their samples, for all planes at once.
    fn residual_in_samples(&self, estimate: &[Complex32], acquisition: &Acquisition) -> Option<f32> {
        let (mut off_grid, samples) = (self.round_trip.off_grid()?, self.geometry.samples());
        let noise = 2.0 * acquisition.noise.map.level.powi(2) / acquisition.noise_share();
        let several = self.combined().zip(acquisition.whitening.as_ref());
        let scale = several.map_or(1.0, |(coils, whitening)| whitening.mean_variance.sqrt() / coils.gain);
        let ratio = |(index, coil): (usize, usize)| {
            let mixture =
                several.into_iter().flat_map(|(_, whitening)| whitening.mixture(index)).map(|share| share * scale);
            let measured = &self.values[coil * samples..][..samples];
            let noise = noise * scale * scale * several.map_or(1.0, |(_, whitening)| whitening.variances[index]);
            self.round_trip.seen_by(mixture, estimate, |seen| off_grid.left_by(seen, measured, noise))
        };
        self.channels.coils.iter().enumerate().map(ratio).reduce(f32::max)
    }
}

/// The first, unless it is empty.
fn either<'a>(first: &'a [Complex32], second: &'a [Complex32]) -> &'a [Complex32] {
    if first.is_empty() { second } else { first }
}

/// A frame's k-space goes by plane and then by channel, and ours the other way round.
fn sort_by_channel(geometry: &Geometry, kspace: &[Complex32], values: &mut [Complex32]) {
    let Geometry { channels, layout: [planes, rows, columns], .. } = *geometry;
    for (index, plane) in kspace.chunks_exact(rows * columns).enumerate() {
        values[(index % channels * planes + index / channels) * plane.len()..][..plane.len()].copy_from_slice(plane);
    }
}
