//! Plants small bright lesions in a scan, and measures how much of their contrast reaches the image.

use automap_gate::Complex32;
use ndarray::{Array3, s};
use serde::Serialize;

use super::{
    fourier,
    page::percent,
    scans::Scan,
    statistics::{mean, quantile},
};

/// Each kind's side in pixels, and its contrast in noise deviations.
const KINDS: [(usize, f32); 3] = [(1, 5.0), (2, 4.0), (3, 3.0)];
/// Lesions lie this many pixels apart. It is odd, so that they meet a strided network in every alignment.
const PITCH: usize = 15;
/// A lesion's neighbouring planes have none, so that they cannot lend it contrast.
const PLANE_PITCH: usize = 3;
/// A lesion is planted where the truth exceeds `TISSUE` this many pixels to every side.
const MARGIN: usize = 3;
const TISSUE: f32 = 0.3;

pub struct Lesion {
    /// An index into `KINDS`.
    kind: usize,
    corner: [usize; 3],
    contrast: f32,
}

/// The same scan, noise included, with lesions of every kind in its tissue.
pub fn plant(scan: &Scan) -> (Scan, Vec<Lesion>) {
    let (mut image, mut truth) = (fourier::to_image(&scan.kspace), scan.truth.clone());
    let (planes, rows, columns) = image.dim();
    let grid = |length: usize| (MARGIN..length.saturating_sub(MARGIN)).step_by(PITCH);
    let mut lesions = Vec::new();
    for plane in (0..planes).step_by(PLANE_PITCH) {
        for (row, column) in grid(rows).flat_map(|row| grid(columns).map(move |column| (row, column))) {
            let around = s![plane, row - MARGIN..=row + MARGIN, column - MARGIN..=column + MARGIN];
            if scan.truth.slice(around).iter().all(|&pixel| pixel > TISSUE) {
                let kind = lesions.len() % KINDS.len();
                let (side, deviations) = KINDS[kind];
                let contrast = deviations * scan.noise as f32;
                // A lesion has the phase of the tissue around it.
                let signal = Complex32::from_polar(contrast, image.slice(around).sum().arg());
                let square = s![plane, row..row + side, column..column + side];
                image.slice_mut(square).mapv_inplace(|pixel| pixel + signal);
                truth.slice_mut(square).mapv_inplace(|pixel| pixel + contrast);
                lesions.push(Lesion { kind, corner: [plane, row, column], contrast });
            }
        }
    }
    (Scan { truth, ..scan.with_kspace(fourier::to_kspace(&image)) }, lesions)
}

/// The share of its contrast that each lesion kept, for each kind.
#[derive(Default)]
pub struct Shares([Vec<f64>; KINDS.len()]);

#[derive(Serialize)]
pub struct Survival {
    side: usize,
    deviations: f32,
    lesions: usize,
    mean: Option<f64>,
    /// One lesion in twenty keeps less than this.
    low: Option<f64>,
}

impl Shares {
    /// The images are those of one scan, before and after `plant`.
    pub fn add(&mut self, lesions: &[Lesion], healthy: &Array3<f32>, ill: &Array3<f32>) {
        let change = ill - healthy;
        for &Lesion { kind, corner: [plane, row, column], contrast } in lesions {
            let side = KINDS[kind].0;
            let square = change.slice(s![plane, row..row + side, column..column + side]);
            self.0[kind].extend(mean(square.iter().map(|pixel| pixel / contrast)));
        }
    }

    pub fn survival(&self) -> Vec<Survival> {
        let summary = |((side, deviations), shares): (_, &Vec<f64>)| Survival {
            side,
            deviations,
            lesions: shares.len(),
            mean: mean(shares.iter().copied()),
            low: quantile(shares.iter().copied(), 0.05),
        };
        KINDS.into_iter().zip(&self.0).map(summary).collect()
    }
}

pub const EXPLANATION: &str = "A lesion's column gives the mean share of its contrast that the network's image keeps, \
    and in brackets the share that one lesion in twenty falls below.";

/// A table's head: these columns, and then one for each kind.
pub fn head(columns: &[&str]) -> Vec<String> {
    let kinds = KINDS.map(|(side, deviations)| format!("{side}x{side} lesion of {deviations} deviations"));
    columns.iter().map(ToString::to_string).chain(kinds).collect()
}

/// A row of that table.
pub fn row(cells: impl IntoIterator<Item = String>, kinds: &[Survival]) -> Vec<String> {
    let cell = |kind: &Survival| kind.mean.map(|_| format!("{} ({})", percent(kind.mean), percent(kind.low)));
    cells.into_iter().chain(kinds.iter().map(|kind| cell(kind).unwrap_or_default())).collect()
}

#[cfg(test)]
mod tests {
    use automap_gate::Complex32;
    use ndarray::Array3;

    use super::{Scan, Shares, fourier, plant};

    #[test]
    fn the_inverse_fft_keeps_every_lesion_whole_whatever_the_phase() {
        let truth = Array3::from_elem((4, 40, 40), 0.6);
        let kspace = fourier::to_kspace(&truth.mapv(|pixel| Complex32::from_polar(pixel, 2.0)));
        let healthy = Scan { subject: String::new(), first_plane: 0, kspace, truth, noise: 0.05, baselines: None };
        let (ill, lesions) = plant(&healthy);
        let mut shares = Shares::default();
        shares.add(&lesions, &healthy.plain(), &ill.plain());
        for kind in shares.survival() {
            assert_eq!(kind.lesions, 6);
            assert!((kind.mean.unwrap() - 1.0).abs() < 1e-3);
        }
    }
}
