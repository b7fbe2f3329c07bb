//! What makes a model file. No frame passes through here.

pub mod calibration;
pub mod field_fit;
mod import;
