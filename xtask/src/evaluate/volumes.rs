//! Every figure that is taken on 3D scans.

use automap_gate::{Model, calibration::Mask};
use serde::Serialize;

use super::{
    page::{Figure, Page},
    rows::Runner,
    scans::Scan,
    shortened::{self, Shortened},
    tally::{self, Tally},
    worst,
};

#[derive(Serialize)]
pub struct Volumes {
    fully_sampled: Vec<Tally>,
    shortened: Vec<Shortened>,
    #[serde(skip)]
    worst: Vec<Figure>,
}

impl Volumes {
    pub fn new(model: &Model, scans: &[Scan], masks: &[Mask], with_bart: bool) -> anyhow::Result<Self> {
        let runner = Runner::new(model, None);
        let rows = runner.rows(scans)?;
        Ok(Self {
            fully_sampled: Tally::by_level(&rows)?,
            shortened: shortened::study(&runner, scans, masks, with_bart)?,
            worst: worst::figures(&runner, scans, &rows)?,
        })
    }

    pub fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        page.heading("3D scans");
        tally::write(page, "Fully sampled", &self.fully_sampled);
        self.worst.iter().try_for_each(|figure| page.figure(figure))?;
        shortened::write(page, &self.shortened)
    }
}
