"""Training data for the models that fit one matrix and take k-space divided by the image's peak."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from .acquisition import Scan, Shape, acquire_ideal, draw_noise_sd
from .anatomy import cut, turn
from .training import pick


def draw(rng: Generator, stacks: Sequence[np.ndarray], shape: Shape) -> Scan:
    """A whole head with smooth phase and white noise."""
    image = cut(rng, pick(rng, stacks), varied=rng.random() < 0.5)
    return acquire_ideal(rng, turn(rng, image) if rng.random() < 0.3 else image, shape, draw_noise_sd(rng))


def by_peak(scans: Sequence[Scan]) -> list[Scan]:
    """The scans in the units that `automap-gate import --scale peak` gives a network."""
    peaks = [float(abs(scan.noisy).max()) for scan in scans]
    return [Scan(s.noisy / peak, s.truth / peak, s.noise_sd / peak) for s, peak in zip(scans, peaks, strict=True)]
