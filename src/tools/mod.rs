//! What makes a model file. No frame passes through here.

pub mod calibration;
mod import;
