//! The passes over a frame: the clean one, and then one probe after another, each added to the sums of its planes.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Input, Network};
use crate::{
    Complex32, Matrix, SliceError,
    frame::{Geometry, Stopwatch},
    numeric::{complex::in_phase, lanes, matrix::Region, memory::Memory},
    scores::{self, ANATOMY, Blocks, PassSummary, PassSums, PlaneImages, PlaneRecord, ProbePass},
    workers::{PerWorker, Workers},
};

pub(crate) struct Prober {
    pub network: Box<dyn Network>,
    matrix: Matrix,
    /// Otherwise the network's image is real, and stands for the magnitude.
    pub is_complex: bool,
    /// The network's image, in working units.
    pub image: Vec<Complex32>,
    /// It holds the image of the measured samples, then what the probes together did, and at last the spread.
    scratch: Vec<Complex32>,
    /// The input without the samples that the model's own mask leaves out. It is empty if there is no such mask.
    under_mask: Vec<Complex32>,
    blocks: PerWorker<Blocks>,
    pub planes: Vec<PlaneRecord>,
    pub passes: PassSummary,
}

impl Prober {
    pub fn new(
        network: Box<dyn Network>,
        is_complex: bool,
        has_own_mask: bool,
        geometry: &Geometry,
        workers: usize,
        memory: &mut Memory,
    ) -> Self {
        let matrix = geometry.matrix();
        Self {
            matrix,
            is_complex,
            image: memory.zeros(geometry.voxels()),
            scratch: memory.zeros(geometry.voxels()),
            under_mask: memory.zeros(if has_own_mask { geometry.voxels() } else { 0 }),
            blocks: PerWorker::new((0..workers).map(|_| Blocks::new(matrix, memory)).collect::<Vec<_>>(), memory),
            planes: memory.zeros(geometry.work[0]),
            passes: PassSummary::default(),
            network,
        }
    }

    /// Two images that are free until [`Prober::run`].
    pub fn room(&mut self) -> [&mut [Complex32]; 2] {
        [&mut self.image, &mut self.scratch]
    }

    /// The square of the deviation that noise leaves in a pixel of the network's image, over the noise there.
    pub fn spread(&self, plane: usize, pixel: usize) -> f32 {
        cast_slice(&self.scratch)[2 * plane * self.matrix.pixels() + pixel]
    }

    /// Runs every pass. The image will be multiplied by `shading`, so the sums are too. With `wants_spread`, it also
    /// prepares [`Prober::spread`].
    pub fn run(
        &mut self,
        input: Input<'_>,
        shading: Option<&[f32]>,
        wants_spread: bool,
        workers: &mut Workers,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        let mut under_mask = std::mem::take(&mut self.under_mask);
        let mut run = || {
            let mut plain = input.plain;
            if !under_mask.is_empty() {
                under_mask.copy_from_slice(plain);
                input.round_trip.keep_measured(&mut under_mask, workers)?;
                plain = &under_mask;
            }
            let (step, pixels) = (self.network.planes_at_once(), self.matrix.pixels());
            // Steps that come once for each plane are timed together.
            let (mut squared_deviation, mut untimed) = (0.0, Stopwatch::new(0, &mut Memory::counting()));
            for first in (0..self.planes.len()).step_by(step) {
                let part = first * pixels..(first + step) * pixels;
                let (input, shading) = (Input { plain: &plain[part.clone()], ..input }, shading.map(|all| &all[part]));
                let stopwatch = if step == self.planes.len() { &mut *stopwatch } else { &mut untimed };
                let deviation =
                    self.run_planes(first..first + step, &input, shading, wants_spread, workers, stopwatch)?;
                squared_deviation += deviation * deviation * step as f32 / self.planes.len() as f32;
            }
            if step < self.planes.len() {
                stopwatch.lap("network and scores");
            }
            self.passes.probe_deviation = squared_deviation.sqrt();
            self.passes.brightness = brightest(&self.planes);
            Ok(())
        };
        let outcome = run();
        self.under_mask = under_mask;
        outcome
    }

    /// Returns the deviation of their probes.
    fn run_planes(
        &mut self,
        planes: Range<usize>,
        input: &Input<'_>,
        shading: Option<&[f32]>,
        wants_spread: bool,
        workers: &mut Workers,
        stopwatch: &mut Stopwatch,
    ) -> Result<f32, SliceError> {
        let Self { matrix, is_complex, .. } = *self;
        let (pixels, noise, is_whole_frame) =
            (matrix.pixels(), &input.acquisition.noise, planes.len() == self.planes.len());
        let part = planes.start * pixels..planes.end * pixels;
        let (clean, scratch, records) =
            (&mut self.image[part.clone()], &mut self.scratch[part], &mut self.planes[planes]);
        self.network.run(input, clean, workers, stopwatch)?;
        stopwatch.lap("rest of the network");

        let shading_of = |plane: usize| shading.map(|shading| &shading[plane * pixels..][..pixels]);
        workers.each(clean.chunks_exact(pixels).zip(&mut *records).enumerate(), |_, (plane, (image, record))| {
            let gain = |at: usize| shading_of(plane).map_or(1.0, |shading| shading[at] * shading[at]);
            record.brightness = lanes::brightness(pixels, |at| image[at].norm_sqr() * gain(at));
        })?;
        // Until all planes have been through the network, the inverse FFT says how bright the frame is.
        let brightness = if is_whole_frame { brightest(records) } else { noise.brightness };
        let images_of = |plane: usize| {
            let [plain, clean] = [input.plain, clean].map(|volume| &volume[plane * pixels..][..pixels]);
            let (shading, air) = (shading_of(plane), ANATOMY * brightness);
            PlaneImages { matrix, plain, measured: plain, clean, is_complex, shading, noise: &noise.map, air }
        };
        let mut measured = input.plain;
        if input.round_trip.has_gaps() {
            let estimate = || {
                input
                    .plain
                    .iter()
                    .zip(&*clean)
                    .map(|(&plain, &pixel)| if is_complex { pixel } else { in_phase(pixel.re.abs(), plain) })
            };
            input.round_trip.missed_by(estimate(), input.plain, scratch, workers)?;
            scratch.iter_mut().zip(estimate()).for_each(|(missed, estimate)| *missed += estimate);
            measured = scratch;
        }
        let probing = self.network.probing(input);
        workers.each(
            measured.chunks_exact(pixels).zip(&mut *records).enumerate(),
            |worker, (plane, (measured, record))| {
                let (images, blocks) = (&PlaneImages { measured, ..images_of(plane) }, &mut self.blocks.of(worker));
                (record.totals, record.region) =
                    PassSums::of_clean(images, probing.window, &mut worker.scratch, blocks);
            },
        )?;
        stopwatch.lap("scores");

        self.passes.probes = probing.for_scores;
        for probe in 0..probing.for_scores {
            let pass = self.network.perturb(input, probe, &|plane| records[plane].region.clone(), workers)?;
            let planes = records.iter_mut().zip(scratch.chunks_exact_mut(pixels)).enumerate();
            workers.each(planes, |worker, (plane, (PlaneRecord { totals, region, .. }, total_change))| {
                let [push, image] = [pass.probe, pass.image].map(|volume| &volume[plane * pixels..][..pixels]);
                let (amplitude, in_anatomy) = (pass.amplitude, probing.is_like_noise);
                let pass = ProbePass { index: probe, probe: push, amplitude, image, window: region, in_anatomy };
                totals.add_probe(&images_of(plane), &pass, &mut worker.scratch, total_change);
            })?;
        }
        stopwatch.lap("probes");

        if wants_spread {
            scratch.fill(Complex32::ZERO);
            let amplitude = probing.deviation_in_image * (probing.for_spread as f32).sqrt();
            let amplitude_at = |row: usize, column: usize| match probing.is_like_noise {
                true => amplitude * noise.map.rows[row] * noise.map.columns[column],
                false => amplitude,
            };
            for probe in 0..probing.for_spread {
                let pass = self.network.perturb(input, probe, &|_| Region::whole(matrix), workers)?;
                for (plane, (spread, image)) in
                    scratch.chunks_exact_mut(pixels).zip(pass.image.chunks(pixels)).enumerate()
                {
                    scores::add_spread(&images_of(plane), image, amplitude_at, cast_slice_mut(spread));
                }
            }
            stopwatch.lap("uncertainty");
        }
        Ok(probing.deviation)
    }
}

fn brightest(planes: &[PlaneRecord]) -> f32 {
    planes.iter().map(|plane| plane.brightness).fold(0.0, f32::max)
}
