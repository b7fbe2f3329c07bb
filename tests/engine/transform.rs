//! Centring, direction and scale of the transform, on the inputs that expose the usual mistakes.

use automap_gate::{Complex32, Engine, Fourier, Matrix, Path, Reason};

use crate::{
    NOISE, SMALL, assert_near, default_model, dense_model, distance, forced, head_scan, inverse_by_definition, load,
    magnitude, phantom, run,
};

const ROUNDING: f32 = 1e-5;
/// A last bit can tip one int8 rounding, which tips others behind it. That moves a small image by about 0.002.
const TIPPED_ROUNDING: f64 = 3e-3;

#[track_caller]
fn assert_same(found: &[Complex32], wanted: &[Complex32]) {
    assert!(
        found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).norm() < ROUNDING),
        "{found:?} != {wanted:?}"
    );
}

#[track_caller]
fn assert_inverse_on_each_axis(kspace: &[Complex32], wanted: &[Complex32]) {
    for matrix in [Matrix::new(1, kspace.len()), Matrix::new(kspace.len(), 1)] {
        let mut image = vec![Complex32::ZERO; kspace.len()];
        Fourier::new(matrix).inverse(kspace, &mut image);
        assert_same(&image, wanted);
    }
}

#[test]
fn odd_sizes_are_centred_with_no_phase_ramp() {
    let real = |values: [f32; 5]| values.map(Complex32::from);
    let root = 5.0_f32.sqrt();
    assert_inverse_on_each_axis(&real([1.0; 5]), &real([0.0, 0.0, root, 0.0, 0.0]));
    assert_inverse_on_each_axis(&real([0.0, 0.0, 1.0, 0.0, 0.0]), &real([1.0 / root; 5]));
}

#[test]
fn the_exponent_is_positive_so_nothing_is_mirrored() {
    let (one, i) = (Complex32::ONE, Complex32::I);
    assert_inverse_on_each_axis(&[one, i, -one, -i], &[0.0, -2.0, 0.0, 0.0].map(Complex32::from));
}

#[test]
fn both_directions_and_the_fallback_follow_the_definition() {
    let model = dense_model();
    for (rows, columns) in [(1, 1), (5, 7), (4, 6), (17, 8), (3, 59), (35, 2)] {
        let matrix = Matrix::new(rows, columns);
        let kspace: Vec<_> = phantom::noise(1).take(matrix.pixels()).collect();
        let wanted = inverse_by_definition(matrix, &kspace);
        let (mut fourier, mut found) = (Fourier::new(matrix), kspace.clone());
        fourier.inverse(&kspace, &mut found);
        assert_same(&found, &wanted);
        fourier.forward(&wanted, &mut found);
        assert_same(&found, &kspace);

        let (image, verdict) = run(&mut load(&model, matrix), &kspace);
        assert_eq!((verdict.path, verdict.reason), (Path::Ifft, Some(Reason::Matrix)));
        assert!(distance(&image, &magnitude(&wanted)) < ROUNDING.into());
    }
}

#[test]
fn both_paths_agree_in_orientation_and_brightness() {
    for (model, matrix, tolerance) in [(default_model(), SMALL, 0.05), (dense_model(), Matrix::new(32, 32), 0.15)] {
        let kspace = head_scan(matrix, 0.02);
        let [network, plain] = [Path::Network, Path::Ifft]
            .map(|path| run(&mut Engine::load(&model, matrix, &forced(path)).unwrap(), &kspace).0);
        assert_ne!(network, plain);
        let mirrored: Vec<_> = plain.chunks(matrix.columns).flat_map(|row| row.iter().rev().copied()).collect();
        assert!(distance(&network, &plain) < tolerance, "{}", distance(&network, &plain));
        assert!(distance(&network, &plain) < distance(&network, &mirrored));
    }
}

#[test]
fn receiver_gain_scales_the_image_and_changes_no_decision() {
    let (mut engine, kspace) = (load(&default_model(), SMALL), head_scan(SMALL, NOISE));
    let (image, verdict) = run(&mut engine, &kspace);
    assert_eq!(verdict.reason, None);
    let exact = [-90, 7, 90].map(|exponent| (2.0_f32.powi(exponent), 0.0));
    for (gain, tolerance) in exact.into_iter().chain([1e-30, 1e-6, 1e5, 1e30].map(|gain| (gain, TIPPED_ROUNDING))) {
        let (scaled, other) = run(&mut engine, &kspace.iter().map(|sample| sample * gain).collect::<Vec<_>>());
        assert_eq!((other.path, other.flags), (verdict.path, verdict.flags));
        assert!(distance(&scaled.iter().map(|pixel| pixel / gain).collect::<Vec<_>>(), &image) <= tolerance);
        let (gain, first, other) = (f64::from(gain), verdict.scores, other.scores);
        assert_near(other.lipschitz.unwrap(), first.lipschitz.unwrap(), 0.01);
        assert_near(other.predicted_error.unwrap(), first.predicted_error.unwrap() * gain, 0.01);
        assert_near(other.variance.unwrap(), first.variance.unwrap() * gain * gain, 0.02);
    }
}
