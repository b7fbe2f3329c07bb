//! The scenario file: which scans to play, how fast, with which faults, and what must come back.

use std::{fmt::Display, path::PathBuf, str::FromStr};

use anyhow::ensure;
use automap_gate::{calibration::Mask, formats::AxisName};
use serde::{Deserialize, Deserializer, de::Error};

use crate::faults::Fault;

/// An hour: longer than any line, image or pause of a real scan.
const MAX_MILLISECONDS: f64 = 3.6e6;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The longest time from the message that completes a slice to its image.
    pub budget_ms: f64,
    /// The time from one readout to the next.
    pub line_ms: f64,
    /// How far an image may be from the host's, in the L2 norm, as a share of that.
    #[serde(default = "default_image_tolerance")]
    pub image_tolerance: f64,
    /// How far a score may be from the host's, as a share of that.
    #[serde(default = "default_score_tolerance")]
    pub score_tolerance: f64,
    #[serde(rename = "scan")]
    pub scans: Vec<Scan>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scan {
    pub name: String,
    /// Like `kspace`, relative to the scenario. The default is the built-in model.
    pub model: Option<PathBuf>,
    pub kspace: PathBuf,
    /// As `--axes` of `recon`. The default is that three axes are (slice, row, column).
    #[serde(default, deserialize_with = "axes")]
    pub axes: Vec<AxisName>,
    /// Which slices or 3D slabs of the file to play, in this order. The default is all.
    pub slices: Option<Vec<usize>>,
    /// Shortens each of them: the lines that it leaves out are never sent.
    #[serde(default, deserialize_with = "mask")]
    pub mask: Option<Mask>,
    /// Adds this many antennas, and interference whose source changes during the scan.
    #[serde(default)]
    pub antennas: u8,
    /// Sends each slice as four averages, which drift by this many pixels along the readout.
    pub drift: Option<f32>,
    /// Befalls the last slice, so that those before it show the device sound.
    pub fault: Option<Fault>,
    /// Ends the stream in the middle of a readout of the last slice.
    #[serde(default)]
    pub cut_connection: bool,
    /// Paths, reasons, flags and marks that the last image must have, whatever the host says.
    #[serde(default)]
    pub expect: Vec<String>,
}

/// Two instruction sets can tip an int8 rounding opposite ways, which moves a small image by about 0.002.
fn default_image_tolerance() -> f64 {
    0.005
}

fn default_score_tolerance() -> f64 {
    0.02
}

fn axes<'de, D: Deserializer<'de>>(text: D) -> Result<Vec<AxisName>, D::Error> {
    String::deserialize(text)?.split(',').map(parsed).collect()
}

fn mask<'de, D: Deserializer<'de>>(text: D) -> Result<Option<Mask>, D::Error> {
    parsed(&String::deserialize(text)?).map(Some)
}

fn parsed<T: FromStr<Err: Display>, E: Error>(text: &str) -> Result<T, E> {
    text.trim().parse().map_err(E::custom)
}

impl Scenario {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let scenario: Self = toml::from_str(text)?;
        for (name, value, most) in [
            ("budget_ms", scenario.budget_ms, MAX_MILLISECONDS),
            ("line_ms", scenario.line_ms, MAX_MILLISECONDS),
            ("image_tolerance", scenario.image_tolerance, 1.0),
            ("score_tolerance", scenario.score_tolerance, 1.0),
        ] {
            ensure!((0.0..=most).contains(&value), "`{name}` must be from 0 to {most}");
        }
        ensure!(!scenario.scans.is_empty(), "there is no [[scan]]");
        for scan in &scenario.scans {
            ensure!(scan.slices.as_ref().is_none_or(|slices| !slices.is_empty()), "{:?} plays no slices", scan.name);
            ensure!(scan.drift.is_none_or(f32::is_finite), "the `drift` of {:?} must be finite", scan.name);
        }
        Ok(scenario)
    }
}
