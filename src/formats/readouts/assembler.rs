//! Sorts the readouts of one scan into groups, and hands each out as a volume.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    mem,
};

use super::{
    Counters, EncodingSpace,
    calibration::{CalibrationScans, Offer},
    gathered::Gathered,
    group::{Group, Place},
    inconsistent,
    off_grid::OffGridGroup,
    relabel,
    trajectory::Route,
};
use crate::{
    Complex32, Trajectory,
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
    encodings: Vec<Result<(EncodingSpace, Route), String>>,
    /// For readouts off the grid that carry none.
    trajectory: Option<Trajectory>,
    max_samples: usize,
    held_samples: usize,
    shared: Shared,
    /// `None` stands for a volume that was handed out and then dropped.
    groups: BTreeMap<Counters, Option<Gathered>>,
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

/// What serves all volumes of a scan.
#[derive(Default)]
struct Shared {
    noise: NoiseScan,
    calibration: CalibrationScans,
    /// The warnings of earlier volumes, which are not given again.
    warnings: BTreeSet<String>,
}

pub(in crate::formats) struct Assembled {
    pub counters: Counters,
    /// The first readout.
    pub source: AcquisitionHeader,
    pub volume: Volume,
    pub warnings: Vec<String>,
}

/// What was left when the scan ended.
pub(in crate::formats) struct Remainder {
    pub(super) groups: Vec<(Counters, Gathered)>,
    shared: Shared,
    pub marge: Option<MargeHeader>,
    /// Where labels gave way to the data, and what was announced and never came.
    pub warnings: Vec<String>,
}

impl Assembler {
    /// An assembler that holds at most `max_samples` samples, or [`MAX_SAMPLES`] if that is less.
    pub fn new(header: &Header, max_samples: usize, trajectory: Option<&Trajectory>) -> Self {
        let with_route = |encoding: &Result<_, _>| encoding.clone().map(|encoding| (encoding, Route::new(&encoding)));
        Self {
            encodings: header.encodings.iter().map(with_route).collect(),
            trajectory: trajectory.cloned(),
            max_samples: max_samples.min(MAX_SAMPLES),
            held_samples: 0,
            shared: Shared::default(),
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
        let (header, number) = (&readout.header, usize::from(readout.header.encoding_space_ref));
        match (header.purpose(), self.encodings.get_mut(number)) {
            (Purpose::Noise, _) => readout
                .kept_samples()
                .into_iter()
                .for_each(|samples| self.shared.noise.add(samples, header.sample_time_us)),
            (_, Some(Ok((encoding, Route::Undecided(undecided))))) => {
                let held = self.held_samples + readout.bytes() / size_of::<Complex32>();
                self.held_samples = limits::check("samples", held, self.max_samples)?;
                return undecided.hold(readout, encoding)?.map_or(Ok(None), |route| self.settle(number, route));
            }
            (Purpose::Image, Some(&mut Ok((encoding, Route::OffGrid)))) => {
                return self.gather(readout, &encoding, Place::by_counters(header, &encoding), true);
            }
            (Purpose::Image, Some(Ok((encoding, _)))) if encoding.is_overrun_by(header) => self.overrun += 1,
            (Purpose::Image, _) => return self.push_line(readout),
            (Purpose::Other(_), Some(Ok((_, Route::OffGrid)))) => {}
            (Purpose::Other(flags), _) => self.push_flagged(readout, flags),
        }
        Ok(None)
    }

    /// Sends the readouts that an undecided encoding holds along this route. Gives the counters of the last.
    fn settle(&mut self, number: usize, route: Route) -> Result<Option<Counters>, ScanError> {
        let Ok((_, present @ Route::Undecided(_))) = &mut self.encodings[number] else { return Ok(None) };
        let Route::Undecided(undecided) = mem::replace(present, route) else { unreachable!("it was matched above") };
        undecided.readouts.into_iter().try_fold(None, |_, readout| {
            self.held_samples -= readout.bytes() / size_of::<Complex32>();
            self.push(&readout)
        })
    }

    /// The place of a readout on the grid. A calibration line is kept for the other images too.
    fn place(&mut self, readout: &Acquisition) -> Result<(EncodingSpace, Place), ScanError> {
        let number = readout.header.encoding_space_ref;
        let (encoding, route) = match self.encodings.get_mut(usize::from(number)) {
            Some(encoding) => encoding.as_mut().map_err(|cause| inconsistent(&**cause))?,
            None => {
                return Err(inconsistent(format!(
                    "a readout refers to encoding {number}, which the header does not have"
                )));
            }
        };
        if let Route::Grid(check) = route
            && (readout.header.purpose() == Purpose::Image || encoding.other_trajectory.is_some())
        {
            check.admit(readout, encoding)?;
        }
        let place = Place::of(&readout.header, encoding)?;
        if readout.header.is_calibration() {
            self.held_samples += self.shared.calibration.push(readout, encoding, place, self.max_samples);
        }
        Ok((*encoding, place))
    }

    fn push_line(&mut self, readout: &Acquisition) -> Result<Option<Counters>, ScanError> {
        let (encoding, place) = self.place(readout)?;
        // MaRGE sends the partitions that partial Fourier left out as zeros, beyond its limits.
        if !place.is_announced && readout.samples.iter().all(|&sample| sample == Complex32::ZERO) {
            return Ok(None);
        }
        self.gather(readout, &encoding, place, false)
    }

    /// Adds a readout to the group of its image.
    fn gather(
        &mut self,
        readout: &Acquisition,
        encoding: &EncodingSpace,
        place: Place,
        is_off_grid: bool,
    ) -> Result<Option<Counters>, ScanError> {
        let counters = self.counters(&readout.header, encoding, &place)?;
        if !matches!(self.groups.get(&counters), Some(Some(_))) {
            if self.held_samples > RETAINED_SAMPLES.min(self.max_samples / 2) {
                self.drop_handed_out();
            }
            let mut group = match is_off_grid {
                true => Gathered::OffGrid(OffGridGroup::new(readout, encoding, self.trajectory.as_ref())?),
                false => Gathered::Grid(Group::new(&readout.header, encoding)?),
            };
            limits::check("samples", group.volume_samples(), self.max_samples)?;
            limits::check("slices", self.groups.len() + 1, MAX_SLICES)?;
            group.note_loss(self.groups.contains_key(&counters));
            self.held_samples += group.held_samples();
            self.groups.insert(counters, Some(group));
        }
        let is_full = self.held_samples + readout.samples.len() > self.max_samples;
        self.change(counters, |group, _| match group {
            Gathered::Grid(group) => {
                if is_full && group.is_worth_averaging() {
                    group.average()?;
                }
                group.push(readout, place)
            }
            Gathered::OffGrid(group) => group.push(readout, place),
        })?;
        limits::check("samples", self.held_samples, self.max_samples)?;
        Ok(Some(counters))
    }

    /// Works on a group that is held, and keeps count of its memory.
    fn change<T>(&mut self, counters: Counters, work: impl FnOnce(&mut Gathered, &mut Shared) -> T) -> T {
        let group = self.groups.get_mut(&counters).and_then(Option::as_mut).expect("the group is held");
        self.held_samples -= group.held_samples();
        let result = work(group, &mut self.shared);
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
                    |group: &Option<Gathered>| group.as_ref().map_or(place.average == 0, |group| group.has(place));
                let taken = (0..).take_while(|&variant| self.groups.get(&with(variant)).is_some_and(has_line)).count();
                limits::check("images of a slice that differ in their user counters", taken + 1, MAX_VARIANTS)?;
                *entry.insert(taken as u16)
            }
        };
        Ok(with(variant))
    }

    /// Navigators, dummies and calibration scans repeat a line, or have lines that the image has too.
    fn push_flagged(&mut self, readout: &Acquisition, flags: u64) {
        let (key, placed) = ((Counters::of(&readout.header), flags), self.place(readout).ok());
        let placed =
            placed.filter(|(encoding, _)| !(encoding.has_separate_calibration && readout.header.is_calibration()));
        if self.flagged.len() >= MAX_SLICES || matches!(self.flagged.get(&key), Some(None)) {
            return;
        }
        let held = self.flagged.remove(&key).flatten();
        self.held_samples -= held.as_ref().map_or(0, Group::held_samples);
        let group = placed.and_then(|(encoding, place)| {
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

    /// Whether a trajectory was given, and no readout has taken it.
    pub fn has_spare_trajectory(&self) -> bool {
        self.trajectory.is_some() && !self.groups.values().flatten().any(Gathered::takes_given_trajectory)
    }

    /// Whether these counters are those of a 3D scan.
    pub fn has_partitions(&self, counters: Counters) -> bool {
        matches!(self.groups.get(&counters), Some(Some(group)) if group.partitions() > 1)
    }

    /// The volume with these counters, if every line has come as often as expected since it was last handed out.
    ///
    /// Averages that the encoding did not announce make a volume complete again, and so it is handed out again.
    pub fn take_complete(&mut self, counters: Counters) -> Result<Option<Assembled>, ScanError> {
        let Some(Some(group)) =
            self.groups.get(&counters).filter(|group| group.as_ref().is_some_and(Gathered::is_complete))
        else {
            return Ok(None);
        };
        if self.handed_out.insert(counters) {
            self.planes_handed_out = limits::check("slices", self.planes_handed_out + group.partitions(), MAX_SLICES)?;
        }
        self.change(counters, |group, shared| Assembled::of(counters, group, shared, false)).map(Some)
    }

    fn drop_handed_out(&mut self) {
        for counters in mem::take(&mut self.handed_out) {
            if let Some(group) = self.groups.get_mut(&counters).and_then(|slot| slot.take_if(|group| !group.has_news()))
            {
                self.held_samples -= group.held_samples();
            }
        }
    }

    /// Ends the scan. If it `broke_off`, every volume that was not yet handed out is flagged.
    pub fn finish(mut self, broke_off: bool) -> Result<Remainder, ScanError> {
        let (mut warnings, mut marge) = (Vec::new(), None);
        if let Some(settled) = self.marge.take().map(MargeStream::settle) {
            self.encodings[0] = Ok((settled.encoding, Route::new(&settled.encoding)));
            settled.readouts.into_iter().try_for_each(|readout| self.push(&readout).map(drop))?;
            warnings.extend(settled.warning);
            marge = Some(settled.header);
        }
        (0..self.encodings.len()).try_for_each(|number| self.settle(number, Route::grid()).map(drop))?;
        if self.overrun > 0 {
            warnings
                .push(format!("{} lines lie beyond the matrix that was asked for, and were left out", self.overrun));
        }
        let flagged =
            mem::take(&mut self.flagged).into_iter().filter_map(|((counters, _), group)| Some((counters, group?)));
        relabel::use_flagged_lines(&mut self.groups, flagged.collect(), &mut warnings)?;
        warnings.extend(self.shortfall().filter(|_| !broke_off));
        let (mut on_grid, mut groups) = (Vec::new(), Vec::new());
        for (counters, group) in self.groups {
            match group.filter(Gathered::has_news) {
                Some(Gathered::Grid(group)) => on_grid.push((counters, group)),
                other => groups.extend(other.map(|group| (counters, group))),
            }
        }
        let on_grid = relabel::settle_partitions(on_grid, broke_off, &mut warnings)?;
        groups.extend(on_grid.into_iter().map(|(counters, group)| (counters, Gathered::Grid(group))));
        groups.iter_mut().for_each(|(_, group)| group.note_loss(broke_off));
        let total = |size: fn(&Gathered) -> usize| groups.iter().map(|(_, group)| size(group)).sum::<usize>();
        limits::check("samples", total(Gathered::volume_samples), self.max_samples)?;
        limits::check("slices", total(Gathered::partitions), MAX_SLICES)?;
        Ok(Remainder { groups, shared: self.shared, marge, warnings })
    }

    /// In words, the announced slices or averages that have not come. Missing lines flag their slice instead.
    fn shortfall(&self) -> Option<String> {
        // An encoding that gave no image may be one for calibration alone.
        let mut in_use: BTreeSet<_> = self.groups.keys().map(|counters| usize::from(counters.encoding)).collect();
        in_use.extend(self.groups.is_empty().then_some(0));
        let volumes =
            in_use.into_iter().filter_map(|number| Some(self.encodings.get(number)?.as_ref().ok()?.0.volumes));
        let (came, announced) = (self.groups.len(), volumes.fold(0, usize::saturating_add));
        let count = |is_so: fn(&Gathered) -> bool| self.groups.values().flatten().filter(|&group| is_so(group)).count();
        let (late, short) = (count(Gathered::has_loss), count(Gathered::lacks_averages));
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
    pub fn into_volumes(mut self) -> impl Iterator<Item = Result<Assembled, ScanError>> {
        self.groups.into_iter().map(move |(counters, mut group)| {
            let mut assembled = Assembled::of(counters, &mut group, &mut self.shared, true)?;
            self.marge.inspect(|marge| marge.geometry.describe_readout(&mut assembled.volume));
            Ok(assembled)
        })
    }
}

impl Assembled {
    fn of(counters: Counters, group: &mut Gathered, shared: &mut Shared, is_last: bool) -> Result<Self, ScanError> {
        let (volume, mut warnings) = match group {
            Gathered::OffGrid(group) => group.volume(&shared.noise)?,
            Gathered::Grid(group) => {
                let (mut volume, warning) = group.volume(&shared.noise, is_last)?;
                let mut warnings = Vec::from_iter(warning);
                match shared.calibration.offer(counters, group)? {
                    Offer::Nothing => {}
                    Offer::Lines(lines) => volume.calibration = Some(lines),
                    Offer::Unusable(cause) => {
                        warnings.push(format!("the calibration lines {cause}, and were not used"))
                    }
                }
                (volume, warnings)
            }
        };
        warnings.retain(|warning| shared.warnings.insert(warning.clone()));
        Ok(Self { counters, source: *group.source(), volume, warnings })
    }
}
