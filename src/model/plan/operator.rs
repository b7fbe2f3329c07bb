//! Our operations as operators of tract.
//!
//! An operator refills a tensor that tract has let go of and hands it back, so a run allocates nothing.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tract_onnx::tract_core::internal::*;

use super::{Packed, RunError};
use crate::{
    Matrix,
    kernels::{Aligned, Call, Threads},
};

/// Everything that a run changes.
pub(super) struct Workspace {
    pub threads: Threads,
    pub common: Aligned<u8>,
    pub tensors: Vec<Arc<Tensor>>,
    /// For each program and operation: how long it took last.
    pub times: Vec<Vec<Duration>>,
    pub size: Option<Matrix>,
    pub amplitude: f32,
    /// Why the run has failed. The remaining operators then skip their work, since an error of tract's would allocate.
    pub failure: Option<RunError>,
}

pub(super) fn lock(workspace: &Mutex<Workspace>) -> MutexGuard<'_, Workspace> {
    workspace.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The first `length` bytes of a tensor that nobody else holds.
pub(super) fn refill(tensor: &mut Arc<Tensor>, length: usize) -> Result<&mut [u8], RunError> {
    Ok(&mut Arc::get_mut(tensor).ok_or(RunError::TensorHeld)?.as_bytes_mut()[..length])
}

/// Makes a tract plan of one program.
pub(super) fn wire(
    packed: &Arc<Packed>,
    program: usize,
    workspace: &Arc<Mutex<Workspace>>,
) -> TractResult<TypedSimpleState> {
    let (wiring, mut model) = (&packed.programs[program].wiring, TypedModel::default());
    let mut outlets = vec![model.add_source("input", u8::fact([packed.slot_bytes[wiring.slots[0]]]))?];
    for (operation, reads) in wiring.reads.iter().enumerate() {
        let operator = Operator { packed: packed.clone(), workspace: workspace.clone(), program, operation };
        let inputs: Vec<_> = reads.iter().map(|&node| outlets[node]).collect();
        outlets.push(model.wire_node(operation.to_string(), operator, &inputs)?[0]);
    }
    model.select_output_outlets(&wiring.outputs.iter().map(|&node| outlets[node]).collect::<Vec<_>>())?;
    SimplePlan::new(model)?.spawn()
}

#[derive(Clone)]
pub(super) struct Operator {
    packed: Arc<Packed>,
    workspace: Arc<Mutex<Workspace>>,
    program: usize,
    pub operation: usize,
}

impl Operator {
    fn slot(&self) -> usize {
        self.packed.programs[self.program].wiring.slots[self.operation + 1]
    }

    fn work(&self, workspace: &mut Workspace, inputs: &[TValue]) -> Result<(), RunError> {
        let Workspace { threads, common, tensors, size, amplitude, .. } = workspace;
        let program = &self.packed.programs[self.program];
        let (wiring, operation) = (&program.wiring, &program.operations[self.operation]);
        let filled = inputs.iter().zip(&wiring.reads[self.operation]);
        let inputs: TVec<&[u8]> = filled.map(|(input, &node)| &input.as_bytes()[..wiring.bytes(node, *size)]).collect();
        let scaled = operation.image.zip(wiring.extent).zip(*size);
        let call = Call {
            threads,
            common,
            image: scaled.map(|((image, extent), size)| extent.scale_image(image, size)),
            amplitude: *amplitude,
            input: inputs[0],
            addend: if operation.has_addend { inputs[1] } else { &[] },
            output: refill(&mut tensors[self.slot()], wiring.bytes(self.operation + 1, *size))?,
        };
        operation.run(&self.packed.target, &inputs, call)
    }
}

impl EvalOp for Operator {
    not_out_of_plan!();

    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let (start, workspace) = (Instant::now(), &mut *lock(&self.workspace));
        if workspace.failure.is_none() {
            workspace.failure = self.work(workspace, &inputs).err();
        }
        workspace.times[self.program][self.operation] = start.elapsed();
        Ok(tvec!(TValue::from_const(workspace.tensors[self.slot()].clone())))
    }
}

impl Op for Operator {
    fn name(&self) -> StaticName {
        self.packed.programs[self.program].operations[self.operation].summary.name.into()
    }

    op_as_typed_op!();
}

impl TypedOp for Operator {
    fn output_facts(&self, _: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        Ok(tvec!(u8::fact([self.packed.slot_bytes[self.slot()]])))
    }

    as_op!();
}

impl PartialEq for Operator {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.workspace, &other.workspace)
            && (self.program, self.operation) == (other.program, other.operation)
    }
}

impl Eq for Operator {}

impl fmt::Debug for Operator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.name(), self.operation)
    }
}
