//! MRD streams, also known as ISMRMRD: the messages of version 1, and the server's side of the conversation.

mod acquisition;
mod fields;
mod header;
mod image;
mod listener;
mod message;
mod pipes;
mod session;
mod stream;
mod v2;

pub use super::marge::VolumeAxes;
pub(super) use acquisition::Purpose;
pub use acquisition::{Acquisition, AcquisitionHeader};
pub(super) use fields::Field;
pub(super) use header::{Header, wanted_space};
pub use image::{Image, ImageHeader};
pub use listener::serve_tcp;
pub use message::Message;
pub use pipes::serve_pipes;
pub use session::{ServeOptions, Tally, serve};
pub(super) use stream::read;

// Headers and samples are read and written as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));
