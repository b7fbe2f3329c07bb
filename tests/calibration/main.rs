//! Thresholds from scans: the statistics, and the `calibrate` command.

#[cfg(feature = "command")]
mod command;
mod guarantee;
#[cfg(feature = "command")]
#[path = "../engine/phantom.rs"]
mod phantom;
#[cfg(feature = "command")]
mod stored;
#[cfg(feature = "command")]
#[path = "../engine/volume.rs"]
mod volume;
