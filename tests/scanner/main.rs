//! The edges: raw scans, the stream, files, the command and the C interface.

mod arrays;
mod c_interface;
mod field_maps;
mod files;
mod folder;
mod labels;
mod outputs;
mod raw_scans;
mod repeats;
mod server;
mod support;
mod wire;
