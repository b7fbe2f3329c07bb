//! The edges: raw scans, the stream, files, the command and the C interface.

mod arrays;
mod c_interface;
mod calibration_lines;
mod field_maps;
mod files;
mod folder;
mod labels;
mod off_grid;
mod off_grid_refusals;
mod outputs;
mod raw_scans;
mod repeats;
mod server;
mod support;
mod wire;
