//! Float weights to int8, and wide activations to 8 bits, written as QDQ nodes that any runtime understands.

use std::sync::Arc;

use ndarray::ArrayView3;
use tract_onnx::pb::{NodeProto, tensor_proto::DataType};

use super::rounding::Windows;
use crate::{
    Complex32, Matrix,
    acquisition::{Corners, NoiseMeter, apply_mask},
    model::{
        BatchInput, Blueprint, Model, ModelError, NetworkOptions, Sampler,
        error::Result,
        lower::lower,
        manifest::Manifest,
        onnx::{Constant, Onnx, integer_attribute, new_node, tensor_of},
        program::{Linear, LinearShape, Program, Work},
    },
    numeric::{filter::Filter, lanes, memory::Memory},
};

/// A convolution's input with no more channels is an image, whose range 8 bits cannot hold. Like k-space and the
/// input of every dense layer, it stays float in the file and is multiplied at 16 bits.
const IMAGE_CHANNELS: usize = 4;
/// Scales for each channel came with this version of ONNX's operators.
const LEAST_OPSET: i64 = 13;

/// What one convolution read.
struct Seen {
    range: [f32; 2],
    windows: Option<Windows>,
}

impl Model {
    /// Turns a float model into int8, with the ranges that these slices of centred k-space reach. For a trajectory they
    /// go by readout and sample. Thresholds are dropped, since they hold only for the arithmetic that they were found on.
    ///
    /// # Errors
    /// If the model is already quantized, or the samples do not fit it or are not finite.
    pub fn quantize(&self, samples: ArrayView3<'_, Complex32>) -> Result<Self> {
        let size = Matrix::new(samples.dim().1, samples.dim().2);
        let matrix = self.trajectory().and(self.matrix()).unwrap_or(size);
        let require = |holds: bool, flaw: String| if holds { Ok(()) } else { Err(ModelError::Mismatch(flaw)) };
        let fits = self.fits(matrix) && self.input_size(matrix) == size;
        require(fits, format!("the samples are {size}, which the model does not take"))?;
        require(samples.iter().all(|sample| sample.is_finite()), "a sample is NaN or infinite".into())?;
        require(samples.iter().any(|&sample| sample != Complex32::ZERO), "the samples are all zero".into())?;
        let opset = self.onnx.opset();
        require(
            opset >= LEAST_OPSET,
            format!("quantizing needs opset {LEAST_OPSET} or later, and the file has {opset}"),
        )?;
        let is_quantized = |node: &NodeProto| node.op_type.ends_with("uantizeLinear");
        require(!self.onnx.graph.node.iter().any(is_quantized), "the model is already quantized".into())?;

        let mut onnx = Onnx::clone(&self.onnx);
        if self.has_stages() {
            self.quantize_stages(&mut onnx)?;
        } else {
            let program = lower(&self.onnx, &self.manifest.outputs, self.manifest.entry(matrix))?;
            let layers = layers_of(&program);
            for (layer, seen) in layers.iter().zip(self.watch_convolutions(samples, matrix, &layers)?) {
                let Some(layer) = layer else { continue };
                quantize_weights(&mut onnx, layer, seen.as_ref().and_then(|seen| seen.windows.as_ref()))?;
                if let Some(Seen { range, .. }) = seen.filter(|_| takes_bytes(layer)) {
                    quantize_input(&mut onnx, layer, range);
                }
            }
        }
        onnx.prune();
        onnx.settle()?;
        Self::new(Arc::new(onnx), Manifest { calibration: None, ..Manifest::clone(&self.manifest) }).with_known_output()
    }

    /// Stages are trained with rounded weights and clipped activations, so that no scan can take them out of range. The
    /// clips give the ranges, and what no clip bounds stays float.
    fn quantize_stages(&self, onnx: &mut Onnx) -> Result<()> {
        for (entry, output) in self.stage_ends() {
            for layer in layers_of(&lower(&self.onnx, output, Some(entry))?).into_iter().flatten() {
                quantize_weights(onnx, layer, None)?;
                if let Some(range) = clipped_range(&self.onnx, layer) {
                    quantize_input(onnx, layer, range);
                }
            }
        }
        Ok(())
    }

    /// Runs the samples through the network. `layers` and the result have an entry for each operation.
    fn watch_convolutions(
        &self,
        samples: ArrayView3<'_, Complex32>,
        matrix: Matrix,
        layers: &[Option<&Linear>],
    ) -> Result<Vec<Option<Seen>>> {
        let mut network = Blueprint::new(self, matrix, NetworkOptions::OFFLINE)?.build_untested()?;
        let (mut sampler, mut memory) = (Sampler::of(self, matrix)?, Memory::reserving());
        let (mut meter, mut lines) = (NoiseMeter::new(1, matrix, &mut memory), vec![0.0; Filter::room(matrix.columns)]);
        memory.finish()?;
        let corners = match &sampler {
            Sampler::OffGrid(off_grid) => Corners::Exactly(off_grid.density.in_corners),
            Sampler::Grid(_, []) => Corners::MaybeFiltered(1.0),
            Sampler::Grid(..) => Corners::Unused,
        };
        let nothing_yet = |layer: &Option<&Linear>| match layer.as_ref()?.shape {
            LinearShape::Convolution(shape) => Some(Seen { range: [0.0; 2], windows: Windows::new(shape) }),
            LinearShape::Dense(_) => None,
        };
        let mut seen: Vec<_> = layers.iter().map(nothing_yet).collect();
        for slice in samples.outer_iter() {
            let mut kspace: Vec<_> = slice.iter().copied().collect();
            let peak = lanes::peak(&kspace);
            if !peak.is_normal() {
                continue;
            }
            kspace.iter_mut().for_each(|sample| *sample /= peak);
            apply_mask(&mut kspace, self.mask().unwrap_or_default());
            let mut plain = vec![Complex32::ZERO; matrix.pixels()];
            sampler.image_of(&kspace, &mut plain);
            meter.measure(&plain, corners, None, &mut lines);
            let noise_sd = meter.map.level;
            let input = BatchInput {
                kspace: &kspace,
                plain: &plain,
                noise_sd,
                probes: &[],
                probe_amplitude: 0.0,
                unit: peak.into(),
            };
            let watched = network.run_watched(&input, |operation, values| {
                let Some(Seen { range, windows }) = &mut seen[operation] else { return };
                let values = bytemuck::cast_slice(values);
                *range = values.iter().fold(*range, |[low, high], &value: &f32| [low.min(value), high.max(value)]);
                windows.iter_mut().for_each(|windows| windows.take_from(values, samples.dim().0));
            });
            watched.map_err(std::io::Error::other)?;
        }
        Ok(seen)
    }
}

/// One entry for each step.
fn layers_of(program: &Program) -> Vec<Option<&Linear>> {
    program.steps.iter().map(|step| if let Work::Linear(layer) = &step.work { Some(&**layer) } else { None }).collect()
}

/// The bounds of the `Clip` node that makes a layer's input, if one does.
fn clipped_range(onnx: &Onnx, layer: &Linear) -> Option<[f32; 2]> {
    let reader = &onnx.graph.node[position(onnx, &layer.site.node)?];
    let maker = Some(&onnx.graph.node[position(onnx, reader.input.first()?)?]).filter(|node| node.op_type == "Clip")?;
    let bound =
        |index: usize| Constant::new(onnx.constants.get(maker.input.get(index)?)?.clone()).floats(onnx).ok()?.pop();
    Some([bound(1)?.min(0.0), bound(2)?.max(0.0)])
}

fn takes_bytes(layer: &Linear) -> bool {
    matches!(layer.shape, LinearShape::Convolution(shape) if shape.channels > IMAGE_CHANNELS)
}

fn position(onnx: &Onnx, output: &str) -> Option<usize> {
    onnx.graph.node.iter().position(|node| node.output.iter().any(|name| name == output))
}

fn quantize_weights(onnx: &mut Onnx, layer: &Linear, windows: Option<&Windows>) -> Result<()> {
    let (shape, site) = (&layer.weights.shape, &layer.site);
    let Some(position) = position(onnx, &site.node) else { return Ok(()) };
    let mut weights = layer.weights.floats(onnx)?;
    let (channels, run) = (shape[site.axis], shape[site.axis + 1..].iter().product::<usize>());
    let mut scales = vec![0.0_f32; channels];
    for (run, channel) in weights.chunks(run).zip((0..channels).cycle()) {
        scales[channel] = run.iter().fold(scales[channel], |largest, weight| largest.max(weight.abs()));
    }
    scales.iter_mut().for_each(|scale| *scale = (*scale / 127.0).max(f32::MIN_POSITIVE));

    for (run, scale) in weights.chunks_mut(run).zip(scales.iter().cycle()) {
        run.iter_mut().for_each(|weight| *weight /= scale);
    }
    windows.inspect(|windows| windows.round(&mut weights));
    let steps: Vec<_> = weights.into_iter().map(|weight| (weight + 0.5_f32.copysign(weight)) as i8).collect();

    let [values, scale, zero, output] =
        ["int8", "scale", "zero", "weights"].map(|part| format!("{}.{part}", site.node));
    let mut dequantize = new_node("DequantizeLinear", &[&values, &scale, &zero], &output);
    dequantize.attribute.push(integer_attribute("axis", site.axis as i64));
    onnx.graph.node[position].input[site.weight_input] = output;
    onnx.graph.node.insert(position, dequantize);
    onnx.add_constant(values, tensor_of(DataType::Int8, shape, &steps));
    onnx.add_constant(scale, tensor_of(DataType::Float, &[channels], &scales));
    onnx.add_constant(zero, tensor_of(DataType::Int8, &[channels], &vec![0_i8; channels]));
    Ok(())
}

/// Rounds the layer's input where it is made, so that every reader of it shares the bytes.
fn quantize_input(onnx: &mut Onnx, layer: &Linear, [low, high]: [f32; 2]) {
    let Some(reader) = position(onnx, &layer.site.node) else { return };
    let tensor = onnx.graph.node[reader].input[0].clone();
    let [float, bytes, scale, zero] = ["float", "uint8", "step", "origin"].map(|part| format!("{tensor}.{part}"));
    let Some(maker) = position(onnx, &tensor).filter(|_| !onnx.constants.contains_key(&scale)) else { return };
    onnx.graph.node[maker].output[0].clone_from(&float);
    let nodes = [
        new_node("QuantizeLinear", &[&float, &scale, &zero], &bytes),
        new_node("DequantizeLinear", &[&bytes, &scale, &zero], &tensor),
    ];
    onnx.graph.node.splice(maker + 1..maker + 1, nodes);
    let step = if high > low { (high - low) / 255.0 } else { 1.0 };
    onnx.add_constant(scale, tensor_of(DataType::Float, &[], &[step]));
    onnx.add_constant(zero, tensor_of(DataType::Uint8, &[], &[(-low / step).round() as u8]));
}
