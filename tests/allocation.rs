//! The engine's use of the heap. The counter covers the whole process, so this binary holds one test.

#[path = "engine/masked.rs"]
mod masked;
#[path = "engine/phantom.rs"]
mod phantom;

use std::{alloc::System, collections::HashSet, hint::black_box};

use automap_gate::{Complex32, Engine, LoadError, Matrix, Model, Path, Settings, SliceOptions};
use ndarray::{ArrayView2, ArrayViewMut2};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, Stats, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const SLICES: usize = 280;

fn counted<R>(work: impl FnOnce() -> R) -> (R, Stats) {
    let region = Region::new(ALLOCATOR);
    let result = work();
    (result, region.change())
}

fn kept_bytes(stats: Stats) -> f64 {
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

#[test]
fn everything_is_reserved_at_load() {
    let open = |name: &str| Model::open(format!("{}/models/{name}.onnx", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let (default, dense) = (open("default"), open("automap-32"));
    assert_eq!(counted(|| black_box(Box::new(1_u8))).1.allocations, 1, "the counter must notice an allocation");

    for threads in [1, 2] {
        let settings = Settings { threads, ..Settings::default() };
        for (model, matrix) in [(&default, Matrix::new(27, 32)), (&dense, Matrix::new(32, 32))] {
            assert_eq!(slices_do_not_allocate(model, matrix, &settings).len(), 3, "both paths and errors must be seen");
        }
        for (model, rows, columns) in [(&default, 16, 16), (&default, 127, 196), (&dense, 32, 32), (&dense, 300, 59)] {
            reserved_bytes_are_true_and_budgeted(model, Matrix::new(rows, columns), &settings);
        }
    }
    slices_do_not_allocate(&dense, Matrix::new(59, 14), &Settings::default());
    slices_do_not_allocate(&masked::model(), masked::MATRIX, &Settings::default());
    reserved_bytes_are_true_and_budgeted(&masked::model(), masked::MATRIX, &Settings::default());
}

/// Returns the paths taken, with `None` for errors.
fn slices_do_not_allocate(model: &Model, matrix: Matrix, settings: &Settings) -> HashSet<Option<Path>> {
    let (pixels, shape) = (matrix.pixels(), (matrix.rows, matrix.columns));
    let head = |noise_sd| phantom::scan(matrix, &phantom::head(matrix, 0), noise_sd, 0);
    let constant = |value: f32| vec![Complex32::from(value); pixels];
    let slices = [head(0.1), head(0.0), constant(0.0), constant(f32::NAN), constant(f32::MAX), head(0.3), Vec::new()];
    let (mut image, mut map, mut paths) = (vec![0.0; pixels], vec![0.0; pixels], HashSet::with_capacity(8));
    let mut engine = Engine::load(model, matrix, settings).unwrap();

    let ((), stats) = counted(|| {
        for (index, kspace) in slices.iter().cycle().take(SLICES).enumerate() {
            let outcome = match (index % 3, ArrayView2::from_shape(shape, kspace)) {
                (0, _) => {
                    let options =
                        SliceOptions { noise_sd: Some(0.1), force: Some(Path::Network), uncertainty: Some(&mut map) };
                    engine.reconstruct_with(kspace, &mut image, options)
                }
                (1, Ok(view)) => engine.reconstruct_view(view, ArrayViewMut2::from_shape(shape, &mut image).unwrap()),
                _ => engine.reconstruct(kspace, &mut image),
            };
            paths.insert(outcome.ok().map(|verdict| verdict.path));
            black_box((engine.stage_times().count(), engine.last_images()));
        }
    });
    assert_eq!(stats, Stats::default(), "{matrix} on {} threads", settings.threads);
    paths
}

fn reserved_bytes_are_true_and_budgeted(model: &Model, matrix: Matrix, settings: &Settings) {
    let load =
        |budget| counted(|| Engine::load(model, matrix, &Settings { memory_budget: budget, ..settings.clone() }));
    let (engine, stats) = load(None);
    let reserved = engine.unwrap().reserved_bytes();
    assert!(
        (reserved as f64 / kept_bytes(stats) - 1.0).abs() <= 0.03,
        "{matrix}: {reserved} against {}",
        kept_bytes(stats)
    );

    assert!(load(Some(reserved)).0.is_ok());
    let (refusal, spent) = load(Some(reserved - 1));
    assert!(matches!(refusal, Err(LoadError::Budget { needed, .. }) if needed == reserved));
    // Reading the graph to size it is common to both loads; everything that the engine keeps must come after.
    let spared = stats.bytes_allocated.saturating_sub(spent.bytes_allocated);
    assert!(spared as f64 >= 0.97 * reserved as f64, "{matrix}: refusing {reserved} bytes spared {spared}");
}
