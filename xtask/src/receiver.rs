//! Simulated scans of whole frames: 3D, on several channels, with antennas, drifting, or shortened.
//!
//! A frame is shaped (partitions, channels, rows, columns).

use std::f32::consts::TAU;

use automap_gate::{Complex32, Fourier, Matrix, calibration::Mask};
use ndarray::{Array2, Array4, ArrayView1, ArrayView3, Axis, s};

use crate::faults::acquire;

/// The k-space of a volume as [`acquire`] gives that of a slice, on coils that stand in a ring around it.
pub fn acquire_frame(volume: ArrayView3<'_, f32>, coils: usize, noise_sd: f32, seed: u64) -> Array4<Complex32> {
    let (planes, rows, columns) = volume.dim();
    let mut frame = Array4::zeros((planes, coils, rows, columns));
    for coil in 0..coils {
        let facing = Complex32::from_polar(1.0, TAU * coil as f32 / coils as f32);
        let sensitivity = Array2::from_shape_fn((rows, columns), |(row, column)| {
            let (down, across) = (row as f32 / rows as f32 - 0.5, column as f32 / columns as f32 - 0.5);
            let nearness = if coils > 1 { across * facing.re + down * facing.im } else { 0.0 };
            (1.0 + 1.5 * nearness).max(0.0) / (coils as f32).sqrt()
        });
        for (plane, image) in volume.outer_iter().enumerate() {
            let seed = seed + (coil * planes + plane) as u64;
            let kspace = acquire((&image * &sensitivity).view(), noise_sd, seed) * facing;
            frame.slice_mut(s![plane, coil, .., ..]).assign(&kspace);
        }
    }
    let (mut fourier, mut partitions) = (Fourier::new(Matrix::new(planes, 1)), vec![Complex32::ZERO; planes]);
    for mut lane in frame.lanes_mut(Axis(0)) {
        fourier.forward(&lane.to_vec(), &mut partitions);
        lane.assign(&ArrayView1::from(&partitions));
    }
    frame
}

/// Appends antennas. They and the coils hear broadband interference, each with a delay of its own, from one source and
/// after two fifths of the rows from another. It is five times `noise_sd`, which is each channel's own noise.
pub fn add_antennas(frame: &mut Array4<Complex32>, antennas: usize, noise_sd: f32, seed: u64) {
    let (planes, coils, rows, columns) = frame.dim();
    if antennas == 0 {
        return;
    }
    let air = Array2::zeros((planes * rows, columns + 1));
    let noise = |stream: usize| acquire(air.view(), noise_sd, !seed - stream as u64);
    let source = noise(0) * 5.0;
    let heard = |channel: usize, line: usize, column: usize| {
        let which = (1 + channel) as f32 * if 5 * (line % rows) < 2 * rows { 1.0 } else { 2.3 };
        let delay = (0.37 * which).fract();
        (source[[line, column]] * delay + source[[line, column + 1]] * (1.0 - delay)) * Complex32::cis(which)
    };
    let own: Vec<_> = (1..=antennas).map(noise).collect();
    *frame = Array4::from_shape_fn((planes, coils + antennas, rows, columns), |(plane, channel, row, column)| {
        let line = plane * rows + row;
        let alone =
            if channel < coils { frame[[plane, channel, row, column]] } else { own[channel - coils][[line, column]] };
        alone + heard(channel, line, column)
    });
}

/// Repeats of a frame, each with added noise of its own. A warming magnet moves the last by `pixels` along the readout, and
/// turns it.
pub fn drifting_repeats(
    frame: &Array4<Complex32>,
    repeats: usize,
    pixels: f32,
    noise_sd: f32,
) -> Vec<Array4<Complex32>> {
    let (planes, channels, rows, columns) = frame.dim();
    let air = Array2::zeros((planes * channels * rows, columns));
    let repeat = |index: usize| {
        let (noise, moved) =
            (acquire(air.view(), noise_sd, index as u64), pixels * index as f32 / (repeats - 1).max(1) as f32);
        Array4::from_shape_fn(frame.dim(), |at @ (plane, channel, row, column)| {
            let turned = frame[at] * Complex32::cis(-TAU * moved * column as f32 / columns as f32);
            turned + noise[[(plane * channels + channel) * rows + row, column]]
        })
    };
    (0..repeats).map(repeat).collect()
}

/// Empties the lines that `mask` leaves out, on every channel.
pub fn shorten(frame: &mut Array4<Complex32>, mask: Mask) {
    let (partitions, _, rows, _) = frame.dim();
    for ((partition, row), _) in mask.draw(partitions, rows, 0).indexed_iter().filter(|(_, is_kept)| !**is_kept) {
        frame.slice_mut(s![partition, .., row, ..]).fill(Complex32::ZERO);
    }
}
