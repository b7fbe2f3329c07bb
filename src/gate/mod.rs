//! Thresholds to a verdict.

use serde::{Deserialize, Serialize};

/// A model's probes and thresholds, and how they were found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Calibration {}
