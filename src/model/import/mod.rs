//! From someone's ONNX file to a [`Model`]: a manifest, the check of its orientation, and its known output.

mod orientation;
mod quantize;
mod reference;
mod rounding;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use super::{
    Blueprint, Layout, Model, ModelError, NetworkOptions,
    error::Result,
    lower::lower,
    manifest::{AnyMatrix, IMAGE, Known, Manifest, VERSION, entry},
    network::relative_error,
    onnx::{Onnx, read_file},
    phantom::Phantom,
    program::{LinearShape, Work},
};
use crate::Matrix;

/// The sides that a model for any matrix takes.
const ANY_SIDES: [usize; 2] = [16, 256];

/// What import must be told about a network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ImportOptions {
    /// The size of the image.
    pub matrix: Matrix,
    /// How the network wants its k-space, and how its output becomes the image.
    pub layout: Layout,
    /// Which of the graph's outputs is the image.
    pub output_index: usize,
    /// A second network with the same layout, which makes the imaginary part.
    pub imaginary: Option<PathBuf>,
    /// The graph makes the inverse FFT, as a tensor named `image`, and is convolutional from there on. The engine
    /// then rebuilds the transform for any matrix from 16 to 256 a side.
    pub any_matrix: bool,
}

impl ImportOptions {
    /// The default layout, and the first output.
    pub fn new(matrix: Matrix) -> Self {
        Self { matrix, layout: Layout::default(), output_index: 0, imaginary: None, any_matrix: false }
    }
}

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
        let [smallest_side, largest_side] = ANY_SIDES;
        let manifest = Manifest {
            version: VERSION,
            matrix: options.matrix,
            any_matrix: options.any_matrix.then_some(AnyMatrix { smallest_side, largest_side, multiple: 1 }),
            outputs,
            layout: options.layout.clone(),
            complex: false,
            reconstructs: false,
            known: Known::default(),
            calibration: None,
        };
        let mut model = Self { onnx: Arc::new(onnx), manifest: Arc::new(manifest.checked()?), hash: OnceLock::new() };
        let as_in_file = model.with_manifest(|manifest| manifest.any_matrix = None);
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

    /// Finds the multiple that sides must have, and checks that the engine's own layers do what the file's do.
    fn freed_from_its_matrix(&self, as_in_file: &Self) -> Result<Self> {
        let matrix = self.manifest.matrix;
        let refusal = |cause: &str| ModelError::Mismatch(format!("the model cannot take any matrix: {cause}"));
        if !self.onnx.graph.node.iter().any(|node| node.output == [IMAGE]) {
            return Err(refusal("no tensor is named `image`"));
        }
        let program = lower(&self.onnx, &self.manifest.outputs, entry(Some(matrix)))?;
        let strides = program.steps.iter().map(|step| match &step.work {
            Work::Linear(linear) => match linear.shape {
                LinearShape::Convolution(shape) => shape.stride[0].max(shape.stride[1]),
                LinearShape::Dense(_) => 1,
            },
            _ => 1,
        });
        let mut multiple = strides.fold(1, usize::saturating_mul).min(ANY_SIDES[0]);
        // Nodes such as SpaceToDepth divide the sides too, which shows on an odd number of multiples.
        let runs_at =
            |side: usize| lower(&self.onnx, &self.manifest.outputs, entry(Some(Matrix::new(side, side)))).is_ok();
        while 2 * multiple <= ANY_SIDES[0] && !runs_at(multiple * (ANY_SIDES[0].div_ceil(multiple) | 1)) {
            multiple *= 2;
        }
        let model =
            self.with_manifest(|manifest| manifest.any_matrix.iter_mut().for_each(|any| any.multiple = multiple));

        let phantom = Phantom::noisy(matrix, None);
        let image = |model| -> Result<Vec<f32>> {
            let mut network = Blueprint::new(model, matrix, NetworkOptions::OFFLINE)?.build_untested()?;
            Ok(bytemuck::cast_slice(network.run(&phantom.input(1.0))).to_vec())
        };
        if relative_error(&image(&model)?, &image(as_in_file)?) <= 0.01 {
            return Ok(model);
        }
        Err(refusal(
            "`image` is not the inverse FFT, or `phase`, `turned` and `noise` are not what the engine computes",
        ))
    }

    fn with_known_output(&self) -> Result<Self> {
        let mut network =
            Blueprint::new(self, self.manifest.known_matrix(), NetworkOptions::OFFLINE)?.build_untested()?;
        let output = network.known_outputs(self).remove(0);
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
