//! The work after a layer's sums: scale, bias, clamp and rounding.

use fearless_simd::{f32x16, i32x16, prelude::*, u16x32};

use super::{
    Arithmetic, PANEL, Storage,
    values::{ROUNDER, clamp},
};

/// Panels that are finished together, since four vectors of floats make one of bytes.
pub(super) const QUAD: usize = 4;
/// The most bytes that they become.
pub(super) const QUAD_BYTES: usize = QUAD * size_of::<[f32; PANEL]>();

/// A [`Finish`](super::Finish) from the units of the factors straight to those of the stored output, in whole panels.
pub(super) struct Epilogue {
    scale: Vec<[f32; PANEL]>,
    bias: Vec<[f32; PANEL]>,
    low: f32,
    high: f32,
    pub output: Storage,
}

impl Epilogue {
    /// The channels repeat if there are more `columns` than channels.
    pub fn new(arithmetic: &Arithmetic<'_>, columns: usize) -> Self {
        let Arithmetic { finish, output, .. } = *arithmetic;
        let input_step = if let Storage::Bytes(input) = arithmetic.input { input.scale } else { 1.0 };
        let (step, zero, lowest, highest) = match output {
            Storage::Floats => (1.0, 0.0, f32::NEG_INFINITY, f32::INFINITY),
            Storage::Bytes(output) => (output.scale, output.zero.into(), 0.0, 255.0),
        };
        let panels = |values: &[f32], convert: &dyn Fn(f32) -> f32| {
            let panel = |panel| std::array::from_fn(|lane| convert(values[(panel * PANEL + lane) % values.len()]));
            (0..columns.div_ceil(PANEL)).map(panel).collect()
        };
        Self {
            scale: panels(&finish.scale, &|scale| scale * input_step / step),
            bias: panels(&finish.bias, &|bias| bias / step + zero),
            low: clamp(finish.low / step + zero, lowest, highest),
            high: clamp(finish.high / step + zero, lowest, highest),
            output,
        }
    }

    pub fn bytes(&self) -> usize {
        2 * size_of_val(self.scale.as_slice())
    }

    /// Takes a constant part off a column's sums.
    pub fn subtract(&mut self, column: usize, sum: f32) {
        self.bias[column / PANEL][column % PANEL] -= sum * self.scale[column / PANEL][column % PANEL];
    }

    /// The bytes of one finished panel.
    pub fn panel_bytes(&self) -> usize {
        PANEL * self.output.size()
    }

    /// Sums of this panel, in the units of the output.
    #[inline(always)]
    pub fn scaled<S: Simd>(&self, sums: f32x16<S>, panel: usize) -> f32x16<S> {
        let [scale, bias] = [&self.scale[panel], &self.bias[panel]];
        sums.mul_add(f32x16::load_array_ref(sums.simd, scale), f32x16::load_array_ref(sums.simd, bias))
    }

    /// Clamps and encodes scaled panels, one after another, at the start of `target`.
    #[inline(always)]
    pub fn store<S: Simd, const N: usize>(&self, quads: [[f32x16<S>; QUAD]; N], target: &mut [u8]) {
        let simd = quads[0][0].simd;
        let (low, high) = (f32x16::splat(simd, self.low), f32x16::splat(simd, self.high));
        if self.output == Storage::Floats {
            let targets = target[..N * QUAD_BYTES].chunks_exact_mut(QUAD_BYTES / QUAD);
            for (&values, target) in quads.as_flattened().iter().zip(targets) {
                // In this order of operands a NaN survives on every instruction set.
                high.min(low.max(values)).to_bytes().store_slice(target);
            }
        } else {
            // Once rounded, floats order like their bits, and integers have more pipes to themselves.
            let [low, high] = [(low + ROUNDER).bitcast::<i32x16<S>>(), (high + ROUNDER).bitcast()];
            for (quad, target) in quads.iter().zip(target[..N * QUAD * PANEL].chunks_exact_mut(QUAD * PANEL)) {
                let mut words = [quad[0].bitcast::<u16x32<S>>(); QUAD];
                for (words, &values) in words.iter_mut().zip(quad) {
                    *words = (values + ROUNDER).bitcast::<i32x16<S>>().max(low).min(high).bitcast();
                }
                words[0].unzip_low(words[1]).relaxed_narrow(words[2].unzip_low(words[3])).store_slice(target);
            }
        }
    }
}
