//! A folder of scans with their truth, and each slice's scores and errors.

use std::{
    collections::BTreeMap,
    f32::consts::TAU,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use automap_gate::{
    Complex32, Engine, Flags, Matrix, Model, Reason, Settings, Verdict, calibration::relative_error, formats::npy,
};
use serde::Serialize;

/// A way to score a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Lipschitz,
    Variance,
    PredictedError,
    OodScore,
    Ensemble,
    Dropout,
    InputEnergy,
    FilledArea,
}

impl Method {
    pub fn title(self) -> &'static str {
        match self {
            Self::Lipschitz => "Lipschitz value",
            Self::Variance => "Variance of outputs",
            Self::PredictedError => "predicted_error",
            Self::OodScore => "ood_score",
            Self::Ensemble => "Ensemble of 4",
            Self::Dropout => "50 dropout passes",
            Self::InputEnergy => "Input energy",
            Self::FilledArea => "Filled area",
        }
    }

    /// Passes through a network besides the one for the image, and the networks that must be trained.
    pub fn cost(self, probes: usize) -> (usize, usize) {
        match self {
            Self::Lipschitz | Self::Variance | Self::PredictedError => (probes, 1),
            Self::Ensemble => (3, 4),
            Self::Dropout => (50, 1),
            Self::OodScore | Self::InputEnergy | Self::FilledArea => (0, 1),
        }
    }
}

/// One slice, scaled so that the 99th percentile of its truth is 1.
#[derive(Clone)]
pub struct Slice {
    pub subject: String,
    pub index: usize,
    pub matrix: Matrix,
    pub truth: Vec<f32>,
    kspace: Vec<Complex32>,
    noise: f64,
    /// The variances of the ensemble and of dropout, if the recipe computed them.
    baselines: Option<[f64; 2]>,
}

/// What became of one slice. The errors are those of the network's image, whether or not it is accepted.
#[derive(Serialize)]
pub struct Row {
    pub subject: String,
    pub slice: usize,
    pub noise: f64,
    pub reason: Option<Reason>,
    pub flags: Flags,
    /// The mean absolute error inside the anatomy.
    pub error: f64,
    /// The same over the whole image, as the paper takes it.
    pub whole_error: f64,
    /// The inverse FFT's squared error inside the anatomy, over the network's.
    pub gain_db: f64,
    pub scores: BTreeMap<Method, f64>,
}

#[derive(Default)]
pub struct Scans(pub Vec<Slice>);

/// Each NAME.npy that has a NAME.truth.npy.
pub fn scan_files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("{folder:?}"))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension().is_some_and(|ending| ending == "npy") && file.with_extension("truth.npy").exists()
    });
    files.sort();
    ensure!(!files.is_empty(), "{folder:?} holds no NAME.npy with a NAME.truth.npy");
    Ok(files)
}

impl Scans {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let (files, list) = (scan_files(folder)?, folder.join("noise.json"));
        let text = std::fs::read_to_string(&list).with_context(|| format!("{list:?}"))?;
        let noise: BTreeMap<String, Vec<f64>> =
            serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| format!("{list:?}"))?;
        let mut slices = Vec::new();
        for file in files {
            let subject = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let (kspace, truth) = (npy::read_kspace(&file)?, npy::read_real(file.with_extension("truth.npy"))?);
            let (count, rows, columns) = kspace.dim();
            ensure!(truth.shape() == kspace.shape(), "{file:?} and its truth differ in shape");
            let levels = noise.get(&subject).filter(|levels| levels.len() == count);
            let levels = levels.with_context(|| format!("{list:?} has no level for each slice of {subject:?}"))?;
            let baselines = Some(file.with_extension("baselines.npy")).filter(|file| file.exists());
            let baselines = baselines.map(npy::read_real).transpose()?;
            ensure!(
                baselines.as_ref().is_none_or(|table| table.shape() == [count, 3]),
                "{file:?} has misshapen baselines"
            );
            for (index, (kspace, truth)) in kspace.outer_iter().zip(truth.outer_iter()).enumerate() {
                let scale = brightness(truth.iter().copied().collect());
                slices.push(Slice {
                    subject: subject.clone(),
                    index,
                    matrix: Matrix::new(rows, columns),
                    truth: truth.iter().map(|pixel| pixel / scale).collect(),
                    kspace: kspace.iter().map(|sample| sample / scale).collect(),
                    noise: levels[index],
                    baselines: baselines.as_ref().map(|table| [1, 2].map(|column| table[[index, column]].into())),
                });
            }
        }
        Ok(Self(slices))
    }

    /// The same scans of a subject who moves sideways by `shift(share of the rows acquired)` pixels.
    pub fn moved(&self, mut shift: impl FnMut(f32) -> f32) -> Self {
        let mut slices = self.0.clone();
        for Slice { kspace, matrix: Matrix { rows, columns }, .. } in &mut slices {
            for (row, line) in kspace.chunks_exact_mut(*columns).enumerate() {
                let turn = -TAU * shift(row as f32 / *rows as f32) / *columns as f32;
                for (column, sample) in line.iter_mut().enumerate() {
                    *sample *= Complex32::cis(turn * (column as f32 - (*columns / 2) as f32));
                }
            }
        }
        Self(slices)
    }

    /// One row for each slice, in order. `None` takes the model's own probe size.
    pub fn score(&self, model: &Model, probe_size: Option<f32>) -> anyhow::Result<Vec<Row>> {
        let mut rows = Vec::new();
        for run in self.0.chunk_by(|one, next| one.matrix == next.matrix) {
            let mut engine = run[0].engine(model, probe_size)?;
            for slice in run {
                rows.push(
                    slice.score(&mut engine).with_context(|| format!("{:?}, slice {}", slice.subject, slice.index))?,
                );
            }
        }
        Ok(rows)
    }
}

impl Slice {
    pub fn engine(&self, model: &Model, probe_size: Option<f32>) -> anyhow::Result<Engine> {
        let settings = Settings { probe_size, force: Some(automap_gate::Path::Network), ..Settings::default() };
        Ok(Engine::load(model, self.matrix, &settings)?)
    }

    /// The inverse FFT, the network's image, and the verdict.
    pub fn reconstruct(&self, engine: &mut Engine) -> anyhow::Result<(Vec<f32>, Vec<f32>, Verdict)> {
        let mut image = vec![0.0; self.kspace.len()];
        let verdict = engine.reconstruct(&self.kspace, &mut image)?;
        ensure!(verdict.reason.is_none(), "the network gave no image: {}", verdict.reason.map_or("", Reason::name));
        let last = engine.last_images().context("no image")?;
        Ok((last.plain.iter().map(|pixel| pixel.norm() * last.unit as f32).collect(), image, verdict))
    }

    fn score(&self, engine: &mut Engine) -> anyhow::Result<Row> {
        const ANATOMY: f32 = 0.1;
        /// High enough that noise in the air does not count.
        const FILLED: f32 = 0.3;
        let (plain, image, Verdict { scores, overruled, flags, .. }) = self.reconstruct(engine)?;
        let mean = |values: &mut dyn Iterator<Item = f32>| values.map(f64::from).sum::<f64>() / image.len() as f64;
        let squared_error = |image: &[f32]| {
            mean(
                &mut image
                    .iter()
                    .zip(&self.truth)
                    .map(|(pixel, &truth)| (pixel - truth).powi(2) * f32::from(truth > ANATOMY)),
            )
        };
        let edge = FILLED * brightness(plain.clone());
        let scores = [
            (Method::Lipschitz, scores.lipschitz),
            (Method::Variance, scores.variance),
            (Method::PredictedError, scores.predicted_error),
            (Method::OodScore, scores.ood_score),
            (Method::Ensemble, self.baselines.map(|both| both[0])),
            (Method::Dropout, self.baselines.map(|both| both[1])),
            (Method::InputEnergy, Some(mean(&mut self.kspace.iter().map(Complex32::norm_sqr)))),
            (Method::FilledArea, Some(mean(&mut plain.iter().map(|&pixel| f32::from(pixel > edge))))),
        ];
        Ok(Row {
            subject: self.subject.clone(),
            slice: self.index,
            noise: self.noise,
            reason: overruled,
            flags,
            error: relative_error(&image, &self.truth).context("the truth is blank")?,
            whole_error: mean(&mut image.iter().zip(&self.truth).map(|(pixel, truth)| (pixel - truth).abs())),
            gain_db: 10.0 * (squared_error(&plain) / squared_error(&image)).log10(),
            scores: scores.into_iter().filter_map(|(method, score)| Some((method, score?))).collect(),
        })
    }
}

fn brightness(mut image: Vec<f32>) -> f32 {
    let rank = ((image.len() - 1) as f32 * 0.99).round() as usize;
    *image.select_nth_unstable_by(rank, f32::total_cmp).1
}
