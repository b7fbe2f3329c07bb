//! Whether readouts lie on a Cartesian grid, where their trajectory can tell. It outranks the header's word.

use std::collections::BTreeSet;

use super::{Counters, EncodingSpace, inconsistent};
use crate::{
    formats::{
        arrangement::dot,
        mrd::{Acquisition, Purpose},
    },
    scan::{ScanError, limits},
};

/// A sample may lie this many steps from its place on the grid.
const TOLERANCE: f32 = 0.1;
/// Readouts at a smaller angle than about 8 degrees count as parallel, which allows for measured trajectories.
const PARALLEL_COSINE: f32 = 0.99;

type Point = [f32; 3];

/// Where the readouts of one encoding go.
#[derive(Debug)]
pub(super) enum Route {
    Grid(TrajectoryCheck),
    OffGrid,
    /// Simulators call a grid `other`, and the first spoke of a radial scan looks like a line of one.
    Undecided(Undecided),
}

/// Readouts that wait until one leaves the grid, or until they fill it.
#[derive(Debug, Default)]
pub(super) struct Undecided {
    check: TrajectoryCheck,
    /// The partition and line counters that have come.
    lines: BTreeSet<[u16; 2]>,
    pub readouts: Vec<Acquisition>,
}

impl Route {
    pub fn new(encoding: &EncodingSpace) -> Self {
        encoding.other_trajectory.map_or_else(Self::grid, |_| Self::Undecided(Undecided::default()))
    }

    pub fn grid() -> Self {
        Self::Grid(TrajectoryCheck::default())
    }
}

impl Undecided {
    /// Holds a readout, and gives the route if that settles it.
    pub fn hold(&mut self, readout: &Acquisition, encoding: &EncodingSpace) -> Result<Option<Route>, ScanError> {
        limits::headroom(2 * readout.bytes())?;
        self.readouts.push(readout.clone());
        if readout.header.purpose() != Purpose::Image {
            return Ok(None);
        }
        if self.check.admit(readout, encoding).is_err() {
            return Ok(Some(Route::OffGrid));
        }
        self.lines.insert([readout.header.kspace_encode_step_2, readout.header.kspace_encode_step_1]);
        let [partitions, rows, _] = encoding.encoded.matrix;
        let due = encoding.partitions.len_on(partitions) * encoding.lines.len_on(rows);
        Ok((self.lines.len() >= due && !encoding.has_segments).then(Route::grid))
    }
}

/// What the readouts of one encoding have shown of their grid.
#[derive(Debug, Default)]
pub(super) struct TrajectoryCheck {
    first: Option<Course>,
    /// From one partition to the next, and from one line to the next.
    steps: [Option<Point>; 2],
}

/// The way of one readout through k-space.
#[derive(Clone, Copy, Debug)]
struct Course {
    counters: Counters,
    /// The partition and line counters.
    place: [f32; 2],
    start: Point,
    /// From one sample to the next.
    step: Point,
    is_straight: bool,
}

impl TrajectoryCheck {
    pub fn admit(&mut self, readout: &Acquisition, encoding: &EncodingSpace) -> Result<(), ScanError> {
        let course = Course::of(readout);
        let first = course.map(|course| *self.first.get_or_insert(course));
        let (is_kept, cause) = match (encoding.other_trajectory, course.zip(first)) {
            (None, courses) => (
                courses.is_none_or(|(course, first)| is_parallel(course.step, first.step)),
                "the header calls the trajectory Cartesian, but the readouts run in different directions: \
                 call it radial, spiral or other",
            ),
            (Some(_), courses) => (
                courses.is_some_and(|(course, first)| self.is_on_grid(&course, &first)),
                "the first readouts filled a Cartesian grid, and later ones leave it: announce them all in the header",
            ),
        };
        if is_kept { Ok(()) } else { Err(inconsistent(cause)) }
    }

    /// Whether it is an even straight line, parallel to the first and as far from it as its counters say.
    fn is_on_grid(&mut self, course: &Course, first: &Course) -> bool {
        if !course.is_straight || !is_near(course.step, first.step, first.step) {
            return false;
        }
        let moves = [0, 1].map(|axis| course.place[axis] - first.place[axis]);
        let mut offset = along(course.start, -1.0, first.start);
        let mut unknown = Vec::new();
        for axis in (0..2).filter(|&axis| moves[axis] != 0.0) {
            match self.steps[axis] {
                Some(step) => offset = along(offset, -moves[axis], step),
                None => unknown.push(axis),
            }
        }
        match unknown[..] {
            _ if course.counters != first.counters => true,
            [] => is_near(offset, [0.0; 3], first.step),
            [axis] => {
                let step = *self.steps[axis].insert(offset.map(|distance| distance / moves[axis]));
                length(step) > 0.0 && dot(step, first.step).abs() < TOLERANCE * length(step) * length(first.step)
            }
            _ => true,
        }
    }
}

impl Course {
    /// `None` if the readout has no trajectory, or one that stands still, as some consoles send.
    fn of(readout: &Acquisition) -> Option<Self> {
        let header = &readout.header;
        let dimensions = usize::from(header.trajectory_dimensions);
        let kept = readout.kept().ok().filter(|kept| kept.len() > 1 && dimensions > 0)?;
        let points = readout.trajectory.get(kept.start * dimensions..kept.end * dimensions)?;
        let point = |sample: usize| {
            let sample = if readout.header.is_reversed() { kept.len() - 1 - sample } else { sample };
            [0, 1, 2].map(|axis| if axis < dimensions { points[sample * dimensions + axis] } else { 0.0 })
        };
        let (start, steps) = (point(0), kept.len() - 1);
        let step = along(point(steps), -1.0, start).map(|distance| distance / steps as f32);
        (length(step) > 0.0).then(|| Self {
            counters: Counters::of(header),
            place: [header.kspace_encode_step_2, header.kspace_encode_step_1].map(f32::from),
            start,
            step,
            is_straight: (1..8)
                .map(|eighth| eighth * steps / 8)
                .all(|at| is_near(point(at), along(start, at as f32, step), step)),
        })
    }
}

fn along(start: Point, count: f32, step: Point) -> Point {
    [0, 1, 2].map(|axis| start[axis] + count * step[axis])
}

fn length(vector: Point) -> f32 {
    dot(vector, vector).sqrt()
}

fn is_near(a: Point, b: Point, step: Point) -> bool {
    length(along(a, -1.0, b)) <= TOLERANCE * length(step)
}

fn is_parallel(a: Point, b: Point) -> bool {
    dot(a, b).abs() >= PARALLEL_COSINE * length(a) * length(b)
}
