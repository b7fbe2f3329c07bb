//! Samples that follow a trajectory, against the plain sum.

use std::f32::consts::{PI, TAU};

use automap_gate::{
    ChannelSet, Complex32, Engine, Extras, Flag, Frame, FrameShape, Matrix, Model, Path, Reason, Settings, Trajectory,
    TrajectoryError, Verdict,
};

use crate::{
    default_model, dense_model, distance, forced,
    frames::{error, plain, run_frame},
    magnitude, phantom, volume,
};

const MATRIX: Matrix = Matrix::new(40, 40);
const NOISE: f32 = 0.08;

/// Twice oversampled. Each spoke starts `late` samples further along than the engine is told.
fn spokes(count: usize, over: f32, late: f32) -> Trajectory {
    let place = |at: usize| {
        let place =
            Complex32::from_polar(((at % 80) as f32 + late) / 2.0 - 20.0, (at / 80) as f32 * over / count as f32);
        [place.im, place.re]
    };
    Trajectory::new(&Vec::from_iter((0..count * 80).flat_map(place)), [count, 80, 2], [1, 40, 40]).unwrap()
}

/// The centred unitary transform, summed term by term along each axis.
fn sampled(trajectory: &Trajectory, image: &[Complex32]) -> Vec<Complex32> {
    let sides = trajectory.matrix();
    let sample = |place: &[f32; 3]| {
        let along = |values: Vec<Complex32>, axis: usize| {
            let side = sides[axis];
            let waves = Vec::from_iter(
                (0..side).map(|at| Complex32::cis(-TAU * place[axis] * (at as f32 - (side / 2) as f32) / side as f32)),
            );
            values.chunks(side).map(|line| line.iter().zip(&waves).map(|(value, wave)| value * wave).sum()).collect()
        };
        [2, 1, 0].into_iter().fold(image.to_vec(), along)[0] / (image.len() as f32).sqrt()
    };
    trajectory.places().iter().map(sample).collect()
}

fn head() -> Vec<Complex32> {
    let turned = |(at, size): (usize, f32)| Complex32::from_polar(size, 0.03 * (at % 40) as f32);
    phantom::head(MATRIX, 0).into_iter().enumerate().map(turned).collect()
}

fn noisy(samples: Vec<Complex32>, seed: u64) -> Vec<Complex32> {
    samples.into_iter().zip(phantom::noise(seed)).map(|(sample, noise)| sample + noise * NOISE).collect()
}

fn run_along(trajectory: &Trajectory, settings: &Settings, frame: &Frame<'_>) -> (Vec<f32>, Verdict) {
    let shape = FrameShape::along(trajectory.clone(), frame.kspace.len() / trajectory.places().len());
    let (image, verdicts) = run_frame(shape, settings, frame);
    (image, verdicts[verdicts.len() / 2])
}

fn gated(trajectory: &Trajectory, samples: &[Complex32]) -> (Vec<f32>, Verdict) {
    run_along(trajectory, &Settings::default(), &Frame::new(samples))
}

#[test]
fn a_trajectory_on_the_grid_gives_the_inverse_fft() {
    for sides @ [planes, rows, columns] in [[1, 12, 9], [1, 2, 7], [5, 6, 8]] {
        let place = |at: usize| {
            let index = [at / (rows * columns), at / columns % rows, at % columns];
            [0, 1, 2].map(|axis| index[axis] as f32 - (sides[axis] / 2) as f32)
        };
        let places = Vec::from_iter((0..planes * rows * columns).flat_map(place));
        let trajectory = Trajectory::new(&places, [planes * rows, columns, 3], sides).unwrap();
        let kspace = Vec::from_iter(phantom::noise(1).take(planes * rows * columns));
        let image = run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&kspace)).0;
        assert!(distance(&image, &plain(Matrix::new(rows, columns), &kspace)) < 5e-3, "{sides:?}");
    }
}

#[test]
fn a_shifted_grid_gives_back_any_image_with_its_phase() {
    let place = |at: usize| [(at / 11) as f32 - 4.63, (at % 11) as f32 - 4.71];
    let trajectory = Trajectory::new(&Vec::from_iter((0..110).flat_map(place)), [10, 11, 2], [1, 10, 11]).unwrap();
    let wanted = Vec::from_iter(phantom::noise(2).take(110));
    let shape = FrameShape::along(trajectory.clone(), 1);
    let mut engine = Engine::load_for_frames(&default_model(), &shape, &forced(Path::Ifft)).unwrap();
    let (mut found, mut extras) = (wanted.clone(), Extras::default());
    extras.complex = Some(&mut found);
    engine.reconstruct_frame_with(&Frame::new(&sampled(&trajectory, &wanted)), &mut [0.0; 110], extras).unwrap();
    assert!(distance(bytemuck::cast_slice(&found), bytemuck::cast_slice(&wanted)) < 5e-3);
}

#[test]
fn simulated_samples_are_the_plain_sum() {
    let places = Vec::from_iter(phantom::noise(3).take(300).map(|draw| 2.5 * draw.re.tanh()));
    for (axes, sides) in [(2, [1, 7, 6]), (3, [5, 6, 9])] {
        let trajectory = Trajectory::new(&places, [1, 300 / axes, axes], sides).unwrap();
        let image = Vec::from_iter(phantom::noise(4).take(sides.iter().product()));
        let [found, wanted] = [trajectory.samples_of(&image), sampled(&trajectory, &image)];
        assert!(distance(bytemuck::cast_slice(&found), bytemuck::cast_slice(&wanted)) < 2e-3, "{sides:?}");
    }
}

#[test]
fn radial_scans_beat_gridding_and_know_their_error() {
    let truth = magnitude(&head());
    for count in [63, 20] {
        let trajectory = spokes(count, PI, 0.0);
        let samples = noisy(sampled(&trajectory, &head()), 1);
        let (image, verdict) = gated(&trajectory, &samples);
        let gridded = run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&samples)).0;
        assert!(verdict.reason.is_none() && verdict.flags.is_empty(), "{count}: {verdict:?}");
        assert!(error(&image, &truth) < 0.9 * error(&gridded, &truth), "{count}");
        let found = automap_gate::calibration::relative_error(&image, &truth).unwrap();
        assert!(
            (0.5..2.0).contains(&(verdict.scores.predicted_error.unwrap() / found)),
            "{count}: {found}, {verdict:?}"
        );
    }
}

#[test]
fn a_stack_of_stars_takes_one_path() {
    let (planes, flat) = (6, spokes(30, PI, 0.0));
    let raised = |plane: usize| flat.places().iter().flat_map(move |place| [plane as f32 - 3.0, place[1], place[2]]);
    let trajectory =
        Trajectory::new(&Vec::from_iter((0..planes).flat_map(raised)), [planes * 30, 80, 3], [planes, 40, 40]).unwrap();
    let truth = volume::head(planes, MATRIX);
    let samples = noisy(sampled(&trajectory, &Vec::from_iter(truth.iter().map(|&size| Complex32::from(size)))), 1);
    let (images, verdicts) =
        run_frame(FrameShape::along(trajectory.clone(), 1), &Settings::default(), &Frame::new(&samples));
    let gridded = run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&samples)).0;
    assert!(verdicts.iter().all(|verdict| verdict.reason.is_none()), "{verdicts:?}");
    assert!(error(&images, &truth) < 0.9 * error(&gridded, &truth));
}

#[test]
fn coils_are_combined_and_an_antenna_cancels_what_it_hears() {
    let (trajectory, truth) = (spokes(40, PI, 0.0), magnitude(&head()));
    let seen = |coil: usize| {
        let sensitivity =
            |at: usize| [f32::cos, f32::sin][coil](0.03 * (at / 40) as f32 + 0.2) * Complex32::cis(coil as f32);
        sampled(&trajectory, &Vec::from_iter(head().iter().enumerate().map(|(at, pixel)| pixel * sensitivity(at))))
    };
    let quiet = [noisy(seen(0), 1), noisy(seen(1), 2), noisy(vec![Complex32::ZERO; 3200], 3)];
    let heard = |(channel, gain): (&Vec<Complex32>, f32)| {
        Vec::from_iter(channel.iter().zip(phantom::noise(9)).map(|(sample, source)| sample + source * gain))
    };
    let loud = quiet.iter().zip([0.4, -0.3, 2.0]).flat_map(heard).collect::<Vec<_>>();
    let wanted = error(&gated(&trajectory, &quiet[..2].concat()).0, &truth);
    for antennas in [None, Some(ChannelSet(0b100))] {
        let mut frame = Frame::new(&loud);
        frame.antennas = antennas;
        let (image, verdict) = run_along(&trajectory, &Settings::default(), &frame);
        assert_eq!((verdict.reason, verdict.channels.antennas), (None, ChannelSet(0b100)), "{verdict:?}");
        assert!(error(&image, &truth) < 1.15 * wanted);
    }
}

#[test]
fn a_coil_whose_echo_lies_off_the_centre_is_no_antenna() {
    let trajectory = spokes(40, PI, 0.0);
    let seen = |slope: f32| {
        let turned = head().into_iter().enumerate().map(|(at, pixel)| pixel * Complex32::cis(slope * (at / 40) as f32));
        noisy(sampled(&trajectory, &Vec::from_iter(turned)), slope.to_bits().into())
    };
    assert_eq!(gated(&trajectory, &[seen(0.0), seen(0.7)].concat()).1.channels.coils, ChannelSet(0b11));
}

#[test]
fn a_tone_that_no_antenna_hears_is_referred() {
    let trajectory = spokes(63, PI, 0.0);
    for size in [0.2, 0.5] {
        let mut samples = noisy(sampled(&trajectory, &head()), 1);
        for (readout, phase) in samples.chunks_mut(80).zip(phantom::noise(7)) {
            let tone = (0..).map(|at| Complex32::from_polar(size, phase.arg() + 0.4 * at as f32));
            readout.iter_mut().zip(tone).for_each(|(sample, tone)| *sample += tone);
        }
        assert_eq!(gated(&trajectory, &samples).1.path, Path::Ifft, "{size}");
    }
}

#[test]
fn a_trajectory_that_is_wrong_by_half_a_sample_is_referred() {
    let verdict = gated(&spokes(63, PI, 0.0), &noisy(sampled(&spokes(63, PI, 0.5), &head()), 1)).1;
    assert!(verdict.path == Path::Ifft && verdict.scores.residual > verdict.thresholds.residual, "{verdict:?}");
}

#[test]
fn too_few_spokes_a_missing_wedge_a_hollow_centre_and_lost_readouts_are_referred() {
    let whole = spokes(63, PI, 0.0);
    let outer =
        whole.places().iter().filter(|place| place[1].hypot(place[2]) > 1.8).flat_map(|place| [place[1], place[2]]);
    let outer = Vec::from_iter(outer);
    let hollow = Trajectory::new(&outer, [1, outer.len() / 2, 2], [1, 40, 40]).unwrap();
    for trajectory in [spokes(7, PI, 0.0), spokes(30, PI / 2.0, 0.0), hollow] {
        let verdict = gated(&trajectory, &noisy(sampled(&trajectory, &head()), 1)).1;
        assert_eq!(verdict.reason, Some(Reason::Undersampled), "{trajectory:?}");
    }
    let mut samples = noisy(sampled(&whole, &head()), 1);
    samples[800..880].fill(Complex32::ZERO);
    let verdict = gated(&whole, &samples).1;
    assert_eq!((verdict.reason, verdict.flags.contains(Flag::LostLines)), (Some(Reason::Undersampled), true));
}

#[test]
fn samples_just_beyond_the_edge_are_left_out_and_other_faults_refused() {
    let with = |extra: [f32; 2]| {
        let places =
            spokes(20, PI, 0.0).places().iter().flat_map(|place| [place[1], place[2]]).chain(extra).collect::<Vec<_>>();
        Trajectory::new(&places, [1, 1601, 2], [1, 40, 40])
    };
    let trajectory = with([3.0, 21.9]).unwrap();
    let mut samples = sampled(&trajectory, &head());
    let wanted = run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&samples)).0;
    samples[1600] += 5.0;
    assert!(distance(&run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&samples)).0, &wanted) < 1e-6);

    assert_eq!(with([3.0, 22.1]), Err(TrajectoryError::BeyondEdge { axis: "columns", reach: 22.1, edge: 20.0 }));
    assert_eq!(with([f32::NAN, 0.0]), Err(TrajectoryError::NotFinite { readout: 0, sample: 1600 }));
    assert_eq!(Trajectory::new(&[0.5, -0.5], [1, 1, 2], [1, 40, 40]), Err(TrajectoryError::Unit(0.5)));
    assert_eq!(Trajectory::new(&[9.0; 6], [1, 2, 2], [1, 40, 40]), Err(TrajectoryError::Shape([1, 2, 2])));
    assert_eq!(Trajectory::new(&[9.0; 2], [1, 1, 2], [4, 40, 40]), Err(TrajectoryError::Matrix));
}

#[test]
fn a_model_without_thresholds_or_a_filler_for_it_gives_the_gridded_image() {
    let stored = Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2/default.onnx")).unwrap();
    let trajectory = spokes(40, PI, 0.0);
    let samples = noisy(sampled(&trajectory, &head()), 1);
    let wanted = run_along(&trajectory, &forced(Path::Ifft), &Frame::new(&samples)).0;
    for (model, reason) in [(stored, Reason::Uncalibrated), (dense_model(), Reason::Matrix)] {
        let shape = FrameShape::along(trajectory.clone(), 1);
        let (image, verdict) = {
            let (mut engine, mut image) =
                (Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap(), vec![0.0; 1600]);
            let verdict = engine.reconstruct(&samples, &mut image).unwrap();
            (image, verdict)
        };
        assert_eq!((verdict.reason, image), (Some(reason), wanted.clone()));
    }
}

#[test]
fn a_field_map_is_refused() {
    let (shape, hertz) = (FrameShape::along(spokes(40, PI, 0.0), 1), [0.0; 1600]);
    let map = automap_gate::FieldMap::new(&hertz, 50.0);
    let refusal =
        Engine::load_with_field_map(&default_model(), &shape, &Settings::default(), Some(&map)).err().unwrap();
    assert!(refusal.to_string().contains("field map") && refusal.to_string().contains("trajectory"));
}
