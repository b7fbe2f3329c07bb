//! Rounds a convolution's weights so that its output, and not each weight, changes least.
//!
//! Neighbouring pixels and channels are much alike, so one weight's rounding error can be made good by those not yet
//! rounded. The Cholesky factor of the inputs' second moments says by how much (Babai's nearest plane).

use ndarray::{Array1, ArrayView2, aview1, s};

use crate::{kernels::ConvolutionShape, numeric::covariance::Covariance};

/// Windows kept of each layer's input, over all the samples.
const WINDOWS: usize = 4096;
/// The work grows with the cube of the weights in a filter; beyond this they are rounded to the nearest.
const MAX_DEPTH: usize = 4096;
/// Added to the moments' diagonal, as a share of its mean, so that nothing rests on inputs that happened to be alike.
const DAMPING: f64 = 0.01;

/// Some of what one convolution read, each window by channel, row and column.
pub(super) struct Windows {
    shape: ConvolutionShape,
    values: Vec<f32>,
}

impl Windows {
    pub fn new(shape: ConvolutionShape) -> Option<Self> {
        Some(Self { shape, values: Vec::new() }).filter(|windows| windows.depth() <= MAX_DEPTH)
    }

    fn depth(&self) -> usize {
        self.shape.channels * self.shape.kernel[0] * self.shape.kernel[1]
    }

    /// Keeps this image's share of the windows, if it is one of `images`.
    pub fn take_from(&mut self, image: &[f32], images: usize) {
        let ConvolutionShape { input, output, kernel, stride, padding, channels, .. } = self.shape;
        let (pixels, taken) = (output[0] * output[1], self.values.len() / self.depth());
        for window in (taken..2 * WINDOWS).take(WINDOWS.div_ceil(images).min(pixels)) {
            // A prime step visits every pixel before it repeats one.
            let pixel = window * 7919 % pixels;
            let corner = [pixel / output[1] * stride[0], pixel % output[1] * stride[1]];
            self.values.extend(ndarray::indices((channels, kernel[0], kernel[1])).into_iter().map(
                |(channel, y, x)| {
                    let (row, column) =
                        ((corner[0] + y).wrapping_sub(padding[0]), (corner[1] + x).wrapping_sub(padding[1]));
                    if row < input[0] && column < input[1] {
                        image[(row * input[1] + column) * channels + channel]
                    } else {
                        0.0
                    }
                },
            ));
        }
    }

    /// Replaces weights, in steps and in the file's order, with whole numbers from -127 to 127.
    pub fn round(&self, weights: &mut [f32]) {
        let ConvolutionShape { channels, filters, transposed, .. } = self.shape;
        let (depth, taps) = (self.depth(), self.depth() / channels);
        let factor = self.cholesky_factor();
        for filter in 0..filters {
            // For each weight: the errors of the later ones, as they bear on it.
            let mut carried = Array1::<f64>::zeros(depth);
            for index in (0..depth).rev() {
                let weight = &mut weights[match transposed {
                    true => (index / taps * filters + filter) * taps + taps - 1 - index % taps,
                    false => filter * depth + index,
                }];
                let rounded =
                    (f64::from(*weight) + carried[index] / factor[[index, index]]).round().clamp(-127.0, 127.0);
                carried
                    .slice_mut(s![..index])
                    .scaled_add(f64::from(*weight) - rounded, &aview1(factor.row(index, index)));
                *weight = rounded as f32;
            }
        }
    }

    /// The lower triangle `L` with `L L'` equal to the damped second moments.
    fn cholesky_factor(&self) -> Covariance<f64> {
        let (depth, count) = (self.depth(), self.values.len() / self.depth());
        let windows = ArrayView2::from_shape((count, depth), &self.values).expect("windows are whole").mapv(f64::from);
        let moments = windows.t().dot(&windows);
        // Fewer windows than weights say little about how the inputs go together.
        let doubt = (depth as f64 / count as f64).max(1.0).powi(2);
        let damping = DAMPING * doubt * moments.diag().mean().unwrap_or(0.0) + f64::MIN_POSITIVE;
        let mut factor = Covariance::from_fn(depth, |row, column| {
            moments[[row, column]] + if row == column { damping } else { 0.0 }
        });
        factor.factorize(depth);
        factor
    }
}
