"""Simulated scans with their truth, one file a subject, for calibration and evaluation."""

import json
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from numpy.random import Generator

from .acquisition import Scan, Shape, acquire_ideal, acquire_realistic, to_kspace
from .anatomy import cut, turn


def simulate(
    rng: Generator, stack: np.ndarray, shape: Shape, noise: Sequence[float], slices: int, *, varied: bool = False
) -> list[Scan]:
    """Slices of one subject, which take the noise levels in turn."""
    scans = []
    for noise_sd in islice(cycle(noise), slices):
        image = cut(rng, stack, varied=varied)
        if varied and rng.random() < 0.5:
            scans.append(acquire_realistic(rng, turn(rng, image), shape, noise_sd))
        else:
            scans.append(acquire_ideal(rng, image, shape, noise_sd))
    return scans


def subject_name(index: int) -> str:
    """What a subject's file names start with."""
    return f"subject-{index:03}"


def write(subjects: Sequence[list[Scan]], folder: Path) -> None:
    """Each subject's k-space and true magnitude, and `noise.json` with each slice's noise level."""
    folder.mkdir(parents=True)
    noise = {}
    for index, scans in enumerate(subjects):
        name = subject_name(index)
        np.save(folder / f"{name}.npy", to_kspace(np.array([scan.noisy for scan in scans])).astype(np.complex64))
        np.save(folder / f"{name}.truth.npy", np.array([abs(scan.truth) for scan in scans], np.float32))
        noise[name] = [scan.noise_sd for scan in scans]
    (folder / "noise.json").write_text(json.dumps(noise) + "\n")
