//! Where the echo lies in the k-space of one channel.

use crate::{
    Complex32,
    numeric::{complex::energy, fourier::Sides, lanes::widest},
};

/// A plane, a row and a column of k-space.
pub(crate) type Place = [usize; 3];

/// A spike lies within one readout. So a sample counts with no more than the mean power of its two neighbours on its
/// narrower side, wherever a delay has put it. At the centre of its plane it counts with this many times their sum.
const BROAD: f32 = 6.0;

/// The echo is strong, broad and likely near the centre. A spike may be stronger, but is hardly all three. `measured`
/// says which samples were; the others hold zeros.
pub(crate) fn find_echo(kspace: &[Complex32], sides: Sides, measured: impl Fn(usize) -> bool) -> Place {
    let [_, rows, columns] = sides;
    let index = |[plane, row, column]: Place| (plane * rows + row) * columns + column;
    // K-space is continued around its edges.
    let beside = |[plane, row, column]: Place| {
        let before = |at: usize, side: usize| if at == 0 { side - 1 } else { at - 1 };
        let after = |at: usize, side: usize| if at + 1 == side { 0 } else { at + 1 };
        [
            [[plane, after(row, rows), column], [plane, before(row, rows), column]],
            [[plane, row, after(column, columns)], [plane, row, before(column, columns)]],
        ]
    };
    let narrower_side = |place: Place| {
        let sum = |[first, second]: [Place; 2]| {
            let (first, second) = (index(first), index(second));
            if measured(first) || measured(second) {
                kspace[first].norm_sqr() + kspace[second].norm_sqr()
            } else {
                f32::INFINITY
            }
        };
        let [down, across] = beside(place);
        // An object that fills the image evenly has an echo of one sample, and a spike hardly hits the very centre.
        if place == sides.map(|side| side / 2) { f32::INFINITY } else { sum(down).min(sum(across)) }
    };
    let strength = |place: Place| kspace[index(place)].norm_sqr().min(BROAD * narrower_side(place));
    let allowance = |row: usize, column: usize| {
        let squared_distance = row.abs_diff(rows / 2).pow(2) + column.abs_diff(columns / 2).pow(2);
        (BROAD / (1 + squared_distance) as f32).max(0.5)
    };
    let weight =
        |place: Place| kspace[index(place)].norm_sqr().min(allowance(place[1], place[2]) * narrower_side(place));

    let mut echo = sides.map(|side| side / 2);
    let mut most = weight(echo);
    for (line, samples) in kspace.chunks_exact(columns).enumerate() {
        let is_promising = widest(
            #[inline(always)]
            || energy(samples) > most && may_exceed(samples, most, allowance(line % rows, columns / 2)),
        );
        for (column, sample) in samples.iter().enumerate().take(if is_promising { columns } else { 0 }) {
            let place = [line / rows, line % rows, column];
            if sample.norm_sqr() > most && weight(place) > most {
                (echo, most) = (place, weight(place));
            }
        }
    }
    // Leaning towards the centre may have stopped on the echo's flank.
    let higher = |from: Place| beside(from).into_iter().flatten().find(|&to| strength(to) > strength(from));
    std::iter::successors(Some(echo), |&from| higher(from)).last().unwrap_or(echo)
}

/// Whether a sample of a row may count with more than `least`, as far as the row itself shows. This only saves time.
#[inline(always)]
fn may_exceed(row: &[Complex32], least: f32, allowance: f32) -> bool {
    let mut may = row.len() < 3 || row[0].norm_sqr().max(row[row.len() - 1].norm_sqr()) > least;
    for ((before, own), after) in row.iter().zip(&row[1..]).zip(&row[row.len().min(2)..]) {
        let side = before.norm_sqr() + after.norm_sqr();
        may |= (own.norm_sqr() > least) & ((allowance * side > least) | (side == 0.0));
    }
    may
}
