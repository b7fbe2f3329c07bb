//! Lines that are flagged for calibration. They show the coils' sensitivities to the images that lack them.

use std::{collections::BTreeMap, iter};

use ndarray::{Array2, Array4, Axis};

use super::{
    Counters, EncodingSpace,
    encoding::ROUNDING,
    group::{Group, Place, check_same_image},
};
use crate::{
    Complex32,
    formats::{calibration_lines::centred_on, mrd::Acquisition},
    scan::ScanError,
};

/// For one slice.
const MAX_SCANS: usize = 1024;

/// Calibration lines get one part in this many of a scan's memory.
const MEMORY_PARTS: usize = 8;

#[derive(Debug, Default)]
pub(super) struct CalibrationScans {
    by_slice: BTreeMap<u16, BTreeMap<Counters, Group>>,
    held_samples: usize,
}

/// What an image gets from them.
pub(super) enum Offer {
    /// The scan has none for its slice, or the image has them all itself.
    Nothing,
    /// On the image's grid.
    Lines(Array4<Complex32>),
    /// Why they cannot serve.
    Unusable(&'static str),
}

impl CalibrationScans {
    /// Keeps a line, and gives the memory that this took, counted in samples. No image depends on it, so a line that
    /// fits neither the others nor the memory is left out.
    pub fn push(&mut self, readout: &Acquisition, encoding: &EncodingSpace, place: Place, max_samples: usize) -> usize {
        let (counters, channels) = (Counters::of(&readout.header), usize::from(readout.header.active_channels));
        let samples = encoding.encoded.matrix.iter().fold(channels, |product, &side| product.saturating_mul(side));
        if channels < 2 || samples > max_samples || self.held_samples > max_samples / MEMORY_PARTS {
            return 0;
        }
        let scans = self.by_slice.entry(counters.slice).or_default();
        let held = scans.remove(&counters);
        let before = held.as_ref().map_or(0, Group::held_samples);
        let fresh = || Group::new(&readout.header, encoding).ok().filter(|_| scans.len() < MAX_SCANS);
        let Some(mut group) = held.or_else(fresh) else { return 0 };
        let _ = group.push(readout, place);
        let taken = scans.entry(counters).or_insert(group).held_samples() - before;
        self.held_samples += taken;
        taken
    }

    pub fn offer(&self, counters: Counters, image: &Group) -> Result<Offer, ScanError> {
        // The one from the image's own repetition comes first, then the latest before it, and of those its own echo.
        let distance = |other: &Counters| {
            (other.repetition > counters.repetition, other.repetition.abs_diff(counters.repetition), *other != counters)
        };
        let scans = self.by_slice.get(&counters.slice).into_iter().flatten();
        let Some((_, scan)) = scans.min_by_key(|(other, _)| distance(other)) else { return Ok(Offer::Nothing) };
        let came = scan.came.view().into_dyn();
        let came: Array2<_> = centred_on(came, image.came.shape())?.into_dimensionality().expect("it has two axes");
        if iter::zip(&came, &image.came).all(|(&lines, &image)| lines == 0 || image > 0) {
            return Ok(Offer::Nothing);
        }
        let extents = [scan, image].map(|group| group.encoding.encoded.field_of_view);
        let is_alike = |axis: usize| (extents[0][axis] - extents[1][axis]).abs() <= ROUNDING * extents[1][axis];
        let cause = if check_same_image(&image.source, &scan.source).is_err() {
            "have another position or other channels"
        } else if !(usize::from(image.came.nrows() == 1)..3).all(is_alike) {
            "encode another field of view"
        } else if !is_block_about_centre(&came) {
            "are no unbroken block about the centre"
        } else {
            let kspace = scan.mean_of_waiting(None)?.into_volume(scan.encoding.framing).kspace;
            let lines = centred_on(kspace.view().into_dyn(), &image.shape())?;
            if lines.iter().all(|sample| sample.is_finite()) {
                return Ok(Offer::Lines(lines.into_dimensionality().expect("it has four axes")));
            }
            "hold NaN or infinity"
        };
        Ok(Offer::Unusable(cause))
    }
}

/// A gap would fold the image from which the sensitivities are read. The block may have rounded corners.
fn is_block_about_centre(came: &Array2<u32>) -> bool {
    let is_unbroken = |axis| {
        came.lanes(Axis(axis)).into_iter().all(|lane| {
            let mut after_run = lane.iter().skip_while(|&&count| count == 0).skip_while(|&&count| count > 0);
            after_run.all(|&count| count == 0)
        })
    };
    came[[came.nrows() / 2, came.ncols() / 2]] > 0 && is_unbroken(0) && is_unbroken(1)
}
