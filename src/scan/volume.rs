//! The k-space of a slice or slab, and how it is cut into planes.

use ndarray::{Array2, Array4, ArrayRef, ArrayView2, Axis, Dimension, Slice, s};

use super::Framing;
use crate::{Complex32, fourier::LineFourier};

/// One line in this many may be missing without changing what kind of scan it is.
const LINES_PER_EMPTY_LINE: usize = 10;
const PARTITION: Axis = Axis(0);

/// The centred k-space of one 2D slice or 3D slab. Samples that were never acquired are zero.
#[derive(Clone, Debug)]
pub struct Volume {
    /// Shaped (partitions, coils, rows, columns).
    pub kspace: Array4<Complex32>,
    /// What is delivered.
    pub framing: Framing,
    /// For each coil, the deviation of the noise in each part of a measured sample, where it is known.
    pub noise_sd: Vec<Option<f32>>,
}

/// What the transform along the partition axis hides from the engine.
#[derive(Clone, Copy, Debug)]
pub(super) struct PartitionSampling {
    /// A line is missing between two measured partitions.
    pub has_gaps: bool,
    /// So many are that the planes fold into each other.
    pub is_undersampled: bool,
    /// The noise in a sample of a plane, over that in a measured sample.
    pub noise_factor: f32,
}

impl Volume {
    /// Turns partitions into planes, and removes as much oversampling as can go before the gate.
    pub(super) fn cut_into_planes(&mut self) -> PartitionSampling {
        let mut sampling = PartitionSampling { has_gaps: false, is_undersampled: false, noise_factor: 1.0 };
        if self.kspace.len_of(PARTITION) > 1 {
            sampling = self.partition_sampling();
            inverse(&mut self.kspace, PARTITION);
            crop(&mut self.kspace, PARTITION, self.framing.kept[0]);
        }
        for (axis, kept) in [(Axis(3), self.framing.kept[2]), (Axis(2), self.framing.kept[1])] {
            // Cropping smears missing lines, which the gate must see. Such an axis is cropped after it.
            if kept < self.kspace.len_of(axis) && self.is_fully_sampled(axis) {
                inverse(&mut self.kspace, axis);
                crop(&mut self.kspace, axis, kept);
                forward(&mut self.kspace, axis);
            }
        }
        sampling
    }

    fn partition_sampling(&self) -> PartitionSampling {
        let (partitions, _, rows, _) = self.kspace.dim();
        let (mut lines, mut gaps, mut used_rows) = (0, 0, 0);
        for row in 0..rows {
            let (present, missing) =
                extent((0..partitions).map(|at| has_signal(&self.kspace.slice(s![at, .., row, ..]))));
            (lines, gaps, used_rows) = (lines + present, gaps + missing, used_rows + usize::from(present > 0));
        }
        PartitionSampling {
            has_gaps: gaps > 0,
            is_undersampled: gaps * LINES_PER_EMPTY_LINE > lines + gaps,
            noise_factor: (lines as f32 / (partitions * used_rows.max(1)) as f32).sqrt(),
        }
    }

    fn is_fully_sampled(&self, axis: Axis) -> bool {
        let (present, gaps) = extent(self.kspace.axis_iter(axis).map(|samples| has_signal(&samples)));
        let length = self.kspace.len_of(axis);
        present == 0 || (gaps == 0 && (length - present) * LINES_PER_EMPTY_LINE <= length)
    }
}

impl Framing {
    /// Crops the image of a plane and interpolates it, keeping the brightness of its pixels.
    pub(super) fn apply(&self, mut image: ArrayView2<'_, Complex32>) -> Array2<Complex32> {
        (0..2).for_each(|axis| {
            image.slice_axis_inplace(Axis(axis), middle(image.len_of(Axis(axis)), self.kept[axis + 1]))
        });
        let mut image = image.to_owned();
        for (axis, delivered) in [(Axis(0), self.delivered[1]), (Axis(1), self.delivered[2])] {
            let (kept, mut shape) = (image.len_of(axis), image.raw_dim());
            if delivered > kept {
                forward(&mut image, axis);
                shape[axis.index()] = delivered;
                let mut padded = Array2::zeros(shape);
                padded
                    .slice_axis_mut(axis, middle(delivered, kept))
                    .assign(&(image * (delivered as f32 / kept as f32).sqrt()));
                inverse(&mut padded, axis);
                image = padded;
            }
        }
        image
    }
}

fn has_signal<D: Dimension>(samples: &ArrayRef<Complex32, D>) -> bool {
    samples.iter().any(|&sample| sample != Complex32::ZERO)
}

/// How many lines are present, and how many are missing between the first and the last of those.
fn extent(lines: impl Iterator<Item = bool>) -> (usize, usize) {
    let present: Vec<_> = lines.enumerate().filter_map(|(index, is_present)| is_present.then_some(index)).collect();
    (present.len(), present.windows(2).map(|pair| pair[1] - pair[0] - 1).sum())
}

/// The `kept` indices whose own centre is that of the whole axis.
fn middle(length: usize, kept: usize) -> Slice {
    let first = length / 2 - kept / 2;
    Slice::from(first..first + kept)
}

fn crop(array: &mut Array4<Complex32>, axis: Axis, kept: usize) {
    array.slice_axis_inplace(axis, middle(array.len_of(axis), kept));
}

fn inverse<D: Dimension>(array: &mut ArrayRef<Complex32, D>, axis: Axis) {
    let mut fourier = LineFourier::new(array.len_of(axis));
    let mut line = vec![Complex32::ZERO; array.len_of(axis)];
    for mut lane in array.lanes_mut(axis) {
        line.iter_mut().enumerate().for_each(|(index, value)| *value = lane[index]);
        fourier.inverse(&mut line);
        line.iter().enumerate().for_each(|(index, &value)| lane[index] = value);
    }
}

fn forward<D: Dimension>(array: &mut ArrayRef<Complex32, D>, axis: Axis) {
    conjugate(array);
    inverse(array, axis);
    conjugate(array);
}

pub(super) fn conjugate<D: Dimension>(array: &mut ArrayRef<Complex32, D>) {
    array.mapv_inplace(|value| value.conj());
}
