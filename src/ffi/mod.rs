//! The C interface, from which `include/automap_gate.h` is generated. Rust callers use [`Engine`] itself.

#![allow(unsafe_code)]

mod types;

use std::{
    ffi::{CStr, CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
};

pub use types::{
    AUTOMAP_FLAG_CLIPPED, AUTOMAP_FLAG_DEAD_PART, AUTOMAP_FLAG_INTERFERENCE, AUTOMAP_FLAG_LOST_LINES,
    AUTOMAP_FLAG_MOTION, AUTOMAP_FLAG_NOISE_MISMATCH, AUTOMAP_FLAG_OFFSET, AUTOMAP_FLAG_SPIKE,
    AUTOMAP_FLAG_UNLIKE_REPEATS, AUTOMAP_PATH_IFFT, AUTOMAP_PATH_NETWORK, AUTOMAP_PATH_NONE, AutomapSettings,
    AutomapSliceOptions, AutomapStatus, AutomapVerdict,
};
use types::{STATUS_MESSAGES, forced_path};

use crate::{Complex32, Engine, LoadError, Matrix, Model, Settings, SliceOptions, Verdict};

/// No struct will grow past this, so a larger `size` was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// A model loaded for one matrix, with all its memory. One thread at a time may use it.
pub struct AutomapEngine {
    engine: Engine,
    model_hash: CString,
    /// Room for the conjugate of a slice, if the console uses the forward FFT.
    conjugate: Option<Vec<Complex32>>,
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

/// The library's version, as static text such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn automap_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// What an `AutomapStatus` means, as static text.
#[unsafe(no_mangle)]
pub extern "C" fn automap_status_message(status: u32) -> *const c_char {
    STATUS_MESSAGES.get(status as usize).unwrap_or(&c"not a status of this library").as_ptr()
}

/// Loads the model at the UTF-8 `path`, or the built-in one if that is null, for slices of this size.
///
/// `settings` may be null. On failure `*engine` is null, and `message`, unless null, receives the cause.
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
    unsafe { engine.as_ref() }
        .map_or(0, |open| open.engine.reserved_bytes() + size_of_val(open.conjugate.as_deref().unwrap_or(&[])))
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

/// Reconstructs one slice, with no allocation and no I/O.
///
/// `kspace` holds `samples` pairs of a real and an imaginary part, centred, and `image` receives `pixels` magnitudes,
/// both row by row. Both counts must be rows times columns, and no buffers may overlap. `options` may be null.
/// On any failure the verdict's path is `AUTOMAP_PATH_NONE`, and the image must not be used.
///
/// # Safety
/// `engine` must be open and in use by no other thread, and each pointer that is not null must be valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_reconstruct(
    engine: *mut AutomapEngine,
    kspace: *const f32,
    samples: usize,
    image: *mut f32,
    pixels: usize,
    options: *const AutomapSliceOptions,
    verdict: *mut AutomapVerdict,
) -> AutomapStatus {
    // SAFETY: the caller vouches for the pointer.
    let Some(size) = (unsafe { stated_size(verdict) }) else { return AutomapStatus::InvalidArgument };
    // SAFETY: the caller vouches for the pointers.
    let work = || unsafe { reconstruct(engine, kspace, samples, image, pixels, options) };
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(AutomapStatus::Internal));
    let ours = AutomapVerdict::new(size.min(size_of::<AutomapVerdict>()), outcome.ok());
    // SAFETY: both structs have at least `ours.size` bytes.
    unsafe { ptr::copy_nonoverlapping((&raw const ours).cast::<u8>(), verdict.cast(), ours.size) };
    outcome.err().unwrap_or(AutomapStatus::Ok)
}

unsafe fn reconstruct(
    engine: *mut AutomapEngine,
    kspace: *const f32,
    samples: usize,
    image: *mut f32,
    pixels: usize,
    options: *const AutomapSliceOptions,
) -> Result<Verdict, AutomapStatus> {
    // SAFETY: the caller vouches for both pointers.
    let (open, options) = unsafe { engine.as_mut().zip(read_struct(options)) }.ok_or(AutomapStatus::InvalidArgument)?;
    if [samples, pixels] != [open.engine.matrix().pixels(); 2] {
        return Err(AutomapStatus::BufferSize);
    }
    let buffers = [(kspace, 2 * samples), (image.cast_const(), pixels), (options.uncertainty.cast_const(), pixels)];
    let overlap = |(a, b): (usize, usize)| {
        let ((first, first_length), (second, second_length)) = (buffers[a], buffers[b]);
        !second.is_null() && first < second.wrapping_add(second_length) && second < first.wrapping_add(first_length)
    };
    let is_misaligned = buffers.iter().any(|(start, _)| !start.is_aligned());
    if kspace.is_null() || image.is_null() || is_misaligned || [(0, 1), (0, 2), (1, 2)].into_iter().any(overlap) {
        return Err(AutomapStatus::InvalidArgument);
    }
    // SAFETY: the buffers are aligned, apart and not null, the caller vouches for their sizes, and `Complex32` is
    // laid out as two floats.
    let (mut kspace, image, uncertainty) = unsafe {
        let map = (!options.uncertainty.is_null()).then(|| slice::from_raw_parts_mut(options.uncertainty, pixels));
        (slice::from_raw_parts(kspace.cast::<Complex32>(), samples), slice::from_raw_parts_mut(image, pixels), map)
    };
    if let Some(conjugate) = &mut open.conjugate {
        conjugate.iter_mut().zip(kspace).for_each(|(ours, sample)| *ours = sample.conj());
        kspace = conjugate;
    }
    let options = SliceOptions { noise_sd: given(options.noise_sd), force: forced_path(options.force)?, uncertainty };
    Ok(open.engine.reconstruct_with(kspace, image, options)?)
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
        let conjugate_bytes =
            if theirs.forward_fft == 0 { 0 } else { matrix.pixels().saturating_mul(size_of::<Complex32>()) };
        let settings = Settings {
            probes: given(theirs.probes as usize),
            probe_size: given(theirs.probe_size),
            threshold: given(theirs.threshold),
            force: forced_path(theirs.force).map_err(|_| invalid("`force` is not a path"))?,
            threads: theirs.threads.max(1) as usize,
            // SAFETY: the caller vouches for the text.
            instruction_set: unsafe { text(theirs.instruction_set) }?.map(str::parse).transpose().map_err(invalid)?,
            memory_budget: given(theirs.memory_budget).map(|budget| budget.saturating_sub(conjugate_bytes)),
            allow_allocation: theirs.allow_allocation != 0,
            ..Settings::default()
        };
        let model = model()?;
        *engine = Box::into_raw(Box::new(AutomapEngine {
            engine: Engine::load(&model, matrix, &settings)?,
            model_hash: CString::new(model.hash()).unwrap_or_default(),
            conjugate: (conjugate_bytes > 0).then(|| vec![Complex32::ZERO; matrix.pixels()]),
        }));
        Ok(())
    };
    let Refusal(status, cause) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.err().unwrap_or(Refusal(AutomapStatus::Ok, String::new())),
        Err(_) => Refusal(AutomapStatus::Internal, "a fault in the library".into()),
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
    ((size_of::<usize>()..=MAX_STRUCT_BYTES).contains(&size) && size.is_multiple_of(align_of::<T>())).then_some(size)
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
