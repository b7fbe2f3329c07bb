//! What can go wrong with a slice on its way from the patient to the receiver.

use std::f32::consts::TAU;

use automap_gate::{Complex32, Fourier, Matrix};
use ndarray::{Array2, Array4, ArrayView2, ArrayViewMut2, s};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Spike,
    Interference,
    LostLines,
    Nan,
    GainJump,
    UnfamiliarAnatomy,
}

impl Fault {
    /// Befalls every channel of a frame that is shaped (partitions, channels, rows, columns).
    pub fn apply_to_frame(self, frame: &mut Array4<Complex32>) -> anyhow::Result<()> {
        let (partitions, channels, ..) = frame.dim();
        let is_possible = self != Self::UnfamiliarAnatomy || partitions * channels == 1;
        anyhow::ensure!(is_possible, "`unfamiliar_anatomy` draws a 2D slice on one channel, and this scan has more");
        let is_momentary = matches!(self, Self::Spike | Self::Nan);
        for (partition, channel) in ndarray::indices((partitions, channels)) {
            if !is_momentary || partition == partitions / 2 {
                self.apply(frame.slice_mut(s![partition, channel, .., ..]));
            }
        }
        Ok(())
    }

    pub fn apply(self, mut kspace: ArrayViewMut2<'_, Complex32>) {
        let (rows, columns) = kspace.dim();
        let rms = (kspace.iter().map(Complex32::norm_sqr).sum::<f32>() / kspace.len() as f32).sqrt();
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        match self {
            Self::Spike => kspace[[rows / 5, columns / 3]] += 30.0 * rms,
            // A carrier lands at one readout frequency, with a phase that differs from line to line.
            Self::Interference => kspace.rows_mut().into_iter().for_each(|mut line| {
                let phase = random.random_range(0.0..TAU);
                let step = TAU * (columns / 4) as f32 / columns as f32;
                line.indexed_iter_mut()
                    .for_each(|(at, sample)| *sample += Complex32::from_polar(0.2 * rms, phase + step * at as f32));
            }),
            Self::LostLines => {
                kspace.slice_mut(s![rows * 2 / 5..(rows * 2 / 5 + 2).min(rows), ..]).fill(Complex32::ZERO)
            }
            Self::Nan => kspace[[rows / 3, columns / 3]].re = f32::NAN,
            Self::GainJump => kspace.mapv_inplace(|sample| sample * 1000.0),
            Self::UnfamiliarAnatomy => kspace.assign(&(acquire(thigh(rows, columns).view(), 0.06, 1) * (2.0 * rms))),
        }
    }
}

/// The k-space of an image whose bright tissue is about 1, with a smooth phase and this much noise in each part.
pub fn acquire(image: ArrayView2<'_, f32>, noise_sd: f32, seed: u64) -> Array2<Complex32> {
    let (rows, columns) = image.dim();
    let phase =
        |row: usize, column: usize| 0.4 + 1.5 * row as f32 / rows as f32 - (column as f32 / columns as f32).powi(2);
    let image: Vec<_> =
        image.indexed_iter().map(|((row, column), &pixel)| Complex32::from_polar(pixel, phase(row, column))).collect();
    let mut kspace = Array2::zeros((rows, columns));
    Fourier::new(Matrix::new(rows, columns)).forward(&image, kspace.as_slice_mut().expect("the layout is standard"));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    kspace
        .mapv(|sample| sample + Complex32::new(random.sample(StandardNormal), random.sample(StandardNormal)) * noise_sd)
}

/// A drawing of a thigh: fat, muscle, bone and marrow, from the outside in.
fn thigh(rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        let (y, x) = (row as f32 / rows as f32 - 0.5, column as f32 / columns as f32 - 0.5);
        let [skin, muscle, bone] = [y.hypot(0.9 * x), (y + 0.03).hypot(x - 0.03), (y + 0.09).hypot(x - 0.07)];
        let layers = [(bone < 0.04, 0.9), (bone < 0.075, 0.05), (muscle < 0.27, 0.35), (skin < 0.38, 1.0)];
        layers.into_iter().find_map(|(is_inside, brightness)| is_inside.then_some(brightness)).unwrap_or(0.0)
    })
}
