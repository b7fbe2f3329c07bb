//! What becomes of slices that are scanned through several coils with gaps, or along a trajectory.

use automap_gate::{
    calibration::Mask,
    scan::{Framing, Volume},
};
use ndarray::{Array3, Axis};
use serde::Serialize;

use super::{
    bart, detail, fourier,
    lesions::{self, Shares, Survival},
    page::{Figure, Page, decibels, percent},
    rows::{Outcome, Runner, mean_gain_db},
    scans::Scan,
    statistics::{mean, quantile},
    tally::{self, Tally},
};
use crate::{
    bench::bart::pics,
    designs::{Design, Encoded},
};

const DESIGNS: [Design; 7] = [
    Design::Coils(8, Mask::Regular(0.5)),
    Design::Coils(8, Mask::Regular(0.33)),
    Design::Coils(8, Mask::Partial(0.625)),
    Design::Coils(8, Mask::Lines(0.33)),
    Design::Spokes(188),
    Design::Spokes(48),
    Design::Spiral(16),
];
const NOISE: f64 = 0.05;
const MOST_SLICES: usize = 25;
/// BART takes far longer than the filler.
const MOST_FOR_BART: usize = 6;

/// The figures of one design. Gains are over its fallback, and of the slices that BART was given too.
#[derive(Serialize)]
pub struct Encoding {
    gate: Tally,
    gain_db: Option<f64>,
    bart_gain_db: Option<f64>,
    /// In the accepted images of slices with a flat middle.
    strongest_spot: Option<f64>,
    lesions: Vec<Survival>,
    #[serde(skip)]
    figure: Option<Figure>,
}

/// Simulates some of the slices afresh under each design, from their truth.
pub fn study(runner: &Runner, scans: &[Scan], with_bart: bool) -> anyhow::Result<Vec<Encoding>> {
    let chosen: Vec<_> = scans.iter().step_by(scans.len().div_ceil(MOST_SLICES)).collect();
    DESIGNS.into_iter().map(|design| measure(runner, &chosen, design, with_bart)).collect()
}

fn measure(runner: &Runner, scans: &[&Scan], design: Design, with_bart: bool) -> anyhow::Result<Encoding> {
    let (mut rows, mut gains, mut spots, mut shares) = (Vec::new(), Vec::new(), Vec::new(), Shares::default());
    let (mut bart_weight, mut figure) = (None, None);
    for (seed, scan) in (0..).zip(scans) {
        let truth = scan.truth.index_axis(Axis(0), 0);
        let without_noise = |truth| Scan { noise: NOISE, ..scan.simulated(truth, 0.0, seed) };
        let run = |scan: &Scan| -> anyhow::Result<(Outcome, Encoded)> {
            let encoded = design.acquire(fourier::to_image(&scan.kspace).view(), NOISE as f32, seed)?;
            let mut volume = Volume::new(encoded.kspace.clone(), Framing::whole(encoded.shape.encoded));
            volume.trajectory.clone_from(&encoded.shape.trajectory);
            Ok((runner.run_volume(scan, volume)?, encoded))
        };
        let (healthy, (painted, radii)) = (without_noise(truth), detail::flattened(truth));
        let ((outcome, encoded), (ill, lesions)) = (run(&healthy)?, lesions::plant(&healthy));
        shares.add(&lesions, &outcome.images, &run(&ill)?.0.images);
        let flat = run(&without_noise(painted.view()))?.0;
        if flat.rows.iter().all(|row| row.reason.is_none()) {
            spots.push(detail::strongest_spot(&flat.images.index_axis(Axis(0), 0), &radii));
        }
        if gains.len() < MOST_FOR_BART {
            let reconstruct = |weight| {
                Ok(as_bright_as(
                    pics(encoded.kspace.view(), encoded.shape.trajectory.as_ref(), weight)?.image,
                    &healthy.truth,
                ))
            };
            let by_bart = match bart_weight {
                _ if !with_bart => None,
                Some(weight) => Some(reconstruct(weight)?),
                None => {
                    let (weight, images) = bart::tune(&healthy, reconstruct)?;
                    bart_weight = Some(weight);
                    Some(images)
                }
            };
            let gain = |images| mean_gain_db(images, &outcome.plain, &healthy.truth);
            gains.push([gain(&outcome.images), by_bart.as_ref().and_then(gain)]);
            figure.get_or_insert_with(|| {
                let others = [("fallback", Some(&outcome.plain)), ("bart pics", by_bart.as_ref())];
                let others =
                    others.into_iter().filter_map(|(name, images)| Some((name, images?.index_axis(Axis(0), 0))));
                Figure::new(design.to_string(), others, outcome.images.index_axis(Axis(0), 0), truth)
            });
        }
        rows.extend(outcome.rows);
    }
    let [gain_db, bart_gain_db] = [0, 1].map(|index| mean(gains.iter().filter_map(|gains| gains[index])));
    let gate = Tally::new(design.to_string(), rows.iter());
    Ok(Encoding {
        gate,
        gain_db,
        bart_gain_db,
        strongest_spot: quantile(spots, 1.0),
        lesions: shares.survival(),
        figure,
    })
}

/// BART's transforms and sensitivities have a scale of their own, so its image gets the one that fits the truth best.
fn as_bright_as(images: Array3<f32>, truth: &Array3<f32>) -> Array3<f32> {
    let factor = (&images * truth).sum() / (&images * &images).sum();
    images * factor
}

pub fn write(page: &mut Page, results: &[Encoding]) -> anyhow::Result<()> {
    page.heading("Coils with gaps, and trajectories");
    page.paragraph(&format!(
        "The noise is {NOISE}, and a trajectory takes as long as a whole Cartesian scan. Gains are over the fallback, on \
         {MOST_FOR_BART} slices. BART runs 60 iterations with total variation, tuned against the truth of the first."
    ));
    page.paragraph(lesions::EXPLANATION);
    let rows = results.iter().map(|each| {
        let cells =
            [each.gate.name.clone(), decibels(each.gain_db), decibels(each.bart_gain_db), percent(each.strongest_spot)];
        lesions::row(cells, &each.lesions)
    });
    page.table("Quality", &lesions::head(&["Scan", "Gain", "BART's gain", "Strongest invented spot"]), rows);
    tally::write(page, "The gate", results.iter().map(|each| &each.gate));
    results.iter().filter_map(|each| each.figure.as_ref()).try_for_each(|figure| page.figure(figure))
}
