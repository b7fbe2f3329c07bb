//! The C interface's handling of its arguments. tests/peers runs it from C and Python, and under valgrind.

#![allow(unsafe_code)]

use std::{ffi::CStr, mem::offset_of, ptr};

use automap_gate::{
    Complex32, Engine, Frame, FrameShape, Matrix, Model, Path, Settings,
    ffi::{
        AUTOMAP_PATH_IFFT, AUTOMAP_PATH_NETWORK, AUTOMAP_PATH_NONE, AutomapEngine, AutomapSettings, AutomapStatus,
        AutomapVerdict, automap_close, automap_fit_settings, automap_most_multiply_adds, automap_open,
        automap_reconstruct, automap_reconstruct_frame,
    },
};
use ndarray::Array2;

use crate::support::{assert_close, assert_mentions, dft, noise};

const SHAPE: (usize, usize) = (17, 20);
const PIXELS: usize = SHAPE.0 * SHAPE.1;

struct Handle(*mut AutomapEngine);

impl Handle {
    fn open(path: Option<&CStr>, settings: *const AutomapSettings) -> Result<Self, (AutomapStatus, String)> {
        let (mut engine, mut message, path) = (ptr::null_mut(), [1; 48], path.map_or(ptr::null(), CStr::as_ptr));
        // SAFETY: every pointer is valid or null.
        let status =
            unsafe { automap_open(&mut engine, path, SHAPE.0, SHAPE.1, settings, message.as_mut_ptr().cast(), 48) };
        assert_eq!(status == AutomapStatus::Ok, !engine.is_null());
        let message = CStr::from_bytes_until_nul(&message).unwrap().to_str().unwrap().into();
        if engine.is_null() { Err((status, message)) } else { Ok(Self(engine)) }
    }

    fn run(
        &self,
        kspace: *const Complex32,
        image: *mut f32,
        pixels: usize,
        size: usize,
    ) -> (AutomapStatus, AutomapVerdict) {
        let mut verdict = AutomapVerdict { size, path: 99, variance: -1.0, ..AutomapVerdict::default() };
        // SAFETY: every pointer is valid or null.
        (
            unsafe { automap_reconstruct(self.0, kspace.cast(), PIXELS, image, pixels, ptr::null(), &mut verdict) },
            verdict,
        )
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the engine is open.
        unsafe { automap_close(self.0) }
    }
}

fn settings() -> AutomapSettings {
    AutomapSettings { size: size_of::<AutomapSettings>(), ..AutomapSettings::default() }
}

#[test]
fn a_trajectory_is_checked_at_load_and_a_header_without_one_still_works() {
    let grid = |at: usize| [(at % SHAPE.0) as f32 - 8.0, (at / SHAPE.0) as f32 - 10.0];
    let places: Vec<_> = (0..PIXELS).flat_map(grid).collect();
    let along = AutomapSettings {
        trajectory: places.as_ptr(),
        trajectory_shape: [SHAPE.1, SHAPE.0, 2],
        force: AUTOMAP_PATH_IFFT,
        ..settings()
    };
    let (kspace, mut image) = (noise(SHAPE, 1), Array2::zeros(SHAPE));
    let (wanted, by_column) = (crate::support::plain(&kspace), kspace.t().iter().copied().collect::<Vec<_>>());
    let older = AutomapSettings { size: offset_of!(AutomapSettings, trajectory), ..along };
    for (settings, samples) in [(along, by_column.as_ptr()), (older, kspace.as_ptr())] {
        let handle = Handle::open(None, &settings).unwrap();
        assert_eq!(handle.run(samples, image.as_mut_ptr(), PIXELS, size_of::<AutomapVerdict>()).0, AutomapStatus::Ok);
        assert!((&image - &wanted).iter().all(|difference| difference.abs() < 0.03));
    }
    let broken = vec![f32::NAN; 2 * PIXELS];
    for (settings, cause) in [
        (AutomapSettings { trajectory: broken.as_ptr(), ..along }, "NaN"),
        (AutomapSettings { trajectory: ptr::null(), ..along }, "pointer"),
        (AutomapSettings { trajectory_shape: [usize::MAX, 2, 2], ..along }, "pointer"),
        (AutomapSettings { trajectory_shape: [0; 3], ..along }, "shaped"),
        (
            AutomapSettings { field_map: places.as_ptr(), field_map_pixels: PIXELS, dwell_time_us: 9.0, ..along },
            "field map",
        ),
    ] {
        let (status, message) = Handle::open(None, &settings).err().unwrap();
        assert_eq!(status, AutomapStatus::InvalidArgument);
        assert_mentions(message, &[cause]);
    }
}

#[test]
fn it_gives_the_engines_image_and_scores() {
    let (kspace, mut image, mut wanted) = (noise(SHAPE, 1), vec![0.0; PIXELS], vec![0.0; PIXELS]);
    let handle =
        Handle::open(None, &AutomapSettings { force: AUTOMAP_PATH_NETWORK, threshold: 0.25, ..settings() }).unwrap();
    let (status, verdict) = handle.run(kspace.as_ptr(), image.as_mut_ptr(), PIXELS, size_of::<AutomapVerdict>());
    let settings = Settings { force: Some(Path::Network), ..Settings::default() };
    let mut engine = Engine::load(&Model::embedded().unwrap(), Matrix::new(SHAPE.0, SHAPE.1), &settings).unwrap();
    let scores = engine.reconstruct(kspace.as_slice().unwrap(), &mut wanted).unwrap().scores;
    assert_eq!(
        (status, verdict.path, verdict.reason, image),
        (AutomapStatus::Ok, AUTOMAP_PATH_NETWORK, ptr::null(), wanted)
    );
    assert_eq!([Some(verdict.lipschitz), Some(verdict.variance)], [scores.lipschitz, scores.variance]);
    assert_eq!(verdict.lipschitz_threshold, 0.25);
}

#[test]
fn it_takes_the_other_sign_of_the_exponent() {
    let (kspace, mut image) = (noise(SHAPE, 2), Array2::zeros(SHAPE));
    let handle =
        Handle::open(None, &AutomapSettings { force: AUTOMAP_PATH_IFFT, forward_fft: 1, ..settings() }).unwrap();
    let (_, verdict) = handle.run(kspace.as_ptr(), image.as_mut_ptr(), PIXELS, size_of::<AutomapVerdict>());
    // SAFETY: the reason of a referred slice is static text.
    assert_eq!(unsafe { CStr::from_ptr(verdict.reason) }, c"forced");
    assert_close(&image, &dft(&kspace, &[0, 1], -1.0).mapv(|pixel| pixel.norm()));
}

#[test]
fn structs_from_older_and_newer_headers_work() {
    #[repr(C)]
    struct Newer(AutomapSettings, u64);
    let newer = |field| Newer(AutomapSettings { size: size_of::<Newer>(), ..settings() }, field);
    assert!(Handle::open(None, ptr::from_ref(&newer(0)).cast()).is_ok());
    assert!(Handle::open(None, ptr::from_ref(&newer(1)).cast()).is_err());

    let older = AutomapSettings { size: offset_of!(AutomapSettings, probes), probes: 999, ..settings() };
    let (handle, size) = (Handle::open(None, &older).unwrap(), offset_of!(AutomapVerdict, variance));
    let (_, verdict) = handle.run(noise(SHAPE, 3).as_ptr(), [0.0; PIXELS].as_mut_ptr(), PIXELS, size);
    assert!(verdict.lipschitz > 0.0 && verdict.variance == -1.0, "{verdict:?}");
}

#[test]
fn bad_arguments_are_statuses() {
    for (path, settings, status, word) in [
        (None, AutomapSettings { size: 0, ..settings() }, AutomapStatus::InvalidArgument, "size"),
        (None, AutomapSettings { probes: 17, ..settings() }, AutomapStatus::InvalidArgument, "probes"),
        (None, AutomapSettings { force: 3, ..settings() }, AutomapStatus::InvalidArgument, "force"),
        (
            None,
            AutomapSettings { instruction_set: c"mmx".as_ptr(), ..settings() },
            AutomapStatus::InvalidArgument,
            "avx2",
        ),
        (None, AutomapSettings { memory_budget: 100, ..settings() }, AutomapStatus::MemoryBudget, "bytes"),
        (Some(c"absent.onnx"), settings(), AutomapStatus::Model, "absent.onnx"),
    ] {
        let (found, message) = Handle::open(path, &settings).err().unwrap();
        assert_eq!(found, status);
        assert_mentions(message, &[word]);
    }

    let (handle, mut kspace, mut image) = (Handle::open(None, ptr::null()).unwrap(), noise(SHAPE, 4), [0.0; PIXELS]);
    kspace[[3, 3]].re = f32::NAN;
    let (kspace, image) = (kspace.as_mut_ptr(), image.as_mut_ptr());
    for (kspace, image, pixels, wanted) in [
        (kspace, image, PIXELS, AutomapStatus::NotFinite),
        (kspace, image, PIXELS - 1, AutomapStatus::BufferSize),
        (ptr::null_mut(), image, PIXELS, AutomapStatus::InvalidArgument),
        (kspace, kspace.cast::<f32>().wrapping_add(PIXELS), PIXELS, AutomapStatus::InvalidArgument),
    ] {
        let (status, verdict) = handle.run(kspace, image, pixels, size_of::<AutomapVerdict>());
        assert_eq!((status, verdict.path), (wanted, AUTOMAP_PATH_NONE));
    }
}

#[test]
fn a_failed_call_never_leaves_the_last_path_in_place() {
    let (handle, kspace, mut image) = (Handle::open(None, ptr::null()).unwrap(), noise(SHAPE, 5), [0.0; PIXELS]);
    for size in [0, 3, size_of::<usize>(), 1 << 20] {
        let (status, verdict) = handle.run(kspace.as_ptr(), image.as_mut_ptr(), PIXELS, size);
        assert_eq!((status, verdict.path), (AutomapStatus::InvalidArgument, AUTOMAP_PATH_NONE));
    }
}

#[test]
fn a_shortened_frame_gives_the_engines_images_and_verdicts() {
    const PLANES: usize = 6;
    let mut kspace = noise((PLANES, SHAPE.0, SHAPE.1), 6).into_raw_vec_and_offset().0;
    kspace[5 * PIXELS..].fill(Complex32::ZERO);
    let mut theirs = AutomapSettings { planes: PLANES as u32, force: AUTOMAP_PATH_NETWORK, ..settings() };
    // SAFETY: every pointer is valid.
    let status = unsafe { automap_fit_settings(&mut theirs, SHAPE.0, SHAPE.1, kspace.as_ptr().cast(), kspace.len()) };
    assert_eq!((status, theirs.shortened), (AutomapStatus::Ok, [1, 0, 0]));

    let (handle, mut images, mut verdicts) =
        (Handle::open(None, &theirs).unwrap(), vec![0.0; kspace.len()], [AutomapVerdict::default(); PLANES]);
    let mut run = |planes: usize| {
        let (samples, size) = (kspace.len(), size_of::<AutomapVerdict>());
        // SAFETY: every pointer is valid or null.
        unsafe {
            automap_reconstruct_frame(
                handle.0,
                kspace.as_ptr().cast(),
                samples,
                images.as_mut_ptr(),
                samples,
                ptr::null(),
                verdicts.as_mut_ptr(),
                size,
                planes,
            )
        }
    };
    assert_eq!([run(PLANES - 1), run(PLANES)], [AutomapStatus::BufferSize, AutomapStatus::Ok]);

    let (shape, mut wanted) =
        (FrameShape::new(PLANES, 1, Matrix::new(SHAPE.0, SHAPE.1)).fitted_to(&kspace), images.clone());
    let settings = Settings { force: Some(Path::Network), ..Settings::default() };
    let mut engine = Engine::load_for_frames(&Model::embedded().unwrap(), &shape, &settings).unwrap();
    for (theirs, ours) in
        verdicts.iter().zip(engine.reconstruct_frame(&Frame::new(&kspace), &mut wanted, None).unwrap())
    {
        assert_eq!(
            (Some(theirs.predicted_error), theirs.unfamiliar != 0),
            (ours.scores.predicted_error, ours.unfamiliar)
        );
        assert_eq!((theirs.measured_share, theirs.coils), (ours.measured_share.into(), 1));
    }
    assert_eq!(images, wanted);
}

#[test]
fn the_most_work_is_that_of_the_rust_engine() {
    let handle = Handle::open(None, &settings()).unwrap();
    let engine = Engine::load(&Model::embedded().unwrap(), Matrix::new(SHAPE.0, SHAPE.1), &Settings::default());
    // SAFETY: the engine is open or null.
    let found = [handle.0, ptr::null_mut()].map(|engine| unsafe { automap_most_multiply_adds(engine) });
    assert_eq!(found, [engine.unwrap().most_multiply_adds(), 0]);
}
