//! Verdicts as JSON, and in a few words.

use std::io::{BufWriter, Write};

use serde::Serialize;
use serde_json::{Map, Value};

pub use super::wording::sentence;
use super::{Arrangement, FormatError, error::invalid, readouts::Counters};
use crate::{Channels, Flags, Path, Reason, Scores, Thresholds, scan::Slice};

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
        /// The rest of a verdict's fields, so that every entry has the same keys.
        overruled: (),
        unfamiliar: bool,
        flags: Flags,
        straightened: bool,
        measured_share: (),
        channels: Channels,
        #[serde(flatten)]
        scores: Box<Scores>,
        thresholds: Box<Thresholds>,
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
                overruled: (),
                unfamiliar: false,
                flags: Flags::default(),
                straightened: false,
                measured_share: (),
                channels: Channels::default(),
                scores: Box::default(),
                thresholds: Box::default(),
            },
        };
        Self { outcome, elapsed_us: slice.elapsed.as_nanos() as f64 / 1e3, place }
    }
}

/// Writes `{"model": hash, "slices": [...]}`, with an entry for each slice, in order.
pub fn write(
    writer: &mut dyn Write,
    model: &str,
    arrangement: &Arrangement,
    slices: &[Slice],
) -> Result<(), FormatError> {
    #[derive(Serialize)]
    struct Report<'a> {
        model: &'a str,
        slices: Vec<Entry<'a>>,
    }
    let place = |index| arrangement.place(index).map(|(counters, pose)| Place { counters, position_mm: pose.position });
    let slices = slices.iter().enumerate().map(|(index, slice)| Entry::new(slice, place(index))).collect();
    let mut writer = BufWriter::new(writer);
    serde_json::to_writer_pretty(&mut writer, &Report { model, slices }).map_err(invalid)?;
    Ok(writeln!(writer).and_then(|()| writer.flush())?)
}

/// The path, the reason and the marks, such as `ifft (lipschitz), unfamiliar, flagged spike`.
pub fn caption(slice: &Slice) -> String {
    let verdict = match &slice.verdict {
        Ok(verdict) => verdict,
        Err(error) => return format!("none ({error})"),
    };
    let reason = verdict.reason.map(|reason| format!(" ({})", reason.name()));
    let flags: String = verdict.flags.iter().map(|flag| format!(", flagged {}", flag.name())).collect();
    let is_marked = verdict.unfamiliar && verdict.reason != Some(Reason::Unfamiliar);
    let unfamiliar = if is_marked { ", unfamiliar" } else { "" };
    let straightened = if verdict.straightened { ", straightened" } else { "" };
    format!("{}{}{unfamiliar}{flags}{straightened}", verdict.path.name(), reason.unwrap_or_default())
}

/// Which planes, counted from 1, took which path, and which are marked, such as `network 1-18; ifft 19,20; flagged 4`.
/// If that takes more than `room` bytes, only their numbers are given.
pub(super) fn overview(slices: &[Slice], room: usize) -> String {
    type Test = fn(&Result<crate::Verdict, crate::SliceError>) -> bool;
    let kinds: [(&str, Test); 6] = [
        ("network", |verdict| verdict.as_ref().is_ok_and(|verdict| verdict.path == Path::Network)),
        ("ifft", |verdict| verdict.as_ref().is_ok_and(|verdict| verdict.path == Path::Ifft)),
        ("lost", |verdict| verdict.is_err()),
        ("unfamiliar", |verdict| verdict.as_ref().is_ok_and(|verdict| verdict.unfamiliar)),
        ("flagged", |verdict| verdict.as_ref().is_ok_and(|verdict| !verdict.flags.is_empty())),
        ("straightened", |verdict| verdict.as_ref().is_ok_and(|verdict| verdict.straightened)),
    ];
    let (mut lists, mut counts) = (Vec::new(), Vec::new());
    for (name, is_so) in kinds {
        let planes: Vec<_> = (1..=slices.len()).filter(|plane| is_so(&slices[plane - 1].verdict)).collect();
        if !planes.is_empty() {
            lists.push(format!("{name} {}", ranges(planes.iter().copied())));
            counts.push(format!("{} {name}", planes.len()));
        }
    }
    Some(lists.join("; ")).filter(|text| text.len() <= room).unwrap_or_else(|| counts.join(", "))
}

/// Rising numbers in few letters, such as `1-18,20`.
pub fn ranges(numbers: impl IntoIterator<Item = usize>) -> String {
    let numbers: Vec<_> = numbers.into_iter().collect();
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

/// DICOM's ImageType. Its fourth value says whether a network made any of these planes.
pub(super) fn image_type(slices: &[Slice]) -> [&'static str; 4] {
    let paths = || slices.iter().filter_map(|slice| Some(slice.verdict.as_ref().ok()?.path));
    let made_by = match paths().next() {
        None => "LOST",
        Some(_) if paths().any(|path| path == Path::Network) => "NETWORK",
        Some(_) => "IFFT",
    };
    ["ORIGINAL", "PRIMARY", "OTHER", made_by]
}

/// The fields of a slice's entry in the report.
pub(super) fn entry(slice: &Slice) -> Map<String, Value> {
    // Through text, a number in single precision keeps the digits that it has in the report.
    let text = serde_json::to_vec(&Entry::new(slice, None)).expect("an entry has plain keys");
    serde_json::from_slice(&text).expect("an entry is an object")
}
