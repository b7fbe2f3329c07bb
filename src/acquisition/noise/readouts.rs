//! Readouts of noise alone. Outside the delivered band, a carrier or the slope of the receiver's filter says nothing about
//! the image, so only that band is read.

use std::ops::Range;

use crate::{
    ChannelSet, Complex32, Frame, SliceError,
    acquisition::Unit,
    frame::{Geometry, middle},
    numeric::{
        fourier::{Direction, Fourier},
        memory::Memory,
    },
};

/// This many noise samples give the coils' covariance to 2%.
const COVARIANCE_SAMPLES: usize = 2048;

pub(crate) struct NoiseReadouts {
    channels: usize,
    /// The part of a spectrum that is read. Off the grid there is none, and the readouts are read as they are.
    band: Option<Range<usize>>,
    readout: Vec<Complex32>,
    /// The spectra of the first few, by readout, channel and kept column. A frame of one channel keeps none.
    pub spectra: Vec<Complex32>,
    /// The deviation of a part of a coil's sample, in working units.
    pub level: Option<f32>,
}

impl NoiseReadouts {
    pub fn new(geometry: &Geometry, memory: &mut Memory) -> Self {
        let Geometry { channels, layout, encoded, kept, .. } = *geometry;
        let start = middle(encoded, kept)[2];
        let band = geometry.trajectory.is_none().then_some(start..start + kept[2]);
        let length = band.as_ref().map_or(layout[2], Range::len);
        let room = if channels > 1 { COVARIANCE_SAMPLES.next_multiple_of(length) * channels } else { 0 };
        let (readout, spectra) = (memory.zeros(layout[2]), memory.room(room).unwrap_or_default());
        Self { channels, band, readout, spectra, level: None }
    }

    /// The length of each of the `spectra`.
    pub fn length(&self) -> usize {
        self.band.as_ref().map_or(self.readout.len(), Range::len)
    }

    pub fn read(
        &mut self,
        frame: &Frame<'_>,
        unit: Unit,
        coils: ChannelSet,
        fourier: &mut Fourier,
    ) -> Result<(), SliceError> {
        let (channels, length) = (self.channels, self.readout.len());
        let (mut power, mut samples) = (0.0, 0);
        self.spectra.clear();
        for (index, readout) in frame.noise.chunks_exact(length).enumerate() {
            self.readout.copy_from_slice(readout);
            unit.adopt(&mut self.readout, frame.forward_fft);
            if self.band.is_some() {
                fourier.along(2, &mut self.readout, [1, 1, length], Direction::ToImage);
            }
            let band = &self.readout[self.band.clone().unwrap_or(0..length)];
            if coils.contains(index % channels) {
                power += band.iter().map(|sample| f64::from(sample.norm_sqr())).sum::<f64>();
                samples += band.len();
            }
            if self.spectra.len() + band.len() <= self.spectra.capacity() {
                self.spectra.extend(band);
            }
        }
        self.level = (power > 0.0).then(|| (power / (2 * samples) as f64).sqrt() as f32);
        if power.is_finite() { Ok(()) } else { Err(SliceError::NoiseLevel) }
    }
}
