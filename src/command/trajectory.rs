//! The options that give a scan its trajectory.

use std::path::PathBuf;

use automap_gate::{
    Trajectory,
    formats::{self, FileError, ScanFile},
};

#[derive(clap::Args)]
pub struct TrajectoryOptions {
    /// The places of the samples in cycles over the field of view, for a bare array or for readouts that carry none:
    /// BART's .cfl, or a .npy shaped (readout, sample, axis) with the axes ([partition,] row, column). In --axes, row
    /// then names the readouts and column their samples
    #[arg(long, value_name = "FILE", requires = "matrix", help_heading = "Scan")]
    trajectory: Option<PathBuf>,
    /// The size of the image that the trajectory encodes
    #[arg(long, value_name = "ROWSxCOLUMNS[xPLANES]", value_parser = sides, requires = "trajectory", help_heading = "Scan")]
    matrix: Option<[usize; 3]>,
}

impl TrajectoryOptions {
    pub fn trajectory(&self) -> Result<Option<Trajectory>, FileError> {
        let given = self.trajectory.as_ref().zip(self.matrix);
        given.map(|(path, matrix)| formats::read_trajectory(path, matrix)).transpose()
    }

    /// The files that it is read from.
    pub fn sources(&self) -> Vec<PathBuf> {
        self.trajectory.as_deref().map(ScanFile::sources).unwrap_or_default()
    }
}

/// Gives the planes first.
fn sides(text: &str) -> Result<[usize; 3], &'static str> {
    match text.split(['x', 'X']).map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok(&[rows, columns]) => Ok([1, rows, columns]),
        Ok(&[rows, columns, planes]) => Ok([planes, rows, columns]),
        _ => Err("expected ROWSxCOLUMNS or ROWSxCOLUMNSxPLANES, such as 120x120"),
    }
}
