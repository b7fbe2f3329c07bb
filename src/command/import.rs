//! `automap-gate import`: someone's ONNX file in, a model file out.

use std::path::PathBuf;

use anyhow::ensure;
use automap_gate::{
    Complex32, Engine, Matrix, Model, Path, Settings,
    formats::{Outputs, npy},
    model::{ImportOptions, Layout, Scale},
};
use ndarray::{Array1, ArrayView3};

/// Slices on which the cost of quantizing is measured, spread over the samples.
const COST_SLICES: usize = 32;

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX file: float, float16, or quantized in any usual way
    source: PathBuf,
    /// The size of the image
    #[arg(long, value_name = "ROWSxCOLUMNS", required_unless_present = "stages")]
    matrix: Option<Matrix>,
    /// The model file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Turns a float model into int8, with ranges from this k-space (.npy)
    #[arg(long, value_name = "SAMPLES")]
    quantize: Option<PathBuf>,
    /// The graph is a Fourier transform to a tensor named `image`, then convolutions; rebuild it for any size
    #[arg(long)]
    any_matrix: bool,
    /// The file holds a denoiser and a filler, as the default model's recipe exports them
    #[arg(long, conflicts_with_all = ["matrix", "any_matrix", "mask", "trajectory", "imaginary"])]
    stages: bool,

    /// What k-space is divided by: none, noise, rms, peak or percentile:P
    #[arg(long, value_name = "RULE", default_value_t, help_heading = "Input")]
    scale: Scale,
    /// A fixed factor on the input, after scaling
    #[arg(long, value_name = "F", default_value_t = 1.0)]
    #[arg(allow_negative_numbers = true, help_heading = "Input")]
    input_factor: f32,
    /// Each real part is followed by its imaginary part [default: all real parts, then all imaginary parts]
    #[arg(long, help_heading = "Input")]
    interleaved: bool,
    /// Samples come column by column
    #[arg(long, help_heading = "Input")]
    column_order: bool,
    /// The centre of k-space is the first sample
    #[arg(long, help_heading = "Input")]
    uncentred: bool,
    /// The network takes the complex conjugate
    #[arg(long, help_heading = "Input")]
    conjugate: bool,
    /// The samples that the network reads (.npy, centred, not zero where read)
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    mask: Option<PathBuf>,
    /// The network takes the samples of this trajectory (.npy, as for `recon`), readout after readout. So does --quantize
    #[arg(long, value_name = "FILE", help_heading = "Input")]
    trajectory: Option<PathBuf>,

    /// Which of the graph's outputs is the image, counted from 0
    #[arg(long, value_name = "I", default_value_t = 0, help_heading = "Output")]
    output_index: usize,
    /// A fixed factor on the output
    #[arg(long, value_name = "F", default_value_t = 1.0)]
    #[arg(allow_negative_numbers = true, help_heading = "Output")]
    output_factor: f32,
    /// The output is the complex conjugate of the image
    #[arg(long, help_heading = "Output")]
    conjugate_output: bool,
    /// The output comes column by column
    #[arg(long, help_heading = "Output")]
    transpose: bool,
    /// Reverses the order of the output's rows
    #[arg(long, help_heading = "Output")]
    flip_rows: bool,
    /// Reverses the order of the output's columns
    #[arg(long, help_heading = "Output")]
    flip_columns: bool,
    /// Moves the output down, wrapping round
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, help_heading = "Output")]
    shift_rows: i32,
    /// Moves the output to the right, wrapping round
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true, help_heading = "Output")]
    shift_columns: i32,
    /// Cuts this many pixels from each edge of the output
    #[arg(long, value_name = "N", default_value_t = 0, help_heading = "Output")]
    crop: usize,
    /// The network gives the real part; run it again on -i times the k-space for the imaginary part
    #[arg(long, conflicts_with = "imaginary", help_heading = "Output")]
    run_twice: bool,
    /// A second network, with the same layout, for the imaginary part
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    imaginary: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    let others = [&arguments.quantize, &arguments.mask, &arguments.trajectory, &arguments.imaginary];
    Outputs::new([&arguments.output], others.into_iter().flatten().chain([&arguments.source]))?;
    let samples = arguments.quantize.as_ref().map(npy::read_kspace).transpose()?;

    let mut model = match arguments.matrix {
        Some(matrix) => Model::import(&arguments.source, &arguments.options(matrix)?)?,
        None => Model::import_stages(&arguments.source)?,
    };
    if let Some(samples) = samples {
        let quantized = model.quantize(samples.view())?;
        print_cost(&model, &quantized, samples.view())?;
        model = quantized;
    }
    crate::interruption::deferred(|_| Ok(model.save(&arguments.output)?))?;
    say!("wrote {:?}, hash {}", arguments.output, model.hash());
    if model.has_stages() {
        say!("it accepts no slice until `calibrate` has run");
    } else if model.reconstructs() {
        say!("its image of a phantom matches the inverse FFT; it accepts no slice until `calibrate` has run");
    } else {
        say!("its image of a phantom is unrelated to the inverse FFT: it can be timed, but not calibrated");
    }
    Ok(())
}

impl Arguments {
    fn options(&self, matrix: Matrix) -> anyhow::Result<ImportOptions> {
        let Self { scale, input_factor, interleaved, column_order, uncentred, conjugate, .. } = *self;
        let Self { output_factor, conjugate_output, transpose, crop, run_twice, .. } = *self;
        let mask = self.mask.as_ref().map(npy::read_real).transpose()?;
        if let Some(shape) = mask.as_ref().map(|mask| mask.shape()) {
            ensure!(shape == [matrix.rows, matrix.columns], "the mask has shape {shape:?}, but the matrix is {matrix}");
        }
        let mut options = ImportOptions::new(matrix);
        (options.output_index, options.any_matrix) = (self.output_index, self.any_matrix);
        let read = |path| npy::read_trajectory(path, [1, matrix.rows, matrix.columns]);
        options.trajectory = self.trajectory.as_ref().map(read).transpose()?;
        options.imaginary.clone_from(&self.imaginary);
        options.layout = Layout {
            interleaved,
            column_order,
            uncentred,
            conjugate,
            mask: mask.map(|mask| mask.iter().map(|&value| value != 0.0).collect()),
            scale,
            input_factor,
            output_factor,
            run_twice,
            conjugate_output,
            transpose,
            flip: [self.flip_rows, self.flip_columns],
            shift: [self.shift_rows, self.shift_columns],
            crop,
        };
        Ok(options)
    }
}

fn print_cost(float: &Model, int8: &Model, samples: ArrayView3<'_, Complex32>) -> anyhow::Result<()> {
    let (count, rows, columns) = samples.dim();
    let settings = Settings { force: Some(Path::Network), allow_allocation: true, ..Settings::default() };
    let matrix = float.matrix().unwrap_or(Matrix::new(rows, columns));
    let load = |model| Engine::load(model, matrix, &settings);
    let (mut engines, mut images) = ([load(float)?, load(int8)?], [(); 2].map(|()| Array1::zeros(matrix.pixels())));
    let (mut scores, mut difference, mut in_noise, mut slices) = ([0.0; 2], 0.0, 0.0, 0.0);
    let chosen = samples.outer_iter().step_by(count.div_ceil(COST_SLICES));
    let progress = crate::progress(chosen.len());
    for slice in progress.wrap_iter(chosen) {
        let (slice, mut noise_sd) = (Vec::from_iter(slice.iter().copied()), None);
        for ((engine, image), score) in engines.iter_mut().zip(&mut images).zip(&mut scores) {
            let found = engine.reconstruct(&slice, image.as_slice_mut().expect("it is contiguous"))?.scores;
            (*score, noise_sd) = (*score + found.lipschitz.unwrap_or(0.0), found.noise_sd);
        }
        let Some(noise_sd) = noise_sd else { continue };
        let rms = |image: &Array1<f32>| image.mapv(|pixel| f64::from(pixel).powi(2)).mean().unwrap_or(0.0).sqrt();
        let error = rms(&(&images[1] - &images[0]));
        (difference, in_noise, slices) =
            (difference + error / rms(&images[0]), in_noise + error / noise_sd, slices + 1.0);
    }
    let [before, after] = scores.map(|score| score / slices);
    say!("quantizing cost, as a mean over {slices} of the samples:");
    say!(
        "  image      moved by {:.2}% of its norm, or {:.3} noise deviations",
        100.0 * difference / slices,
        in_noise / slices
    );
    say!("  lipschitz  {before:.4} in float, {after:.4} in int8 ({:+.1}%)", 100.0 * (after / before - 1.0));
    Ok(())
}
