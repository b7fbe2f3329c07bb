//! What `recon` prints about the planes of a scan. They are counted from 1, as in every output.

use std::{collections::BTreeMap, fmt::Write as _};

use automap_gate::{ChannelSet, Path, Verdict, formats::report, scan::Slice};

/// A line for each plane, and one for all.
pub fn of_planes(slices: &[Slice]) -> String {
    let mut text = String::new();
    let mut reasons = BTreeMap::new();
    for (plane, slice) in (1..).zip(slices) {
        let _ = write!(text, "plane {plane:>3}  {:>6.1} ms  ", slice.elapsed.as_secs_f64() * 1e3);
        if let Ok(verdict) = &slice.verdict {
            if let Some((lipschitz, error)) = verdict.scores.lipschitz.zip(verdict.scores.predicted_error) {
                let _ = write!(text, "lipschitz {lipschitz:.3}  predicted error {error:<7.2e}  ");
            }
            verdict.reason.inspect(|&reason| *reasons.entry(reason).or_insert(0) += 1);
        }
        let _ = writeln!(text, "{}  {}", report::sentence(slice), report::caption(slice));
    }
    let accepted = verdicts(slices).filter(|verdict| verdict.path == Path::Network).count();
    let reasons: Vec<_> = reasons.iter().map(|(reason, count)| format!("{} {count}", reason.name())).collect();
    let _ = write!(
        text,
        "{} in all: {accepted} network, {} inverse FFT{}, {} unfamiliar, {} flagged, {} lost",
        slices.len(),
        verdicts(slices).count() - accepted,
        if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) },
        verdicts(slices).filter(|verdict| verdict.unfamiliar).count(),
        verdicts(slices).filter(|verdict| !verdict.flags.is_empty()).count(),
        slices.len() - verdicts(slices).count(),
    );
    text
}

/// A line for each way in which the `count` channels of a scan were used, if it has several.
pub fn of_channels(slices: &[Slice], count: usize) -> Vec<String> {
    let mut uses = BTreeMap::<_, Vec<_>>::new();
    for (plane, slice) in (1..).zip(slices).filter(|_| count > 1) {
        if let Ok(Verdict { channels, .. }) = slice.verdict {
            uses.entry([channels.coils.0, channels.antennas.0]).or_default().push((plane, channels.antenna_gain_db));
        }
    }
    let line = |(&[coils, antennas], planes): (&[u128; 2], &Vec<(usize, f32)>)| {
        let [coils, antennas] = [coils, antennas].map(ChannelSet);
        let unused = (0..count).filter(|&channel| !coils.contains(channel) && !antennas.contains(channel)).collect();
        let gain = planes.iter().map(|(_, gain)| gain).sum::<f32>() / planes.len() as f32;
        let roles = [
            (coils, "as coils"),
            (antennas, &format!("as antennas, which lowered the noise by {gain:.1} dB")),
            (unused, "unused"),
        ];
        let roles = roles.iter().filter(|(channels, _)| channels.count() > 0);
        let roles: Vec<_> =
            roles.map(|(channels, role)| format!("{} {role}", report::ranges(channels.iter()))).collect();
        let which = format!(" in planes {}", report::ranges(planes.iter().map(|&(plane, _)| plane)));
        format!("channels{}: {}", if uses.len() > 1 { &which } else { "" }, roles.join("; "))
    };
    uses.iter().map(line).collect()
}

fn verdicts(slices: &[Slice]) -> impl Iterator<Item = &Verdict> {
    slices.iter().filter_map(|slice| slice.verdict.as_ref().ok())
}
