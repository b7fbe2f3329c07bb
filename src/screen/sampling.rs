//! Tests on the power of k-space: which samples were measured, lost lines, and spikes.

use crate::{
    Complex32, Matrix,
    lanes::{self, widest},
};

/// A sample under this share of the mean power is zero up to the rounding of `f32`.
const EMPTY_POWER: f32 = 1e-10;
/// One line in this many may be empty: scanners leave a few at the edges.
const LINES_PER_EMPTY_LINE: usize = 10;
/// The share of samples left when both axes have that many empty lines, less a margin for small matrices.
const LEAST_MEASURED_SHARE: f32 = 0.75;
/// A line under this share of the power of both its neighbours is lost. Sound scans stay above 0.15.
pub(crate) const LOST_LINE_POWER: f32 = 0.05;
/// A spike has this many times the mean power of eight samples around it. Noise does so once in 10^9 samples.
const SPIKE_POWER: f32 = 100.0;
/// How far off those eight lie: beyond a short burst, and measured under regular two- and fourfold undersampling.
const RING: usize = 4;

/// How the measured samples compare with those that the model expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coverage {
    Expected,
    Undersampled,
    ZeroPadded,
    OutsideMask,
}

pub(super) struct Sampling {
    pub coverage: Coverage,
    pub measured_share: f32,
    pub energy: f32,
    pub lost_lines: bool,
}

pub(super) struct SamplingCheck {
    matrix: Matrix,
    power: Vec<f32>,
    mean_power: f32,
    row_power: Vec<f32>,
    column_power: Vec<f32>,
    /// One row of sums over the ring's three rows, continued around both ends.
    ring: Vec<f32>,
}

impl SamplingCheck {
    pub fn new(matrix: Matrix) -> Self {
        Self {
            matrix,
            power: vec![0.0; matrix.pixels()],
            mean_power: 0.0,
            row_power: vec![0.0; matrix.rows],
            column_power: vec![0.0; matrix.columns],
            ring: vec![0.0; matrix.columns + 2 * RING],
        }
    }

    pub fn reserved_bytes(matrix: Matrix) -> usize {
        (matrix.pixels() + matrix.rows + 2 * (matrix.columns + RING)) * size_of::<f32>()
    }

    pub fn examine(&mut self, kspace: &[Complex32], mask: Option<&[bool]>) -> Sampling {
        let Matrix { rows, columns } = self.matrix;
        let (energy, empty, measured) = widest(
            #[inline(always)]
            || {
                self.power.iter_mut().zip(kspace).for_each(|(power, sample)| *power = sample.norm_sqr());
                self.column_power.fill(0.0);
                for (row, total) in self.power.chunks_exact(columns).zip(&mut self.row_power) {
                    *total = lanes::sum(row);
                    lanes::add_to(&mut self.column_power, row);
                }
                let energy = lanes::sum(&self.row_power);
                let empty = EMPTY_POWER * energy / kspace.len() as f32;
                (energy, empty, self.power.iter().map(|&power| u32::from(power > empty)).sum::<u32>())
            },
        );
        self.mean_power = energy / kspace.len() as f32;

        let row_samples = |row: usize| mask.map_or(columns, |mask| count(mask[row * columns..][..columns].iter()));
        let column_samples = |column: usize| mask.map_or(rows, |mask| count(mask[column..].iter().step_by(columns)));
        let axes = [
            Gaps::along(&mut self.row_power, row_samples, empty),
            Gaps::along(&mut self.column_power, column_samples, empty),
        ];
        let expected = mask.map_or(kspace.len(), |mask| count(mask.iter()));
        let unread = |mask: &[bool]| mask.iter().zip(&self.power).any(|(&read, &power)| !read && power > empty);
        let coverage = if mask.is_some_and(unread) {
            Coverage::OutsideMask
        } else if axes.iter().any(|axis| axis.inside > axis.allowed) {
            Coverage::Undersampled
        } else if axes.iter().any(|axis| axis.at_edges > axis.allowed) {
            Coverage::ZeroPadded
        } else if (measured as f32) < LEAST_MEASURED_SHARE * expected as f32 {
            Coverage::Undersampled
        } else {
            Coverage::Expected
        };
        let lost_lines = axes.iter().any(|axis| axis.inside > 0 || axis.has_dip);
        Sampling { coverage, measured_share: measured as f32 / kspace.len() as f32, energy, lost_lines }
    }

    /// Whether the slice last examined has a spike. Both sides must be at least twice [`RING`].
    pub fn has_spike(&mut self) -> bool {
        let Matrix { rows, columns } = self.matrix;
        widest(
            #[inline(always)]
            || {
                // An empty neighbour says nothing, so it must not make a sample stand out.
                let (mean, empty) = (self.mean_power, EMPTY_POWER * self.mean_power);
                self.power.iter_mut().for_each(|power| *power = if *power > empty { *power } else { -mean });
                self.exempt_echo();
                let mut found = false;
                for row in 0..rows {
                    let line = |row: usize| &self.power[row % rows * columns..][..columns];
                    let (above, here, below) = (line(row + rows - RING), line(row), line(row + RING));
                    for (((sum, above), here), below) in self.ring[RING..].iter_mut().zip(above).zip(here).zip(below) {
                        *sum = above.abs() + here.abs() + below.abs();
                    }
                    self.ring.copy_within(columns..columns + RING, 0);
                    self.ring.copy_within(RING..2 * RING, columns + RING);
                    let (left, right) = (&self.ring[..columns], &self.ring[2 * RING..][..columns]);
                    for at in 0..columns {
                        let around = left[at] + right[at] + above[at].abs() + below[at].abs();
                        found |= here[at] > SPIKE_POWER / 8.0 * around;
                    }
                }
                found
            },
        )
    }

    /// The echo towers over its ring too. It is the strongest sample in the central half of k-space; making its
    /// neighbourhood negative keeps it from being a spike, while it still counts in the rings of others.
    #[inline(always)]
    fn exempt_echo(&mut self) {
        let Matrix { rows, columns } = self.matrix;
        let (left, right) = (columns / 4, columns - columns / 4);
        let central = |row: usize| &self.power[row * columns..][left..right];
        let (mut echo_row, mut peak) = (rows / 2, 0.0);
        for row in rows / 4..rows - rows / 4 {
            let largest = lanes::largest(central(row));
            if largest > peak {
                (echo_row, peak) = (row, largest);
            }
        }
        let echo_column = central(echo_row).iter().position(|&power| power == peak).map_or(columns / 2, |at| left + at);
        let near = |centre: usize, side: usize| {
            let reach = (side / 8).min(RING - 1);
            centre - reach..=centre + reach
        };
        for row in near(echo_row, rows) {
            self.power[row * columns..][near(echo_column, columns)].iter_mut().for_each(|power| *power = -power.abs());
        }
    }
}

fn count<'a>(mask: impl Iterator<Item = &'a bool>) -> usize {
    mask.filter(|&&read| read).count()
}

/// The empty lines of one axis, among those that the model expects.
struct Gaps {
    at_edges: usize,
    inside: usize,
    allowed: usize,
    has_dip: bool,
}

impl Gaps {
    /// `power` holds the total of each line, and is used up.
    fn along(power: &mut [f32], expected_samples: impl Fn(usize) -> usize, empty: f32) -> Self {
        let mut lines = 0;
        for line in 0..power.len() {
            let samples = expected_samples(line);
            if samples > 0 {
                power[lines] = power[line] / samples as f32;
                lines += 1;
            }
        }
        let power = &power[..lines];
        let first = power.iter().position(|&power| power > empty).unwrap_or(0);
        let end = power.iter().rposition(|&power| power > empty).map_or(0, |last| last + 1);
        let measured = &power[first..end];
        Self {
            at_edges: lines - measured.len(),
            inside: measured.iter().filter(|&&power| power <= empty).count(),
            allowed: lines.div_ceil(LINES_PER_EMPTY_LINE),
            has_dip: measured.windows(3).any(|three| three[1] < LOST_LINE_POWER * three[0].min(three[2])),
        }
    }
}
