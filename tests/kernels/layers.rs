//! Whole layers against their definitions.

use automap_gate::kernels::{
    Arithmetic, ConvolutionShape, DenseShape, Finish, Kernels, Layer, Operand, Operation, Passes, Pointwise,
    Quantization, Storage, Threads, WeightKind, plan_convolution, plan_dense,
};

use crate::{for_each_set, random};

const PASSES: Passes = Passes { count: 2, clean: 1, perturbation: 0.1 };
const ZERO: i32 = 77;
const BYTES: Storage = Storage::Bytes(Quantization { scale: 1.0, zero: ZERO as u8 });

#[derive(Clone, Copy, Debug)]
enum Shape {
    Dense(DenseShape),
    Convolution(ConvolutionShape),
}

fn convolution(input: [usize; 2], side: usize, stride: usize, channels: usize, filters: usize) -> Shape {
    let (output, padding) = (input.map(|size| size.div_ceil(stride)), [side / 2, (side - 1) / 2]);
    let (kernel, stride, transposed) = ([side; 2], [stride; 2], filters == 1);
    Shape::Convolution(ConvolutionShape { input, output, kernel, stride, padding, channels, filters, transposed })
}

impl Shape {
    /// Inputs a pass, weights, and output channels.
    fn sizes(self) -> [usize; 3] {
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
                for image in inputs.chunks(self.sizes()[0]) {
                    for (y, x, filter) in ndarray::indices((s.output[0], s.output[1], s.filters)) {
                        let term = |(dy, dx, channel): (usize, usize, usize)| {
                            let row =
                                (y * s.stride[0] + dy).checked_sub(s.padding[0]).filter(|&row| row < s.input[0])?;
                            let column =
                                (x * s.stride[1] + dx).checked_sub(s.padding[1]).filter(|&at| at < s.input[1])?;
                            let tap = dy * s.kernel[1] + dx;
                            let weight = match s.transposed {
                                true => (channel * s.filters + filter) * taps + taps - 1 - tap,
                                false => (filter * s.channels + channel) * taps + tap,
                            };
                            Some(i64::from(image[(row * s.input[1] + column) * s.channels + channel] * weights[weight]))
                        };
                        sums.push(
                            ndarray::indices((s.kernel[0], s.kernel[1], s.channels)).into_iter().filter_map(term).sum(),
                        );
                    }
                }
            }
        }
        sums
    }
}

struct Trial {
    shape: Shape,
    input: Storage,
    kind: WeightKind,
    inputs: Vec<i32>,
    weights: Vec<i32>,
    wanted: Vec<i64>,
}

impl Trial {
    fn new(shape: Shape, input: Storage, kind: WeightKind, inputs: Vec<i32>, weights: Vec<i32>) -> Self {
        Self { shape, input, kind, wanted: shape.by_definition(&inputs, &weights), inputs, weights }
    }

    fn random(shape: Shape, input: Storage, kind: WeightKind) -> Self {
        let ([inputs, weights, _], reach) = (shape.sizes(), if kind == WeightKind::Int9 { 255 } else { 127 });
        let inputs = random(3, -ZERO, 255 - ZERO, PASSES.count * inputs);
        Self::new(shape, input, kind, inputs, random(4, -reach.max(128), reach, weights))
    }

    /// Returns the layer, and its output as floats.
    fn run(&self, kernels: Kernels, threads: usize, finish: &Finish, output: Storage) -> (Box<dyn Layer>, Vec<f32>) {
        let arithmetic = Arithmetic { kernels, passes: PASSES, input: self.input, weights: self.kind, finish, output };
        let mut layer = match self.shape {
            Shape::Dense(shape) => plan_dense(shape, &arithmetic),
            Shape::Convolution(shape) => plan_convolution(shape, &arithmetic),
        };
        let mut weights = self.weights.iter();
        let mut read = |buffer: &mut [f32]| {
            buffer.fill_with(|| *weights.next().unwrap() as f32);
            Ok(())
        };
        layer.load(&mut read).unwrap();
        let mut threads = Threads::new(threads, layer.scratch_bytes()).unwrap();
        threads.set_awake(true);

        let mut stored = vec![f32::NAN; self.wanted.len()];
        // The first run dirties the scratch memory and the output.
        for inputs in [vec![255 - ZERO; self.inputs.len()], self.inputs.clone()] {
            let floats: Vec<_> = inputs.iter().map(|&input| input as f32).collect();
            let bytes: Vec<_> = inputs.iter().map(|&input| (input + ZERO) as u8).collect();
            let input = if self.input == Storage::Floats { bytemuck::cast_slice(&floats) } else { &bytes[..] };
            let length = stored.len() * output.size();
            layer.run(&mut threads, input, &mut bytemuck::cast_slice_mut(&mut stored)[..length]);
        }
        if output != Storage::Floats {
            stored = bytemuck::cast_slice::<_, u8>(&stored)[..stored.len()].iter().map(|&byte| byte.into()).collect();
        }
        (layer, stored)
    }

    /// The layer's method, and for each pass the norm of its error over that of the sums.
    fn errors(&self, kernels: Kernels) -> (String, Vec<f64>) {
        let channels = self.shape.sizes()[2];
        let plain = Finish { scale: vec![1.0; channels], bias: vec![0.0; channels], low: f32::MIN, high: f32::MAX };
        let (layer, sums) = self.run(kernels, 1, &plain, Storage::Floats);
        assert_eq!(sums, self.run(kernels, 3, &plain, Storage::Floats).1, "threads changed {:?}", self.shape);
        let length = sums.len() / PASSES.count;
        let error = |(sums, wanted): (&[f32], &[i64])| {
            let squares = sums.iter().zip(wanted).map(|(&sum, &wanted)| f64::from(sum - wanted as f32).powi(2));
            (squares.sum::<f64>() / wanted.iter().map(|&wanted| (wanted as f64).powi(2)).sum::<f64>()).sqrt()
        };
        (layer.method(), sums.chunks(length).zip(self.wanted.chunks(length)).map(error).collect())
    }
}

fn direct_shapes() -> Vec<Shape> {
    let dense = |rows, depth, columns, by_column| {
        Shape::Dense(DenseShape { rows, depth, columns, by_column, fixed_offsets: false })
    };
    vec![
        dense(1, 1, 1, false),
        dense(3, 37, 19, true),
        dense(1, 1031, 147, false),
        dense(2, 515, 261, true),
        convolution([1, 1], 3, 1, 1, 1),
        convolution([11, 7], 5, 1, 1, 19),
        convolution([9, 13], 7, 1, 7, 1),
        convolution([10, 9], 6, 2, 2, 33),
        convolution([2, 123], 3, 1, 3, 9),
        convolution([5, 7], 4, 1, 5, 2),
        convolution([7, 5], 3, 1, 5, 3),
        convolution([3, 5], 3, 2, 6, 7),
    ]
}

#[test]
fn dense_and_direct_layers_on_bytes_are_exact() {
    for (shape, kind) in
        direct_shapes().into_iter().flat_map(|shape| [(shape, WeightKind::Int8), (shape, WeightKind::Int9)])
    {
        let trial = Trial::random(shape, BYTES, kind);
        for_each_set(|kernels| assert_eq!(trial.errors(kernels).1, [0.0; 2], "{} on {shape:?}", kernels.set));
    }
}

#[test]
fn floats_meet_integer_weights_at_sixteen_bits_and_float_weights_as_floats() {
    for shape in direct_shapes() {
        for (kind, tolerance) in [(WeightKind::Int8, 4e-5), (WeightKind::Int9, 4e-5), (WeightKind::Float, 1e-6)] {
            let trial = Trial::random(shape, Storage::Floats, kind);
            for_each_set(|kernels| {
                let (method, errors) = trial.errors(kernels);
                assert!(errors.iter().all(|&error| error < tolerance), "{method} on {shape:?}: {errors:?}");
            });
        }
    }
}

#[test]
fn a_deep_layer_of_extreme_values_does_not_overflow() {
    let shape = Shape::Dense(DenseShape { rows: 1, depth: 70_001, columns: 2, by_column: false, fixed_offsets: false });
    for input in [BYTES, Storage::Floats] {
        let trial = Trial::new(shape, input, WeightKind::Int8, vec![255 - ZERO; 140_002], [-128, 127].repeat(70_001));
        for_each_set(|kernels| assert!(trial.errors(kernels).1.iter().all(|&error| error < 3e-7)));
    }
}

#[test]
fn winograd_is_near_exact_on_the_clean_pass_and_close_on_the_others() {
    let shapes = [([12, 15], 3, 48, 40), ([4, 102], 3, 16, 16), ([11, 8], 5, 64, 33), ([8, 12], 5, 128, 16)];
    for (size, side, channels, filters) in shapes {
        let shape = convolution(size, side, 1, channels, filters);
        let [inputs, weights, _] = shape.sizes();
        // A chessboard at full range, the same in every channel, drives the transforms and the sums furthest.
        let is_dark = |at: usize| (at / channels / size[1] + at / channels % size[1]).is_multiple_of(2);
        let chessboard = (0..2 * inputs).map(|at| if is_dark(at % inputs) { -ZERO } else { 255 - ZERO }).collect();
        let stripes = (0..weights).map(|at| if (at % (side * side)).is_multiple_of(2) { 127 } else { -128 }).collect();
        let extreme = Trial::new(shape, BYTES, WeightKind::Int8, chessboard, stripes);
        let level = Trial::new(shape, BYTES, WeightKind::Int8, vec![255 - ZERO; 2 * inputs], vec![-128; weights]);
        let tolerances = if side == 3 { [1e-5; 2] } else { [1e-3, 0.012] };
        for trial in [Trial::random(shape, BYTES, WeightKind::Int8), extreme, level] {
            for_each_set(|kernels| {
                let (method, errors) = trial.errors(kernels);
                assert!(kernels.bytes.is_some() || method.starts_with("Winograd"), "{method}");
                assert!(errors[0] < tolerances[0] && errors[1] < tolerances[1], "{method} on {shape:?}: {errors:?}");
            });
        }
    }
}

#[test]
fn winograd_keeps_rows_apart_at_every_width_and_padding() {
    for (width, side, left, right) in ndarray::indices((10, 2, 3, 3)) {
        let (side, input) = (3 + 2 * side, [17, 1 + width]);
        let Some(columns) = (input[1] + left + right + 1).checked_sub(side).filter(|&columns| columns > 0) else {
            continue;
        };
        let Shape::Convolution(same) = convolution(input, side, 1, 16, 17) else { unreachable!() };
        let shape = Shape::Convolution(ConvolutionShape { output: [17, columns], padding: [side / 2, left], ..same });
        let trial = Trial::random(shape, BYTES, WeightKind::Int8);
        let best = Kernels::new(automap_gate::InstructionSet::available().last().unwrap()).unwrap();
        let (method, errors) = trial.errors(best);
        assert!(errors[0] < 1e-3 && errors[1] < 0.012, "{method} on {shape:?}: {errors:?}");
    }
}

#[test]
fn results_are_scaled_clamped_and_rounded_into_bytes() {
    for shape in direct_shapes() {
        let (trial, channels) = (Trial::random(shape, BYTES, WeightKind::Int8), shape.sizes()[2]);
        // Powers of two, so that the expected bytes do not depend on the order of rounding.
        let scale: Vec<_> = (0..channels).map(|channel| 0.5_f32.powi(10 + channel as i32 % 2)).collect();
        let finish =
            Finish { scale, bias: (0..channels).map(|channel| channel as f32 % 7.0).collect(), low: -8.0, high: 500.0 };
        let byte = |(at, &sum): (usize, &i64)| {
            let value = f64::from(finish.scale[at % channels]) * sum as f64 + f64::from(finish.bias[at % channels]);
            ((value.max(-8.0) * 2.0).round_ties_even() + 40.0).min(255.0) as f32
        };
        let wanted: Vec<_> = trial.wanted.iter().enumerate().map(byte).collect();
        let output = Storage::Bytes(Quantization { scale: 0.5, zero: 40 });
        for_each_set(|kernels| assert_eq!(trial.run(kernels, 1, &finish, output).1, wanted, "{shape:?}"));
    }
}

#[test]
fn tanh_is_within_its_stated_error() {
    let inputs: Vec<_> =
        (-6000..=6000).map(|step| (step as f32 / 2000.0).powi(3)).chain([f32::MAX, f32::MIN]).collect();
    let source = Operand { input: 0, encoding: Storage::Floats, gather: None };
    let tanh = Pointwise { source, operations: vec![Operation::Tanh], output: Storage::Floats };
    for_each_set(|kernels| {
        let (mut outputs, mut threads) = (inputs.clone(), Threads::new(1, 0).unwrap());
        tanh.run(&kernels, &mut threads, 1, &[bytemuck::cast_slice(&inputs)], bytemuck::cast_slice_mut(&mut outputs));
        for (&input, output) in inputs.iter().zip(outputs) {
            let wanted = f64::from(input).tanh();
            assert!((f64::from(output) - wanted).abs() <= 3e-7 * wanted.abs(), "tanh({input}) gave {output}");
        }
    });
}
