//! Each product and each kind of layer, on every instruction set of this processor.
#![allow(missing_docs)]

use automap_gate::{
    InstructionSet,
    kernels::{
        Aligned, Arithmetic, Call, ConvolutionShape, DenseShape, Finish, Fusion, Kernel, Kernels, Layer, Passes,
        Quantization, Rows, Storage, Threads, WeightKind, plan_convolution, plan_dense,
    },
    memory::Memory,
};
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

const BYTES: Storage = Storage::Bytes(Quantization { scale: 1.0, zero: 0 });
const PASSES: Passes = Passes { count: 5, clean: 1, perturbation: 0.1 };
const SIDE: usize = 64;

fn all_kernels() -> impl Iterator<Item = Kernels> {
    InstructionSet::available().filter_map(Kernels::new)
}

fn product<A: Copy + Default, W: Copy + Default, S: Copy + Default>(
    criterion: &mut Criterion,
    id: BenchmarkId,
    kernel: Kernel<A, W, S>,
) {
    let (rows, depth, columns) = (24, 64, 64);
    let (inputs, weights) = (vec![A::default(); rows * depth], vec![W::default(); depth * columns]);
    let (inputs, mut sums) = (Rows::plain(&inputs, rows, depth, depth), vec![S::default(); rows * columns]);
    let terms = vec![S::default(); columns];
    let mut group = criterion.benchmark_group("product");
    group.throughput(Throughput::Elements((rows * depth * columns) as u64));
    group.bench_function(id, |bencher| bencher.iter(|| kernel.multiply_studied(&inputs, &weights, &terms, &mut sums)));
}

fn products(criterion: &mut Criterion) {
    for kernels in all_kernels() {
        let id = |name| BenchmarkId::new(name, kernels.set);
        product(criterion, id("f32"), kernels.floats);
        product(criterion, id("16 x 16 bits"), kernels.tiles);
        product(criterion, id("16 x 8 bits"), kernels.words_by_bytes);
        kernels.bytes.into_iter().for_each(|kernel| product(criterion, id("8 x 8 bits"), kernel));
    }
}

/// `sizes` are the inputs and outputs of a pass, and the output channels.
fn layer(
    criterion: &mut Criterion,
    name: &str,
    input: Storage,
    [inputs, outputs, channels]: [usize; 3],
    plan: impl Fn(&Arithmetic<'_>, &mut Memory) -> Box<dyn Layer>,
) {
    let finish = &Finish { scale: vec![1e-3; channels], bias: vec![0.0; channels], low: 0.0, high: f32::INFINITY };
    let (stored, mut output) =
        (vec![1.0_f32; PASSES.count * inputs * input.size() / 4], vec![0; PASSES.count * outputs]);
    for kernels in all_kernels() {
        let arithmetic =
            Arithmetic { kernels, passes: PASSES, input, weights: WeightKind::Int8, finish, output: BYTES };
        let memory = &mut Memory::reserving();
        let layer = plan(&arithmetic, memory);
        let threads = &mut Threads::new(1, layer.cost().scratch_bytes, memory).unwrap();
        let common = &mut Aligned::zeroed(layer.cost().common_bytes, memory);
        let (input, output) = (bytemuck::cast_slice(&stored), &mut output);
        criterion.benchmark_group(name).sample_size(10).bench_function(kernels.set.name(), |bencher| {
            bencher
                .iter(|| layer.run(Call { threads, common, image: None, amplitude: 0.0, input, addend: &[], output }));
        });
    }
}

fn layers(criterion: &mut Criterion) {
    let pixels = SIDE * SIDE;
    for (name, input) in [("dense from floats", Storage::Floats), ("dense from bytes", BYTES)] {
        let shape = DenseShape { rows: 1, depth: 2 * pixels, columns: pixels, by_column: false, fixed_offsets: false };
        layer(criterion, name, input, [shape.depth, pixels, pixels], |arithmetic, memory| {
            let mut read = |weights: &mut [f32]| {
                weights.fill(3.0);
                Ok(())
            };
            plan_dense(shape, arithmetic, &mut read, memory).unwrap()
        });
    }
    for (side, stride, channels, filters) in
        [(5, 1, 1, 64), (5, 1, 64, 64), (7, 1, 64, 1), (6, 2, 7, 48), (3, 1, 48, 48), (2, 2, 48, 96), (3, 1, 48, 8)]
    {
        let (input, output, kernel, padding) = ([SIDE; 2], [SIDE / stride; 2], [side; 2], [(side - stride) / 2; 2]);
        let shape = ConvolutionShape {
            input,
            output,
            kernel,
            stride: [stride; 2],
            padding,
            channels,
            filters,
            transposed: false,
        };
        let sizes = [pixels * channels, output[0] * output[1] * filters, filters];
        let (name, windows) =
            (format!("{side}x{side}, {channels} to {filters}"), vec![3.0; side * side * channels * filters]);
        layer(criterion, &name, if side == 6 { Storage::Floats } else { BYTES }, sizes, |arithmetic, memory| {
            plan_convolution(shape, Fusion::default(), arithmetic, &windows, memory)
        });
    }
}

criterion_group!(benches, products, layers);
criterion_main!(benches);
