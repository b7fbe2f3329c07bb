//! Where the echo lies in the k-space of one channel.

use crate::{
    Complex32,
    numeric::{
        fourier::Sides,
        lanes::{self, widest},
    },
};

/// A plane, a row and a column of k-space.
pub(crate) type Place = [usize; 3];

/// A sample counts with at most this many times the power on its narrower side, since a spike lies within one readout.
const BROAD: f32 = 50.0;
/// A sample this far from the centre of its plane counts half. From the second distance on, all count alike, because
/// a delay can put the echo anywhere along the readout.
const OFF_CENTRE: [f32; 2] = [2.0, 8.0];

/// The echo is strong, broad and likely near the centre. A spike may be stronger, but is hardly all three. `measured`
/// says which samples were; the others hold zeros.
pub(crate) fn find_echo(kspace: &[Complex32], sides: Sides, measured: impl Fn(usize) -> bool) -> Place {
    let [_, rows, columns] = sides;
    let moved = |[plane, row, column]: Place, [down, across]: [usize; 2]| {
        [plane, (row + down) % rows, (column + across) % columns]
    };
    let index = |[plane, row, column]: Place| (plane * rows + row) * columns + column;
    let steps = [[[1, 0], [rows - 1, 0]], [[0, 1], [0, columns - 1]]];
    let strength = |place: Place| {
        let pairs = steps.map(|pair| pair.map(|step| index(moved(place, step))));
        let beside = pairs.into_iter().filter(|pair| pair.iter().any(|&at| measured(at)));
        let beside = beside.map(|pair| pair.iter().map(|&at| kspace[at].norm_sqr()).sum::<f32>());
        beside.fold(kspace[index(place)].norm_sqr(), |power, side| power.min(BROAD * side))
    };
    let weight = |place: Place| {
        let [down, across] = [1, 2].map(|axis| place[axis].abs_diff(sides[axis] / 2) as f32);
        strength(place) / (1.0 + (down * down + across * across).min(OFF_CENTRE[1].powi(2)) / OFF_CENTRE[0].powi(2))
    };

    let mut echo = sides.map(|side| side / 2);
    let mut most = weight(echo);
    for (line, samples) in kspace.chunks_exact(columns).enumerate() {
        let parts = bytemuck::cast_slice(samples);
        let energy = widest(
            #[inline(always)]
            || lanes::dot(parts, parts),
        );
        for column in 0..if energy > most { columns } else { 0 } {
            let place = [line / rows, line % rows, column];
            if samples[column].norm_sqr() > most && weight(place) > most {
                (echo, most) = (place, weight(place));
            }
        }
    }
    // Leaning towards the centre may have stopped on the echo's flank.
    let higher = |from: Place| {
        steps.as_flattened().iter().map(|&step| moved(from, step)).find(|&to| strength(to) > strength(from))
    };
    std::iter::successors(Some(echo), |&from| higher(from)).last().unwrap_or(echo)
}
