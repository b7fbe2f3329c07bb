//! Every kernel that this processor runs, against plain loops, with a guard page at one end of every buffer.

mod guard_pages;
mod layers;
mod products;
mod threads;
mod trial;
mod winograd;

use std::io::{Write, stderr};

use automap_gate::{InstructionSet, kernels::Kernels};
use rand_distr::{Distribution, Uniform};
use rand_xoshiro::{Xoshiro256PlusPlus, rand_core::SeedableRng};

/// Runs `test` for each instruction set twice: with buffers that start at a guard page, and that end at one.
fn for_each_set(mut test: impl FnMut(Kernels)) {
    for kernels in Kernels::all() {
        guard_pages::at_both_ends(|| test(kernels));
    }
}

fn random(seed: u64, low: i32, high: i32, count: usize) -> Vec<i32> {
    Uniform::new_inclusive(low, high)
        .unwrap()
        .sample_iter(Xoshiro256PlusPlus::seed_from_u64(seed))
        .take(count)
        .collect()
}

#[test]
fn the_processors_own_sets_are_found() {
    #[cfg(target_arch = "x86_64")]
    let (set, present) = (InstructionSet::Avx2, is_x86_feature_detected!("avx2"));
    #[cfg(target_arch = "aarch64")]
    let (set, present) = (InstructionSet::NeonDot, std::arch::is_aarch64_feature_detected!("dotprod"));
    assert_eq!(InstructionSet::available().any(|found| found == set), present);

    // The test harness hides what `eprintln!` writes in a test that passes.
    use InstructionSet::{Avx2, Avx512Vnni, AvxVnni, Neon, NeonDot};
    for set in [Avx2, AvxVnni, Avx512Vnni, Neon, NeonDot].into_iter().filter(|&set| Kernels::new(set).is_none()) {
        writeln!(stderr(), "SKIPPED: the {set} kernels, which this processor cannot run").unwrap();
    }
}

#[test]
#[cfg(feature = "embedded-model")]
fn a_whole_slice_stays_between_the_guard_pages() {
    use automap_gate::{Complex32, Engine, Matrix, Model, Settings};
    let matrix = Matrix::new(19, 17);
    let parts = random(1, -100, 100, 2 * matrix.pixels());
    let kspace: Vec<_> = parts.chunks(2).map(|parts| Complex32::new(parts[0] as f32, parts[1] as f32)).collect();
    guard_pages::at_both_ends(|| {
        let settings = Settings { threads: 2, ..Settings::default() };
        let mut engine = Engine::load(&Model::embedded().unwrap(), matrix, &settings).unwrap();
        let verdict = engine.reconstruct(&kspace.clone(), &mut vec![0.0; matrix.pixels()]).unwrap();
        assert!(verdict.scores.lipschitz.unwrap() > 0.0);
    });
}
