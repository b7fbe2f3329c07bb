//! Runs a phantom through a network under every layout, to find the one that gives the phantom back.

use crate::{
    Complex32, Matrix,
    model::{
        Blueprint, Layout, Model, ModelError, NetworkOptions, Sampler, Scale,
        error::Result,
        lower::lower,
        phantom::Phantom,
        ports::{Ends, Ports},
    },
    numeric::fourier::Fourier,
};

/// Brightnesses to try on a network that takes k-space unscaled, in whatever units it was trained.
const UNITS: [f64; 5] = [1.0, 1e2, 1e-2, 1e4, 1e-4];
/// Layouts that match within this of the best are as good, and the one nearest to the user's is taken.
const TIE: f32 = 0.05;
/// A match in magnitude alone hides a wrong sign pattern, so it ranks below one in the signed image.
const MAGNITUDE_WEIGHT: f32 = 0.9;

pub(super) struct Finding {
    pub is_complex: bool,
    pub reconstructs: bool,
    /// A brightness of the phantom that suits the network.
    pub unit: f64,
}

struct Candidate {
    layout: Layout,
    likeness: f32,
    brightness: f32,
}

pub(super) fn examine(model: &Model) -> Result<Finding> {
    let (matrix, given) = (model.manifest.matrix, model.layout());
    let ends = Ends::of(&lower(&model.onnx, &model.manifest.outputs, None)?, model.input_size(matrix), matrix, None);
    let mut network = Blueprint::new(model, matrix, NetworkOptions::OFFLINE)?.build_untested()?;
    let is_complex = network.ports.is_complex;
    let phantom = Phantom::clean(matrix, Sampler::of(model, matrix)?);
    let mut matcher = Matcher::new(matrix, &phantom.image);
    // The best of many shifts and layouts looks alike by chance, the more so the fewer pixels there are.
    let least = (5.5 / (matrix.pixels() as f32).sqrt()).clamp(0.5, 0.8);

    for unit in UNITS.into_iter().take(if given.scale == Scale::None { UNITS.len() } else { 1 }) {
        let mut candidates = Vec::new();
        // Each run may stream gigabytes, so other inputs are tried at the usual brightness only.
        for choice in 0..if unit == 1.0 { 32 } else { 2 } {
            let changed = |bit: u32, option: bool| option != (choice >> bit & 1 == 1);
            let layout = Layout {
                transpose: changed(0, given.transpose),
                conjugate: changed(1, given.conjugate),
                uncentred: changed(2, given.uncentred),
                column_order: changed(3, given.column_order),
                interleaved: changed(4, given.interleaved),
                flip: [false; 2],
                shift: [0; 2],
                ..given.clone()
            };
            network.ports = Ports::new(&layout, &ends)?;
            matcher.compare(network.images_of(&phantom.input(unit)), &layout, given, &mut candidates);
        }
        let best = candidates.iter().map(|candidate| candidate.likeness).fold(0.0, f32::max);
        let is_good = |candidate: &&Candidate| candidate.likeness >= least.max(best - TIE);
        let good = candidates.iter().filter(is_good);
        let Some(nearest) = good.min_by_key(|candidate| distance(given, &candidate.layout)) else { continue };
        if distance(given, &nearest.layout) > 0 {
            // At the wrong scale a denoiser wipes the phantom out, and lets only a scrambled one through.
            let mut rescaled = Vec::new();
            for scale in [Scale::default(), Scale::Noise, Scale::Rms] {
                let layout = Layout { scale, flip: [false; 2], shift: [0; 2], ..given.clone() };
                (network.scale, network.ports) = (scale, Ports::new(&layout, &ends)?);
                matcher.compare(network.images_of(&phantom.input(unit)), &layout, given, &mut rescaled);
            }
            let keeps_place = |layout: &Layout| (layout.flip, layout.shift) == (given.flip, given.shift);
            let remedy = rescaled.iter().filter(is_good).find(|candidate| keeps_place(&candidate.layout));
            return Err(refusal(given, &remedy.unwrap_or(nearest).layout));
        }
        network.ports = Ports::new(given, &ends)?;
        let real = network.images_of(&phantom.input(unit)).to_vec();
        let imaginary = network.images_of(&phantom.times_i().input(unit));
        if is_complex {
            check_imaginary_part(matcher.likeness_to_i_times(imaginary, &real), least, given)?;
        } else if deviation(imaginary) < 0.5 * deviation(&real) {
            log::warn!(
                "the network gives only the real part: unless your images have no phase, add `Layout::run_twice` \
                 or `ImportOptions::imaginary`"
            );
        }
        if !(0.67..1.5).contains(&nearest.brightness) {
            let (brightness, factor) = (nearest.brightness, given.output_factor / nearest.brightness);
            log::warn!(
                "the network's image is {brightness:.3} times as bright as the inverse FFT: \
                 try `Layout::output_factor` = {factor:.4}"
            );
        }
        return Ok(Finding { is_complex, reconstructs: true, unit });
    }
    Ok(Finding { is_complex, reconstructs: false, unit: 1.0 })
}

/// The real phantom says nothing about the imaginary part, which may come from another network.
fn check_imaginary_part(likeness: f32, least: f32, given: &Layout) -> Result<()> {
    if likeness >= least {
        return Ok(());
    }
    if likeness <= -least {
        return Err(refusal(given, &Layout { conjugate_output: !given.conjugate_output, ..given.clone() }));
    }
    Err(ModelError::Orientation {
        flaw: "right in its real part, but mirrored, shifted or missing in its imaginary part".into(),
        remedy: "give an `ImportOptions::imaginary` network with the first one's layout, or `Layout::run_twice` if \
                 the first gives the real part, or neither if it gives the magnitude"
            .into(),
    })
}

/// The fields that only `layout` sets so.
fn extra_fields(layout: &Layout, other: &Layout) -> Vec<String> {
    let others = other.set_fields();
    layout.set_fields().into_iter().filter(|field| !others.contains(field)).collect()
}

fn distance(given: &Layout, layout: &Layout) -> usize {
    extra_fields(given, layout).len() + extra_fields(layout, given).len()
}

fn refusal(given: &Layout, right: &Layout) -> ModelError {
    let flaws = [
        (given.flip != right.flip || given.conjugate != right.conjugate, "mirrored"),
        (given.transpose != right.transpose || given.column_order != right.column_order, "transposed"),
        (given.shift != right.shift, "shifted"),
        (given.conjugate_output != right.conjugate_output, "conjugated"),
        (given.interleaved != right.interleaved || given.uncentred != right.uncentred, "scrambled"),
        (given.scale != right.scale, "blurred"),
    ];
    let flaws: Vec<_> = flaws.into_iter().filter_map(|(found, flaw)| found.then_some(flaw)).collect();
    let changes = [("add", extra_fields(right, given)), ("drop", extra_fields(given, right))];
    let changes = changes.iter().filter(|(_, fields)| !fields.is_empty());
    let changes: Vec<_> = changes.map(|(verb, fields)| format!("{verb} {}", fields.join(" "))).collect();
    ModelError::Orientation { flaw: flaws.join(" and "), remedy: changes.join(" and ") }
}

/// Correlates edges, which a shift of one pixel destroys and a blur or an offset does not.
struct Matcher {
    matrix: Matrix,
    fourier: Fourier,
    /// For each frequency: the gain of a gradient.
    weights: Vec<f32>,
    phantom: Vec<Complex32>,
    phantom_deviation: f32,
}

impl Matcher {
    fn new(matrix: Matrix, phantom: &[Complex32]) -> Self {
        let gain =
            |index: usize, side: usize| (std::f32::consts::PI * (index as f32 - (side / 2) as f32) / side as f32).sin();
        let weight =
            |at: usize| gain(at / matrix.columns, matrix.rows).hypot(gain(at % matrix.columns, matrix.columns));
        let weights = (0..matrix.pixels()).map(weight).collect();
        let phantom_deviation = deviation(phantom);
        let mut matcher =
            Self { matrix, fourier: Fourier::new(matrix), weights, phantom: Vec::new(), phantom_deviation };
        matcher.phantom = matcher.edges(phantom.to_vec());
        matcher
    }

    /// The spectrum of an image's edges, with a norm of 1.
    fn edges(&mut self, mut image: Vec<Complex32>) -> Vec<Complex32> {
        self.fourier.forward_in_place(&mut image);
        image.iter_mut().zip(&self.weights).for_each(|(sample, weight)| *sample *= weight);
        let norm = image.iter().map(|sample| f64::from(sample.norm()).powi(2)).sum::<f64>().sqrt() as f32;
        image.into_iter().map(|sample| sample / norm).collect()
    }

    /// From -1 to 1.
    fn likeness_to_i_times(&mut self, image: &[Complex32], other: &[Complex32]) -> f32 {
        let (image, other) = (self.edges(image.to_vec()), self.edges(other.to_vec()));
        image.iter().zip(other).map(|(sample, other)| (sample * other.conj()).im).sum()
    }

    /// Adds a candidate for each mirror image at its best shift, and at the shift that the user gave.
    fn compare(&mut self, image: &[Complex32], layout: &Layout, given: &Layout, candidates: &mut Vec<Candidate>) {
        let Matrix { rows, columns } = self.matrix;
        let brightness = deviation(image) / self.phantom_deviation;
        for flip in [[false, false], [false, true], [true, false], [true, true]] {
            let mirror = Layout { flip, ..Layout::default() };
            let signed: Vec<_> = mirror.pixels(self.matrix, self.matrix).map(|at| image[at]).collect();
            let magnitude = signed.iter().map(|pixel| pixel.norm().into()).collect();
            for (image, weight) in [(signed, 1.0), (magnitude, MAGNITUDE_WEIGHT)] {
                let mut overlap = self.edges(image);
                overlap.iter_mut().zip(&self.phantom).for_each(|(sample, phantom)| *sample = phantom * sample.conj());
                self.fourier.inverse_in_place(&mut overlap);
                let likeness = |at: usize| weight * overlap[at].norm() * (overlap.len() as f32).sqrt();
                let best = (0..overlap.len()).max_by(|&a, &b| likeness(a).total_cmp(&likeness(b))).unwrap_or(0);
                let best_shift =
                    [(best / columns) as i32 - rows as i32 / 2, (best % columns) as i32 - columns as i32 / 2];
                for shift in [best_shift, given.shift] {
                    let wrap =
                        |shift: i32, side: usize| (i64::from(shift) + side as i64 / 2).rem_euclid(side as i64) as usize;
                    let likeness = likeness(wrap(shift[0], rows) * columns + wrap(shift[1], columns));
                    candidates.push(Candidate {
                        layout: Layout { flip, shift, ..layout.clone() },
                        likeness,
                        brightness,
                    });
                }
            }
        }
    }
}

fn deviation(image: &[Complex32]) -> f32 {
    let mean = image.iter().sum::<Complex32>() / image.len() as f32;
    (image.iter().map(|pixel| (pixel - mean).norm_sqr()).sum::<f32>() / image.len() as f32).sqrt()
}
