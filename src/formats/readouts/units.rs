//! The unit of the trajectory that readouts carry. The standard leaves it open, so it is told by how far they reach.

use super::{EncodingSpace, inconsistent};
use crate::{Trajectory, scan::ScanError};

/// A trajectory that reaches less than this share of the way to the edge of k-space is more likely in an unknown unit,
/// such as radians, than a scan of so low a resolution.
const LEAST_SHARE: f32 = 0.45;
/// Under this share the unit is in doubt, and the user is told.
const SURE_SHARE: f32 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TrajectoryUnit {
    /// Cycles over the encoded field of view.
    Cycles,
    /// Cycles over the wanted field of view, where that is another.
    WantedCycles,
    /// From -0.5 to 0.5 between the edges of k-space.
    Halves,
}

impl TrajectoryUnit {
    /// The unit in which a trajectory best fills k-space, and a warning if that is in doubt. `reach` is how far it goes
    /// along the planes, rows and columns. Planes count only if it `has_depth`.
    pub fn of(reach: [f32; 3], has_depth: bool, encoding: &EncodingSpace) -> Result<(Self, Option<String>), ScanError> {
        let edge = encoding.encoded.matrix.map(|side| side as f32 / 2.0);
        let fill = |unit: Self| {
            let cycles = [0, 1, 2].map(|axis| reach[axis] * unit.cycles(encoding)[axis]);
            let is_inside = (0..3).all(|axis| cycles[axis] <= edge[axis] + Trajectory::OVERSHOOT);
            let [planes, rows, columns] = [0, 1, 2].map(|axis| (cycles[axis] / edge[axis]).min(1.0));
            let share = rows.max(columns).min(if has_depth { planes } else { 1.0 });
            (is_inside && share >= LEAST_SHARE).then_some((unit, share, rows + columns))
        };
        // Of two that fill it equally the last is taken, so the wanted field of view must do better.
        let fitting = [Self::WantedCycles, Self::Halves, Self::Cycles].into_iter().filter_map(fill);
        let (unit, share, _) = fitting.max_by(|a, b| a.2.total_cmp(&b.2)).ok_or_else(|| {
            let listed = |values: [f32; 3]| format!("{:?}", &[values[2], values[1], values[0]][..2 + usize::from(has_depth)]);
            inconsistent(format!(
                "the unit of the trajectory is not known: it reaches {}, and k-space ends at {} in cycles over the field \
                 of view, or else at 0.5",
                listed(reach),
                listed(edge)
            ))
        })?;
        let warning = (share < SURE_SHARE || unit == Self::WantedCycles).then(|| {
            format!(
                "the unit of the trajectory is ambiguous. It was read as {}, and then reaches {:.0}% of the way to the \
                 edge of k-space. In another unit, the image has another scale",
                unit.name(),
                100.0 * share
            )
        });
        Ok((unit, warning))
    }

    /// The cycles over the encoded field of view that one unit makes, along the planes, rows and columns.
    pub fn cycles(self, EncodingSpace { encoded, wanted, framing, .. }: &EncodingSpace) -> [f32; 3] {
        [0, 1, 2].map(|axis| match self {
            Self::Cycles => 1.0,
            Self::Halves => encoded.matrix[axis] as f32,
            Self::WantedCycles => Some(encoded.field_of_view[axis] / wanted.field_of_view[axis])
                .filter(|ratio| ratio.is_normal())
                .unwrap_or(encoded.matrix[axis] as f32 / framing.kept[axis] as f32),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Cycles => "cycles over the field of view",
            Self::WantedCycles => "cycles over the field of view of `reconSpace`",
            Self::Halves => "running from -0.5 to 0.5",
        }
    }
}
