//! Frames of several channels: antennas are found and used, and coils are combined before the network.

use std::f32::consts::TAU;

use automap_gate::{
    ChannelSet, Complex32, Engine, Flag, Fourier, Frame, FrameShape, MAX_CHANNELS, Matrix, Path, ReadoutAxis, Settings,
    Verdict,
};

use crate::{assert_near, default_model, dense_model, distance, magnitude, phantom};

const MATRIX: Matrix = Matrix::new(56, 48);
const NOISE: f32 = 0.05;

/// The samples of one channel, or its pixels.
type Signal = Vec<Complex32>;

fn deliver(channels: &[Signal], path: Path, edit: impl FnOnce(&mut Frame<'_>)) -> (Vec<f32>, Verdict) {
    deliver_with_noise_scan(channels, &[], path, edit)
}

fn deliver_with_noise_scan(
    channels: &[Signal],
    noise: &[Complex32],
    path: Path,
    edit: impl FnOnce(&mut Frame<'_>),
) -> (Vec<f32>, Verdict) {
    let model = if path == Path::Network { default_model() } else { dense_model() };
    let shape = FrameShape::new(1, channels.len(), MATRIX);
    let mut engine = Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap();
    let (kspace, mut image) = (channels.concat(), vec![f32::NAN; MATRIX.pixels()]);
    let mut frame = Frame::new(&kspace);
    (frame.force, frame.noise) = (Some(path), noise);
    edit(&mut frame);
    let verdict = engine.reconstruct_frame(&frame, &mut image, None).unwrap()[0];
    (image, verdict)
}

fn fallback(channels: &[Signal]) -> (Vec<f32>, Verdict) {
    deliver(channels, Path::Ifft, |_| ())
}

fn complex_fallback(channels: &[Signal]) -> Signal {
    let shape = FrameShape::new(1, channels.len(), MATRIX);
    let mut engine = Engine::load_for_frames(&dense_model(), &shape, &crate::forced(Path::Ifft)).unwrap();
    crate::complex_image(&mut engine, &channels.concat())
}

fn denoised(channels: &[Signal]) -> Vec<f32> {
    deliver(channels, Path::Network, |_| ()).0
}

fn antennas(verdict: &Verdict) -> Vec<usize> {
    verdict.channels.antennas.iter().collect()
}

fn noise(seed: u64, deviation: f32) -> Signal {
    phantom::noise(seed).take(MATRIX.pixels()).map(|value| value * deviation).collect()
}

fn mix(terms: &[(f32, &Signal)]) -> Signal {
    (0..MATRIX.pixels()).map(|at| terms.iter().map(|(weight, signal)| signal[at] * weight).sum()).collect()
}

fn kspace_of(image: &Signal) -> Signal {
    let mut kspace = image.clone();
    Fourier::new(MATRIX).forward(image, &mut kspace);
    kspace
}

fn image_of(kspace: &Signal) -> Signal {
    let mut image = kspace.clone();
    Fourier::new(MATRIX).inverse(kspace, &mut image);
    image
}

fn echo() -> Signal {
    phantom::scan(MATRIX, &phantom::head(MATRIX, 0), 0.0, 0)
}

/// The mean squared error inside the head.
fn error(image: &[f32]) -> f64 {
    let inside = image.iter().zip(phantom::head(MATRIX, 0)).filter(|&(_, truth)| truth > 0.1);
    inside.clone().map(|(pixel, truth)| f64::from(pixel - truth).powi(2)).sum::<f64>() / inside.count() as f64
}

#[track_caller]
fn assert_within_db(image: &[f32], yardstick: &[f32], allowed: f64) {
    let loss = 10.0 * (error(image) / error(yardstick)).log10();
    assert!(loss <= allowed, "{loss:.2} dB worse, where {allowed} is allowed");
}

/// A coil that hears two sources of interference, the second one `delay` samples late, and an antenna for each.
fn disturbed(delay: usize) -> [Signal; 3] {
    let (first, second) = (noise(1, 0.3), noise(2, 0.2));
    let late = |at: usize| {
        let is_first = if delay == 1 { at.is_multiple_of(MATRIX.columns) } else { at < delay };
        if is_first { Complex32::ZERO } else { second[at - delay] * Complex32::I }
    };
    let coil = mix(&[(1.0, &undisturbed()), (1.0, &first), (1.0, &(0..MATRIX.pixels()).map(late).collect())]);
    [mix(&[(40.0, &first), (1.0, &noise(3, 0.1))]), coil, mix(&[(0.1, &second), (1.0, &noise(4, 1e-4))])]
}

fn undisturbed() -> Signal {
    mix(&[(1.0, &echo()), (1.0, &noise(0, NOISE))])
}

#[test]
fn antennas_take_out_interference_on_both_paths_and_along_either_axis() {
    for delay in [1, MATRIX.columns] {
        let channels = disturbed(delay);
        let (image, verdict) = fallback(&channels);
        assert_eq!((antennas(&verdict), verdict.channels.coils), (vec![0, 2], ChannelSet(0b010)));
        assert!(verdict.channels.antenna_gain_db > 15.0 && verdict.flags.is_empty(), "{verdict:?}");
        assert_within_db(&image, &fallback(&[undisturbed()]).0, 0.2);
    }
    assert_within_db(&denoised(&disturbed(1)), &denoised(&[undisturbed()]), 0.3);
}

#[test]
fn named_antennas_replace_the_guess() {
    let named = |set: u128| deliver(&disturbed(1), Path::Ifft, |frame| frame.antennas = Some(ChannelSet(set)));
    assert_eq!(named(0b101).0, fallback(&disturbed(1)).0);
    assert_eq!(named(0b001).1.channels.coils, ChannelSet(0b110));
    assert_eq!(named(0).1.channels.antenna_gain_db, 0.0);
}

#[test]
fn antennas_that_hear_nothing_of_the_coil_leave_it_alone() {
    let (image, verdict) = fallback(&[undisturbed(), noise(1, 3.0), noise(2, 0.01)]);
    assert_eq!((antennas(&verdict), verdict.channels.antenna_gain_db), (vec![1, 2], 0.0));
    assert_eq!(image, fallback(&[undisturbed()]).0);
}

#[test]
fn an_antenna_that_overhears_the_echo_does_not_eat_the_signal() {
    let source = noise(1, 0.2);
    let channels = [mix(&[(1.0, &undisturbed()), (1.0, &source)]), mix(&[(1.0, &source), (0.02, &echo())])];
    let (image, verdict) = fallback(&channels);
    assert_eq!(antennas(&verdict), [1]);
    let total = |image: &[f32]| f64::from(image.iter().sum::<f32>());
    assert_near(total(&image), total(&fallback(&[undisturbed()]).0), 0.025);
}

#[test]
fn a_tone_goes_and_an_offset_of_the_antenna_does_not_come() {
    let tone = (0..MATRIX.pixels()).map(|at| Complex32::cis(0.41 * at as f32) * 0.1).collect();
    let (source, offset) = (noise(1, 0.2), vec![Complex32::ONE; MATRIX.pixels()]);
    let coil = mix(&[(1.0, &undisturbed()), (1.0, &tone), (1.0, &source)]);
    let (image, _) = fallback(&[coil, mix(&[(1.0, &tone), (1.0, &source), (0.03, &offset)])]);
    let wanted = fallback(&[undisturbed()]).0;
    let worst = image.iter().zip(wanted).map(|(found, wanted)| (found - wanted).abs()).fold(0.0, f32::max);
    assert!(worst < 0.3, "the tone makes a spot of about 4 and the offset one of 1.5, and {worst} is left");
}

#[test]
fn an_antenna_that_overhears_more_is_a_coil_and_one_that_may_is_flagged() {
    for seed in 0..8 {
        let outcome = |loudness: f32, named: Option<ChannelSet>| {
            let source = noise(40 + seed, loudness);
            let channels = [mix(&[(1.0, &undisturbed()), (1.0, &source)]), mix(&[(1.0, &source), (0.15, &echo())])];
            let verdict = deliver(&channels, Path::Ifft, |frame| frame.antennas = named).1;
            (antennas(&verdict), verdict.flags.contains(Flag::Overheard))
        };
        assert_eq!(outcome(0.1, None), (vec![], false));
        assert_eq!(outcome(0.1, Some(ChannelSet(0b10))), (vec![1], true));
        let (found, is_flagged) = outcome(0.6, None);
        assert!(found.is_empty() || is_flagged, "{seed}");
    }
}

/// A tone whose phase is new in each row.
fn tone(seed: u64, step: f32) -> Signal {
    let phases = noise(seed, 1.0);
    let sample = |at: usize| Complex32::cis(phases[at / MATRIX.columns].arg() + step * (at % MATRIX.columns) as f32);
    (0..MATRIX.pixels()).map(sample).collect()
}

fn gated(signal: &Signal, is_on: impl Fn(usize) -> bool) -> Signal {
    signal.iter().enumerate().map(|(at, sample)| sample * f32::from(is_on(at))).collect()
}

fn turned(signal: &Signal, by: impl Fn(usize) -> f32) -> Signal {
    signal.iter().enumerate().map(|(at, sample)| sample * Complex32::cis(by(at))).collect()
}

/// Kinds of interference, most of them as strong as the echo or stronger.
fn loud_sources(seed: u64) -> [(&'static str, Signal); 5] {
    let row = |at: usize| at / MATRIX.columns;
    [
        ("a tone", mix(&[(30.0, &tone(seed, 0.3 * seed as f32))])),
        ("two tones", mix(&[(5.0, &tone(seed, 0.5)), (3.0, &tone(seed + 1, -1.3))])),
        ("loud readouts", gated(&noise(seed, 5.0), |at| (row(at) + seed as usize).is_multiple_of(23))),
        ("a loud third", gated(&noise(seed, 5.0), |at| row(at) > 37)),
        ("a spike", gated(&noise(seed, 100.0), |at| at == 200 + 71 * seed as usize)),
    ]
}

#[test]
fn roles_are_right_under_loud_interference_wherever_the_echo_lies() {
    for (seed, delay) in [(1, 0), (2, 0), (3, 5), (4, 15), (5, 34)] {
        let late = |at: usize| at / MATRIX.columns * MATRIX.columns + (at + delay) % MATRIX.columns;
        let sound = array(4, &image_of(&echo()));
        let coils: Vec<Signal> =
            sound.iter().map(|coil| (0..MATRIX.pixels()).map(|at| coil[late(at)]).collect()).collect();
        // A spike hides an echo that is not where one is expected.
        for (name, source) in loud_sources(seed).into_iter().take(if delay == 0 { 5 } else { 4 }) {
            let heard = |(own, index): (&Signal, u8)| {
                let source = turned(&source, |_| f32::from(index) * 2.1);
                mix(&[(1.0, own), (1.0 - 0.15 * f32::from(index), &source)])
            };
            let own = [&coils[..], &[noise(50 + seed, NOISE), noise(60 + seed, NOISE)]].concat();
            let channels: Vec<_> = own.iter().zip(0..).map(heard).collect();
            assert_eq!(antennas(&fallback(&channels).1), [4, 5], "{name}, {seed}");
            assert_eq!(fallback(&channels[..4]).1.channels.coils.count(), 4, "{name}, {seed}");
        }
    }
}

#[test]
fn a_carrier_is_taken_out_of_coils_and_flagged_but_a_bright_point_stays() {
    let sound = array(4, &image_of(&echo()));
    let with = |added: &Signal| {
        let heard =
            |(coil, index): (&Signal, u8)| mix(&[(1.0, coil), (2.0, &turned(added, |_| f32::from(index * index)))]);
        sound.iter().zip(0..).map(heard).collect::<Vec<_>>()
    };
    for (seed, step) in [(1, 0.0), (2, 0.37), (3, -0.851)] {
        let (image, verdict) = deliver(&with(&tone(seed, step)), Path::Network, |_| ());
        assert!(verdict.flags.contains(Flag::Interference) && verdict.overruled.is_none(), "{verdict:?}");
        assert_within_db(&image, &denoised(&sound), 0.5);
    }
    let point = turned(&vec![Complex32::from(0.1); MATRIX.pixels()], |at| TAU * (at % MATRIX.columns) as f32 / 8.0);
    let brightest = fallback(&with(&point)).0.into_iter().fold(0.0, f32::max);
    assert_near(brightest.into(), 0.4 * (MATRIX.pixels() as f64).sqrt(), 0.05);
}

/// What a channel hears of a source that is another from some rows on, with another delay.
fn changing(source: &Signal, channel: u8, is_second: impl Fn(usize) -> bool) -> Signal {
    let heard = |at: usize| {
        let which = f32::from(channel + 1) * if is_second(at / MATRIX.columns) { 2.3 } else { 1.0 };
        let delay = 0.3 * (0.37 * which).fract();
        (source[at] * (1.0 - delay) + source[at.saturating_sub(1)] * delay) * Complex32::cis(which)
    };
    (0..MATRIX.pixels()).map(heard).collect()
}

fn with_changing_interference(coil: &Signal, seed: u64, is_second: impl Fn(usize) -> bool + Copy) -> Vec<Signal> {
    let (source, own) = (noise(seed, 0.4), [coil.clone(), noise(seed + 1, 0.01), noise(seed + 2, 0.01)]);
    own.iter()
        .zip(0..)
        .map(|(own, channel)| mix(&[(1.0, own), (1.0, &changing(&source, channel, is_second))]))
        .collect()
}

#[test]
fn interference_that_changes_anywhere_in_the_scan_is_cancelled() {
    let wanted = fallback(&[undisturbed()]).0;
    for (seed, change) in [(100, 9), (110, 25), (120, 28), (130, 29), (140, 44)] {
        let once = with_changing_interference(&undisturbed(), seed, |row| row >= change);
        assert_within_db(&fallback(&once).0, &wanted, 0.7);
        let often = with_changing_interference(&undisturbed(), seed, |row| (row + change) % 16 < 6);
        assert_within_db(&fallback(&often).0, &wanted, 1.5);
    }
}

#[test]
fn even_the_smallest_tiles_take_no_faint_signal() {
    let (mark, is_second) = (noise(7, 0.2 * NOISE), |row: usize| row.is_multiple_of(2));
    let image = |coil: &Signal| complex_fallback(&with_changing_interference(coil, 100, is_second));
    let (without, with) = (image(&undisturbed()), image(&mix(&[(1.0, &undisturbed()), (1.0, &mark)])));
    let (mark, came) = (image_of(&mark), mix(&[(1.0, &with), (-1.0, &without)]));
    let along = |signal: &Signal| signal.iter().zip(&mark).map(|(pixel, mark)| (pixel * mark.conj()).re).sum::<f32>();
    assert_near(along(&came).into(), along(&mark).into(), 0.025);
}

#[test]
fn a_volume_is_cancelled_whichever_axis_is_the_readout() {
    const SIDES: [usize; 3] = [24, 28, 32];
    let places = || ndarray::indices(SIDES).into_iter().map(<[usize; 3]>::from);
    let echo = |place: [usize; 3]| {
        let squared: usize = (0..3).map(|axis| place[axis].abs_diff(SIDES[axis] / 2).pow(2)).sum();
        Complex32::from(30.0 / (1.0 + squared as f32).powf(1.5))
    };
    let volume = |seed: u64| {
        ndarray::Array::from_iter(phantom::noise(seed).take(25 * 29 * 33)).into_shape_with_order([25, 29, 33])
    };
    let [source, own, other] = [1, 2, 3].map(|seed| volume(seed).unwrap());
    let images = |channels: &[&dyn Fn([usize; 3]) -> Complex32], readout| {
        let shape = FrameShape::new(SIDES[0], channels.len(), Matrix::new(SIDES[1], SIDES[2]));
        let in_plane =
            |plane| channels.iter().flat_map(move |channel| places().filter(move |at| at[0] == plane).map(channel));
        let (kspace, mut images): (Signal, _) = ((0..SIDES[0]).flat_map(in_plane).collect(), vec![0.0; shape.pixels()]);
        let mut frame = Frame::new(&kspace);
        frame.readout = readout;
        let mut engine = Engine::load_for_frames(&default_model(), &shape, &crate::forced(Path::Ifft)).unwrap();
        engine.reconstruct_frame(&frame, &mut images, None).unwrap();
        images
    };
    let sound = |at: [usize; 3]| echo(at) + own[at] * NOISE;
    for (axis, declared) in [(0, None), (1, None), (2, None), (1, Some(ReadoutAxis::Row))] {
        let heard = |at: [usize; 3]| {
            let next: [usize; 3] = std::array::from_fn(|each| at[each] + usize::from(each == axis));
            (source[at] + source[next] * 0.5)
                * Complex32::from_polar(0.3, if at[usize::from(axis == 0)] < 9 { 0.0 } else { 2.0 })
        };
        let found = images(&[&|at| sound(at) + heard(at), &|at| source[at] + other[at] * 0.01], declared);
        let (wanted, disturbed) = (images(&[&sound], None), images(&[&|at| sound(at) + heard(at)], None));
        assert!(distance(&found, &wanted) < 0.15 * distance(&disturbed, &wanted), "{axis}");
    }
}

#[test]
fn cancelling_leaves_no_spot_at_zero_frequency() {
    let (wanted, centre) = (fallback(&[undisturbed()]).0, MATRIX.rows / 2 * MATRIX.columns + MATRIX.columns / 2);
    for seed in 1..9 {
        let source = noise(seed, 0.4);
        let (image, verdict) = fallback(&[mix(&[(1.0, &undisturbed()), (1.0, &source)]), source]);
        assert!((image[centre] - wanted[centre]).abs() < NOISE && verdict.flags.is_empty(), "{seed}: {verdict:?}");
    }
}

#[test]
fn lines_that_were_not_measured_stay_empty() {
    let shorten = |signal: &Signal| {
        let is_measured = |at: usize| at / MATRIX.columns < 40 && at / MATRIX.columns % 7 != 3;
        signal.iter().enumerate().map(|(at, sample)| sample * f32::from(is_measured(at))).collect::<Signal>()
    };
    let channels = disturbed(1).map(|signal| shorten(&signal));
    let (image, verdict) = fallback(&channels);
    assert_eq!(antennas(&verdict), [0, 2]);
    assert!(distance(&image, &fallback(&[shorten(&undisturbed())]).0) < 0.02);
    let kspace = kspace_of(&complex_fallback(&channels));
    assert!(kspace.iter().zip(&channels[1]).all(|(sample, sent)| *sent != Complex32::ZERO || sample.norm() < 1e-4));
}

#[test]
fn without_an_echo_all_channels_are_coils_and_an_empty_one_is_neither() {
    let source = noise(1, 1.0);
    let channels = [mix(&[(1.0, &source), (1.0, &noise(2, 0.3))]), source, vec![Complex32::ZERO; MATRIX.pixels()]];
    let found = fallback(&channels).1.channels;
    assert_eq!((found.coils, found.antennas), (ChannelSet(0b011), ChannelSet(0)));
}

/// The sensitivities of coils around the head, whose squares sum to one.
fn ring(coils: usize) -> Vec<Signal> {
    let (down, across) = (phantom::draw(MATRIX, |down, _| down), phantom::draw(MATRIX, |_, across| across));
    let raw = |coil: usize, at: usize| {
        let away = Complex32::new(across[at], down[at]) - Complex32::cis(TAU * coil as f32 / coils as f32) * 1.4;
        Complex32::from_polar((-0.6 * away.norm_sqr()).exp(), away.arg())
    };
    let length = |at: usize| (0..coils).map(|coil| raw(coil, at).norm_sqr()).sum::<f32>().sqrt();
    (0..coils).map(|coil| (0..MATRIX.pixels()).map(|at| raw(coil, at) / length(at)).collect()).collect()
}

fn seen_by(sensitivity: &Signal, object: &Signal, noise: &Signal) -> Signal {
    kspace_of(&(0..MATRIX.pixels()).map(|at| sensitivity[at] * object[at] + noise[at]).collect())
}

/// A ring's k-space with equal and independent noise.
fn array(coils: usize, object: &Signal) -> Vec<Signal> {
    ring(coils).iter().zip(10..).map(|(coil, seed)| seen_by(coil, object, &noise(seed, NOISE))).collect()
}

/// The k-space of one coil with all the signal of an [`array`], by the true sensitivities.
fn ideal(channels: &[Signal]) -> Signal {
    let (images, ring): (Vec<_>, _) = (channels.iter().map(image_of).collect(), ring(channels.len()));
    let pixel = |at: usize| images.iter().zip(&ring).map(|(image, coil)| image[at] * coil[at].conj()).sum();
    kspace_of(&(0..MATRIX.pixels()).map(pixel).collect())
}

#[test]
fn the_fallback_of_plain_coils_is_their_root_sum_of_squares_even_with_a_weak_one() {
    let mut channels = array(4, &image_of(&echo()));
    channels.push(mix(&[(0.03, &echo()), (1.0, &noise(5, NOISE))]));
    let (image, verdict) = fallback(&channels);
    let images: Vec<_> = channels.iter().map(|channel| magnitude(&image_of(channel))).collect();
    let root = |at: usize| images.iter().map(|image| image[at].powi(2)).sum::<f32>().sqrt();
    assert_eq!(verdict.channels.antennas, ChannelSet(0));
    assert!(distance(&image, &(0..MATRIX.pixels()).map(root).collect::<Vec<_>>()) < 1e-5);
}

#[test]
fn coils_give_nearly_the_image_of_their_true_sensitivities() {
    for coils in [2, 8] {
        let channels = array(coils, &image_of(&echo()));
        let (image, verdict) = deliver(&channels, Path::Network, |_| ());
        assert_within_db(&image, &denoised(&[ideal(&channels)]), 0.5);
        assert_near(verdict.scores.noise_sd.unwrap(), NOISE.into(), 0.1);
    }
}

#[test]
fn phase_that_turns_quickly_does_not_darken_the_combined_image() {
    let phase = phantom::draw(MATRIX, |down, across| 12.0 * (down * down + across * across) + 20.0 * across);
    let object =
        phantom::head(MATRIX, 0).into_iter().zip(phase).map(|(size, phase)| Complex32::from_polar(size, phase));
    let channels = array(4, &object.collect());
    assert_within_db(&denoised(&channels), &fallback(&[ideal(&channels)]).0, 0.0);
}

#[test]
fn noise_that_the_coils_share_is_whitened_with_or_without_a_noise_scan() {
    let shared =
        |seed: u64| (0..4).map(move |coil| mix(&[(1.0, &noise(seed, 0.3)), (1.0, &noise(seed + 1 + coil, NOISE))]));
    let object = image_of(&echo());
    let channels: Vec<_> = ring(4).iter().zip(shared(20)).map(|(coil, noise)| seen_by(coil, &object, &noise)).collect();
    let recorded: Vec<_> = shared(30).collect();
    let readout = |row: usize| recorded.iter().flat_map(move |coil| &coil[row * MATRIX.columns..][..MATRIX.columns]);
    let scan: Signal = (0..MATRIX.rows).flat_map(readout).copied().collect();
    // Without whitening, the noise would be about six times that of this yardstick.
    let yardstick = fallback(&[undisturbed()]).0;
    for scan in [&scan[..], &[]] {
        assert_within_db(&deliver_with_noise_scan(&channels, scan, Path::Network, |_| ()).0, &yardstick, 0.0);
    }
}

#[test]
fn a_coil_that_is_dead_and_loud_or_a_copy_does_no_harm() {
    let channels = array(3, &image_of(&echo()));
    let (sound, all_coils) = (denoised(&channels), |frame: &mut Frame<'_>| frame.antennas = Some(ChannelSet(0)));
    let with_dead = [&channels[..], &[noise(5, 30.0 * NOISE)]].concat();
    assert_within_db(&deliver(&with_dead, Path::Network, all_coils).0, &sound, 0.5);
    let doubled: Vec<_> = channels.iter().chain(&channels).map(|channel| mix(&[(0.5_f32.sqrt(), channel)])).collect();
    assert_within_db(&denoised(&doubled), &sound, 0.5);
}

#[test]
fn any_frame_of_several_channels_gives_finite_images() {
    let model = dense_model();
    let sizes = [(2, 1, 1, 1), (3, 2, 1, 9), (2, 3, 9, 1), (5, 2, 7, 10), (20, 1, 17, 16), (MAX_CHANNELS, 1, 12, 13)];
    for (seed, (channels, planes, rows, columns)) in (0..).zip(sizes) {
        let shape = FrameShape::new(planes, channels, Matrix::new(rows, columns));
        let mut engine = Engine::load_for_frames(&model, &shape, &Settings::default()).unwrap();
        let gains: [fn(usize, usize) -> f32; 4] = [
            |_, _| 1.0,
            |channel, _| 0.1_f32.powi(channel as i32 % 5 * 9),
            |_, at| f32::from(at == 0),
            |channel, at| f32::from(channel % 2 == 0 && at % 3 == 0),
        ];
        for (gain, antennas) in gains.into_iter().flat_map(|gain| [(gain, None), (gain, Some(ChannelSet(0b10)))]) {
            let scaled =
                |(at, value): (usize, Complex32)| value * gain(at / (rows * columns) % channels, at % (rows * columns));
            let kspace: Signal = phantom::noise(seed).take(shape.samples()).enumerate().map(scaled).collect();
            let (mut frame, mut images) = (Frame::new(&kspace), vec![f32::NAN; shape.pixels()]);
            frame.antennas = antennas;
            let verdicts = engine.reconstruct_frame(&frame, &mut images, None).unwrap();
            let is_noise_finite = verdicts[0].scores.noise_sd.is_none_or(f64::is_finite);
            assert!(is_noise_finite && images.iter().all(|pixel| pixel.is_finite()), "{shape:?}");
        }
    }
}
