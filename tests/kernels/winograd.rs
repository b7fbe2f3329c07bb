//! Winograd's method runs where the documents say, and stays within the errors that they give.

use automap_gate::{
    InstructionSet,
    kernels::{ConvolutionShape, Kernels, Storage, WeightKind},
};

use crate::{
    for_each_set,
    trial::{BYTES, Shape, Trial, ZERO, convolution},
};

/// The documented errors of the clean pass and of a perturbed one.
fn bounds(side: usize) -> [f64; 2] {
    if side == 5 { [1e-3, 0.012] } else { [1e-5; 2] }
}

/// Checks a trial on a set that should use the method. The others run directly, which is checked elsewhere.
fn check(trial: &Trial, side: usize, kernels: Kernels) {
    let is_direct = kernels.set == InstructionSet::Scalar || (kernels.set == InstructionSet::NeonDot && side != 6);
    if !is_direct {
        let (method, errors) = trial.errors(kernels);
        assert!(method.starts_with("Winograd"), "{} ran {:?} by {method}", kernels.set, trial.shape);
        let is_within = errors.iter().zip(bounds(side)).all(|(&error, bound)| error < bound);
        assert!(is_within, "{} on {:?}: {errors:?}", kernels.set, trial.shape);
    }
}

#[test]
fn bytes_stay_within_the_bounds_at_their_extremes() {
    let shapes = [([12, 15], 3, 48, 40), ([4, 102], 3, 16, 16), ([11, 8], 5, 64, 33), ([8, 12], 5, 128, 81)];
    for (size, side, channels, filters) in shapes {
        let shape = convolution(size, side, 1, channels, filters);
        let [inputs, weights, _] = shape.sizes();
        // A chessboard at full range, the same in every channel, drives the transforms and the sums furthest.
        let is_dark = |at: usize| (at / channels / size[1] + at / channels % size[1]).is_multiple_of(2);
        let chessboard = (0..2 * inputs).map(|at| if is_dark(at % inputs) { -ZERO } else { 255 - ZERO }).collect();
        let stripes = (0..weights).map(|at| if (at % (side * side)).is_multiple_of(2) { 127 } else { -128 }).collect();
        let extreme = Trial::new(shape, BYTES, WeightKind::Int8, chessboard, stripes);
        let level = Trial::new(shape, BYTES, WeightKind::Int8, vec![255 - ZERO; 2 * inputs], vec![-128; weights]);
        for trial in [Trial::random(shape, BYTES, WeightKind::Int8), extreme, level] {
            for_each_set(|kernels| check(&trial, side, kernels));
        }
    }
}

#[test]
fn floats_under_a_stride_stay_within_the_bound() {
    for (size, channels, filters) in [([18, 70], 7, 48), ([9, 13], 9, 32), ([2, 2], 2, 17), ([80, 11], 3, 16)] {
        let trial = Trial::random(convolution(size, 6, 2, channels, filters), Storage::Floats, WeightKind::Int8);
        for_each_set(|kernels| check(&trial, 6, kernels));
    }
}

#[test]
fn rows_stay_apart_at_every_width_and_padding() {
    for (width, side, left, right) in ndarray::indices((10, 3, 3, 3)) {
        let (side, stride, channels, input) = [(3, 1, 16, BYTES), (5, 1, 16, BYTES), (6, 2, 3, Storage::Floats)][side];
        let Some(span) = (1 + width + left + right).checked_sub(side) else { continue };
        let Shape::Convolution(same) = convolution([17, 1 + width], side, stride, channels, 32) else { unreachable!() };
        let output = [same.output[0], span / stride + 1];
        let shape = Shape::Convolution(ConvolutionShape { output, padding: [side / 2, left], ..same });
        let trial = Trial::random(shape, input, WeightKind::Int8);
        Kernels::all().for_each(|kernels| check(&trial, side, kernels));
    }
}
