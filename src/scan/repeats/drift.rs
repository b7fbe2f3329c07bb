//! How far a repeat has moved and turned from the mean of the earlier ones.
//!
//! A shift of the image is a slope of phase across k-space. So the product of a repeat and the conjugate mean is a plane
//! wave, whose three slopes and phase are fitted here.

use std::f64::consts::{FRAC_PI_2, PI};

use num_complex::Complex64;

use super::SIGNIFICANCE;
use crate::Complex32;

/// The steepest slope that is sought. It moves the image by a quarter of the field of view.
const STEEPEST: f64 = FRAC_PI_2;
/// Each slope is fitted with the others held, this many times over.
const ROUNDS: usize = 3;
/// The search steps by half a pixel, and then halves its step this many times.
const HALVINGS: i32 = 12;

/// A repeat's sample times the conjugate of the mean's, over the power of their channel's noise.
pub(super) struct Product {
    /// The partition, row and column.
    pub place: [usize; 3],
    pub value: Complex64,
}

/// The factors that take a drift out of each sample, as one for each partition, each row and each column.
pub(super) struct Correction([Vec<Complex64>; 3]);

impl Correction {
    fn new(sides: [usize; 3], slopes: [f64; 3]) -> Self {
        Self([0, 1, 2].map(|axis| (0..sides[axis]).map(|at| Complex64::cis(-slopes[axis] * at as f64)).collect()))
    }

    fn turned(mut self, phase: f64) -> Self {
        self.0[0].iter_mut().for_each(|factor| *factor *= Complex64::cis(-phase));
        self
    }

    fn factor(&self, [partition, row, column]: [usize; 3]) -> Complex64 {
        self.0[0][partition] * self.0[1][row] * self.0[2][column]
    }

    pub fn apply(&self, place: [usize; 3], sample: Complex32) -> Complex32 {
        let factor = self.factor(place);
        sample * Complex32::new(factor.re as f32, factor.im as f32)
    }

    fn products<'a>(&'a self, products: &'a [Product]) -> impl Iterator<Item = Product> + Clone + 'a {
        products.iter().map(|&Product { place, value }| Product { place, value: value * self.factor(place) })
    }
}

pub(super) enum Drift {
    /// The two have too little signal in common to tell.
    Unknown,
    /// Noise could explain whatever shift and phase there are.
    Still,
    Found(Correction),
}

impl Drift {
    /// `chance` is the mean square that the sum of the products would have if the two were unrelated. Off the
    /// grid a slope across the samples is no shift, so only the phase is fitted.
    pub fn fit(products: &[Product], sides: [usize; 3], is_on_grid: bool, chance: f64) -> Self {
        let sum = |slopes| Correction::new(sides, slopes).products(products).map(|each| each.value).sum::<Complex64>();
        let mut slopes = [0.0; 3];
        for axis in (0..ROUNDS).flat_map(|_| [2, 1, 0]).filter(|&axis| is_on_grid && sides[axis] > 1) {
            slopes[axis] = 0.0;
            let mut profile = vec![Complex64::ZERO; sides[axis]];
            for Product { place, value } in Correction::new(sides, slopes).products(products) {
                profile[place[axis]] += value;
            }
            slopes[axis] = best_slope(&profile);
        }
        // Turning noise to match noise would invent signal.
        let (agreement, phase) = sum(slopes).to_polar();
        if !(agreement.is_finite() && agreement > SIGNIFICANCE * chance.sqrt()) {
            return Self::Unknown;
        }

        let best = Correction::new(sides, slopes).turned(phase);
        let aligned = best.products(products);
        let kept = [0, 1, 2].map(|axis| {
            let centre = aligned.clone().map(|each| each.place[axis] as f64 * each.value.re).sum::<f64>() / agreement;
            let mut without = slopes;
            without[axis] = 0.0;
            let gain = agreement - sum(without).norm();
            if is_beyond_doubt(gain, aligned.clone(), sides, |place| place[axis] as f64 - centre) {
                slopes[axis]
            } else {
                0.0
            }
        });
        let shifted = sum(kept);
        if kept != [0.0; 3] || is_beyond_doubt(shifted.norm() - shifted.re, aligned, sides, |_| 1.0) {
            Self::Found(Correction::new(sides, kept).turned(shifted.arg()))
        } else {
            Self::Still
        }
    }
}

/// The slope of phase whose removal gives `profile` the largest sum.
fn best_slope(profile: &[Complex64]) -> f64 {
    let scored = |slope: f64| {
        let turn = Complex64::cis(-slope);
        (profile.iter().rfold(Complex64::ZERO, |sum, value| sum * turn + value).norm_sqr(), slope)
    };
    let better = |best: (f64, f64), other: (f64, f64)| if other.0 > best.0 { other } else { best };
    let step = PI / profile.len() as f64;
    let reach = (STEEPEST / step) as i32;
    let mut best = (-reach..=reach).map(|steps| scored(f64::from(steps) * step)).fold(scored(0.0), better);
    for step in (1..=HALVINGS).map(|halvings| step / 2_f64.powi(halvings)) {
        best = [best.1 - step, best.1 + step].map(scored).into_iter().fold(best, better);
    }
    best.1
}

/// Whether one fitted number raised the sum of the products by more than chance does. `lever` is how fast it turns each.
///
/// The scatter of the aligned products counts where it exceeds the noise, as under bursts of interference or when the
/// repeat shows something else. A tone pulls a whole readout one way, so the scatter of rows and of columns counts too.
fn is_beyond_doubt(
    gain: f64,
    aligned: impl Iterator<Item = Product>,
    sides: [usize; 3],
    lever: impl Fn([usize; 3]) -> f64,
) -> bool {
    let (mut by_row, mut by_column) = (vec![0.0; sides[1]], vec![0.0; sides[2]]);
    let (mut scatter, mut curvature) = (0.0, 0.0);
    for Product { place, value } in aligned {
        let pull = lever(place) * value.im;
        (by_row[place[1]], by_column[place[2]]) = (by_row[place[1]] + pull, by_column[place[2]] + pull);
        (scatter, curvature) = (scatter + pull * pull, curvature + lever(place).powi(2) * value.re);
    }
    let scatter =
        [by_row, by_column].iter().map(|pulls| pulls.iter().map(|pull| pull * pull).sum()).fold(scatter, f64::max);
    curvature > 0.0 && 2.0 * gain > SIGNIFICANCE.powi(2) * (scatter / curvature).max(1.0)
}
