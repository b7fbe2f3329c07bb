//! `demo`: both models on a small built-in scan of a head, and a picture of what the gate did.

use std::path::PathBuf;

use automap_gate::{
    Complex32, Model, Path, Settings,
    formats::{Outputs, Picture, report},
    scan::{Framing, Reconstructor, ScanSettings, Slice, Volume},
};
use ndarray::Array4;

use crate::recon;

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

/// The scans come from `cargo xtask demo-scan`, and the file NOTICE applies to them.
struct Scan {
    title: &'static str,
    model: Model,
    kspace: &'static [u8],
    captions: &'static [&'static str],
}

struct Case {
    caption: &'static str,
    plain: Slice,
    delivered: Slice,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut outputs = Outputs::new([&arguments.output], None::<PathBuf>)?;
    let scans = [
        Scan {
            title: "The default model, 96x96",
            model: Model::embedded()?,
            kspace: include_bytes!("head-96.npy"),
            captions: &[
                "A head at low-field noise",
                "Twice the noise",
                "Radio interference",
                "Almost no noise",
                "Every other line missing",
                "Not a head",
            ],
        },
        Scan {
            title: "The original dense AUTOMAP, 32x32",
            model: Model::from_bytes(include_bytes!("../../../models/automap-32.onnx"))?,
            kspace: include_bytes!("head-32.npy"),
            captions: &["A noisy head", "Not a head"],
        },
    ];
    let height_of = |scan: &Scan| HEADING_HEIGHT + scan.captions.len().div_ceil(CASES_ACROSS) * (TILE + GAP);
    let mut picture = Picture::new(scans.iter().map(height_of).sum::<usize>() + GAP, CASES_ACROSS * CASE_WIDTH + GAP);
    let mut top = GAP;
    for scan in &scans {
        let cases = reconstruct(scan)?;
        draw(&mut picture, top, scan.title, &cases);
        top += height_of(scan);
        say!("{}", scan.title);
        say!("{}", recon::summary(&cases.into_iter().map(|case| case.delivered).collect::<Vec<_>>()));
    }
    outputs.stage(&arguments.output, |writer| picture.write(writer))?;
    outputs.commit()?;
    say!("Wrote {:?}", arguments.output);
    Ok(())
}

fn reconstruct(scan: &Scan) -> anyhow::Result<Vec<Case>> {
    let file = npyz::NpyFile::new(scan.kspace)?;
    let side = file.shape()[1] as usize;
    let [plain, gated] = [Some(Path::Ifft), None].map(|force| {
        Reconstructor::new(scan.model.clone(), Settings { force, ..Settings::default() }, ScanSettings::default())
    });
    let case = |(&caption, samples): (&&'static str, &[Complex32])| {
        let kspace = Array4::from_shape_vec((1, 1, side, side), samples.to_vec())?;
        let volume = Volume::new(kspace, Framing::whole([1, side, side]));
        let through =
            |reconstructor: &Reconstructor| reconstructor.slices(volume.clone())?.next().expect("there is a plane");
        Ok(Case { caption, plain: through(&plain)?, delivered: through(&gated)? })
    };
    scan.captions.iter().zip(file.into_vec()?.chunks_exact(side * side)).map(case).collect()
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
        picture.text(
            (top + 2 * line, third),
            &report::caption(delivered).replace(", ", "\n"),
            Picture::colour_of(delivered),
        );
        picture.text((top + 6 * line, third), &scores(delivered), DIM);
    }
}

fn scores(slice: &Slice) -> String {
    let Ok(verdict) = &slice.verdict else { return String::new() };
    let (scores, limits) = (verdict.scores, verdict.thresholds);
    let rows = [
        ("lipschitz", scores.lipschitz, limits.lipschitz),
        ("predicted error", scores.predicted_error, limits.predicted_error),
        ("error ratio", scores.error_ratio, limits.error_ratio),
        ("disagreement", scores.disagreement, limits.disagreement),
        ("ood score", scores.ood_score, limits.ood_score),
    ];
    let number =
        |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.*}", if value < 100.0 { 3 } else { 0 }));
    let rows = rows.map(|(name, score, limit)| format!("\n{name:<15}{:>7}{:>7}", number(score), number(limit)));
    format!("{:>22}{:>7}{}", "score", "limit", rows.concat())
}
