//! Every figure that is taken on fully sampled slices.

use automap_gate::Model;
use serde::Serialize;

use super::{
    detail::{self, Detail},
    detection::Detection,
    motion,
    page::{Figure, Page},
    ranking::Ranking,
    rows::{Measure, Runner},
    scans::Scan,
    tally::{self, Tally},
    worst,
};

#[derive(Serialize)]
pub struct Slices {
    familiar: Vec<Tally>,
    unfamiliar: Option<Vec<Tally>>,
    motion: Vec<Tally>,
    detail: Vec<Detail>,
    /// The model's own probe size comes first.
    rankings: Vec<Ranking>,
    detection: Option<Detection>,
    #[serde(skip)]
    worst: Vec<Figure>,
}

impl Slices {
    pub fn new(
        model: &Model,
        scans: &[Scan],
        unfamiliar: Option<&[Scan]>,
        probe_sizes: &[f32],
    ) -> anyhow::Result<Self> {
        let runner = Runner::new(model, None);
        let rows = runner.rows(scans)?;
        let mut worst = worst::figures(&runner, scans, &rows)?;
        let mut detection = None;
        if let Some(scans) = unfamiliar {
            let unfamiliar = runner.rows(scans)?;
            worst.extend(worst::figures(&runner, scans, &unfamiliar)?);
            detection = Some(Detection::new(&rows, unfamiliar)?);
        }
        let familiar = Tally::by_level(&rows)?;
        let mut rankings = vec![Ranking::new(rows, None, Measure::Anatomy)?];
        for size in probe_sizes.iter().copied().map(Some) {
            rankings.push(Ranking::new(Runner::new(model, size).rows(scans)?, size, Measure::Anatomy)?);
        }
        Ok(Self {
            familiar,
            unfamiliar: detection.as_ref().map(|detection| Tally::by_level(&detection.unfamiliar)).transpose()?,
            motion: motion::study(&runner, scans)?,
            detail: detail::study(&runner, scans)?,
            rankings,
            detection,
            worst,
        })
    }

    pub fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        page.heading("Slices");
        tally::write(page, "Familiar anatomy", &self.familiar);
        if let Some(unfamiliar) = &self.unfamiliar {
            tally::write(page, "Unfamiliar anatomy", unfamiliar);
        }
        tally::write(page, "Familiar anatomy with motion between lines", &self.motion);
        self.worst.iter().try_for_each(|figure| page.figure(figure))?;
        detail::write(page, &self.detail)?;
        self.rankings.iter().try_for_each(|ranking| ranking.write(page))?;
        if let Some(detection) = &self.detection {
            detection.write(page, "Telling unfamiliar anatomy", &self.rankings[0].rows)?;
        }
        Ok(())
    }
}
