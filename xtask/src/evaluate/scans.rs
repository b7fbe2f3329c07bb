//! A folder of scans with their truth, as the recipe writes it.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail, ensure};
use automap_gate::{Complex32, formats::npy};
use ndarray::{Array3, ArrayRef, ArrayView2, Axis, Dimension, s};
use serde::Deserialize;

use super::{fourier, statistics::quantile};
use crate::faults;

/// A 3D scan, or one slice, which is a scan of one plane.
#[derive(Clone)]
pub struct Scan {
    pub subject: String,
    /// Where its first plane lies in the subject's file.
    pub first_plane: usize,
    pub kspace: Array3<Complex32>,
    pub truth: Array3<f32>,
    pub noise: f64,
    /// The variances of the ensemble and of dropout, if the recipe computed them.
    pub baselines: Option<[f64; 2]>,
}

/// A subject's entry in `noise.json`, which also tells what kind of scan its file holds.
#[derive(Deserialize)]
#[serde(untagged)]
enum Noise {
    OfVolume(f64),
    OfSlices(Vec<f64>),
}

/// Every subject that the folder's `noise.json` lists, in the units of the files.
pub fn read(folder: &Path) -> anyhow::Result<Vec<Scan>> {
    let list = folder.join("noise.json");
    let text = std::fs::read_to_string(&list).with_context(|| format!("{list:?}"))?;
    let subjects: BTreeMap<String, Noise> =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{list:?}"))?;
    let mut scans = Vec::new();
    for (subject, noise) in subjects {
        scans.extend(read_subject(folder, &subject, noise).with_context(|| format!("{subject:?} in {folder:?}"))?);
    }
    ensure!(!scans.is_empty(), "{list:?} lists no scan");
    Ok(scans)
}

fn read_subject(folder: &Path, subject: &str, noise: Noise) -> anyhow::Result<Vec<Scan>> {
    let file = |ending| folder.join(format!("{subject}.{ending}"));
    let (kspace, truth) = (npy::read_kspace(file("npy"))?, npy::read_real(file("truth.npy"))?);
    ensure!(truth.shape() == kspace.shape(), "the k-space and its truth differ in shape");
    let (truth, count): (Array3<f32>, _) = (truth.into_dimensionality()?, kspace.len_of(Axis(0)));
    let (levels, planes) = match noise {
        Noise::OfVolume(level) => (vec![level], count),
        Noise::OfSlices(levels) if levels.len() == count => (levels, 1),
        Noise::OfSlices(levels) => bail!("noise.json has {} levels for {count} slices", levels.len()),
    };
    let baselines = Some(file("baselines.npy")).filter(|file| file.exists()).map(npy::read_real).transpose()?;
    ensure!(baselines.as_ref().is_none_or(|table| table.shape() == [levels.len(), 2]), "the baselines are misshapen");
    let scans = levels.into_iter().enumerate().map(|(index, noise)| {
        let part = s![index..index + planes, .., ..];
        let scan = Scan {
            subject: subject.to_owned(),
            first_plane: index,
            kspace: kspace.slice(part).to_owned(),
            truth: truth.slice(part).to_owned(),
            noise,
            baselines: baselines.as_ref().map(|table| [0, 1].map(|column| table[[index, column]].into())),
        };
        ensure!(brightness(&scan.truth) > 0.0, "the truth of scan {index} is blank");
        Ok(scan)
    });
    scans.collect()
}

impl Scan {
    /// Scaled so that the 99th percentile of its truth is 1.
    pub fn normalized(self) -> Self {
        let scale = brightness(&self.truth);
        Self { kspace: self.kspace / scale, truth: self.truth / scale, ..self }
    }

    /// The same subject, measured differently.
    pub fn with_kspace(&self, kspace: Array3<Complex32>) -> Self {
        Self { kspace, ..self.clone() }
    }

    /// A new slice of the same subject, with this truth and noise.
    pub fn simulated(&self, truth: ArrayView2<'_, f32>, noise: f64, seed: u64) -> Self {
        let kspace = faults::acquire(truth, noise as f32, seed).insert_axis(Axis(0));
        Self { kspace, truth: truth.insert_axis(Axis(0)).to_owned(), noise, ..self.clone() }
    }

    /// The magnitude of the inverse FFT.
    pub fn plain(&self) -> Array3<f32> {
        fourier::to_image(&self.kspace).mapv(Complex32::norm)
    }
}

/// The 99th percentile.
pub fn brightness<D: Dimension>(image: &ArrayRef<f32, D>) -> f32 {
    quantile(image.iter().copied().map(f64::from), 0.99).unwrap_or(0.0) as f32
}
