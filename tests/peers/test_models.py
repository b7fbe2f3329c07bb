"""Our model files are valid ONNX, and ONNX Runtime makes the same image from them."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

ROOT = Path(__file__).parents[2]
EXPORTED = ROOT / "tests/fixtures/exported"
CASES = json.loads((EXPORTED / "cases.json").read_text())


def command(*arguments):
    subprocess.run([ROOT / "target/release/automap-gate", *map(str, arguments)], cwd=EXPORTED, check=True)


def session(path):
    options = onnxruntime.SessionOptions()
    # Without VNNI, ONNX Runtime's usual int8 kernels saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["model"])
def test_an_imported_file_computes_what_its_source_did(case, tmp_path):
    source = session(EXPORTED / case["model"])
    (kspace,) = source.get_inputs()
    feed = {kspace.name: np.random.default_rng(0).normal(0, 0.1, (1, kspace.shape[1])).astype("f4")}
    wanted = source.run(None, feed)[-1]
    # Rounding was fitted to heads, and this is noise. The Rust tests bound its cost on heads.
    forms = {0: []} if "-q" in case["model"] else {0: [], 0.1: ["--quantize", "samples.npy"]}
    if "float16" in case["model"]:
        # Import makes such a file compute in float32.
        forms[5e-3] = forms.pop(0)
    for tolerance, options in forms.items():
        command("import", case["model"], *case["options"], *options, "--output", tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx")
        found = session(tmp_path / "model.onnx").run([source.get_outputs()[-1].name], feed)[0]
        assert np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted)


class Feeds:
    """What ONNX Runtime's quantizer calibrates on."""

    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def statically(activations, weights, **options):
    def convert(source, target, feeds):
        types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
        quantization.quantize_static(source, target, Feeds(feeds), **types, **options)

    return convert


def dynamically(weights, **options):
    return lambda source, target, _: quantization.quantize_dynamic(
        source, target, weight_type=quantization.QuantType[weights], **options
    )


def halved(**options):
    return lambda source, target, _: onnx.save(convert_float_to_float16(onnx.load(source), **options), target)


CONVERTERS = {
    "dynamic": dynamically("QInt8"),
    "dynamic-unsigned-per-channel": dynamically("QUInt8", per_channel=True),
    "16-bit": statically("QInt16", "QInt16"),
    "16-bit-activations-per-channel": statically("QUInt16", "QInt8", per_channel=True),
    "16-bit-in-the-runtimes-domain": statically("QInt16", "QInt8", extra_options={"UseQDQContribOps": True}),
    "weights-quantized-in-the-graph": statically("QUInt8", "QInt8", extra_options={"AddQDQPairToWeight": True}),
    "float16": halved(keep_io_types=False),
    "float16-inside": halved(keep_io_types=True),
    "float16-in-parts": halved(keep_io_types=True, op_block_list=["Tanh", "Conv"]),
}


@pytest.mark.parametrize("converter", CONVERTERS)
@pytest.mark.parametrize("source", ["reference-keras.onnx", "reference-torch-dynamo-external.onnx", "erf-torch.onnx"])
def test_what_onnx_runtimes_converters_write_gives_the_right_image(source, converter, tmp_path):
    (case,) = (case for case in CASES if case["model"] == source)
    kspace = np.load(EXPORTED / "kspace.npy")
    peak = abs(np.fft.ifft2(kspace, norm="ortho")).max()
    parts = np.stack([kspace.real, kspace.imag]).reshape(1, -1) / peak
    converted, model, image = (tmp_path / name for name in ("converted.onnx", "model.onnx", "image.npy"))
    original = onnx.load(EXPORTED / source)
    # This exporter's shapes contradict those that the quantizer infers.
    original.graph.ClearField("value_info")
    onnx.save(original, tmp_path / "source.onnx")
    CONVERTERS[converter](tmp_path / "source.onnx", converted, [{"kspace": parts}])

    command("import", converted, *case["options"], "--output", model)
    permission = ["--allow-allocation"] * case["allocates"]
    command("recon", "kspace.npy", "--model", model, "--force", "network", *permission, "--output", image)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Without VNNI, ONNX Runtime's ConvInteger saturates whatever its options.
    is_dynamic = converter.startswith("dynamic")
    peer = ReferenceEvaluator(str(converted)) if is_dynamic else onnxruntime.InferenceSession(converted, options)
    feed = {"kspace": parts.astype("f2" if converter == "float16" else "f4")}
    wanted = peer.run(None, feed)[-1]
    wanted = peak * abs(wanted.reshape(17, 16)[4:-4, 4:-4].astype("f4"))
    assert np.linalg.norm(np.load(image).squeeze() - wanted) < 0.01 * np.linalg.norm(wanted)


def test_the_default_model_is_valid_onnx():
    onnx.checker.check_model(ROOT / "models/default.onnx", full_check=True)
    session(ROOT / "models/default.onnx")


def test_a_model_for_any_matrix_gives_onnx_runtimes_image(tmp_path):
    path = ROOT / "tests/fixtures/format-1/default.onnx"
    head = np.load(ROOT / "src/command/demo/head-96.npy")[0, 16:80, 16:80]
    np.save(tmp_path / "head.npy", head)
    options = ["--model", path, "--force", "network", "--report", tmp_path / "report.json"]
    command("recon", tmp_path / "head.npy", *options, "--output", tmp_path / "image.npy")

    model, noise_sd = session(path), json.loads((tmp_path / "report.json").read_text())["slices"][0]["noise_sd"]
    parts = np.stack([head.real, head.imag]).reshape(1, -1) / noise_sd
    wanted = noise_sd * np.hypot(*model.run(None, {model.get_inputs()[0].name: parts})[0][0])
    assert np.linalg.norm(np.load(tmp_path / "image.npy") - wanted) < 0.01 * np.linalg.norm(wanted)
