//! Every figure that is taken on 3D scans.

use automap_gate::Model;
use serde::Serialize;

use super::{
    page::{Figure, Page},
    rows::Runner,
    scans::Scan,
    tally::{self, Tally},
    worst,
};

#[derive(Serialize)]
pub struct Volumes {
    fully_sampled: Vec<Tally>,
    #[serde(skip)]
    worst: Vec<Figure>,
}

impl Volumes {
    pub fn new(model: &Model, scans: &[Scan]) -> anyhow::Result<Self> {
        let runner = Runner::new(model, None);
        let rows = runner.rows(scans)?;
        Ok(Self { fully_sampled: Tally::by_level(&rows)?, worst: worst::figures(&runner, scans, &rows)? })
    }

    pub fn write(&self, page: &mut Page) -> anyhow::Result<()> {
        page.heading("3D scans");
        tally::write(page, "Fully sampled", &self.fully_sampled);
        self.worst.iter().try_for_each(|figure| page.figure(figure))
    }
}
