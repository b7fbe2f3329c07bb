//! The engine's promises, on seeded inputs of every awkward kind.

use automap_gate::{Complex32, Engine, Matrix, Path, Settings, SliceError, SliceOptions, Verdict};
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::{default_model, dense_model, phantom};

const KINDS: u64 = 8;

fn awkward_slice(matrix: Matrix, seed: u64) -> Vec<Complex32> {
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut any_finite =
        || Some(f32::from_bits(generator.next_u32())).filter(|value| value.is_finite()).unwrap_or(f32::MAX);
    let (level, pixels) = (any_finite(), matrix.pixels());
    let chosen = level.to_bits() as usize % pixels;
    let head = |noise_sd| phantom::scan(matrix, &phantom::head(matrix, seed), noise_sd, seed).into_iter();
    match seed % KINDS {
        0 => vec![Complex32::new(level, -level); pixels],
        1 => (0..pixels).map(|at| Complex32::from(if at == chosen { level } else { 0.0 })).collect(),
        2 => (0..pixels).map(|_| Complex32::new(any_finite(), any_finite())).collect(),
        3 => phantom::noise(seed).take(pixels).map(|noise| noise * f32::from_bits(2)).collect(),
        4 => phantom::noise(seed).take(pixels).map(|noise| Complex32::new(noise.re.signum(), 1.0) * f32::MAX).collect(),
        5 => head(0.1).enumerate().map(|(at, sample)| if at == chosen { level.into() } else { sample }).collect(),
        6 => head(0.1).map(|sample| sample * (level / 1e3)).collect(),
        _ => head(0.02 * (seed % 11) as f32).collect(),
    }
}

/// The verdict, unless the image overflows, which is the only error that a finite slice can give.
fn finite_image(engine: &mut Engine, seed: u64, force: Option<Path>) -> Option<Verdict> {
    let kspace = awkward_slice(engine.matrix(), seed);
    let (mut image, mut map) = (vec![f32::NAN; kspace.len()], vec![f32::NAN; kspace.len()]);
    let noise_sd = [None, None, None, Some(0.0), Some(f32::MAX)][seed as usize % 5];
    let outcome =
        engine.reconstruct_with(&kspace, &mut image, SliceOptions { noise_sd, force, uncertainty: Some(&mut map) });
    assert!(image.iter().chain(&map).all(|pixel| (0.0..=f32::MAX).contains(pixel)), "seed {seed}");
    assert!(matches!(outcome, Ok(_) | Err(SliceError::Overflow)), "seed {seed}: {outcome:?}");
    outcome.ok()
}

#[test]
fn any_finite_slice_of_any_size_gives_a_finite_fallback_or_a_typed_error() {
    let model = dense_model();
    for (rows, columns) in (1..=12).flat_map(|rows| [1, 2, 7, 8, 9, 19].map(|columns| (rows, columns))) {
        let mut engine = Engine::load(&model, Matrix::new(rows, columns), &Settings::default()).unwrap();
        for seed in 0..3 * KINDS {
            finite_image(&mut engine, seed + (100 * rows + columns) as u64, None);
        }
    }
}

#[test]
fn a_forced_network_gives_a_finite_image_or_a_typed_error() {
    for (model, matrix) in [(default_model(), Matrix::new(16, 17)), (dense_model(), Matrix::new(32, 32))] {
        let mut engine = Engine::load(&model, matrix, &Settings { probes: Some(1), ..Settings::default() }).unwrap();
        let verdicts = (0..2 * KINDS).filter_map(|seed| finite_image(&mut engine, seed, Some(Path::Network)));
        assert!(verdicts.filter(|verdict| verdict.path == Path::Network).count() >= KINDS as usize);
    }
}

#[test]
fn an_accepted_slice_has_finite_scores_under_its_thresholds() {
    let settings = Settings { probes: Some(2), ..Settings::default() };
    let mut engine = Engine::load(&default_model(), Matrix::new(20, 19), &settings).unwrap();
    let verdicts = (0..8 * KINDS).filter_map(|seed| finite_image(&mut engine, seed, None));
    let accepted: Vec<_> = verdicts.filter(|verdict| verdict.path == Path::Network).collect();
    assert!(!accepted.is_empty());
    for Verdict { reason, scores, thresholds, .. } in accepted {
        assert_eq!(reason, None);
        assert!([scores.variance, scores.ood_score, scores.noise_sd].iter().all(|score| score.unwrap().is_finite()));
        for (score, limit) in [
            (scores.lipschitz, thresholds.lipschitz),
            (scores.error_ratio, thresholds.error_ratio),
            (scores.disagreement, thresholds.disagreement),
            (scores.predicted_error, thresholds.predicted_error),
        ] {
            assert!((0.0..=limit.unwrap()).contains(&score.unwrap()), "{scores:?}");
        }
    }
}
