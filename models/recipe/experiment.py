"""Networks, scans and baselines for Bhutto et al.'s experiment; `cargo xtask evaluate` scores them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from . import dense, fixed_size, scans
from .acquisition import Scan
from .training import Subjects

SHAPE = (64, 64)
NOISE = (0.03, 0.05, 0.1)
ENSEMBLE = 4
DROPOUT = 0.1
DROPOUT_PASSES = 50


def run(
    rng: Generator, subjects: Subjects, groups: dict[str, list[np.ndarray]], warm_steps: int, steps: int, output: Path
) -> None:
    """Simulate each group, train five networks from separate starts, and export the first."""
    simulated = {}
    for name, stacks in groups.items():
        simulated[name] = [
            scans.simulate(rng, stack, SHAPE, NOISE, 3 if name == "calibration" else 9) for stack in stacks
        ]
        scans.write(simulated[name], output / name)
    pool = dense.draw_pool(rng, subjects, SHAPE, dense.POOL)
    networks = []
    for dropout in [0.0] * ENSEMBLE + [DROPOUT]:
        networks.append(dense.Automap(SHAPE, dropout))
        dense.fit(rng, networks[-1], pool, warm_steps, steps)
        dense.report(rng, networks[-1], subjects)
        if len(networks) == 1:
            dense.export(rng, networks[0], subjects, output / "dense64.onnx")
    for name in ("brain", "limb"):
        for index, slices in enumerate(simulated[name]):
            table = _baselines(networks[:ENSEMBLE], networks[ENSEMBLE], slices)
            np.save(output / name / f"{scans.subject_name(index)}.baselines.npy", table)


def _baselines(ensemble: Sequence[dense.Automap], with_dropout: dense.Automap, slices: list[Scan]) -> np.ndarray:
    """A row a slice: noise level, ensemble variance and dropout variance.

    Like the engine's variance score, each is a mean over the complex image's two parts, in its units squared.
    """
    scaled = fixed_size.by_peak(slices)
    factors = with_dropout.dropout_factors(DROPOUT_PASSES)
    outputs = (
        np.concatenate([dense.run_twice(network, scaled) for network in ensemble], 1),
        dense.run_twice(partial(with_dropout.dropout_passes, factors=factors), scaled),
    )
    peaks = np.array([abs(scan.noisy).max() for scan in slices])
    variances = [each.var(1, ddof=1).mean((1, 2)) / 2 * peaks**2 for each in outputs]
    return np.column_stack([[scan.noise_sd for scan in slices], *variances]).astype(np.float32)
