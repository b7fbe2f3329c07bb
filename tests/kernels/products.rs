//! The innermost products are exact.

use automap_gate::kernels::{Kernel, PANEL, Rows};

use crate::{for_each_set, random};

const LARGER: [[usize; 4]; 6] =
    [[5, 1, 512, 3], [48, 2, 20, 4], [37, 3, 12, 3], [15, 1, 48, 2], [49, 1, 8, 3], [9, 1, 12, 7]];

/// Rows, runs, values in a run, and panels: every tile height, odd and even panels, and rows that overlap.
fn sizes() -> impl Iterator<Item = [usize; 4]> {
    (1..=19).map(|rows| [rows, 1 + rows % 3, 1 + rows * 7 % 37, 1 + rows % 4]).chain(LARGER)
}

fn check<A: Copy, W: Copy + Default, S: Copy + Into<f64>>(
    (kernel, most_panels): (Kernel<A, W, S>, usize),
    (input_range, to_input): ([i32; 2], impl Fn(i32) -> A),
    (weight_range, to_weight): ([i32; 2], impl Fn(i32) -> W),
    dirt: S,
) {
    let with_extremes = |[low, high]: [i32; 2]| [[low, high], [low, low], [high, high]];
    for [count, runs, length, panels] in sizes().filter(|size| size[3] <= most_panels) {
        let (kernel, products) = (kernel.for_rows(count), 1 + count % 2);
        let (run_length, columns, product_stride) = (kernel.padded(length), panels * PANEL, 5);
        let (stride, run_stride, depth) = (length.div_ceil(2), run_length + 3, runs * run_length);
        let within_row: Vec<_> = (0..depth).map(|k| k / run_length * run_stride + k % run_length).collect();
        let place = |product: usize, row: usize, k: usize| product * product_stride + row * stride + within_row[k];
        for (inputs, weights) in
            with_extremes(input_range).into_iter().flat_map(|a| with_extremes(weight_range).map(|w| (a, w)))
        {
            let inputs = random(1, inputs[0], inputs[1], place(products - 1, count - 1, depth - 1) + 1);
            let weights = random(2, weights[0], weights[1], products * depth * columns);
            let (mut packed, mut terms) = (vec![W::default(); weights.len()], vec![dirt; products * columns]);
            for (product, packed) in packed.chunks_mut(depth * columns).enumerate() {
                for column in 0..columns {
                    let panel = kernel.panel([depth, panels], column / PANEL);
                    for k in 0..depth {
                        packed[panel.of(k, column % PANEL)] =
                            to_weight(weights[(product * depth + k) * columns + column]);
                    }
                }
                kernel.study(packed, &mut terms[product * columns..][..columns]);
            }
            let values: Box<[A]> = inputs.iter().map(|&input| to_input(input)).collect();
            let rows = Rows { values: &values, count, stride, runs, run_stride, run_length, products, product_stride };
            let mut sums = vec![dirt; products * count * columns];
            kernel.multiply_studied(&rows, &packed, &terms, &mut sums);

            for ((product, row, column), sum) in ndarray::indices((products, count, columns)).into_iter().zip(sums) {
                let weight = |k: usize| i64::from(weights[(product * depth + k) * columns + column]);
                let wanted: i64 = (0..depth).map(|k| i64::from(inputs[place(product, row, k)]) * weight(k)).sum();
                assert_eq!(sum.into(), wanted as f64, "row {row} of {:?}", [count, runs, length, panels]);
            }
        }
    }
}

#[test]
fn bytes_by_bytes_never_saturate() {
    for_each_set(|kernels| {
        let range = if kernels.signed_bytes { [-128, 127] } else { [0, 255] };
        let weights = ([-128, 127], |w| w as i8);
        match kernels.bytes {
            Some(kernel) => check((kernel, usize::MAX), (range, |a| a as u8), weights, i32::MIN),
            None => check((kernels.words_by_bytes, usize::MAX), ([-255, 255], |a| a as i16), weights, i32::MIN),
        }
    });
}

#[test]
fn words_by_bytes_are_exact_at_the_deepest_block() {
    for_each_set(|kernels| {
        check(
            (kernels.words_by_bytes, usize::MAX),
            ([-32767, 32767], |a| a as i16),
            ([-128, 127], |w| w as i8),
            i32::MAX,
        );
    });
}

#[test]
fn words_by_words_are_exact_with_either_at_its_extreme() {
    for_each_set(|kernels| {
        for [inputs, weights] in [[[-32768, 32767], [-127, 127]], [[-127, 127], [-32768, 32767]]] {
            check((kernels.words, usize::MAX), (inputs, |a| a as i16), (weights, |w| w as i16), -1);
        }
    });
}

#[test]
fn tiles_are_exact_while_an_input_plus_a_weight_fits_sixteen_bits() {
    for_each_set(|kernels| {
        for [inputs, weights] in [[[-32641, 32640], [-127, 127]], [[-127, 127], [-32641, 32640]]] {
            check((kernels.tiles, 4), (inputs, |a| a as i16), (weights, |w| w as i16), -1);
        }
    });
}

#[test]
fn floats_are_exact_on_small_whole_numbers() {
    for_each_set(|kernels| {
        check((kernels.floats, usize::MAX), ([-99, 99], |a| a as f32), ([-99, 99], |w| w as f32), f32::NAN)
    });
}

#[test]
#[should_panic = "assertion failed"]
fn rows_that_pass_the_end_of_their_slice_are_refused() {
    for_each_set(|kernels| {
        kernels.words.multiply(&Rows::plain(&[0; 15], 2, 8, 8), &[0; 8 * PANEL], &mut [0; 2 * PANEL]);
    });
}
