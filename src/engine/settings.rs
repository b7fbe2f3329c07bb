//! What the caller chooses, at load and per slice.

use super::LoadError;
use crate::{InstructionSet, MAX_PROBES, Model, Path};

/// The most threads that one engine can use.
pub const MAX_THREADS: usize = 64;

/// How an engine runs. The default takes the model's own probes and thresholds, on one thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The number of probes, from 1 to [`MAX_PROBES`]. `None` takes the model's, or [`Settings::DEFAULT_PROBES`].
    pub probes: Option<usize>,
    /// A probe's deviation over that of the network's input, from 0.0001 to 1. `None` takes the model's, or
    /// [`Settings::DEFAULT_PROBE_SIZE`].
    pub probe_size: Option<f32>,
    /// Replaces the model's limit on the Lipschitz value. For an uncalibrated model it is the only limit.
    pub threshold: Option<f64>,
    /// Overrides the gate's decision. The network still runs, and every score is reported.
    pub force: Option<Path>,
    /// The deviation of the noise in each part of a measured sample. `None` estimates it from each slice.
    pub noise_sd: Option<f32>,
    /// Threads that share the network's arithmetic, the caller's included, from 1 to [`MAX_THREADS`].
    pub threads: usize,
    /// The fastest kernels that may be used. `None` leaves it to the processor.
    pub instruction_set: Option<InstructionSet>,
    /// Loading refuses if it would keep more bytes than this.
    pub memory_budget: Option<usize>,
    /// Lets stock tract, which allocates on every slice, run nodes that have no operator here.
    pub allow_allocation: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            probes: None,
            probe_size: None,
            threshold: None,
            force: None,
            noise_sd: None,
            threads: 1,
            instruction_set: None,
            memory_budget: None,
            allow_allocation: false,
        }
    }
}

impl Settings {
    /// The number of probes for a model that has not been calibrated.
    pub const DEFAULT_PROBES: usize = 4;
    /// The size of a probe for a model that has not been calibrated.
    pub const DEFAULT_PROBE_SIZE: f32 = 0.1;

    /// The number and the size of the probes.
    pub(crate) fn probes_for(&self, model: &Model) -> (usize, f32) {
        let calibration = model.calibration();
        (
            self.probes.unwrap_or(calibration.map_or(Self::DEFAULT_PROBES, |calibration| calibration.probes)),
            self.probe_size
                .unwrap_or(calibration.map_or(Self::DEFAULT_PROBE_SIZE, |calibration| calibration.probe_size)),
        )
    }

    pub(super) fn check(&self, model: &Model) -> Result<(), LoadError> {
        let (probes, probe_size) = self.probes_for(model);
        let require =
            |holds: bool, name, allowed| if holds { Ok(()) } else { Err(LoadError::Setting { name, allowed }) };
        const _: () = assert!(MAX_PROBES == 16 && MAX_THREADS == 64, "the messages below name these limits");
        require((1..=MAX_PROBES).contains(&probes), "number of probes", "from 1 to 16")?;
        require((1e-4..=1.0).contains(&probe_size), "probe size", "from 0.0001 to 1")?;
        require(self.threshold.is_none_or(|threshold| threshold >= 0.0), "threshold", "zero or more")?;
        require(self.noise_sd.is_none_or(is_noise_level), "noise level", "finite, and zero or more")?;
        require((1..=MAX_THREADS).contains(&self.threads), "number of threads", "from 1 to 64")
    }
}

pub(super) fn is_noise_level(deviation: f32) -> bool {
    (0.0..=f32::MAX).contains(&deviation)
}

/// Extras for one slice.
#[derive(Debug, Default)]
pub struct SliceOptions<'a> {
    /// Replaces [`Settings::noise_sd`], for instance with the level of a noise scan.
    pub noise_sd: Option<f32>,
    /// Replaces [`Settings::force`].
    pub force: Option<Path>,
    /// Receives the deviation that noise leaves in each pixel of the delivered image, in its units: the noise level
    /// times the pixel's own Lipschitz value on the network path, and the noise level on the inverse FFT's.
    pub uncertainty: Option<&'a mut [f32]>,
}
