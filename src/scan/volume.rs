//! The k-space of a slice or slab, and how it is cut into planes.

use ndarray::{Array2, Array3, Array4, ArrayRef, ArrayView2, Axis, Dimension, Slice};

use super::Framing;
use crate::{Complex32, Flag, Flags, Reason, fourier::LineFourier, screen};

/// One line in this many may be missing without changing what kind of scan it is.
const LINES_PER_EMPTY_LINE: usize = 10;
const PARTITION: Axis = Axis(0);

/// The centred k-space of one 2D slice or 3D slab. Samples that were never acquired are zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Volume {
    /// Shaped (partitions, coils, rows, columns).
    pub kspace: Array4<Complex32>,
    /// What is delivered.
    pub framing: Framing,
    /// Readouts of noise alone, as one repeat at this scan's dwell time has it. Shaped (readouts, coils, columns).
    pub noise: Option<Array3<Complex32>>,
    /// The deviation of the noise in a sample of `kspace` over that in one repeat: under 1 after averaging.
    pub noise_factor: f32,
    /// Faults that only the readouts show: announced lines that are missing or cut short, and unlike repeats.
    pub faults: Flags,
    /// It was taken for a slice, but is plainly one partition of a 3D scan whose axes were not named.
    pub is_unnamed_partition: bool,
}

/// What cropping and the transform along the partition axis hide from the engine.
#[derive(Clone, Copy, Debug)]
pub(super) struct LineSampling {
    pub has_lost_lines: bool,
    /// So much is missing that the planes fold or blur into each other.
    pub objection: Option<Reason>,
    /// The noise in a sample of a plane, over that in a measured sample.
    pub noise_factor: f32,
}

impl Volume {
    /// K-space that is all there is to know: nothing was announced, and no noise was measured.
    pub fn new(kspace: Array4<Complex32>, framing: Framing) -> Self {
        Self { kspace, framing, noise: None, noise_factor: 1.0, faults: Flags::default(), is_unnamed_partition: false }
    }

    /// Turns partitions into planes, and removes as much oversampling as can go before the gate.
    /// Cropping smears a spike, so this also says which planes had one before it.
    pub(super) fn cut_into_planes(&mut self) -> (LineSampling, Vec<bool>) {
        let mut sampling =
            LineSampling { has_lost_lines: self.faults.contains(Flag::LostLines), objection: None, noise_factor: 1.0 };
        if self.kspace.len_of(PARTITION) > 1 {
            sampling = self.partition_sampling();
            inverse(&mut self.kspace, PARTITION);
            crop(&mut self.kspace, PARTITION, self.framing.kept[0]);
        } else if self.framing.kept[1] < self.kspace.len_of(Axis(2)) {
            sampling.has_lost_lines |= self.has_faint_line(&self.line_energies());
        }
        let is_oversampled = self.kspace.shape()[2..] != self.framing.kept[1..];
        let spikes = self.kspace.outer_iter().map(|coils| is_oversampled && coils.outer_iter().any(screen::has_spike));
        let spikes = spikes.collect();
        for (axis, kept) in [(Axis(3), self.framing.kept[2]), (Axis(2), self.framing.kept[1])] {
            // Cropping smears missing lines, which the gate must see. Such an axis is cropped after it.
            if kept < self.kspace.len_of(axis) && self.is_fully_sampled(axis) {
                inverse(&mut self.kspace, axis);
                crop(&mut self.kspace, axis, kept);
                forward(&mut self.kspace, axis);
            }
        }
        (sampling, spikes)
    }

    /// The energy of each line on all coils: partition, row.
    fn line_energies(&self) -> Array2<f64> {
        let energy = |sum: f64, sample: &Complex32| sum + f64::from(sample.re).powi(2) + f64::from(sample.im).powi(2);
        self.kspace.map_axis(Axis(3), |line| line.fold(0.0, energy)).sum_axis(Axis(1))
    }

    fn partition_sampling(&self) -> LineSampling {
        let (energies, partitions) = (self.line_energies(), self.kspace.len_of(PARTITION));
        let (mut lines, mut gaps, mut used_rows) = (0, 0, Vec::new());
        for (row, energies) in energies.columns().into_iter().enumerate() {
            let (present, missing) = extent(energies.iter().map(|&energy| energy != 0.0));
            (lines, gaps) = (lines + present, gaps + missing);
            used_rows.extend((present > 0).then_some(row));
        }
        // A row that no partition has is for the engine to judge.
        let lacks_rows = energies.outer_iter().any(|rows| extent(used_rows.iter().map(|&row| rows[row] != 0.0)).1 > 0);
        // Partial Fourier takes the centre and more than half. Anything less is a scan that broke off.
        let measured: Vec<_> = energies.outer_iter().map(|rows| rows.sum() != 0.0).collect();
        let is_cut_short = lines > 0 && (!measured[partitions / 2] || 2 * extent(measured.into_iter()).0 <= partitions);
        let is_undersampled = gaps * LINES_PER_EMPTY_LINE > lines + gaps;
        LineSampling {
            has_lost_lines: self.faults.contains(Flag::LostLines)
                || gaps > 0
                || lacks_rows
                || is_cut_short
                || self.has_faint_line(&energies),
            objection: is_undersampled.then_some(Reason::Undersampled).or(is_cut_short.then_some(Reason::ZeroPadded)),
            noise_factor: (lines as f32 / (partitions * used_rows.len().max(1)) as f32).sqrt(),
        }
    }

    /// Whether a line came, but with far less signal than each of its neighbours.
    fn has_faint_line(&self, energies: &Array2<f64>) -> bool {
        let (_, _, rows, columns) = self.kspace.dim();
        let is_faint = |partition: usize, row: usize| {
            let near =
                [[partition, row - 1], [partition, row + 1], [partition.wrapping_sub(1), row], [partition + 1, row]];
            let (energy, share) = (energies[[partition, row]], f64::from(screen::LOST_LINE_POWER));
            energy > 0.0 && near.iter().filter_map(|&at| energies.get(at)).all(|other| energy < share * other)
        };
        rows.min(columns) >= screen::SHORTEST_SIDE
            && (0..energies.nrows()).any(|partition| (1..rows - 1).any(|row| is_faint(partition, row)))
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
