//! Readouts, in any order, to grids of k-space.

use std::collections::{BTreeMap, btree_map::Entry};

use ndarray::{Array2, Array4};

use super::{
    Counters, Framing, Readout, ScanError, Volume,
    limits::{self, MAX_COILS, MAX_SAMPLES, MAX_SLICES},
    readout::NoiseScan,
};
use crate::Complex32;

/// Volumes that were handed out are kept for late averages, until more samples than this are held: 64 MiB.
const RETAINED_SAMPLES: usize = 1 << 23;

/// The values that a counter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The lowest.
    pub first: usize,
    /// The highest.
    pub last: usize,
    /// The one at the centre of k-space.
    pub centre: usize,
    /// Whether the scan promises all these values. Otherwise they are only the most that can come.
    pub is_stated: bool,
}

impl Span {
    /// A counter that is the index into an axis of this length.
    pub fn whole(length: usize) -> Self {
        Self { first: 0, last: length.saturating_sub(1), centre: length / 2, is_stated: false }
    }

    fn len(self) -> usize {
        self.last.saturating_sub(self.first).saturating_add(1)
    }

    fn contains(self, counter: usize) -> bool {
        (self.first..=self.last).contains(&counter)
    }

    fn index(self, name: &str, counter: usize, length: usize) -> Result<usize, ScanError> {
        // Counters that fill the axis can lie only one way, whatever is said of their centre.
        let centre = if self.len() == length { self.first.saturating_add(length / 2) } else { self.centre };
        counter.saturating_add(length / 2).checked_sub(centre).filter(|&index| index < length).ok_or_else(|| {
            ScanError::Inconsistent(format!(
                "{name} {counter} lies outside the {length} encoded {name}s, whose centre is {name} {centre}"
            ))
        })
    }
}

/// One Cartesian grid of a scan, and what will be acquired on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    /// Partitions, rows and columns, oversampling included.
    pub matrix: [usize; 3],
    /// What is delivered.
    pub framing: Framing,
    /// The partition counters.
    pub partitions: Span,
    /// The phase-encode counters.
    pub lines: Span,
    /// The counters of the repeats of each line.
    pub averages: Span,
}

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
    /// The repeats so far: partition, row.
    repeats: Array2<u32>,
    /// These two count only lines within the encoding's spans.
    distinct_lines: usize,
    readouts: usize,
    averages: usize,
    has_news: bool,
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
        let repeats = &mut group.repeats[[partition, row]];
        *repeats = repeats.saturating_add(1);
        let weight = (*repeats as f32).recip();
        if encoding.lines.contains(readout.line) && encoding.partitions.contains(readout.partition) {
            group.distinct_lines += usize::from(*repeats == 1);
            group.readouts += 1;
        }
        group.averages = group.averages.max(readout.average.saturating_sub(encoding.averages.first).saturating_add(1));
        group.has_news = true;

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
        if !(is_complete && group.has_news) {
            return None;
        }
        group.has_news = false;
        self.handed_out.push(counters);
        let noise_sd = group.noise_sd(&self.noise);
        Some((
            group.tag.clone(),
            Volume { kspace: group.kspace.clone(), framing: encoding.framing, noise_sd, lacks_partitions: false },
        ))
    }

    /// Ends the scan: every volume with readouts that were not yet handed out, in the order of their counters.
    pub fn finish(self) -> impl Iterator<Item = (Tag, Volume)> {
        self.groups.into_iter().filter_map(move |(counters, group)| {
            let group = group.filter(|group| group.has_news)?;
            let Encoding { framing, partitions, .. } = self.encodings[usize::from(counters.encoding)];
            let came = group.repeats.outer_iter().filter(|lines| lines.iter().any(|&count| count > 0)).count();
            let (noise_sd, lacks_partitions) =
                (group.noise_sd(&self.noise), partitions.is_stated && came < partitions.len());
            Some((group.tag, Volume { kspace: group.kspace, framing, noise_sd, lacks_partitions }))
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
                    repeats: Array2::zeros([partitions, rows]),
                    distinct_lines: 0,
                    readouts: 0,
                    averages: encoding.averages.len(),
                    has_news: false,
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
    /// The noise in a measured sample of each coil, which averaging lowers.
    fn noise_sd(&self, noise: &NoiseScan) -> Vec<Option<f32>> {
        let measured = || self.repeats.iter().filter(|&&count| count > 0);
        let share = measured().map(|&count| (count as f32).recip()).sum::<f32>() / measured().count() as f32;
        (0..self.kspace.dim().1).map(|coil| Some(noise.deviation(coil, self.dwell)? * share.sqrt())).collect()
    }
}
