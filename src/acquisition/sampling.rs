//! Which samples of k-space were measured, and how strong each line is. The rule for what counts as empty lives here alone.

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
const EMPTY_POWER: f32 = 1e-10;

/// The power of each line that runs along one in-plane axis, on all channels together.
pub(crate) struct Lines {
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

/// How many samples of a part of k-space hold something, of some that might.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub filled: usize,
    pub of: usize,
}

pub(crate) struct Sampling {
    pub sides: Sides,
    /// By plane, row and column. A sample that rounded to zero on a measured line was measured.
    pub mask: Vec<bool>,
    /// Whole rows, and whole columns. The readout may run along either.
    pub lines: [Lines; 2],
    /// The power of each plane, row and column of the whole frame.
    pub profiles: [Vec<f32>; 3],
    /// Of the samples on measured lines. Each count is that of the channel with the fewest, among those that have any.
    pub(super) everywhere: Count,
    /// The same in the middle half of the rows and columns, where the signal is too strong to round to zero.
    pub(super) central: Count,
    /// Of the samples from the first to the last in each row that hold something.
    pub(super) enclosed: Count,
    /// Whether a sample outside the model's own mask holds something.
    pub(super) is_outside_mask: bool,
    /// The power under which a sample is empty.
    empty: f32,
    powers: Vec<f32>,
    is_filled: Vec<bool>,
}

impl Sampling {
    pub fn new(sides: Sides, memory: &mut Memory) -> Self {
        Self {
            sides,
            mask: memory.zeros(sides.iter().product()),
            lines: [sides[1], sides[2]].map(|width| Lines { power: memory.zeros(sides[0] * width), width }),
            profiles: sides.map(|length| memory.zeros(length)),
            everywhere: Count::default(),
            central: Count::default(),
            enclosed: Count::default(),
            is_outside_mask: false,
            empty: 0.0,
            powers: memory.zeros(sides[2]),
            is_filled: memory.zeros(sides[2]),
        }
    }

    /// `kspace` goes by channel, peaks near one, and is zero outside the `declared` mask. `expected` is the sampling of
    /// a plane that a model for undersampled data was made for.
    pub fn examine(&mut self, kspace: &[Complex32], declared: Option<&[bool]>, expected: Option<&[bool]>) {
        let [planes, rows, columns] = self.sides;
        let plane_of =
            |channel: usize, plane: usize| &kspace[(channel * planes + plane) * rows * columns..][..rows * columns];
        self.weigh_lines(kspace.len() / self.mask.len(), plane_of, 1.0);
        widest(
            #[inline(always)]
            || {
                let [by_row, by_column] = &self.lines;
                for (line, (mask, &row)) in self.mask.chunks_exact_mut(columns).zip(&by_row.power).enumerate() {
                    let across = &by_column.power[line / rows * columns..];
                    mask.iter_mut()
                        .zip(across)
                        .for_each(|(is_measured, &column)| *is_measured = (row > 0.0) & (column > 0.0));
                }
                self.mask
                    .iter_mut()
                    .zip(declared.unwrap_or_default())
                    .for_each(|(is_measured, stated)| *is_measured &= stated);
                self.count_samples(kspace, declared.is_some(), expected);
            },
        );
    }

    /// `plane_of` gives the k-space of a channel and a plane, which peaks near one once it is multiplied by `scale`.
    pub(super) fn weigh_lines<'a>(
        &mut self,
        channels: usize,
        plane_of: impl Fn(usize, usize) -> &'a [Complex32],
        scale: f32,
    ) {
        let ([planes, rows, columns], [by_row, by_column]) = (self.sides, &mut self.lines);
        by_row.power.fill(0.0);
        by_column.power.fill(0.0);
        for (channel, plane) in (0..channels).flat_map(|channel| (0..planes).map(move |plane| (channel, plane))) {
            let column_power = &mut by_column.power[plane * columns..][..columns];
            let lines = plane_of(channel, plane).chunks_exact(columns).zip(&mut by_row.power[plane * rows..]);
            widest(
                #[inline(always)]
                || {
                    for (samples, total) in lines {
                        self.powers
                            .iter_mut()
                            .zip(samples)
                            .for_each(|(power, sample)| *power = (sample * scale).norm_sqr());
                        *total += lanes::sum(&self.powers);
                        lanes::add_to(column_power, &self.powers);
                    }
                },
            );
        }
        self.empty = EMPTY_POWER * lanes::sum(&by_row.power) / (channels * planes * rows * columns) as f32;
        let [by_plane, in_plane @ ..] = &mut self.profiles;
        for ((lines, profile), length) in self.lines.iter_mut().zip(in_plane).zip([columns, rows]) {
            let least = self.empty * (channels * length) as f32;
            lines.power.iter_mut().for_each(|power| *power = if *power > least { *power } else { 0.0 });
            profile.fill(0.0);
            for (plane, total) in lines.power.chunks_exact(lines.width).zip(by_plane.iter_mut()) {
                lanes::add_to(profile, plane);
                *total = lanes::sum(plane);
            }
        }
    }

    /// Under a declared mask a zero counts as filled, unless a channel holds nothing in its whole row.
    #[inline(always)]
    fn count_samples(&mut self, kspace: &[Complex32], is_declared: bool, expected: Option<&[bool]>) {
        let [planes, rows, columns] = self.sides;
        let [central_rows, central_columns] = [rows, columns].map(|side| side / 4..side - side / 4);
        let count = |flags: &[bool]| flags.iter().map(|&flag| u32::from(flag)).sum::<u32>() as usize;
        let mut fewest = [usize::MAX, 0, 0];
        self.is_outside_mask = false;
        for channel in kspace.chunks_exact(self.mask.len()) {
            let [mut filled, mut central, mut enclosed] = [0; 3];
            for (line, (samples, mask)) in
                channel.chunks_exact(columns).zip(self.mask.chunks_exact(columns)).enumerate()
            {
                let keeps_zeros = is_declared && samples.iter().any(|sample| sample.norm_sqr() > self.empty);
                for ((is_filled, sample), &is_measured) in self.is_filled.iter_mut().zip(samples).zip(mask) {
                    *is_filled = is_measured & (keeps_zeros | (sample.norm_sqr() > self.empty));
                }
                let (row, is_filled) = (line % rows, &self.is_filled);
                filled += count(is_filled);
                central += if central_rows.contains(&row) { count(&is_filled[central_columns.clone()]) } else { 0 };
                // A window empties the same rows of every channel, so a row that only this one lacks is a gap.
                let filled_span = span(is_filled, |&is_filled| is_filled);
                enclosed += if filled_span.is_empty() { count(mask) } else { filled_span.len() };
                let is_unread = |(&is_filled, &is_read): (&bool, &bool)| is_filled && !is_read;
                self.is_outside_mask |=
                    expected.is_some_and(|mask| is_filled.iter().zip(&mask[row * columns..]).any(is_unread));
            }
            if filled > 0 {
                fewest = fewest.min([filled, central, enclosed]);
            }
        }
        let on_lines = |down: Range<usize>, across: Range<usize>| {
            let measured =
                |table: usize, plane, span: Range<usize>| span.filter(|&at| self.lines[table].has(plane, at)).count();
            (0..planes).map(|plane| measured(0, plane, down.clone()) * measured(1, plane, across.clone())).sum()
        };
        let [filled, central, enclosed] = fewest;
        self.everywhere = Count { filled, of: on_lines(0..rows, 0..columns) };
        self.central = Count { filled: central, of: on_lines(central_rows, central_columns) };
        self.enclosed = Count { filled, of: enclosed };
    }

    /// From the first measured plane, row or column to the last.
    pub fn extent(&self, axis: usize) -> Range<usize> {
        span(&self.profiles[axis], |&power| power > 0.0)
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
        block[0].clone().map(in_plane).sum::<f32>() / self.everywhere.of.max(1) as f32
    }
}

/// From the first value that passes a test to the last.
#[inline(always)]
fn span<T>(values: &[T], test: impl Fn(&T) -> bool) -> Range<usize> {
    values.iter().position(&test).map_or(0..0, |first| first..values.iter().rposition(&test).unwrap_or(first) + 1)
}
