//! Lines that came with no signal in them, as after a missed pulse.

use super::{Place, SHORTEST_SIDE, Sampling};

/// A line is faint under this share of the power of each neighbour. Noise in eight samples or more gets there less than
/// once in 10^7 lines.
const FAINT: f32 = 0.05;

impl Sampling {
    /// The plane, the axis and the position on it of each measured row or column that is far weaker than both its
    /// neighbours. An object with straight edges makes such dips too, but then also on the other side of the echo.
    pub fn faint_lines(&self, echo: Place) -> impl Iterator<Item = [usize; 3]> {
        let sides = self.sides;
        let inner = move |plane| (1..3).flat_map(move |axis| (1..sides[axis] - 1).map(move |at| [plane, axis, at]));
        (0..sides[0]).flat_map(inner).filter(move |&[plane, axis, at]| {
            let (lines, opposite) = (&self.lines[axis - 1], (2 * echo[0]).wrapping_sub(plane));
            let (power, mirror) = (lines.power(plane, at), 2 * echo[axis]);
            // The echo lies between lines, so the twin is the weakest of three.
            let twins = mirror.saturating_sub(at + 1)..sides[axis].min((mirror + 2).saturating_sub(at));
            let twins = twins.filter(|&twin| opposite < sides[0] && (opposite, twin) != (plane, at));
            power > 0.0
                && power < FAINT * lines.power(plane, at - 1).min(lines.power(plane, at + 1))
                && twins.map(|twin| lines.power(opposite, twin)).all(|twin| twin == 0.0 || power < FAINT.sqrt() * twin)
                // A line across a plane that is mostly empty, as at the tip of an ellipse, is weak by chance.
                && (0..sides[3 - axis]).filter(|&at| self.lines[2 - axis].has(plane, at)).count() >= SHORTEST_SIDE
        })
    }
}
