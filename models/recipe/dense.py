"""Trains the original AUTOMAP from the inverse FFT, for the real part of a complex image.

Fed -i times the k-space, the same network gives the imaginary part.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.utils import parametrize

from . import fixed_size, training
from .acquisition import Scan, Shape, to_kspace
from .automap import CHANNELS, Automap
from .decomposed import fourier_matrix
from .optimizer import Soap
from .scans import simulate
from .training import Subjects, planar

log = logging.getLogger(__name__)
# The first layer starts as this multiple of the Fourier matrix, where tanh is nearly straight.
GAIN = 0.125
CROP = 32
BATCH = 4
POOL = 4000
CONVOLUTION_RATE = 6e-3
# A dense layer has so many weights that their random steps soon add up to noise in the image.
DENSE_RATE = 4e-7


class _Around(nn.Module):
    """A parameter as its start plus `reach` times what is trained, which gives each part its own rate."""

    def __init__(self, start: Tensor, reach: Tensor) -> None:
        super().__init__()
        self.start, self.reach = start.detach().clone(), reach

    def forward(self, free: Tensor) -> Tensor:
        return self.start + self.reach * free

    def right_inverse(self, value: Tensor) -> Tensor:
        return (value - self.start) / self.reach


def _start_as_inverse_fft(network: Automap) -> None:
    """The first two channels of the convolutions carry the image's two signs through."""
    first, second, last = network.first, network.second, network.last
    fourier = torch.from_numpy(np.kron(*(fourier_matrix(side).astype(np.complex64) for side in network.shape)))
    signs = torch.tensor([1.0, -1.0])
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
        network.to_image.weight.copy_(GAIN * torch.cat([fourier.real, -fourier.imag], 1))
        nn.init.eye_(network.mix.weight)
        first.weight.sub_(first.weight.mean((2, 3), keepdim=True)).mul_(0.5)
        second.weight.mul_(1.5)[:, :2] = 0
        first.weight[:2] = second.weight[:2] = last.weight[:] = 0
        first.weight[:2, 0, 2, 2] = last.weight[:2, 0, 3, 3] = signs
        second.weight[:2, :2, 2, 2] = torch.eye(2)
        first.weight /= GAIN
    # The image is much larger than its noise, so whatever touches its two channels moves slowly.
    slow = torch.where(torch.arange(CHANNELS) < 2, 0.03, 1)
    for layer, weight_reach, bias_reach in [
        (first, 0.5 / GAIN * slow[:, None, None, None], 0.2 * slow),
        (second, 0.7 * torch.outer(slow, slow)[:, :, None, None], 0.2 * slow),
        (last, 0.2 * slow[:, None, None, None], torch.tensor(0.02)),
    ]:
        for name, reach in (("weight", weight_reach), ("bias", bias_reach)):
            parametrize.register_parametrization(layer, name, _Around(layer.get_parameter(name), reach))


@torch.no_grad()
def _run_twice(network: Automap, scans: Sequence[Scan]) -> np.ndarray:
    """The complex images of scans that are scaled already."""
    parts = network(_both_parts(np.array([scan.noisy for scan in scans])))[:, 0].numpy()
    return parts[::2] + 1j * parts[1::2]


def _both_parts(images: np.ndarray) -> Tensor:
    """Two inputs an image: for its real part, then for its imaginary part."""
    kspace = to_kspace(images)
    return planar(np.stack([kspace, -1j * kspace], 1)).reshape(2 * len(images), -1)


def _fit(rng: Generator, network: Automap, pool: list[Scan], warm_steps: int, steps: int) -> None:
    """Train the convolutions alone on crops, which is cheap, and then every layer end to end."""

    def batch(size: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = [pool[index] for index in rng.integers(len(pool), size=size)]
        phases = np.exp(2j * np.pi * rng.random((size, 1, 1)))
        return phases * [scan.noisy for scan in chosen], phases * [scan.truth for scan in chosen]

    def loss(parts: Tensor, truth: np.ndarray) -> Tensor:
        error = training.squared_error(parts.reshape(len(truth), 2, *truth.shape[1:]), planar(truth))
        return training.log_loss(error, truth, floor=5e-5)

    def warm_loss() -> Tensor:
        top, left = (rng.integers(max(side - CROP, 0) + 1) for side in network.shape)
        noisy, truth = (each[:, top : top + CROP, left : left + CROP] for each in batch(BATCH))
        parts = planar(noisy).flatten(0, 1)[:, None]
        return loss(network.refine((GAIN * parts).tanh().tanh()), truth)

    def whole_loss() -> Tensor:
        noisy, truth = batch(BATCH)
        return loss(network(_both_parts(noisy)), truth)

    optimizers = [Soap(weights, CONVOLUTION_RATE) for weights in network.convolution_parameters()]
    training.fit(optimizers, warm_steps, warm_loss)
    for optimizer in optimizers:
        optimizer.rate /= 5
    optimizers += [Soap(weights, DENSE_RATE) for weights in network.dense_parameters()]
    training.fit(optimizers, steps, whole_loss)
    network.eval()


def _report(rng: Generator, network: Automap, subjects: Subjects) -> None:
    """Log the gain over the inverse FFT on held-out subjects."""
    for noise_sd in (0.02, 0.05, 0.1):
        scans = fixed_size.by_peak(
            [s for stack in subjects.held_out for s in simulate(rng, stack, network.shape, [noise_sd], 8)]
        )
        log.info("held out, noise %.2f: %+.2f dB", noise_sd, training.gain_db(_run_twice(network, scans), scans))


def train(rng: Generator, subjects: Subjects, shape: Shape, warm_steps: int, steps: int, output: Path) -> None:
    """Train one network, and write it with its samples for quantizing."""

    def draw(count: int) -> list[Scan]:
        return [fixed_size.draw(rng, subjects.training, shape) for _ in range(count)]

    network = Automap(shape)
    _start_as_inverse_fft(network)
    _fit(rng, network, fixed_size.by_peak(draw(POOL)), warm_steps, steps)
    _report(rng, network, subjects)
    for layer in (network.first, network.second, network.last):
        for name in ("weight", "bias"):
            parametrize.remove_parametrizations(layer, name)
    training.export(network, 2 * shape[0] * shape[1], output)
    training.write_samples(draw(training.SAMPLE_SLICES), output)
