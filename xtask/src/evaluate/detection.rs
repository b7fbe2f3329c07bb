//! How well each score tells unfamiliar anatomy from familiar.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    page::Page,
    plots::Style,
    rows::{Level, Method, Row, at, by_method, by_subject, level_name, levels},
    statistics::{Estimate, auc, roc},
};

#[derive(Serialize)]
pub struct Detection {
    /// The levels that both sets have. Each list of `auc` has one entry for each.
    levels: Vec<Level>,
    auc: BTreeMap<Method, Vec<Estimate>>,
    pub unfamiliar: Vec<Row>,
}

impl Detection {
    pub fn new(familiar: &[Row], unfamiliar: Vec<Row>) -> anyhow::Result<Self> {
        let mut levels = levels(familiar)?;
        levels.retain(|&level| at(&unfamiliar, level).next().is_some());
        let auc = by_method(&[familiar, &unfamiliar], &levels, |method, level| {
            let [one, other] = [familiar, &unfamiliar].map(|rows| by_subject(rows, level, |row| row.scores[&method]));
            Estimate::resampled([&one, &other], |[familiar, unfamiliar]| auc(&familiar, &unfamiliar))
        });
        Ok(Self { levels, auc, unfamiliar })
    }

    /// `familiar` are the rows that it was made from.
    pub fn write(&self, page: &mut Page, heading: &str, familiar: &[Row]) -> anyhow::Result<()> {
        page.heading(heading);
        page.estimates("AUC; under 0.5, the unfamiliar slices score lower", &self.levels, &self.auc);
        for (index, &level) in self.levels.iter().enumerate() {
            let series = self.auc.iter().map(|(method, auc)| {
                let scores = |rows| at(rows, level).map(|row| row.scores[method]).collect::<Vec<_>>();
                let label = format!("{}: {:.3}", method.title(), auc[index].value);
                (label, roc(&scores(familiar), &scores(&self.unfamiliar)))
            });
            let title = format!("ROC and AUC: {}", level_name(level));
            page.plot(&title, ["familiar referred", "unfamiliar referred"], Style::Lines, series)?;
        }
        Ok(())
    }
}
