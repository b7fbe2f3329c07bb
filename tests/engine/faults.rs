//! The flags for faults that neither path cures.

use automap_gate::{Complex32, Flag, Matrix, Verdict};

use crate::{dense_model, head_scan, load, phantom, run};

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
