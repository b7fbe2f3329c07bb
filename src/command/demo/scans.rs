//! The scans that the demonstration shows. They come from `cargo xtask demo-scan`, and the file NOTICE applies to them.

use std::f32::consts::{PI, TAU};

use automap_gate::{Complex32, Fourier, Matrix, Model, Trajectory, calibration::Mask};
use ndarray::{Array3, Array4, Axis, s};
use rand_core::SeedableRng;
use rand_distr::{Distribution, StandardNormal};
use rand_xoshiro::Xoshiro256PlusPlus;

pub const DWELL_TIME_US: f32 = 50.0;

pub struct Section {
    pub title: &'static str,
    pub model: Model,
    pub scans: Vec<Scan>,
}

pub struct Scan {
    pub caption: &'static str,
    /// Shaped (partitions, channels, rows, columns).
    pub kspace: Array4<Complex32>,
    pub field_hertz: Option<Vec<f32>>,
    pub trajectory: Option<Trajectory>,
}

impl Scan {
    fn new(caption: &'static str, kspace: Array4<Complex32>) -> Self {
        Self { caption, kspace, field_hertz: None, trajectory: None }
    }
}

pub fn sections() -> anyhow::Result<[Section; 3]> {
    let captions = [
        "A head at low-field noise",
        "Twice the noise",
        "Radio interference",
        "Almost no noise",
        "Every other line missing",
        "Not a head",
    ];
    let slices = each_slice(&read(include_bytes!("head-96.npy"))?, &captions);
    let (bent, hertz) = bent(&slices[0].kspace);
    let frames = vec![
        Scan::new("A 3D scan: plane 5 of 8", read(include_bytes!("head-3d.npy"))?.insert_axis(Axis(1))),
        Scan::new("Two coils and an antenna", read(include_bytes!("head-channels.npy"))?.insert_axis(Axis(0))),
        Scan::new("Half the scan time", shortened(&slices[0].kspace, 0.5)),
        Scan::new("A tenth of the scan time", shortened(&slices[0].kspace, 0.1)),
        radial("48 radial spokes", &slices[3].kspace, 0.0)?,
        radial("The same with late gradients", &slices[3].kspace, 0.5)?,
        Scan::new("An uneven magnet", bent.clone()),
        Scan { field_hertz: Some(hertz), ..Scan::new("The same with its field map", bent) },
    ];
    let default = Model::embedded()?;
    Ok([
        Section { title: "The default model on slices", model: default.clone(), scans: slices },
        Section {
            title: "The default model on 3D, multi-channel, shortened, radial and bent scans",
            model: default,
            scans: frames,
        },
        Section {
            title: "The original dense AUTOMAP, 32x32",
            model: Model::from_bytes(include_bytes!("../../../models/automap-32.onnx"))?,
            scans: each_slice(&read(include_bytes!("head-32.npy"))?, &["A noisy head", "Not a head"]),
        },
    ])
}

fn read(bytes: &[u8]) -> anyhow::Result<Array3<Complex32>> {
    let file = npyz::NpyFile::new(bytes)?;
    let shape = [0, 1, 2].map(|axis| file.shape()[axis] as usize);
    Ok(Array3::from_shape_vec(shape, file.into_vec()?)?)
}

fn each_slice(slices: &Array3<Complex32>, captions: &[&'static str]) -> Vec<Scan> {
    let frames = slices.axis_chunks_iter(Axis(0), 1).map(|slice| slice.insert_axis(Axis(1)).to_owned());
    captions.iter().zip(frames).map(|(&caption, kspace)| Scan::new(caption, kspace)).collect()
}

/// Keeps this share of the lines of a slice, drawn at random and denser in the middle.
fn shortened(slice: &Array4<Complex32>, share: f32) -> Array4<Complex32> {
    let is_kept = Mask::Lines(share).draw(1, slice.len_of(Axis(2)), 0);
    slice * &is_kept.mapv(f32::from).slice(s![.., ndarray::NewAxis, .., ndarray::NewAxis]).mapv(Complex32::from)
}

/// A slice as a magnet would give it whose field changes from row to row, and that field. Each row is off by one frequency,
/// which turns its phase steadily during the readout.
fn bent(slice: &Array4<Complex32>) -> (Array4<Complex32>, Vec<f32>) {
    let ((_, _, rows, columns), mut bent) = (slice.dim(), slice.clone());
    let hertz = |row: usize| {
        let down = 2.0 * row as f32 / rows as f32 - 1.0;
        2400.0 * down + 3000.0 * down * down - 900.0
    };
    let (mut fourier, mut profile) = (Fourier::new(Matrix::new(rows, 1)), vec![Complex32::ZERO; rows]);
    for (sample, mut lines) in bent.slice_mut(s![0, 0, .., ..]).columns_mut().into_iter().enumerate() {
        let (seconds, mut samples) = (1e-6 * DWELL_TIME_US * (sample as f32 - (columns / 2) as f32), lines.to_vec());
        fourier.inverse(&samples, &mut profile);
        (0..).zip(&mut profile).for_each(|(row, value)| *value *= Complex32::cis(-TAU * hertz(row) * seconds));
        fourier.forward(&profile, &mut samples);
        lines.assign(&ndarray::aview1(&samples));
    }
    (bent, (0..rows * columns).map(|pixel| hertz(pixel / columns)).collect())
}

/// A slice without noise, scanned again along spokes that start `late` samples further on than the engine is told.
fn radial(caption: &'static str, slice: &Array4<Complex32>, late: f32) -> anyhow::Result<Scan> {
    const SPOKES: usize = 48;
    const NOISE: f32 = 0.06;
    let side = slice.len_of(Axis(3));
    let spokes = |late: f32| {
        let place = |(spoke, sample): (usize, usize)| {
            let place =
                Complex32::from_polar((sample as f32 + late - side as f32) / 2.0, PI * spoke as f32 / SPOKES as f32);
            [place.im, place.re]
        };
        let places = Vec::from_iter(ndarray::indices((SPOKES, 2 * side)).into_iter().flat_map(place));
        Trajectory::new(&places, [SPOKES, 2 * side, 2], [1, side, side])
    };
    let (mut image, mut random) = (vec![Complex32::ZERO; side * side], Xoshiro256PlusPlus::seed_from_u64(0));
    Fourier::new(Matrix::new(side, side)).inverse(&Vec::from_iter(slice.iter().copied()), &mut image);
    let mut normal = || StandardNormal.sample(&mut random);
    let samples = Array4::from_shape_vec((1, 1, SPOKES, 2 * side), spokes(late)?.samples_of(&image))?;
    let kspace = samples.mapv(|sample| sample + Complex32::new(normal(), normal()) * NOISE);
    Ok(Scan { trajectory: Some(spokes(0.0)?), ..Scan::new(caption, kspace) })
}
