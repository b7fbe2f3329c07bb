//! What the caller chooses, at load and per slice.

use super::LoadError;
use crate::{InstructionSet, MAX_PROBES, Model, Path, gate::Overrides, model::NetworkOptions};

/// The most threads that one engine can use.
pub const MAX_THREADS: usize = 64;

/// With the terms that need no probe, a window of this share ranks errors nearly as well as a probe of the whole plane.
const PROBE_SHARE: f32 = 0.16;

/// How an engine runs. The default takes the model's own probes and thresholds, on one thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The number of probes, from 1 to [`MAX_PROBES`]. `None` takes the model's: four for an imported AUTOMAP, and one
    /// for the default model.
    pub probes: Option<usize>,
    /// A probe's deviation, from 0.0001 to 1: over that of the noise for the default model, and over that of the input
    /// for an imported AUTOMAP. `None` takes the model's. With any other size, its thresholds do not apply.
    pub probe_size: Option<f32>,
    /// Replaces the model's limit on the Lipschitz value. For an uncalibrated model it is the only limit.
    pub threshold: Option<f64>,
    /// Overrides the gate's decision. The network still runs, and every score is reported.
    pub force: Option<Path>,
    /// Refers unfamiliar anatomy even if the model would deliver it.
    pub refer_unfamiliar: bool,
    /// Runs the network for its scores even on a frame whose sampling has already referred it.
    pub score_referred: bool,
    /// The deviation of the noise in each part of a measured sample. The data's own level is used where that is lower.
    pub noise_sd: Option<f32>,
    /// Threads that share the work, the caller's included, from 1 to [`MAX_THREADS`].
    pub threads: usize,
    /// The fastest kernels that may be used. `None` leaves it to the processor.
    pub instruction_set: Option<InstructionSet>,
    /// Loading refuses if it would take more heap than this at its peak: what it keeps, the model, and 4 MiB.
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
            refer_unfamiliar: false,
            score_referred: false,
            noise_sd: None,
            threads: 1,
            instruction_set: None,
            memory_budget: None,
            allow_allocation: false,
        }
    }
}

impl Settings {
    /// The number and the size of the probes.
    pub(crate) fn probes_for(&self, model: &Model) -> (usize, f32) {
        let uncalibrated = if model.has_stages() { (1, 0.5) } else { (4, 0.1) };
        let (count, size) = model.calibration().map_or(uncalibrated, |found| (found.probes, found.probe_size));
        (self.probes.unwrap_or(count), self.probe_size.unwrap_or(size))
    }

    /// The share of a plane that a probe covers.
    pub(crate) fn probe_share_for(model: &Model) -> f32 {
        let uncalibrated = if model.has_stages() { PROBE_SHARE } else { 1.0 };
        model.calibration().map_or(uncalibrated, |found| found.probe_share)
    }

    pub(super) fn overrides_for(&self, model: &Model) -> Overrides {
        let Self { threshold, refer_unfamiliar, .. } = *self;
        Overrides { probe_size: self.probes_for(model).1, threshold, refer_unfamiliar }
    }

    pub(super) fn network_options(&self, model: &Model) -> NetworkOptions {
        let (probes, probe_size) = self.probes_for(model);
        let Self { threads, instruction_set, allow_allocation, .. } = *self;
        NetworkOptions {
            probes,
            probe_size,
            probe_share: Self::probe_share_for(model),
            threads,
            instruction_set,
            allow_allocation,
        }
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
    /// Receives the deviation that noise leaves in each pixel of the delivered image, in its units: the noise there
    /// times the pixel's own Lipschitz value on the network path, and the noise itself on the inverse FFT's. For the
    /// default model it takes four more passes.
    pub uncertainty: Option<&'a mut [f32]>,
}
