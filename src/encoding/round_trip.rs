//! The encoding and then its adjoint, which takes out of an image what was not measured. The filler steps by it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{grid::Grid, off_grid::OffGrid};
use crate::{
    Complex32, SliceError,
    frame::Geometry,
    numeric::{lanes::widest, memory::Memory},
    workers::Workers,
};

pub(crate) struct RoundTrip {
    pub grid: Grid,
    off_grid: Option<Mutex<OffGrid>>,
    /// The sensitivity of each whitened coil. It is empty unless the engine takes several channels with gaps.
    pub(super) maps: Vec<Complex32>,
    /// How many of them the frame in hand uses: none unless it has several coils and gaps.
    pub(super) coils: usize,
    voxels: usize,
    /// What one coil sees, and the sum over the coils.
    scratch: Mutex<[Vec<Complex32>; 2]>,
}

impl RoundTrip {
    /// `has_mask` is for a network that fills gaps, and `has_maps` for one that does so with several coils.
    pub(super) fn new(
        geometry: &Geometry,
        off_grid: Option<OffGrid>,
        [has_mask, has_maps]: [bool; 2],
        memory: &mut Memory,
    ) -> Self {
        let (voxels, encoded) = (geometry.voxels(), geometry.encoded.iter().product::<usize>());
        Self {
            grid: Grid::new(geometry, has_mask && off_grid.is_none(), memory),
            off_grid: off_grid.map(Mutex::new),
            // The centre of k-space is transformed in here, before any of it is cropped.
            maps: memory.zeros(if has_maps { geometry.channels * encoded } else { 0 }),
            coils: 0,
            voxels,
            scratch: Mutex::new([(); 2].map(|()| memory.zeros(if has_maps { voxels } else { 0 }))),
        }
    }

    pub(super) fn off_grid(&self) -> Option<MutexGuard<'_, OffGrid>> {
        self.off_grid.as_ref().map(locked)
    }

    pub fn has_gaps(&self) -> bool {
        self.off_grid.is_some() || self.grid.has_gaps()
    }

    /// The shares of [`RoundTrip::missed_by`] that the filler adds to its estimate before each stage, one after another.
    pub fn steps(&self) -> &'static [f32] {
        if self.off_grid().is_some_and(|off_grid| off_grid.overshoots) {
            // The short step takes back what the whole one overshot.
            &[1.0, 0.4]
        } else if self.coils > 0 {
            // Coils undo folds only bit by bit. More steps would bring in noise that the filler is not told of.
            &[1.0, 1.0]
        } else {
            &[1.0]
        }
    }

    /// Works in place.
    pub fn keep_measured(&self, image: &mut [Complex32], workers: &mut Workers) -> Result<(), SliceError> {
        if self.coils == 0 {
            return self.in_one_channel(image, workers);
        }
        let [seen, total] = &mut *locked(&self.scratch);
        self.sum_over_coils(seen, total, |_, map, seen| {
            multiply(seen, map, image);
            self.in_one_channel(seen, workers)
        })?;
        image.copy_from_slice(total);
        Ok(())
    }

    /// Writes the adjoint of what `estimate` leaves of the samples, whose own adjoint is `plain`. Adding that to the
    /// estimate puts the measured samples in place of its own.
    pub fn missed_by(
        &self,
        estimate: impl Iterator<Item = Complex32>,
        plain: &[Complex32],
        missed: &mut [Complex32],
        workers: &mut Workers,
    ) -> Result<(), SliceError> {
        missed.iter_mut().zip(estimate).for_each(|(missed, estimate)| *missed = estimate);
        self.keep_measured(missed, workers)?;
        missed.iter_mut().zip(plain).for_each(|(missed, plain)| *missed = plain - *missed);
        Ok(())
    }

    /// Writes the adjoint of noise in the measured samples. `white` fills an image with noise for the coil of this number.
    pub fn noise(
        &self,
        noise: &mut [Complex32],
        workers: &mut Workers,
        white: impl Fn(usize, &mut [Complex32], &mut Workers) -> Result<(), SliceError>,
    ) -> Result<(), SliceError> {
        let mut in_coil = |coil: usize, image: &mut [Complex32]| {
            white(coil, image, workers)?;
            self.off_grid().iter_mut().for_each(|off_grid| off_grid.colour(image));
            self.grid.keep_measured(image, workers)
        };
        if self.coils == 0 {
            return in_coil(0, noise);
        }
        self.sum_over_coils(&mut locked(&self.scratch)[0], noise, |coil, _, seen| in_coil(coil, seen))
    }

    /// Replaces each sensitivity by the image that its coil would have given of `estimate`.
    pub(super) fn predict_coils(&mut self, estimate: &[Complex32], workers: &mut Workers) -> Result<(), SliceError> {
        for map in self.maps.chunks_exact_mut(self.voxels).take(self.coils) {
            map.iter_mut().zip(estimate).for_each(|(map, pixel)| *map *= pixel);
            self.grid.keep_measured(map, workers)?;
        }
        Ok(())
    }

    /// Shows `look` what a mixture of the whitened coils sees of `estimate`. A lone coil sees it as it is.
    pub(super) fn seen_by<T>(
        &self,
        mixture: impl Iterator<Item = Complex32>,
        estimate: &[Complex32],
        look: impl FnOnce(&[Complex32]) -> T,
    ) -> T {
        let [seen, sensitivity] = &mut *locked(&self.scratch);
        sensitivity.fill(Complex32::ZERO);
        for (map, share) in self.maps.chunks_exact(self.voxels).zip(mixture).take(self.coils) {
            sensitivity.iter_mut().zip(map).for_each(|(sum, map)| *sum += map * share);
        }
        multiply(seen, sensitivity, estimate);
        look(if self.coils == 0 { estimate } else { seen })
    }

    fn in_one_channel(&self, image: &mut [Complex32], workers: &mut Workers) -> Result<(), SliceError> {
        self.off_grid().iter_mut().for_each(|off_grid| off_grid.keep_measured(image));
        self.grid.keep_measured(image, workers)
    }

    /// `fill` is told a coil's number and sensitivity, and writes its image. Those are combined in `total`.
    fn sum_over_coils(
        &self,
        seen: &mut [Complex32],
        total: &mut [Complex32],
        mut fill: impl FnMut(usize, &[Complex32], &mut [Complex32]) -> Result<(), SliceError>,
    ) -> Result<(), SliceError> {
        total.fill(Complex32::ZERO);
        for (coil, map) in self.maps.chunks_exact(self.voxels).take(self.coils).enumerate() {
            fill(coil, map, seen)?;
            widest(
                #[inline(always)]
                || total.iter_mut().zip(&*seen).zip(map).for_each(|((total, seen), map)| *total += seen * map.conj()),
            );
        }
        Ok(())
    }
}

fn multiply(product: &mut [Complex32], first: &[Complex32], second: &[Complex32]) {
    widest(
        #[inline(always)]
        || product.iter_mut().zip(first).zip(second).for_each(|((product, first), second)| *product = first * second),
    );
}

/// The passes share the round trip, but only the calling thread ever takes its scratch.
fn locked<T>(value: &Mutex<T>) -> MutexGuard<'_, T> {
    value.lock().unwrap_or_else(PoisonError::into_inner)
}
