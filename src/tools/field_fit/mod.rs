//! A field map from two scans that differ only in a delay of the readout.
//!
//! Tissue at +f hertz falls behind by f x delay turns. A polynomial is fitted to that phase at the true places.

mod phase;
mod surface;

use std::f64::consts::TAU;

use ndarray::{Array3, Axis, Ix3, s};
use num_complex::Complex64;

use crate::{
    Model, Path, ReadoutAxis, Settings,
    scan::{Reconstructor, ScanError, ScanSettings, Slice, Volume, limits},
};

/// Two scans of one object agree far better than this with their fit.
const LEAST_AGREEMENT: f64 = 0.5;
/// Far more of their power than this has a steady phase. In noise a few voxels do by chance, and any polynomial fits those.
const LEAST_COVERAGE: f64 = 0.25;
/// Away from the object, the map leaves the range of its values there freely by the first share of that range, and then
/// levels off within the second.
const OVERSHOOT: [f64; 2] = [0.1, 0.2];

/// How the scans were made, and how closely to follow them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// How much later the second scan's readout comes, in microseconds.
    pub delay_us: f32,
    /// The time from one sample of a readout to the next, in microseconds. `None` takes what the scans state.
    pub dwell_time_us: Option<f32>,
    /// The highest order of the polynomial, from 1 to 8. The fit takes a lower one if the scans support no more.
    pub order: usize,
}

impl FitOptions {
    /// For scans with this delay, and a polynomial of up to sixth order.
    pub const fn new(delay_us: f32) -> Self {
        Self { delay_us, dwell_time_us: None, order: 6 }
    }
}

/// A measured field map. Its arrays go by plane, row and column, with the planes of all slices one after another.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FieldFit {
    /// At the true places.
    pub hertz: Array3<f32>,
    /// A rough image of the object in its true shape, which shows where the map was measured.
    pub signal: Array3<f32>,
    /// The lowest and the highest value inside the object.
    pub range_hertz: [f32; 2],
    /// How far one hertz moves tissue along the readout, in delivered pixels.
    pub pixels_per_hertz: f32,
    /// The deviation of single voxels from the fit, noise included.
    pub scatter_hertz: f32,
}

/// Fits the field to pairs of a volume and its delayed twin. They come slice by slice, and start again after `slices`
/// for each further echo or repetition. The model's network plays no part in the result.
///
/// # Errors
/// If an option is out of range or missing, the scans differ in size, or their phase does not follow a smooth field.
pub fn fit(
    model: &Model,
    scan: ScanSettings,
    pairs: impl Iterator<Item = Result<[Volume; 2], ScanError>>,
    slices: usize,
    options: FitOptions,
) -> Result<FieldFit, ScanError> {
    let FitOptions { delay_us, order, .. } = options;
    if !(delay_us.is_normal() && delay_us > 0.0 && (1..=surface::MAX_ORDER).contains(&order)) {
        return Err(refusal("the delay must be finite and above zero, and the order from 1 to 8"));
    }
    // A console whose images are the forward FFT also turns its phase the other way.
    let radians_per_hertz = f64::from(delay_us) * 1e-6 * if scan.forward_fft { TAU } else { -TAU };
    let settings = Settings { force: Some(Path::Ifft), ..Settings::default() };
    let reconstructor =
        |scan| Reconstructor::new(model.clone(), settings.clone(), ScanSettings { complex: true, ..scan });
    let one_coil = ScanSettings { forward_fft: scan.forward_fft, ..ScanSettings::default() };
    let reconstructors = [scan, one_coil].map(reconstructor);

    let mut found = None;
    for (pair, slice) in pairs.zip((0..slices).cycle()) {
        let pair = pair?;
        let (framing @ crate::scan::Framing { delivered: [planes, rows, columns], .. }, size) =
            (pair[0].framing, pair[0].kspace.dim());
        if (pair[1].framing, pair[1].kspace.dim()) != (framing, size) {
            return Err(refusal("the two scans differ in their matrix, their field of view or their channels"));
        }
        let (product, ..) = match &mut found {
            Some(found) => found,
            None => {
                let zeros = limits::collect(Ix3(slices * planes, rows, columns), std::iter::repeat(Complex64::ZERO))?;
                let (axis, pixels_per_hertz) = movement(&pair[0], options)?;
                found.insert((zeros, axis, pixels_per_hertz))
            }
        };
        for [first, second] in coil_images(&reconstructors, pair)? {
            let pixels = |slices: Vec<Slice>| slices.into_iter().flat_map(|slice| slice.complex.unwrap_or_default());
            let wide = |pixel: crate::Complex32| Complex64::new(pixel.re.into(), pixel.im.into());
            let mut sums = product.slice_mut(s![slice * planes..(slice + 1) * planes, .., ..]);
            for (sum, (first, second)) in sums.iter_mut().zip(pixels(first).zip(pixels(second))) {
                *sum += wide(second) * wide(first).conj();
            }
        }
    }
    let (product, axis, pixels_per_hertz) = found.ok_or_else(|| refusal("there is no scan"))?;
    limits::headroom(3 * product.len() * size_of::<Complex64>())?;
    map_of(&product, axis, [pixels_per_hertz, radians_per_hertz], order)
}

/// The axis of the readout, and how far one hertz moves tissue along it in delivered pixels.
fn movement(volume: &Volume, options: FitOptions) -> Result<(usize, f64), ScanError> {
    if volume.trajectory.is_some() {
        return Err(refusal(
            "a field map is measured from Cartesian scans, and these follow a trajectory off the grid",
        ));
    }
    let axis = volume.readout.unwrap_or(ReadoutAxis::Column).index();
    let dwell_time = Volume::usable_dwell_time(options.dwell_time_us.or(volume.dwell_time_us))?;
    let zoom = volume.framing.delivered[axis] as f64 / volume.framing.kept[axis] as f64;
    let pixels = f64::from(dwell_time) * 1e-6 * volume.kspace.len_of(Axis(axis + 1)) as f64 * zoom;
    Ok((axis, if volume.is_readout_reversed { -pixels } else { pixels }))
}

/// The planes of both scans for each coil. Combined images would have only the first coil's phase, with its noise.
fn coil_images([whole, one_coil]: &[Reconstructor; 2], pair: [Volume; 2]) -> Result<Vec<[Vec<Slice>; 2]>, ScanError> {
    let planes = |reconstructor: &Reconstructor, volume: Volume| {
        let slices = reconstructor.slices(volume)?.collect::<Result<Vec<_>, _>>()?;
        let verdict = slices[0].verdict.map_err(|cause| refusal(&cause.to_string()))?;
        Ok::<_, ScanError>((slices, verdict.channels.coils))
    };
    let (first, coils) = planes(whole, pair[0].clone())?;
    if coils.count() <= 1 {
        let [_, second] = pair;
        return Ok(vec![[first, planes(whole, second)?.0]]);
    }
    let of_coil = |coil: usize, volume: &Volume| {
        let mut alone = Volume::new(limits::copy(&volume.kspace.slice(s![.., coil..=coil, .., ..]))?, volume.framing);
        (alone.mask, alone.readout) = (volume.mask.clone(), volume.readout);
        planes(one_coil, alone).map(|(slices, _)| slices)
    };
    coils.iter().map(|coil| Ok([of_coil(coil, &pair[0])?, of_coil(coil, &pair[1])?])).collect()
}

fn map_of(
    product: &Array3<Complex64>,
    axis: usize,
    [pixels_per_hertz, radians_per_hertz]: [f64; 2],
    order: usize,
) -> Result<FieldFit, ScanError> {
    let phase = phase::fit(product.view(), axis, pixels_per_hertz / radians_per_hertz, order);
    if !(phase.agreement > LEAST_AGREEMENT && phase.coverage > LEAST_COVERAGE) {
        return Err(refusal(
            "the phase between the scans does not follow a smooth field: they must show the same object well above the \
             noise, and the delay must turn neighbouring pixels by well under half a turn",
        ));
    }
    let [low, high] = phase.range;
    let [free, levelling] = OVERSHOOT.map(|share| (share * (high - low)).max(f64::MIN_POSITIVE));
    let hertz = Array3::from_shape_fn(product.dim(), |at| {
        let value = phase.surface.at(<[usize; 3]>::from(at).map(|index| index as f64));
        let inside = value.clamp(low - free, high + free);
        ((inside + levelling * ((value - inside) / levelling).tanh()) / radians_per_hertz) as f32
    });
    let signal = Array3::from_shape_fn(product.dim(), |at| {
        let mut bent = <[usize; 3]>::from(at);
        bent[axis] = bent[axis].wrapping_add_signed((f64::from(hertz[at]) * pixels_per_hertz).round() as isize);
        product.get(bent).map_or(0.0, |product| product.norm().sqrt() as f32)
    });
    let [first, second] = phase.range.map(|phase| (phase / radians_per_hertz) as f32);
    // A normal scatter of the phase lowers its mean cosine to exp(-variance / 2).
    let scatter = (-2.0 * phase.agreement.min(1.0).ln()).abs().sqrt() / radians_per_hertz.abs();
    Ok(FieldFit {
        hertz,
        signal,
        range_hertz: [first.min(second), first.max(second)],
        pixels_per_hertz: pixels_per_hertz as f32,
        scatter_hertz: scatter as f32,
    })
}

fn refusal(cause: &str) -> ScanError {
    ScanError::Inconsistent(cause.into())
}
