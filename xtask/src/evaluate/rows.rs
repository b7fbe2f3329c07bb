//! Runs scans through the engine, and measures each plane against its truth.

use std::collections::BTreeMap;

use anyhow::Context;
use automap_gate::{
    Flags, Model, Path, Reason, Settings, Verdict,
    scan::{Framing, Reconstructor, ScanSettings, Volume},
};
use ndarray::{Array3, ArrayRef2, Axis};
use serde::Serialize;

use super::{
    scans::{Scan, brightness},
    statistics::mean,
};

/// A pixel is anatomy where the truth exceeds this.
const ANATOMY: f32 = 0.1;
/// A pixel counts as filled above this share of the brightness, which noise in the air seldom reaches.
const FILLED: f32 = 0.3;

/// A way to score a plane.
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
}

/// A way to take a plane's mean absolute error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Anatomy,
    WholeImage,
    /// Over the whole image, when noise of a probe's size is added to the input.
    PerturbedPass,
}

impl Measure {
    pub fn title(self) -> &'static str {
        match self {
            Self::Anatomy => "error inside the anatomy",
            Self::WholeImage => "error over the whole image",
            Self::PerturbedPass => "error of a perturbed pass",
        }
    }
}

/// What became of one plane. The errors are those of the network's image, whether or not it is accepted.
#[derive(Clone, Serialize)]
pub struct Row {
    pub subject: String,
    pub plane: usize,
    pub noise: f64,
    /// Why the gate refers the plane.
    pub reason: Option<Reason>,
    pub unfamiliar: bool,
    pub flags: Flags,
    pub errors: BTreeMap<Measure, f64>,
    /// Over the inverse FFT.
    pub gain_db: f64,
    pub scores: BTreeMap<Method, f64>,
}

/// The images of a scan, and a row for each of its planes that has anatomy.
pub struct Outcome {
    pub images: Array3<f32>,
    /// What a referral would have delivered.
    pub plain: Array3<f32>,
    pub rows: Vec<Row>,
}

/// An engine that gives the network's image wherever it can, and says what the gate would have done.
pub struct Runner(Reconstructor);

impl Runner {
    /// `None` takes the model's own probe size.
    pub fn new(model: &Model, probe_size: Option<f32>) -> Self {
        let settings = Settings { probe_size, force: Some(Path::Network), ..Settings::default() };
        Self(Reconstructor::new(model.clone(), settings, ScanSettings { plain: true, ..ScanSettings::default() }))
    }

    pub fn run(&self, scan: &Scan) -> anyhow::Result<Outcome> {
        self.run_volume(
            scan,
            Volume::new(scan.kspace.clone().insert_axis(Axis(1)), Framing::whole(scan.kspace.dim().into())),
        )
    }

    /// `volume` stands in for the scan's own k-space.
    pub fn run_volume(&self, scan: &Scan, volume: Volume) -> anyhow::Result<Outcome> {
        let run = || -> anyhow::Result<Outcome> {
            let ([mut images, mut plain], mut rows) = ([(); 2].map(|()| Array3::zeros(scan.truth.dim())), Vec::new());
            for (plane, slice) in self.0.slices(volume)?.enumerate() {
                let slice = slice?;
                let fallback = slice.plain.context("the plain image was asked for")?;
                images.index_axis_mut(Axis(0), plane).assign(&slice.image);
                plain.index_axis_mut(Axis(0), plane).assign(&fallback);
                rows.extend(row(scan, plane, &fallback, &slice.image, &slice.verdict?));
            }
            Ok(Outcome { images, plain, rows })
        };
        run().with_context(|| format!("{:?}, plane {}", scan.subject, scan.first_plane))
    }

    pub fn rows(&self, scans: &[Scan]) -> anyhow::Result<Vec<Row>> {
        let rows = scans.iter().map(|scan| Ok(self.run(scan)?.rows));
        Ok(rows.collect::<anyhow::Result<Vec<_>>>()?.concat())
    }
}

fn row(scan: &Scan, plane: usize, plain: &ArrayRef2<f32>, image: &ArrayRef2<f32>, verdict: &Verdict) -> Option<Row> {
    let truth = scan.truth.index_axis(Axis(0), plane);
    let edge = FILLED * brightness(plain);
    let scores = [
        (Method::Lipschitz, verdict.scores.lipschitz),
        (Method::Variance, verdict.scores.variance),
        (Method::PredictedError, verdict.scores.predicted_error),
        (Method::OodScore, verdict.scores.ood_score),
        (Method::Ensemble, scan.baselines.map(|[ensemble, _]| ensemble)),
        (Method::Dropout, scan.baselines.map(|[_, dropout]| dropout)),
        (Method::InputEnergy, mean(plain.iter().map(|pixel| pixel * pixel))),
        (Method::FilledArea, mean(plain.iter().map(|&pixel| f32::from(pixel > edge)))),
    ];
    let errors = [
        (Measure::Anatomy, mean(errors_in_anatomy(image, &truth).map(f32::abs))?),
        (Measure::WholeImage, mean((image - &*truth).abs())?),
    ];
    Some(Row {
        subject: scan.subject.clone(),
        plane: scan.first_plane + plane,
        noise: scan.noise,
        reason: verdict.overruled.or(verdict.reason),
        unfamiliar: verdict.unfamiliar,
        flags: verdict.flags,
        errors: errors.into(),
        gain_db: gain_db(image, plain, &truth)?,
        scores: scores.into_iter().filter_map(|(method, score)| Some((method, score?))).collect(),
    })
}

fn errors_in_anatomy<'a>(image: &'a ArrayRef2<f32>, truth: &'a ArrayRef2<f32>) -> impl Iterator<Item = f32> + 'a {
    image.iter().zip(truth).filter(|(_, truth)| **truth > ANATOMY).map(|(pixel, truth)| pixel - truth)
}

/// How much smaller the squared error of `image` is than that of `other`, inside the anatomy, if there is any.
fn gain_db(image: &ArrayRef2<f32>, other: &ArrayRef2<f32>, truth: &ArrayRef2<f32>) -> Option<f64> {
    let squared_error = |image| mean(errors_in_anatomy(image, truth).map(|error| error * error));
    Some(10.0 * (squared_error(other)? / squared_error(image)?).log10())
}

/// The mean of the planes' gains.
pub fn mean_gain_db(images: &Array3<f32>, others: &Array3<f32>, truth: &Array3<f32>) -> Option<f64> {
    let planes = images.outer_iter().zip(others.outer_iter()).zip(truth.outer_iter());
    mean(planes.filter_map(|((image, other), truth)| gain_db(&image, &other, &truth)))
}

/// One noise level, or `None` for all together.
pub type Level = Option<f64>;

/// Each level among the rows, if there are several, and then all together.
pub fn levels(rows: &[Row]) -> anyhow::Result<Vec<Level>> {
    const MOST: usize = 8;
    let mut levels: Vec<f64> = rows.iter().map(|row| row.noise).collect();
    levels.sort_by(f64::total_cmp);
    levels.dedup();
    anyhow::ensure!(levels.len() <= MOST, "noise.json has over {MOST} different levels: round them");
    Ok(levels.iter().filter(|_| levels.len() > 1).copied().map(Some).chain([None]).collect())
}

pub fn level_name(level: Level) -> String {
    level.map_or("all".into(), |level| format!("noise {level}"))
}

pub fn at(rows: &[Row], level: Level) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().filter(move |row| level.is_none_or(|level| row.noise == level))
}

/// For each subject, one case for each of its rows at that level.
pub fn by_subject<T>(rows: &[Row], level: Level, case: impl Fn(&Row) -> T) -> Vec<Vec<T>> {
    rows.chunk_by(|one, next| one.subject == next.subject).map(|rows| at(rows, level).map(&case).collect()).collect()
}

/// A figure for each level, and for each method that scored all the rows.
pub fn by_method<T>(rows: &[&[Row]], levels: &[Level], cell: impl Fn(Method, Level) -> T) -> BTreeMap<Method, Vec<T>> {
    let rows = rows.iter().copied().flatten();
    let methods = rows.clone().take(1).flat_map(|row| row.scores.keys().copied());
    let everywhere = methods.filter(|method| rows.clone().all(|row| row.scores.contains_key(method)));
    everywhere.map(|method| (method, levels.iter().map(|&level| cell(method, level)).collect())).collect()
}
