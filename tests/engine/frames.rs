//! Whole frames: volumes, padding and oversampling.

use automap_gate::{
    Complex32, Engine, Flag, Flags, Fourier, Frame, FrameShape, LoadError, Matrix, Path, Reason, Settings, SliceError,
    Verdict,
};

use crate::{
    assert_near, default_model, dense_model, distance, forced, head_scan, load, magnitude, model_with, phantom, run,
    volume,
};

const MATRIX: Matrix = Matrix::new(30, 27);
const PLANES: usize = 7;
const NOISE: f32 = 0.08;

/// Loads an engine that fits the frame, and runs it.
pub fn run_frame(shape: FrameShape, settings: &Settings, frame: &Frame<'_>) -> (Vec<f32>, Vec<Verdict>) {
    let mut engine = Engine::load_for_frames(&default_model(), &shape.fitted_to(frame.kspace), settings).unwrap();
    let mut images = vec![f32::NAN; engine.shape().pixels()];
    let verdicts = engine.reconstruct_frame(frame, &mut images, None).unwrap().to_vec();
    (images, verdicts)
}

/// The magnitude of the inverse FFT on all three axes.
pub fn plain(matrix: Matrix, kspace: &[Complex32]) -> Vec<f32> {
    let (planes, mut fourier) = (volume::across_planes(matrix, kspace, 1.0), Fourier::new(matrix));
    let mut image = planes.clone();
    planes
        .chunks(matrix.pixels())
        .zip(image.chunks_mut(matrix.pixels()))
        .for_each(|(from, to)| fourier.inverse(from, to));
    magnitude(&image)
}

/// The root mean square error inside the anatomy.
pub fn error(image: &[f32], truth: &[f32]) -> f64 {
    let squares: Vec<_> = image
        .iter()
        .zip(truth)
        .filter(|(_, truth)| **truth > 0.1)
        .map(|(pixel, truth)| (pixel - truth).powi(2))
        .collect();
    f64::from(squares.iter().sum::<f32>() / squares.len() as f32).sqrt()
}

fn shape() -> FrameShape {
    FrameShape::new(PLANES, 1, MATRIX)
}

fn scan() -> Vec<Complex32> {
    volume::scan(MATRIX, &volume::head(PLANES, MATRIX), NOISE)
}

#[test]
fn a_sound_volume_comes_out_on_one_path_and_gains_from_its_neighbours() {
    let (truth, kspace) = (volume::head(PLANES, MATRIX), scan());
    let (images, verdicts) = run_frame(shape(), &Settings::default(), &Frame::new(&kspace));
    assert!(truth[..MATRIX.pixels()].iter().all(|&pixel| pixel == 0.0), "one plane must be empty");
    assert_eq!(
        Vec::from_iter(verdicts.iter().map(|verdict| (verdict.reason, verdict.flags))),
        [(None, Flags::default()); PLANES]
    );

    let (mut engine, planes) = (
        Engine::load(&default_model(), MATRIX, &forced(Path::Network)).unwrap(),
        volume::across_planes(MATRIX, &kspace, 1.0),
    );
    let one_by_one: Vec<_> = planes.chunks(MATRIX.pixels()).flat_map(|plane| run(&mut engine, plane).0).collect();
    assert!(error(&images, &truth) < 0.98 * error(&one_by_one, &truth));
    assert!(error(&one_by_one, &truth) < 0.8 * error(&plain(MATRIX, &kspace), &truth));
}

#[test]
fn a_volume_is_referred_as_a_whole_for_what_concerns_the_scan() {
    let kspace = scan();
    let lipschitz = run_frame(shape(), &Settings::default(), &Frame::new(&kspace)).1[3].scores.lipschitz;
    let settings = Settings { threshold: lipschitz.map(|score| 0.999 * score), ..Settings::default() };
    let (images, verdicts) = run_frame(shape(), &settings, &Frame::new(&kspace));
    assert!(verdicts.iter().all(|verdict| verdict.reason == Some(Reason::Lipschitz)));
    assert!(distance(&images, &plain(MATRIX, &kspace)) < 1e-5);
}

#[test]
fn a_volume_whose_error_lies_at_the_limit_is_no_patchwork() {
    let kspace = scan();
    let verdicts_under = |limit: f64| {
        let model = model_with(|limits| (limits.lipschitz, limits.predicted_error) = (Some(f64::MAX), Some(limit)));
        let mut engine = Engine::load_for_frames(&model, &shape(), &Settings::default()).unwrap();
        engine.reconstruct_frame(&Frame::new(&kspace), &mut vec![0.0; kspace.len()], None).unwrap().to_vec()
    };
    let share =
        |verdict: &Verdict| verdict.scores.predicted_error.unwrap() / verdict.thresholds.predicted_error.unwrap();
    let mut shares: Vec<_> = verdicts_under(1.0).iter().map(share).collect();
    shares.sort_by(f64::total_cmp);
    for limit in [shares[PLANES / 2], 0.999 * shares[PLANES - 1]] {
        assert!(verdicts_under(limit).iter().all(|verdict| verdict.reason == Some(Reason::PredictedError)));
    }
    assert!(verdicts_under(1.001 * shares[PLANES - 1]).iter().all(|verdict| verdict.reason.is_none()));
}

#[test]
fn a_plane_leaves_its_volume_for_a_fault_of_its_own() {
    let mut planes = volume::across_planes(MATRIX, &scan(), 1.0);
    let burst = phantom::noise(99).take(MATRIX.pixels());
    planes[3 * MATRIX.pixels()..].iter_mut().zip(burst).for_each(|(sample, burst)| *sample += 3.0 * NOISE * burst);
    let kspace = volume::across_planes(MATRIX, &planes, -1.0);
    let (images, verdicts) = run_frame(shape(), &Settings::default(), &Frame::new(&kspace));
    let reasons: Vec<_> = verdicts.iter().map(|verdict| verdict.reason).collect();
    assert_eq!(reasons, Vec::from_iter((0..PLANES).map(|plane| (plane == 3).then_some(Reason::Lipschitz))));
    let third = 3 * MATRIX.pixels()..4 * MATRIX.pixels();
    assert!(distance(&images[third.clone()], &plain(MATRIX, &kspace)[third]) < 1e-5);
}

#[test]
fn threads_and_the_uncertainty_map_change_no_image_and_no_verdict() {
    let kspace = scan();
    let wanted = run_frame(shape(), &Settings::default(), &Frame::new(&kspace));
    let mut engine =
        Engine::load_for_frames(&default_model(), &shape(), &Settings { threads: 3, ..Settings::default() }).unwrap();
    let [mut images, mut map] = [(); 2].map(|()| vec![f32::NAN; kspace.len()]);
    let verdicts = engine.reconstruct_frame(&Frame::new(&kspace), &mut images, Some(&mut map)).unwrap().to_vec();
    assert_eq!((images, verdicts), wanted);
    assert!((0.05 * NOISE..NOISE).contains(&(map.iter().sum::<f32>() / map.len() as f32)));
}

#[test]
fn an_imported_automap_takes_a_volume_plane_by_plane() {
    let matrix = Matrix::new(32, 32);
    let kspace = volume::scan(matrix, &volume::head(4, matrix), NOISE);
    let mut engine =
        Engine::load_for_frames(&dense_model(), &FrameShape::new(4, 1, matrix), &forced(Path::Network)).unwrap();
    let mut images = vec![0.0; kspace.len()];
    engine.reconstruct_frame(&Frame::new(&kspace), &mut images, None).unwrap();
    let second = matrix.pixels()..2 * matrix.pixels();
    let mut engine = Engine::load(&dense_model(), matrix, &forced(Path::Network)).unwrap();
    assert!(
        distance(&images[second.clone()], &run(&mut engine, &volume::across_planes(matrix, &kspace, 1.0)[second]).0)
            < 5e-3
    );
}

#[test]
fn the_sign_of_the_transform_and_known_faults_come_with_the_frame() {
    let (kspace, mut faults) = (scan(), Flags::default());
    let conjugate: Vec<_> = kspace.iter().map(Complex32::conj).collect();
    faults.set(Flag::UnlikeRepeats, true);
    let mut frame = Frame::new(&conjugate);
    (frame.forward_fft, frame.faults) = (true, faults);
    let (images, verdicts) = run_frame(shape(), &Settings::default(), &frame);
    assert_eq!(images, run_frame(shape(), &Settings::default(), &Frame::new(&kspace)).0);
    assert!(verdicts.iter().all(|verdict| verdict.flags == faults));
}

/// The volume's k-space in the middle of a larger grid.
fn padded(kspace: &[Complex32], [planes, rows, columns]: [usize; 3]) -> Vec<Complex32> {
    let mut wide = ndarray::Array3::zeros((planes, rows, columns));
    let inner = [kspace.len() / MATRIX.pixels(), MATRIX.rows, MATRIX.columns];
    let middle = |axis: ndarray::AxisDescription| {
        (axis.len / 2 - inner[axis.axis.0] / 2..axis.len / 2 + inner[axis.axis.0].div_ceil(2)).into()
    };
    wide.slice_each_axis_mut(middle).assign(&ndarray::ArrayView3::from_shape(inner, kspace).unwrap());
    wide.into_raw_vec_and_offset().0
}

#[test]
fn padded_kspace_gains_as_much_as_its_measured_block() {
    let (noisy, clean) = (scan(), volume::scan(MATRIX, &volume::head(PLANES, MATRIX), 0.0));
    let ratio = |sides: [usize; 3]| {
        let (matrix, kspace) = (Matrix::new(sides[1], sides[2]), padded(&noisy, sides));
        let brighter = |image: Vec<f32>| {
            Vec::from_iter(image.iter().map(|pixel| pixel * (kspace.len() as f32 / noisy.len() as f32).sqrt()))
        };
        let (shape, frame) = (FrameShape::new(sides[0], 1, matrix), Frame::new(&kspace));
        let (images, verdicts) = run_frame(shape.clone(), &Settings::default(), &frame);
        assert!(verdicts.iter().all(|verdict| verdict.reason.is_none() && verdict.flags.is_empty()), "{sides:?}");
        assert_near(verdicts[0].measured_share.into(), noisy.len() as f64 / kspace.len() as f64, 1e-5);
        assert_near(verdicts[0].scores.noise_sd.unwrap(), f64::from(NOISE * verdicts[0].measured_share.sqrt()), 0.05);
        assert!(distance(&run_frame(shape, &forced(Path::Ifft), &frame).0, &plain(matrix, &kspace)) < 1e-5);
        let truth = brighter(plain(matrix, &padded(&clean, sides)));
        error(&brighter(images), &truth) / error(&brighter(plain(matrix, &kspace)), &truth)
    };
    let unpadded = ratio([PLANES, MATRIX.rows, MATRIX.columns]);
    for sides in [[PLANES, 41, MATRIX.columns], [PLANES, 45, 64], [12, MATRIX.rows, 40]] {
        assert_near(ratio(sides), unpadded, 0.08);
    }
}

#[test]
fn oversampling_is_cropped_before_the_network_and_interpolation_follows_it() {
    let wide = Matrix::new(MATRIX.rows, 2 * MATRIX.columns);
    let head = phantom::head(MATRIX, 0);
    let in_the_middle = |row: &[f32]| [&[0.0; 14], row, &[0.0; 13]].concat();
    let kspace =
        phantom::scan(wide, &head.chunks(MATRIX.columns).flat_map(in_the_middle).collect::<Vec<_>>(), NOISE, 0);
    let mut shape = FrameShape::new(1, 1, wide);
    (shape.kept[2], shape.delivered[2]) = (MATRIX.columns, MATRIX.columns);
    let (image, verdicts) = run_frame(shape.clone(), &Settings::default(), &Frame::new(&kspace));
    assert!(verdicts[0].reason.is_none() && error(&image, &head) < 0.8 * f64::from(NOISE));

    shape.delivered[1] *= 2;
    let (finer, _) = run_frame(shape, &Settings::default(), &Frame::new(&kspace));
    assert!(distance(&finer.chunks(MATRIX.columns).step_by(2).flatten().copied().collect::<Vec<_>>(), &image) < 1e-5);
}

#[test]
fn a_frame_with_samples_outside_the_block_gets_the_inverse_fft_of_all_of_them() {
    let (kspace, mut shape) = (scan(), shape());
    (shape.measured[0], shape.measured[1]) = (1..6, 5..25);
    for settings in [Settings::default(), forced(Path::Network)] {
        let mut engine = Engine::load_for_frames(&default_model(), &shape, &settings).unwrap();
        let [mut images, mut map] = [(); 2].map(|()| vec![f32::NAN; kspace.len()]);
        let verdicts = engine.reconstruct_frame(&Frame::new(&kspace), &mut images, Some(&mut map)).unwrap();
        assert!(verdicts.iter().all(|verdict| verdict.reason == Some(Reason::OutsideBlock)));
        assert!(distance(&images, &plain(MATRIX, &kspace)) < 1e-5);
        assert_near(map[0].into(), NOISE.into(), 0.15);
    }
}

#[test]
fn frames_that_contradict_their_engine_are_typed_errors() {
    let load_with = |change: fn(&mut FrameShape)| {
        let mut shape = shape();
        change(&mut shape);
        Engine::load_for_frames(&default_model(), &shape, &Settings::default())
    };
    let changes: [fn(&mut FrameShape); 4] = [
        |shape| shape.channels = 129,
        |shape| shape.kept[1] = 31,
        |shape| shape.measured[2] = 5..28,
        |shape| shape.delivered[0] = 14,
    ];
    assert!(changes.into_iter().all(|change| matches!(load_with(change), Err(LoadError::Shape(_)))));

    let (kspace, mut engine) = (scan(), load_with(|shape| shape.measured[1] = 5..25).unwrap());
    let mut images = vec![1.0; kspace.len()];
    assert_eq!(engine.reconstruct(&kspace, &mut images), Err(SliceError::SeveralPlanes));
    let mut frame = Frame::new(&kspace);
    frame.mask = Some(&[true; 5]);
    let outcome = engine.reconstruct_frame(&frame, &mut images, None);
    assert!(matches!(outcome, Err(SliceError::BufferSize { buffer: "mask", .. })));
    frame.noise = &kspace[..MATRIX.columns + 1];
    assert!(matches!(
        engine.reconstruct_frame(&frame, &mut images, None),
        Err(SliceError::BufferSize { buffer: "noise", .. })
    ));
}

#[test]
#[cfg_attr(target_arch = "aarch64", ignore = "slow under an emulator, and no different on ARM")]
fn the_default_model_takes_a_large_matrix() {
    let matrix = Matrix::new(332, 640);
    assert_eq!(run(&mut load(&default_model(), matrix), &head_scan(matrix, NOISE)).1.reason, None);
    assert!(default_model().fits(Matrix::new(1024, 16)) && !default_model().fits(Matrix::new(1025, 16)));
}

/// The manual promises these sizes. Overflowing a stack ends the whole test program.
#[test]
fn loading_and_each_call_fit_the_stated_stacks() {
    fn on_stack<T: Send>(kibibytes: usize, work: impl FnOnce() -> T + Send) -> T {
        let thread = std::thread::Builder::new().stack_size(kibibytes << 10);
        std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap())
    }
    let (matrix, mut kspace) =
        (Matrix::new(32, 32), volume::scan(Matrix::new(32, 32), &volume::head(6, Matrix::new(32, 32)), NOISE));
    kspace[5 * matrix.pixels()..].fill(Complex32::ZERO);
    for (model, planes, channels) in [(default_model as fn() -> _, 6, 1), (default_model, 2, 3), (dense_model, 6, 1)] {
        let shape = FrameShape::new(planes, channels, matrix);
        let mut engine = on_stack(256, || {
            Engine::load_for_frames(&model(), &shape.fitted_to(&kspace), &forced(Path::Network)).unwrap()
        });
        let [mut images, mut map] = [(); 2].map(|()| vec![0.0; planes * matrix.pixels()]);
        let path = on_stack(96, || {
            engine.reconstruct_frame(&Frame::new(&kspace), &mut images, Some(&mut map)).unwrap()[0].path
        });
        assert_eq!(path, Path::Network);
    }
}
