//! Arithmetic on images and the ledger of memory, with no knowledge of MRI or of networks.

pub(crate) mod blocks;
pub(crate) mod complex;
pub(crate) mod covariance;
pub(crate) mod fourier;
pub(crate) mod lanes;
pub(crate) mod matrix;
pub mod memory;
pub(crate) mod nufft;
pub(crate) mod phase;
pub(crate) mod resample;
mod semicircle;
pub(crate) mod square;
pub(crate) mod wide;
