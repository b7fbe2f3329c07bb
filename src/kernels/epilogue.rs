//! The work after a layer's sums: scale, bias, a second tensor, clamp and rounding.
#![expect(clippy::needless_range_loop, reason = "loops over arrays of vectors are unrolled only in this form")]

use std::ops::Range;

use fearless_simd::{Level, prelude::*};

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
    zero: u8,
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
        Self { low, high, zero: output.zero(), output }
    }

    /// Stores vectors one after another. `target` has room for whole quads of them.
    #[inline(always)]
    pub fn store<S: Simd>(self, simd: S, vectors: &[S::f32s], target: &mut [u8]) {
        match self.output {
            Storage::Bytes(_) => self.store_bytes(simd, vectors, target),
            Storage::Floats => self.store_floats(simd, vectors, target),
        }
    }

    #[inline(always)]
    fn store_floats<S: Simd>(self, simd: S, vectors: &[S::f32s], target: &mut [u8]) {
        let (low, high) = (S::f32s::splat(simd, self.low), S::f32s::splat(simd, self.high));
        for (index, &values) in vectors.iter().enumerate() {
            // In this order of operands a NaN survives on every instruction set.
            high.min(low.max(values)).to_bytes().store_slice(&mut target[index * S::u8s::LEN..][..S::u8s::LEN]);
        }
    }

    /// [`Rounding::store`] for an output of bytes.
    #[inline(always)]
    pub fn store_bytes<S: Simd>(self, simd: S, vectors: &[S::f32s], target: &mut [u8]) {
        for index in 0..vectors.len().div_ceil(QUAD) {
            let quad = std::array::from_fn(
                #[inline(always)]
                |at| vectors[(index * QUAD + at).min(vectors.len() - 1)],
            );
            self.to_bytes(simd, quad, self.zero).store_slice(&mut target[index * S::u8s::LEN..][..S::u8s::LEN]);
        }
    }

    /// The zero point is added after rounding, so that ties go to an even number of steps, as ONNX has it.
    #[inline(always)]
    fn to_bytes<S: Simd>(self, simd: S, quad: [S::f32s; QUAD], zero: u8) -> S::u8s {
        // Packing saturates, which saves the portable code's clamps.
        #[cfg(target_arch = "x86_64")]
        {
            let lowest = ((self.low + ROUNDER).to_bits() as u8).wrapping_add(zero);
            match simd.level() {
                Level::Avx2(avx2) => {
                    let bytes = super::avx2::round_to_bytes(avx2, retyped(avx2, quad), self.high, zero);
                    return S::u8s::from_slice(simd, bytes.as_slice()).max(lowest);
                }
                Level::Avx512(avx512) => {
                    let bytes = super::avx512::round_to_bytes(avx512, retyped(avx512, quad), self.high, zero);
                    return S::u8s::from_slice(simd, bytes.as_slice()).max(lowest);
                }
                _ => {}
            }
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

/// The same vectors, for code that has found out which instruction set `V` belongs to.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn retyped<S: Simd, T: Simd, V: SimdBase<T, Element = f32>>(simd: S, quad: [V; QUAD]) -> [S::f32s; QUAD] {
    let mut vectors = [S::f32s::splat(simd, 0.0); QUAD];
    for (vector, values) in vectors.iter_mut().zip(quad) {
        *vector = S::f32s::from_slice(simd, values.as_slice());
    }
    vectors
}

#[repr(align(64))]
struct Factors {
    scale: [f32; CHUNK],
    bias: [f32; CHUNK],
}

/// A [`Finish`](super::Finish) from the units of the factors straight to those of the stored output.
pub(super) struct Epilogue {
    level: Level,
    factors: Vec<Factors>,
    /// How the tensor that is added is stored, if there is one, and what takes its steps to those of the output.
    addend: Option<Storage>,
    addend_gain: f32,
    addend_zero: i32,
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
        let factors = |chunk: usize| Factors {
            scale: std::array::from_fn(|lane| arithmetic.scale_of(channel_of(chunk * CHUNK + lane))),
            bias: std::array::from_fn(|lane| arithmetic.bias_of(channel_of(chunk * CHUNK + lane))),
        };
        Self {
            level: arithmetic.kernels.level,
            factors: memory.collect(length.div_ceil(CHUNK), factors),
            addend_zero: addend.map_or(0, Storage::zero).into(),
            addend,
            addend_gain: addend.map_or(0.0, |addend| addend.step() / arithmetic.output.step()),
            rounding: Rounding::new(arithmetic),
        }
    }

    /// Takes a constant part off the sums at one place.
    pub fn subtract(&mut self, place: usize, sum: f32) {
        let Factors { scale, bias } = &mut self.factors[place / CHUNK];
        bias[place % CHUNK] -= sum * scale[place % CHUNK];
    }

    /// Bytes a value of the output.
    pub fn size(&self) -> usize {
        self.rounding.output.size()
    }

    /// Fills `target` from `sums`, which are each worth `step`, and are whole chunks even if `target` is not. The
    /// scales and biases are those of `chunks`, over and over.
    pub fn finish<S: Sum>(&self, chunks: Range<usize>, sums: &[S], step: f32, addend: &[u8], target: &mut [u8]) {
        let factors = self.factors[chunks].iter().cycle();
        let chunks = sums.as_chunks().0.iter().zip(factors);
        // The sizes of a stored value are constants, which leaves the loop without branches.
        dispatch!(self.level, simd => match (self.addend.map_or(0, Storage::size), self.size()) {
            (0, 1) => self.finish_sized::<_, _, 0, 1>(simd, chunks, step, addend, target),
            (1, 1) => self.finish_sized::<_, _, 1, 1>(simd, chunks, step, addend, target),
            (_, 1) => self.finish_sized::<_, _, 4, 1>(simd, chunks, step, addend, target),
            (0, _) => self.finish_sized::<_, _, 0, 4>(simd, chunks, step, addend, target),
            (1, _) => self.finish_sized::<_, _, 1, 4>(simd, chunks, step, addend, target),
            _ => self.finish_sized::<_, _, 4, 4>(simd, chunks, step, addend, target),
        });
    }

    #[inline(always)]
    fn finish_sized<'a, V: Simd, S: Sum, const ADDEND: usize, const OUTPUT: usize>(
        &self,
        simd: V,
        mut chunks: impl Iterator<Item = (&'a [S; CHUNK], &'a Factors)>,
        step: f32,
        addend: &[u8],
        target: &mut [u8],
    ) {
        let (whole, mut targets) = (target.len() / (CHUNK * OUTPUT), target.chunks_exact_mut(CHUNK * OUTPUT));
        for ((index, target), chunk) in targets.by_ref().enumerate().zip(&mut chunks) {
            let addend = &addend[index * CHUNK * ADDEND..][..CHUNK * ADDEND];
            self.finish_chunk::<_, _, ADDEND, OUTPUT>(simd, chunk, step, addend, target);
        }
        let rest = targets.into_remainder();
        if let Some(chunk) = chunks.next().filter(|_| !rest.is_empty()) {
            let ([mut padded, mut finished], length) = ([[0; 4 * CHUNK]; 2], rest.len() / OUTPUT * ADDEND);
            padded[..length].copy_from_slice(&addend[whole * CHUNK * ADDEND..][..length]);
            self.finish_chunk::<_, _, ADDEND, OUTPUT>(simd, chunk, step, &padded, &mut finished);
            rest.copy_from_slice(&finished[..rest.len()]);
        }
    }

    #[inline(always)]
    fn finish_chunk<V: Simd, S: Sum, const ADDEND: usize, const OUTPUT: usize>(
        &self,
        simd: V,
        (sums, Factors { scale, bias }): (&[S; CHUNK], &Factors),
        step: f32,
        addend: &[u8],
        target: &mut [u8],
    ) {
        let (lanes, mut vectors) = (V::f32s::LEN, [V::f32s::splat(simd, 0.0); QUAD * QUAD]);
        for index in 0..CHUNK / lanes {
            let at = index * lanes;
            let scaled = (S::load(simd, &sums[at..]) * step)
                .mul_add(f32::load(simd, &scale[at..]), f32::load(simd, &bias[at..]));
            let added: V::f32s = match ADDEND {
                0 => scaled,
                1 => (V::i32s::from_fn(simd, |lane| addend[at + lane].into()) - self.addend_zero).to_float(),
                _ => V::u8s::from_slice(simd, &addend[4 * at..][..4 * lanes]).bitcast(),
            };
            vectors[index] = if ADDEND == 0 { scaled } else { added.mul_add(self.addend_gain, scaled) };
        }
        match OUTPUT {
            1 => self.rounding.store_bytes(simd, &vectors[..CHUNK / lanes], target),
            _ => self.rounding.store_floats(simd, &vectors[..CHUNK / lanes], target),
        }
    }
}

/// Copies a slice. The most common lengths need no call.
#[inline(always)]
pub(super) fn copy(source: &[u8], target: &mut [u8]) {
    fn of_length<const LENGTH: usize>(source: &[u8], target: &mut [u8]) -> Option<()> {
        target.as_mut_array::<LENGTH>().zip(source.as_array()).map(|(target, source)| *target = *source)
    }
    of_length::<16>(source, target)
        .or_else(|| of_length::<32>(source, target))
        .unwrap_or_else(|| target.copy_from_slice(source));
}
