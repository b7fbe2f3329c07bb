"""Turns a magnitude slice, or a stack of adjacent planes, into noisy low-field k-space, and keeps its truth."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import fft

from .anatomy import ANATOMY

AXES = (-2, -1)
Shape = tuple[int, int]


@dataclass
class Scan:
    """A complex image with and without noise; the truth's 99th percentile is 1."""

    noisy: np.ndarray
    truth: np.ndarray
    noise_sd: float


def to_kspace(image: np.ndarray, axes: tuple[int, ...] = AXES) -> np.ndarray:
    """The centred unitary FFT."""
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def to_image(kspace: np.ndarray) -> np.ndarray:
    """The centred unitary inverse FFT."""
    return fft.fftshift(fft.ifft2(fft.ifftshift(kspace, AXES), norm="ortho"), AXES)


def draw_noise_sd(rng: Generator) -> float:
    """Mostly what low-field scanners give, sometimes much less or more."""
    low, high = (0.03, 0.125) if rng.random() < 0.8 else (0.01, 0.3)
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def acquire_ideal(rng: Generator, image: np.ndarray, shape: Shape, noise_sd: float) -> Scan:
    """Smooth phase and even white noise."""
    ramp = 2 if rng.random() < 0.8 else 10
    truth = _normalize(to_image(_resize(to_kspace(image * _phase(rng, image.shape, ramp)), shape)))
    return Scan(truth + noise_sd * _white_noise(rng, truth.shape), truth, noise_sd)


def acquire_realistic(rng: Generator, image: np.ndarray, shape: Shape, noise_sd: float) -> Scan:
    """As a portable scanner delivers it: shaded, blurred and windowed, with uneven noise."""
    shading = np.exp(_smooth_field(rng, image.shape, 0.3, 0.4))
    kspace = _resize(to_kspace(image * shading * _phase(rng, image.shape, 14)), shape)
    blur = np.outer(*(np.exp(-rng.uniform(0, 1.2) * _ruler(side) ** 2) for side in shape))
    window = np.outer(*(_window(rng, side) for side in shape))
    truth = _normalize(to_image(kspace * blur * window))
    noise = to_image(_white_noise(rng, truth.shape) * window) * np.exp(_smooth_field(rng, shape, 0.1, 0.2))
    noise *= noise_sd / np.sqrt(np.mean(abs(noise[abs(truth) > ANATOMY]) ** 2) / 2)
    return Scan(truth + noise, truth, noise_sd)


def _ruler(side: int) -> np.ndarray:
    return np.linspace(-1, 1, side, dtype=np.float32)


def _white_noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal((*shape, 2), dtype=np.float32).view(np.complex64)[..., 0]


def _normalize(image: np.ndarray) -> np.ndarray:
    magnitude = abs(image)
    # A sliver of anatomy leaves only ringing at the 99th percentile.
    return image / max(float(np.percentile(magnitude, 99)), 0.1 * float(magnitude.max()))


def _smooth_field(rng: Generator, shape: tuple[int, ...], slope: float, bend: float) -> np.ndarray:
    y, x = _ruler(shape[-2])[:, None], _ruler(shape[-1])
    a, b, c, d, e = rng.uniform(-1, 1, 5).tolist()
    field = slope * (a * x + b * y) + bend * (c * x * x + d * y * y + e * x * y)
    if len(shape) == 2:
        return field
    # A slab is about half as thick as it is wide.
    z = 0.5 * _ruler(shape[0])[:, None, None]
    a, b, c = rng.uniform(-1, 1, 3).tolist()
    return field + z * (slope * a + bend * (b * x + c * y))


def _phase(rng: Generator, shape: tuple[int, ...], ramp: float) -> np.ndarray:
    strength = rng.uniform(0.3, 1)
    angle = _smooth_field(rng, shape, ramp * strength, (1 + ramp / 3) * strength)
    angle += rng.uniform(-np.pi, np.pi)
    return np.cos(angle) + 1j * np.sin(angle)


def _resize(kspace: np.ndarray, shape: Shape) -> np.ndarray:
    """Crop or zero-fill around the centre sample."""
    spare = max(shape)
    top, left = (spare + old // 2 - new // 2 for old, new in zip(kspace.shape[-2:], shape, strict=True))
    padded = np.pad(kspace, [(0, 0)] * (kspace.ndim - 2) + [(spare, spare)] * 2)
    return padded[..., top : top + shape[0], left : left + shape[1]]


def _window(rng: Generator, side: int) -> np.ndarray:
    """What filters and echo weighting do to one axis of k-space, signal and noise alike."""
    ruler = _ruler(side)
    window = np.ones_like(ruler)
    if rng.random() < 0.6:
        window *= np.exp(-rng.uniform(0, 1.4) * (ruler - rng.uniform(-0.35, 0.35)) ** 2)
    if rng.random() < 0.15:
        window[ruler > rng.uniform(0.05, 0.4)] *= rng.uniform(0.45, 1)
    if rng.random() < 0.2:
        window[: rng.integers(side // 10 + 1)] = 0
    return window[::-1] if rng.random() < 0.5 else window
