//! What becomes of 3D scans when samples are left out.

use automap_gate::{Complex32, calibration::Mask};
use ndarray::{Array3, Axis};
use serde::Serialize;

use super::{
    bart,
    lesions::{self, Shares, Survival},
    page::{Figure, Page, decibels},
    rows::{Runner, mean_gain_db},
    scans::Scan,
    statistics::mean,
    tally::{self, Tally},
};

/// At each noise level. The filler and BART take far longer than the denoiser.
const MOST_SCANS: usize = 2;

/// The figures of one mask at one noise level. The gains are means over all planes, accepted or not.
#[derive(Serialize)]
pub struct Shortened {
    mask: String,
    noise: f64,
    gate: Tally,
    over_zero_filling_db: Option<f64>,
    over_whole_ifft_db: Option<f64>,
    /// Over what the network makes of the whole scan.
    over_whole_network_db: Option<f64>,
    /// Tuned against the truth of the first scan.
    bart_weight: Option<f64>,
    bart_over_zero_filling_db: Option<f64>,
    lesions: Vec<Survival>,
    #[serde(skip)]
    figure: Option<Figure>,
}

/// Each mask at each of the scans' noise levels.
pub fn study(runner: &Runner, scans: &[Scan], masks: &[Mask], with_bart: bool) -> anyhow::Result<Vec<Shortened>> {
    let mut scans: Vec<_> = scans.iter().collect();
    scans.sort_by(|one, other| one.noise.total_cmp(&other.noise));
    let mut results = Vec::new();
    for level in scans.chunk_by(|one, next| one.noise == next.noise) {
        let wholes = level.iter().take(MOST_SCANS).map(|&scan| Ok((scan, runner.run(scan)?.images)));
        let wholes = wholes.collect::<anyhow::Result<Vec<_>>>()?;
        for &mask in masks {
            results.push(measure(runner, &wholes, mask, with_bart)?);
        }
    }
    Ok(results)
}

/// `wholes` are fully sampled scans of one noise level, each with the network's images of it.
fn measure(runner: &Runner, wholes: &[(&Scan, Array3<f32>)], mask: Mask, with_bart: bool) -> anyhow::Result<Shortened> {
    let noise = wholes[0].0.noise;
    let name = format!("{mask}, noise {noise}");
    let (mut rows, mut gains, mut shares) = (Vec::new(), Vec::new(), Shares::default());
    let (mut bart_weight, mut figure) = (None, None);
    for (seed, (whole, whole_images)) in (0..).zip(wholes) {
        let scan = shorten(whole, mask, seed);
        let (zero_filled, outcome) = (scan.plain(), runner.run(&scan)?);
        let (ill, lesions) = lesions::plant(whole);
        shares.add(&lesions, &outcome.images, &runner.run(&shorten(&ill, mask, seed))?.images);
        let by_bart = match bart_weight {
            _ if !with_bart => None,
            Some(weight) => Some(bart::reconstruct(&scan, weight)?),
            None => {
                let (weight, images) = bart::tune(&scan, |weight| bart::reconstruct(&scan, weight))?;
                bart_weight = Some(weight);
                Some(images)
            }
        };
        let gain_over = |others| mean_gain_db(&outcome.images, others, &scan.truth);
        let bart_gain = by_bart.as_ref().and_then(|images| mean_gain_db(images, &zero_filled, &scan.truth));
        gains.push([gain_over(&zero_filled), gain_over(&whole.plain()), gain_over(whole_images), bart_gain]);
        figure.get_or_insert_with(|| {
            let others = [("zero-filled", Some(&zero_filled)), ("bart pics", by_bart.as_ref())];
            let others = others.into_iter().filter_map(|(name, images)| Some((name, middle(images?))));
            Figure::new(name.clone(), others, middle(&outcome.images), middle(&scan.truth))
        });
        rows.extend(outcome.rows);
    }
    let [over_zero_filling_db, over_whole_ifft_db, over_whole_network_db, bart_over_zero_filling_db] =
        std::array::from_fn(|index| mean(gains.iter().filter_map(|gains| gains[index])));
    Ok(Shortened {
        mask: mask.to_string(),
        noise,
        gate: Tally::new(name, rows.iter()),
        over_zero_filling_db,
        over_whole_ifft_db,
        over_whole_network_db,
        bart_weight,
        bart_over_zero_filling_db,
        lesions: shares.survival(),
        figure,
    })
}

fn shorten(scan: &Scan, mask: Mask, seed: u64) -> Scan {
    let (partitions, rows, _) = scan.kspace.dim();
    let kept = mask.draw(partitions, rows, seed).mapv(|is_kept| Complex32::from(f32::from(is_kept)));
    scan.with_kspace(&scan.kspace * &kept.insert_axis(Axis(2)))
}

fn middle(images: &Array3<f32>) -> ndarray::ArrayView2<'_, f32> {
    images.index_axis(Axis(0), images.len_of(Axis(0)) / 2)
}

pub fn write(page: &mut Page, results: &[Shortened]) -> anyhow::Result<()> {
    page.heading("Shortened scans");
    page.paragraph(
        "Gains are of the network's image of every plane, accepted or not. BART runs 60 iterations with total \
         variation, whose weight is tuned against the truth of the first scan of each row.",
    );
    page.paragraph(lesions::EXPLANATION);
    let head = lesions::head(&[
        "Mask",
        "Over zero filling",
        "BART over zero filling",
        "Over the whole scan's inverse FFT",
        "Over the network's image of the whole scan",
    ]);
    let rows = results.iter().map(|each| {
        let gains = [
            each.over_zero_filling_db,
            each.bart_over_zero_filling_db,
            each.over_whole_ifft_db,
            each.over_whole_network_db,
        ];
        lesions::row([each.gate.name.clone()].into_iter().chain(gains.map(decibels)), &each.lesions)
    });
    page.table("Quality", &head, rows);
    tally::write(page, "The gate", results.iter().map(|each| &each.gate));
    results.iter().filter_map(|each| each.figure.as_ref()).try_for_each(|figure| page.figure(figure))
}
