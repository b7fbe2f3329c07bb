//! The linear map from an image to the samples of each channel, and its adjoint: the coils' sensitivities, and then a grid
//! with a mask.
//!
//! The adjoint makes the network's input. The filler steps by the adjoint of its residual, and the gate is told what the
//! network's image leaves unexplained in each channel.

mod coils;
mod grid;
mod residual;
mod sensitivity;

use coils::Coils;
pub(crate) use grid::Grid;

use crate::{
    Channels, Complex32, SliceError,
    acquisition::Acquisition,
    frame::Geometry,
    numeric::{lanes::widest, memory::Memory},
    workers::Workers,
};

pub(crate) struct Encoding {
    geometry: Geometry,
    pub grid: Grid,
    /// An engine for one channel has none.
    coils: Option<Coils>,
    channels: Channels,
    /// By channel. It holds the samples at first, and after [`Encoding::transform`] the working image of each channel.
    pub values: Vec<Complex32>,
}

impl Encoding {
    /// `has_mask` is for a network that fills gaps.
    pub fn new(geometry: &Geometry, has_mask: bool, memory: &mut Memory) -> Self {
        let Geometry { channels, encoded, work, .. } = *geometry;
        Self {
            geometry: geometry.clone(),
            grid: Grid::new(geometry, has_mask, memory),
            coils: (channels > 1).then(|| Coils::new(channels, work, memory)),
            channels: Channels::default(),
            values: memory.zeros(channels * encoded.iter().product::<usize>()),
        }
    }

    /// The place for the k-space of each plane and channel, in the order that a frame has them.
    pub fn place(&mut self, index: usize) -> &mut [Complex32] {
        let Geometry { channels, encoded: [planes, rows, columns], .. } = self.geometry;
        &mut self.values[(index % channels * planes + index / channels) * rows * columns..][..rows * columns]
    }

    /// Whether the gaps of this frame lie on the working grid where they lay among its samples. Combining coils smears
    /// each sample over its neighbours, and so does cropping.
    pub fn can_fill(&self, Acquisition { channels, pattern, .. }: &Acquisition) -> bool {
        let is_smeared = |axis: usize| pattern.gaps[axis] && self.geometry.is_cropped_early(axis);
        pattern.gaps.contains(&true) && channels.coils.count() == 1 && !(0..3).any(is_smeared)
    }

    /// The first half of the adjoint, from the samples to the image of each channel.
    pub fn transform(&mut self, channels: Channels, workers: &mut Workers) -> Result<(), SliceError> {
        self.channels = channels;
        self.grid.adjoint(&mut self.values, channels.coils.iter().chain(channels.antennas.iter()).collect(), workers)
    }

    /// The second half, from those to one image. Returns its noise over that of a coil.
    pub fn combine(&mut self, acquisition: &Acquisition) -> f32 {
        let coils = self.coils.as_mut().filter(|_| self.channels.coils.count() > 1).zip(acquisition.whitening.as_ref());
        coils.map_or(1.0, |(coils, whitening)| coils.combine(&self.values, self.channels.coils, whitening))
    }

    /// The inverse FFT of each coil.
    pub fn coil_images(&self) -> impl Iterator<Item = &[Complex32]> + Clone {
        self.channels.coils.iter().map(|coil| &self.values[coil * self.geometry.voxels()..][..self.geometry.voxels()])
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

    /// Pushes one plane of `estimate` through the encoding, and returns the most power that is left in a channel, over
    /// that of its noise. Pixels darker than `air` once shaded are not looked at. A lone coil is not among the channels,
    /// since its image is the network's input, which the scores compare with the estimate.
    pub fn residual(&mut self, plane: usize, estimate: &[Complex32], air: f32, acquisition: &Acquisition) -> f32 {
        let (matrix, Channels { coils: set, antennas, .. }) = (self.geometry.matrix(), self.channels);
        let image_of = |channel: usize| {
            &self.values[channel * self.geometry.voxels() + plane * matrix.pixels()..][..matrix.pixels()]
        };
        let mut coils = self.coils.as_mut().filter(|_| set.count() > 1).zip(acquisition.whitening.as_ref());
        widest(
            #[inline(always)]
            || {
                let mut most = 0.0_f32;
                if let Some((coils, whitening)) = &mut coils {
                    most = coils.residual(
                        plane,
                        set.iter().map(image_of),
                        whitening,
                        estimate,
                        air,
                        &acquisition.noise.map,
                    );
                }
                for antenna in antennas.iter().map(image_of) {
                    let antenna = coils.as_mut().map_or(antenna, |(coils, _)| coils.levelled(plane, antenna));
                    most = most.max(residual::in_antenna(antenna, estimate, matrix.columns));
                }
                most
            },
        )
    }
}
