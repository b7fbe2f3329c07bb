//! The readouts of one slice or slab whose samples follow a trajectory.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hasher},
    iter,
    ops::Range,
};

use ndarray::{Array4, ArrayView2, Dim, s};

use super::{
    EncodingSpace,
    group::{Place, check_same_image},
    inconsistent,
    places::PlaceSource,
    units::TrajectoryUnit,
};
use crate::{
    Complex32, Flag, ReadoutAxis, Trajectory,
    formats::mrd::{Acquisition, AcquisitionHeader},
    scan::{
        NoiseScan, ScanError, Volume,
        limits::{self, MAX_COILS, MAX_PLACES},
        repeats::Mean,
    },
};

/// What it takes to keep track of a readout, counted in samples.
const BOOKKEEPING: usize = 16;

const COUNTS_READOUTS: &str =
    "`encodedSpace` counts the readouts and describes no grid, so the trajectory was read against `reconSpace`";

/// One way through k-space, such as a spoke, and each readout that went it under the same counters.
#[derive(Debug)]
struct Shot {
    /// The partition and line counters.
    line: [usize; 2],
    places: Range<usize>,
    /// Where the samples of each readout start, shaped (channels, samples).
    repeats: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct OffGridGroup {
    /// The first readout, for its geometry.
    pub source: AcquisitionHeader,
    pub encoding: EncodingSpace,
    warning: Option<&'static str>,
    place_source: PlaceSource,
    shots: Vec<Shot>,
    /// The number of each shot, by its counters and a hash of its places.
    numbers: BTreeMap<([usize; 2], u64), usize>,
    /// For each partition and line counter, the number of its next average.
    came: BTreeMap<[usize; 2], u32>,
    /// As the readouts gave them: the third coordinate, the row and the column.
    places: Vec<[f32; 3]>,
    samples: Vec<Complex32>,
    readouts: usize,
    pub has_news: bool,
    /// Readouts are known to be missing, whatever the counters say.
    pub has_loss: bool,
}

impl OffGridGroup {
    /// `given` serves if the `first` readout carries no trajectory.
    pub fn new(first: &Acquisition, encoding: &EncodingSpace, given: Option<&Trajectory>) -> Result<Self, ScanError> {
        limits::check("coils", first.header.active_channels.into(), MAX_COILS)?;
        let on_wanted = encoding.counts_readouts().then(|| encoding.on_wanted_grid()).transpose()?;
        let encoding = on_wanted.unwrap_or(*encoding);
        Ok(Self {
            source: first.header,
            encoding,
            warning: on_wanted.map(|_| COUNTS_READOUTS),
            place_source: PlaceSource::of(first, given, &encoding)?,
            shots: Vec::new(),
            numbers: BTreeMap::new(),
            came: BTreeMap::new(),
            places: Vec::new(),
            samples: Vec::new(),
            readouts: 0,
            has_news: true,
            has_loss: false,
        })
    }

    pub fn takes_given_trajectory(&self) -> bool {
        matches!(self.place_source, PlaceSource::Given(..))
    }

    /// The memory that it holds now, counted in samples.
    pub fn held_samples(&self) -> usize {
        self.samples.len() + self.places.len() * 3 / 2 + self.readouts * BOOKKEEPING
    }

    /// Those of its k-space, or of its images if they have more.
    pub fn volume_samples(&self) -> usize {
        let voxels: usize = self.encoding.encoded.matrix.iter().product();
        voxels.max(self.places.len()).saturating_mul(self.source.active_channels.into())
    }

    /// Whether this line has already come with this average, so that the counters do not explain another.
    pub fn has(&self, place: &Place) -> bool {
        self.came.get(&place.line).is_some_and(|&next| next > place.average)
    }

    /// A readout is a repeat if its counters and its places have both come before. So averages that are turned against
    /// each other stay apart, and so do readouts whose counters were never set.
    pub fn push(&mut self, readout: &Acquisition, Place { line, average, .. }: Place) -> Result<(), ScanError> {
        check_same_image(&self.source, &readout.header)?;
        let (samples, places) = (readout.kept_samples()?, self.place_source.places(readout, &self.encoding)?);
        let mut hasher = DefaultHasher::new();
        hasher.write(bytemuck::cast_slice(&places));
        let key = (line, hasher.finish());
        let known = self.numbers.get(&key).copied().filter(|&at| self.places[self.shots[at].places.clone()] == places);
        let number = known.unwrap_or(self.shots.len());
        if known.is_none() {
            let end = limits::check("places in a trajectory", self.places.len() + places.len(), MAX_PLACES)?;
            append(&mut self.shots, iter::once(Shot { line, places: self.places.len()..end, repeats: Vec::new() }))?;
            append(&mut self.places, places.into_iter())?;
            self.numbers.insert(key, number);
        }
        self.shots[number].repeats.push(self.samples.len());
        append(&mut self.samples, samples.iter().copied())?;
        let next = self.came.entry(line).or_default();
        *next = average.max(*next).saturating_add(1);
        (self.readouts, self.has_news) = (self.readouts + 1, true);
        Ok(())
    }

    /// Whether just the announced readouts have come, each as often as expected, and some since it was last handed out.
    pub fn is_complete(&self) -> bool {
        let EncodingSpace { lines, partitions, averages, has_segments, .. } = self.encoding;
        let announced = lines.len().saturating_mul(partitions.len());
        let has_all = self.came.len() == announced
            && self.readouts.is_multiple_of(announced)
            && self.readouts / announced >= averages.len();
        has_all && lines.is_stated && !has_segments && self.shots.len() / announced <= averages.len() && self.has_news
    }

    pub fn lacks_averages(&self) -> bool {
        self.readouts < self.came.len().saturating_mul(self.encoding.averages.len())
    }

    /// The values that the partition counter took, or the line counter.
    fn counter_values(&self, axis: usize) -> Vec<usize> {
        self.came.keys().map(|line| line[axis]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Whether a counter stopped short of what was announced. A gap between readouts only changes the trajectory.
    fn ends_early(&self) -> bool {
        let EncodingSpace { lines, partitions, .. } = self.encoding;
        let due = [partitions, lines].map(|span| if span.is_stated { span.len() } else { 1 });
        // Headers announce the partitions of a 3D trajectory that has none.
        let is_counted = [!self.has_depth() || self.counter_values(0).len() > 1, true];
        let stops_short = |axis: usize| {
            let (span, came) = ([partitions, lines][axis], self.counter_values(axis));
            let margin = 2 * came.windows(2).map(|pair| pair[1] - pair[0] - 1).max().unwrap_or(0);
            span.is_stated && (came[0] > span.first + margin || came[came.len() - 1] + margin < span.last)
        };
        let announced = due[1].saturating_mul(if is_counted[0] { due[0] } else { 1 });
        self.shots.len() < announced && (0..2).any(|axis| is_counted[axis] && stops_short(axis))
    }

    /// Whether the third coordinate is one of k-space. Otherwise it holds a constant, or density weights, which are never
    /// negative.
    fn has_depth(&self) -> bool {
        let third = || self.places.iter().map(|place| place[0]);
        third().any(|value| value < 0.0) && third().any(|value| value != self.places[0][0])
    }

    /// The places of these shots in cycles over the encoded field of view, and a warning if their unit is in doubt.
    fn trajectory(&self, shots: &[&Shot], shape: [usize; 2]) -> Result<(Trajectory, Option<String>), ScanError> {
        let (encoding, has_depth) = (&self.encoding, self.has_depth());
        let planes = encoding.encoded.matrix[0];
        if has_depth && planes == 1 {
            return Err(inconsistent("the trajectory has three dimensions, but the header encodes one partition"));
        }
        if !has_depth && planes > 1 && self.counter_values(0).len() == 1 && !self.has_loss {
            return Err(inconsistent(format!(
                "the header encodes {planes} partitions, but the trajectory is flat and the partition counter stands still"
            )));
        }
        let reach = |axis: usize| self.places.iter().map(|place| place[axis].abs()).fold(0.0, f32::max);
        let (unit, warning) = match self.place_source {
            PlaceSource::Given(_, unit) => (unit, None),
            PlaceSource::Own => {
                TrajectoryUnit::of([if has_depth { reach(0) } else { 0.0 }, reach(1), reach(2)], has_depth, encoding)?
            }
        };
        let (cycles, mut places) = (unit.cycles(encoding), limits::room(3 * self.places.len())?);
        for shot in shots {
            let partition = match has_depth {
                true => None,
                false => {
                    Some(encoding.partitions.index("partition", shot.line[0], planes)? as f32 - (planes / 2) as f32)
                }
            };
            places.extend(self.places[shot.places.clone()].iter().flat_map(|&[third, row, column]| {
                [partition.unwrap_or(third * cycles[0]), row * cycles[1], column * cycles[2]]
            }));
        }
        Ok((Trajectory::new(&places, [shape[0], shape[1], 3], encoding.encoded.matrix)?, warning))
    }

    /// The k-space of one repeat of these shots, with zeros for those that had fewer.
    fn repeat(
        &self,
        shots: &[&Shot],
        number: usize,
        [readouts, samples]: [usize; 2],
    ) -> Result<Array4<Complex32>, ScanError> {
        let channels = usize::from(self.source.active_channels);
        let mut kspace = limits::collect(Dim([channels, readouts * samples]), iter::repeat(Complex32::ZERO))?;
        let mut end = 0;
        for shot in shots {
            let length = shot.places.len();
            end += length;
            if let Some(&start) = shot.repeats.get(number) {
                let readout = ArrayView2::from_shape((channels, length), &self.samples[start..]);
                kspace.slice_mut(s![.., end - length..end]).assign(&readout.expect("each readout is whole"));
            }
        }
        Ok(kspace.into_shape_with_order([1, channels, readouts, samples]).expect("it has that many samples"))
    }

    /// The volume, and what the user should be told of it.
    pub fn volume(&mut self, noise: &NoiseScan) -> Result<(Volume, Vec<String>), ScanError> {
        let lines = self.counter_values(1).len();
        if !self.has_loss && (!self.encoding.lines.is_stated || lines == 1) {
            self.place_source.check_lines(lines, &self.encoding)?;
        }
        // In the order of their counters, slices that share a trajectory also share an engine, however they came.
        let mut shots: Vec<_> = self.shots.iter().collect();
        shots.sort_by_key(|shot| shot.line);
        let length = shots[0].places.len();
        // Readouts of several lengths are joined into one.
        let is_even = shots.iter().all(|shot| shot.places.len() == length);
        let shape = if is_even { [shots.len(), length] } else { [1, self.places.len()] };
        let (trajectory, doubt) = self.trajectory(&shots, shape)?;

        let repeats = shots.iter().map(|shot| shot.repeats.len()).max().unwrap_or(1);
        // One readout that came over and over must not cost a whole k-space each time.
        limits::samples(&[repeats, self.source.active_channels.into(), self.places.len()])?;
        let mut mean = Mean::along(self.repeat(&shots, 0, shape)?, Some(trajectory));
        (1..repeats).try_for_each(|number| mean.add_whole(self.repeat(&shots, number, shape)?.view()))?;
        let warnings = [self.warning.map(str::to_owned), doubt, mean.warning()].into_iter().flatten().collect();
        let mut volume = mean.into_volume(self.encoding.framing);
        volume.noise = noise.on_grid(self.source.active_channels.into(), shape[1], self.source.sample_time_us);
        volume.readout = Some(ReadoutAxis::Column);
        volume.faults.set(Flag::LostLines, self.has_loss || self.ends_early());
        self.has_news = false;
        Ok((volume, warnings))
    }
}

/// Grows by a quarter at least, so that a long scan is not copied for each readout.
fn append<T>(values: &mut Vec<T>, more: impl ExactSizeIterator<Item = T>) -> Result<(), ScanError> {
    if values.capacity() - values.len() < more.len() {
        limits::grow(values, more.len().max(values.len() / 4))?;
    }
    values.extend(more);
    Ok(())
}
