//! Buffers that start on a cache line, so that no vector load straddles two.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
};

use bytemuck::{Pod, Zeroable};

use crate::numeric::memory::Memory;

const LINE_BYTES: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES]);

/// Zeroed elements, their number rounded up to whole cache lines.
pub struct Aligned<T>(Vec<Line>, PhantomData<T>);

/// The bytes that `count` elements take in an [`Aligned`] or from [`carve`].
pub(crate) const fn bytes_for<T>(count: usize) -> usize {
    (count * size_of::<T>()).next_multiple_of(LINE_BYTES)
}

/// Takes `count` elements off the front of aligned scratch memory.
pub(crate) fn carve<'a, T: Pod>(scratch: &mut &'a mut [u8], count: usize) -> &'a mut [T] {
    let (front, rest) = std::mem::take(scratch).split_at_mut(bytes_for::<T>(count));
    *scratch = rest;
    &mut bytemuck::cast_slice_mut(front)[..count]
}

impl<T: Pod> Aligned<T> {
    /// Empty unless `memory` is real.
    pub fn zeroed(count: usize, memory: &mut Memory) -> Self {
        let length = bytes_for::<T>(count) / LINE_BYTES;
        let Some(mut lines) = memory.room(length) else { return Self(Vec::new(), PhantomData) };
        lines.resize(length, Line::zeroed());
        Self(lines, PhantomData)
    }
}

impl<T: Pod> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
