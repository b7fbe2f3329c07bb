//! Which lines of k-space were measured, and how strong each is. The rule for what counts as empty lives here alone.

use std::ops::Range;

use crate::{
    Complex32,
    numeric::{
        fourier::Sides,
        lanes::{self, widest},
        memory::Memory,
    },
};

/// A sample under this share of the mean power is zero up to the rounding of `f32`.
pub(crate) const EMPTY_POWER: f32 = 1e-10;

/// The power of each line that runs along one in-plane axis, on all channels together.
pub(super) struct Lines {
    /// By plane, and then by the position on the other in-plane axis. An empty line has exactly zero.
    power: Vec<f32>,
    width: usize,
}

impl Lines {
    pub fn power(&self, plane: usize, at: usize) -> f32 {
        self.power[plane * self.width + at]
    }

    pub fn has(&self, plane: usize, at: usize) -> bool {
        self.power(plane, at) > 0.0
    }
}

/// How many samples of a part of k-space hold something, of those that lie on measured lines.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub filled: usize,
    pub on_lines: usize,
}

pub(crate) struct Sampling {
    pub(super) sides: Sides,
    /// Whole rows, and whole columns. The readout may run along either.
    pub(super) lines: [Lines; 2],
    /// The power of each plane, row and column of the whole frame.
    pub(super) profiles: [Vec<f32>; 3],
    /// On the channel that has the fewest, leaving out those that have none.
    pub(super) everywhere: Count,
    /// The same in the middle half of the rows and columns, where the signal is too strong to round to zero.
    pub(super) central: Count,
    /// Whether a sample outside the model's own mask holds something.
    pub(super) is_outside_mask: bool,
    row: Vec<f32>,
}

impl Sampling {
    pub fn new(sides: Sides, memory: &mut Memory) -> Self {
        Self {
            sides,
            lines: [sides[1], sides[2]].map(|width| Lines { power: memory.zeros(sides[0] * width), width }),
            profiles: sides.map(|length| memory.zeros(length)),
            everywhere: Count::default(),
            central: Count::default(),
            is_outside_mask: false,
            row: memory.zeros(sides[2]),
        }
    }

    /// `plane_of` gives the k-space of a channel and a plane, which peaks near one once it is multiplied by `scale`.
    /// `mask` is the sampling of a plane that a model for undersampled data expects.
    pub fn examine<'a>(
        &mut self,
        channels: usize,
        plane_of: impl Fn(usize, usize) -> &'a [Complex32],
        scale: f32,
        mask: Option<&[bool]>,
    ) {
        widest(
            #[inline(always)]
            || {
                let empty = self.weigh_lines(channels, &plane_of, scale);
                self.count_samples(channels, &plane_of, |sample| (sample * scale).norm_sqr() > empty, mask);
            },
        );
    }

    /// Returns the power under which a sample is empty.
    #[inline(always)]
    fn weigh_lines<'a>(
        &mut self,
        channels: usize,
        plane_of: impl Fn(usize, usize) -> &'a [Complex32],
        scale: f32,
    ) -> f32 {
        let ([planes, rows, columns], [by_row, by_column]) = (self.sides, &mut self.lines);
        by_row.power.fill(0.0);
        by_column.power.fill(0.0);
        for (channel, plane) in (0..channels).flat_map(|channel| (0..planes).map(move |plane| (channel, plane))) {
            let column_power = &mut by_column.power[plane * columns..][..columns];
            for (samples, total) in
                plane_of(channel, plane).chunks_exact(columns).zip(&mut by_row.power[plane * rows..])
            {
                self.row.iter_mut().zip(samples).for_each(|(power, sample)| *power = (sample * scale).norm_sqr());
                *total += lanes::sum(&self.row);
                lanes::add_to(column_power, &self.row);
            }
        }
        let empty = EMPTY_POWER * lanes::sum(&by_row.power) / (channels * planes * rows * columns) as f32;
        let [by_plane, in_plane @ ..] = &mut self.profiles;
        for ((lines, profile), length) in self.lines.iter_mut().zip(in_plane).zip([columns, rows]) {
            let least = empty * (channels * length) as f32;
            lines.power.iter_mut().for_each(|power| *power = if *power > least { *power } else { 0.0 });
            profile.fill(0.0);
            for (plane, total) in lines.power.chunks_exact(lines.width).zip(by_plane.iter_mut()) {
                lanes::add_to(profile, plane);
                *total = lanes::sum(plane);
            }
        }
        empty
    }

    #[inline(always)]
    fn count_samples<'a>(
        &mut self,
        channels: usize,
        plane_of: impl Fn(usize, usize) -> &'a [Complex32],
        is_filled: impl Fn(&Complex32) -> bool,
        mask: Option<&[bool]>,
    ) {
        let [planes, rows, columns] = self.sides;
        let [central_rows, central_columns] = [rows, columns].map(|side| side / 4..side - side / 4);
        let filled =
            |samples: &[Complex32]| samples.iter().map(|sample| u32::from(is_filled(sample))).sum::<u32>() as usize;
        let (mut fewest, mut on_lines) = ([usize::MAX; 2], [0; 2]);
        self.is_outside_mask = false;
        for channel in 0..channels {
            let mut counts = [0; 2];
            for samples in (0..planes).map(|plane| plane_of(channel, plane)) {
                counts[0] += filled(samples);
                counts[1] += central_rows
                    .clone()
                    .map(|row| filled(&samples[row * columns..][central_columns.clone()]))
                    .sum::<usize>();
                let is_unread = |(&read, sample): (&bool, _)| !read && is_filled(sample);
                self.is_outside_mask |= mask.is_some_and(|mask| mask.iter().zip(samples).any(is_unread));
            }
            if counts[0] > 0 {
                fewest = [0, 1].map(|part| fewest[part].min(counts[part]));
            }
        }
        for plane in 0..planes {
            let measured =
                |table: usize, span: Range<usize>| span.filter(|&at| self.lines[table].has(plane, at)).count();
            on_lines[0] += measured(0, 0..rows) * measured(1, 0..columns);
            on_lines[1] += measured(0, central_rows.clone()) * measured(1, central_columns.clone());
        }
        [self.everywhere, self.central] =
            [0, 1].map(|part| Count { filled: fewest[part].min(on_lines[part]), on_lines: on_lines[part] });
    }

    pub fn is_measured(&self, [plane, row, column]: Sides) -> bool {
        self.lines[0].has(plane, row) && self.lines[1].has(plane, column)
    }

    /// From the first measured plane, row or column to the last.
    pub fn extent(&self, axis: usize) -> Range<usize> {
        let is_measured = |&power: &f32| power > 0.0;
        let profile = &self.profiles[axis];
        profile.iter().position(is_measured).unwrap_or(0)
            ..profile.iter().rposition(is_measured).map_or(0, |last| last + 1)
    }

    /// The mean over the measured samples of a weight that is a product of one for the row and one for the column.
    /// The weight is told an index as a share of the way from the block's centre to its edge.
    pub fn mean_weight(&self, block: &[Range<usize>; 3], weight: impl Fn(f32) -> f32) -> f32 {
        let in_plane = |plane: usize| {
            let [down, across] = [0, 1].map(|table| {
                let span = block[table + 1].clone();
                let (centre, half) = (span.start + span.len() / 2, span.len() as f32 / 2.0);
                let measured = span.filter(|&at| self.lines[table].has(plane, at));
                measured.map(|at| weight((at as f32 - centre as f32) / half)).sum::<f32>()
            });
            down * across
        };
        block[0].clone().map(in_plane).sum::<f32>() / self.everywhere.on_lines.max(1) as f32
    }
}
