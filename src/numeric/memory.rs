//! One ledger for everything that an engine keeps.
//!
//! A constructor asks a [`Memory`] for each of its buffers. Loading runs the constructors twice: once to count, which
//! gives empty buffers and the bytes needed, and once to reserve. So a constructor must not index what it gets.

use std::ops::Range;

/// Counts the bytes that are asked of it and, unless it only counts, reserves them.
#[derive(Debug)]
pub struct Memory {
    reserves: bool,
    bytes: usize,
    is_exhausted: bool,
    prepare: fn(Range<usize>),
}

/// The system would not give the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the system would not give {0} bytes of memory")]
pub struct OutOfMemory(pub usize);

impl Memory {
    /// A ledger whose buffers are all empty.
    pub fn counting() -> Self {
        Self { reserves: false, bytes: 0, is_exhausted: false, prepare: drop }
    }

    /// A ledger whose buffers are real, until the system refuses one. [`Memory::finish`] says whether it did.
    pub fn reserving() -> Self {
        Self { reserves: true, ..Self::counting() }
    }

    /// Calls `prepare` with the addresses of each buffer before it is filled.
    pub(crate) fn preparing(self, prepare: fn(Range<usize>)) -> Self {
        Self { prepare, ..self }
    }

    /// Asks the system for this many bytes and gives them back. Libraries abort where we would return an error, so this
    /// goes before the work in which they reserve.
    pub fn ensure_room(bytes: usize) -> Result<(), OutOfMemory> {
        let mut memory = Self::reserving();
        std::hint::black_box(memory.room::<u8>(bytes));
        memory.finish().map(drop)
    }

    /// Whether every buffer so far has the length that was asked for, so that work on them may go ahead.
    pub fn is_real(&self) -> bool {
        self.reserves && !self.is_exhausted
    }

    /// Counts bytes that a library reserves by itself.
    pub fn note(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// An empty vector with room for `length` elements, or `None` if nothing is being reserved.
    pub fn room<T>(&mut self, length: usize) -> Option<Vec<T>> {
        self.note(length.saturating_mul(size_of::<T>()));
        let mut values = Vec::new();
        self.is_exhausted |= self.is_real() && values.try_reserve_exact(length).is_err();
        (self.prepare)(addresses(values.spare_capacity_mut()));
        self.is_real().then_some(values)
    }

    /// `length` elements, each made from its index.
    pub fn collect<T>(&mut self, length: usize, element: impl FnMut(usize) -> T) -> Vec<T> {
        let Some(mut values) = self.room(length) else { return Vec::new() };
        values.extend((0..length).map(element));
        values
    }

    /// `length` default elements, which are zeros for numbers.
    pub fn zeros<T: Default>(&mut self, length: usize) -> Vec<T> {
        self.collect(length, |_| T::default())
    }

    /// The bytes counted so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The bytes counted, unless the system refused some.
    pub fn finish(&self) -> Result<usize, OutOfMemory> {
        if self.is_exhausted { Err(OutOfMemory(self.bytes)) } else { Ok(self.bytes) }
    }
}

pub(crate) fn addresses<T>(values: &[T]) -> Range<usize> {
    let Range { start, end } = values.as_ptr_range();
    start.addr()..end.addr()
}
