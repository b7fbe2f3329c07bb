"""Whole frames through real C, against the command: `pytest tests/peers`, after `cargo build --release`."""

import json
from typing import Any

import numpy as np
import pytest
import scans
from scans import ROOT, Array
from test_peers import HEAD, compile_c, recon, run

SCORES = ("lipschitz", "variance", "predicted_error", "error_ratio", "disagreement", "ood_score", "noisiness")
Verdicts = list[dict[str, Any]]


def volume() -> Array:
    """Frames are shaped (partition, channel, row, column)."""
    return np.load(ROOT / "src/command/demo/head-3d.npy")[:, None]


def two_coils_and_an_antenna() -> Array:
    """The coils see the head from either side, and all three channels hear one source of interference."""
    image = scans.transform(volume()[:, 0], (0, 1, 2))
    ramp = np.linspace(0.3, 1, image.shape[-1])
    coils = scans.transform(np.array([image * ramp, 1j * image * ramp[::-1], 0 * image]), (1, 2, 3), forward=True)
    interference, *own_noise = scans.noise(4, *image.shape)
    couplings = np.array([0.2, 0.2j, 1])[:, None, None, None]
    return (coils + couplings * interference + 0.04 * np.array(own_noise)).swapaxes(0, 1)


def shortened() -> Array:
    """Partial Fourier, which keeps three quarters of the rows."""
    return volume() * (np.arange(64) < 48)[:, None]


def through_c(trial: str, frame: Array, threads: int) -> tuple[Array, Verdicts]:
    frame.astype(np.complex64).tofile("kspace.raw")
    printed = run(compile_c("tests/peers/frames.c"), trial, *frame.shape, threads, "kspace.raw", "images.raw")
    images = np.fromfile("images.raw", np.float32).reshape(len(frame), *frame.shape[2:])
    return images, [json.loads(line) for line in printed.splitlines()]


def assert_is_as_recon(frame: Array, images: Array, verdicts: Verdicts) -> None:
    np.save("frame.npy", frame.astype(np.complex64))
    wanted, report = recon("frame.npy", "--axes", "partition,coil,row,column")
    np.testing.assert_array_equal(images, wanted.reshape(images.shape))
    for verdict, entry in zip(verdicts, report, strict=True):
        channels = entry["channels"]
        assert verdict == {
            **{name: entry[name] for name in ("path", "unfamiliar", "noise_sd", *SCORES)},
            "reason": entry["reason"] or "",
            "flags": verdict["flags"] if entry["flags"] else 0,
            "coils": len(channels["coils"]),
            "antennas": sum(1 << channel for channel in channels["antennas"]),
            "measured_share": pytest.approx(entry["measured_share"]),
            "antenna_gain_db": pytest.approx(channels["antenna_gain_db"]),
        }
        assert verdict["flags"].bit_count() == len(entry["flags"])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_3d_frame_on_three_channels_is_as_recon_and_never_allocates(threads: int) -> None:
    frame = two_coils_and_an_antenna()
    images, verdicts = through_c("endure", frame, threads)
    assert_is_as_recon(frame, images, verdicts)
    assert {(verdict["path"], verdict["coils"], verdict["antennas"]) for verdict in verdicts} == {("network", 2, 0b100)}


@pytest.mark.parametrize("threads", [1, 2])
def test_a_shortened_frame_is_as_recon_and_never_allocates(threads: int) -> None:
    frame = shortened()
    images, verdicts = through_c("endure", frame, threads)
    assert_is_as_recon(frame, images, verdicts)
    assert {(verdict["path"], verdict["measured_share"]) for verdict in verdicts} == {("network", 0.75)}


@pytest.mark.parametrize("is_slice", [True, False])
def test_a_child_of_fork_runs_and_closes_an_engine_with_threads(is_slice: bool) -> None:
    """The threads share the layers of a slice, and the planes of a volume."""
    frame = np.load(HEAD)[:1, None] if is_slice else volume()
    assert_is_as_recon(frame, *through_c("after_fork", frame, 2))


@pytest.mark.parametrize(("kind", "threads"), [("slice", 1), ("slice", 8), ("channels", 2), ("shortened", 1)])
def test_opening_with_too_little_memory_says_so_and_never_aborts(kind: str, threads: int) -> None:
    frame = {"slice": np.load(HEAD)[:1, None], "channels": two_coils_and_an_antenna(), "shortened": shortened()}[kind]
    assert_is_as_recon(frame, *through_c("under_caps", frame, threads))


def test_the_example_gives_the_paths_of_recon_on_a_3d_scan() -> None:
    scan = ROOT / "src/command/demo/head-3d.npy"
    printed = run(compile_c("examples/firmware.c"), "--3d", scan)
    wanted = [entry["path"] for entry in recon(scan, "--axes", "partition,row,column")[1]]
    assert [line.split(":")[0] for line in printed.splitlines()[1:]] == wanted
