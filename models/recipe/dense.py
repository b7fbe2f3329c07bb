"""The original AUTOMAP (Zhu et al. 2018), for the real part of the image.

Fed -i times the k-space, the same network gives the imaginary part.
"""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from . import fixed_size, training
from .acquisition import Scan, Shape, to_kspace
from .decomposed import fourier_matrix
from .optimizer import Soap
from .scans import simulate
from .training import Subjects, planar

log = logging.getLogger(__name__)
CHANNELS = 64
# The first layer starts as this multiple of the Fourier matrix, where tanh is nearly straight.
GAIN = 0.125
CROP = 32
PIXELS_PER_BATCH = 8192
POOL = 6000
CONVOLUTION_RATE = 1.5e-3
# A dense layer has so many weights that their random steps soon add up to noise in the image.
DENSE_RATE = 4e-7


class _UndoGain(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight / GAIN


class Automap(nn.Module):
    """Two dense tanh layers, two 5x5 ReLU convolutions and a 7x7 transposed one.

    It starts as the inverse FFT: the first two channels carry the image's two signs through.
    """

    def __init__(self, shape: Shape, dropout: float = 0) -> None:
        super().__init__()
        self.shape, self.dropout = shape, dropout
        pixels = shape[0] * shape[1]
        to_image, mix = nn.Linear(2 * pixels, pixels), nn.Linear(pixels, pixels)
        first, second = nn.Conv2d(1, CHANNELS, 5, padding=2), nn.Conv2d(CHANNELS, CHANNELS, 5, padding=2)
        self.last = nn.ConvTranspose2d(CHANNELS, 1, 7, padding=3)
        self.transform = nn.Sequential(to_image, nn.Tanh(), mix, nn.Tanh())
        self.features = nn.Sequential(first, nn.ReLU(), second, nn.ReLU())
        for name, bias in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(bias)
        fourier = torch.from_numpy(np.kron(*(fourier_matrix(side).astype(np.complex64) for side in shape)))
        signs = torch.tensor([1.0, -1.0])
        with torch.no_grad():
            to_image.weight.copy_(GAIN * torch.cat([fourier.real, -fourier.imag], 1))
            nn.init.eye_(mix.weight)
            first.weight -= first.weight.mean((2, 3), keepdim=True)
            first.weight[:2] = second.weight[:2] = self.last.weight[:] = 0
            first.weight[:2, 0, 2, 2] = self.last.weight[:2, 0, 3, 3] = signs
            second.weight[:2, :2, 2, 2] = torch.eye(2)
        parametrize.register_parametrization(first, "weight", _UndoGain())

    def forward(self, kspace: Tensor) -> Tensor:
        return self.refine(self.transform(kspace).reshape(-1, 1, *self.shape))

    def refine(self, image: Tensor) -> Tensor:
        """The convolutions alone. Dropout removes whole channels before the last."""
        features = self.features(image)
        if self.dropout and self.training:
            features = functional.dropout2d(features, self.dropout)
        return self.last(features)

    def dropout_passes(self, kspace: Tensor, kept: Tensor) -> Tensor:
        """One output channel for each column of the (channel, pass) mask `kept`."""
        features = self.features(self.transform(kspace).reshape(-1, 1, *self.shape))
        weight = self.last.weight * kept[:, :, None, None] / (1 - self.dropout)
        bias = self.last.get_parameter("bias")
        return functional.conv_transpose2d(features, weight, padding=3) + bias


@torch.no_grad()
def run_twice(network: Callable[[Tensor], Tensor], scans: Sequence[Scan]) -> np.ndarray:
    """The complex (slice, channel, rows, columns) output for scans that are scaled already."""
    kspace = to_kspace(np.array([scan.noisy for scan in scans]))
    real, imaginary = (network(planar(each).flatten(1)).numpy() for each in (kspace, -1j * kspace))
    return np.asarray(real + 1j * imaginary)


def draw_pool(rng: Generator, subjects: Subjects, shape: Shape, count: int) -> list[Scan]:
    """Scaled training scans; each use turns one to a new phase."""
    return fixed_size.by_peak([fixed_size.draw(rng, subjects.training, shape) for _ in range(count)])


def fit(rng: Generator, network: Automap, pool: list[Scan], warm_steps: int, steps: int) -> None:
    """Train the convolutions alone on crops, which is cheap, and then every layer end to end."""

    def batch(pixels: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = [pool[index] for index in rng.integers(len(pool), size=max(PIXELS_PER_BATCH // pixels, 4))]
        phases = np.exp(2j * np.pi * rng.random((len(chosen), 1, 1)))
        return phases * [scan.noisy for scan in chosen], phases * [scan.truth for scan in chosen]

    def loss(output: Tensor, truth: np.ndarray) -> Tensor:
        return training.log_loss(
            (output - planar(truth)[:, :1])[:, 0].square(), training.pixel_weights(truth), floor=5e-5
        )

    def warm_loss() -> Tensor:
        top, left = (rng.integers(max(side - CROP, 0) + 1) for side in network.shape)
        noisy, truth = (each[:, top : top + CROP, left : left + CROP] for each in batch(CROP * CROP))
        return loss(network.refine((GAIN * planar(noisy)[:, :1]).tanh().tanh()), truth)

    def whole_loss() -> Tensor:
        noisy, truth = batch(pool[0].noisy.size)
        return loss(network(planar(to_kspace(noisy)).flatten(1)), truth)

    convolutions = nn.ModuleList([network.features, network.last])
    nn.utils.convert_conv2d_weight_memory_format(network.features[2], torch.channels_last)
    optimizers = [Soap(weights, CONVOLUTION_RATE) for weights in convolutions.parameters()]
    training.fit(optimizers, warm_steps, warm_loss)
    for optimizer in optimizers:
        optimizer.rate /= 5
    optimizers += [Soap(weights, DENSE_RATE) for weights in network.transform.parameters()]
    training.fit(optimizers, steps, whole_loss)
    network.eval()


def report(rng: Generator, network: Automap, subjects: Subjects) -> None:
    """Log the gain over the inverse FFT on held-out subjects."""
    for noise_sd in (0.02, 0.05, 0.1):
        scans = fixed_size.by_peak(
            [s for stack in subjects.held_out for s in simulate(rng, stack, network.shape, [noise_sd], 8)]
        )
        log.info(
            "held out, noise %.2f: %+.2f dB",
            noise_sd,
            training.gain_db(run_twice(network, scans)[:, 0], scans),
        )


def export(rng: Generator, network: Automap, subjects: Subjects, output: Path) -> None:
    """Write the network and its quantization samples."""
    parametrize.remove_parametrizations(network.features[0], "weight")
    training.export(network, 2 * network.shape[0] * network.shape[1], output)
    training.write_samples(
        lambda shape: fixed_size.draw(rng, subjects.training, shape), network.shape, output
    )


def train(
    rng: Generator, subjects: Subjects, shape: Shape, warm_steps: int, steps: int, output: Path
) -> None:
    """Train one network and write it."""
    network = Automap(shape)
    fit(rng, network, draw_pool(rng, subjects, shape, POOL), warm_steps, steps)
    report(rng, network, subjects)
    export(rng, network, subjects, output)
