//! The fusion of neighbouring steps.

use super::{Linear, LinearShape, Program, Step, Value, Work};
use crate::kernels::{Change, Finish, Operand, Storage};

/// tract keeps four inputs without allocating, and the plan adds one for order.
const MAX_INPUTS: usize = 3;

impl Program {
    /// Drops the steps that no output needs, and folds each pointwise step into the one that feeds only it.
    pub fn fuse(&mut self) {
        let mut readers = vec![0; self.lengths.len()];
        self.outputs.iter().for_each(|output| readers[output.value] += 1);
        for step in self.steps.iter().rev() {
            if readers[step.output] > 0 {
                step.inputs.iter().for_each(|&input| readers[input] += 1);
            }
        }
        self.steps.retain(|step| readers[step.output] > 0);
        self.absorb_all(&readers);
        for index in 0..self.steps.len() {
            if readers[self.steps[index].output] == 1 {
                self.spread(index);
            }
        }
        // The steps that have lost their tables may now join their feeders too.
        self.absorb_all(&readers);
    }

    fn absorb_all(&mut self, readers: &[usize]) {
        for mut step in std::mem::take(&mut self.steps) {
            let feeder = self.steps.iter().position(|earlier| earlier.output == step.inputs[0]);
            if let (Some(feeder), 1) = (feeder, readers[step.inputs[0]])
                && absorb(&mut self.steps[feeder], &mut step)
            {
                step = Step { output: step.output, ..self.steps.remove(feeder) };
            }
            self.steps.push(step);
        }
    }

    /// If a convolution's one reader takes its output through a `DepthToSpace` of 2, lets it store its output so.
    fn spread(&mut self, index: usize) {
        let (steps, later) = self.steps.split_at_mut(index + 1);
        let Step { output: value, work: Work::Linear(linear), .. } = &mut steps[index] else { return };
        let LinearShape::Convolution(shape) = linear.shape else { return };
        let ([rows, columns], channels) = (shape.output, shape.filters / 4);
        if !shape.filters.is_multiple_of(4) || linear.edits.fusion.addend.is_some() {
            return;
        }
        // ONNX has two orders of the filters, which it names CRD and DCR.
        let by_channel: Vec<_> = (0..shape.filters).map(|at| at % channels * 4 + at / channels).collect();
        for filters in [by_channel, (0..shape.filters).collect()] {
            // Where the convolution has the value that belongs at a place of the spread image, with channels last.
            let source = |place: usize| {
                let (row, column) = (place / channels / (2 * columns), place / channels % (2 * columns));
                let filter = filters[(row % 2 * 2 + column % 2) * channels + place % channels];
                ((row / 2 * columns + column / 2) * shape.filters + filter) as u32
            };
            let length = rows * columns * shape.filters;
            let output = self.outputs.iter_mut().find(|output| output.value == *value);
            if let Some(output) = output {
                let places = || channels_last(channels, 4 * rows * columns);
                if !output.indices.iter().copied().eq(places().map(|place| source(place as usize))) {
                    continue;
                }
                output.indices = places().collect();
            } else if let Some(operand) = operand_of(later, *value)
                && operand.gather.as_ref().is_some_and(|gather| gather.iter().copied().eq((0..length).map(source)))
            {
                operand.gather = None;
            } else {
                continue;
            }
            for values in [&mut linear.finish.scale, &mut linear.finish.bias] {
                *values = filters.iter().map(|&filter| values[filter]).collect();
            }
            (linear.edits.fusion.spreads, linear.edits.filters) = (true, Some(filters));
            return;
        }
    }
}

/// For each element of an image that is ordered by channel: its place when channels come last.
pub(super) fn channels_last(channels: usize, pixels: usize) -> impl Iterator<Item = u32> {
    (0..channels * pixels).map(move |element| (element % pixels * channels + element / pixels) as u32)
}

/// The operand through which the first pointwise step that reads `value` does so.
fn operand_of(steps: &mut [Step], value: Value) -> Option<&mut Operand> {
    let Step { inputs, work: Work::Pointwise(chain), .. } =
        steps.iter_mut().find(|step| step.inputs.contains(&value))?
    else {
        return None;
    };
    let others = chain.changes.iter_mut().filter_map(Change::operand_mut);
    [&mut chain.source].into_iter().chain(others).find(|operand| inputs[operand.input] == value)
}

/// Moves what it can of `next` into `feeder`. Returns whether that was everything.
fn absorb(feeder: &mut Step, next: &mut Step) -> bool {
    let stored = feeder.encoding();
    let Work::Pointwise(chain) = &mut next.work else { return false };
    if chain.source.gather.is_some() || chain.source.encoding != stored {
        return false;
    }
    match &mut feeder.work {
        Work::Pointwise(first) if feeder.inputs.len() + next.inputs.len() - 1 <= MAX_INPUTS => {
            if let Storage::Bytes(grid) = stored {
                first.changes.push(Change::Round(grid));
            }
            for mut change in chain.changes.drain(..) {
                change.operand_mut().into_iter().for_each(|operand| operand.input += feeder.inputs.len() - 1);
                first.changes.push(change);
            }
            feeder.inputs.extend(&next.inputs[1..]);
            first.output = chain.output;
            true
        }
        Work::Linear(linear) if stored == Storage::Floats => {
            // An addend may be made after the layer, so it is taken only if the layer moves to the place of `next`.
            if let [Change::Add(addend), rest @ ..] = &chain.changes[..]
                && addend.gather.is_none()
                && rest.iter().all(|change| matches!(change, Change::Clamp(..)))
                && takes_addend(linear)
            {
                linear.edits.fusion.addend = Some(addend.encoding);
                feeder.inputs.push(next.inputs[addend.input]);
                chain.changes.remove(0);
            }
            let folded = chain.changes.iter().take_while(|change| fold(linear, change)).count();
            chain.changes.drain(..folded);
            if chain.changes.is_empty() {
                linear.output = chain.output;
            }
            chain.changes.is_empty()
        }
        _ => false,
    }
}

fn is_unclamped(finish: &Finish) -> bool {
    finish.low == f32::NEG_INFINITY && finish.high == f32::INFINITY
}

fn takes_addend(linear: &Linear) -> bool {
    matches!(linear.shape, LinearShape::Convolution(shape) if linear.edits.fusion.allows_addend(&shape))
        && linear.edits.fusion.addend.is_none()
        && is_unclamped(&linear.finish)
}

/// Returns whether the layer's `finish` now includes `change`.
fn fold(Linear { finish, edits, .. }: &mut Linear, change: &Change) -> bool {
    let is_affine = is_unclamped(finish) && edits.fusion.addend.is_none();
    let stored_channels = finish.bias.len() / if edits.fusion.spreads { 4 } else { 1 };
    let by_channel = |constants: &[f32]| is_affine && stored_channels.is_multiple_of(constants.len());
    match change {
        Change::Offset(offsets) if by_channel(offsets) => {
            finish.bias.iter_mut().zip(offsets.iter().cycle()).for_each(|(bias, offset)| *bias += offset);
        }
        Change::Scale(factors) if by_channel(factors) => {
            for values in [&mut finish.scale, &mut finish.bias] {
                values.iter_mut().zip(factors.iter().cycle()).for_each(|(value, factor)| *value *= factor);
            }
        }
        &Change::Clamp(low, high) => {
            (finish.low, finish.high) = (finish.low.max(low).min(high), finish.high.max(low).min(high));
        }
        _ => return false,
    }
    true
}
