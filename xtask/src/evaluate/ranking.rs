//! How well each score ranks the errors, and what referring the highest scores gains.

use std::collections::BTreeMap;

use automap_gate::calibration::Referral;
use serde::Serialize;

use super::{
    page::Page,
    plots::Style,
    rows::{Level, Measure, Method, Row, at, by_method, by_subject, level_name, levels},
    statistics::{Estimate, spearman},
};

#[derive(Serialize)]
pub struct Ranking {
    /// `None` is the model's own.
    pub probe_size: Option<f32>,
    /// Each list of figures below has one entry for each of these.
    levels: Vec<Level>,
    spearman: BTreeMap<Measure, BTreeMap<Method, Vec<Estimate>>>,
    /// The error that the plots and `referral` show.
    plotted: Measure,
    referral: BTreeMap<Method, Vec<Vec<Referral>>>,
    pub rows: Vec<Row>,
}

impl Ranking {
    pub fn new(rows: Vec<Row>, probe_size: Option<f32>, plotted: Measure) -> anyhow::Result<Self> {
        let levels = levels(&rows)?;
        let spearman_with = |measure: Measure| {
            by_method(&[&rows], &levels, |method, level| {
                let subjects = by_subject(&rows, level, |row| (row.scores[&method], row.errors[&measure]));
                Estimate::resampled([&subjects], |[pairs]| spearman(&pairs))
            })
        };
        let measures = rows.iter().take(1).flat_map(|row| row.errors.keys());
        let spearman = measures.map(|&measure| (measure, spearman_with(measure))).collect();
        let referral = by_method(&[&rows], &levels, |method, level| {
            let cases: Vec<_> = at(&rows, level).map(|row| (row.scores[&method], Some(row.errors[&plotted]))).collect();
            (0..19).filter_map(|step| Referral::of(&cases, f64::from(step) / 20.0)).collect()
        });
        Ok(Self { probe_size, levels, spearman, plotted, referral, rows })
    }

    pub fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        let probes = self.probe_size.map_or("the model's own probes".into(), |size| format!("probes of size {size}"));
        page.heading(&format!("Score against error, with {probes}"));
        for (measure, figures) in &self.spearman {
            page.estimates(&format!("Spearman with the {}", measure.title()), &self.levels, figures);
        }
        for method in [Method::Lipschitz, Method::PredictedError] {
            let Some(figures) = self.spearman.get(&self.plotted).and_then(|table| table.get(&method)) else { continue };
            let levels = self.levels.iter().zip(figures).filter(|(level, _)| level.is_some() || figures.len() == 1);
            let series = levels.map(|(&level, spearman)| {
                let points = at(&self.rows, level).map(|row| (row.scores[&method], row.errors[&self.plotted]));
                (format!("{}: {:.2}", level_name(level), spearman.value), points.collect())
            });
            let title = format!("{}, with Spearman", method.title());
            page.plot(&title, [method.title(), self.plotted.title()], Style::Points, series)?;
        }
        page.paragraph("Below, the highest scores are referred first, so a useful score makes its curve fall.");
        for (index, &level) in self.levels.iter().enumerate() {
            let series = self.referral.iter().map(|(method, curves)| {
                let points = curves[index].iter().filter_map(|row| Some((row.referred, row.mean_error?)));
                (method.title().to_owned(), points.collect())
            });
            let title = format!("Error against share referred: {}", level_name(level));
            page.plot(&title, ["share referred", "mean error of the rest"], Style::Lines, series)?;
        }
        Ok(())
    }
}
