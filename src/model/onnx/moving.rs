//! The nodes that only move data, each as a [`Rearrangement`] of its input.

use super::{
    Node, Operands,
    constant::MAX_RANK,
    rearrangement::{Rearrangement, broadcast_shape, loops_over},
};
use crate::model::error::{Result, within};

pub(crate) const MOVING_TYPES: [&str; 14] = [
    "Concat",
    "DepthToSpace",
    "Expand",
    "Flatten",
    "Gather",
    "Pad",
    "Reshape",
    "Slice",
    "SpaceToDepth",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];

impl Operands<'_> {
    /// For a `Concat`: each input in its place in the output, with padding where the others lie.
    pub fn concatenation(&self, shapes: &[&[usize]]) -> Result<Vec<Rearrangement>> {
        let axis = self.node.integer("axis").ok_or_else(|| self.node.invalid("it lacks its `axis`"))?;
        let axis = self.axis(axis, shapes[0].len())?;
        let fits = |shape: &&[usize]| {
            shape.len() == shapes[0].len() && (0..shape.len()).all(|at| at == axis || shape[at] == shapes[0][at])
        };
        if !shapes.iter().all(fits) {
            return Err(self.node.invalid(format!("it cannot join the shapes {shapes:?}")));
        }
        let (total, mut end) = (shapes.iter().map(|shape| shape[axis]).sum(), 0);
        let placed = |shape: &&[usize]| {
            let part = end..end + shape[axis];
            end = part.end;
            Rearrangement::along(shape, axis, total, move |at| part.contains(&at).then(|| at - part.start))
        };
        Ok(shapes.iter().map(placed).collect())
    }

    /// For any other of the [`MOVING_TYPES`], whose first input has `shape`: how each output is made.
    pub fn rearrangements(&self, shape: &[usize]) -> Result<Vec<Rearrangement>> {
        let node = self.node;
        let output = match node.op_type.as_str() {
            "Split" => return self.split(shape),
            "Transpose" => self.transpose(shape)?,
            "Slice" => self.slice(shape)?,
            "Pad" => self.pad(shape)?,
            "Gather" => self.gather(shape)?,
            "DepthToSpace" | "SpaceToDepth" => self.shuffle_blocks(shape)?,
            "Expand" => {
                let sizes = self.sizes(self.required_list("shape", 1)?)?;
                let stretched = broadcast_shape(shape, &sizes).and_then(|to| Rearrangement::stretching(shape, &to));
                stretched.ok_or_else(|| node.invalid(format!("it cannot stretch {shape:?} to {sizes:?}")))?
            }
            "Tile" => {
                let repeats = self.sizes(self.required_list("repeats", 1)?)?;
                if repeats.len() != shape.len() {
                    return Err(node.invalid("it needs a count for each axis"));
                }
                Rearrangement::repeating(
                    shape,
                    shape.iter().zip(repeats).map(|(size, count)| size.saturating_mul(count)),
                )
            }
            _ => Rearrangement::in_order(self.new_shape(shape)?),
        };
        within(&[output.shape.len()], MAX_RANK, "axes in a tensor")?;
        Ok(vec![output])
    }

    /// The result's shape, for the nodes that leave every element in its order.
    fn new_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        let (node, rank) = (self.node, shape.len());
        match node.op_type.as_str() {
            "Flatten" => {
                let axis = node.integer("axis").unwrap_or(1);
                let (outer, inner) = shape.split_at(if axis == rank as i64 { rank } else { self.axis(axis, rank)? });
                Ok(vec![outer.iter().product(), inner.iter().product()])
            }
            "Squeeze" => {
                let axes = match self.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
                    Some(axes) => self.distinct_axes(axes, rank)?,
                    None => (0..rank).filter(|&axis| shape[axis] == 1).collect(),
                };
                if axes.iter().any(|&axis| shape[axis] != 1) {
                    return Err(node.invalid(format!("it cannot drop the axes {axes:?} of {shape:?}")));
                }
                Ok((0..rank).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect())
            }
            "Unsqueeze" => {
                let axes = self.required_list("axes", 1)?;
                let (rank, mut sizes) = (rank + axes.len(), shape.iter().copied());
                let axes = self.distinct_axes(axes, rank)?;
                Ok((0..rank).filter_map(|axis| if axes.contains(&axis) { Some(1) } else { sizes.next() }).collect())
            }
            _ => {
                let wanted = self.required_list("shape", 1)?;
                reshaped(shape, &wanted, node.flag("allowzero"))
                    .ok_or_else(|| node.invalid(format!("it cannot reshape {shape:?} to {wanted:?}")))
            }
        }
    }

    fn distinct_axes(&self, axes: Vec<i64>, rank: usize) -> Result<Vec<usize>> {
        within(&[rank], MAX_RANK, "axes in a tensor")?;
        axes.into_iter().try_fold(Vec::new(), |mut found, axis| {
            let axis = self.axis(axis, rank)?;
            if found.contains(&axis) {
                return Err(self.node.invalid(format!("it names axis {axis} twice")));
            }
            found.push(axis);
            Ok(found)
        })
    }

    fn transpose(&self, shape: &[usize]) -> Result<Rearrangement> {
        let order = self.list("perm", 1)?.unwrap_or_else(|| (0..shape.len() as i64).rev().collect());
        let order = self.distinct_axes(order, shape.len())?;
        if order.len() != shape.len() {
            return Err(self.node.invalid("its `perm` must name every axis"));
        }
        Ok(Rearrangement::transposing(shape, &order))
    }

    fn slice(&self, shape: &[usize]) -> Result<Rearrangement> {
        let (starts, ends) = (self.required_list("starts", 1)?, self.required_list("ends", 2)?);
        let axes = self.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
        let axes = self.distinct_axes(axes, shape.len())?;
        let steps = self.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
        if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
            return Err(self.node.invalid("it needs a start, an end and a step other than zero for each axis"));
        }
        let mut loops = loops_over(shape);
        for (at, axis) in axes.into_iter().enumerate() {
            let (size, step) = (shape[axis] as i64, steps[at]);
            let [start, end] = [starts[at], ends[at]].map(|bound| if bound < 0 { bound + size } else { bound });
            let (start, end) = match step {
                1.. => (start.clamp(0, size), end.clamp(0, size)),
                _ => (start.max(0).min(size - 1), end.clamp(-1, size - 1)),
            };
            let length = (((end - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
            loops[axis] = loops[axis].reading(length, move |turn| Some((start + turn as i64 * step) as usize));
        }
        Ok(Rearrangement::walking(loops))
    }

    fn pad(&self, shape: &[usize]) -> Result<Rearrangement> {
        let axes = self.list("axes", 3)?.unwrap_or_else(|| (0..shape.len() as i64).collect());
        let (axes, pads) = (self.distinct_axes(axes, shape.len())?, self.required_list("pads", 1)?);
        if pads.len() != 2 * axes.len() {
            return Err(self.node.invalid("it needs two `pads` for each axis"));
        }
        // Each takes a place relative to the data, which has this size, to the place that is read there.
        let place: fn(i64, i64) -> Option<i64> = match self.node.text("mode") {
            Some(b"edge") => |at, size| (size > 0).then(|| at.clamp(0, size - 1)),
            Some(b"wrap") => i64::checked_rem_euclid,
            Some(b"reflect") => |at, size| {
                let period = (2 * size - 2).max(1);
                (size > 0).then(|| at.rem_euclid(period).min(period - at.rem_euclid(period)))
            },
            _ => |at, size| (0..size).contains(&at).then_some(at),
        };
        let mut loops = loops_over(shape);
        for ((&axis, &before), &after) in axes.iter().zip(&pads).zip(&pads[axes.len()..]) {
            // A negative pad crops, and the cropping comes first.
            let changed = |before, after| (shape[axis] as i64).saturating_add(before).saturating_add(after);
            let (kept, length) =
                (changed(before.min(0), after.min(0)).max(0), self.sizes(vec![changed(before, after)])?[0]);
            let index = move |turn| place(turn as i64 - before.max(0), kept).map(|at| (at - before.min(0)) as usize);
            loops[axis] = loops[axis].reading(length, index);
        }
        Ok(Rearrangement::walking(loops))
    }

    fn gather(&self, shape: &[usize]) -> Result<Rearrangement> {
        let axis = self.axis(self.node.integer("axis").unwrap_or(0), shape.len())?;
        let indices = self.required_list("indices", 1)?.into_iter().map(|index| self.axis(index, shape[axis]).ok());
        let indices: Option<Vec<_>> = indices.collect();
        let indices = indices.ok_or_else(|| self.node.invalid("one of its indices lies outside the tensor"))?;
        let picked = Rearrangement::along(shape, axis, indices.len(), move |at| Some(indices[at]));
        Ok(picked.with_shape([&shape[..axis], &self.required(1)?.shape, &shape[axis + 1..]].concat()))
    }

    fn split(&self, shape: &[usize]) -> Result<Vec<Rearrangement>> {
        let axis = self.axis(self.node.integer("axis").unwrap_or(0), shape.len())?;
        let (total, parts) = (shape[axis], self.node.output.len());
        let even = total.div_ceil(parts);
        let sizes = match self.list("split", 1)? {
            Some(sizes) => self.sizes(sizes)?,
            None => (0..parts).map(|part| total.saturating_sub(part * even).min(even)).collect(),
        };
        if sizes.len() != parts || sizes.iter().try_fold(total, |left, &size| left.checked_sub(size)) != Some(0) {
            return Err(self.node.invalid(format!("it cannot split {total} into {parts} parts of {sizes:?}")));
        }
        let mut end = 0;
        let part = |size| {
            let start = end;
            end += size;
            Rearrangement::along(shape, axis, size, move |at| Some(start + at))
        };
        Ok(sizes.into_iter().map(part).collect())
    }

    /// `DepthToSpace` and `SpaceToDepth` are transpositions of the image seen with six axes.
    fn shuffle_blocks(&self, shape: &[usize]) -> Result<Rearrangement> {
        let block = self.node.integer("blocksize").and_then(|size| u16::try_from(size).ok()).map_or(0, usize::from);
        let misfit = || self.node.invalid(format!("its blocks of {block} do not fit the shape {shape:?}"));
        let (&[batch, channels, rows, columns], 1..) = (shape, block) else { return Err(misfit()) };
        let channels_first = self.node.text("mode") == Some(b"CRD");
        let (depth, high, wide) = (channels / (block * block), rows / block, columns / block);
        let (seen, order) = match (self.node.op_type.as_str(), channels_first) {
            ("DepthToSpace", false) => ([batch, block, block, depth, rows, columns], [0, 3, 4, 1, 5, 2]),
            ("DepthToSpace", true) => ([batch, depth, block, block, rows, columns], [0, 1, 4, 2, 5, 3]),
            (_, false) => ([batch, channels, high, block, wide, block], [0, 3, 5, 1, 2, 4]),
            (_, true) => ([batch, channels, high, block, wide, block], [0, 1, 3, 5, 2, 4]),
        };
        if seen.iter().product::<usize>() != shape.iter().product::<usize>() {
            return Err(misfit());
        }
        let shape = match self.node.op_type.as_str() {
            "DepthToSpace" => vec![batch, depth, rows * block, columns * block],
            _ => vec![batch, channels * block * block, high, wide],
        };
        Ok(Rearrangement::transposing(&seen, &order).with_shape(shape))
    }
}

/// In `wanted`, -1 stands for whatever is left, and 0 for the old size of that axis unless `allow_zero`.
fn reshaped(shape: &[usize], wanted: &[i64], allow_zero: bool) -> Option<Vec<usize>> {
    let size = |(axis, &size): (usize, &i64)| match size {
        -1 => Some(1),
        0 if !allow_zero => shape.get(axis).copied(),
        _ => usize::try_from(size).ok(),
    };
    let mut sizes: Vec<_> = wanted.iter().enumerate().map(size).collect::<Option<_>>()?;
    let product = |sizes: &[usize]| sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size));
    if let Some(open) = wanted.iter().position(|&size| size == -1) {
        sizes[open] = product(shape)?.checked_div(product(&sizes)?)?;
    }
    (product(&sizes) == product(shape)).then_some(sizes)
}
