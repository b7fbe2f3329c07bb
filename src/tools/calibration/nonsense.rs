//! Mistakes in a site's files that would give thresholds with no meaning.

use ndarray::{Array4, ArrayView2, ArrayView3, Axis, s};

use crate::Complex32;

const SAMPLES: usize = 256;
/// Two scans of one phantom agree in the few strong samples. Only a copy agrees this well in the noise too.
const COPY_LIKENESS: f32 = 0.999;
/// A mirror image of the reference fits better if it leaves under this share of the error.
const BETTER: f32 = 0.8;

/// The phases of some evenly spread samples, which neither a gain nor another file format changes.
pub(super) struct Fingerprint(Vec<Complex32>);

impl Fingerprint {
    /// `None` if too few samples hold anything.
    pub fn of(kspace: &Array4<Complex32>) -> Option<Self> {
        let measured = || kspace.iter().filter(|sample| sample.re.is_normal());
        let step = Some(measured().count() / SAMPLES).filter(|&step| step > 0)?;
        Some(Self(measured().step_by(step).take(SAMPLES).map(|sample| Complex32::cis(sample.arg())).collect()))
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).map(|(own, other)| own * other.conj()).sum::<Complex32>().norm()
            > COPY_LIKENESS * SAMPLES as f32
    }
}

/// Whether the image of a plane is clearly nearer to the references when those are mirrored or transposed. A head is
/// so nearly symmetric that its error against a mirror image would pass for that of a poor network.
pub(super) fn is_mirrored(image: ArrayView2<'_, f32>, references: ArrayView3<'_, f32>, plane: usize) -> bool {
    let truth = references.index_axis(Axis(0), plane);
    let error =
        |truth: ArrayView2<'_, f32>| image.iter().zip(truth).map(|(pixel, truth)| (pixel - truth).abs()).sum::<f32>();
    // The forward transform mirrors about the centre pixel, which on an even side is one pixel off a plain reversal.
    let about_centre = |index: usize, side: usize| (side / 2 * 2 + side - index) % side;
    let forward = ndarray::Array2::from_shape_fn(truth.dim(), |(row, column)| {
        truth[[about_centre(row, truth.nrows()), about_centre(column, truth.ncols())]]
    });
    let others = [
        truth.slice(s![..;-1, ..]),
        truth.slice(s![.., ..;-1]),
        truth.slice(s![..;-1, ..;-1]),
        forward.view(),
        references.index_axis(Axis(0), references.dim().0 - 1 - plane),
    ];
    let transposed = truth.is_square().then(|| truth.t());
    let least = BETTER * error(truth);
    others.into_iter().chain(transposed).any(|other| error(other) < least)
}
