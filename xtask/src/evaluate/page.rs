//! One HTML page that needs no other file.

use std::{collections::BTreeMap, fmt::Write};

use automap_gate::{Model, formats::Picture};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use ndarray::ArrayView2;
use quick_xml::escape::escape;

use super::{
    paper,
    plots::{Series, Style, plot},
    report::{Gate, Level, Report, at},
    scans::{Method, Row, Scans, Slice},
    statistics::{Estimate, roc},
};

const HEAD: &str = r#"<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>automap-gate evaluation</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1240px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em } p { max-width: 60em } small { color: #666; white-space: nowrap } figure { margin: 0 0 1em } img { max-width: 100% }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums } caption { text-align: left; font-weight: 600 }
th, td { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: right } tr > :first-child { text-align: left }
td:not(:last-child) { white-space: nowrap } td small { display: block }
</style><h1>automap-gate evaluation</h1>"#;
const ERROR: &str = "error inside the anatomy";
/// Slices shown for each way of being the worst.
const WORST: usize = 3;

/// `scans` are the familiar and the unfamiliar ones that `report` was made from.
pub fn write(report: &Report, model: &Model, scans: [&Scans; 2], beside_paper: bool) -> anyhow::Result<String> {
    let mut page = Page { html: HEAD.to_owned(), report };
    page.paragraph(&format!(
        "Model {}. Errors are mean absolute errors of the network's image, as a share of the true image's 99th \
         percentile. Brackets hold 95% intervals from resampling subjects.",
        report.model
    ))?;
    page.paragraph(&model.calibration().map(ToString::to_string).unwrap_or_default().replace('\n', "; "))?;
    if beside_paper {
        page.paragraph(paper::DIFFERENCES)?;
    }
    page.heading("What the gate delivers")?;
    let levels = || report.levels.iter().copied().map(level_name);
    page.gate("Familiar scans", levels().zip(&report.familiar_gate))?;
    if !report.unfamiliar.is_empty() {
        page.gate("Unfamiliar scans", levels().zip(&report.unfamiliar_gate))?;
    }
    page.gate(
        "Familiar scans with motion between lines",
        report.motion.iter().map(|(kind, gate)| (kind.to_string(), gate)),
    )?;
    page.ranking()?;
    page.referral()?;
    if !report.unfamiliar.is_empty() {
        page.detection(beside_paper)?;
    }
    page.worst(model, scans)?;
    Ok(page.html + "</html>")
}

struct Page<'a> {
    html: String,
    report: &'a Report,
}

fn level_name(level: Level) -> String {
    level.map_or("all levels".into(), |level| format!("noise {level}"))
}

fn interval(Estimate { value, low, high }: Estimate, digits: usize) -> String {
    format!("{value:.digits$} <small>[{low:.digits$}, {high:.digits$}]</small>")
}

impl Page<'_> {
    fn heading(&mut self, text: &str) -> std::fmt::Result {
        write!(self.html, "<h2>{text}</h2>")
    }

    fn paragraph(&mut self, text: &str) -> std::fmt::Result {
        write!(self.html, "<p>{}</p>", escape(text))
    }

    /// The cells are HTML, and hold nothing that came from a file but numbers.
    fn table(&mut self, caption: &str, head: &[String], rows: impl Iterator<Item = Vec<String>>) -> std::fmt::Result {
        write!(self.html, "<table><caption>{caption}</caption><tr><th>{}", head.join("<th>"))?;
        for row in rows {
            write!(self.html, "<tr><td>{}", row.join("<td>"))?;
        }
        write!(self.html, "</table>")
    }

    fn by_level(
        &mut self,
        caption: &str,
        figures: &BTreeMap<Method, Vec<Estimate>>,
        digits: usize,
    ) -> std::fmt::Result {
        let head: Vec<_> =
            ["Score".into()].into_iter().chain(self.report.levels.iter().copied().map(level_name)).collect();
        let rows = figures.iter().map(|(method, figures)| {
            [method.title().into()].into_iter().chain(figures.iter().map(|&figure| interval(figure, digits))).collect()
        });
        self.table(caption, &head, rows)
    }

    fn gate<'a>(&mut self, caption: &str, gates: impl Iterator<Item = (String, &'a Gate)>) -> std::fmt::Result {
        let head = [
            "",
            "Accepted",
            "Flagged",
            "Gain when accepted",
            "Over 0.5 dB worse",
            "Median miss of predicted_error",
            "Referred",
        ];
        let rows = gates.map(|(name, gate)| {
            let referred: Vec<_> = gate.referred.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
            vec![
                name,
                format!("{} of {}", gate.accepted, gate.slices),
                gate.flagged.to_string(),
                if gate.accepted > 0 { format!("{:+.2} dB", gate.mean_gain_db) } else { String::new() },
                gate.harmed.to_string(),
                gate.median_miss.map(|miss| format!("{:.1}%", 100.0 * miss)).unwrap_or_default(),
                referred.join(", "),
            ]
        });
        self.table(caption, &head.map(String::from), rows)
    }

    fn ranking(&mut self) -> anyhow::Result<()> {
        for probes in &self.report.probe_sizes {
            self.heading(&format!("Score against error, with probes of size {}", probes.size))?;
            self.by_level("Spearman with the error inside the anatomy", &probes.spearman, 2)?;
            self.by_level("Spearman with the error over the whole image", &probes.spearman_whole_image, 2)?;
            for method in [Method::Lipschitz, Method::PredictedError] {
                let levels =
                    self.report.levels.iter().zip(&probes.spearman[&method]).filter(|(level, _)| level.is_some());
                let series = levels.map(|(&level, spearman)| {
                    let points = at(&probes.familiar, level).map(|row| (row.scores[&method], row.error));
                    (format!("{}: {:.2}", level_name(level), spearman.value), points.collect())
                });
                let title = format!("{}, with Spearman", method.title());
                self.html += &plot(&title, [method.title(), ERROR], Style::Points, &series.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    fn referral(&mut self) -> anyhow::Result<()> {
        self.heading("Error against share referred")?;
        self.paragraph("The highest scores are referred first, so a useful score makes its curve fall.")?;
        for (index, &level) in self.report.levels.iter().enumerate() {
            let series = self.report.referral.iter().map(|(method, curves)| {
                let points = curves[index].iter().filter_map(|row| Some((row.referred, row.mean_error?)));
                (method.title().to_owned(), points.collect())
            });
            let axes = ["share referred", "mean error of the rest"];
            self.html += &plot(&level_name(level), axes, Style::Lines, &series.collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn detection(&mut self, beside_paper: bool) -> anyhow::Result<()> {
        let report = self.report;
        self.heading("Telling unfamiliar anatomy")?;
        self.paragraph("An AUC under 0.5 means that the unfamiliar slices score lower.")?;
        self.by_level("AUC", &report.auc, 3)?;
        let head = ["Score", "Further passes", "Networks to train", if beside_paper { "The paper's AUC" } else { "" }];
        let costs = report.auc.keys().map(|&method| {
            let (passes, networks) = method.cost(report.probes);
            let published = paper::published_auc(method).filter(|_| beside_paper).map(|auc| auc.to_string());
            vec![method.title().into(), passes.to_string(), networks.to_string(), published.unwrap_or_default()]
        });
        self.table("Cost", &head.map(String::from), costs)?;
        for (index, &level) in report.levels.iter().enumerate() {
            let curve = |(method, auc): (&Method, &Vec<Estimate>)| -> Series {
                let scores = |rows| at(rows, level).map(|row| row.scores[method]).collect::<Vec<_>>();
                (
                    format!("{}: {:.3}", method.title(), auc[index].value),
                    roc(&scores(report.familiar()), &scores(&report.unfamiliar)),
                )
            };
            if report.unfamiliar_gate[index].slices > 0 {
                let (title, axes) =
                    (format!("ROC and AUC, {}", level_name(level)), ["familiar referred", "unfamiliar referred"]);
                self.html += &plot(&title, axes, Style::Lines, &report.auc.iter().map(curve).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    fn worst(&mut self, model: &Model, [familiar, unfamiliar]: [&Scans; 2]) -> anyhow::Result<()> {
        let rows = self.report.familiar().iter().chain(&self.report.unfamiliar);
        let slices = familiar
            .0
            .iter()
            .map(|slice| ("familiar", slice))
            .chain(unfamiliar.0.iter().map(|slice| ("unfamiliar", slice)));
        let mut accepted: Vec<_> = rows.zip(slices).filter(|(row, _)| row.reason.is_none()).collect();
        let orders = [("least gain", (|row| row.gain_db) as fn(&Row) -> f64), ("largest error", |row| -row.error)];
        for (name, key) in orders {
            self.heading(&format!("Accepted slices with the {name}"))?;
            accepted.sort_by(|one, other| key(one.0).total_cmp(&key(other.0)));
            for (row, (set, slice)) in accepted.iter().take(WORST) {
                let Row { subject, noise, error, gain_db, scores, .. } = row;
                let caption = format!(
                    "{subject} ({set}), slice {}, noise {noise}: error {error:.4}, predicted {:.4}, {gain_db:+.2} dB over the inverse FFT",
                    slice.index,
                    scores[&Method::PredictedError]
                );
                let (png, caption) = (BASE64_STANDARD.encode(picture(slice, model)?), escape(caption));
                write!(
                    self.html,
                    r#"<figure><img alt="{caption}" src="data:image/png;base64,{png}"><figcaption>{caption}</figcaption></figure>"#
                )?;
            }
        }
        Ok(())
    }
}

fn picture(slice: &Slice, model: &Model) -> anyhow::Result<Vec<u8>> {
    let (plain, image, _) = slice.reconstruct(&mut slice.engine(model, None)?)?;
    let error = image.iter().zip(&slice.truth).map(|(pixel, truth)| 4.0 * (pixel - truth).abs()).collect();
    let panels = [("inverse FFT", &plain), ("delivered", &image), ("truth", &slice.truth), ("error x 4", &error)];
    let shape = (slice.matrix.rows, slice.matrix.columns);
    let (zoom, top) = ((256 / shape.1).max(1), Picture::LETTER.0 + 4);
    let width = shape.1 * zoom + 4;
    let mut picture = Picture::new(top + shape.0 * zoom, panels.len() * width);
    for (index, (name, pixels)) in panels.into_iter().enumerate() {
        picture.text((2, index * width + 2), name, Picture::PLAIN);
        picture.image((top, index * width), ArrayView2::from_shape(shape, pixels)?, zoom, 1.1);
    }
    let mut png = Vec::new();
    picture.write(&mut png)?;
    Ok(png)
}
