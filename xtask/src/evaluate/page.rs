//! One HTML page that needs no other file.

use std::collections::BTreeMap;

use automap_gate::formats::Picture;
use base64::{Engine as _, prelude::BASE64_STANDARD};
use ndarray::{Array2, ArrayView2};
use quick_xml::escape::escape;

use super::{
    plots::{self, Series, Style},
    rows::{Level, Method, level_name},
    statistics::Estimate,
};

const HEAD: &str = r#"<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>automap-gate evaluation</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 1240px; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em } p { max-width: 60em } figure { margin: 0 0 1em } img { max-width: 100% }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums } caption { text-align: left; font-weight: 600 }
th, td { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: right } tr > :first-child { text-align: left }
td:not(:last-child) { white-space: nowrap }
</style><h1>automap-gate evaluation</h1>"#;

/// Every text that it is given is escaped.
pub struct Page(String);

impl Page {
    pub fn new() -> Self {
        Self(HEAD.to_owned())
    }

    pub fn finish(self) -> String {
        self.0 + "</html>"
    }

    pub fn heading(&mut self, text: &str) {
        self.element("h2", text);
    }

    pub fn paragraph(&mut self, text: &str) {
        self.element("p", text);
    }

    pub fn table(&mut self, caption: &str, head: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) {
        self.0 += "<table>";
        self.element("caption", caption);
        self.0 += "<tr>";
        head.iter().for_each(|cell| self.element("th", cell.as_ref()));
        for row in rows {
            self.0 += "<tr>";
            row.iter().for_each(|cell| self.element("td", cell));
        }
        self.0 += "</table>";
    }

    /// A row for each method and a column for each level.
    pub fn estimates(&mut self, caption: &str, levels: &[Level], figures: &BTreeMap<Method, Vec<Estimate>>) {
        let head: Vec<_> = ["Score".into()].into_iter().chain(levels.iter().copied().map(level_name)).collect();
        let interval = |Estimate { value, low, high }: &Estimate| format!("{value:.3} [{low:.3}, {high:.3}]");
        let rows = figures
            .iter()
            .map(|(method, figures)| [method.title().into()].into_iter().chain(figures.iter().map(interval)).collect());
        self.table(caption, &head, rows);
    }

    pub fn plot(
        &mut self,
        title: &str,
        axes: [&str; 2],
        style: Style,
        series: impl Iterator<Item = Series>,
    ) -> anyhow::Result<()> {
        self.0 += &plots::plot(title, axes, style, &series.collect::<Vec<_>>())?;
        Ok(())
    }

    pub fn figure(&mut self, Figure { caption, panels }: &Figure) -> anyhow::Result<()> {
        let (rows, columns) = panels[0].1.dim();
        let (zoom, top) = ((256 / columns).max(1), Picture::LETTER.0 + 4);
        let width = columns * zoom + 4;
        let mut picture = Picture::new(top + rows * zoom, panels.len() * width);
        for (index, (name, pixels)) in panels.iter().enumerate() {
            picture.text((2, index * width + 2), name, Picture::PLAIN);
            picture.image((top, index * width), pixels.view(), zoom, 1.1);
        }
        let mut png = Vec::new();
        picture.write(&mut png)?;
        let png = BASE64_STANDARD.encode(png);
        self.0 += &format!(r#"<figure><img alt="{}" src="data:image/png;base64,{png}">"#, escape(caption));
        self.element("figcaption", caption);
        self.0 += "</figure>";
        Ok(())
    }

    fn element(&mut self, tag: &str, text: &str) {
        self.0 += &format!("<{tag}>{}</{tag}>", escape(text));
    }
}

/// Images of one plane, side by side.
pub struct Figure {
    caption: String,
    panels: Vec<(&'static str, Array2<f32>)>,
}

impl Figure {
    /// Shows `others`, and then the network's image, the truth and their difference.
    pub fn new<'a>(
        caption: String,
        others: impl IntoIterator<Item = (&'static str, ArrayView2<'a, f32>)>,
        network: ArrayView2<'_, f32>,
        truth: ArrayView2<'_, f32>,
    ) -> Self {
        let error = (&network - &truth).abs() * 4.0;
        let last = [("network", network.to_owned()), ("truth", truth.to_owned()), ("error x 4", error)];
        Self { caption, panels: others.into_iter().map(|(name, image)| (name, image.to_owned())).chain(last).collect() }
    }
}

/// A table's cell, which is empty where nothing was measured.
pub fn percent(share: Option<f64>) -> String {
    share.map(|share| format!("{:.1}%", 100.0 * share)).unwrap_or_default()
}

/// Likewise.
pub fn decibels(gain: Option<f64>) -> String {
    gain.map(|gain| format!("{gain:+.2} dB")).unwrap_or_default()
}
