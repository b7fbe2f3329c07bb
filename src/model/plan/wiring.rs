//! Which tensor each operation of a program reads and fills.
//!
//! Values whose lives do not overlap share a tensor. That is safe because each operation also reads the one before it,
//! which leaves tract no choice of order.

use crate::{
    Matrix,
    model::program::{Extent, Program, Value},
};

/// Node 0 is the input, and operation `i` is node `i + 1`.
pub(super) struct Wiring {
    /// For each operation: the nodes of its inputs, and after them the node before it if that is not among them.
    pub reads: Vec<Vec<usize>>,
    pub outputs: Vec<usize>,
    /// For each node: the tensor whose start it fills.
    pub slots: Vec<usize>,
    /// For each node: how many bytes it fills at the planned size.
    bytes: Vec<usize>,
    pub extent: Option<Extent>,
}

impl Wiring {
    /// Grows `slot_bytes`, the sizes of the tensors that all programs of a plan share, to hold this one too.
    pub fn new(program: &Program, passes: usize, slot_bytes: &mut Vec<usize>) -> Self {
        let Program { steps, lengths, outputs } = program;
        let node_of = |value: Value| steps.iter().position(|step| step.output == value).map_or(0, |step| step + 1);
        let outputs: Vec<_> = outputs.iter().map(|output| node_of(output.value)).collect();
        let mut reads: Vec<Vec<_>> =
            steps.iter().map(|step| step.inputs.iter().copied().map(node_of).collect()).collect();
        let mut last_reader = vec![0; steps.len() + 1];
        for (previous, reads) in reads.iter_mut().enumerate() {
            if !reads.contains(&previous) {
                reads.push(previous);
            }
            reads.iter().for_each(|&node| last_reader[node] = previous + 1);
        }
        outputs.iter().for_each(|&node| last_reader[node] = usize::MAX);

        let sizes = steps.iter().map(|step| lengths[step.output] * step.encoding().size());
        let bytes: Vec<_> =
            [lengths[0] * size_of::<f32>()].into_iter().chain(sizes).map(|size| size * passes).collect();
        let (mut slots, mut busy_until) = (Vec::new(), vec![None; slot_bytes.len()]);
        for (node, &bytes) in bytes.iter().enumerate() {
            let free = (0..slot_bytes.len()).filter(|&slot| busy_until[slot] < Some(node));
            let best_fit = free.min_by_key(|&slot| (bytes.saturating_sub(slot_bytes[slot]), slot_bytes[slot]));
            let slot = best_fit.unwrap_or_else(|| {
                slot_bytes.push(0);
                busy_until.push(None);
                slot_bytes.len() - 1
            });
            slot_bytes[slot] = slot_bytes[slot].max(bytes.next_multiple_of(size_of::<f32>()));
            busy_until[slot] = Some(last_reader[node]);
            slots.push(slot);
        }
        Self { reads, outputs, slots, bytes, extent: program.extent() }
    }

    /// Whether the program can run on an image of this size.
    pub fn takes(&self, size: Matrix) -> bool {
        self.extent.is_some_and(|extent| {
            extent.divides(size) && size.rows <= extent.matrix.rows && size.columns <= extent.matrix.columns
        })
    }

    /// The bytes that a node fills, on an image of this size or else as planned.
    pub fn bytes(&self, node: usize, size: Option<Matrix>) -> usize {
        self.extent.zip(size).map_or(self.bytes[node], |(extent, size)| extent.scale_length(self.bytes[node], size))
    }
}
