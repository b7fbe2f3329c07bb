"""Our model files are valid ONNX, and ONNX Runtime makes the same image from them."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2]
EXPORTED = ROOT / "tests/fixtures/exported"
CASES = json.loads((EXPORTED / "cases.json").read_text())


def command(*arguments):
    subprocess.run([ROOT / "target/release/automap-gate", *map(str, arguments)], cwd=EXPORTED, check=True)


def session(path):
    onnx.checker.check_model(path)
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
    for tolerance, options in forms.items():
        command("import", case["model"], *case["options"], *options, "--output", tmp_path / "model.onnx")
        found = session(tmp_path / "model.onnx").run([source.get_outputs()[-1].name], feed)[0]
        assert np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted)


def test_the_default_model_gives_our_image(tmp_path):
    head = np.load(ROOT / "src/command/demo/head-96.npy")[0, 16:80, 16:80]
    np.save(tmp_path / "head.npy", head)
    noise_sd = float(head[:4].real.std())
    options = ["--noise-sd", noise_sd, "--force", "network"]
    command("recon", tmp_path / "head.npy", *options, "--output", tmp_path / "image.npy")

    model = session(ROOT / "models/default.onnx")
    parts = np.stack([head.real, head.imag]).reshape(1, -1) / noise_sd
    wanted = noise_sd * np.hypot(*model.run(None, {model.get_inputs()[0].name: parts})[0][0])
    assert np.linalg.norm(np.load(tmp_path / "image.npy") - wanted) < 0.01 * np.linalg.norm(wanted)
