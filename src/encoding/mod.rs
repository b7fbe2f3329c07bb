//! The linear map from an image to the samples of each channel, and its adjoint.

mod coils;
mod sensitivity;

pub(crate) use coils::Coils;
