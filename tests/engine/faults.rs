//! The flags for faults of the acquisition, and the mending of bad samples.

use std::f32::consts::TAU;

use automap_gate::{
    Complex32, Engine, Flag, Fourier, Frame, FrameShape, Matrix, Path, Settings, Verdict,
    calibration::{Rule, Survey},
    scan::{Framing, ScanSettings, Volume},
};
use ndarray::Array4;

use crate::{
    default_model, dense_model, distance, forced, head_scan, inverse_by_definition, load, magnitude, phantom, run,
};

const MATRIX: Matrix = Matrix::new(72, 60);
const NOISE: f32 = 0.05;

fn screen(kspace: &[Complex32]) -> Verdict {
    run(&mut load(&dense_model(), MATRIX), kspace).1
}

fn flags(kspace: &[Complex32]) -> Vec<Flag> {
    screen(kspace).flags.iter().collect()
}

fn edited(edit: impl Fn(usize, usize, Complex32) -> Complex32) -> Vec<Complex32> {
    let samples = head_scan(MATRIX, NOISE).into_iter().enumerate();
    samples.map(|(at, sample)| edit(at / MATRIX.columns, at % MATRIX.columns, sample)).collect()
}

#[test]
fn sound_scans_are_not_flagged() {
    let mut engine = load(&dense_model(), MATRIX);
    for (seed, noise_sd) in (0..40).zip([0.003, 0.02, 0.1, 0.5].into_iter().cycle()) {
        let kspace = phantom::scan(MATRIX, &phantom::head(MATRIX, seed), noise_sd, seed);
        assert!(run(&mut engine, &kspace).1.flags.is_empty(), "seed {seed}");
    }
    let empty_edges = edited(|row, column, sample| sample * f32::from((3..68).contains(&row) && column >= 6));
    assert_eq!(flags(&empty_edges), []);
}

#[test]
fn spikes_are_flagged_anywhere() {
    for (row, columns, height) in [(0, 0..1, 3.0), (71, 59..60, 3.0), (10, 20..23, 3.0), (25, 40..41, 1e3)] {
        let kspace =
            edited(|down, across, sample| sample + height * f32::from(down == row && columns.contains(&across)));
        assert!(flags(&kspace).contains(&Flag::Spike), "row {row}");
    }
    let mut flat = [Complex32::ONE; 64];
    flat[8 + 6] += 80.0;
    assert!(run(&mut load(&dense_model(), Matrix::new(8, 8)), &flat).1.flags.contains(Flag::Spike));
}

#[test]
fn lost_lines_are_flagged_on_either_axis() {
    assert_eq!(flags(&edited(|row, _, sample| sample * f32::from(row != 9))), [Flag::LostLines]);
    assert_eq!(flags(&edited(|_, column, sample| sample * f32::from(!(34..37).contains(&column)))), [Flag::LostLines]);
    let only_noise: Vec<_> = phantom::noise(3).take(MATRIX.columns).collect();
    let missed_pulse = edited(|row, column, sample| if row == 36 { only_noise[column] * NOISE } else { sample });
    assert!(flags(&missed_pulse).contains(&Flag::LostLines));
}

fn clipped(kspace: &[Complex32], share: f32) -> Vec<Complex32> {
    let limit = share * kspace.iter().map(|sample| sample.re.abs().max(sample.im.abs())).fold(0.0, f32::max);
    kspace.iter().map(|sample| Complex32::new(sample.re.clamp(-limit, limit), sample.im.clamp(-limit, limit))).collect()
}

fn echo_size() -> f32 {
    head_scan(MATRIX, 0.0).iter().map(|sample| sample.norm()).fold(0.0, f32::max)
}

/// Moves the subject by some pixels down and across, differently for each line along `axis`.
fn moved(kspace: &[Complex32], axis: usize, shift: impl Fn(usize) -> [f32; 2]) -> Vec<Complex32> {
    let turned = |(at, sample): (usize, &Complex32)| {
        let place = [at / MATRIX.columns % MATRIX.rows, at % MATRIX.columns];
        let frequency = |axis: usize, side: usize| place[axis] as f32 / side as f32 - 0.5;
        let [down, across] = shift(place[axis]);
        sample * Complex32::cis(TAU * (down * frequency(0, MATRIX.rows) + across * frequency(1, MATRIX.columns)))
    };
    kspace.iter().enumerate().map(turned).collect()
}

/// A 3D scan of a head whose planes differ in brightness.
fn volume(planes: usize) -> Vec<Complex32> {
    let echo = phantom::scan(MATRIX, &small_head(), 0.0, 0);
    let weights = (0..planes).map(|plane| 2.0 * 0.15_f32.powi(plane.abs_diff(planes / 2) as i32));
    let signal = weights.flat_map(|weight| echo.iter().map(move |sample| sample * weight));
    signal.zip(phantom::noise(5)).map(|(sample, noise)| sample + noise * 0.03).collect()
}

/// A sharp head with air on all sides, in which ghosts can show.
fn small_head() -> Vec<f32> {
    phantom::draw(MATRIX, |down, across| match (down / 0.65).hypot(across / 0.6) {
        1.0.. => 0.0,
        0.85.. => 1.0,
        0.75.. => 0.2,
        _ => 0.6 + 0.2 * (14.0 * down).sin() * (11.0 * across + 1.0).sin(),
    })
}

/// The flags of each plane.
fn frame_flags(kspace: &[Complex32], channels: usize) -> Vec<Vec<Flag>> {
    let shape = FrameShape::new(kspace.len() / MATRIX.pixels() / channels, channels, MATRIX);
    let mut engine = Engine::load_for_frames(&dense_model(), &shape, &Settings::default()).unwrap();
    let verdicts = engine.reconstruct_frame(&Frame::new(kspace), &mut vec![0.0; shape.pixels()], None).unwrap();
    verdicts.iter().map(|verdict| verdict.flags.iter().collect()).collect()
}

#[test]
fn spikes_near_the_echo_are_flagged() {
    for (down, across, share) in [(4, -5, 1.0), (-3, 2, 0.3), (0, 2, 1.0), (3, 0, 5.0)] {
        let place = [(MATRIX.rows / 2).wrapping_add_signed(down), (MATRIX.columns / 2).wrapping_add_signed(across)];
        let spike = share * echo_size();
        let kspace = edited(|row, column, sample| sample + spike * f32::from([row, column] == place));
        assert!(flags(&kspace).contains(&Flag::Spike), "{place:?}");
    }
}

#[test]
fn clipping_is_flagged_however_few_samples_it_cuts() {
    let sound = head_scan(MATRIX, NOISE);
    for share in [0.7, 0.5, 0.1, 0.02] {
        assert!(flags(&clipped(&sound, share)).contains(&Flag::Clipped), "{share}");
    }
    let blurred = clipped(&sound, 0.3).into_iter().zip(phantom::noise(4)).map(|(sample, noise)| sample + noise * 0.01);
    assert!(flags(&blurred.collect::<Vec<_>>()).contains(&Flag::Clipped));
}

#[test]
fn a_dead_part_is_flagged_with_a_little_noise_left_in_it_and_at_any_phase() {
    let residue: Vec<_> = phantom::noise(4).take(MATRIX.pixels()).collect();
    for (left, turn) in [(0.0, 0.0), (0.0, TAU / 4.0), (0.2 * NOISE, 0.0), (0.1 * NOISE, 1.0)] {
        let kspace = edited(|row, column, sample| {
            Complex32::new(sample.re, left * residue[row * MATRIX.columns + column].im) * Complex32::cis(turn)
        });
        assert!(flags(&kspace).contains(&Flag::DeadPart), "{left} at {turn}");
    }
}

#[test]
fn an_offset_is_flagged_where_its_spot_would_be_seen() {
    for offset in [Complex32::new(0.03, 0.0), Complex32::new(-0.1, 0.1), Complex32::new(0.0, 2.0)] {
        assert!(flags(&edited(|_, _, sample| sample + offset)).contains(&Flag::Offset), "{offset}");
    }
    assert_eq!(flags(&edited(|_, _, sample| sample + 0.003)), []);
}

#[test]
fn motion_is_flagged_along_either_axis() {
    let sound = phantom::scan(MATRIX, &small_head(), 0.03, 0);
    let jitter: Vec<_> = phantom::noise(6).take(6).map(|shift| [1.5 * shift.re, 1.5 * shift.im]).collect();
    for (axis, side) in [MATRIX.rows, MATRIX.columns].into_iter().enumerate() {
        for step in [[4.0, 0.0], [0.0, 4.0]] {
            let kspace = moved(&sound, axis, |line| if line > side / 2 + 3 { step } else { [0.0; 2] });
            assert!(flags(&kspace).contains(&Flag::Motion), "{step:?} along {axis}");
        }
        assert!(flags(&moved(&sound, axis, |line| jitter[line % 6])).contains(&Flag::Motion), "shots along {axis}");
    }
    assert_eq!(flags(&moved(&sound, 0, |_| [3.5, -2.5])), []);
}

#[test]
fn a_fault_of_a_3d_scan_marks_every_plane() {
    let sound = volume(4);
    let mut spiked = sound.clone();
    spiked[MATRIX.pixels() + 33 * MATRIX.columns + 25] += echo_size();
    let faults = [
        (Flag::Spike, spiked),
        (Flag::Clipped, clipped(&sound, 0.5)),
        (Flag::DeadPart, sound.iter().map(|sample| sample.re.into()).collect()),
        (Flag::Offset, sound.iter().map(|sample| sample + 0.03).collect()),
        (Flag::Motion, moved(&sound, 0, |line| [0.0, 4.0 * f32::from(line > 39)])),
        (
            Flag::Motion,
            [&sound[..3 * MATRIX.pixels()], &moved(&sound[3 * MATRIX.pixels()..], 0, |_| [2.0, 1.5])].concat(),
        ),
    ];
    assert_eq!(frame_flags(&sound, 1), [[]; 4]);
    for (flag, kspace) in faults {
        assert!(frame_flags(&kspace, 1).iter().all(|flags| flags.contains(&flag)), "{flag:?}");
    }
}

#[test]
fn a_fault_of_one_coil_is_flagged() {
    let coil = |seed: u64| phantom::scan(MATRIX, &phantom::head(MATRIX, 0), NOISE, seed);
    assert_eq!(frame_flags(&[coil(0), coil(1)].concat(), 2), [[]]);
    assert!(frame_flags(&[coil(0), clipped(&coil(1), 0.5)].concat(), 2)[0].contains(&Flag::Clipped));
}

#[test]
fn phantoms_with_grids_sharp_edges_or_no_air_are_not_flagged() {
    let objects: [fn(f32, f32) -> f32; 7] = [
        |_, across| f32::from(across.abs() > 0.3),
        |down, across| f32::from(down.hypot(across) < 0.8),
        |down, across| f32::from(down.abs() < 0.5 && across.abs() < 0.75),
        |down, across| f32::from(down.hypot(across) < 0.9 && (25.0 * down).cos().max((25.0 * across).cos()) < 0.7),
        |down, across| f32::from(down.hypot(across) < 0.9 && (40.0 * across).cos() > 0.0),
        |down, across| f32::from(across.abs() < 0.6) * (0.2 + 0.8 * (4.0 * down + 7.0 * across).cos().powi(8)),
        |down, across| 0.7 + 0.2 * (9.0 * down).sin() * (7.0 * across).cos(),
    ];
    let mut fourier = Fourier::new(MATRIX);
    for ((index, object), noise_sd) in objects.into_iter().enumerate().flat_map(|each| [(each, 0.0), (each, 0.02)]) {
        let object = phantom::draw(MATRIX, object);
        // Without phase, the k-space of a symmetric object lies on one line, as that of a dead part does.
        let real: Vec<_> =
            object.iter().zip(phantom::noise(1)).map(|(pixel, noise)| pixel + noise * noise_sd).collect();
        let mut without_phase = real.clone();
        fourier.forward(&real, &mut without_phase);
        for kspace in [phantom::scan(MATRIX, &object, noise_sd, 1), without_phase] {
            // Without noise, whole lines of an upright box are exactly empty, as lost ones are.
            let found: Vec<_> =
                flags(&kspace).into_iter().filter(|&flag| noise_sd > 0.0 || flag != Flag::LostLines).collect();
            assert_eq!(found, [], "object {index} with noise {noise_sd}");
        }
    }
}

#[test]
fn partial_fourier_is_not_motion_and_does_not_hide_it() {
    let sound = phantom::scan(MATRIX, &small_head(), 0.03, 0);
    let step = moved(&sound, 0, |line| [0.0, 4.0 * f32::from(line > 39)]);
    for (mut kspace, wanted) in [(sound, false), (step, true)] {
        kspace[54 * MATRIX.columns..].fill(Complex32::ZERO);
        assert_eq!(flags(&kspace).contains(&Flag::Motion), wanted);
    }
}

/// Whole, partial Fourier, and about half of the rows.
const MASKS: [fn(usize) -> bool; 3] =
    [|_| true, |row| row < 45, |row| row.abs_diff(36) < 9 || (row * row * 7 + row / 3) % 5 < 2];

/// Empties the rows that a mask leaves out.
fn under(mask: fn(usize) -> bool, kspace: &[Complex32]) -> Vec<Complex32> {
    kspace.iter().enumerate().map(|(at, sample)| sample * f32::from(mask(at / MATRIX.columns))).collect()
}

#[test]
fn sound_shortened_scans_and_noise_alone_are_not_flagged() {
    let mut engine = load(&dense_model(), MATRIX);
    for (seed, mask) in (100..130).zip(MASKS.into_iter().cycle()) {
        let noise = phantom::noise(seed).take(MATRIX.pixels()).collect();
        for kspace in [phantom::scan(MATRIX, &phantom::head(MATRIX, seed), 0.03, seed), noise] {
            assert_eq!(Vec::from_iter(run(&mut engine, &under(mask, &kspace)).1.flags.iter()), [], "seed {seed}");
        }
    }
}

/// A head whose chosen lines are turned: its rows under each mask, and its columns.
fn with_lines_turned(radians: f32, is_turned: impl Fn(usize) -> bool) -> impl Iterator<Item = Vec<Complex32>> {
    let turned = |line_of: fn(usize) -> usize| {
        let samples = phantom::scan(MATRIX, &small_head(), 0.03, 2).into_iter().enumerate();
        Vec::from_iter(samples.map(|(at, sample)| sample * Complex32::cis(radians * f32::from(is_turned(line_of(at))))))
    };
    let [rows, columns] = [turned(|at| at / MATRIX.columns), turned(|at| at % MATRIX.columns)];
    MASKS.map(|mask| under(mask, &rows)).into_iter().chain([columns])
}

#[test]
fn unlike_echoes_are_flagged_however_strong_their_ghost_is() {
    for (run, radians) in [1, 6].into_iter().flat_map(|run| [0.6, 1.1, 1.6, 2.4].map(|radians| (run, radians))) {
        for (case, kspace) in with_lines_turned(radians, |line| line / run % 2 == 1).enumerate() {
            assert_eq!(flags(&kspace), [Flag::Motion], "runs of {run} by {radians}, case {case}");
        }
    }
}

#[test]
fn lines_that_are_turned_at_random_are_flagged_nine_times_in_ten() {
    let mut missed = 0;
    for (seed, radians) in (0..15).zip([0.8, 1.2, 1.6].into_iter().cycle()) {
        let draws: Vec<_> = phantom::noise(seed).take(MATRIX.rows).collect();
        missed += with_lines_turned(radians, |line| draws[line].re > 0.5).filter(|scan| flags(scan).is_empty()).count();
    }
    assert!(missed <= 6, "{missed} of 60");
}

/// A head under a tone that is weaker than the noise, and has this many cycles in each row.
fn with_tone(seed: u64, cycles: f32) -> Vec<Complex32> {
    let phases: Vec<_> = phantom::noise(seed).take(MATRIX.rows).map(Complex32::arg).collect();
    let tone = |row: usize, column: usize| phases[row] + TAU * cycles * column as f32 / MATRIX.columns as f32;
    edited(|row, column, sample| sample + Complex32::from_polar(NOISE, tone(row, column)))
}

#[test]
fn a_faint_tone_is_flagged_in_whole_and_shortened_scans() {
    // The first tone falls on one column of the image, and the second between two.
    for (seed, cycles) in [(1, 9.0), (2, -17.5)] {
        for mask in MASKS {
            assert_eq!(flags(&under(mask, &with_tone(seed, cycles))), [Flag::Interference], "{cycles} cycles");
        }
    }
}

#[test]
fn bad_samples_are_mended_for_the_network_alone_and_stay_flagged() {
    let mut fallback = Engine::load(&default_model(), MATRIX, &forced(Path::Ifft)).unwrap();
    let only_noise: Vec<_> = phantom::noise(3).take(MATRIX.columns).map(|noise| noise * NOISE).collect();
    let faults = [
        (Flag::Spike, edited(|row, column, sample| sample + 20.0 * f32::from([row, column] == [20, 41]))),
        (Flag::Offset, edited(|_, _, sample| sample + Complex32::new(0.1, -0.2))),
        (Flag::LostLines, edited(|row, column, sample| if row == 39 { only_noise[column] } else { sample })),
    ];
    let truth = phantom::head(MATRIX, 0);
    let usual = distance(&run(&mut load(&default_model(), MATRIX), &head_scan(MATRIX, NOISE)).0, &truth);
    for (flag, kspace) in faults {
        let shape = FrameShape::new(1, 1, MATRIX).fitted_to(&kspace);
        let mut gated = Engine::load_for_frames(&default_model(), &shape, &Settings::default()).unwrap();
        let ((image, verdict), plain) = (run(&mut gated, &kspace), magnitude(&inverse_by_definition(MATRIX, &kspace)));
        assert_eq!((verdict.reason, Vec::from_iter(verdict.flags.iter())), (None, vec![flag]));
        let error = distance(&image, &truth);
        assert!(error < 1.5 * usual && distance(&plain, &truth) > 3.0 * usual, "{flag:?}: {error} against {usual}");
        assert!(distance(&run(&mut fallback, &kspace).0, &plain) < 1e-4, "{flag:?}");
        assert_eq!(distance(&run(&mut gated, &head_scan(MATRIX, NOISE)).0, &truth), usual);
    }
}

#[test]
fn the_limits_on_anatomy_are_those_of_the_model() {
    let ghosted = edited(|row, _, sample| sample * Complex32::cis(0.6 * (row % 2) as f32));
    let mut calibration = dense_model().calibration().unwrap().clone();
    (calibration.anatomy.faults.ghosting, calibration.anatomy.faults.doubling) = (10.0, 10.0);
    assert_eq!(flags(&ghosted), [Flag::Motion]);
    assert!(run(&mut load(&dense_model().with_calibration(calibration), MATRIX), &ghosted).1.flags.is_empty());
}

#[test]
fn a_calibration_widens_a_limit_for_sound_scans_and_not_for_flagged_ones() {
    let sound = (1..11).map(|seed| phantom::scan(MATRIX, &phantom::head(MATRIX, seed), NOISE, seed));
    let scans: Vec<_> = sound.chain([with_tone(1, 9.0)]).collect();
    let with_limit = |limit: f32| {
        let mut calibration = default_model().calibration().unwrap().clone();
        calibration.anatomy.faults.stray_wave = limit;
        default_model().with_calibration(calibration)
    };
    let passes = |limit: &f32| {
        let mut engine = Engine::load(&with_limit(*limit), MATRIX, &forced(Path::Ifft)).unwrap();
        !scans.iter().any(|scan| run(&mut engine, scan).1.flags.contains(Flag::Spike))
    };
    let limits: Vec<_> = (0..48).map(|step| 0.002 * 1.1_f32.powi(step)).collect();
    let tightest = limits[limits.partition_point(|limit| !passes(limit))];

    let model = with_limit(tightest);
    let mut survey = Survey::new(&model, &Settings::default(), ScanSettings::default(), &[]).unwrap();
    for (subject, kspace) in scans.into_iter().enumerate() {
        let kspace = Array4::from_shape_vec((1, 1, MATRIX.rows, MATRIX.columns), kspace).unwrap();
        let volume = Volume::new(kspace, Framing::whole([1, MATRIX.rows, MATRIX.columns]));
        assert_eq!(survey.add(subject, volume, None).unwrap(), []);
    }
    let found = survey.calibrate(&Rule { afresh: true, ..Rule::default() }).unwrap().calibration.anatomy.faults;
    assert!(found.stray_wave > tightest && found.stray_wave < 1.3 * tightest, "{found:?} from {tightest}");
    assert_eq!(found.streak, model.calibration().unwrap().anatomy.faults.streak);
}
