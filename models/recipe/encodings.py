"""Scans through several coils and along trajectories, for the thresholds of those kinds."""

from dataclasses import dataclass

import finufft
import numpy as np
from numpy.random import Generator

from .acquisition import to_kspace

GOLDEN_ANGLE = np.pi * (np.sqrt(5) - 1) / 2


@dataclass
class Encoded:
    """Samples by slice, partition (only on the grid), coil, row and column, and their true magnitude."""

    samples: np.ndarray
    truth: np.ndarray
    trajectory: np.ndarray | None


def encode(rng: Generator, images: np.ndarray, noise: list[float], coils: int, *, off_grid: bool) -> Encoded:
    """`images` go by slice, plane, row and column. Each scan takes as long as a whole Cartesian one with its noise."""
    shape = images.shape[1:]
    seen = images[:, None] * sensitivities(rng, coils, shape)
    trajectory = draw_trajectory(rng, shape) if off_grid else None
    if trajectory is None:
        samples = to_kspace(seen, (2, 3, 4)).swapaxes(1, 2)
    else:
        samples = np.array([sample(each, trajectory) for each in seen])[:, None]
    white = rng.standard_normal((*samples.shape, 2)).view(complex)[..., 0]
    shared = np.einsum("ij,spjrc->spirc", _noise_mixing(rng, coils), white)
    levels = np.reshape(noise, (-1, 1, 1, 1, 1)) * np.sqrt(samples[0, :, 0].size / np.prod(shape))
    noisy = (samples + levels * shared).astype(np.complex64)
    return Encoded(noisy[:, 0] if off_grid else noisy, np.linalg.norm(seen, axis=1), trajectory)


def sample(images: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """The centred unitary transform of volumes, at places shaped (readout, sample, axis)."""
    sides = images.shape[-trajectory.shape[-1] :]
    angles = [2 * np.pi * trajectory[..., axis].ravel().astype(float) / side for axis, side in enumerate(sides)]
    volumes = images.reshape(-1, *sides).astype(complex)
    plan = finufft.Plan(2, sides, len(volumes), eps=1e-5, isign=-1, nthreads=1)
    plan.setpts(*angles)
    samples = plan.execute(volumes)
    return samples.reshape(-1, *trajectory.shape[:2]) / np.sqrt(np.prod(sides))


def sensitivities(rng: Generator, coils: int, shape: tuple[int, ...]) -> np.ndarray:
    """A ring of loops, each a little out of place. Their root sum of squares is 1 in the middle, and rises outwards."""
    if coils == 1:
        return np.ones((1, *shape))
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, side) * (side > 1) for side in shape), indexing="ij")
    angles = 2 * np.pi * (np.arange(coils) + rng.random() + rng.uniform(-0.15, 0.15, coils)) / coils
    away = x + 1j * y - (rng.uniform(1.05, 1.3) * np.exp(1j * angles))[:, None, None, None]
    height = 0.5 * z - rng.uniform(-0.4, 0.4, (coils, 1, 1, 1)) * (shape[0] > 1)
    size = (1 + (abs(away) ** 2 + height**2) / rng.uniform(0.5, 0.9) ** 2) ** -1.5
    maps = size * np.exp(1j * (np.angle(away) + rng.uniform(0, 2 * np.pi, (coils, 1, 1, 1))))
    total = np.linalg.norm(maps, axis=0)
    # Much of the rise is taken out, as the bright rim would otherwise set the image's scale.
    return maps / total * (total / total[tuple(side // 2 for side in shape)]) ** rng.uniform(0, 0.5)


def draw_trajectory(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """From under a third of the samples that an image needs to all of them."""
    planes, side = shape[0], max(shape[1:])
    share, along = np.exp(rng.uniform(np.log(0.27), 0)), np.arange(2 * side) / side - 1
    if planes > 1 and rng.random() < 0.7:
        count = int(0.7 * share * np.pi * (shape[1] * shape[2] + planes * (shape[1] + shape[2])) / 3)
        heights, turns = 1 - 2 * (np.arange(count) + 0.5) / count, 2 * GOLDEN_ANGLE * np.arange(count)
        ring = np.sqrt(1 - heights**2)
        directions = np.stack([heights, ring * np.sin(turns), ring * np.cos(turns)], -1)
        return directions[:, None] * along[side:, None] * np.array(shape) / 2
    if rng.random() < 0.6:
        count = int(share * np.pi / 2 * side)
        places = np.exp(1j * np.arange(count) * rng.choice([np.pi / count, GOLDEN_ANGLE]))[:, None] * along
    else:
        # The turns lie a cell apart in the inner half, and may draw apart beyond it.
        arms = int(rng.choice([8, 16, 24]))
        radii, widening = np.linspace(0, 1, 3 * side * side // (2 * arms)) ** 0.65, 4 * (1 - share) + 1e-3
        outer = np.log1p(widening * np.maximum(radii - 0.5, 0)) / widening
        turns = side / 2 / arms * (np.minimum(radii, 0.5) + outer)
        places = radii * np.exp(2j * np.pi * (turns + np.arange(arms)[:, None] / arms))
    flat = np.stack([places.imag * shape[1] / 2, places.real * shape[2] / 2], -1)
    if planes == 1:
        return flat
    return np.concatenate([np.insert(flat, 0, plane - planes // 2, -1) for plane in range(planes)])


def _noise_mixing(rng: Generator, coils: int) -> np.ndarray:
    """Coils differ in their noise, and share a little of it."""
    mixing = np.diag(rng.uniform(0.85, 1.15, coils)) + rng.uniform(0, 0.1) * rng.standard_normal((coils, coils))
    return mixing / np.sqrt(np.sum(mixing**2) / coils)
