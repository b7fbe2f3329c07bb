"""ONNX's own test cases for each operator: we give the expected output, or call the file unsupported.

Each case runs twice, once on constants and once with a first input that seems to depend on the k-space.
"""

import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

COMMAND = Path(__file__).parents[2] / "target/release/automap-gate"
SIDE = 24
PIXELS = SIDE * SIDE
# With float32 inputs, no case of these may be refused or need stock tract.
OWN = {"Abs", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Neg", "Pad"}
OWN |= {"Relu", "Reshape", "Slice", "SpaceToDepth", "Split", "Squeeze", "Tanh", "Tile", "Transpose", "Unsqueeze"}


def is_usable(case):
    """One node, on small arrays of ordinary numbers."""
    inputs, outputs = case.data_sets[0]
    is_numeric = all(
        isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "fiub" for array in (*inputs, *outputs)
    )
    if not (is_numeric and len(case.model.graph.node) == 1 and inputs):
        return False
    are_ordinary = all(
        0 < array.size <= PIXELS and abs(array.astype("f8")).max() < 1e6 for array in (inputs[0], *outputs)
    )
    return are_ordinary and 2 * len(expected(case)) <= PIXELS


def expected(case):
    """Each output's shape and then its values."""
    return np.concatenate([part for array in case.data_sets[0][1] for part in (array.shape, array.ravel())])


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = [case for case in collect_testcases(None) if is_usable(case)]


def wrapped(case, varies):
    """A network whose image holds the positive and then the negative parts of `expected`, whatever its input."""
    graph, opset = case.model.graph, max(entry.version for entry in case.model.opset_import)
    constants = {value.name: array for value, array in zip(graph.input, case.data_sets[0][0], strict=False)}
    nodes = []

    def constant(array):
        constants[name := f"constant {len(constants)}"] = np.asarray(array)
        return name

    def node(op_type, *inputs, output=None, **attributes):
        nodes.append(helper.make_node(op_type, inputs, [output or f"value {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def zeros(shape):
        picked = node("Gather", "kspace", constant(np.zeros(int(np.prod(shape)), "i8")), axis=1)
        return node("Reshape", node("Mul", picked, constant(np.float32(0))), constant(np.array(shape, "i8")))

    if varies:
        name = graph.input[0].name
        first = constants[name]
        values = node("Add", zeros(first.shape), constant(first.astype("f4")))
        constants[f"{name} unused"] = constants.pop(name)
        if first.dtype == np.float32:
            node("Identity", values, output=name)
        else:
            node("QuantizeLinear", values, constant(np.float32(1)), constant(first.dtype.type(0)), output=name)
    nodes.append(graph.node[0])
    parts = [part for output in graph.output for part in (node("Shape", output.name), output.name)]
    rows = [node("Reshape", node("Cast", part, to=TensorProto.FLOAT), constant([1, -1])) for part in parts]
    length = len(expected(case))
    row = node("Add", node("Concat", *rows, axis=1), zeros((1, length)))
    signs = [node("Relu", row), node("Relu", node("Neg", row))]
    node("Concat", *signs, constant(np.ones((1, PIXELS - 2 * length), "f4")), axis=1, output="image")
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])]
        for name, size in (("kspace", 2 * PIXELS), ("image", PIXELS))
    ]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, "case", *ends, tensors), opset_imports=[helper.make_opsetid("", max(opset, 7))]
    )


def run(*arguments):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def forms():
    for case in CASES:
        # Stock tract gives zeros the scale 0 where the standard says 1, so import's second run makes it refuse this.
        is_disputed = case.name == "test_dynamicquantizelinear_zero_input"
        marks = pytest.mark.xfail(is_disputed, reason="stock tract departs from the standard", strict=True)
        yield pytest.param(case, False, id=f"{case.name}-fixed", marks=marks)
        if case.data_sets[0][0][0].dtype in (np.float32, np.int8, np.uint8, np.int16, np.uint16):
            yield pytest.param(case, True, id=f"{case.name}-varying")


@pytest.mark.parametrize(("case", "varies"), list(forms()))
def test_an_operator_is_right_or_refused(case, varies, tmp_path):
    source, model, kspace, image = (tmp_path / name for name in ("source.onnx", "model.onnx", "k.npy", "image.npy"))
    onnx.save(wrapped(case, varies), source)
    is_own = case.model.graph.node[0].op_type in OWN and case.data_sets[0][0][0].dtype == np.float32
    done = run("import", source, "--matrix", f"{SIDE}x{SIDE}", "--scale", "none", "--output", model)
    if done.returncode:
        assert not is_own and "not supported" in done.stderr and "differs by" not in done.stderr, done.stderr
        pytest.skip(done.stderr)

    np.save(kspace, np.random.default_rng(0).standard_normal((SIDE, 2 * SIDE), "f4").view("c8"))
    permission = [] if is_own else ["--allow-allocation"]
    done = run("recon", kspace, "--model", model, "--force", "network", *permission, "--output", image)
    assert done.returncode == 0, done.stderr
    wanted = expected(case)
    positive, negative = np.load(image).ravel()[: 2 * len(wanted)].reshape(2, -1)
    # We compute in float32 what the case computes in float16.
    is_half = any(array.dtype == np.float16 for array in (*case.data_sets[0][0], *case.data_sets[0][1]))
    tolerance = 5e-3 if is_half else 1e-3
    np.testing.assert_allclose(positive - negative, wanted, rtol=tolerance, atol=tolerance)
