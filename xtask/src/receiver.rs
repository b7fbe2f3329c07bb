//! Simulated scans of whole frames: 3D, on several channels, or shortened.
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

/// Empties the lines that `mask` leaves out, on every channel.
pub fn shorten(frame: &mut Array4<Complex32>, mask: Mask) {
    let (partitions, _, rows, _) = frame.dim();
    for ((partition, row), _) in mask.draw(partitions, rows, 0).indexed_iter().filter(|(_, is_kept)| !**is_kept) {
        frame.slice_mut(s![partition, .., row, ..]).fill(Complex32::ZERO);
    }
}
