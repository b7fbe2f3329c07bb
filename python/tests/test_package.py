"""The installed wheel against NumPy and against the command. AUTOMAP_GATE names the command."""

import importlib.metadata
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import automap_gate
import numpy as np
import pytest
from automap_gate import Engine, Verdict


def transform(array: Any, *, forward: bool = False) -> Any:
    return np.fft.fftshift((np.fft.fftn if forward else np.fft.ifftn)(np.fft.ifftshift(array), norm="ortho"))


def ball(*shape: int) -> Any:
    """The noisy k-space of a hollow ball."""
    radius = np.linalg.norm(np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij"), axis=0)
    noise = np.random.default_rng(1).normal(0, 0.05, (*shape, 2)).view(complex)[..., 0]
    return transform((radius < 0.8) - 0.5 * (radius < 0.4), forward=True) + noise


def test_images_and_verdicts_are_those_of_the_command(tmp_path: Path) -> None:
    kspace, axes = ball(32, 12, 40), "row,partition,column"
    np.save(tmp_path / "k.npy", kspace)
    words = [os.environ["AUTOMAP_GATE"], "recon", "k.npy", "--axes", axes, "--output", "o.npy", "--report", "r.json"]
    subprocess.run(words, cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "r.json").read_text())
    images, verdicts = automap_gate.reconstruct(kspace, axes)
    assert images.dtype == np.float32 and np.array_equal(images, np.load(tmp_path / "o.npy"))
    for verdict, entry in zip(verdicts, report["slices"], strict=True):
        assert vars(verdict) == entry | {"elapsed_us": verdict.elapsed_us}
    assert set(Verdict.__annotations__) == {*report["slices"][0], "error"}
    assert Engine().model_hash == report["model"]


def test_one_call_gives_the_phase_the_plain_images_and_the_maps() -> None:
    kspace = 1j * ball(48, 40)
    result = Engine(complex=True, plain=True, uncertainty=True).reconstruct_all(kspace)
    assert result.images.dtype == np.complex64 and result.verdicts[0].path == "network"
    np.testing.assert_allclose(abs(result.images), automap_gate.reconstruct(kspace)[0], atol=1e-5)
    assert np.angle(result.images[abs(result.images) > 0.3].mean()) == pytest.approx(np.pi / 2, abs=0.02)
    np.testing.assert_allclose(result.plain, abs(transform(kspace)), atol=1e-5)
    assert result.uncertainty is not None and 0 < result.uncertainty.mean() < 0.05
    assert Engine().reconstruct_all(kspace).plain is None


def test_a_field_map_and_a_scan_may_be_arrays_or_files(tmp_path: Path) -> None:
    """At 50 microseconds and 40 samples, 1,500 Hz moves the ball by 3 pixels."""
    kspace, hertz = ball(48, 40), np.full((48, 40), 1500)
    np.save(tmp_path / "k.npy", kspace)
    np.save(tmp_path / "field.npy", hertz)
    for field_map, scan in ((hertz, kspace), (tmp_path / "field.npy", str(tmp_path / "k.npy"))):
        images, (verdict,) = Engine(force="ifft", field_map=field_map, dwell_time=50).reconstruct(scan)
        np.testing.assert_allclose(images[:, :-3], abs(transform(kspace))[:, 3:], atol=1e-3)
        assert verdict.straightened
    with pytest.raises(ValueError, match="`dwell_time`"):
        Engine(field_map=hertz).reconstruct(kspace)
    with pytest.raises(ValueError, match="NaN"):
        Engine(field_map=hertz * np.nan)
    with pytest.raises(FileNotFoundError, match="absent.txt"):
        Engine(field_map="absent.txt")


def test_the_wheel_carries_its_licences_and_that_of_the_weights() -> None:
    wheel = importlib.metadata.distribution("automap-gate")
    assert "CC-BY-SA-3.0" in wheel.metadata["License-Expression"]
    for name, words in (("APACHE", "Apache License"), ("MIT", "Permission is"), ("MODELS.md", "licenses/by-sa/3.0")):
        assert words in str(wheel.read_text(f"licenses/LICENSE-{name}"))


def test_any_complex_type_and_any_strides_will_do() -> None:
    kspace, engine = ball(17, 20), Engine(force="ifft")
    flipped = np.ascontiguousarray(kspace[::-1])[::-1]
    spaced = np.repeat(kspace.astype(np.complex64), 2, 1)[:, ::2]
    for array in (kspace, np.asfortranarray(kspace), kspace.astype(">c8"), flipped, spaced):
        np.testing.assert_allclose(engine.reconstruct(array)[0], abs(transform(kspace)), atol=1e-5)
    mirrored = Engine(force="ifft", forward_fft=True).reconstruct(kspace)[0]
    np.testing.assert_allclose(mirrored, abs(transform(kspace, forward=True)), atol=1e-5)


def test_exceptions_and_warnings_name_their_cause() -> None:
    with pytest.raises(TypeError, match="float64"):
        automap_gate.reconstruct(np.ones((4, 4)))
    with pytest.raises(ValueError, match="`axes`"):
        automap_gate.reconstruct(np.ones((2, 2, 4, 4), complex))
    with pytest.raises(ValueError, match="depth"):
        automap_gate.reconstruct(np.ones((4, 4), complex), "row,depth")
    with pytest.raises(ValueError, match="empty"):
        automap_gate.reconstruct(np.ones((0, 4), complex))
    with pytest.raises(ValueError, match="budget"):
        Engine(memory_budget=10).reconstruct(ball(16, 16))
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        Engine(Path("absent.onnx"))
    with pytest.warns(UserWarning, match="partition,row,column"):
        assert {verdict.path for verdict in automap_gate.reconstruct(ball(20, 32, 36))[1]} == {"ifft"}
    (lost,) = automap_gate.reconstruct(np.full((16, 16), np.nan, complex))[1]
    assert lost.path == "none" and "row 0" in str(lost.error)


@pytest.mark.parametrize("shape", [(20, 24), (6, 20, 24)])
def test_a_shuffled_grid_as_a_trajectory_gives_the_inverse_fft(shape: tuple[int, ...], tmp_path: Path) -> None:
    kspace, engine = ball(*shape), Engine(force="ifft")
    order = np.random.default_rng(2).permutation(kspace.size).reshape(-1, 12)
    places = np.stack(np.unravel_index(order, shape), -1) - np.array(shape) // 2
    np.save(tmp_path / "places.npy", places)
    for trajectory in (places, np.asfortranarray(places), tmp_path / "places.npy"):
        images, _ = engine.reconstruct(kspace.ravel()[order], trajectory=trajectory, matrix=shape)
        np.testing.assert_allclose(images, abs(transform(kspace)), atol=0.01)
    with pytest.raises(ValueError, match="`matrix`"):
        engine.reconstruct(kspace, trajectory=places)
    with pytest.raises(ValueError, match="12 samples"):
        engine.reconstruct(kspace.reshape(-1, 24), trajectory=places, matrix=shape)
    with pytest.raises(ValueError, match="k-space ends"):
        engine.reconstruct(kspace, trajectory=2 * places, matrix=shape)
    with pytest.raises(TypeError, match="real"):
        engine.reconstruct(kspace, trajectory=1j * places, matrix=shape)


def test_calibration_lines_unfold_a_scan_without_a_centre() -> None:
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    seen = (np.hypot(y, x) < 0.8) * 0.4 * np.exp((1 + 0.5j) * np.array([y, -y, x, -x]))
    whole = np.array([transform(coil, forward=True) for coil in seen])
    noise = np.random.default_rng(3).normal(0, 0.02, (*whole.shape, 2)).view(complex)[..., 0]
    kspace, engine = (whole + noise) * (np.arange(64) % 2 == 0)[:, None], Engine(threshold=9)
    assert engine.reconstruct(kspace, "coil,row,column")[1][0].path == "ifft"
    image, _ = engine.reconstruct(kspace, "coil,row,column", calibration=whole[:, 24:40])
    assert np.mean(abs(image - np.linalg.norm(seen, axis=0))) < 0.05
    with pytest.raises(ValueError, match="coils"):
        engine.reconstruct(kspace, "coil,row,column", calibration=whole[:3])


def test_other_threads_run_while_it_works() -> None:
    """With no switching of its own, the interpreter runs this thread only when the worker lets go of its lock."""
    kspace, engine, results = ball(64, 96, 96).astype(np.complex64, order="C"), Engine(), []
    worker = threading.Thread(target=lambda: results.append(engine.reconstruct(kspace, "partition,row,column")))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker.start()
        assert not results
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(results) == 1
