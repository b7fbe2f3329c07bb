//! Whether a stack of planes of k-space is one of slices, or of the partitions of a 3D scan.
//!
//! Every slice of a stack has an echo of its own: its signal gathers at one point of its k-space, however weak the
//! slice is. In a 3D scan only the partitions near the centre have one. The others are weaker and hold the object's
//! edges, so their signal is spread out. A small slice is spread out too, but it covers less of the field of view.

use ndarray::{ArrayView2, ArrayView3, Zip, s};
use num_complex::Complex64;

use super::repeats::wide;
use crate::{
    Complex32,
    acquisition::{find_echo, noise_power},
};

/// A plane has signal if its energy is this many deviations above that of its noise.
const SIGNIFICANCE: f64 = 8.0;
/// A plane is weak if it has under this share of the strongest one's signal.
const WEAK_ENERGY: f64 = 0.25;
/// No stack of slices has this many weak planes for each strong one, half of them under this share of its signal.
const WEAK_BESIDE_ECHO: usize = 5;
const FAINT_ENERGY: f64 = 0.02;
/// The farther half of the partitions has under this share of the nearer half's signal.
const FAR_ENERGY: f64 = 0.3;
/// Weak partitions have under this share of the strongest one's concentration.
const WEAK_CONCENTRATION: f64 = 0.8;
/// One slice may fall short of another's concentration by this share, and the median of several by less.
const CONCENTRATION_SCATTER: f64 = 0.4;
/// Weak partitions have over this share of the strongest one's extent.
const WEAK_EXTENT: f64 = 0.5;
/// A signal with a greater extent is not that of an object, but of a spike.
const WIDEST_OBJECT: f64 = 0.9;
/// A plane's echo is the samples within this distance of its strongest one.
const ECHO_REACH: usize = 2;
/// The noise of a plane is found from about this many of its samples.
const NOISE_SAMPLES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThirdAxis {
    Partitions,
    Slices,
    Unclear,
}

/// The signal near the centre of one plane, with its noise taken off.
struct Signal {
    energy: f64,
    /// The share of the energy that lies in the echo.
    concentration: f64,
    /// From 0 for an image of one point to 1 for an image that fills the field of view evenly.
    extent: f64,
}

impl ThirdAxis {
    /// `planes` is shaped (planes, rows, columns).
    pub fn of(planes: ArrayView3<'_, Complex32>) -> Self {
        let (count, rows, columns) = planes.dim();
        let peaks: Vec<_> = planes.outer_iter().map(|plane| echo_of(&plane)).collect();
        let centre = (0..count).max_by(|&a, &b| peaks[a].1.total_cmp(&peaks[b].1)).unwrap_or(0);
        let reach = [rows, columns].map(|side| (side / 8).max(2 * ECHO_REACH));
        let signals: Vec<_> = planes.outer_iter().map(|plane| Signal::of(plane, peaks[centre].0, reach)).collect();
        let Some(Some(main)) = signals.get(centre) else { return Self::Unclear };

        let with_signal = signals.iter().flatten().count();
        let weak: Vec<_> =
            signals.iter().flatten().filter(|signal| signal.energy < WEAK_ENERGY * main.energy).collect();
        if weak.len() < 2 || 4 * weak.len() < with_signal {
            let is_even = with_signal - weak.len() >= 3 && 4 * (with_signal - weak.len()) >= 3 * count;
            return if is_even { Self::Slices } else { Self::Unclear };
        }
        let of_weak = |measure: fn(&Signal) -> f64| {
            let mut values: Vec<_> = weak.iter().map(|&signal| measure(signal)).collect();
            values.sort_by(f64::total_cmp);
            (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
        };
        let concentration = WEAK_CONCENTRATION.min(1.0 - CONCENTRATION_SCATTER / (weak.len() as f64).sqrt());
        let are_edges = of_weak(|signal| signal.concentration) < concentration * main.concentration
            && of_weak(|signal| signal.extent) > WEAK_EXTENT * main.extent;
        let is_echo = weak.len() >= WEAK_BESIDE_ECHO * (with_signal - weak.len()).max(2)
            && of_weak(|signal| signal.energy) < FAINT_ENERGY * main.energy;
        let is_3d = 3 * centre.abs_diff(count / 2) <= count
            && falls_away(&signals, centre)
            && main.extent < WIDEST_OBJECT
            && (are_edges || is_echo);
        if is_3d { Self::Partitions } else { Self::Unclear }
    }
}

fn falls_away(signals: &[Option<Signal>], centre: usize) -> bool {
    let mut order: Vec<_> = (0..signals.len()).collect();
    order.sort_by_key(|plane| plane.abs_diff(centre));
    let mean = |planes: &[usize]| {
        planes.iter().flat_map(|&plane| &signals[plane]).map(|signal| signal.energy).sum::<f64>() / planes.len() as f64
    };
    let (near, far) = order.split_at(order.len().div_ceil(2));
    mean(far) < FAR_ENERGY * mean(near)
}

impl Signal {
    /// `None` if the plane is empty, holds only noise or is not finite.
    fn of(plane: ArrayView2<'_, Complex32>, centre: [usize; 2], reach: [usize; 2]) -> Option<Self> {
        let step = (plane.len() / NOISE_SAMPLES).isqrt().max(1);
        let powers = plane.slice(s![..;step, ..;step]).into_iter().map(|sample| wide(sample).norm_sqr());
        let noise = noise_power(&mut powers.filter(|&power| power > 0.0).collect::<Vec<_>>());
        let energy_of = |block: ArrayView2<'_, Complex32>| {
            let powers = block.iter().map(|sample| wide(sample).norm_sqr());
            powers.filter(|&power| power != 0.0).map(|power| power - noise).sum::<f64>()
        };
        let block = around(plane, centre, reach);
        let energy = energy_of(block);
        // The narrower an image is, the more alike are neighbouring samples of its k-space.
        let likeness = |block: ArrayView2<'_, Complex32>| {
            let pairs = Zip::from(block.slice(s![.., 1..])).and(block.slice(s![.., ..-1]));
            pairs.fold(Complex64::ZERO, |sum, next, own| sum + wide(next) * wide(own).conj()).norm()
        };
        (energy > SIGNIFICANCE * noise * (block.len() as f64).sqrt()).then(|| Self {
            energy,
            concentration: energy_of(around(block, echo_of(&block).0, [ECHO_REACH; 2])) / energy,
            extent: 1.0 - (likeness(block) + likeness(block.t())) / (2.0 * energy),
        })
    }
}

/// The place and the size of a plane's echo. One that is not finite has no size.
fn echo_of(plane: &ArrayView2<'_, Complex32>) -> ([usize; 2], f32) {
    let samples = plane.as_standard_layout();
    let samples = samples.as_slice().expect("the layout is standard");
    let [_, row, column] = find_echo(samples, [1, plane.nrows(), plane.ncols()], |at| samples[at] != Complex32::ZERO);
    ([row, column], Some(plane[[row, column]].l1_norm()).filter(|size| size.is_finite()).unwrap_or(0.0))
}

fn around(plane: ArrayView2<'_, Complex32>, centre: [usize; 2], reach: [usize; 2]) -> ArrayView2<'_, Complex32> {
    let range =
        |axis: usize| centre[axis].saturating_sub(reach[axis])..plane.shape()[axis].min(centre[axis] + reach[axis] + 1);
    let (rows, columns) = (range(0), range(1));
    plane.slice_move(s![rows, columns])
}
