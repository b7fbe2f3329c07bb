//! Verdicts as JSON, and in a few words.

use std::io::Write;

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Arrangement, FormatError, error::invalid};
use crate::{
    Flags, Scores,
    scan::{Counters, Slice},
};

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    outcome: Outcome<'a>,
    elapsed_us: f64,
    #[serde(flatten)]
    place: Option<Place>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome<'a> {
    Delivered(&'a crate::Verdict),
    Lost {
        path: &'static str,
        reason: &'static str,
        error: String,
        flags: Flags,
        #[serde(flatten)]
        scores: Scores,
    },
}

#[derive(Serialize)]
struct Place {
    counters: Counters,
    position_mm: [f32; 3],
}

impl<'a> Entry<'a> {
    fn new(slice: &'a Slice, place: Option<Place>) -> Self {
        let outcome = match &slice.verdict {
            Ok(verdict) => Outcome::Delivered(verdict),
            Err(error) => Outcome::Lost {
                path: "none",
                reason: "error",
                error: error.to_string(),
                flags: Flags::default(),
                scores: Scores::default(),
            },
        };
        Self { outcome, elapsed_us: slice.elapsed.as_nanos() as f64 / 1e3, place }
    }
}

/// Writes `{"model": hash, "slices": [...]}`, with an entry for each slice, in order.
pub fn write(writer: &mut dyn Write, model: &str, layout: &Arrangement, slices: &[Slice]) -> Result<(), FormatError> {
    #[derive(Serialize)]
    struct Report<'a> {
        model: &'a str,
        slices: Vec<Entry<'a>>,
    }
    let place = |index| layout.place(index).map(|(counters, pose)| Place { counters, position_mm: pose.position });
    let slices = slices.iter().enumerate().map(|(index, slice)| Entry::new(slice, place(index))).collect();
    let mut text = serde_json::to_vec_pretty(&Report { model, slices }).map_err(invalid)?;
    text.push(b'\n');
    Ok(writer.write_all(&text)?)
}

/// The path, the reason and the flags, such as `ifft (lipschitz), flagged spike`.
pub fn caption(slice: &Slice) -> String {
    let verdict = match &slice.verdict {
        Ok(verdict) => verdict,
        Err(error) => return format!("none ({error})"),
    };
    let reason = verdict.reason.map(|reason| format!(" ({})", reason.name()));
    let flags: String = verdict.flags.iter().map(|flag| format!(", flagged {}", flag.name())).collect();
    format!("{}{}{flags}", verdict.path.name(), reason.unwrap_or_default())
}

/// The fields of a slice's entry in the report.
pub(super) fn entry(slice: &Slice) -> Map<String, Value> {
    match serde_json::to_value(Entry::new(slice, None)) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("an entry is an object with plain keys"),
    }
}
