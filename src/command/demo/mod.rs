//! `demo`: both models on small built-in scans of a head, and a picture of what the gate did.

mod scans;

use std::path::PathBuf;

use automap_gate::{
    Model, Path, Settings, Trajectory, Verdict,
    formats::{Outputs, Picture, report},
    scan::{Framing, Reconstructor, ScanSettings, Slice, Volume},
};
use scans::{Scan, Section};

use crate::{interruption, summary};

const TILE: usize = 192;
const GAP: usize = 10;
const VERDICT_WIDTH: usize = 32 * Picture::LETTER.1;
const CASE_WIDTH: usize = 2 * TILE + VERDICT_WIDTH + 3 * GAP;
const CASES_ACROSS: usize = 2;
const HEADING_HEIGHT: usize = 2 * Picture::LETTER.0 + 2 * GAP;

#[derive(clap::Args)]
pub struct Arguments {
    /// The picture to write
    #[arg(long, short, value_name = "PNG", default_value = "automap-gate-demo.png")]
    output: PathBuf,
}

/// One plane of a scan, on both paths.
struct Case {
    caption: &'static str,
    plain: Slice,
    delivered: Slice,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut outputs = Outputs::new([&arguments.output], None::<PathBuf>)?;
    let sections = scans::sections()?;
    let height_of = |section: &Section| HEADING_HEIGHT + section.scans.len().div_ceil(CASES_ACROSS) * (TILE + GAP);
    let mut picture =
        Picture::new(sections.iter().map(height_of).sum::<usize>() + GAP, CASES_ACROSS * CASE_WIDTH + GAP);
    let mut top = GAP;
    for section in &sections {
        let cases = reconstruct(&section.model, &section.scans)?;
        draw(&mut picture, top, section.title, &cases);
        top += height_of(section);
        say!("{}", section.title);
        say!("{}", summary::of_planes(&cases.into_iter().map(|case| case.delivered).collect::<Vec<_>>()));
    }
    interruption::deferred(|_| {
        outputs.stage(&arguments.output, |writer| picture.write(writer))?;
        Ok(outputs.commit()?)
    })?;
    say!("Wrote {:?}", arguments.output);
    Ok(())
}

/// Gives the middle plane of each scan.
fn reconstruct(model: &Model, scans: &[Scan]) -> anyhow::Result<Vec<Case>> {
    let [plain, gated] = [Some(Path::Ifft), None].map(|force| {
        Reconstructor::new(model.clone(), Settings { force, ..Settings::default() }, ScanSettings::default())
    });
    let case = |Scan { caption, kspace, field_hertz, trajectory }: &Scan| {
        let (planes, _, rows, columns) = kspace.dim();
        let through = |reconstructor: &Reconstructor, field_hertz| {
            let matrix = trajectory.as_ref().map_or([planes, rows, columns], Trajectory::matrix);
            let mut volume = Volume::new(kspace.clone(), Framing::whole(matrix));
            volume.trajectory.clone_from(trajectory);
            (volume.field_hertz, volume.dwell_time_us) = (field_hertz, Some(scans::DWELL_TIME_US));
            reconstructor.slices(volume)?.nth(planes / 2).expect("each partition gives a plane")
        };
        Ok(Case { caption, plain: through(&plain, None)?, delivered: through(&gated, field_hertz.clone())? })
    };
    scans.iter().map(case).collect()
}

fn draw(picture: &mut Picture, top: usize, title: &str, cases: &[Case]) {
    const DIM: [u8; 3] = [150, 150, 158];
    let line = Picture::LETTER.0;
    let columns = |across: usize| [0, 1, 2].map(|column| GAP + across * CASE_WIDTH + column * (TILE + GAP));
    picture.text((top, GAP), title, Picture::PLAIN);
    for across in 0..CASES_ACROSS {
        for (left, heading) in columns(across).into_iter().zip(["inverse FFT", "delivered", "verdict"]) {
            picture.text((top + line + GAP, left), heading, DIM);
        }
    }
    for (index, Case { caption, plain, delivered }) in cases.iter().enumerate() {
        let top = top + HEADING_HEIGHT - GAP / 2 + index / CASES_ACROSS * (TILE + GAP);
        let [first, second, third] = columns(index % CASES_ACROSS);
        let white = Picture::white_of(plain.image.as_slice().expect("the layout is standard"));
        let zoom = TILE / plain.image.nrows();
        picture.image((top, first), plain.image.view(), zoom, white);
        picture.image((top, second), delivered.image.view(), zoom, white);
        picture.text((top, third), caption, Picture::PLAIN);
        picture.text((top + 3 * line / 2, third), &verdict_lines(delivered), Picture::colour_of(delivered));
        picture.text((top + 6 * line, third), &scores(delivered), DIM);
    }
}

/// The path, reason, marks and flags, and then what was special about the sampling or the channels.
fn verdict_lines(slice: &Slice) -> String {
    let mut lines = vec![report::caption(slice).replace(", ", "\n")];
    if let Ok(Verdict { measured_share, channels, .. }) = &slice.verdict {
        lines.extend((*measured_share < 1.0).then(|| format!("{:.0}% measured", 100.0 * measured_share)));
        let gain = channels.antenna_gain_db;
        lines.extend((channels.antennas.count() > 0).then(|| format!("{gain:.1} dB cancelled, on both paths")));
    }
    lines.join("\n")
}

fn scores(slice: &Slice) -> String {
    let Ok(verdict) = &slice.verdict else { return String::new() };
    let (scores, limits) = (verdict.scores, verdict.thresholds);
    let rows = [
        ("lipschitz", scores.lipschitz, limits.lipschitz),
        ("predicted error", scores.predicted_error, limits.predicted_error),
        ("error ratio", scores.error_ratio, limits.error_ratio),
        ("disagreement", scores.disagreement, limits.disagreement),
        ("residual", scores.residual, limits.residual),
        ("noisiness", scores.noisiness, limits.noisiness),
        ("ood score", scores.ood_score, limits.ood_score),
    ];
    let number =
        |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.*}", if value < 100.0 { 3 } else { 0 }));
    let rows = rows.map(|(name, score, limit)| format!("\n{name:<15}{:>7}{:>7}", number(score), number(limit)));
    format!("{:>22}{:>7}{}", "score", "limit", rows.concat())
}
