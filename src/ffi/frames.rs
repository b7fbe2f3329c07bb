//! The C calls that take k-space.

use std::{
    mem::offset_of,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
};

use super::{
    AUTOMAP_PATH_NONE, AutomapEngine, AutomapSettings, AutomapSliceOptions, AutomapStatus, AutomapVerdict, forced_path,
    frame_shape, given, is_plausible, read_struct, readout_axis, stated_size,
};
use crate::{Complex32, Extras, Flags, Frame, MAX_CHANNELS, Matrix, Verdict};

/// The settings up to the last field that fitting sets. A struct from an older header may end there.
const FITTED_BYTES: usize = offset_of!(AutomapSettings, field_map);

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
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        automap_reconstruct_frame(
            engine,
            kspace,
            samples,
            image,
            pixels,
            options,
            verdict,
            stated_size(verdict).unwrap_or(0),
            1,
        )
    }
}

/// Reconstructs a whole frame, with no allocation and no I/O.
///
/// As `automap_reconstruct`, but `kspace` goes by plane, channel, row and column, and `images` by plane, row and column,
/// at the sizes that the settings gave. With a trajectory, `kspace` goes by channel, readout and sample.
/// `verdicts` receives one for each of the `planes` delivered planes, and
/// `verdict_size` is `sizeof(AutomapVerdict)`.
///
/// # Safety
/// As `automap_reconstruct`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_reconstruct_frame(
    engine: *mut AutomapEngine,
    kspace: *const f32,
    samples: usize,
    images: *mut f32,
    pixels: usize,
    options: *const AutomapSliceOptions,
    verdicts: *mut AutomapVerdict,
    verdict_size: usize,
    planes: usize,
) -> AutomapStatus {
    if verdicts.is_null() || planes == 0 {
        return AutomapStatus::InvalidArgument;
    }
    if !is_plausible::<AutomapVerdict>(verdict_size) || verdict_size <= offset_of!(AutomapVerdict, path) {
        // SAFETY: the pointer is not null, and every version of the struct has its path at this place. The size is
        // wrong, so only the first verdict can be found; marking it keeps an earlier frame's path from being shown.
        unsafe { (&raw mut (*verdicts).path).write_unaligned(AUTOMAP_PATH_NONE) };
        return AutomapStatus::InvalidArgument;
    }
    // SAFETY: the caller vouches for the pointers.
    let work = || unsafe { reconstruct(engine, (kspace, samples), (images, pixels), options, planes) };
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(AutomapStatus::Internal));
    for plane in 0..planes {
        let ours =
            AutomapVerdict::new(verdict_size.min(size_of::<AutomapVerdict>()), outcome.ok().map(|found| found[plane]));
        // SAFETY: both structs have at least `ours.size` bytes, and the caller vouches for the number of theirs.
        unsafe {
            ptr::copy_nonoverlapping(
                (&raw const ours).cast::<u8>(),
                verdicts.cast::<u8>().add(plane * verdict_size),
                ours.size,
            )
        };
    }
    outcome.err().unwrap_or(AutomapStatus::Ok)
}

/// Sets `measured_start`, `measured` and `shortened` of `settings` as the k-space of one frame has them.
///
/// Call it on one scan of a protocol, before `automap_open`. The other fields of `settings` describe that frame, as
/// `rows` and `columns` do. It allocates.
///
/// # Safety
/// Each pointer that is not null must be valid, and `kspace` holds `samples` pairs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn automap_fit_settings(
    settings: *mut AutomapSettings,
    rows: usize,
    columns: usize,
    kspace: *const f32,
    samples: usize,
) -> AutomapStatus {
    let work = || {
        // SAFETY: the caller vouches for the pointer.
        let ours = unsafe { read_struct(settings).filter(|_| stated_size(settings) >= Some(FITTED_BYTES)) };
        let (theirs, mut settings) = (
            settings,
            ours.filter(|_| !kspace.is_null() && kspace.is_aligned()).ok_or(AutomapStatus::InvalidArgument)?,
        );
        // SAFETY: the caller vouches for the trajectory.
        let shape = unsafe { frame_shape(&settings, Matrix::new(rows, columns)) }.map_err(|refusal| refusal.0)?;
        match shape.broken_rule() {
            Some(_) => return Err(AutomapStatus::InvalidArgument),
            None if shape.samples() != samples => return Err(AutomapStatus::BufferSize),
            // SAFETY: the pointer is aligned and not null, and the caller vouches for the size.
            None => settings.adopt(&shape.fitted_to(unsafe { pairs(kspace, samples) })),
        }
        // SAFETY: both structs have this many bytes, and ours is a copy of theirs.
        unsafe { ptr::copy_nonoverlapping((&raw const settings).cast::<u8>(), theirs.cast(), FITTED_BYTES) };
        Ok(AutomapStatus::Ok)
    };
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(AutomapStatus::Internal)).unwrap_or_else(|status| status)
}

unsafe fn reconstruct<'a>(
    engine: *mut AutomapEngine,
    (kspace, samples): (*const f32, usize),
    (images, pixels): (*mut f32, usize),
    options: *const AutomapSliceOptions,
    planes: usize,
) -> Result<&'a [Verdict], AutomapStatus> {
    // SAFETY: the caller vouches for both pointers.
    let (open, options) = unsafe { engine.as_mut().zip(read_struct(options)) }.ok_or(AutomapStatus::InvalidArgument)?;
    let shape = open.engine.shape();
    if [samples, pixels, planes] != [shape.samples(), shape.pixels(), shape.delivered[0]]
        || options.noise_samples > i32::MAX as usize
    {
        return Err(AutomapStatus::BufferSize);
    }
    let mask_length = samples / shape.channels;
    let inputs = [
        bytes(kspace, 2 * samples),
        bytes(options.noise, 2 * options.noise_samples),
        bytes(options.mask, mask_length),
        bytes(options.calibration, 2 * samples),
    ];
    let outputs = [(images, 1), (options.uncertainty, 1), (options.complex_images, 2), (options.plain_images, 1)];
    let written = outputs.map(|(start, parts)| bytes(start, parts * pixels));
    let overlaps = |(index, one): (usize, &Range<usize>)| {
        inputs.iter().chain(&written[..index]).any(|other| one.start < other.end && other.start < one.end)
    };
    let is_missing = kspace.is_null() || images.is_null() || (options.noise.is_null() && options.noise_samples > 0);
    let is_aligned = outputs.iter().all(|(start, _)| start.is_aligned())
        && kspace.is_aligned()
        && options.noise.is_aligned()
        && options.calibration.is_aligned()
        && options.antennas.is_aligned();
    if is_missing || !is_aligned || written.iter().enumerate().any(overlaps) {
        return Err(AutomapStatus::InvalidArgument);
    }

    // SAFETY: the buffers are aligned, apart and null only where that is allowed for, and the caller vouches for their
    // sizes.
    let (kspace, calibration, noise, antennas, mask, [images, uncertainty, complex, plain]) = unsafe {
        (
            pairs(kspace, samples),
            pairs(options.calibration, if options.calibration.is_null() { 0 } else { samples }),
            pairs(options.noise, options.noise_samples),
            (!options.antennas.is_null())
                .then(|| slice::from_raw_parts(options.antennas, options.antenna_count as usize)),
            (!options.mask.is_null()).then(|| slice::from_raw_parts(options.mask, mask_length)),
            outputs.map(|(start, parts)| (!start.is_null()).then(|| slice::from_raw_parts_mut(start, parts * pixels))),
        )
    };
    if antennas.unwrap_or_default().iter().any(|&channel| channel as usize >= MAX_CHANNELS) {
        return Err(AutomapStatus::InvalidArgument);
    }
    let frame = Frame {
        mask: mask.map(bytemuck::checked::try_cast_slice).transpose().map_err(|_| AutomapStatus::InvalidArgument)?,
        readout: readout_axis(options.readout)?,
        calibration,
        noise,
        noise_sd: given(options.noise_sd),
        forward_fft: open.forward_fft,
        antennas: antennas.map(|antennas| antennas.iter().map(|&channel| channel as usize).collect()),
        force: forced_path(options.force)?,
        faults: Flags::from_bits(options.faults).ok_or(AutomapStatus::InvalidArgument)?,
        ..Frame::new(kspace)
    };
    let extras = Extras { uncertainty, complex: complex.map(bytemuck::cast_slice_mut), plain };
    Ok(open.engine.reconstruct_frame_with(&frame, images.unwrap_or_default(), extras)?)
}

/// The addresses that a buffer takes up. A null one takes up none.
fn bytes<T>(start: *const T, length: usize) -> Range<usize> {
    start.addr()..if start.is_null() { 0 } else { start.wrapping_add(length).addr() }
}

/// # Safety
/// Unless `count` is zero, `parts` is aligned and leads to that many pairs of floats.
unsafe fn pairs<'a>(parts: *const f32, count: usize) -> &'a [Complex32] {
    // SAFETY: the caller vouches for the pointer, and `Complex32` is laid out as two floats.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(parts.cast(), count) } }
}
