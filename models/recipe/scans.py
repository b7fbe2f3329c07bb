"""Simulated scans with their truth, one file a subject, for calibration and evaluation."""

import json
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.io import savemat

from .acquisition import Scan, Shape, acquire_ideal, acquire_realistic, to_kspace
from .anatomy import cut, cut_planes, turn
from .encodings import encode


def simulate(
    rng: Generator, stack: np.ndarray, shape: Shape, noise: Sequence[float], slices: int, *, varied: bool = False
) -> list[Scan]:
    """Slices of one subject, which take the noise levels in turn."""
    levels = islice(cycle(noise), slices)
    return [_acquire(rng, cut(rng, stack, varied=varied), shape, level, varied=varied) for level in levels]


def simulate_3d(
    rng: Generator, stack: np.ndarray, shape: Shape, noise_sd: float, planes: int, thickness: int, *, varied: bool
) -> Scan:
    """One 3D scan of one subject."""
    return _acquire(rng, cut_planes(rng, stack, planes, thickness, varied=varied), shape, noise_sd, varied=varied)


def _acquire(rng: Generator, image: np.ndarray, shape: Shape, noise_sd: float, *, varied: bool) -> Scan:
    if varied and rng.random() < 0.5:
        return acquire_realistic(rng, turn(rng, image), shape, noise_sd)
    return acquire_ideal(rng, image, shape, noise_sd)


def subject_name(index: int) -> str:
    """What a subject's file names start with."""
    return f"subject-{index:03}"


def write_encoded(
    rng: Generator, subjects: Sequence[list[Scan] | Scan], folder: Path, coils: Sequence[int], *, off_grid: bool
) -> None:
    """As `write`, through coils and along trajectories."""
    folder.mkdir(parents=True)
    for index, (subject, count) in enumerate(
        zip(subjects, rng.permutation(np.resize(coils, len(subjects))), strict=True)
    ):
        each = [subject] if isinstance(subject, Scan) else subject
        images = np.array([scan.truth.reshape(-1, *scan.truth.shape[-2:]) for scan in each])
        encoded = encode(rng, images, [scan.noise_sd for scan in each], int(count), off_grid=off_grid)
        name = subject_name(index)
        np.save(folder / f"{name}.npy", encoded.samples)
        np.save(folder / f"{name}.truth.npy", encoded.truth.astype(np.float32))
        if encoded.trajectory is not None:
            np.save(folder / f"{name}.trajectory.npy", encoded.trajectory.astype(np.float32))


def write(subjects: Sequence[list[Scan] | Scan], folder: Path, *, as_marge: bool = False) -> None:
    """Each subject's k-space and true magnitude. A subject is a list of slices, or one 3D scan.

    `noise.json` has a list of noise levels for the first kind, and one number for the second. A MaRGE file
    says by itself that it holds a 3D scan, so `calibrate` can take it beside slices.
    """
    folder.mkdir(parents=True)
    noise: dict[str, list[float] | float] = {}
    for index, subject in enumerate(subjects):
        name = subject_name(index)
        if isinstance(subject, Scan):
            kspace, truth, noise[name] = to_kspace(subject.noisy, (0, 1, 2)), subject.truth, subject.noise_sd
        else:
            kspace, truth = to_kspace(np.array([s.noisy for s in subject])), np.array([s.truth for s in subject])
            noise[name] = [scan.noise_sd for scan in subject]
        if as_marge:
            savemat(folder / f"{name}.mat", {"kSpace3D": kspace.astype(np.complex64)})
        else:
            np.save(folder / f"{name}.npy", kspace.astype(np.complex64))
        np.save(folder / f"{name}.truth.npy", abs(truth).astype(np.float32))
    (folder / "noise.json").write_text(json.dumps(noise) + "\n")
