//! Where each sample goes in the network's input, and where each pixel comes from in its output.

use super::{
    Layout, ModelError,
    error::Result,
    program::{Output, Program},
};
use crate::{Complex32, Matrix, numeric::memory::Memory};

/// The shapes of a program's two ends.
pub(crate) struct Ends {
    /// The rows and columns of its samples, which off the grid are readouts and the samples of each.
    pub input: Matrix,
    pub matrix: Matrix,
    /// For a model for any matrix: the size of the image that its program takes and gives.
    pub extended: Option<Matrix>,
    pub input_length: usize,
    /// With the length of each one's value.
    pub outputs: Vec<(Output, usize)>,
}

impl Ends {
    pub fn of(program: &Program, input: Matrix, matrix: Matrix, extended: Option<Matrix>) -> Self {
        let outputs = program.outputs.iter().map(|output| (output.clone(), program.lengths[output.value])).collect();
        Self { input, matrix, extended, input_length: program.lengths[0], outputs }
    }
}

pub(crate) struct Ports {
    /// The index of each complex input in k-space, or in the inverse FFT for a model for any matrix. Empty if they
    /// are in order.
    samples: Vec<u32>,
    pub takes_image: bool,
    interleaved: bool,
    conjugate: bool,
    conjugate_output: bool,
    /// How many passes of the program make one image.
    pub runs: usize,
    /// The real part, and the imaginary part if there is one. Empty if the output is the image as it is stored.
    parts: Vec<Part>,
    pub is_complex: bool,
}

struct Part {
    output: usize,
    run: usize,
    pass_length: usize,
    indices: Vec<u32>,
}

impl Ports {
    pub fn new(layout: &Layout, ends: &Ends) -> Result<Self> {
        let Ends { input, matrix, extended, input_length, .. } = *ends;
        let mut samples = match extended {
            Some(Matrix { rows, columns }) => (0..rows * columns)
                .map(|at| (at / columns % matrix.rows * matrix.columns + at % columns % matrix.columns) as u32)
                .collect(),
            None => layout.samples(input, input_length == 2 * input.pixels()),
        };
        if input_length != 2 * samples.len() {
            return Err(ModelError::Mismatch(format!(
                "the network takes {input_length} numbers, but {} samples of a {matrix} matrix make {}: \
                 check `ImportOptions::matrix`, and `Layout::mask` or `ImportOptions::trajectory` if it was trained on other samples",
                samples.len(),
                2 * samples.len()
            )));
        }
        if samples.iter().copied().eq(0..input.pixels() as u32) {
            samples.clear();
        }
        samples.shrink_to_fit();

        let output_size = extended.unwrap_or(layout.output_size(matrix));
        let runs = if layout.run_twice { 2 } else { 1 };
        let mut parts = Vec::new();
        for (index, (output, pass_length)) in ends.outputs.iter().enumerate() {
            let channels = output.indices.len() / output_size.pixels();
            if output.indices.len() % output_size.pixels() != 0
                || !(1..=2).contains(&(channels * runs * ends.outputs.len()))
            {
                return Err(ModelError::Mismatch(misfit(output, matrix)));
            }
            let is_flat = output.shape.iter().filter(|&&size| size > 1).count() == 1;
            let in_pairs = if is_flat { layout.interleaved } else { output.shape.last() == Some(&2) };
            for (run, channel) in (0..runs).flat_map(|run| (0..channels).map(move |channel| (run, channel))) {
                let element =
                    |pixel| if in_pairs { pixel * channels + channel } else { channel * output_size.pixels() + pixel };
                let mut indices = Vec::with_capacity(matrix.pixels());
                indices.extend(layout.pixels(matrix, output_size).map(|pixel| output.indices[element(pixel)]));
                parts.push(Part { output: index, run, pass_length: *pass_length, indices });
            }
        }
        let is_complex = parts.len() == 2;
        let is_in_place = |(channel, part): (usize, &Part)| {
            let wanted = (0..matrix.pixels() as u32).map(|pixel| 2 * pixel + channel as u32);
            (part.output, part.run, part.pass_length) == (0, 0, 2 * matrix.pixels())
                && part.indices.iter().copied().eq(wanted)
        };
        if is_complex && !layout.conjugate_output && parts.iter().enumerate().all(is_in_place) {
            parts = Vec::new();
        }
        let (takes_image, conjugate) = (extended.is_some(), layout.conjugate);
        Ok(Self {
            samples,
            takes_image,
            interleaved: layout.interleaved || takes_image,
            conjugate,
            conjugate_output: layout.conjugate_output,
            runs,
            parts,
            is_complex,
        })
    }

    /// A copy for a network to keep.
    pub fn kept_in(&self, memory: &mut Memory) -> Self {
        let mut copy = |indices: &[u32]| memory.collect(indices.len(), |at| indices[at]);
        let parts = self.parts.iter().map(|part| Part { indices: copy(&part.indices), ..*part }).collect();
        Self { samples: copy(&self.samples), parts, ..*self }
    }

    /// Writes the input of each run for one set of k-space or image values, times `factor`.
    #[inline(always)]
    pub fn arrange(&self, values: &[Complex32], factor: f32, input: &mut [f32]) {
        for (run, input) in input.chunks_mut(input.len() / self.runs).enumerate() {
            let sign = if self.conjugate { -factor } else { factor };
            // The second run takes -i times the samples.
            let parts = |value: Complex32| match run {
                0 => [value.re * factor, value.im * sign],
                _ => [value.im * factor, -value.re * sign],
            };
            if self.samples.is_empty() {
                self.write(values.iter().map(|&value| parts(value)), input);
            } else {
                self.write(self.samples.iter().map(|&index| parts(values[index as usize])), input);
            }
        }
    }

    #[inline(always)]
    fn write(&self, samples: impl Iterator<Item = [f32; 2]>, input: &mut [f32]) {
        if self.interleaved {
            input.as_chunks_mut().0.iter_mut().zip(samples).for_each(|(pair, sample)| *pair = sample);
        } else {
            let (real, imaginary) = input.split_at_mut(input.len() / 2);
            real.iter_mut().zip(imaginary).zip(samples).for_each(|((re, im), sample)| [*re, *im] = sample);
        }
    }

    /// Fills the image of one pass from the program's outputs, times `factor`.
    #[inline(always)]
    pub fn collect<'a>(&self, outputs: impl Fn(usize) -> &'a [f32], pass: usize, factor: f32, image: &mut [Complex32]) {
        if self.parts.is_empty() {
            let stored = outputs(0)[2 * pass * image.len()..].as_chunks().0;
            return image
                .iter_mut()
                .zip(stored)
                .for_each(|(pixel, &[re, im])| *pixel = Complex32::new(re, im) * factor);
        }
        image.fill(Complex32::ZERO);
        for (channel, part) in self.parts.iter().enumerate() {
            let stored = &outputs(part.output)[(pass * self.runs + part.run) * part.pass_length..][..part.pass_length];
            let factor = if channel == 1 && self.conjugate_output { -factor } else { factor };
            for (pixel, &index) in image.iter_mut().zip(&part.indices) {
                let value = stored.get(index as usize).map_or(0.0, |value| value * factor);
                *if channel == 0 { &mut pixel.re } else { &mut pixel.im } = value;
            }
        }
    }
}

fn misfit(output: &Output, matrix: Matrix) -> String {
    let fits = |&crop: &usize| {
        let pixels = Layout { crop, ..Layout::default() }.output_size(matrix).pixels();
        [pixels, 2 * pixels].contains(&output.indices.len())
    };
    let remedy = match (0..64).find(fits) {
        Some(crop) => format!("it would fit with `Layout::crop` = {crop}, if it alone holds one part or both"),
        None => "check `ImportOptions::matrix` and `ImportOptions::output_index`".into(),
    };
    format!("the network's output has shape {:?}, which does not give a {matrix} image: {remedy}", output.shape)
}
