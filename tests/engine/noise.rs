//! The noise level and its map, which must be right and must never excuse themselves.

use automap_gate::{
    Complex32, Engine, Flag, Fourier, Frame, FrameShape, Matrix, Path, Settings, SliceOptions, Verdict,
    calibration::relative_error,
};

use crate::{
    assert_near, default_model, dense_model,
    frames::{error, plain, run_frame},
    head_scan, load, phantom, run,
};

const MATRIX: Matrix = Matrix::new(72, 60);
const NOISE: f32 = 0.05;

/// The dense model does not take this matrix, so only the screen runs.
fn screen(kspace: &[Complex32]) -> Verdict {
    run(&mut load(&dense_model(), MATRIX), kspace).1
}

fn level(kspace: &[Complex32]) -> f64 {
    screen(kspace).scores.noise_sd.unwrap()
}

/// The k-space of `image` under `phase`, with noise whose deviation is given for each row and column.
fn scan(image: &[f32], phase: &[f32], deviation: impl Fn(usize, usize) -> f32) -> Vec<Complex32> {
    let pixel = |(at, noise): (usize, Complex32)| {
        Complex32::from_polar(image[at], phase[at]) + noise * deviation(at / MATRIX.columns, at % MATRIX.columns)
    };
    let image: Vec<_> = (0..MATRIX.pixels()).zip(phantom::noise(7)).map(pixel).collect();
    let mut kspace = image.clone();
    Fourier::new(MATRIX).forward(&image, &mut kspace);
    kspace
}

fn head_with(deviation: impl Fn(usize, usize) -> f32) -> Vec<Complex32> {
    scan(&phantom::head(MATRIX, 0), &phantom::draw(MATRIX, |down, across| down - across), deviation)
}

fn no_air() -> Vec<f32> {
    phantom::draw(MATRIX, |down, across| 0.7 + 0.2 * (9.0 * down).sin() * (7.0 * across).cos())
}

#[test]
fn the_level_is_found_with_and_without_air() {
    for image in [phantom::head(MATRIX, 0), no_air(), vec![0.0; MATRIX.pixels()]] {
        for noise_sd in [0.02, 0.3] {
            assert_near(level(&phantom::scan(MATRIX, &image, noise_sd, 1)), noise_sd.into(), 0.06);
        }
    }
}

#[test]
fn curved_and_tissue_dependent_phase_are_not_noise() {
    let bowl = phantom::draw(MATRIX, |down, across| 20.0 * (down * down + across * across));
    for image in [phantom::head(MATRIX, 0), no_air()] {
        for phase in [bowl.clone(), image.iter().map(|pixel| 2.0 * pixel).collect()] {
            assert_near(level(&scan(&image, &phase, |_, _| 0.02)), 0.02, 0.25);
        }
    }
}

#[test]
fn neither_an_echo_off_centre_nor_a_filter_misleads_the_estimate() {
    let mut kspace = head_scan(MATRIX, NOISE);
    kspace.rotate_right(12 * MATRIX.columns);
    assert_near(level(&kspace), NOISE.into(), 0.06);
    assert!(screen(&kspace).flags.is_empty());

    let window = phantom::draw(MATRIX, |down, across| (-0.8 * ((down - 0.2).powi(2) + across * across)).exp());
    let filtered: Vec<_> = head_scan(MATRIX, NOISE).iter().zip(&window).map(|(sample, gain)| sample * gain).collect();
    let passed = (window.iter().map(|gain| gain * gain).sum::<f32>() / window.len() as f32).sqrt();
    assert_near(level(&filtered), (NOISE * passed).into(), 0.12);
}

#[test]
fn a_windowed_scan_is_referred_or_knows_its_error() {
    for edge in [0.7, 0.4, 0.08] {
        let taper = |place: f32| edge + (1.0 - edge) * (place * std::f32::consts::FRAC_PI_2).cos().powi(2);
        let window = phantom::draw(MATRIX, |down, across| taper(down) * taper(across));
        let windowed = |noise_sd| {
            Vec::from_iter(head_scan(MATRIX, noise_sd).iter().zip(&window).map(|(sample, gain)| sample * gain))
        };
        let (image, verdict) = run(&mut load(&default_model(), MATRIX), &windowed(0.12));
        assert!(verdict.reason.is_none() || edge < 0.1);
        if verdict.reason.is_none() {
            let error = relative_error(&image, &plain(MATRIX, &windowed(0.0))).unwrap();
            // The fit is to real heads, which have more fine detail to lose than a phantom.
            assert!(
                (0.8..1.6).contains(&(verdict.scores.predicted_error.unwrap() / error)),
                "{edge}: {error}, {verdict:?}"
            );
        }
    }
}

#[test]
fn a_given_level_stands_unless_the_data_show_less() {
    let (kspace, mut engine) = (head_scan(MATRIX, 0.03), load(&default_model(), MATRIX));
    let estimated = run(&mut engine, &kspace);
    let mut given = |level: f32| {
        let mut image = vec![0.0; kspace.len()];
        let verdict = engine
            .reconstruct_with(&kspace, &mut image, SliceOptions { noise_sd: Some(level), ..SliceOptions::default() })
            .unwrap();
        (image, verdict.scores.noise_sd.unwrap() as f32, verdict.flags.contains(Flag::NoiseMismatch))
    };
    assert!(matches!(given(0.027), (_, 0.027, false)));
    for too_high in [0.06, 0.12] {
        assert_eq!(given(too_high), (estimated.0.clone(), estimated.1.scores.noise_sd.unwrap() as f32, true));
    }
}

#[test]
fn a_noise_scan_counts_only_inside_the_delivered_band() {
    let mut shape = FrameShape::new(1, 1, MATRIX);
    (shape.kept[2], shape.delivered[2]) = (40, 40);
    // The level is a little under that of the image, which tells it from the engine's own estimate.
    let carrier =
        scan(&vec![0.0; MATRIX.pixels()], &no_air(), |_, column| if column == 57 { 50.0 * NOISE } else { 0.9 * NOISE });
    let kspace = head_scan(MATRIX, NOISE);
    let mut frame = Frame::new(&kspace);
    frame.noise = &carrier;
    let verdict = run_frame(shape, &Settings::default(), &frame).1[0];
    assert_near(verdict.scores.noise_sd.unwrap(), (0.9 * NOISE).into(), 0.03);
    assert!(verdict.flags.is_empty());
}

#[test]
fn noise_that_varies_along_either_axis_is_mapped_and_removed() {
    let tuning = |place: usize, side: usize| 0.02 + 0.1 * (-(8.0 * place as f32 / side as f32 - 3.0).powi(2)).exp();
    let deviations: [&dyn Fn(usize, usize) -> f32; 2] =
        [&|row, _| tuning(row, MATRIX.rows), &|_, column| tuning(column, MATRIX.columns)];
    for deviation in deviations {
        let (kspace, truth) = (head_with(deviation), phantom::head(MATRIX, 0));
        let (image, verdict) = run(&mut load(&default_model(), MATRIX), &kspace);
        assert_eq!(verdict.reason, None);
        assert!(error(&image, &truth) < 0.5 * error(&plain(MATRIX, &kspace), &truth));

        let (mut engine, mut map) =
            (Engine::load(&dense_model(), MATRIX, &Settings::default()).unwrap(), vec![0.0; kspace.len()]);
        let options = SliceOptions { force: Some(Path::Ifft), uncertainty: Some(&mut map), ..SliceOptions::default() };
        engine.reconstruct_with(&kspace, &mut vec![0.0; kspace.len()], options).unwrap();
        let wanted: Vec<_> = (0..map.len()).map(|at| deviation(at / MATRIX.columns, at % MATRIX.columns)).collect();
        assert!(crate::distance(&map, &wanted) < 0.15);
    }
}

#[test]
fn interference_is_flagged_as_a_line_or_a_band() {
    let stripes: [fn(usize, usize) -> bool; 3] = [|_, column| column == 31, |row, _| row == 2, |row, _| row > 60];
    for stripe in stripes {
        let flags = screen(&head_with(|row, column| if stripe(row, column) { 4.0 * NOISE } else { NOISE })).flags;
        assert_eq!(Vec::from_iter(flags.iter()), [Flag::Interference]);
    }
}
