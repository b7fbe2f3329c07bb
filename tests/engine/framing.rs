//! Frames of random shapes, on both paths, against a discrete Fourier transform that is summed term by term.

use std::{f32::consts::TAU, ops::Range};

use automap_gate::{Complex32, Engine, Frame, FrameShape, Matrix, Path, Settings};
use ndarray::{Array2, Array3, Array4, Axis, s};
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::{default_model, distance, phantom};

const TRIALS: u64 = if cfg!(target_arch = "aarch64") { 6 } else { 60 };

/// Multiplies every line along `axis` by a matrix, whose entry is given for the new and the old index from the centre.
fn along(
    values: &Array3<Complex32>,
    axis: usize,
    length: usize,
    entry: impl Fn(f32, f32) -> Complex32,
) -> Array3<Complex32> {
    let centred = |index: usize, side: usize| index as f32 - (side / 2) as f32;
    let (mut sides, old) = (values.raw_dim(), values.len_of(Axis(axis)));
    let matrix = Array2::from_shape_fn((length, old), |(to, from)| entry(centred(to, length), centred(from, old)));
    sides[axis] = length;
    let mut result = Array3::zeros(sides);
    for (mut to, from) in result.lanes_mut(Axis(axis)).into_iter().zip(values.lanes(Axis(axis))) {
        to.assign(&matrix.dot(&from));
    }
    result
}

/// The unitary transform of one axis with this sign in its exponent, read at `length` places that are `step` apart.
fn transformed(values: &Array3<Complex32>, axis: usize, sign: f32, length: usize, step: f32) -> Array3<Complex32> {
    let old = values.len_of(Axis(axis)) as f32;
    along(values, axis, length, |to, from| Complex32::cis(sign * TAU * to * step * from / old) / old.sqrt())
}

/// The image of one channel: the inverse transform, cropped and then interpolated.
fn delivered(kspace: Array3<Complex32>, shape: &FrameShape) -> Array3<Complex32> {
    (0..3).fold(kspace, |values, axis| {
        let (kept, delivered) = (shape.kept[axis], shape.delivered[axis]);
        let spectrum = transformed(&transformed(&values, axis, 1.0, kept, 1.0), axis, -1.0, kept, 1.0);
        transformed(&spectrum, axis, 1.0, delivered, kept as f32 / delivered as f32)
    })
}

/// A shape, and a scan of that shape by plane, channel, row and column.
fn draw(seed: u64) -> (FrameShape, Array4<Complex32>) {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut pick = |count: usize| generator.next_u32() as usize % count;
    let kept = [[1, 1, 3, 4][pick(4)], [24, 27, 32][pick(3)], [24, 27, 32][pick(3)]];
    // Equal factors make sizes match by chance, which is where a step is most easily skipped.
    let factors = [(4, 4), (8, 8), (6, 6), (5, 4), (8, 4), (4, 6), (8, 6)];
    let factors = [[(4, 4), (6, 4)][pick(2)], factors[pick(7)], factors[pick(7)]];
    let encoded = [0, 1, 2].map(|axis| kept[axis] * factors[axis].0 / 4);
    let mut shape = FrameShape::new(encoded[0], 1 + pick(4) / 3, Matrix::new(encoded[1], encoded[2]));
    (shape.kept, shape.delivered) = (kept, [0, 1, 2].map(|axis| kept[axis] * factors[axis].1 / 4));
    let measured: [Range<usize>; 3] = encoded.map(|side| {
        let (first, end) = [(0, 8), (0, 8), (2, 8), (0, 6), (1, 7), (2, 7)][pick(6)];
        if side > 8 { first * side / 8..end * side / 8 } else { 0..side }
    });

    let head = phantom::head(Matrix::new(kept[1], kept[2]), seed);
    let mut kspace = Array4::zeros((encoded[0], shape.channels, encoded[1], encoded[2]));
    let mut noise = phantom::noise(seed);
    for (channel, mut samples) in kspace.axis_iter_mut(Axis(1)).enumerate() {
        let image = Array3::from_shape_fn(kept, |(plane, row, column)| {
            let phase = 0.5 + channel as f32 * (1.0 + column as f32 / kept[2] as f32);
            Complex32::from_polar(head[row * kept[2] + column] * (1.0 - 0.1 * plane as f32), phase)
        });
        let whole = (0..3).fold(image, |values, axis| {
            let wide = along(&values, axis, encoded[axis], |to, from| f32::from(to == from).into());
            transformed(&wide, axis, -1.0, encoded[axis], 1.0)
        });
        let [planes, rows, columns] = measured.clone();
        let block = s![planes, rows, columns];
        samples.slice_mut(block).assign(&whole.slice(block).mapv(|sample| sample + 0.03 * noise.next().unwrap()));
    }
    (shape, kspace)
}

#[test]
fn any_shape_of_frame_gives_the_plain_transform_on_both_paths() {
    let model = default_model();
    for seed in 0..TRIALS {
        let (shape, kspace) = draw(seed);
        let mut wanted = vec![0.0_f32; shape.pixels()];
        for channel in kspace.axis_iter(Axis(1)) {
            let image = delivered(channel.to_owned(), &shape);
            wanted.iter_mut().zip(image).for_each(|(root, pixel)| *root = root.hypot(pixel.norm()));
        }
        let mut frame = Frame::new(kspace.as_slice().unwrap());
        let shape = shape.fitted_to(frame.kspace);
        let mut engine = Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap();
        for (path, tolerance) in [(Path::Ifft, 1e-4), (Path::Network, 0.2)] {
            let mut images = vec![f32::NAN; shape.pixels()];
            frame.force = Some(path);
            assert_eq!(engine.reconstruct_frame(&frame, &mut images, None).unwrap()[0].path, path);
            let distance = distance(&images, &wanted);
            assert!(distance < tolerance, "seed {seed}: {path:?} is {distance} off for {shape:?}");
        }
    }
}
