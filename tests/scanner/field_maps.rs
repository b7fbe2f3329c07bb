//! Straightening through the engine, the C interface and the stream. tests/peers has the files and the fit.

#![allow(unsafe_code)]

use std::{f32::consts::TAU, mem::offset_of, ptr};

use automap_gate::{
    Complex32, Engine, FieldMap, FieldMapError, Flag, Frame, FrameShape, LoadError, Matrix, Model, Path, ReadoutAxis,
    Settings, Verdict,
    ffi::{
        AUTOMAP_PATH_IFFT, AutomapSettings, AutomapStatus, AutomapVerdict, automap_close, automap_fit_settings,
        automap_open, automap_reconstruct, automap_set_field_map,
    },
    formats::{Field, mrd},
    scan::{Framing, Reconstructor, ScanSettings, Volume},
};
use ndarray::{Array2, Array3, ArrayRef2, Axis, stack};

use crate::support::{Replies, assert_mentions, dft, forcing, header, limit, lines, noise, slice_of_object};

const DWELL_US: f32 = 40.0;

fn load(shape: &FrameShape, map: &FieldMap<'_>) -> Result<Engine, LoadError> {
    let settings = Settings { force: Some(Path::Ifft), ..Settings::default() };
    Engine::load_with_field_map(&Model::embedded().unwrap(), shape, &settings, Some(map))
}

fn run(engine: &mut Engine, kspace: &Array2<Complex32>) -> (Array2<f32>, Verdict) {
    let mut image = Array2::zeros((engine.shape().delivered[1], engine.shape().delivered[2]));
    let (frame, pixels) = (Frame::new(kspace.as_slice().unwrap()), image.as_slice_mut().unwrap());
    let verdict = engine.reconstruct_frame(&frame, pixels, None).unwrap()[0];
    (image, verdict)
}

/// A field that moves each row by its own amount, and stretches it by this factor.
fn field(rows: usize, columns: usize, stretch: f32) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(row, column)| {
        let pixels = 0.13 * row as f32 - 1.073 + (stretch - 1.0) * (column as f32 - (columns / 2) as f32);
        pixels / (1e-6 * DWELL_US * columns as f32)
    })
}

/// Each pixel as the sum over its row's samples, with the phase that its own field gives them taken out.
fn by_definition(kspace: &Array2<Complex32>, hertz: &Array2<f32>, stretch: f32) -> Array2<f32> {
    let (lines, columns) = (dft(kspace, &[0], 1.0), kspace.ncols());
    let centred = |index: usize| index as f32 - (columns / 2) as f32;
    Array2::from_shape_fn(kspace.dim(), |(row, column)| {
        let turns = centred(column) / columns as f32 + 1e-6 * DWELL_US * hertz[[row, column]];
        let terms = (0..columns).map(|at| lines[[row, at]] * Complex32::cis(TAU * turns * centred(at)));
        let is_measured = (centred(0) - 1.0..centred(columns)).contains(&(turns * columns as f32));
        f32::from(is_measured) * stretch * terms.sum::<Complex32>().norm() / (columns as f32).sqrt()
    })
}

#[track_caller]
fn assert_near(found: &ArrayRef2<f32>, wanted: &ArrayRef2<f32>) {
    assert!((found - wanted).iter().all(|error| error.abs() < 1e-3), "{found:?}\n{wanted:?}");
}

#[test]
fn the_image_is_the_sum_over_the_samples_on_any_size_and_either_axis() {
    for (seed, (rows, columns, stretch)) in (0..).zip([(17, 20, 1.0), (20, 31, 0.7), (5, 16, 1.3), (3, 2, 1.0)]) {
        let (kspace, hertz) = (noise((rows, columns), seed), field(rows, columns, stretch));
        let (wanted, shape) =
            (by_definition(&kspace, &hertz, stretch), FrameShape::new(1, 1, Matrix::new(rows, columns)));
        let (image, verdict) =
            run(&mut load(&shape, &FieldMap::new(hertz.as_slice().unwrap(), DWELL_US)).unwrap(), &kspace);
        assert_near(&image, &wanted);
        assert!(verdict.straightened);

        let hertz: Vec<_> = hertz.t().iter().copied().collect();
        let (mut map, shape) = (FieldMap::new(&hertz, DWELL_US), FrameShape::new(1, 1, Matrix::new(columns, rows)));
        map.readout = ReadoutAxis::Row;
        assert_near(
            &run(&mut load(&shape, &map).unwrap(), &kspace.t().as_standard_layout().into_owned()).0,
            &wanted.t(),
        );
    }
}

#[test]
fn samples_outside_the_measured_block_are_straightened_too() {
    let (kspace, hertz, mut shape) =
        (noise((20, 24), 5), field(20, 24, 0.9), FrameShape::new(1, 1, Matrix::new(20, 24)));
    shape.measured[2] = 3..21;
    let mut engine = load(&shape, &FieldMap::new(hertz.as_slice().unwrap(), DWELL_US)).unwrap();
    assert_near(&run(&mut engine, &kspace).0, &by_definition(&kspace, &hertz, 0.9));
    let (image, verdict) = run(&mut engine, &Array2::zeros((20, 24)));
    assert!(image.sum() == 0.0 && verdict.flags.is_empty());
}

#[test]
fn a_fold_is_flagged_in_the_anatomy_and_not_in_the_air() {
    let (kspace, shape) = (slice_of_object(32, 64, 0.03, 1), FrameShape::new(1, 1, Matrix::new(32, 64)));
    for (first, is_flagged) in [(30, true), (62, false)] {
        let hertz = Array2::from_shape_fn((32, 64), |(_, column)| if column < first { 10.0 } else { -2000.0 });
        let verdict = run(&mut load(&shape, &FieldMap::new(hertz.as_slice().unwrap(), DWELL_US)).unwrap(), &kspace).1;
        assert_eq!(verdict.flags.contains(Flag::Folded), is_flagged);
    }
}

#[test]
fn a_map_that_does_not_fit_is_refused_and_leaves_the_earlier_one() {
    let mut shape = FrameShape::new(1, 1, Matrix::new(16, 64));
    (shape.kept[2], shape.delivered[2]) = (32, 32);
    let (near, far, mut holed) = ([100.0; 512], [4000.0; 512], [0.0; 512]);
    holed[7] = f32::NAN;
    let (mut engine, kspace) = (load(&shape, &FieldMap::new(&near, DWELL_US)).unwrap(), noise((16, 64), 2));
    let before = run(&mut engine, &kspace).0;
    for (map, error) in [
        (FieldMap::new(&near[1..], DWELL_US), FieldMapError::Size { expected: 512, found: 511 }),
        (FieldMap::new(&holed, DWELL_US), FieldMapError::NotFinite(7)),
        (FieldMap::new(&near, 0.0), FieldMapError::DwellTime),
    ] {
        assert!(matches!(load(&shape, &map), Err(LoadError::FieldMap(found)) if found == error));
        assert_eq!(engine.set_field_map(&map), Err(error));
    }
    assert_eq!(engine.set_field_map(&FieldMap::new(&far, DWELL_US)), Err(FieldMapError::Reach));
    assert_eq!(run(&mut engine, &kspace).0, before);
}

#[test]
fn c_takes_a_map_at_load_and_another_later() {
    let (kspace, first, second) = (noise((17, 20), 3), field(17, 20, 0.8), field(17, 20, 1.2));
    let settings = AutomapSettings {
        size: size_of::<AutomapSettings>(),
        force: AUTOMAP_PATH_IFFT,
        field_map: first.as_ptr(),
        field_map_pixels: first.len(),
        dwell_time_us: DWELL_US,
        ..AutomapSettings::default()
    };
    let (mut engine, mut image) = (ptr::null_mut(), Array2::zeros((17, 20)));
    let mut verdict = AutomapVerdict { size: size_of::<AutomapVerdict>(), ..AutomapVerdict::default() };
    // SAFETY: every pointer is valid or null, and the engine is open until the last call.
    unsafe {
        let mut open = |settings| automap_open(&mut engine, ptr::null(), 17, 20, &settings, ptr::null_mut(), 0);
        assert_eq!(open(AutomapSettings { field_map: ptr::null(), ..settings }), AutomapStatus::InvalidArgument);
        assert_eq!(open(AutomapSettings { dwell_time_us: 0.0, ..settings }), AutomapStatus::InvalidArgument);
        assert_eq!(open(settings), AutomapStatus::Ok);
        for (hertz, stretch) in [(&first, 0.8), (&second, 1.2)] {
            automap_reconstruct(
                engine,
                kspace.as_ptr().cast(),
                340,
                image.as_mut_ptr(),
                340,
                ptr::null(),
                &mut verdict,
            );
            assert_near(&image, &by_definition(&kspace, hertz, stretch));
            assert_eq!(automap_set_field_map(engine, second.as_ptr(), 340, DWELL_US), AutomapStatus::Ok);
        }
        assert_eq!(automap_set_field_map(engine, first.as_ptr(), 339, DWELL_US), AutomapStatus::InvalidArgument);
        automap_close(engine);

        let mut older = AutomapSettings { size: offset_of!(AutomapSettings, field_map), ..settings };
        assert_eq!(automap_fit_settings(&mut older, 17, 20, kspace.as_ptr().cast(), 340), AutomapStatus::Ok);
        assert_eq!((older.measured, older.field_map), ([1, 17, 20], first.as_ptr()));
    }
    assert_eq!(verdict.straightened, 1);
}

#[test]
fn each_slice_of_a_stream_gets_its_own_map_unless_their_order_is_in_doubt() {
    let (kspace, stretches) = (noise((17, 20), 4), [0.8, 1.0, 1.2]);
    let [first, second, third] = stretches.map(|stretch| field(17, 20, stretch));
    let maps: Array3<_> = stack![Axis(0), first, second, third];
    let play = |heights: [f32; 3], dwell_us: f32| {
        let slice = |slice: u16| {
            lines(&kspace, |header| {
                (header.slice, header.sample_time_us) = (slice, dwell_us);
                (header.position, header.slice_dir) = ([0.0, 0.0, heights[usize::from(slice)]], [0.0, 0.0, 1.0]);
            })
        };
        let start = header([20, 17, 1], &limit("slice", 0, 2, 0));
        let mut script = [start].into_iter().chain((0..3).flat_map(slice)).chain([mrd::Message::Close]);
        let (mut options, mut replies) = (mrd::ServeOptions::default(), Vec::new());
        options.field = Some(Field::from_array(maps.clone().into_dyn()).unwrap());
        let send = |reply| {
            replies.push(reply);
            Ok(())
        };
        let _ = mrd::serve(&forcing(Some(Path::Ifft), ScanSettings::default()), &options, || Ok(script.next()), send);
        Replies::new(replies)
    };
    let replies = play([0.0, 5.0, 10.0], DWELL_US);
    for (slice, hertz) in maps.outer_iter().enumerate() {
        assert_near(&replies.pixels(slice), &by_definition(&kspace, &hertz.to_owned(), stretches[slice]));
    }
    assert_mentions(&play([0.0, 10.0, 5.0], DWELL_US).texts[0], &["ERROR", "rise with their position"]);
    assert_mentions(&play([0.0, 5.0, 10.0], 0.0).texts[0], &["ERROR", "--dwell-time"]);
}

#[test]
fn a_kept_engine_follows_each_change_of_the_map_or_the_dwell_time() {
    let settings = Settings { force: Some(Path::Ifft), ..Settings::default() };
    let reconstructor = Reconstructor::new(Model::embedded().unwrap(), settings, ScanSettings::default());
    let (kspace, hertz): (Array2<Complex32>, _) = (noise((16, 20), 1), field(16, 20, 1.0));
    for (gain, dwell) in [(1.0, 1.0), (1.0, 1.0), (1.0, 2.0), (0.5, 2.0)] {
        let mut volume =
            Volume::new(kspace.clone().insert_axis(Axis(0)).insert_axis(Axis(0)), Framing::whole([1, 16, 20]));
        volume.field_hertz = Some(hertz.iter().map(|hertz| gain * hertz).collect());
        volume.dwell_time_us = Some(dwell * DWELL_US);
        let slice = reconstructor.slices(volume).unwrap().next().unwrap().unwrap();
        assert_near(&slice.image, &by_definition(&kspace, &(&hertz * gain * dwell), 1.0));
    }
}
