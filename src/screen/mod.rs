//! What the measured data say before any network runs: how k-space was sampled, the noise level, and faults.

mod flags;
mod noise;
mod sampling;

pub use flags::{Flag, Flags};
pub(crate) use noise::NoiseMeter;
use sampling::SamplingCheck;
pub(crate) use sampling::{Coverage, LOST_LINE_POWER};

use crate::{Complex32, Matrix};

/// On a shorter side, statistics along a line mean nothing, and no fault is flagged.
pub(crate) const SHORTEST_SIDE: usize = 8;

pub(crate) struct Findings {
    pub coverage: Coverage,
    /// The share of samples that are not empty.
    pub measured_share: f32,
    /// The sum of the squared samples.
    pub energy: f32,
    /// Deviation of each part of a pixel, inside the anatomy.
    pub noise_sd: f32,
    pub flags: Flags,
}

pub(crate) struct Screen {
    matrix: Matrix,
    sampling: SamplingCheck,
    noise: NoiseMeter,
}

/// The spike test alone, for k-space of any scale that the engine will not see as it is.
pub(crate) fn has_spike(kspace: ndarray::ArrayView2<'_, Complex32>) -> bool {
    let peak = kspace.fold(0.0, |peak: f32, sample| peak.max(sample.re.abs()).max(sample.im.abs()));
    let mut sampling = SamplingCheck::new(Matrix::new(kspace.nrows(), kspace.ncols()));
    kspace.nrows().min(kspace.ncols()) >= SHORTEST_SIDE && peak.is_normal() && {
        sampling.examine(&kspace.iter().map(|sample| sample / peak).collect::<Vec<_>>(), None);
        sampling.has_spike()
    }
}

impl Screen {
    pub fn new(matrix: Matrix) -> Self {
        Self { matrix, sampling: SamplingCheck::new(matrix), noise: NoiseMeter::new(matrix) }
    }

    pub fn reserved_bytes(matrix: Matrix) -> usize {
        SamplingCheck::reserved_bytes(matrix) + NoiseMeter::reserved_bytes(matrix)
    }

    /// `kspace` peaks near one, `plain` is its inverse FFT, and `mask` is the sampling that the model expects.
    pub fn examine(&mut self, kspace: &[Complex32], plain: &[Complex32], mask: Option<&[bool]>) -> Findings {
        let sampling = self.sampling.examine(kspace, mask);
        let noise_sd = self.noise.measure(plain);
        let mut flags = Flags::default();
        if self.matrix.rows.min(self.matrix.columns) >= SHORTEST_SIDE {
            // Undersampling streaks the image along whole lines, as interference does.
            let aliased = mask.is_some() || sampling.coverage == Coverage::Undersampled;
            flags.set(Flag::Spike, self.sampling.has_spike());
            flags.set(Flag::LostLines, sampling.lost_lines);
            flags.set(Flag::Interference, self.noise.has_interference() && !aliased);
        }
        Findings {
            coverage: sampling.coverage,
            measured_share: sampling.measured_share,
            energy: sampling.energy,
            noise_sd,
            flags,
        }
    }
}
