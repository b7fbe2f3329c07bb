//! Sorts the readouts of one scan into groups, and hands each out as a volume.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use super::{
    Counters, EncodingSpace,
    group::{Group, Place},
    inconsistent, relabel,
    trajectory::TrajectoryCheck,
};
use crate::{
    Complex32,
    formats::{
        marge::{MargeHeader, MargeStream},
        mrd::{Acquisition, AcquisitionHeader, Header, Purpose},
    },
    scan::{
        NoiseScan, ScanError, Volume,
        limits::{self, MAX_SAMPLES, MAX_SLICES},
    },
};

/// Volumes that were handed out are kept for late averages, until more samples than this are held: 64 MiB.
const RETAINED_SAMPLES: usize = 1 << 23;
const MAX_VARIANTS: usize = 1024;
const MAX_USER_COUNTERS: usize = 1 << 20;

pub(in crate::formats) struct Assembler {
    /// An encoding that cannot be used is an error only once a readout refers to it.
    encodings: Vec<Result<(EncodingSpace, TrajectoryCheck), String>>,
    max_samples: usize,
    held_samples: usize,
    noise: NoiseScan,
    /// `None` stands for a volume that was handed out and then dropped.
    groups: BTreeMap<Counters, Option<Group>>,
    /// Readouts whose flags say that they are not for the image, by those flags, in case the image lacks just them.
    /// `None` stands for those that have shown themselves to be what their flags say.
    flagged: BTreeMap<(Counters, u64), Option<Group>>,
    /// The variant that each set of user counters belongs to.
    variants: BTreeMap<(Counters, [u16; 8]), u16>,
    handed_out: BTreeSet<Counters>,
    planes_handed_out: usize,
    /// The readouts that were left out because they overrun the grid.
    overrun: usize,
    /// The readouts of a MaRGE scan, which are sorted only at its end.
    marge: Option<MargeStream>,
}

pub(in crate::formats) struct Assembled {
    pub counters: Counters,
    /// The first readout.
    pub source: AcquisitionHeader,
    pub volume: Volume,
    pub warning: Option<String>,
}

/// What was left when the scan ended.
pub(in crate::formats) struct Remainder {
    pub(super) groups: Vec<(Counters, Group)>,
    noise: NoiseScan,
    pub marge: Option<MargeHeader>,
    /// Where labels gave way to the data, and what was announced and never came.
    pub warnings: Vec<String>,
}

impl Assembler {
    /// An assembler that holds at most `max_samples` samples, or [`MAX_SAMPLES`] if that is less.
    pub fn new(header: &Header, max_samples: usize) -> Self {
        let with_check =
            |encoding: &Result<_, _>| encoding.clone().map(|encoding| (encoding, TrajectoryCheck::default()));
        Self {
            encodings: header.encodings.iter().map(with_check).collect(),
            max_samples: max_samples.min(MAX_SAMPLES),
            held_samples: 0,
            noise: NoiseScan::default(),
            groups: BTreeMap::new(),
            flagged: BTreeMap::new(),
            variants: BTreeMap::new(),
            handed_out: BTreeSet::new(),
            planes_handed_out: 0,
            overrun: 0,
            marge: header.marge.map(|(marge, readings)| MargeStream::new(marge, readings)),
        }
    }

    /// Takes a readout as a line of an image, as noise, or not at all. Gives the counters of the image.
    pub fn push(&mut self, readout: &Acquisition) -> Result<Option<Counters>, ScanError> {
        if let Some(marge) = &mut self.marge {
            return marge.hold(readout, self.max_samples).map(|()| None);
        }
        let encoding = self.encodings.get(usize::from(readout.header.encoding_space_ref));
        let is_overrun = matches!(encoding, Some(Ok((encoding, _))) if encoding.is_overrun_by(&readout.header));
        match readout.header.purpose() {
            Purpose::Image if is_overrun => self.overrun += 1,
            Purpose::Image => return self.push_line(readout),
            Purpose::Noise => readout
                .kept_samples()
                .into_iter()
                .for_each(|samples| self.noise.add(samples, readout.header.sample_time_us)),
            Purpose::Other(flags) => self.push_flagged(readout, flags),
        }
        Ok(None)
    }

    fn place(&mut self, readout: &Acquisition) -> Result<(EncodingSpace, Place), ScanError> {
        let number = readout.header.encoding_space_ref;
        let (encoding, trajectory) = match self.encodings.get_mut(usize::from(number)) {
            Some(encoding) => encoding.as_mut().map_err(|cause| inconsistent(&**cause))?,
            None => {
                return Err(inconsistent(format!(
                    "a readout refers to encoding {number}, which the header does not have"
                )));
            }
        };
        if readout.header.purpose() == Purpose::Image || encoding.other_trajectory.is_some() {
            trajectory.admit(readout, encoding)?;
        }
        Ok((*encoding, Place::of(&readout.header, encoding)?))
    }

    fn push_line(&mut self, readout: &Acquisition) -> Result<Option<Counters>, ScanError> {
        let (encoding, place) = self.place(readout)?;
        // MaRGE sends the partitions that partial Fourier left out as zeros, beyond its limits.
        if !place.is_announced && readout.samples.iter().all(|&sample| sample == Complex32::ZERO) {
            return Ok(None);
        }
        let counters = self.counters(&readout.header, &encoding, &place)?;
        if !matches!(self.groups.get(&counters), Some(Some(_))) {
            if self.held_samples > RETAINED_SAMPLES.min(self.max_samples / 2) {
                self.drop_handed_out();
            }
            let mut group = Group::new(&readout.header, &encoding)?;
            limits::check("samples", group.volume_samples(), self.max_samples)?;
            limits::check("slices", self.groups.len() + 1, MAX_SLICES)?;
            group.has_loss = self.groups.contains_key(&counters);
            self.held_samples += group.held_samples();
            self.groups.insert(counters, Some(group));
        }
        let is_full = self.held_samples + readout.samples.len() > self.max_samples;
        self.change(counters, |group, _| {
            if is_full && group.is_worth_averaging() {
                group.average()?;
            }
            group.push(readout, place)
        })?;
        limits::check("samples", self.held_samples, self.max_samples)?;
        Ok(Some(counters))
    }

    /// Works on a group that is held, and keeps count of its memory.
    fn change<T>(&mut self, counters: Counters, work: impl FnOnce(&mut Group, &NoiseScan) -> T) -> T {
        let group = self.groups.get_mut(&counters).and_then(Option::as_mut).expect("the group is held");
        self.held_samples -= group.held_samples();
        let result = work(group, &self.noise);
        self.held_samples += group.held_samples();
        result
    }

    /// Some consoles number echoes or shots in the user counters. So new values there start a new image only if the
    /// images so far already have this line, with this average.
    fn counters(
        &mut self,
        header: &AcquisitionHeader,
        encoding: &EncodingSpace,
        place: &Place,
    ) -> Result<Counters, ScanError> {
        let counters = Counters::of(header);
        let with = |variant| Counters { variant, ..counters };
        if let Some(counter) = encoding.weighting {
            return Ok(with(counter.value(header)));
        }
        let known = self.variants.len();
        let variant = match self.variants.entry((counters, header.user)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                limits::check("values of the user counters", known + 1, MAX_USER_COUNTERS)?;
                let has_line =
                    |group: &Option<Group>| group.as_ref().map_or(place.average == 0, |group| group.has(place));
                let taken = (0..).take_while(|&variant| self.groups.get(&with(variant)).is_some_and(has_line)).count();
                limits::check("images of a slice that differ in their user counters", taken + 1, MAX_VARIANTS)?;
                *entry.insert(taken as u16)
            }
        };
        Ok(with(variant))
    }

    /// Navigators, dummies and calibration scans repeat a line, or have lines that the image has too.
    fn push_flagged(&mut self, readout: &Acquisition, flags: u64) {
        let key = (Counters::of(&readout.header), flags);
        if self.flagged.len() >= MAX_SLICES || matches!(self.flagged.get(&key), Some(None)) {
            return;
        }
        let held = self.flagged.remove(&key).flatten();
        self.held_samples -= held.as_ref().map_or(0, Group::held_samples);
        let group = self.place(readout).ok().and_then(|(encoding, place)| {
            let mut group = held.or_else(|| Group::new(&readout.header, &encoding).ok())?;
            let is_in_image =
                self.groups.get(&key.0).is_some_and(|image| image.as_ref().is_none_or(|image| image.has(&place)));
            let has_room = self.held_samples + group.held_samples() + group.volume_samples() <= self.max_samples;
            let is_kept = place.is_announced && has_room && !is_in_image && !group.has(&place);
            (is_kept && group.push(readout, place).is_ok()).then_some(group)
        });
        self.held_samples += group.as_ref().map_or(0, Group::held_samples);
        self.flagged.insert(key, group);
    }

    /// Whether these counters are those of a 3D scan.
    pub fn has_partitions(&self, counters: Counters) -> bool {
        matches!(self.groups.get(&counters), Some(Some(group)) if group.shape()[0] > 1)
    }

    /// The volume with these counters, if every line has come as often as expected since it was last handed out.
    ///
    /// Averages that the encoding did not announce make a volume complete again, and so it is handed out again.
    pub fn take_complete(&mut self, counters: Counters) -> Result<Option<Assembled>, ScanError> {
        let Some(Some(group)) =
            self.groups.get(&counters).filter(|group| group.as_ref().is_some_and(Group::is_complete))
        else {
            return Ok(None);
        };
        if self.handed_out.insert(counters) {
            self.planes_handed_out = limits::check("slices", self.planes_handed_out + group.shape()[0], MAX_SLICES)?;
        }
        self.change(counters, |group, noise| Assembled::of(counters, group, noise, false)).map(Some)
    }

    fn drop_handed_out(&mut self) {
        for counters in std::mem::take(&mut self.handed_out) {
            if let Some(group) = self.groups.get_mut(&counters).and_then(|slot| slot.take_if(|group| !group.has_news)) {
                self.held_samples -= group.held_samples();
            }
        }
    }

    /// Ends the scan. If it `broke_off`, every volume that was not yet handed out is flagged.
    pub fn finish(mut self, broke_off: bool) -> Result<Remainder, ScanError> {
        let (mut warnings, mut marge) = (Vec::new(), None);
        if let Some(settled) = self.marge.take().map(MargeStream::settle) {
            self.encodings[0] = Ok((settled.encoding, TrajectoryCheck::default()));
            settled.readouts.into_iter().try_for_each(|readout| self.push(&readout).map(drop))?;
            warnings.extend(settled.warning);
            marge = Some(settled.header);
        }
        if self.overrun > 0 {
            warnings
                .push(format!("{} lines lie beyond the matrix that was asked for, and were left out", self.overrun));
        }
        let flagged =
            std::mem::take(&mut self.flagged).into_iter().filter_map(|((counters, _), group)| Some((counters, group?)));
        relabel::use_flagged_lines(&mut self.groups, flagged.collect(), &mut warnings)?;
        warnings.extend(self.shortfall().filter(|_| !broke_off));
        let waiting = self
            .groups
            .into_iter()
            .filter_map(|(counters, group)| Some((counters, group.filter(|group| group.has_news)?)));
        let mut groups = relabel::settle_partitions(waiting.collect(), broke_off, &mut warnings)?;
        groups.iter_mut().for_each(|(_, group)| group.has_loss |= broke_off);
        let total = |size: fn(&Group) -> usize| groups.iter().map(|(_, group)| size(group)).sum::<usize>();
        limits::check("samples", total(Group::volume_samples), self.max_samples)?;
        limits::check("slices", total(|group| group.shape()[0]), MAX_SLICES)?;
        Ok(Remainder { groups, noise: self.noise, marge, warnings })
    }

    /// In words, the announced slices or averages that have not come. Missing lines flag their slice instead.
    fn shortfall(&self) -> Option<String> {
        // An encoding that gave no image may be one for calibration alone.
        let mut in_use: BTreeSet<_> = self.groups.keys().map(|counters| usize::from(counters.encoding)).collect();
        in_use.extend(self.groups.is_empty().then_some(0));
        let volumes =
            in_use.into_iter().filter_map(|number| Some(self.encodings.get(number)?.as_ref().ok()?.0.volumes));
        let (came, announced) = (self.groups.len(), volumes.fold(0, usize::saturating_add));
        let count = |is_so: fn(&Group) -> bool| self.groups.values().flatten().filter(|&group| is_so(group)).count();
        let (late, short) = (count(|group| group.has_loss), count(Group::lacks_averages));
        if late > 0 {
            Some(format!(
                "{late} of the slices have averages that came long after their image was sent. Their second image \
                 holds only those: state the averages in the header"
            ))
        } else if came < announced {
            Some(format!("only {came} of the {announced} announced slices came, echoes and repetitions counted"))
        } else {
            (short > 0).then(|| format!("{short} of the slices lack announced averages, and are noisier for it"))
        }
    }
}

impl Remainder {
    /// Each volume is made when it is asked for.
    pub fn into_volumes(self) -> impl Iterator<Item = Result<Assembled, ScanError>> {
        self.groups.into_iter().map(move |(counters, mut group)| {
            let mut assembled = Assembled::of(counters, &mut group, &self.noise, true)?;
            self.marge.inspect(|marge| marge.geometry.describe_readout(&mut assembled.volume));
            Ok(assembled)
        })
    }
}

impl Assembled {
    fn of(counters: Counters, group: &mut Group, noise: &NoiseScan, is_last: bool) -> Result<Self, ScanError> {
        let (volume, warning) = group.volume(noise, is_last)?;
        Ok(Self { counters, source: group.source, volume, warning })
    }
}
