//! RareDoubleImage measures k-space twice, with its odd and with its even echoes. The two images differ by a phase that
//! varies smoothly, so they can be averaged only once that is taken out.

use ndarray::{Array3, Array4, Axis, Zip};

use super::samples::transform;
use crate::{
    Complex32,
    numeric::fourier::Direction,
    scan::{ScanError, limits},
};

/// The deviation of the Gaussian that smooths the phase, in cycles over the field of view. It averages about a hundred
/// pixels of a plane or more, so that noise is hardly turned to match noise.
const SMOOTHNESS: f32 = 3.0;

/// The mean of both sets, with the phase of the odd one. They are the two channels of `sets`, and the result has one.
pub(super) fn mean_in_phase(sets: &Array4<Complex32>) -> Result<Array4<Complex32>, ScanError> {
    let [odd, even] = [0, 1].map(|set| sets.index_axis(Axis(1), set));
    let (mut reference, mut turned) = (limits::copy(&odd)?, limits::copy(&even)?);
    transform_all(&mut reference, Direction::ToImage);
    transform_all(&mut turned, Direction::ToImage);
    // Smoothing flattens the phase near the edge of the object, and the second round takes out what that leaves.
    for _ in 0..2 {
        let difference = smooth_product(&reference, &turned)?;
        turned.zip_mut_with(&difference, |pixel, difference| *pixel *= Complex32::cis(difference.arg()));
    }
    transform_all(&mut turned, Direction::ToKspace);
    // Turning spreads a little signal to where nothing was measured, which must stay zero.
    Zip::from(&mut turned).and(odd).for_each(|even, &odd| {
        *even = if odd == Complex32::ZERO { odd } else { (odd + *even) / 2.0 };
    });
    Ok(turned.insert_axis(Axis(1)))
}

/// The first image times the conjugate of the second, smoothed. An echo that comes late adds a steep ramp of phase, so
/// the filter is centred on the strongest frequency and not on zero.
fn smooth_product(first: &Array3<Complex32>, second: &Array3<Complex32>) -> Result<Array3<Complex32>, ScanError> {
    let unit = super::samples::peak(first).max(f32::MIN_POSITIVE);
    let products = first.iter().zip(second).map(|(first, second)| (first / unit) * (second / unit).conj());
    let mut product = limits::collect(first.raw_dim(), products)?;
    transform_all(&mut product, Direction::ToKspace);
    let strongest = product.indexed_iter().max_by(|a, b| a.1.norm_sqr().total_cmp(&b.1.norm_sqr()));
    let centre: [usize; 3] = strongest.map(|(place, _)| place).unwrap_or_default().into();
    for (axis, centre) in centre.into_iter().enumerate() {
        for (index, mut samples) in product.axis_iter_mut(Axis(axis)).enumerate() {
            let weight = (-0.5 * (index.abs_diff(centre) as f32 / SMOOTHNESS).powi(2)).exp();
            samples.map_inplace(|sample| *sample *= weight);
        }
    }
    transform_all(&mut product, Direction::ToImage);
    Ok(product)
}

fn transform_all(volume: &mut Array3<Complex32>, direction: Direction) {
    (0..3).for_each(|axis| transform(volume, axis, direction));
}
