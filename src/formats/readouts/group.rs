//! The readouts of one slice or slab.

use ndarray::{Array2, Array4, ArrayView2, Axis, s};

use super::{EncodingSpace, NamedCounter, inconsistent};
use crate::{
    Complex32, Flag, ReadoutAxis,
    formats::mrd::{Acquisition, AcquisitionHeader},
    scan::{
        NoiseScan, ScanError, Volume,
        limits::{self, MAX_COILS},
        repeats::{Line, Mean},
    },
};

/// Where a readout belongs.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    /// The partition and the row of the grid.
    pub line: [usize; 2],
    /// Counted from 0.
    pub average: u32,
    /// Whether it lies within the header's limits.
    pub is_announced: bool,
}

impl Place {
    pub fn of(header: &AcquisitionHeader, encoding: &EncodingSpace) -> Result<Self, ScanError> {
        let ([partitions, rows, _], place) = (encoding.encoded.matrix, Self::by_counters(header, encoding));
        let line = [
            encoding.partitions.index("partition", place.line[0], partitions)?,
            encoding.lines.index("line", place.line[1], rows)?,
        ];
        Ok(Self { line, ..place })
    }

    /// Off the grid, the counters themselves stand for the partition and the row.
    pub fn by_counters(header: &AcquisitionHeader, encoding: &EncodingSpace) -> Self {
        let line = [header.kspace_encode_step_2, header.kspace_encode_step_1].map(usize::from);
        let average = if encoding.weighting == Some(NamedCounter::Average) { 0 } else { header.average.into() };
        Self {
            line,
            average: usize::saturating_sub(average, encoding.averages.first) as u32,
            is_announced: encoding.partitions.contains(line[0]) && encoding.lines.contains(line[1]),
        }
    }
}

/// Fails if a readout cannot belong to the image that began with the `first`.
pub(super) fn check_same_image(first: &AcquisitionHeader, header: &AcquisitionHeader) -> Result<(), ScanError> {
    let cause = if header.pose().is_apart_from(&first.pose()) {
        "at different positions or angles: give each slice its own counter"
    } else if header.active_channels != first.active_channels {
        "with different numbers of channels"
    } else {
        return Ok(());
    };
    Err(inconsistent(format!("slice {} has readouts {cause}", { header.slice })))
}

/// Lines wait in the order of their arrival, and join the mean a whole repeat at a time. Until then they take only the
/// memory of their samples, and can still be moved to another grid.
#[derive(Debug)]
pub(super) struct Group {
    /// The first readout, for its geometry.
    pub source: AcquisitionHeader,
    pub encoding: EncodingSpace,
    /// The repeat and the place of each waiting line.
    waiting: Vec<(u32, [usize; 2])>,
    /// Their samples, each line shaped (channels, columns).
    samples: Vec<Complex32>,
    mean: Option<Mean>,
    /// The number of the next repeat of each line, by partition and row. A readout of zeros has come, but is not kept.
    pub came: Array2<u32>,
    /// The first column of each line that holds a sample, and the one after the last.
    sampled: Array2<[u16; 2]>,
    /// The fewest and the most samples in a readout.
    pub lengths: [usize; 2],
    /// These two count only announced lines.
    distinct_lines: usize,
    readouts: usize,
    averages: usize,
    pub has_news: bool,
    /// The last readout was not announced. Nothing says how many more will come, so those wait for the end of the scan.
    has_strayed: bool,
    /// Readouts are known to be missing, whatever the counters say.
    pub has_loss: bool,
}

impl Group {
    pub fn new(source: &AcquisitionHeader, encoding: &EncodingSpace) -> Result<Self, ScanError> {
        let [partitions, rows, _] = encoding.encoded.matrix;
        limits::check("coils", source.active_channels.into(), MAX_COILS)?;
        Ok(Self {
            source: *source,
            encoding: *encoding,
            waiting: Vec::new(),
            samples: Vec::new(),
            mean: None,
            came: limits::collect(ndarray::Ix2(partitions, rows), std::iter::repeat(0))?,
            sampled: limits::collect(ndarray::Ix2(partitions, rows), std::iter::repeat([u16::MAX, 0]))?,
            lengths: [usize::MAX, 0],
            distinct_lines: 0,
            readouts: 0,
            averages: encoding.averages.len(),
            has_news: true,
            has_strayed: false,
            has_loss: false,
        })
    }

    /// Partitions, channels, rows and columns.
    pub fn shape(&self) -> [usize; 4] {
        let [partitions, rows, columns] = self.encoding.encoded.matrix;
        [partitions, self.source.active_channels.into(), rows, columns]
    }

    /// The samples of its volume.
    pub fn volume_samples(&self) -> usize {
        self.shape().iter().product()
    }

    /// The memory that it holds now, counted in samples.
    pub fn held_samples(&self) -> usize {
        self.samples.len() + self.mean.as_ref().map_or(0, Mean::samples) + self.came.len()
    }

    /// Whether this line has already come with this average, so that the counters do not explain another.
    pub fn has(&self, place: &Place) -> bool {
        self.came[place.line] > place.average
    }

    pub fn push(&mut self, readout: &Acquisition, place: Place) -> Result<(), ScanError> {
        check_same_image(&self.source, &readout.header)?;
        let (samples, columns) = (readout.kept_samples()?, self.shape()[3]);
        let first_column = readout.first_column(columns)?;
        let is_empty = samples.iter().all(|&sample| sample == Complex32::ZERO);
        let repeat = self.count(place);
        if !is_empty {
            self.lengths = [self.lengths[0].min(samples.ncols()), self.lengths[1].max(samples.ncols())];
            self.reserve_line()?;
            self.waiting.push((repeat, place.line));
            self.note_sampled(place.line, [first_column, first_column + samples.ncols()].map(|column| column as u16));
            for channel in samples.rows() {
                let start = self.samples.len();
                self.samples.extend_from_slice(channel.as_slice().expect("a channel is contiguous"));
                if readout.header.is_reversed() {
                    self.samples[start..].reverse();
                }
                self.samples.resize(start + columns, Complex32::ZERO);
                self.samples[start..].rotate_right(first_column);
            }
        }
        Ok(())
    }

    /// Notes that a line has come, and gives the number of its repeat.
    fn count(&mut self, place: Place) -> u32 {
        let next = &mut self.came[place.line];
        if place.is_announced {
            self.distinct_lines += usize::from(*next == 0);
            self.readouts += 1;
        }
        let repeat = place.average.max(*next);
        *next = repeat.saturating_add(1);
        self.averages = self.averages.max(place.average as usize + 1);
        (self.has_news, self.has_strayed) = (true, !place.is_announced);
        repeat
    }

    fn note_sampled(&mut self, line: [usize; 2], [first, end]: [u16; 2]) {
        let span = &mut self.sampled[line];
        *span = [span[0].min(first), span[1].max(end)];
    }

    fn line_samples(&self) -> usize {
        self.shape()[1] * self.shape()[3]
    }

    /// Grows by a plane at least, and by a quarter once there are several.
    fn reserve_line(&mut self) -> Result<(), ScanError> {
        if self.waiting.len() == self.waiting.capacity() || self.samples.len() == self.samples.capacity() {
            let (lines, line_samples) = (self.shape()[2].max(self.waiting.len() / 4), self.line_samples());
            limits::grow(&mut self.samples, lines * line_samples)?;
            limits::grow(&mut self.waiting, lines)?;
        }
        Ok(())
    }

    /// Takes over the waiting lines of a group with the same rows, columns and channels, at their own partition or
    /// all at the given one.
    pub fn absorb(&mut self, other: &Self, partition: Option<usize>) -> Result<(), ScanError> {
        for (&(average, [own, row]), samples) in
            other.waiting.iter().zip(other.samples.chunks_exact(other.line_samples()))
        {
            let line = [partition.unwrap_or(own), row];
            let repeat = self.count(Place { line, average, is_announced: true });
            self.reserve_line()?;
            self.waiting.push((repeat, line));
            self.note_sampled(line, other.sampled[[own, row]]);
            self.samples.extend_from_slice(samples);
        }
        // Readouts of zeros have come too.
        for ((own, row), &next) in other.came.indexed_iter().filter(|&(_, &next)| next > 0) {
            let came = &mut self.came[[partition.unwrap_or(own), row]];
            *came = next.max(*came);
        }
        self.lengths = [self.lengths[0].min(other.lengths[0]), self.lengths[1].max(other.lengths[1])];
        self.has_loss |= other.has_loss;
        Ok(())
    }

    /// The partition, if all its lines are in one and none has joined the mean.
    pub fn only_partition(&self) -> Option<usize> {
        let mut used =
            (0..self.came.nrows()).filter(|&partition| self.came.row(partition).iter().any(|&next| next > 0));
        used.next().filter(|_| used.next().is_none() && self.mean.is_none())
    }

    /// The waiting lines with these numbers.
    fn lines<'a>(&'a self, numbers: &'a [usize]) -> impl Iterator<Item = Line<'a>> {
        let [_, channels, _, columns] = self.shape();
        numbers.iter().map(move |&number| {
            let samples = ArrayView2::from_shape((channels, columns), &self.samples[number * channels * columns..]);
            (self.waiting[number].1, samples.expect("each line is whole"))
        })
    }

    /// The waiting lines of the first channel, by row. Of several repeats, the last is given.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &[Complex32])> {
        let lines = self.waiting.iter().zip(self.samples.chunks_exact(self.line_samples()));
        lines.map(|(&(_, [_, row]), samples)| (row, &samples[..self.shape()[3]]))
    }

    /// Whether every announced line has come as often as expected, and some have since it was last handed out.
    pub fn is_complete(&self) -> bool {
        let [partitions, _, rows, _] = self.shape();
        let lines = (self.encoding.lines.len_on(rows) * self.encoding.partitions.len_on(partitions)).max(1);
        let has_all = self.distinct_lines == lines
            && self.readouts.is_multiple_of(lines)
            && self.readouts / lines >= self.averages;
        has_all && self.has_news && !self.has_strayed
    }

    pub fn lacks_averages(&self) -> bool {
        self.readouts < self.distinct_lines.saturating_mul(self.encoding.averages.len())
    }

    /// Whether averaging the waiting lines would free much memory.
    pub fn is_worth_averaging(&self) -> bool {
        self.samples.len() >= 2 * self.volume_samples()
    }

    /// Adds the waiting lines to the mean.
    pub fn average(&mut self) -> Result<&mut Mean, ScanError> {
        let earlier = self.mean.take();
        let mean = self.mean_of_waiting(earlier)?;
        (self.waiting, self.samples) = (Vec::new(), Vec::new());
        Ok(self.mean.insert(mean))
    }

    /// The mean of the waiting lines, and of the `earlier` ones if any are given.
    pub fn mean_of_waiting(&self, earlier: Option<Mean>) -> Result<Mean, ScanError> {
        let mut order = limits::room(self.waiting.len())?;
        order.extend(0..self.waiting.len());
        order.sort_unstable_by_key(|&number| (self.waiting[number].0, number));
        let mut repeats = order.chunk_by(|&a, &b| self.waiting[a].0 == self.waiting[b].0);
        let mut mean = match earlier {
            Some(mean) => mean,
            None => {
                let mut kspace: Array4<_> =
                    limits::collect(ndarray::Dim(self.shape()), std::iter::repeat(Complex32::ZERO))?;
                for ([partition, row], samples) in self.lines(repeats.next().unwrap_or_default()) {
                    kspace.slice_mut(s![partition, .., row, ..]).assign(&samples);
                }
                Mean::new(kspace)
            }
        };
        repeats.try_for_each(|repeat| mean.add(self.lines(repeat)))?;
        Ok(mean)
    }

    /// The volume, and what the user should be told of it. Unless it `is_last`, later repeats can still be added.
    pub fn volume(&mut self, noise: &NoiseScan, is_last: bool) -> Result<(Volume, Option<String>), ScanError> {
        let (framing, warning) = (self.encoding.framing, self.average()?.warning());
        let mut volume = match self.mean.take_if(|_| is_last) {
            Some(mean) => mean.into_volume(framing),
            None => self.average()?.to_volume(framing)?,
        };
        self.has_news = false;
        let [channels, columns] = [1, 3].map(|axis| volume.kspace.len_of(Axis(axis)));
        volume.noise = noise.on_grid(channels, columns, self.source.sample_time_us);
        let mask = self
            .sampled
            .iter()
            .flat_map(|&[first, end]| (0..columns as u16).map(move |column| (first..end).contains(&column)));
        volume.mask = Some(limits::collect(ndarray::Dim(self.encoding.encoded.matrix), mask)?);
        volume.readout = Some(ReadoutAxis::Column);
        volume.dwell_time_us = Some(self.source.sample_time_us).filter(|time| time.is_normal() && *time > 0.0);
        volume.is_readout_reversed = self.source.is_reversed();
        let has_cut_readout = self.lengths[0] < self.lengths[1] / 2;
        volume.faults.set(Flag::LostLines, self.has_loss || has_cut_readout || self.encoding.ends_early(&self.came));
        Ok((volume, warning))
    }
}
