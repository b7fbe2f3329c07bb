//! Lines that came with no signal in them.

use crate::acquisition::{Place, SHORTEST_SIDE, Sampling};

/// A line under this share of the power of all its neighbours is lost. Sound scans stay above 0.15.
const FAINT_POWER: f32 = 0.05;
const FAINT_BESIDE_TWIN: f32 = 0.25;

/// Whether a line came, but with far less signal than each of its neighbours. An object with straight edges does that
/// too, but then also on the other side of the centre.
pub(super) fn has_faint_line(sampling: &Sampling, [centre, echoes @ ..]: Place) -> bool {
    let [planes, rows, columns] = sampling.sides;
    // The echo lies between two lines, so the twin is the faintest of three.
    let is_faint = |at: usize, near: &[f32], power: f32, table: usize, across: &dyn Fn(usize) -> f32| {
        let opposite = (2 * echoes[table]).saturating_sub(at + 1)
            ..sampling.sides[table + 1].min((2 * echoes[table] + 2).saturating_sub(at));
        let mut twins = opposite.filter(|&twin| twin != at).map(across).filter(|&twin| twin > 0.0);
        power > 0.0
            && near.iter().all(|other| power < FAINT_POWER * other)
            && twins.all(|twin| power < FAINT_BESIDE_TWIN * twin)
    };
    let in_every_plane = |table: usize| {
        let profile = &sampling.profiles[table + 1];
        (1..profile.len() - 1)
            .any(|at| is_faint(at, &[profile[at - 1], profile[at + 1]], profile[at], table, &|twin| profile[twin]))
    };
    let in_one_plane = |(table, length): (usize, usize)| {
        let power =
            |plane: usize, at: usize| if plane < planes { sampling.lines[table].power(plane, at) } else { f32::MAX };
        let near = |plane: usize, at: usize| {
            [power(plane, at - 1), power(plane, at + 1), power(plane.wrapping_sub(1), at), power(plane + 1, at)]
        };
        // A line across a plane that is mostly empty, as at the tip of an ellipse, is faint by chance.
        let across = sampling.extent(2 - table);
        let is_long = |&plane: &usize| {
            2 * across.clone().filter(|&at| sampling.lines[1 - table].has(plane, at)).count() > across.len()
        };
        (0..planes).filter(is_long).any(|plane| {
            let across = |twin: usize| power((2 * centre).wrapping_sub(plane), twin);
            (1..length - 1).any(|at| is_faint(at, &near(plane, at), power(plane, at), table, &across))
        })
    };
    rows.min(columns) >= SHORTEST_SIDE
        && ((0..2).any(in_every_plane) || [(0, rows), (1, columns)].into_iter().any(in_one_plane))
}
