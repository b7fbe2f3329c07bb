//! One layer with its inputs, its weights and the sums of its definition.

use automap_gate::{
    kernels::{
        Aligned, Arithmetic, Call, ConvolutionShape, DenseShape, Finish, Fusion, Kernels, Passes, Quantization,
        Storage, Threads, WeightKind, plan_convolution, plan_dense,
    },
    memory::Memory,
};

use crate::random;

const PASSES: Passes = Passes { count: 2, clean: 1, perturbation: 0.1 };
pub const ZERO: i32 = 77;
pub const BYTES: Storage = Storage::Bytes(Quantization { scale: 1.0, zero: ZERO as u8 });

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Dense(DenseShape),
    Convolution(ConvolutionShape),
}

pub fn convolution(input: [usize; 2], side: usize, stride: usize, channels: usize, filters: usize) -> Shape {
    let (output, padding) = (input.map(|size| size.div_ceil(stride)), [side / 2, (side - 1) / 2]);
    let (kernel, stride, transposed) = ([side; 2], [stride; 2], filters == 1);
    Shape::Convolution(ConvolutionShape { input, output, kernel, stride, padding, channels, filters, transposed })
}

impl Shape {
    /// Inputs a pass, weights, and output channels.
    pub fn sizes(self) -> [usize; 3] {
        match self {
            Self::Dense(shape) => [shape.rows * shape.depth, shape.depth * shape.columns, shape.columns],
            Self::Convolution(ConvolutionShape { input, kernel, channels, filters, .. }) => {
                [input[0] * input[1] * channels, kernel[0] * kernel[1] * channels * filters, filters]
            }
        }
    }

    fn by_definition(self, inputs: &[i32], weights: &[i32]) -> Vec<i64> {
        let mut sums = Vec::new();
        match self {
            Self::Dense(DenseShape { depth, columns, by_column, .. }) => {
                for (row, column) in inputs.chunks(depth).flat_map(|row| (0..columns).map(move |column| (row, column)))
                {
                    let weight = |k| weights[if by_column { column * depth + k } else { k * columns + column }];
                    sums.push((0..depth).map(|k| i64::from(row[k] * weight(k))).sum());
                }
            }
            Self::Convolution(s) => {
                let taps = s.kernel[0] * s.kernel[1];
                let weight = |(filter, tap, channel): (usize, usize, usize)| match s.transposed {
                    true => weights[(channel * s.filters + filter) * taps + taps - 1 - tap],
                    false => weights[(filter * s.channels + channel) * taps + tap],
                };
                let filters: Vec<_> = ndarray::indices((s.filters, taps, s.channels)).into_iter().map(weight).collect();
                for image in inputs.chunks(self.sizes()[0]) {
                    for (y, x) in ndarray::indices(<(usize, usize)>::from(s.output)) {
                        let mut window = vec![0; taps * s.channels];
                        for (tap, pixel) in window.chunks_mut(s.channels).enumerate() {
                            let [row, column] =
                                [(0, y, tap / s.kernel[1]), (1, x, tap % s.kernel[1])].map(|(axis, at, step)| {
                                    (at * s.stride[axis] + step)
                                        .checked_sub(s.padding[axis])
                                        .filter(|&at| at < s.input[axis])
                                });
                            if let Some((row, column)) = row.zip(column) {
                                pixel.copy_from_slice(&image[(row * s.input[1] + column) * s.channels..][..s.channels]);
                            }
                        }
                        let product =
                            |filter: &[i32]| filter.iter().zip(&window).map(|(a, b)| i64::from(a * b)).sum::<i64>();
                        sums.extend(filters.chunks(window.len()).map(product));
                    }
                }
            }
        }
        sums
    }
}

pub struct Trial {
    pub shape: Shape,
    input: Storage,
    kind: WeightKind,
    inputs: Vec<i32>,
    weights: Vec<i32>,
    pub wanted: Vec<i64>,
    pub fusion: Fusion,
    /// Floats, so that it is aligned for either storage.
    pub addend: Vec<f32>,
}

impl Trial {
    pub fn new(shape: Shape, input: Storage, kind: WeightKind, inputs: Vec<i32>, weights: Vec<i32>) -> Self {
        let wanted = shape.by_definition(&inputs, &weights);
        Self { shape, input, kind, wanted, inputs, weights, fusion: Fusion::default(), addend: Vec::new() }
    }

    pub fn random(shape: Shape, input: Storage, kind: WeightKind) -> Self {
        let ([inputs, weights, _], reach) = (shape.sizes(), if kind == WeightKind::Int9 { 255 } else { 127 });
        let inputs = random(3, -ZERO, 255 - ZERO, PASSES.count * inputs);
        Self::new(shape, input, kind, inputs, random(4, -reach.max(128), reach, weights))
    }

    /// Returns the layer's method, and its output as floats.
    pub fn run(&self, kernels: Kernels, threads: usize, finish: &Finish, output: Storage) -> (String, Vec<f32>) {
        let arithmetic = Arithmetic { kernels, passes: PASSES, input: self.input, weights: self.kind, finish, output };
        let (mut weights, memory) = (self.weights.iter(), &mut Memory::reserving());
        let mut read = |buffer: &mut [f32]| {
            buffer.fill_with(|| *weights.next().unwrap() as f32);
            Ok(())
        };
        let layer = match self.shape {
            Shape::Dense(shape) => plan_dense(shape, &arithmetic, &mut read, memory).unwrap(),
            Shape::Convolution(shape) => {
                plan_convolution(shape, self.fusion, &arithmetic, &shape.read_windows(&mut read).unwrap(), memory)
            }
        };
        let cost = layer.cost();
        let threads = &mut Threads::new(threads, cost.scratch_bytes, memory).unwrap();
        let common = &mut Aligned::zeroed(cost.common_bytes, memory);
        let addend =
            &bytemuck::cast_slice(&self.addend)[..self.wanted.len() * self.fusion.addend.map_or(0, Storage::size)];
        // Bytes of 255 are NaN as floats, and would show if a layer read scratch memory that it had not written.
        common.fill(255);
        threads.for_each(0..1, |scratch, _| scratch.fill(255)).unwrap();

        let mut stored = vec![f32::NAN; self.wanted.len()];
        // The first run dirties the scratch memory and the output.
        for inputs in [vec![255 - ZERO; self.inputs.len()], self.inputs.clone()] {
            let floats: Vec<_> = inputs.iter().map(|&input| input as f32).collect();
            let bytes: Vec<_> = inputs.iter().map(|&input| (input + ZERO) as u8).collect();
            let input = if self.input == Storage::Floats { bytemuck::cast_slice(&floats) } else { &bytes[..] };
            let length = stored.len() * output.size();
            let output = &mut bytemuck::cast_slice_mut(&mut stored)[..length];
            layer.run(Call { threads, common, image: None, amplitude: 0.0, input, addend, output }).unwrap();
        }
        if output != Storage::Floats {
            stored = bytemuck::cast_slice::<_, u8>(&stored)[..stored.len()].iter().map(|&byte| byte.into()).collect();
        }
        (cost.method, stored)
    }

    /// The layer's method, and for each pass the norm of its error over that of the sums.
    pub fn errors(&self, kernels: Kernels) -> (String, Vec<f64>) {
        let channels = self.shape.sizes()[2];
        let plain = Finish { scale: vec![1.0; channels], bias: vec![0.0; channels], low: f32::MIN, high: f32::MAX };
        let (method, sums) = self.run(kernels, 1, &plain, Storage::Floats);
        assert_eq!(sums, self.run(kernels, 3, &plain, Storage::Floats).1, "threads changed {:?}", self.shape);
        let length = sums.len() / PASSES.count;
        let error = |(sums, wanted): (&[f32], &[i64])| {
            let squares = sums.iter().zip(wanted).map(|(&sum, &wanted)| f64::from(sum - wanted as f32).powi(2));
            (squares.sum::<f64>() / wanted.iter().map(|&wanted| (wanted as f64).powi(2)).sum::<f64>()).sqrt()
        };
        (method, sums.chunks(length).zip(self.wanted.chunks(length)).map(error).collect())
    }
}
