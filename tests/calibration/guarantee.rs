//! Learn then Test, and the referral table.

use automap_gate::calibration::{CalibrationError, Guarantee, Referral, relative_error};
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const USUAL: Guarantee = Guarantee { risk: 0.1, confidence: 0.95 };

fn ranked(count: usize, failing: &[usize]) -> Vec<(f64, bool)> {
    (0..count).map(|rank| (rank as f64, failing.contains(&rank))).collect()
}

#[test]
fn the_guarantee_holds_over_repeated_random_splits_and_is_not_idle() {
    const SPLITS: usize = 1000;
    let mut generator = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut uniform = || generator.next_u32() as f64 / 2.0_f64.powi(32);
    // The failure rate among accepted cases is the cube of the threshold over four, so it crosses 10% at 0.737.
    let mut subjects: Vec<_> =
        (0..20_000).map(|_| (uniform(), uniform())).map(|(x, draw)| (x, draw < x.powi(3))).collect();
    for (size, guarantee) in [(120, USUAL), (400, USUAL), (400, Guarantee { risk: 0.1, confidence: 0.8 })] {
        let (mut broken, mut accepted_share) = (0, 0.0);
        for _ in 0..SPLITS {
            for index in 0..size {
                let other = index + (uniform() * (subjects.len() - index) as f64) as usize;
                subjects.swap(index, other);
            }
            let (calibration, test) = subjects.split_at(size);
            let Ok(certificate) = guarantee.certify(calibration) else { continue };
            let accepted = test.iter().filter(|case| case.0 <= certificate.threshold);
            let (count, failures) = (accepted.clone().count() as f64, accepted.filter(|case| case.1).count() as f64);
            broken += usize::from(failures > guarantee.risk * count);
            accepted_share += count / test.len() as f64 / SPLITS as f64;
        }
        let allowed = (1.0 - guarantee.confidence) * SPLITS as f64;
        assert!(broken as f64 <= allowed + 2.0 * allowed.sqrt(), "{broken} of {SPLITS} splits broke {guarantee:?}");
        assert!(accepted_share > 0.737 / 2.0, "only {accepted_share} accepted");
    }
}

#[test]
fn sample_sizes_match_the_binomial_tables() {
    assert_eq!([0.1, 0.05, 0.01].map(|risk| Guarantee { risk, ..USUAL }.cases_needed()), [29, 59, 299]);
    assert!(matches!(USUAL.certify(&ranked(28, &[])), Err(CalibrationError::TooFewSubjects { needed: 29, found: 28 })));
    // One failure takes 46 cases, and two take 61.
    let accepted = |count, failing| USUAL.certify(&ranked(count, failing)).unwrap().accepted;
    assert_eq!([accepted(29, &[]), accepted(50, &[44]), accepted(50, &[45])], [29, 44, 50]);
    assert_eq!([accepted(70, &[45, 59]), accepted(70, &[45, 60])], [59, 70]);
    assert!(matches!(
        USUAL.certify(&ranked(50, &[0])),
        Err(CalibrationError::NotCertified { failures: 1, accepted: 29 })
    ));
}

#[test]
fn equal_scores_are_accepted_or_referred_together() {
    let cases: Vec<_> = (0..60).map(|rank| (f64::from(rank / 30), rank > 50)).collect();
    let certificate = USUAL.certify(&cases).unwrap();
    assert_eq!((certificate.accepted, certificate.threshold < 1.0), (30, true));
}

#[test]
fn a_referral_row_counts_what_lies_above_its_threshold() {
    let cases: Vec<_> = (1..=100).map(|rank| (f64::from(rank), (rank % 2 == 0).then_some(f64::from(rank)))).collect();
    let row = Referral::of(&cases, 0.29).unwrap();
    assert_eq!((row.threshold, row.mean_error, row.worst_error), (71.0, Some(36.0), Some(70.0)));
    assert!((row.referred - 0.29).abs() < 1e-12);
    assert_eq!(Referral::of(&[], 0.1), None);
}

#[test]
fn the_error_leaves_out_the_air() {
    assert_eq!(relative_error(&[9.0, 3.0, 2.5], &[0.0, 4.0, 2.0]), Some(0.75 / 4.0));
    assert_eq!(relative_error(&[1.0, 1.0], &[0.0, 0.0]), None);
}
