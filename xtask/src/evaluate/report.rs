//! Every figure of an evaluation. The JSON file is this structure.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use automap_gate::{Model, calibration::Referral};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Serialize;

use super::{
    scans::{Method, Row, Scans},
    statistics::{Estimate, auc, spearman},
};

const MOST_NOISE_LEVELS: usize = 8;
/// A loss of more than this counts as harm.
const HARM_DB: f64 = 0.5;

/// One noise level, or `None` for all together.
pub type Level = Option<f64>;

#[derive(Serialize)]
pub struct Report {
    pub model: String,
    pub probes: usize,
    pub levels: Vec<Level>,
    /// Each list of figures below has one entry for each of `levels`. The model's own probe size comes first.
    pub probe_sizes: Vec<ProbeSize>,
    pub familiar_gate: Vec<Gate>,
    pub unfamiliar_gate: Vec<Gate>,
    pub auc: BTreeMap<Method, Vec<Estimate>>,
    /// The error inside the anatomy against the share referred.
    pub referral: BTreeMap<Method, Vec<Vec<Referral>>>,
    /// The familiar scans, all levels together, under each kind of motion between lines.
    pub motion: Vec<(&'static str, Gate)>,
    pub unfamiliar: Vec<Row>,
}

#[derive(Serialize)]
pub struct ProbeSize {
    pub size: f32,
    /// With the error inside the anatomy.
    pub spearman: BTreeMap<Method, Vec<Estimate>>,
    pub spearman_whole_image: BTreeMap<Method, Vec<Estimate>>,
    pub familiar: Vec<Row>,
}

/// What the whole gate does to a set of slices.
#[derive(Serialize)]
pub struct Gate {
    pub slices: usize,
    pub accepted: usize,
    pub flagged: usize,
    pub referred: BTreeMap<&'static str, usize>,
    /// Among the accepted.
    pub mean_gain_db: f64,
    /// Accepted, and over half a decibel worse than the inverse FFT.
    pub harmed: usize,
    /// The median of `|predicted_error / error - 1|`.
    pub median_miss: Option<f64>,
}

pub fn at(rows: &[Row], level: Level) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().filter(move |row| level.is_none_or(|level| row.noise == level))
}

fn by_subject<T>(rows: &[Row], level: Level, case: impl Fn(&Row) -> T) -> Vec<Vec<T>> {
    rows.chunk_by(|one, next| one.subject == next.subject).map(|rows| at(rows, level).map(&case).collect()).collect()
}

impl Report {
    pub fn new(model: &Model, familiar: &Scans, unfamiliar: &Scans, other_sizes: &[f32]) -> anyhow::Result<Self> {
        let calibration =
            model.calibration().context("the model has no thresholds: run `automap-gate calibrate` first")?;
        let (rows, unfamiliar) = (familiar.score(model, None)?, unfamiliar.score(model, None)?);
        let mut levels: Vec<f64> = rows.iter().map(|row| row.noise).collect();
        levels.sort_by(f64::total_cmp);
        levels.dedup();
        ensure!(
            levels.len() <= MOST_NOISE_LEVELS,
            "noise.json has over {MOST_NOISE_LEVELS} different levels: round them"
        );
        let levels: Vec<Level> = levels.into_iter().map(Some).chain([None]).collect();
        let everywhere = |method: &Method| rows.iter().chain(&unfamiliar).all(|row| row.scores.contains_key(method));
        let methods: Vec<Method> = rows[0].scores.keys().copied().filter(everywhere).collect();

        let gate = |rows: &[Row]| levels.iter().map(|&level| Gate::of(at(rows, level))).collect();
        let (familiar_gate, unfamiliar_gate) = (gate(&rows), gate(&unfamiliar));
        let auc = table(if unfamiliar.is_empty() { &[] } else { &methods }, &levels, |method, level| {
            let [one, other] = [&rows, &unfamiliar].map(|rows| by_subject(rows, level, |row| row.scores[&method]));
            Estimate::resampled([&one, &other], |[familiar, unfamiliar]| auc(&familiar, &unfamiliar))
        });
        let referral = table(&methods, &levels, |method, level| {
            let cases: Vec<_> = at(&rows, level).map(|row| (row.scores[&method], Some(row.error))).collect();
            (0..19).filter_map(|step| Referral::of(&cases, f64::from(step) / 20.0)).collect()
        });

        let mut probe_sizes = vec![ProbeSize::new(calibration.probe_size, rows, &methods, &levels)];
        let probed: Vec<_> = methods.iter().copied().filter(|&method| method <= Method::PredictedError).collect();
        for &size in other_sizes.iter().filter(|&&size| size != calibration.probe_size) {
            probe_sizes.push(ProbeSize::new(size, familiar.score(model, Some(size))?, &probed, &levels));
        }
        let motion = motion(model, familiar)?;
        let (model, probes) = (model.hash().to_owned(), calibration.probes);
        Ok(Self {
            model,
            probes,
            levels,
            probe_sizes,
            familiar_gate,
            unfamiliar_gate,
            auc,
            referral,
            motion,
            unfamiliar,
        })
    }

    pub fn familiar(&self) -> &[Row] {
        &self.probe_sizes[0].familiar
    }
}

fn motion(model: &Model, scans: &Scans) -> anyhow::Result<Vec<(&'static str, Gate)>> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(0);
    let kinds: [(_, &mut dyn FnMut(f32) -> f32); 3] = [
        ("a step of 1 pixel", &mut |acquired| f32::from(acquired > 0.55)),
        ("a step of 4 pixels", &mut |acquired| 4.0 * f32::from(acquired > 0.55)),
        ("a tremor of up to 1 pixel", &mut |_| generator.random_range(-1.0..1.0)),
    ];
    kinds.into_iter().map(|(name, shift)| Ok((name, Gate::of(scans.moved(shift).score(model, None)?.iter())))).collect()
}

fn table<T>(methods: &[Method], levels: &[Level], cell: impl Fn(Method, Level) -> T) -> BTreeMap<Method, Vec<T>> {
    methods.iter().map(|&method| (method, levels.iter().map(|&level| cell(method, level)).collect())).collect()
}

impl ProbeSize {
    fn new(size: f32, familiar: Vec<Row>, methods: &[Method], levels: &[Level]) -> Self {
        let with = |error: fn(&Row) -> f64| {
            table(methods, levels, |method, level| {
                let subjects = by_subject(&familiar, level, |row| (row.scores[&method], error(row)));
                Estimate::resampled([&subjects], |[pairs]| spearman(&pairs))
            })
        };
        Self { size, spearman: with(|row| row.error), spearman_whole_image: with(|row| row.whole_error), familiar }
    }
}

impl Gate {
    fn of<'a>(rows: impl Iterator<Item = &'a Row> + Clone) -> Self {
        let gains: Vec<f64> = rows.clone().filter(|row| row.reason.is_none()).map(|row| row.gain_db).collect();
        let flagged = rows.clone().filter(|row| !row.flags.is_empty()).count();
        let mut referred = BTreeMap::new();
        rows.clone().filter_map(|row| row.reason).for_each(|reason| *referred.entry(reason.name()).or_default() += 1);
        let mut misses: Vec<f64> =
            rows.map(|row| (row.scores[&Method::PredictedError] / row.error - 1.0).abs()).collect();
        misses.sort_by(f64::total_cmp);
        Self {
            slices: misses.len(),
            accepted: gains.len(),
            flagged,
            referred,
            mean_gain_db: gains.iter().sum::<f64>() / gains.len() as f64,
            harmed: gains.iter().filter(|&&gain| gain < -HARM_DB).count(),
            median_miss: misses.get(misses.len() / 2).copied(),
        }
    }
}
