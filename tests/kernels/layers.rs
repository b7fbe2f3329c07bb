//! Whole layers against their definitions.

use automap_gate::{
    kernels::{Change, DenseShape, Finish, Fusion, Operand, Pointwise, Quantization, Storage, Threads, WeightKind},
    memory::Memory,
};

use crate::{
    for_each_set, random,
    trial::{BYTES, Shape, Trial, ZERO, convolution},
};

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
        convolution([10, 9], 6, 3, 2, 33),
        convolution([2, 123], 3, 1, 3, 9),
        convolution([5, 7], 4, 1, 5, 2),
        convolution([7, 5], 3, 1, 5, 3),
        convolution([3, 5], 3, 2, 6, 7),
        convolution([11, 5], 7, 1, 17, 1),
        convolution([3, 139], 3, 1, 16, 1),
        convolution([5, 6], 4, 1, 16, 2),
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
fn results_are_scaled_clamped_and_rounded_before_the_zero_point_is_added() {
    for shape in direct_shapes() {
        let (trial, channels) = (Trial::random(shape, BYTES, WeightKind::Int8), shape.sizes()[2]);
        // Powers of two, so that the expected bytes do not depend on the order of rounding.
        let scale: Vec<_> = (0..channels).map(|channel| 0.5_f32.powi(10 + channel as i32 % 2)).collect();
        let finish =
            Finish { scale, bias: (0..channels).map(|channel| channel as f32 % 7.0).collect(), low: -8.0, high: 500.0 };
        let byte = |(at, &sum): (usize, &i64)| {
            let value = f64::from(finish.scale[at % channels]) * sum as f64 + f64::from(finish.bias[at % channels]);
            ((value.max(-8.0) * 2.0).round_ties_even() + 41.0).min(255.0) as f32
        };
        let wanted: Vec<_> = trial.wanted.iter().enumerate().map(byte).collect();
        let output = Storage::Bytes(Quantization { scale: 0.5, zero: 41 });
        for_each_set(|kernels| assert_eq!(trial.run(kernels, 1, &finish, output).1, wanted, "{shape:?}"));
    }
}

#[test]
fn results_are_spread_and_added_to_another_tensor() {
    let shapes = [
        ([5, 53], 1, 16, 64),
        ([3, 7], 1, 5, 12),
        ([9, 3], 2, 3, 96),
        ([9, 11], 3, 48, 8),
        ([6, 13], 3, 16, 40),
        ([5, 9], 2, 3, 4),
    ];
    let addends = [None, Some(Storage::Floats), Some(BYTES)];
    for ((size, side, channels, filters), addend, spreads) in shapes
        .into_iter()
        .flat_map(|shape| addends.into_iter().flat_map(move |addend| [(shape, addend, false), (shape, addend, true)]))
    {
        let mut trial = Trial::random(convolution(size, side, 1, channels, filters), BYTES, WeightKind::Int8);
        let added = random(5, -ZERO, 255 - ZERO, trial.wanted.len());
        trial.fusion = Fusion { spreads, addend };
        if matches!(trial.shape, Shape::Convolution(shape) if addend.is_some() && !trial.fusion.allows_addend(&shape)) {
            continue;
        }
        trial.addend = added.iter().map(|&value| value as f32).collect();
        if addend == Some(BYTES) {
            let bytes = bytemuck::cast_slice_mut::<_, u8>(&mut trial.addend).iter_mut();
            bytes.zip(&added).for_each(|(byte, value)| *byte = (value + ZERO) as u8);
        }
        let scale: Vec<_> = (0..filters).map(|filter| 1e-3 + filter as f32 * 1e-5).collect();
        let finish =
            Finish { scale, bias: (0..filters).map(|filter| filter as f32).collect(), low: -60.0, high: 150.0 };
        let mut wanted = vec![0.0; added.len()];
        for (at, &sum) in trial.wanted.iter().enumerate() {
            let (row, column, filter, depth) =
                (at / filters / size[1], at / filters % size[1], at % filters, filters / 4);
            let pixel = (2 * row + filter / depth / 2) * 2 * size[1] + 2 * column + filter / depth % 2;
            let place = if spreads { pixel * depth + filter % depth } else { at };
            let value = sum as f32 * finish.scale[filter] + finish.bias[filter];
            wanted[place] = (value + addend.map_or(0.0, |_| added[place] as f32)).clamp(finish.low, finish.high);
        }
        for (output, zero, tolerance) in [(Storage::Floats, 0.0, 0.01), (BYTES, ZERO as f32, 0.51)] {
            for_each_set(|kernels| {
                let (method, stored) = trial.run(kernels, 1, &finish, output);
                let is_close = |(stored, wanted): (&f32, &f32)| (stored - zero - wanted).abs() <= tolerance;
                assert!(stored.iter().zip(&wanted).all(is_close), "{method}, {:?}, {filters} filters", trial.fusion);
            });
        }
    }
}

#[test]
fn tanh_is_within_its_stated_error() {
    let inputs: Vec<_> =
        (-6000..=6000).map(|step| (step as f32 / 2000.0).powi(3)).chain([f32::MAX, f32::MIN]).collect();
    let source = Operand { input: 0, encoding: Storage::Floats, gather: None };
    let tanh = Pointwise { source, changes: vec![Change::Tanh], output: Storage::Floats };
    for_each_set(|kernels| {
        let (mut outputs, mut threads) = (inputs.clone(), Threads::new(1, 0, &mut Memory::reserving()).unwrap());
        tanh.run(&kernels, &mut threads, 1, &[bytemuck::cast_slice(&inputs)], bytemuck::cast_slice_mut(&mut outputs))
            .unwrap();
        for (&input, output) in inputs.iter().zip(outputs) {
            let wanted = f64::from(input).tanh();
            assert!((f64::from(output) - wanted).abs() <= 3e-7 * wanted.abs(), "tanh({input}) gave {output}");
        }
    });
}
