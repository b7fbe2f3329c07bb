//! From someone's ONNX file to a [`Model`]: a manifest, the check of its orientation, and its known output.

mod orientation;
mod quantize;
mod reference;
mod rounding;

use std::{ops::RangeInclusive, path::Path, sync::Arc};

use crate::{
    Matrix,
    model::{
        Blueprint, ImportOptions, Model, ModelError, NetworkOptions, Sampler, StageBlueprint, Stages,
        batch::relative_error,
        error::Result,
        lower::lower,
        manifest::{AnyMatrix, Known, Manifest, Structure, VERSION},
        onnx::{Onnx, read_file},
        phantom::Phantom,
        program::{LinearShape, Work},
    },
};

/// The sides that a model for any matrix takes.
const ANY_SIDES: RangeInclusive<usize> = 16..=256;

impl Model {
    /// Reads a float, QDQ or QOperator ONNX file and gives it a manifest. Its arithmetic stays as the file has it.
    ///
    /// # Errors
    /// If the file is malformed, does not fit the options, or gives a mirrored, transposed or shifted image.
    pub fn import(source: impl AsRef<Path>, options: &ImportOptions) -> Result<Self> {
        let (mut onnx, output) = read_source(source.as_ref(), options.output_index)?;
        let mut outputs = vec![output];
        if let Some(second) = &options.imaginary {
            const PREFIX: &str = "imaginary/";
            let (second, output) = read_source(second, options.output_index)?;
            onnx.merge(&second, PREFIX)?;
            outputs.push(format!("{PREFIX}{output}"));
        }
        onnx.prune();
        onnx.settle()?;
        let structure = match options.any_matrix {
            true => Structure::AnyMatrix(AnyMatrix::by_convention(ANY_SIDES, 1)),
            false => Structure::Automap,
        };
        let mut model = Self::unexamined(onnx, structure, outputs, options)?;
        let as_in_file = model.with_manifest(|manifest| manifest.structure = Structure::Automap);
        reference::check(&model.onnx, &model.manifest.outputs, None)?;
        let finding = orientation::examine(&as_in_file)?;
        if options.any_matrix {
            model = model.freed_from_its_matrix(&as_in_file)?;
        }
        let found = |manifest: &mut Manifest| {
            (manifest.complex, manifest.reconstructs) = (finding.is_complex, finding.reconstructs);
            manifest.known.unit = finding.unit;
        };
        model.with_manifest(found).with_known_output()
    }

    /// Reads an ONNX file of stages, as the default model's recipe exports it: one convolutional graph for the denoiser
    /// and then one for each stage of the filler, with their inputs and outputs in that order.
    ///
    /// # Errors
    /// If the file is malformed, or its graphs are not such stages.
    pub fn import_stages(source: impl AsRef<Path>) -> Result<Self> {
        let (mut onnx, _) = read_source(source.as_ref(), 0)?;
        onnx.prune();
        onnx.settle()?;
        let [inputs, outputs] =
            [&onnx.graph.input, &onnx.graph.output].map(|ends| ends.iter().map(|end| end.name.clone()).collect());
        let options = ImportOptions::new(Matrix::new(Stages::SIDES[0], Stages::SIDES[0]));
        let model = Self::unexamined(onnx, Structure::Stages { inputs }, outputs, &options)?;
        model.stage_ends().try_for_each(|(entry, output)| reference::check(&model.onnx, output, Some(entry)))?;
        // The engine subtracts a stage's output from the inverse FFT, so the image cannot come out misplaced.
        model.with_manifest(|manifest| (manifest.complex, manifest.reconstructs) = (true, true)).with_known_output()
    }

    fn unexamined(onnx: Onnx, structure: Structure, outputs: Vec<String>, options: &ImportOptions) -> Result<Self> {
        let manifest = Manifest {
            version: VERSION,
            matrix: options.matrix,
            structure,
            outputs,
            layout: options.layout.clone(),
            trajectory: options.trajectory.clone(),
            complex: false,
            reconstructs: false,
            known: Known::default(),
            calibration: None,
        };
        Ok(Self::new(Arc::new(onnx), manifest.checked()?))
    }

    /// Finds the multiple that sides must have, and checks that the engine's own layers do what the file's do.
    fn freed_from_its_matrix(&self, as_in_file: &Self) -> Result<Self> {
        let matrix = self.manifest.matrix;
        let refusal = |cause: &str| ModelError::Mismatch(format!("the model cannot take any matrix: {cause}"));
        let image = self.manifest.any_matrix().map(|any| &any.image);
        if !self.onnx.graph.node.iter().any(|node| node.output.first() == image) {
            return Err(refusal("no tensor is named `image`"));
        }
        let program = lower(&self.onnx, &self.manifest.outputs, self.manifest.entry(matrix))?;
        let strides = program.steps.iter().map(|step| match &step.work {
            Work::Linear(linear) => match linear.shape {
                LinearShape::Convolution(shape) => shape.stride[0].max(shape.stride[1]),
                LinearShape::Dense(_) => 1,
            },
            _ => 1,
        });
        let smallest = *ANY_SIDES.start();
        let mut multiple = strides.fold(1, usize::saturating_mul).min(smallest);
        // Nodes such as SpaceToDepth divide the sides too, which shows on an odd number of multiples.
        let runs_at = |side: usize| {
            lower(&self.onnx, &self.manifest.outputs, self.manifest.entry(Matrix::new(side, side))).is_ok()
        };
        while 2 * multiple <= smallest && !runs_at(multiple * (smallest.div_ceil(multiple) | 1)) {
            multiple *= 2;
        }
        let structure = Structure::AnyMatrix(AnyMatrix::by_convention(ANY_SIDES, multiple));
        let model = self.with_manifest(|manifest| manifest.structure = structure);

        let phantom = Phantom::noisy(matrix, Sampler::whole(matrix));
        let image = |model| -> Result<Vec<f32>> {
            let mut network = Blueprint::new(model, matrix, NetworkOptions::OFFLINE)?.build_untested()?;
            Ok(bytemuck::cast_slice(network.images_of(&phantom.input(1.0))).to_vec())
        };
        if relative_error(&image(&model)?, &image(as_in_file)?) <= 0.01 {
            return Ok(model);
        }
        Err(refusal(
            "`image` is not the inverse FFT, or `phase`, `turned` and `noise` are not what the engine computes",
        ))
    }

    fn with_known_output(&self) -> Result<Self> {
        let (matrix, options) = (self.manifest.known_matrix(), NetworkOptions::OFFLINE);
        let output = if self.has_stages() {
            StageBlueprint::new(self, matrix, true, true, options)?.known_outputs()?
        } else {
            Blueprint::new(self, matrix, options)?.build_untested()?.known_outputs(self)?.remove(0)
        };
        if !output.as_flattened().iter().all(|value| value.is_finite()) {
            return Err(ModelError::Mismatch("the network's image of a phantom is not finite".into()));
        }
        Ok(self.with_manifest(|manifest| manifest.known.output = output))
    }
}

/// Returns the model, and the name of the chosen output.
fn read_source(path: &Path, output_index: usize) -> Result<(Onnx, String)> {
    let mut onnx = Onnx::parse(&read_file(path)?, path.parent())?;
    onnx.take_manifest();
    let names: Vec<_> = onnx.graph.output.iter().map(|output| output.name.clone()).collect();
    let Some(name) = names.get(output_index) else {
        return Err(ModelError::Mismatch(format!(
            "there is no output {output_index}: counted from 0, they are {names:?}"
        )));
    };
    Ok((onnx, name.clone()))
}
