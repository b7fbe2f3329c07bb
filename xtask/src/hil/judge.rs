//! The device's replies against the host's.

use std::time::Duration;

use anyhow::{Context, ensure};
use automap_gate::formats::mrd::{Image, ImageHeader, Message};

use super::{
    device::Recording,
    scenario::{Scan, Scenario},
};

/// Attributes that read as numbers, but that name or count something, and so get no tolerance.
const EXACT: [&str; 4] = ["model", "measured_share", "channels.coils", "channels.antennas"];
/// A score under this share of its threshold may be a rounded zero, so its tolerance shrinks no further.
const NEGLIGIBLE: f64 = 0.01;

/// The latency of each image, or the first way in which the device is wrong.
pub fn judge(
    scenario: &Scenario,
    scan: &Scan,
    host: &[(usize, Message)],
    device: &Recording,
) -> anyhow::Result<Vec<Duration>> {
    let (wanted, got) = (images(host), images(&device.replies));
    match (error_text(host), error_text(&device.replies)) {
        (None, Some(text)) => anyhow::bail!("the device says {text:?}"),
        (Some(text), None) => anyhow::bail!("the device sent no error, where the host says {text:?}"),
        (Some(text), Some(_)) => ensure!(scan.cut_connection, "host and device both refuse the scan: {text:?}"),
        (None, None) => {}
    }
    ensure!(got.len() == wanted.len(), "{} images came, and the host has {}", got.len(), wanted.len());
    let mut latencies = Vec::new();
    for (index, (&(trigger, wanted), &(time, got))) in wanted.iter().zip(&got).enumerate() {
        compare(scenario, wanted, got).with_context(|| format!("image {index}"))?;
        let sent = device.sent.get(trigger).with_context(|| format!("image {index} came before its data was sent"))?;
        latencies.push(time.saturating_duration_since(*sent));
    }
    if !scan.expect.is_empty() {
        let found = words(got.last().context("no image came")?.1)?;
        ensure!(scan.expect.iter().all(|word| found.contains(word)), "expected {:?}, found {found:?}", scan.expect);
    }
    Ok(latencies)
}

/// What a scenario can expect of an image: its path, reason and flags, and a mark for each further thing that holds.
fn words(image: &Image) -> anyhow::Result<Vec<String>> {
    let attributes = image.attributes()?;
    let values = |name: &str| attributes.get(name).map_or(&[][..], Vec::as_slice);
    let marks = [
        ("unfamiliar", values("unfamiliar") == ["true"]),
        ("shortened", values("measured_share").iter().any(|share| share.parse().is_ok_and(|share: f64| share < 1.0))),
        ("unflagged", values("flags").is_empty()),
        ("coils", values("channels.coils").len() > 1),
        ("antennas", !values("channels.antennas").is_empty()),
    ];
    let mut words = ["path", "reason", "flags"].map(values).concat();
    words.extend(marks.into_iter().filter(|&(_, holds)| holds).map(|(mark, _)| mark.into()));
    Ok(words)
}

fn images<When: Copy>(replies: &[(When, Message)]) -> Vec<(When, &Image)> {
    replies
        .iter()
        .filter_map(|(when, reply)| if let Message::Image(image) = reply { Some((*when, &**image)) } else { None })
        .collect()
}

fn error_text<When>(replies: &[(When, Message)]) -> Option<&str> {
    replies.iter().find_map(|(_, reply)| {
        if let Message::Text(text) = reply { text.strip_prefix("ERROR").map(str::trim) } else { None }
    })
}

fn compare(scenario: &Scenario, host: &Image, device: &Image) -> anyhow::Result<()> {
    let (wanted, got) = (host.attributes()?, device.attributes()?);
    for name in wanted.keys().chain(got.keys()).filter(|&name| name != "elapsed_us" && name != "ImageComments") {
        let limit = wanted.get(&format!("thresholds.{name}")).and_then(|values| values.first()?.parse::<f64>().ok());
        let [wanted, got] =
            [&wanted, &got].map(|attributes| attributes.get(name).map_or_else(String::new, |values| values.join(",")));
        let is_near = match (wanted.parse::<f64>(), got.parse::<f64>()) {
            (Ok(wanted), Ok(got)) if !EXACT.contains(&name.as_str()) => {
                // The other scores are means over the anatomy. These rest on 64 pixels, so the rounding of another
                // instruction set moves them over ten times as far.
                let factor =
                    if ["disagreement", "regional_noise", "coil_noise"].contains(&name.as_str()) { 5.0 } else { 1.0 };
                (got - wanted).abs()
                    <= factor * scenario.score_tolerance * wanted.abs().max(NEGLIGIBLE * limit.unwrap_or(0.0))
            }
            _ => wanted == got,
        };
        ensure!(is_near, "{name} is {got:?}, and the host's is {wanted:?}");
    }
    let [wanted, got] = [host, device].map(|image| ImageHeader { attribute_string_len: 0, ..image.header });
    ensure!(wanted == got, "its header is {got:?}, and the host's is {wanted:?}");
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let size = norm(&mut host.pixels.iter().copied());
    let distance = norm(&mut host.pixels.iter().zip(&device.pixels).map(|(wanted, got)| got - wanted));
    ensure!(
        distance <= scenario.image_tolerance * size,
        "its pixels are {:.2}% from the host's",
        100.0 * distance / size
    );
    Ok(())
}
