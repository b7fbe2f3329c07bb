//! Faults of the receiver, and motion. They are flagged and not mended, and neither path cures them.

mod edges;
mod motion;
mod offset;
mod receiver;
mod samples;
mod spikes;

pub(crate) use motion::MotionCheck;
pub(crate) use receiver::ReceiverCheck;
