//! The MRD v1 stream, also known as ISMRMRD: its messages, and the server's side of the conversation.

pub(super) mod acquisition;
pub(super) mod header;
mod image;
mod message;
mod session;

pub use acquisition::{Acquisition, AcquisitionHeader};
pub use image::{Image, ImageHeader};
pub use message::{MAX_MESSAGE_BYTES, Message};
pub use session::{Tally, serve};

pub(super) const VERSION_2_ADVICE: &str = "this is an MRD v2 stream, and only v1 is supported: \
    convert it with `python -m mrd.tools.mrd_to_ismrmrd` from the package mrd-python, and send the result to `serve`";

// Headers and samples are read and written as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));
