//! The engine's use of the heap. The counter covers the whole process, so this binary holds one test.

#[path = "engine/masked.rs"]
mod masked;
#[path = "engine/phantom.rs"]
mod phantom;
#[path = "engine/volume.rs"]
mod volume;

use std::{alloc::System, collections::HashSet, hint::black_box};

use automap_gate::{
    Complex32, Engine, Extras, FieldMap, Frame, FrameShape, LoadError, Matrix, Model, Path, Settings, SliceOptions,
    Trajectory,
};
use cap::Cap;
use ndarray::{ArrayView2, ArrayViewMut2};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, Stats, StatsAlloc};

#[global_allocator]
static ALLOCATOR: Cap<&StatsAlloc<System>> = Cap::new(&INSTRUMENTED_SYSTEM, usize::MAX);

const SLICES: usize = 280;

fn counted<R>(work: impl FnOnce() -> R) -> (R, Stats) {
    let region = Region::new(&INSTRUMENTED_SYSTEM);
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
            reserved_bytes_are_true_and_budgeted(model, &FrameShape::new(1, 1, Matrix::new(rows, columns)), &settings);
        }
        for (model, shape, kspace) in frames([&default, &dense]) {
            let hertz: Vec<_> = (0..shape.pixels()).map(|pixel| (pixel % 700) as f32).collect();
            frames_do_not_allocate(model, &shape, None, &kspace, &settings);
            if shape.trajectory.is_none() {
                frames_do_not_allocate(model, &shape, Some(&FieldMap::new(&hertz, 50.0)), &kspace, &settings);
            }
            reserved_bytes_are_true_and_budgeted(model, &shape, &settings);
        }
    }
    slices_do_not_allocate(&dense, Matrix::new(59, 14), &Settings::default());
    slices_do_not_allocate(&masked::model(), masked::MATRIX, &Settings::default());
    reserved_bytes_are_true_and_budgeted(
        &masked::model(),
        &FrameShape::new(1, 1, masked::MATRIX),
        &Settings::default(),
    );

    // Firmware budgets for these.
    let released = Model::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/default.onnx")).unwrap();
    let [slice, volume] = [1, 20].map(|planes| FrameShape::new(planes, 1, Matrix::new(128, 128)));
    let mut shortened = volume.clone();
    shortened.shortened[0] = true;
    for (model, shape, megabytes) in
        [(&default, &slice, 6.8), (&released, &slice, 8.5), (&default, &volume, 24.0), (&default, &shortened, 40.0)]
    {
        let reserved = Engine::load_for_frames(model, shape, &Settings::default()).unwrap().reserved_bytes();
        assert!(reserved as f64 <= megabytes * 1e6, "{reserved} bytes for {shape:?}");
    }
    for shape in [&slice, &volume] {
        let hertz = vec![100.0; shape.pixels()];
        let [even, bent] = [None, Some(&FieldMap::new(&hertz, 50.0))].map(|map| {
            let (engine, stats) = counted(|| Engine::load_with_field_map(&default, shape, &Settings::default(), map));
            [engine.unwrap().reserved_bytes() as f64, kept_bytes(stats)]
        });
        let map_and_image = 2.0 * size_of_val(&hertz[..]) as f64;
        assert!((0..2).all(|count| bent[count] - even[count] <= map_and_image), "{bent:?} against {even:?}");
    }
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
            black_box(engine.step_times().count());
        }
    });
    assert_eq!(stats, Stats::default(), "{matrix} on {} threads", settings.threads);
    paths
}

/// A volume, one with coils and an antenna, a shortened one, and one that is padded, oversampled and interpolated. Then
/// the coils with regular gaps, and along a trajectory.
fn frames([default, dense]: [&Model; 2]) -> Vec<(&Model, FrameShape, Vec<Complex32>)> {
    let (matrix, planes) = (Matrix::new(32, 32), 6);
    let (whole, shape) =
        (volume::scan(matrix, &volume::head(planes, matrix), 0.08), FrameShape::new(planes, 1, matrix));
    let kept = |is_kept: fn(usize) -> bool| {
        Vec::from_iter(whole.iter().enumerate().map(|(at, sample)| sample * f32::from(is_kept(at))))
    };
    let mut noise = phantom::noise(9).map(|sample| sample * 0.08);
    let mut channel = |plane: &[Complex32], gain: f32| {
        Vec::from_iter(plane.iter().zip(&mut noise).map(|(sample, noise)| sample * gain + noise))
    };
    let channels: Vec<_> = whole
        .chunks(matrix.pixels())
        .flat_map(|plane| [1.0, -0.6, 0.0].map(|gain| channel(plane, gain)).concat())
        .collect();
    let mut resampled = shape.clone();
    (resampled.kept[2], resampled.delivered) = (20, [planes, 50, 20]);
    let with_gaps = channels
        .iter()
        .enumerate()
        .map(|(at, sample)| sample * f32::from(at / 32 % 2 == 0 || (11..22).contains(&(at / 32 % 32))));
    let places = Vec::from_iter((0..1024).flat_map(|at| [(at / 32) as f32 - 15.7, (at % 32) as f32 - 15.9]));
    let off_grid = FrameShape::along(Trajectory::new(&places, [32, 32, 2], [1, 32, 32]).unwrap(), 3);
    let frames = [
        (default, FrameShape::new(planes, 3, matrix), with_gaps.collect()),
        (default, off_grid, channels[9 * 1024..][..3 * 1024].to_vec()),
        (default, shape.clone(), whole.clone()),
        (dense, shape.clone(), whole.clone()),
        (default, FrameShape::new(planes, 3, matrix), channels),
        (default, shape, kept(|at| at / 1024 < 5)),
        (default, resampled, kept(|at| (5..27).contains(&(at / 32 % 32)))),
    ];
    frames.into_iter().map(|(model, shape, kspace)| (model, shape.fitted_to(&kspace), kspace)).collect()
}

fn frames_do_not_allocate(
    model: &Model,
    shape: &FrameShape,
    field: Option<&FieldMap<'_>>,
    kspace: &[Complex32],
    settings: &Settings,
) {
    let mut engine = Engine::load_with_field_map(model, shape, settings, field).unwrap();
    let [mut images, mut map] = [(); 2].map(|()| vec![0.0; shape.pixels()]);
    let (mut plain, mut complex) = (images.clone(), vec![Complex32::ZERO; shape.pixels()]);
    let mask = vec![true; shape.samples() / shape.channels];
    // In a padded frame, this one has samples outside the block.
    let spilled: Vec<_> = kspace.iter().zip(phantom::noise(5)).map(|(sample, noise)| sample + noise * 0.08).collect();
    let noise: Vec<_> =
        phantom::noise(4).take(100 * shape.channels * shape.encoded[2]).map(|sample| sample * 0.08).collect();
    let ((), stats) = counted(|| {
        field.into_iter().for_each(|map| engine.set_field_map(map).unwrap());
        for path in [Path::Network, Path::Ifft] {
            let mut frame = Frame::new(kspace);
            (frame.noise, frame.force) = (&noise, Some(path));
            assert_eq!(engine.reconstruct_frame(&frame, &mut images, Some(&mut map)).unwrap()[0].path, path);
        }
        let (mut frame, mut extras) = (Frame::new(&spilled), Extras::default());
        (frame.mask, extras.complex, extras.plain) = (Some(&mask[..]), Some(&mut complex[..]), Some(&mut plain[..]));
        engine.reconstruct_frame_with(&frame, &mut images, extras).unwrap();
    });
    assert_eq!(stats, Stats::default(), "{shape:?} on {} threads", settings.threads);
}

fn reserved_bytes_are_true_and_budgeted(model: &Model, shape: &FrameShape, settings: &Settings) {
    let load = |budget| {
        counted(|| Engine::load_for_frames(model, shape, &Settings { memory_budget: budget, ..settings.clone() }))
    };
    let (engine, stats) = load(None);
    let reserved = engine.unwrap().reserved_bytes();
    assert!(
        (reserved as f64 / kept_bytes(stats) - 1.0).abs() <= 0.03,
        "{shape:?}: {reserved} against {}",
        kept_bytes(stats)
    );

    let Err(LoadError::Budget { needed: budget, .. }) = load(Some(1)).0 else { panic!("one byte was enough") };
    // The budget also counts the model, which is open already.
    let peak = reserved + (4 << 20);
    assert!((peak + 1..peak + (5 << 20)).contains(&budget), "{shape:?}: {budget} to keep {reserved}");
    ALLOCATOR.set_limit(ALLOCATOR.allocated() + peak + (settings.threads - 1) * (3 << 20)).unwrap();
    let within_budget = load(Some(budget)).0.map(drop);
    ALLOCATOR.set_limit(usize::MAX).unwrap();
    within_budget.unwrap();
    let (refusal, spent) = load(Some(budget - 1));
    assert!(matches!(refusal, Err(LoadError::Budget { needed, .. }) if needed == budget));
    // Reading the graph to size it is common to both loads; everything that the engine keeps must come after.
    let spared = stats.bytes_allocated.saturating_sub(spent.bytes_allocated);
    assert!(spared as f64 >= 0.97 * reserved as f64, "{shape:?}: refusing {reserved} bytes spared {spared}");
}
