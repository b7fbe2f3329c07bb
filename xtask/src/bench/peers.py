"""Times a model's bare passes in ONNX Runtime and OpenVINO, a turn for each line of input.

Arguments: MODEL JOB, where JOB is a `Job` as JSON. The model goes back to float, and ONNX Runtime's own quantizer
makes it int8 throughout, in two ways; each runtime is timed on whichever it runs faster.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import openvino
from onnx import helper, numpy_helper
from onnxruntime import quantization

Run = Callable[[], object]
WARM_UP_RUNS = 3
# The default model's stages halve the image twice.
STAGE_MULTIPLE = 4
# Of the denoiser's input: the two parts of the plane before, and of the plane after.
NEIGHBOUR_CHANNELS = range(2, 6)


class Job(NamedTuple):
    rows: int
    columns: int
    passes: int
    threads: int
    # One of `Graphs` in peers.rs.
    graphs: str


def without_quantization(model: onnx.ModelProto) -> None:
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in constants:
            steps, scale, *zero = (numpy_helper.to_array(constants[name]) for name in node.input)
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
            along = [-1 if index == axis % steps.ndim else 1 for index in range(steps.ndim)]
            weights = steps.astype("f4")
            weights -= zero[0].reshape(along) if zero else 0
            weights *= scale.reshape(along)
            graph.initializer.add().CopyFrom(numpy_helper.from_array(np.zeros(0, "f4"), node.output[0]))
            graph.initializer[-1].dims[:], graph.initializer[-1].raw_data = weights.shape, weights.tobytes()
            node.output[0] = "unused"
    sources: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            sources[node.output[0]] = node.input[0]
    for output in graph.output:
        output.name = sources.get(output.name, output.name)


def with_transform(model: onnx.ModelProto, rows: int, columns: int) -> None:
    """Gives a model for any matrix the Fourier layers of this one, which also extend odd sides by wrapping."""

    def fourier(side: int) -> np.ndarray:
        centred = np.arange(side + side % 2) % side - side // 2
        waves = np.exp(2j * np.pi * np.outer(centred[:side], centred) / side) / np.sqrt(side)
        return np.block([[waves.real, waves.imag], [-waves.imag, waves.real]]).astype("f4")

    graph, tall, wide = model.graph, rows + rows % 2, columns + columns % 2
    steps: list[tuple[str, np.ndarray | list[int]]] = [
        ("Reshape", np.array([-1, 2 * rows, columns])),
        ("Transpose", [0, 2, 1]),
        ("MatMul", fourier(rows)),
        ("Reshape", np.array([-1, columns, 2, tall])),
        ("Transpose", [0, 3, 2, 1]),
        ("Reshape", np.array([-1, tall, 2 * columns])),
        ("MatMul", fourier(columns)),
        ("Reshape", np.array([-1, tall, 2, wide])),
        ("Transpose", [0, 2, 1, 3]),
    ]
    next(node for node in graph.node if node.output[0] == "image").output[0] = "unused"
    names = [graph.input[0].name, *(f"transform{index}" for index in range(1, len(steps))), "image"]
    for index, (op_type, operand) in enumerate(steps):
        if isinstance(operand, list):
            node = helper.make_node(op_type, [names[index]], [names[index + 1]], perm=operand)
        else:
            graph.initializer.append(numpy_helper.from_array(operand, f"operand{index}"))
            node = helper.make_node(op_type, [names[index], f"operand{index}"], [names[index + 1]])
        graph.node.insert(index, node)
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 2 * rows * columns
    graph.output[0].type.tensor_type.ClearField("shape")


def keep_stages(graph: onnx.GraphProto, stages: slice, rows: int, columns: int) -> None:
    """The default model has one graph for each stage: the denoiser, and then those of the filler."""
    for ends in (graph.input, graph.output):
        kept = list(ends)[stages]
        del ends[:]
        ends.extend(kept)
        for end in ends:
            for size, side in zip(end.type.tensor_type.shape.dim[2:], (rows, columns), strict=True):
                size.dim_value = side + -side % STAGE_MULTIPLE
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    del graph.value_info[:]


def without_neighbours(graph: onnx.GraphProto) -> None:
    """A lone slice has zeros in those channels. We skip them, and so may the peers."""
    first = next(node for node in graph.node if node.op_type == "Conv" and node.input[0] == graph.input[0].name)
    weights = next(tensor for tensor in graph.initializer if tensor.name == first.input[1])
    kept = np.delete(numpy_helper.to_array(weights), NEIGHBOUR_CHANNELS, axis=1)
    weights.CopyFrom(numpy_helper.from_array(kept, weights.name))
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = kept.shape[1]


def prune(graph: onnx.GraphProto) -> None:
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def quantized(source: Path, feed: dict[str, np.ndarray], op_types: list[str] | None) -> Path:
    class Samples(quantization.CalibrationDataReader):
        batches = iter([feed])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    target = source.with_name("some.onnx" if op_types else "all.onnx")
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8, "use_external_data_format": True}
    quantization.quantize_static(source, target, Samples(), op_types_to_quantize=op_types, **options)
    return target


def quantized_forms(source: Path, feed: dict[str, np.ndarray]) -> list[Path]:
    return [quantized(source, feed, kinds) for kinds in (None, ["MatMul", "Gemm", "Conv", "Relu", "Clip"])]


def onnx_runtime(path: Path, feed: dict[str, np.ndarray], threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Threads that spin on after their turn would slow the next one's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, feed)


def open_vino(path: Path, feed: dict[str, np.ndarray], threads: int) -> Run:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(batch.shape) for name, batch in feed.items()})
    request = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": threads}).create_infer_request()
    return lambda: request.infer(feed)


def milliseconds(run: Run, seconds: float) -> list[float]:
    for _ in range(WARM_UP_RUNS):
        run()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        run()
        marks.append(time.perf_counter())
    return [1e3 * float(gap) for gap in np.diff(marks)]


def float_twin(source: Path, job: Job) -> tuple[Path, dict[str, list[int]]]:
    """Returns its path, and the shape of each input by name."""
    model, target = onnx.load(source), source.with_name("float.onnx")
    without_quantization(model)
    if job.graphs == "any_matrix":
        with_transform(model, job.rows, job.columns)
    elif job.graphs != "whole":
        keep_stages(model.graph, slice(1, None) if job.graphs == "filler" else slice(1), job.rows, job.columns)
    if job.graphs == "slice_denoiser":
        without_neighbours(model.graph)
    prune(model.graph)
    onnx.save(model, target, save_as_external_data=True, location="float.data")
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [end for end in model.graph.input if end.name not in constants]
    shapes = {end.name: [size.dim_value for size in end.type.tensor_type.shape.dim] for end in inputs}
    if any(shape[0] not in (0, job.passes) for shape in shapes.values()):
        sys.exit(f"the peers need a symbolic batch to run {job.passes} passes at once")
    return target, {name: [job.passes, *shape[1:]] for name, shape in shapes.items()}


def main() -> None:
    logging.disable(logging.WARNING)
    job = Job(**json.loads(sys.argv[2]))
    plain, shapes = float_twin(Path(sys.argv[1]), job)
    feed = {name: np.random.default_rng(0).standard_normal(shape, "f4") for name, shape in shapes.items()}
    forms = quantized_forms(plain, feed)
    peers = {
        label: min((load(form, feed, job.threads) for form in forms), key=lambda run: min(milliseconds(run, 0.3)))
        for label, load in {"ONNX Runtime": onnx_runtime, "OpenVINO": open_vino}.items()
    }
    print(json.dumps(list(shapes.values())), flush=True)
    for line in sys.stdin:
        print(json.dumps({label: milliseconds(run, float(line)) for label, run in peers.items()}), flush=True)


if __name__ == "__main__":
    main()
