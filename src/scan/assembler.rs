//! Readouts, in any order, to grids of k-space.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    mem,
};

use ndarray::{Array2, Array4};

use super::{
    Counters, Encoding, Readout, ScanError, Volume,
    limits::{self, MAX_COILS, MAX_SAMPLES, MAX_SLICES},
    readout::NoiseScan,
};
use crate::{Complex32, Flag};

/// Volumes that were handed out are kept for late averages, until more samples than this are held: 64 MiB.
const RETAINED_SAMPLES: usize = 1 << 23;

/// Gathers the readouts of one scan. Each volume comes back with the tag of its first readout.
#[derive(Debug)]
pub struct Assembler<Tag> {
    encodings: Vec<Encoding>,
    max_samples: usize,
    noise: NoiseScan,
    /// `None` stands for a volume that was handed out and then dropped.
    groups: BTreeMap<Counters, Option<Group<Tag>>>,
    handed_out: Vec<Counters>,
    held_samples: usize,
    slices: usize,
}

#[derive(Debug)]
struct Group<Tag> {
    tag: Tag,
    /// The mean of the repeats so far: partition, coil, row, column.
    kspace: Array4<Complex32>,
    /// By partition and row. A readout of zeros has come, but is no repeat.
    came: Array2<bool>,
    repeats: Array2<u32>,
    /// The fewest and the most samples in a readout.
    lengths: [usize; 2],
    /// These two count only lines within the encoding's spans.
    distinct_lines: usize,
    readouts: usize,
    averages: usize,
    has_news: bool,
    /// The last readout lay outside the spans. Nothing says how many more will, so those wait for the end of the scan.
    has_strayed: bool,
    dwell: f32,
    pose: [[f32; 3]; 3],
}

impl<Tag: Clone> Assembler<Tag> {
    /// An assembler that holds at most `max_samples` samples, or [`MAX_SAMPLES`] if that is less.
    pub fn new(encodings: Vec<Encoding>, max_samples: usize) -> Self {
        Self {
            encodings,
            max_samples: max_samples.min(MAX_SAMPLES),
            noise: NoiseScan::default(),
            groups: BTreeMap::new(),
            handed_out: Vec::new(),
            held_samples: 0,
            slices: 0,
        }
    }

    /// Takes a readout of noise alone, which sets the noise level of the volumes handed out after it.
    pub fn push_noise(&mut self, readout: &Readout<'_>) {
        self.noise.add(readout);
    }

    /// Places a line of an image by its counters, and averages it with earlier repeats.
    pub fn push(&mut self, readout: &Readout<'_>, tag: &Tag) -> Result<(), ScanError> {
        let number = readout.counters.encoding;
        let encoding = self.encodings.get(usize::from(number)).cloned().ok_or_else(|| {
            ScanError::Inconsistent(format!("a readout refers to encoding {number}, which the header does not have"))
        })?;
        let [partitions, rows, columns] = encoding.matrix;
        let partition = encoding.partitions.index("partition", readout.partition, partitions)?;
        let row = encoding.lines.index("line", readout.line, rows)?;
        let kept = readout.kept()?;
        let first_column = readout.first_column(&kept, columns)?;

        let group = self.group(readout, &encoding, tag)?;
        let is_new = !mem::replace(&mut group.came[[partition, row]], true);
        group.has_strayed = !(encoding.lines.contains(readout.line) && encoding.partitions.contains(readout.partition));
        if !group.has_strayed {
            group.distinct_lines += usize::from(is_new);
            group.readouts += 1;
        }
        group.averages = group.averages.max(readout.average.saturating_sub(encoding.averages.first).saturating_add(1));
        group.has_news = true;
        if readout.by_channel(kept.clone()).flatten().all(|&sample| sample == Complex32::ZERO) {
            return Ok(());
        }

        group.lengths = [group.lengths[0].min(kept.len()), group.lengths[1].max(kept.len())];
        let repeats = &mut group.repeats[[partition, row]];
        *repeats = repeats.saturating_add(1);
        let weight = (*repeats as f32).recip();
        let plane = group.kspace.as_slice_mut().expect("the layout is standard");
        let lines = plane.chunks_exact_mut(columns).skip(partition * readout.channels * rows + row).step_by(rows);
        for (line, samples) in lines.zip(readout.by_channel(kept)) {
            let (wrapped, straight) = line.split_at_mut(first_column);
            let means = straight.iter_mut().chain(wrapped);
            let update = |(mean, sample): (&mut Complex32, &Complex32)| *mean += (sample - *mean) * weight;
            if readout.reversed {
                means.zip(samples.iter().rev()).for_each(update);
            } else {
                means.zip(samples).for_each(update);
            }
        }
        Ok(())
    }

    /// The volume with these counters, if every line has come as often as expected since it was last handed out.
    ///
    /// Averages that the encoding did not announce make a volume complete again, and so it is handed out again.
    pub fn take_complete(&mut self, counters: Counters) -> Option<(Tag, Volume)> {
        let group = self.groups.get_mut(&counters)?.as_mut()?;
        let encoding = &self.encodings[usize::from(counters.encoding)];
        let lines = encoding.lines.len().saturating_mul(encoding.partitions.len());
        let is_complete =
            group.distinct_lines == lines && group.readouts % lines == 0 && group.readouts / lines >= group.averages;
        if !is_complete || !group.has_news || group.has_strayed {
            return None;
        }
        group.has_news = false;
        self.handed_out.push(counters);
        Some((group.tag.clone(), group.volume(group.kspace.clone(), encoding, &self.noise)))
    }

    /// In words, the announced slices or averages that have not come. Missing lines flag their slice instead.
    pub fn shortfall(&self) -> Option<String> {
        // A later encoding that gave no image may be one for calibration alone.
        let in_use: BTreeSet<_> = self.groups.keys().map(|counters| counters.encoding.into()).chain([0]).collect();
        let volumes = in_use.into_iter().filter_map(|number: usize| Some(self.encodings.get(number)?.volumes));
        let (came, announced) = (self.groups.len(), volumes.fold(0, usize::saturating_add));
        if came < announced {
            return Some(format!(
                "only {came} of the {announced} announced slices came, echoes and repetitions counted"
            ));
        }
        let lacks_averages = |(counters, group): (&Counters, &Option<Group<Tag>>)| {
            let averages = self.encodings[usize::from(counters.encoding)].averages.len();
            group.as_ref().is_some_and(|group| group.readouts < group.distinct_lines.saturating_mul(averages))
        };
        let short = self.groups.iter().filter(|&entry| lacks_averages(entry)).count();
        (short > 0).then(|| format!("{short} of the slices lack announced averages, and are noisier for it"))
    }

    /// Ends the scan: every volume with readouts that were not yet handed out, in the order of their counters.
    pub fn finish(self) -> impl Iterator<Item = (Tag, Volume)> {
        self.groups.into_iter().filter_map(move |(counters, group)| {
            let mut group = group.filter(|group| group.has_news)?;
            let kspace = mem::take(&mut group.kspace);
            let volume = group.volume(kspace, &self.encodings[usize::from(counters.encoding)], &self.noise);
            Some((group.tag, volume))
        })
    }

    fn group(&mut self, readout: &Readout<'_>, encoding: &Encoding, tag: &Tag) -> Result<&mut Group<Tag>, ScanError> {
        if self.held_samples > RETAINED_SAMPLES.min(self.max_samples / 2)
            && !self.groups.contains_key(&readout.counters)
        {
            self.drop_handed_out();
        }
        let group = match self.groups.entry(readout.counters) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let [partitions, rows, columns] = encoding.matrix;
                let shape = [partitions, limits::check("coils", readout.channels, MAX_COILS)?, rows, columns];
                let samples = limits::grid(encoding.matrix)? * readout.channels;
                self.slices = limits::check("slices", self.slices + partitions, MAX_SLICES)?;
                self.held_samples = limits::check("samples", self.held_samples + samples, self.max_samples)?;
                let kspace = Array4::from_shape_vec(shape, limits::filled(samples, Complex32::ZERO)?);
                entry.insert(Some(Group {
                    tag: tag.clone(),
                    kspace: kspace.expect("the length is that of the shape"),
                    came: Array2::default([partitions, rows]),
                    repeats: Array2::zeros([partitions, rows]),
                    lengths: [usize::MAX, 0],
                    distinct_lines: 0,
                    readouts: 0,
                    averages: encoding.averages.len(),
                    has_news: false,
                    has_strayed: false,
                    dwell: readout.dwell,
                    pose: readout.pose,
                }))
            }
        };
        let cause = match group {
            Some(group) if readout.is_apart_from(&group.pose) => {
                "has readouts at different positions or angles: give each slice its own counter"
            }
            Some(group) if group.kspace.dim().1 == readout.channels => return Ok(group),
            Some(_) => "has readouts with different numbers of channels",
            None => "has a readout that came long after its image was sent: state the averages in the header",
        };
        Err(ScanError::Inconsistent(format!("slice {} {cause}", readout.counters.slice)))
    }

    fn drop_handed_out(&mut self) {
        for counters in self.handed_out.drain(..) {
            if let Some(group) = self.groups.get_mut(&counters).and_then(|slot| slot.take_if(|group| !group.has_news)) {
                self.held_samples -= group.kspace.len();
            }
        }
    }
}

impl<Tag> Group<Tag> {
    fn volume(&self, kspace: Array4<Complex32>, encoding: &Encoding, noise: &NoiseScan) -> Volume {
        // Averaging lowers the noise in a measured sample.
        let measured = || self.repeats.iter().filter(|&&count| count > 0);
        let share = measured().map(|&count| (count as f32).recip()).sum::<f32>() / measured().count() as f32;
        let (_, coils, _, columns) = kspace.dim();
        let mut volume = Volume::new(kspace, encoding.framing);
        volume.noise = noise.on_grid(coils, columns, self.dwell);
        volume.noise_factor = if share > 0.0 { share.sqrt() } else { 1.0 };
        volume.faults.set(Flag::LostLines, encoding.lacks_lines(&self.came) || self.lengths[0] < self.lengths[1] / 2);
        volume
    }
}
