//! Loading, a whole slice, and each kind of step within it, for the default model.
#![allow(missing_docs)]

#[path = "../tests/engine/phantom.rs"]
mod phantom;

use std::collections::BTreeSet;

use automap_gate::{Engine, Matrix, Model, Settings};
use criterion::{Criterion, criterion_group, criterion_main};

fn steps(criterion: &mut Criterion) {
    let matrix = Matrix::new(128, 128);
    let load = || Engine::load(&Model::embedded().unwrap(), matrix, &Settings::default()).unwrap();
    let (kspace, mut image) = (phantom::scan(matrix, &phantom::head(matrix, 0), 0.05, 0), vec![0.0; matrix.pixels()]);
    let mut engine = load();
    engine.reconstruct(&kspace, &mut image).unwrap();

    let mut group = criterion.benchmark_group("default at 128x128");
    group.sample_size(10).bench_function("load", |bencher| bencher.iter(load));
    group.bench_function("slice", |bencher| bencher.iter(|| engine.reconstruct(&kspace, &mut image)));
    for step in engine.step_times().map(|(name, _)| name).collect::<BTreeSet<_>>() {
        // A step runs only within a slice. One slice stands for all the iterations that criterion asks for, or a step
        // of microseconds would take hours.
        group.bench_function(step, |bencher| {
            bencher.iter_custom(|iterations| {
                engine.reconstruct(&kspace, &mut image).unwrap();
                let times = engine.step_times().filter(|&(name, _)| name == step);
                times.map(|(_, time)| time.mul_f64(iterations as f64)).sum()
            });
        });
    }
}

criterion_group!(benches, steps);
criterion_main!(benches);
