//! The passes of the default model: the clean one, and then one probe after another, each sized by the noise.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::Outcome;
use crate::{
    Complex32, Matrix,
    engine::{
        SliceError,
        chain::{Chain, Feed},
        crew::Crew,
        intake::Intake,
        stopwatch::Stopwatch,
    },
    frame::Geometry,
    model::Stages,
    numeric::memory::Memory,
    scores::{self, ANATOMY, PlaneImages, Probes, Region, Tally},
};

/// With noise in this range, as a share of the brightness, so little of a probe comes through that one no longer ranks
/// errors well. Beyond the range the slice is referred anyway.
const VERY_NOISY: Range<f32> = 0.1..0.2;
const PROBES_WHEN_VERY_NOISY: usize = 2;
/// The uncertainty map rests on single pixels, and so on more probes than the scores.
const PROBES_FOR_SPREAD: usize = 4;
/// A probe runs on the anatomy and this many pixels around it. What lies beyond moves the scores by about 1%.
const MARGIN: usize = 2;

pub(super) struct Staged {
    matrix: Matrix,
    pub least_probes: usize,
    /// Whether a very noisy slice may take more.
    may_add_probes: bool,
    probe_size: f32,
    pool: Probes,
    chain: Chain,
    /// The inverse FFT plus a probe during a pass, and the probe alone after it.
    probe: Vec<Complex32>,
    perturbed: Vec<Complex32>,
}

impl Staged {
    pub fn new(
        geometry: &Geometry,
        filler_stages: usize,
        may_add_probes: bool,
        probes: usize,
        probe_size: f32,
        memory: &mut Memory,
    ) -> Self {
        Self {
            matrix: geometry.matrix(),
            least_probes: probes,
            may_add_probes,
            probe_size,
            pool: Probes::pool(geometry.matrix().pixels(), memory),
            chain: Chain::new(geometry, filler_stages, memory),
            probe: memory.zeros(geometry.voxels()),
            perturbed: memory.zeros(geometry.voxels()),
        }
    }

    pub fn run(
        &mut self,
        intake: &Intake,
        wants_spread: bool,
        outcome: &mut Outcome,
        crew: &mut Crew,
        stopwatch: &mut Stopwatch,
    ) -> Result<(), SliceError> {
        let (matrix, pixels, plain) = (self.matrix, self.matrix.pixels(), intake.image());
        let (noise, pattern) = (&intake.noise.map, intake.findings.pattern);
        let feed = match intake.findings.is_filled {
            true => Feed::for_filler(noise, pattern.share, intake.noise.brightness, pattern.gaps),
            false => Feed::for_denoiser(noise),
        };
        self.chain.prepare(plain, &intake.sampling, feed, crew)?;
        self.chain.pass(plain, feed, |_| Region::whole(matrix), &mut outcome.image, crew)?;
        if let Some(stages) = crew.stages().filter(|_| outcome.planes.len() == 1 && feed.gaps.is_none()) {
            stages.denoiser_times().for_each(|(name, time)| stopwatch.part(name, time));
        }
        stopwatch.lap("rest of the network");

        crew.each(outcome.image.chunks_exact(pixels).zip(&mut outcome.planes), |worker, (image, plane)| {
            plane.measure_brightness(image, &mut worker.scratch);
        })?;
        outcome.take_brightest();
        let (clean, air) = (&outcome.image, ANATOMY * outcome.brightness);
        let images_of = |plane: usize| {
            let [plain, clean] = [plain, clean].map(|volume| &volume[plane * pixels..][..pixels]);
            PlaneImages { matrix, plain, measured: plain, clean, is_complex: true, noise, air }
        };
        let measured = feed.gaps.map_or(Ok(plain), |gaps| self.chain.fill_in(plain, clean, gaps, crew))?;
        crew.each(
            measured.chunks_exact(pixels).zip(&mut outcome.planes).enumerate(),
            |worker, (index, (measured, plane))| {
                let (tally, anatomy) =
                    Tally::of_clean(&PlaneImages { measured, ..images_of(index) }, &mut worker.scratch);
                (plane.tally, plane.region) = (tally, around(&anatomy, matrix));
            },
        )?;
        stopwatch.lap("scores");

        // The planes of a volume lend each other their probes, so only a slice needs more.
        let is_very_noisy = outcome.planes.len() == 1 && VERY_NOISY.contains(&(noise.level / outcome.brightness));
        outcome.probes =
            self.least_probes.max(if self.may_add_probes && is_very_noisy { PROBES_WHEN_VERY_NOISY } else { 1 });
        outcome.probe_amplitude = self.probe_size * feed.unit;
        for probe in 0..outcome.probes {
            self.perturb(plain, feed, probe, |plane| outcome.planes[plane].region.clone(), crew)?;
            let planes = outcome.planes.iter_mut().zip(outcome.total_change.chunks_exact_mut(pixels));
            let passes = self.probe.chunks_exact_mut(pixels).zip(self.perturbed.chunks_exact(pixels));
            crew.each(planes.zip(passes).enumerate(), |_, (index, ((plane, total_change), (push, perturbed)))| {
                let images = images_of(index);
                push.iter_mut().zip(images.plain).for_each(|(push, plain)| *push -= plain);
                plane.tally.add_probe(&images, probe, (push, 1.0), perturbed, total_change, &plane.region, true);
            })?;
        }
        stopwatch.lap("probes");

        if wants_spread {
            outcome.total_change.fill(Complex32::ZERO);
            let amplitude = outcome.probe_amplitude * (noise.level / feed.noise_sd) * (PROBES_FOR_SPREAD as f32).sqrt();
            for probe in 0..PROBES_FOR_SPREAD {
                self.perturb(plain, feed, probe, |_| Region::whole(matrix), crew)?;
                for (index, spread) in outcome.total_change.chunks_exact_mut(pixels).enumerate() {
                    let amplitude_at = |row: usize, column: usize| amplitude * noise.rows[row] * noise.columns[column];
                    scores::add_spread(
                        &images_of(index),
                        &self.perturbed[index * pixels..],
                        amplitude_at,
                        cast_slice_mut(spread),
                    );
                }
            }
            stopwatch.lap("uncertainty");
        }
        Ok(())
    }

    /// Runs one perturbed pass. The probe has the shape of the noise, and lies on the measured samples alone.
    fn perturb(
        &mut self,
        plain: &[Complex32],
        feed: Feed<'_>,
        probe: usize,
        region_of: impl Fn(usize) -> Region + Sync,
        crew: &mut Crew,
    ) -> Result<(), SliceError> {
        let (pixels, planes) = (self.matrix.pixels(), plain.len() / self.matrix.pixels());
        crew.each(self.probe.chunks_exact_mut(pixels).enumerate(), |worker, (index, plane)| {
            feed.noise.shape(
                self.pool.plane(probe * planes + index),
                self.probe_size * feed.unit,
                &mut worker.leveller,
                plane,
            );
        })?;
        feed.gaps.map_or(Ok(()), |gaps| self.chain.keep_measured(&mut self.probe, gaps, crew))?;
        self.probe.iter_mut().zip(plain).for_each(|(probe, plain)| *probe += plain);
        self.chain.pass(&self.probe, feed, region_of, &mut self.perturbed, crew)
    }
}

/// The region that a probe runs on. It lies on the grid that the stages' strides lay over the whole plane, or the same
/// input would give another output.
fn around(anatomy: &Region, matrix: Matrix) -> Region {
    let widened = |span: &Range<usize>, side: usize| {
        let end = side.min((span.end + MARGIN).next_multiple_of(Stages::MULTIPLE).max(Stages::SIDES[0]));
        let start = span.start.saturating_sub(MARGIN).min(end - Stages::SIDES[0]);
        start - start % Stages::MULTIPLE..end
    };
    if anatomy.rows.is_empty() {
        return Region::default();
    }
    Region { rows: widened(&anatomy.rows, matrix.rows), columns: widened(&anatomy.columns, matrix.columns) }
}
