//! The work after a layer's sums: scale, bias, a second tensor, clamp and rounding.

use fearless_simd::prelude::*;

use super::{
    Arithmetic, PANEL, Storage,
    values::{ROUNDER, Sum, clamp},
};
use crate::memory::Memory;

/// Four vectors of floats make one of bytes, so that many are stored together.
pub(super) const QUAD: usize = 4;
/// The values that [`Epilogue::finish`] takes at once: a quad of the widest vectors.
pub(super) const CHUNK: usize = QUAD * PANEL;

/// Clamps results and stores them. They are given in steps of the output from its zero, or as they are for floats.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    low: f32,
    high: f32,
    pub output: Storage,
}

impl Rounding {
    pub fn new(arithmetic: &Arithmetic<'_>) -> Self {
        let Arithmetic { finish, output, .. } = *arithmetic;
        let (lowest, highest) = match output {
            Storage::Floats => (f32::NEG_INFINITY, f32::INFINITY),
            Storage::Bytes(grid) => (-f32::from(grid.zero), 255.0 - f32::from(grid.zero)),
        };
        let [low, high] = [finish.low, finish.high].map(|bound| clamp(bound / output.step(), lowest, highest));
        Self { low, high, output }
    }

    #[inline(always)]
    pub fn to_floats<S: Simd>(self, simd: S, values: S::f32s) -> S::u8s {
        // In this order of operands a NaN survives on every instruction set.
        S::f32s::splat(simd, self.high).min(S::f32s::splat(simd, self.low).max(values)).to_bytes()
    }

    /// The zero point is added after rounding, so that ties go to an even number of steps, as ONNX has it.
    #[inline(always)]
    pub fn to_bytes<S: Simd>(self, simd: S, quad: [S::f32s; QUAD], zero: u8) -> S::u8s {
        let lowest = ((self.low + ROUNDER).to_bits() as u8).wrapping_add(zero);
        #[cfg(target_arch = "x86_64")]
        if let fearless_simd::Level::Avx2(avx2) = simd.level() {
            let mut vectors = [fearless_simd::f32x8::splat(avx2, 0.0); QUAD];
            for (vector, values) in vectors.iter_mut().zip(quad) {
                *vector = fearless_simd::f32x8::from_slice(avx2, values.as_slice());
            }
            let bytes = super::avx2::round_to_bytes(avx2, vectors, self.high, zero);
            return S::u8s::from_slice(simd, bytes.as_slice()).max(lowest);
        }
        // Once rounded, floats order like their bits, and the low byte holds the result.
        let [low, high] = [self.low, self.high].map(|bound| (bound + ROUNDER).to_bits().cast_signed());
        let mut words = [S::u16s::splat(simd, 0); QUAD];
        for (words, values) in words.iter_mut().zip(quad) {
            *words = (values + ROUNDER).bitcast::<S::i32s>().max(low).min(high).bitcast();
        }
        words[0].unzip_low(words[1]).narrow(words[2].unzip_low(words[3])) + zero
    }
}

/// A [`Finish`](super::Finish) from the units of the factors straight to those of the stored output.
pub(super) struct Epilogue {
    scale: Vec<[f32; CHUNK]>,
    bias: Vec<[f32; CHUNK]>,
    /// How the tensor that is added is stored, if there is one.
    pub addend: Option<Storage>,
    pub rounding: Rounding,
}

impl Epilogue {
    /// For a run of at least `length` sums, each of the output channel that `channel_of` gives for its place.
    pub fn new(
        arithmetic: &Arithmetic<'_>,
        length: usize,
        channel_of: impl Fn(usize) -> usize,
        memory: &mut Memory,
    ) -> Self {
        let mut chunks = |of_channel: &dyn Fn(usize) -> f32| {
            let chunk = |chunk| std::array::from_fn(|lane| of_channel(channel_of(chunk * CHUNK + lane)));
            memory.collect(length.div_ceil(CHUNK), chunk)
        };
        Self {
            scale: chunks(&|channel| arithmetic.scale_of(channel)),
            bias: chunks(&|channel| arithmetic.bias_of(channel)),
            addend: None,
            rounding: Rounding::new(arithmetic),
        }
    }

    /// Takes a constant part off the sums at one place.
    pub fn subtract(&mut self, place: usize, sum: f32) {
        self.bias[place / CHUNK][place % CHUNK] -= sum * self.scale[place / CHUNK][place % CHUNK];
    }

    /// Bytes a value of the output.
    pub fn size(&self) -> usize {
        self.rounding.output.size()
    }

    /// Finishes one chunk of the run, whose sums are each worth `step`. `addend` and `target` start at that chunk.
    #[inline(always)]
    pub fn finish<V: Simd, S: Sum>(
        &self,
        simd: V,
        (chunk, sums): (usize, &[S; CHUNK]),
        step: f32,
        addend: &[u8],
        target: &mut [u8],
    ) {
        let (lanes, scale, bias) = (V::f32s::LEN, &self.scale[chunk], &self.bias[chunk]);
        let gain = self.addend.map_or(0.0, |addend| addend.step() / self.rounding.output.step());
        for first in (0..CHUNK).step_by(QUAD * lanes) {
            let mut quad = [V::f32s::splat(simd, 0.0); QUAD];
            for (index, values) in quad.iter_mut().enumerate() {
                let at = first + index * lanes;
                *values = (S::load(simd, &sums[at..]) * step)
                    .mul_add(f32::load(simd, &scale[at..]), f32::load(simd, &bias[at..]));
                let added = match self.addend {
                    None => continue,
                    Some(Storage::Floats) => V::u8s::from_slice(simd, &addend[4 * at..][..4 * lanes]).bitcast(),
                    Some(Storage::Bytes(grid)) => {
                        let bytes = &addend[..CHUNK][at..][..lanes];
                        (V::i32s::from_fn(simd, |lane| bytes[lane].into()) - i32::from(grid.zero)).to_float::<V::f32s>()
                    }
                };
                *values = added.mul_add(gain, *values);
            }
            match self.rounding.output {
                Storage::Bytes(grid) => {
                    self.rounding.to_bytes(simd, quad, grid.zero).store_slice(&mut target[first..][..QUAD * lanes]);
                }
                Storage::Floats => {
                    for (index, values) in quad.into_iter().enumerate() {
                        let target = &mut target[4 * (first + index * lanes)..][..4 * lanes];
                        self.rounding.to_floats(simd, values).store_slice(target);
                    }
                }
            }
        }
    }
}
