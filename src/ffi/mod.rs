//! The C interface, from which `include/automap_gate.h` is generated. Rust callers use [`Engine`] itself.

#![allow(unsafe_code)]

mod frames;
mod types;

use std::{
    ffi::{CStr, CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
};

pub use frames::{automap_fit_settings, automap_reconstruct, automap_reconstruct_frame};
pub use types::{
    AUTOMAP_FLAG_CLIPPED, AUTOMAP_FLAG_DEAD_PART, AUTOMAP_FLAG_FOLDED, AUTOMAP_FLAG_INTERFERENCE,
    AUTOMAP_FLAG_LOST_LINES, AUTOMAP_FLAG_MOTION, AUTOMAP_FLAG_NOISE_MISMATCH, AUTOMAP_FLAG_OFFSET,
    AUTOMAP_FLAG_OVERHEARD, AUTOMAP_FLAG_SPIKE, AUTOMAP_FLAG_UNLIKE_REPEATS, AUTOMAP_PATH_IFFT, AUTOMAP_PATH_NETWORK,
    AUTOMAP_PATH_NONE, AUTOMAP_READOUT_COLUMN, AUTOMAP_READOUT_ROW, AUTOMAP_READOUT_UNKNOWN, AutomapSettings,
    AutomapSliceOptions, AutomapStatus, AutomapVerdict,
};
use types::{STATUS_MESSAGES, forced_path, readout_axis};

use crate::{
    Engine, FieldMap, FrameShape, LoadError, Matrix, Model, ReadoutAxis, Settings, Trajectory, TrajectoryError,
    scan::limits::MAX_PLACES,
};

/// No struct will grow past this, so a larger `size` was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// A model loaded for one shape of frame, with all its memory. One thread at a time may use it.
pub struct AutomapEngine {
    engine: Engine,
    model_hash: CString,
    forward_fft: bool,
    field_map_readout: ReadoutAxis,
}

/// Why an engine did not open.
struct Refusal(AutomapStatus, String);

impl From<LoadError> for Refusal {
    fn from(error: LoadError) -> Self {
        Self((&error).into(), error.to_string())
    }
}

fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal(AutomapStatus::InvalidArgument, cause.into())
}

/// The library's version, as static text such as "0.3.0".
#[unsafe(no_mangle)]
pub extern "C" fn automap_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// What an `AutomapStatus` means, as static text.
#[unsafe(no_mangle)]
pub extern "C" fn automap_status_message(status: u32) -> *const c_char {
    STATUS_MESSAGES.get(status as usize).unwrap_or(&c"not a status of this library").as_ptr()
}

/// Loads the model at the UTF-8 `path`, or the built-in one if that is null, for k-space of this size.
///
/// `settings` may be null, for fully sampled slices of one channel. On failure `*engine` is null, and `message`, unless null, receives the cause.
///
/// # Safety
/// Each pointer that is not null must be valid: texts end in NUL, and `message` holds `message_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_open(
    engine: *mut *mut AutomapEngine,
    path: *const c_char,
    rows: usize,
    columns: usize,
    settings: *const AutomapSettings,
    message: *mut c_char,
    message_size: usize,
) -> AutomapStatus {
    // SAFETY: the caller vouches for the text.
    let model = || match unsafe { text(path) }? {
        Some(path) => Ok(Model::open(path).map_err(LoadError::from)?),
        #[cfg(feature = "embedded-model")]
        None => Ok(Model::embedded().map_err(LoadError::from)?),
        #[cfg(not(feature = "embedded-model"))]
        None => Err(invalid("this library was built with no model in it")),
    };
    // SAFETY: the caller vouches for the pointers.
    unsafe { open(engine, model, Matrix::new(rows, columns), settings, message, message_size) }
}

/// As `automap_open`, for a model in memory. The bytes may be freed afterwards.
///
/// # Safety
/// As `automap_open`, and `model` holds `model_size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_open_bytes(
    engine: *mut *mut AutomapEngine,
    model: *const u8,
    model_size: usize,
    rows: usize,
    columns: usize,
    settings: *const AutomapSettings,
    message: *mut c_char,
    message_size: usize,
) -> AutomapStatus {
    let model = || {
        if model.is_null() || isize::try_from(model_size).is_err() {
            return Err(invalid("the model's pointer or size is not valid"));
        }
        // SAFETY: the pointer is not null, and the caller vouches for the size.
        Ok(Model::from_bytes(unsafe { slice::from_raw_parts(model, model_size) }).map_err(LoadError::from)?)
    };
    // SAFETY: the caller vouches for the pointers.
    unsafe { open(engine, model, Matrix::new(rows, columns), settings, message, message_size) }
}

/// Has an engine that was opened with a field map follow another, as for the next slice of a stack. It does not allocate.
///
/// The arguments are as in `AutomapSettings`. If the readout is oversampled, open the engine with the map that moves tissue
/// furthest beyond the image. A map that is refused leaves the earlier one in place.
///
/// # Safety
/// `engine` must be null, or open and in use by no other thread, and `hertz` holds `pixels` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_set_field_map(
    engine: *mut AutomapEngine,
    hertz: *const f32,
    pixels: usize,
    dwell_time_us: f32,
) -> AutomapStatus {
    let work = || {
        // SAFETY: the caller vouches for the pointer.
        let open = unsafe { engine.as_mut() }.filter(|_| !hertz.is_null() && hertz.is_aligned())?;
        // SAFETY: the caller vouches for the pointer and the size.
        let map = unsafe { field_map(hertz, pixels, dwell_time_us, open.field_map_readout) }.ok()??;
        open.engine.set_field_map(&map).ok()
    };
    let status = |done: Option<()>| done.map_or(AutomapStatus::InvalidArgument, |()| AutomapStatus::Ok);
    catch_unwind(AssertUnwindSafe(work)).map_or(AutomapStatus::Internal, status)
}

/// Frees an engine. Null is ignored.
///
/// # Safety
/// `engine` must be open or null, and is not to be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_close(engine: *mut AutomapEngine) {
    if !engine.is_null() {
        // SAFETY: `open` made this pointer from a box, and the caller gives it up.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(engine) })));
    }
}

/// The heap that an engine keeps, or 0 for null.
///
/// # Safety
/// `engine` must be open or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_reserved_bytes(engine: *const AutomapEngine) -> usize {
    // SAFETY: the caller vouches for the pointer.
    unsafe { engine.as_ref() }.map_or(0, |open| open.engine.reserved_bytes())
}

/// The most work that the network and its probes can take for one frame, in multiply-adds, or 0 for null.
///
/// # Safety
/// `engine` must be open or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_most_multiply_adds(engine: *const AutomapEngine) -> u64 {
    // SAFETY: the caller vouches for the engine.
    unsafe { engine.as_ref() }.map_or(0, |open| open.engine.most_multiply_adds())
}

/// The checksum of an engine's weights and thresholds, as text that lasts as long as the engine. Null for null.
///
/// # Safety
/// `engine` must be open or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_model_hash(engine: *const AutomapEngine) -> *const c_char {
    // SAFETY: the caller vouches for the pointer.
    unsafe { engine.as_ref() }.map_or(ptr::null(), |open| open.model_hash.as_ptr())
}

unsafe fn open(
    engine: *mut *mut AutomapEngine,
    model: impl FnOnce() -> Result<Model, Refusal>,
    matrix: Matrix,
    settings: *const AutomapSettings,
    message: *mut c_char,
    message_size: usize,
) -> AutomapStatus {
    let work = || {
        // SAFETY: the caller vouches for the pointer.
        let engine = unsafe { engine.as_mut() }.ok_or_else(|| invalid("the place for the engine is null"))?;
        *engine = ptr::null_mut();
        // SAFETY: the caller vouches for the pointer.
        let theirs = unsafe { read_struct(settings) };
        let theirs = theirs
            .ok_or_else(|| invalid("the settings have no size, or set a field that is newer than this library"))?;
        let settings = Settings {
            probes: given(theirs.probes as usize),
            probe_size: given(theirs.probe_size),
            threshold: given(theirs.threshold),
            force: forced_path(theirs.force).map_err(|_| invalid("`force` is not a path"))?,
            threads: theirs.threads.max(1) as usize,
            // SAFETY: the caller vouches for the text.
            instruction_set: unsafe { text(theirs.instruction_set) }?.map(str::parse).transpose().map_err(invalid)?,
            memory_budget: given(theirs.memory_budget),
            refer_unfamiliar: theirs.refer_unfamiliar != 0,
            score_referred: theirs.score_referred != 0,
            allow_allocation: theirs.allow_allocation != 0,
            ..Settings::default()
        };
        let readout = readout_axis(theirs.field_map_readout as usize)
            .map_err(|_| invalid("`field_map_readout` is not an axis"))?;
        let readout = readout.unwrap_or(ReadoutAxis::Column);
        // SAFETY: the caller vouches for the pointer and the size.
        let map = unsafe { field_map(theirs.field_map, theirs.field_map_pixels, theirs.dwell_time_us, readout) }?;
        // SAFETY: the caller vouches for the trajectory.
        let shape = unsafe { frame_shape(&theirs, matrix) }?;
        let model = model()?;
        *engine = Box::into_raw(Box::new(AutomapEngine {
            engine: Engine::load_with_field_map(&model, &shape, &settings, map.as_ref())?,
            model_hash: CString::new(model.hash()).unwrap_or_default(),
            forward_fft: theirs.forward_fft != 0,
            field_map_readout: readout,
        }));
        Ok(())
    };
    let Refusal(status, cause) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.err().unwrap_or(Refusal(AutomapStatus::Ok, String::new())),
        Err(_) => Refusal(AutomapStatus::Internal, "a bug in the library".into()),
    };
    if !message.is_null() && message_size > 0 {
        let length = cause.floor_char_boundary(message_size - 1);
        // SAFETY: `message` holds `message_size` bytes, which is more than `length`.
        unsafe {
            ptr::copy_nonoverlapping(cause.as_ptr(), message.cast(), length);
            message.add(length).write(0);
        }
    }
    status
}

/// # Safety
/// A trajectory that is not null holds as many values as its shape says.
unsafe fn frame_shape(settings: &AutomapSettings, matrix: Matrix) -> Result<FrameShape, Refusal> {
    let (shape, places, sizes) = (settings.shape_on_grid(matrix), settings.trajectory, settings.trajectory_shape);
    if places.is_null() && sizes == [0; 3] {
        return Ok(shape);
    }
    let count = sizes.into_iter().fold(1, usize::saturating_mul);
    if places.is_null() || !places.is_aligned() || count > 3 * MAX_PLACES {
        return Err(invalid("the trajectory's pointer is not valid, or it has too many places"));
    }
    // SAFETY: the pointer is aligned and not null, and the caller vouches for the size.
    match Trajectory::new(unsafe { slice::from_raw_parts(places, count) }, sizes, shape.encoded) {
        Ok(trajectory) => Ok(FrameShape { trajectory: Some(trajectory), ..shape }),
        Err(cause @ TrajectoryError::Memory) => Err(Refusal(AutomapStatus::OutOfMemory, cause.to_string())),
        Err(cause) => Err(invalid(cause.to_string())),
    }
}

/// `None` if there is neither a pointer nor a size.
unsafe fn field_map<'a>(
    hertz: *const f32,
    pixels: usize,
    dwell_time_us: f32,
    readout: ReadoutAxis,
) -> Result<Option<FieldMap<'a>>, Refusal> {
    if hertz.is_null() && pixels == 0 {
        return Ok(None);
    }
    if hertz.is_null() || !hertz.is_aligned() || pixels > isize::MAX as usize / size_of::<f32>() {
        return Err(invalid("the field map's pointer or size is not valid"));
    }
    // SAFETY: the pointer is aligned and not null, and the caller vouches for the size.
    Ok(Some(FieldMap { hertz: unsafe { slice::from_raw_parts(hertz, pixels) }, dwell_time_us, readout }))
}

/// Zero stands for the default.
fn given<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

unsafe fn text<'a>(text: *const c_char) -> Result<Option<&'a str>, Refusal> {
    // SAFETY: the caller vouches that a pointer that is not null leads to text that ends in NUL.
    (!text.is_null())
        .then(|| unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| invalid("a text is not UTF-8")))
        .transpose()
}

/// The `size` with which each of our structs begins, if it is plausible.
unsafe fn stated_size<T>(theirs: *const T) -> Option<usize> {
    // SAFETY: the caller vouches that a pointer that is not null leads to such a struct.
    let size = (!theirs.is_null()).then(|| unsafe { theirs.cast::<usize>().read_unaligned() })?;
    is_plausible::<T>(size).then_some(size)
}

fn is_plausible<T>(size: usize) -> bool {
    (size_of::<usize>()..=MAX_STRUCT_BYTES).contains(&size) && size.is_multiple_of(align_of::<T>())
}

/// Reads a struct from an older or a newer header. Fields that it lacks are zero; those that we lack must be.
unsafe fn read_struct<T: Default>(theirs: *const T) -> Option<T> {
    let mut ours = T::default();
    if theirs.is_null() {
        return Some(ours);
    }
    // SAFETY: the caller's struct has the size that it states, and any bytes make a valid one of ours.
    unsafe {
        let bytes = slice::from_raw_parts(theirs.cast::<u8>(), stated_size(theirs)?);
        let (known, newer) = bytes.split_at(bytes.len().min(size_of::<T>()));
        ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut ours).cast(), known.len());
        newer.iter().all(|&byte| byte == 0).then_some(ours)
    }
}
