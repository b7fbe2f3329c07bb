//! Where the samples of one readout lie off the grid: by its own trajectory, or by one that the user gave.

use super::{EncodingSpace, inconsistent, units::TrajectoryUnit};
use crate::{Trajectory, formats::mrd::Acquisition, scan::ScanError};

/// Where the places of a slice's readouts come from.
#[derive(Clone, Debug)]
pub(super) enum PlaceSource {
    Own,
    /// The counters of each readout choose its row.
    Given(Trajectory, TrajectoryUnit),
}

impl PlaceSource {
    /// The source for a slice that begins with this readout.
    pub fn of(readout: &Acquisition, given: Option<&Trajectory>, encoding: &EncodingSpace) -> Result<Self, ScanError> {
        let Some(given) = given.filter(|_| !readout.has_trajectory()) else { return Ok(Self::Own) };
        let matrix = given.matrix();
        // A flat trajectory serves each partition of a stack.
        let is_for = |space: [usize; 3]| matrix[1..] == space[1..] && [1, space[0]].contains(&matrix[0]);
        let unit = if is_for(encoding.encoded.matrix) {
            TrajectoryUnit::Cycles
        } else if is_for(encoding.wanted.matrix) {
            TrajectoryUnit::WantedCycles
        } else {
            let [given, encoded, wanted] = [matrix, encoding.encoded.matrix, encoding.wanted.matrix]
                .map(|[planes, rows, columns]| format!("{rows}x{columns}x{planes}"));
            return Err(inconsistent(format!(
                "--matrix is {given}, but the header encodes {encoded} and asks for {wanted}: give one of those"
            )));
        };
        let source = Self::Given(given.clone(), unit);
        if encoding.lines.is_stated {
            source.check_lines(encoding.lines.len(), encoding)?;
        }
        Ok(source)
    }

    /// Fails unless a given trajectory has a row for each of this many values of the line counter, and no more.
    pub fn check_lines(&self, lines: usize, encoding: &EncodingSpace) -> Result<(), ScanError> {
        let Self::Given(given, _) = self else { return Ok(()) };
        let readouts = lines.saturating_mul(partitions_in(given, encoding));
        if readouts == given.readouts() {
            return Ok(());
        }
        Err(inconsistent(format!(
            "the trajectory has {} readouts, but the scan's counters number {readouts}",
            given.readouts()
        )))
    }

    /// The third coordinate, row and column of each kept sample, in the order of the samples.
    pub fn places(&self, readout: &Acquisition, encoding: &EncodingSpace) -> Result<Vec<[f32; 3]>, ScanError> {
        match self {
            Self::Own => own_places(readout, encoding),
            Self::Given(..) if readout.has_trajectory() => {
                Err(inconsistent("some readouts of a slice carry a trajectory, and others none"))
            }
            Self::Given(given, _) => given_places(readout, given, encoding),
        }
    }
}

fn own_places(readout: &Acquisition, encoding: &EncodingSpace) -> Result<Vec<[f32; 3]>, ScanError> {
    let (kept, line) = (readout.kept()?, readout.header.kspace_encode_step_1);
    if !readout.has_trajectory() {
        return Err(inconsistent(format!(
            "the header calls the trajectory \"{}\", but readout {line} carries none: give --trajectory and --matrix",
            encoding.other_trajectory.unwrap_or_default()
        )));
    }
    let (dimensions, samples) = (usize::from(readout.header.trajectory_dimensions), readout.length());
    if dimensions < 2 || readout.trajectory.len() != dimensions * samples {
        return Err(inconsistent(format!(
            "the trajectory of readout {line} has {} numbers in {dimensions} dimensions, but its {samples} samples need \
             two or more each",
            readout.trajectory.len()
        )));
    }
    let points = readout.trajectory[kept.start * dimensions..kept.end * dimensions].chunks_exact(dimensions);
    let places: Vec<_> = points.map(|point| [point.get(2).copied().unwrap_or(0.0), point[1], point[0]]).collect();
    match places.iter().position(|place| !place.iter().all(|coordinate| coordinate.is_finite())) {
        Some(at) => Err(inconsistent(format!(
            "the trajectory is NaN or infinite at readout {line}, sample {}",
            kept.start + at
        ))),
        None => Ok(places),
    }
}

/// The trajectory may list the discarded samples too.
fn given_places(
    readout: &Acquisition,
    given: &Trajectory,
    encoding: &EncodingSpace,
) -> Result<Vec<[f32; 3]>, ScanError> {
    let [partition, line] = [readout.header.kspace_encode_step_2, readout.header.kspace_encode_step_1].map(usize::from);
    let lines = given.readouts() / partitions_in(given, encoding);
    let block = if given.matrix()[0] > 1 { partition.checked_sub(encoding.partitions.first) } else { Some(0) };
    let row = line.checked_sub(encoding.lines.first).filter(|&line| line < lines).zip(block);
    let places = row.and_then(|(line, block)| given.places().chunks_exact(given.samples()).nth(block * lines + line));
    let places = places.ok_or_else(|| {
        inconsistent(format!(
            "the trajectory has {} readouts, and none for line {line} of partition {partition}",
            given.readouts()
        ))
    })?;
    match readout.kept()? {
        kept if kept.len() == places.len() => Ok(places.to_vec()),
        kept if readout.length() == places.len() => Ok(places[kept].to_vec()),
        kept => Err(inconsistent(format!(
            "the trajectory has readouts of {} samples, but the scan of {}",
            places.len(),
            kept.len()
        ))),
    }
}

/// A 3D trajectory lists the readouts of one announced partition after those of another.
fn partitions_in(given: &Trajectory, encoding: &EncodingSpace) -> usize {
    if given.matrix()[0] > 1 && encoding.partitions.is_stated { encoding.partitions.len() } else { 1 }
}
