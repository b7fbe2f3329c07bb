//! The work after a layer's sums: scale, bias, a second tensor, clamp and rounding.
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{
    Arithmetic, PANEL, Storage,
    values::{ROUNDER, Sum, clamp},
};
use crate::numeric::memory::Memory;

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

    /// Stores vectors one after another. `target` has room for whole quads of them.
    #[inline(always)]
    pub fn store<S: Simd>(self, simd: S, vectors: &[S::f32s], target: &mut [u8]) {
        if let Storage::Bytes(grid) = self.output {
            return self.store_bytes(simd, vectors, grid.zero, target);
        }
        let (low, high) = (S::f32s::splat(simd, self.low), S::f32s::splat(simd, self.high));
        for (index, &values) in vectors.iter().enumerate() {
            // In this order of operands a NaN survives on every instruction set.
            high.min(low.max(values)).to_bytes().store_slice(&mut target[index * S::u8s::LEN..][..S::u8s::LEN]);
        }
    }

    /// [`Rounding::store`] for an output of bytes with this zero point.
    #[inline(always)]
    pub fn store_bytes<S: Simd>(self, simd: S, vectors: &[S::f32s], zero: u8, target: &mut [u8]) {
        for index in 0..vectors.len().div_ceil(QUAD) {
            let quad = std::array::from_fn(
                #[inline(always)]
                |at| vectors[(index * QUAD + at).min(vectors.len() - 1)],
            );
            self.to_bytes(simd, quad, zero).store_slice(&mut target[index * S::u8s::LEN..][..S::u8s::LEN]);
        }
    }

    /// The zero point is added after rounding, so that ties go to an even number of steps, as ONNX has it.
    #[inline(always)]
    fn to_bytes<S: Simd>(self, simd: S, quad: [S::f32s; QUAD], zero: u8) -> S::u8s {
        #[cfg(target_arch = "x86_64")]
        if let fearless_simd::Level::Avx2(avx2) = simd.level() {
            let mut vectors = [fearless_simd::f32x8::splat(avx2, 0.0); QUAD];
            for (vector, values) in vectors.iter_mut().zip(quad) {
                *vector = fearless_simd::f32x8::from_slice(avx2, values.as_slice());
            }
            let bytes = super::avx2::round_to_bytes(avx2, vectors, self.high, zero);
            let lowest = ((self.low + ROUNDER).to_bits() as u8).wrapping_add(zero);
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
    /// How the tensor that is added is stored, if there is one, and what takes its steps to those of the output.
    addend: Option<Storage>,
    addend_gain: f32,
    rounding: Rounding,
}

impl Epilogue {
    /// For a run of at least `length` sums, each of the output channel that `channel_of` gives for its place.
    pub fn new(
        arithmetic: &Arithmetic<'_>,
        addend: Option<Storage>,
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
            addend,
            addend_gain: addend.map_or(0.0, |addend| addend.step() / arithmetic.output.step()),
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

    /// Fills `target` from `sums`, which are each worth `step`, and are whole chunks even if `target` is not. The
    /// scales and biases are those of `chunks`, over and over.
    #[inline(always)]
    pub fn finish<V: Simd, S: Sum>(
        &self,
        simd: V,
        chunks: Range<usize>,
        sums: &[S],
        step: f32,
        addend: &[u8],
        target: &mut [u8],
    ) {
        let (rounding, addend_size) = (self.rounding, self.addend.map_or(0, Storage::size));
        let factors = self.scale[chunks.clone()].iter().zip(&self.bias[chunks]).cycle();
        let (mut spare, mut addend) = ([0; CHUNK * size_of::<f32>()], addend);
        for ((sums, factors), target) in
            sums.as_chunks().0.iter().zip(factors).zip(target.chunks_mut(CHUNK * self.size()))
        {
            let is_whole = target.len() == CHUNK * self.size();
            if !is_whole {
                let length = target.len() / self.size() * addend_size;
                spare[..length].copy_from_slice(&addend[..length]);
            }
            let values = self.scaled(simd, sums, step, factors, if is_whole { addend } else { &spare });
            rounding.store(simd, &values[..CHUNK / V::f32s::LEN], if is_whole { &mut *target } else { &mut spare });
            if is_whole {
                addend = &addend[CHUNK * addend_size..];
            } else {
                target.copy_from_slice(&spare[..target.len()]);
            }
        }
    }

    /// One chunk in steps of the output, in as many vectors as it takes.
    #[inline(always)]
    fn scaled<V: Simd, S: Sum>(
        &self,
        simd: V,
        sums: &[S; CHUNK],
        step: f32,
        (scale, bias): (&[f32; CHUNK], &[f32; CHUNK]),
        addend: &[u8],
    ) -> [V::f32s; QUAD * QUAD] {
        let (lanes, mut vectors) = (V::f32s::LEN, [V::f32s::splat(simd, 0.0); QUAD * QUAD]);
        for index in 0..CHUNK / lanes {
            let at = index * lanes;
            vectors[index] = (S::load(simd, &sums[at..]) * step)
                .mul_add(f32::load(simd, &scale[at..]), f32::load(simd, &bias[at..]));
        }
        match self.addend {
            None => {}
            Some(Storage::Floats) => {
                for index in 0..CHUNK / lanes {
                    let bytes = V::u8s::from_slice(simd, &addend[..4 * CHUNK][4 * index * lanes..][..4 * lanes]);
                    vectors[index] = bytes.bitcast::<V::f32s>().mul_add(self.addend_gain, vectors[index]);
                }
            }
            Some(Storage::Bytes(grid)) => {
                for index in 0..CHUNK / lanes {
                    let bytes = &addend[..CHUNK][index * lanes..][..lanes];
                    let steps = V::i32s::from_fn(simd, |lane| bytes[lane].into()) - i32::from(grid.zero);
                    vectors[index] = steps.to_float::<V::f32s>().mul_add(self.addend_gain, vectors[index]);
                }
            }
        }
        vectors
    }
}

/// Copies a slice. The 16 bytes that are the most common length need no call.
#[inline(always)]
pub(super) fn copy(source: &[u8], target: &mut [u8]) {
    match target.as_mut_array::<16>() {
        Some(target) => target.copy_from_slice(source),
        None => target.copy_from_slice(source),
    }
}
