//! The edges: raw scans, the stream, files, the command and the C interface.

mod c_interface;
mod files;
mod raw_scans;
mod server;
mod support;
mod wire;
