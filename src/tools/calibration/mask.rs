//! The ways in which a site shortens its scans, so that they can be tried on its fully sampled ones.

use std::{fmt, str::FromStr};

use ndarray::Array2;
use rand_core::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// Inside this share of the way from the centre, a pattern measures every line.
const CENTRE: f32 = 0.12;
/// At this share of the way, its density has fallen to half.
const HALF_DENSITY: f32 = 0.3;

/// A way to shorten a scan, with the share that it keeps. The readout runs along a row, and is never cut.
///
/// As text it is its name and the share, such as `lines:0.5`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Mask {
    /// Random rows, denser in the middle, and the same in every partition.
    Lines(f32),
    /// Random lines of (partition, row), denser in the middle. In a slice they are [`Mask::Lines`].
    Points(f32),
    /// Rows in step, such as every third for a share of 0.33, and all in the middle. It takes several coils.
    Regular(f32),
    /// Partial Fourier along the rows.
    Partial(f32),
    /// Partial Fourier along the partitions. A slice has none, and is cut along the rows.
    Partitions(f32),
    /// As [`Mask::Partitions`], within the ellipse that touches the sides of (partition, row).
    Ellipse(f32),
}

type WithShare = fn(f32) -> Mask;

const NAMED: [(&str, WithShare); 6] = [
    ("lines", Mask::Lines),
    ("points", Mask::Points),
    ("regular", Mask::Regular),
    ("partial", Mask::Partial),
    ("partitions", Mask::Partitions),
    ("ellipse", Mask::Ellipse),
];

impl Mask {
    fn share(self) -> f32 {
        let (Self::Lines(share)
        | Self::Points(share)
        | Self::Regular(share)
        | Self::Partial(share)
        | Self::Partitions(share)
        | Self::Ellipse(share)) = self;
        share
    }

    /// Which lines are measured, by partition and row.
    pub fn draw(self, partitions: usize, rows: usize, seed: u64) -> Array2<bool> {
        let place = |index: usize, length: usize| (index as f32 - (length / 2) as f32) / (length as f32 / 2.0);
        let is_before_cut = |index: usize, length: usize| (index as f32) < (self.share() * length as f32).round();
        match self {
            Self::Lines(share) if partitions > 1 => {
                let lines = Self::Lines(share).draw(1, rows, seed);
                Array2::from_shape_fn((partitions, rows), |(_, row)| lines[[0, row]])
            }
            Self::Lines(share) | Self::Points(share) => {
                let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
                // Each line waits for a random time that is longer further out, and those that come first are kept.
                let waits = Array2::from_shape_fn((partitions, rows), |(partition, row)| {
                    let radius = place(row, rows).hypot(0.6 * place(partition, partitions));
                    let uniform = (generator.next_u32() as f32 + 1.0) / 2.0_f32.powi(32);
                    if radius < CENTRE { 0.0 } else { -uniform.ln() * (1.0 + (radius / HALF_DENSITY).powi(2)) }
                });
                let longest = crate::numeric::lanes::quantile(&mut waits.iter().copied().collect::<Vec<_>>(), share);
                waits.mapv(|wait| wait <= longest)
            }
            Self::Regular(share) => Array2::from_shape_fn((partitions, rows), |(_, row)| {
                row.abs_diff(rows / 2) % share.recip().round() as usize == 0 || place(row, rows).abs() < CENTRE
            }),
            _ => Array2::from_shape_fn((partitions, rows), |(partition, row)| {
                let cuts_rows = partitions == 1 || matches!(self, Self::Partial(_));
                let is_in_corner =
                    matches!(self, Self::Ellipse(_)) && place(row, rows).hypot(place(partition, partitions)) > 1.02;
                !is_in_corner && if cuts_rows { is_before_cut(row, rows) } else { is_before_cut(partition, partitions) }
            }),
        }
    }
}

impl FromStr for Mask {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, share) = text.trim().split_once(':')?;
            let (_, mask) = NAMED.iter().find(|(known, _)| name.eq_ignore_ascii_case(known))?;
            share.parse().ok().filter(|&share| share > 0.0 && share <= 1.0).map(mask)
        };
        parse().ok_or(
            "expected lines, points, regular, partial, partitions or ellipse, and the share that is kept, such as lines:0.5",
        )
    }
}

impl fmt::Display for Mask {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = NAMED.iter().find(|(_, mask)| mask(self.share()) == *self).map_or("", |(name, _)| name);
        formatter.pad(&format!("{name}:{}", self.share()))
    }
}
