//! What the whole gate does to a set of planes.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    page::{Page, decibels, percent},
    rows::{Measure, Method, Row, at, level_name, levels},
    statistics::{mean, quantile},
};

/// A loss of more than this counts as harm.
const HARM_DB: f64 = 0.5;

#[derive(Serialize)]
pub struct Tally {
    pub name: String,
    planes: usize,
    accepted: usize,
    flagged: usize,
    unfamiliar: usize,
    referred: BTreeMap<&'static str, usize>,
    /// This and the figures after it are of the accepted planes.
    mean_gain_db: Option<f64>,
    mean_error: Option<f64>,
    harmed: usize,
    /// The median of `|predicted_error / error - 1|`.
    median_miss: Option<f64>,
}

impl Tally {
    pub fn new<'a>(name: impl Into<String>, rows: impl Iterator<Item = &'a Row> + Clone) -> Self {
        let accepted = || rows.clone().filter(|row| row.reason.is_none());
        let error = |row: &Row| row.errors[&Measure::Anatomy];
        let miss = |row: &Row| Some((row.scores.get(&Method::PredictedError)? / error(row) - 1.0).abs());
        let mut referred = BTreeMap::new();
        rows.clone().filter_map(|row| row.reason).for_each(|reason| *referred.entry(reason.name()).or_default() += 1);
        Self {
            name: name.into(),
            planes: rows.clone().count(),
            accepted: accepted().count(),
            flagged: rows.clone().filter(|row| !row.flags.is_empty()).count(),
            unfamiliar: rows.clone().filter(|row| row.unfamiliar).count(),
            referred,
            mean_gain_db: mean(accepted().map(|row| row.gain_db)),
            mean_error: mean(accepted().map(error)),
            harmed: accepted().filter(|row| row.gain_db < -HARM_DB).count(),
            median_miss: quantile(accepted().filter_map(miss), 0.5),
        }
    }

    pub fn by_level(rows: &[Row]) -> anyhow::Result<Vec<Self>> {
        Ok(levels(rows)?.into_iter().map(|level| Self::new(level_name(level), at(rows, level))).collect())
    }
}

pub fn write<'a>(page: &mut Page, caption: &str, tallies: impl IntoIterator<Item = &'a Tally>) {
    let head = [
        "",
        "Accepted",
        "Flagged",
        "Unfamiliar",
        "Gain when accepted",
        "Error when accepted",
        "Over 0.5 dB worse",
        "Median miss of predicted_error",
        "Referred",
    ];
    let rows = tallies.into_iter().map(|tally| {
        let referred: Vec<_> = tally.referred.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        vec![
            tally.name.clone(),
            format!("{} of {}", tally.accepted, tally.planes),
            tally.flagged.to_string(),
            tally.unfamiliar.to_string(),
            decibels(tally.mean_gain_db),
            percent(tally.mean_error),
            tally.harmed.to_string(),
            percent(tally.median_miss),
            referred.join(", "),
        ]
    });
    page.table(caption, &head, rows);
}
