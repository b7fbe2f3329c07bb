//! At each noise level: which spots the network invents, and how much of a small lesion it keeps.

use ndarray::{Array2, ArrayRef2, ArrayView2, Axis, Zip};
use serde::Serialize;

use super::{
    lesions::{self, Shares, Survival},
    page::{Figure, Page, percent},
    rows::{Outcome, Runner},
    scans::Scan,
    statistics::quantile,
};

const LEVELS: [f64; 7] = [0.03, 0.06, 0.12, 0.16, 0.2, 0.25, 0.3];
const MOST_SLICES: usize = 100;
/// The middle of the anatomy is painted over with this brightness.
const FLAT: f32 = 0.6;
/// The painted ellipse, and the one inside it where spots are sought, as shares of the anatomy's extent.
const PAINTED: f32 = 0.75;
const SEARCHED: f32 = 0.6;
const SPOT: (usize, usize) = (3, 3);

/// The figures of one noise level.
#[derive(Serialize)]
pub struct Detail {
    noise: f64,
    slices: usize,
    /// Of the slices with a flat middle.
    accepted: usize,
    /// Of the strongest spot in each accepted image.
    median_spot: Option<f64>,
    strongest_spot: Option<f64>,
    /// In the inverse FFT of every slice.
    median_plain_spot: Option<f64>,
    /// In the accepted slices of unpainted anatomy.
    lesions: Vec<Survival>,
    #[serde(skip)]
    figure: Option<Figure>,
}

/// Simulates some of the slices afresh at each level, from their truth.
pub fn study(runner: &Runner, scans: &[Scan]) -> anyhow::Result<Vec<Detail>> {
    let chosen: Vec<_> = scans.iter().step_by(scans.len().div_ceil(MOST_SLICES)).collect();
    LEVELS.into_iter().map(|noise| at_level(runner, &chosen, noise)).collect()
}

fn at_level(runner: &Runner, scans: &[&Scan], noise: f64) -> anyhow::Result<Detail> {
    let is_accepted = |outcome: &Outcome| outcome.rows.iter().all(|row| row.reason.is_none());
    let (mut shares, mut spots, mut plain_spots, mut figure) = (Shares::default(), Vec::new(), Vec::new(), None);
    for (seed, scan) in (0..).zip(scans) {
        let truth = scan.truth.index_axis(Axis(0), 0);
        let healthy = scan.simulated(truth, noise, seed);
        let (ill, lesions) = lesions::plant(&healthy);
        let after = runner.run(&ill)?;
        if is_accepted(&after) {
            shares.add(&lesions, &runner.run(&healthy)?.images, &after.images);
        }

        let (painted, radii) = flattened(truth);
        let flat = scan.simulated(painted.view(), noise, seed);
        let (plain, outcome) = (flat.plain(), runner.run(&flat)?);
        let [plain, image] = [&plain, &outcome.images].map(|planes| planes.index_axis(Axis(0), 0));
        plain_spots.push(strongest_spot(&plain, &radii));
        if is_accepted(&outcome) {
            let spot = strongest_spot(&image, &radii);
            if spots.iter().all(|&earlier| earlier < spot) {
                let caption =
                    format!("Noise {noise}: the accepted image with the strongest spot, {}", percent(Some(spot)));
                figure = Some(Figure::new(caption, [("inverse FFT", plain)], image, painted.view()));
            }
            spots.push(spot);
        }
    }
    Ok(Detail {
        noise,
        slices: scans.len(),
        accepted: spots.len(),
        median_spot: quantile(spots.iter().copied(), 0.5),
        strongest_spot: quantile(spots, 1.0),
        median_plain_spot: quantile(plain_spots, 0.5),
        lesions: shares.survival(),
        figure,
    })
}

/// The truth with its middle made flat, and its [`radii`].
pub fn flattened(truth: ArrayView2<'_, f32>) -> (Array2<f32>, Array2<f32>) {
    let radii = radii(truth);
    (Zip::from(truth).and(&radii).map_collect(|&pixel, &at| if at < PAINTED { FLAT } else { pixel }), radii)
}

/// How far each pixel lies from the middle of the anatomy, where 1 is the ellipse in its bounding box.
fn radii(truth: ArrayView2<'_, f32>) -> Array2<f32> {
    let [down, across] = [Axis(0), Axis(1)].map(|axis| {
        let has_tissue = |line: ndarray::ArrayView1<'_, f32>| line.iter().any(|&pixel| pixel > FLAT / 2.0);
        let first = truth.axis_iter(axis).position(has_tissue).unwrap_or(0) as f32;
        let last = truth.axis_iter(axis).rposition(has_tissue).unwrap_or(0) as f32;
        move |index: usize| (2.0 * index as f32 - first - last) / (last - first + 1.0)
    });
    Array2::from_shape_fn(truth.dim(), |(row, column)| down(row).hypot(across(column)))
}

/// The largest departure of a spot's mean from the flat tissue, brighter or darker.
pub fn strongest_spot(image: &ArrayRef2<f32>, radii: &Array2<f32>) -> f64 {
    let spots = image.windows(SPOT).into_iter().zip(radii.windows(SPOT));
    let inside = spots.filter(|(_, radii)| radii.iter().all(|&radius| radius < SEARCHED));
    inside.filter_map(|(spot, _)| spot.mean()).map(|mean| f64::from(mean - FLAT).abs()).fold(0.0, f64::max)
}

pub fn write(page: &mut Page, levels: &[Detail]) -> anyhow::Result<()> {
    page.heading("Invented spots and lost lesions");
    page.paragraph(
        "The middle of each slice is made flat, and the strongest 3x3 spot that the image shows there is given as a \
         share of the brightness. Only accepted images count, except for the inverse FFT.",
    );
    page.paragraph(lesions::EXPLANATION);
    let head = lesions::head(&["Noise", "Accepted", "Median spot", "Strongest spot", "Inverse FFT's median spot"]);
    let rows = levels.iter().map(|level| {
        let counts = [level.noise.to_string(), format!("{} of {}", level.accepted, level.slices)];
        let spots = [level.median_spot, level.strongest_spot, level.median_plain_spot].map(percent);
        lesions::row(counts.into_iter().chain(spots), &level.lesions)
    });
    page.table("By noise level", &head, rows);
    levels.iter().filter_map(|level| level.figure.as_ref()).try_for_each(|figure| page.figure(figure))
}
