"""A small decomposed AUTOMAP for twofold undersampling, whose transform is learned too."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from . import fixed_size, training
from .acquisition import Scan, Shape, to_image, to_kspace
from .decomposed import AxisTransforms
from .optimizer import Soap
from .training import Subjects, magnitude, planar

log = logging.getLogger(__name__)
CHANNELS = 32
BATCH = 12


class Masked(nn.Module):
    """From the sampled points, in row order, to a planar image."""

    def __init__(self, shape: Shape, lines: np.ndarray) -> None:
        super().__init__()
        self.transform = AxisTransforms(shape, lines)
        self.convolutions = nn.Sequential()
        for inputs in (2, CHANNELS, CHANNELS):
            self.convolutions.extend([nn.Conv2d(inputs, CHANNELS, 3, padding=1), nn.ReLU()])
        self.convolutions.append(nn.Conv2d(CHANNELS, 2, 3, padding=1))

    def forward(self, kspace: Tensor) -> Tensor:
        image = self.transform(kspace)
        return image - self.convolutions(image)


def sampled_lines(rows: int) -> np.ndarray:
    """Half of the rows: the central quarter, and every second one outwards from there."""
    offsets = abs(np.arange(rows) - rows // 2)
    skipped = (offsets > rows // 8) & ((offsets - rows // 8) % 2 == 1)
    return np.sort(np.argsort(offsets + rows * skipped, kind="stable")[: rows // 2])


def train(rng: Generator, subjects: Subjects, shape: Shape, steps: int, output: Path) -> None:
    """Train end to end, and write the model and its mask."""
    lines, mask = sampled_lines(shape[0]), np.zeros(shape, bool)
    mask[lines] = True
    network = Masked(shape, lines)

    def zero_filled(stacks: Sequence[np.ndarray]) -> Scan:
        scan = fixed_size.draw(rng, stacks, shape)
        return Scan(to_image(to_kspace(scan.noisy) * mask), scan.truth, scan.noise_sd)

    def run(scans: list[Scan]) -> Tensor:
        return network(planar(to_kspace(np.array([s.noisy for s in scans]))[:, lines]).flatten(1))

    pool = fixed_size.by_peak([zero_filled(subjects.training) for _ in range(2 * steps)])

    def next_loss() -> Tensor:
        scans = [pool[index] for index in rng.integers(len(pool), size=BATCH)]
        truth = np.array([scan.truth for scan in scans])
        return training.log_loss((run(scans) - planar(truth)).square().sum(1), truth, floor=1e-3)

    optimizers = [Soap(weights, 3e-3) for weights in network.convolutions.parameters()]
    optimizers += [Soap(weights, 3e-4) for weights in network.transform.parameters()]
    training.fit(optimizers, steps, next_loss)
    held_out = fixed_size.by_peak([zero_filled(subjects.held_out) for _ in range(200)])
    log.info(
        "held out: %+.2f dB over zero filling", training.gain_db(magnitude(run(held_out)).detach().numpy(), held_out)
    )
    training.export(network, 2 * int(mask.sum()), output)
    training.write_samples([zero_filled(subjects.training) for _ in range(training.SAMPLE_SLICES)], output)
    np.save(output.with_suffix(".mask.npy"), mask)
