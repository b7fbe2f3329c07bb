//! `QuantizeLinear` and `DequantizeLinear` on tensors that vary.
//!
//! Eight bits with one scale are stored as bytes, which the integer kernels read. Any other integers are stored as
//! floats, which hold them exactly.

use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::{Lowering, view::View};
use crate::{
    kernels::{Change, Quantization, Storage},
    model::{
        error::Result,
        onnx::{Node, Scales},
    },
};

/// Signed bytes are stored this much higher, so that the kernels see one kind.
const SIGNED_SHIFT: f32 = 128.0;

fn byte_storage(scale: f32, zero: f32, signed: bool) -> Storage {
    Storage::Bytes(Quantization { scale, zero: (zero + if signed { SIGNED_SHIFT } else { 0.0 }) as u8 })
}

impl View {
    /// The number that the graph sees where this view has padding.
    pub fn padding(&self) -> f32 {
        match (self.signed_bytes, self.storage) {
            (Some(signed), Storage::Bytes(grid)) => f32::from(grid.zero) - if signed { SIGNED_SHIFT } else { 0.0 },
            _ => 0.0,
        }
    }
}

impl Lowering<'_> {
    pub(super) fn quantize(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let (data_type, range) = self.with_operands(node, |operands| operands.quantized_type())?;
        let Scales { scales, zeros, shape } = self.scales(node, input)?;
        let input = self.as_numbers(input)?;
        if shape.is_empty() && matches!(data_type, DataType::Int8 | DataType::Uint8) {
            let signed = data_type == DataType::Int8;
            let storage = byte_storage(scales[0], zeros[0], signed);
            let view = if input.storage == storage { input } else { self.map(&input, [], storage)? };
            return Ok(Some(View { signed_bytes: Some(signed), ..view }));
        }
        let gains = scales.into_iter().map(f32::recip).collect();
        let steps = |gains| vec![Change::Scale(gains), Change::Nearest];
        let Some(steps) = self.with_constant(input, gains, &shape, steps)? else { return Ok(None) };
        let saturate = Change::Clamp(*range.start(), *range.end());
        self.with_constant(steps, zeros, &shape, |zeros| vec![Change::Offset(zeros), saturate])
    }

    pub(super) fn dequantize(&mut self, node: &NodeProto, input: &View) -> Result<Option<View>> {
        let Scales { scales, zeros, shape } = self.scales(node, input)?;
        if let (Some(signed), []) = (input.signed_bytes, &shape[..]) {
            let own_type = if signed { DataType::Int8 } else { DataType::Uint8 };
            if self.constant(node, 2).is_some_and(|zero| !zero.is(own_type)) {
                return Err(node.invalid("its zero point does not have the type of its input"));
            }
            return self.read_as(input, byte_storage(scales[0], zeros[0], signed)).map(Some);
        }
        let mut view = Some(self.as_numbers(input)?);
        if zeros.iter().any(|&zero| zero != 0.0) {
            let offsets = zeros.into_iter().map(|zero| -zero).collect();
            view = self.with_each(view, offsets, &shape, Change::Offset)?;
        }
        if scales == [1.0] { Ok(view) } else { self.with_each(view, scales, &shape, Change::Scale) }
    }

    /// The same numbers as floats, even if the graph holds them as bytes.
    pub(super) fn as_numbers(&mut self, view: &View) -> Result<View> {
        view.signed_bytes.map_or(Ok(view.clone()), |signed| self.read_as(view, byte_storage(1.0, 0.0, signed)))
    }

    /// Gives stored bytes another meaning, which costs nothing unless the view has padding.
    fn read_as(&mut self, view: &View, storage: Storage) -> Result<View> {
        // Padding reads as zero, and the byte that meant zero before may now mean another value.
        let view = if view.storage == storage { view.clone() } else { self.with_padding_stored(view)? };
        Ok(View { storage, signed_bytes: None, ..view })
    }

    fn scales(&self, node: &NodeProto, input: &View) -> Result<Scales> {
        let found = self.with_operands(node, |operands| operands.scales(&input.shape))?;
        match found.scales.iter().find(|scale| !(scale.is_normal() && **scale > 0.0)) {
            Some(scale) => Err(node.unsupported(format!("its scale is {scale}"))),
            None => Ok(found),
        }
    }
}
