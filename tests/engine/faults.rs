//! The noise level, and the flags for faults that neither path cures.

use automap_gate::{Complex32, Flag, Fourier, Matrix, Verdict};

use crate::{assert_near, dense_model, head_scan, load, phantom, run};

const MATRIX: Matrix = Matrix::new(72, 60);
const NOISE: f32 = 0.05;

fn screen(kspace: &[Complex32]) -> Verdict {
    run(&mut load(&dense_model(), MATRIX), kspace).1
}

fn flags(kspace: &[Complex32]) -> Vec<Flag> {
    screen(kspace).flags.iter().collect()
}

fn noise_level(kspace: &[Complex32]) -> f64 {
    screen(kspace).scores.noise_sd.unwrap()
}

fn edited(edit: impl Fn(usize, usize, Complex32) -> Complex32) -> Vec<Complex32> {
    let samples = head_scan(MATRIX, NOISE).into_iter().enumerate();
    samples.map(|(at, sample)| edit(at / MATRIX.columns, at % MATRIX.columns, sample)).collect()
}

/// A scan with noise of this deviation added to each pixel.
fn with_more_noise(deviation: impl Fn(usize) -> f32) -> Vec<Complex32> {
    let image: Vec<_> = (0..MATRIX.pixels()).zip(phantom::noise(7)).map(|(at, noise)| noise * deviation(at)).collect();
    let mut kspace = image.clone();
    Fourier::new(MATRIX).forward(&image, &mut kspace);
    edited(|row, column, sample| sample + kspace[row * MATRIX.columns + column])
}

#[test]
fn the_noise_level_is_found_with_and_without_air() {
    let no_air = phantom::draw(MATRIX, |down, across| 0.7 + 0.2 * (9.0 * down).sin() * (7.0 * across).cos());
    for image in [phantom::head(MATRIX, 0), no_air, vec![0.0; MATRIX.pixels()]] {
        for noise_sd in [0.02, 0.3] {
            assert_near(noise_level(&phantom::scan(MATRIX, &image, noise_sd, 1)), noise_sd.into(), 0.06);
        }
    }
}

#[test]
fn the_noise_level_is_that_inside_the_anatomy() {
    let head = phantom::head(MATRIX, 0);
    let kspace = with_more_noise(|at| if head[at] > 0.05 { 4.0 / 3.0 * NOISE } else { 0.0 });
    assert_near(noise_level(&kspace), 5.0 / 3.0 * f64::from(NOISE), 0.12);
}

#[test]
fn edges_that_a_lopsided_filter_turns_out_of_phase_are_not_noise() {
    let tilt = |at: usize| 1.0 + 1.6 * ((at / MATRIX.columns) as f32 / MATRIX.rows as f32 - 0.5);
    let samples = head_scan(MATRIX, 0.0).into_iter().zip(phantom::noise(2)).enumerate();
    let kspace: Vec<_> = samples.map(|(at, (sample, noise))| sample * tilt(at) + noise * 0.02).collect();
    assert_near(noise_level(&kspace), 0.02, 0.2);
}

#[test]
fn an_echo_off_centre_is_neither_noise_nor_a_spike() {
    let mut kspace = head_scan(MATRIX, NOISE);
    kspace.rotate_right(12 * MATRIX.columns);
    assert_near(noise_level(&kspace), NOISE.into(), 0.06);
    assert_eq!(flags(&kspace), []);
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

#[test]
fn interference_is_flagged_as_a_line_or_a_band() {
    let stripes: [fn(usize) -> bool; 3] =
        [|at| at % MATRIX.columns == 31, |at| at / MATRIX.columns == 2, |at| at / MATRIX.columns > 60];
    for stripe in stripes {
        assert_eq!(flags(&with_more_noise(|at| 4.0 * NOISE * f32::from(stripe(at)))), [Flag::Interference]);
    }
}
