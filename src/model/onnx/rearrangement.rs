//! A rule for where each element of a tensor comes from in another.

use crate::kernels::ABSENT;

/// One tensor made of the elements of another, and perhaps of padding. It holds nothing as large as the tensor, so
/// the caller can check `shape` against a limit first.
pub(crate) struct Rearrangement {
    pub shape: Vec<usize>,
    /// The loops that walk through the output, outermost first. `None` if the elements keep their order.
    loops: Option<Vec<Loop>>,
}

/// A walk along one axis of the input.
pub(super) struct Loop {
    length: usize,
    /// The elements between one index of that axis and the next.
    stride: usize,
    /// The index that each turn of the loop reads, or `None` for padding.
    index: Box<dyn Fn(usize) -> Option<usize>>,
}

impl Loop {
    pub(super) fn reading(&self, length: usize, index: impl Fn(usize) -> Option<usize> + 'static) -> Self {
        Self { length, stride: self.stride, index: Box::new(index) }
    }
}

/// The loops that read a tensor of this shape in order.
pub(super) fn loops_over(shape: &[usize]) -> Vec<Loop> {
    let stride = |axis: usize| shape[axis + 1..].iter().product();
    (0..shape.len()).map(|axis| Loop { length: shape[axis], stride: stride(axis), index: Box::new(Some) }).collect()
}

/// The shape to which NumPy's rules stretch two tensors.
pub(crate) fn broadcast_shape(first: &[usize], second: &[usize]) -> Option<Vec<usize>> {
    let size = |shape: &[usize], from_end: usize| shape.iter().rev().nth(from_end).copied().unwrap_or(1);
    let common = |from_end| match (size(first, from_end), size(second, from_end)) {
        (1, size) | (size, 1) => Some(size),
        (first, second) => (first == second).then_some(first),
    };
    (0..first.len().max(second.len())).rev().map(common).collect()
}

impl Rearrangement {
    pub(super) fn walking(loops: Vec<Loop>) -> Self {
        Self { shape: loops.iter().map(|walk| walk.length).collect(), loops: Some(loops) }
    }

    /// Changes the walk along one axis, and keeps the others whole.
    pub(super) fn along(
        shape: &[usize],
        axis: usize,
        length: usize,
        index: impl Fn(usize) -> Option<usize> + 'static,
    ) -> Self {
        let mut loops = loops_over(shape);
        loops[axis] = loops[axis].reading(length, index);
        Self::walking(loops)
    }

    /// Axis `i` of the result is axis `order[i]` of the input.
    pub fn transposing(shape: &[usize], order: &[usize]) -> Self {
        let loops = loops_over(shape);
        Self::walking(order.iter().map(|&axis| loops[axis].reading(shape[axis], Some)).collect())
    }

    /// Repeats a tensor to fill the shape `to`, if NumPy's rules allow that.
    pub fn stretching(from: &[usize], to: &[usize]) -> Option<Self> {
        broadcast_shape(from, to).filter(|common| common == to)?;
        let from = [&vec![1; to.len() - from.len()], from].concat();
        if from == to {
            return Some(Self::in_order(from));
        }
        Some(Self::repeating(&from, to.iter().copied()))
    }

    pub(super) fn repeating(shape: &[usize], lengths: impl Iterator<Item = usize>) -> Self {
        let repeated = |(walk, length): (Loop, usize)| walk.reading(length, move |at| Some(at % walk.length));
        Self::walking(loops_over(shape).into_iter().zip(lengths).map(repeated).collect())
    }

    /// Repeats each index of one axis `block` times, until that axis has `length`.
    pub fn in_blocks(shape: &[usize], axis: usize, block: usize, length: usize) -> Self {
        Self::along(shape, axis, length, move |at| Some(at / block))
    }

    pub(super) fn in_order(shape: Vec<usize>) -> Self {
        Self { shape, loops: None }
    }

    /// The same elements in the same order, under another shape.
    pub(super) fn with_shape(self, shape: Vec<usize>) -> Self {
        Self { shape, ..self }
    }

    pub fn keeps_order(&self) -> bool {
        self.loops.is_none()
    }

    /// For each element of the result: its index in the input, or [`ABSENT`] for padding. The input must have fewer
    /// elements than that.
    pub fn sources(&self) -> Vec<u32> {
        let Some(loops) = &self.loops else { return (0..self.shape.iter().product::<usize>() as u32).collect() };
        loops.iter().fold(vec![0], |starts, walk| {
            let offset = |turn| (walk.index)(turn).map_or(ABSENT, |index| (index * walk.stride) as u32);
            let offsets: Vec<_> = (0..walk.length).map(offset).collect();
            let mut sources = Vec::with_capacity(starts.len() * offsets.len());
            for start in starts {
                sources.extend(offsets.iter().map(|offset| offset.saturating_add(start)));
            }
            sources
        })
    }

    pub fn apply<T: Copy>(&self, elements: Vec<T>, padding: T) -> Vec<T> {
        if self.keeps_order() {
            return elements;
        }
        self.sources().into_iter().map(|source| elements.get(source as usize).copied().unwrap_or(padding)).collect()
    }
}
