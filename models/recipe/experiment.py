"""Networks, scans and baselines for Bhutto et al.'s experiment; `cargo xtask evaluate --paper` scores them.

As in the paper, the images are magnitudes with no phase, and the networks start from random weights.
"""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from . import scans, training
from .acquisition import Scan, to_image, to_kspace
from .anatomy import ANATOMY, mirror, turn
from .automap import Automap

log = logging.getLogger(__name__)
SHAPE = (32, 32)
# Each sample of k-space is multiplied by one plus this much Gaussian noise.
NOISE = 0.01
BATCH = 16
# Each training slice is taken this often, at another angle, zoom and position. Without that the dense layers learn
# only the pixels that upright heads cover, and give noise for anything else.
TURNS = 3
DENSE_RATE = 3e-4
CONVOLUTION_RATE = 1e-3
# The baselines have networks of their own, with narrower convolutions and half the steps. The four of them then
# take less time than the network under test.
BASELINE_CHANNELS = 16
# One member of the ensemble is trained with dropout and serves both baselines, which saves training a fifth.
DROPOUT_OF_MEMBERS = (0.0, 0.0, 0.0, 0.1)
DROPOUT_PASSES = 50
SLICES_A_SUBJECT = 12


def run(
    rng: Generator,
    stacks: Sequence[np.ndarray],
    heads: Sequence[np.ndarray],
    limbs: Sequence[np.ndarray],
    steps: int,
    output: Path,
) -> None:
    """Train on `stacks`, and write the network under test, its scans, and their baseline scores."""
    output.mkdir()
    slices = [image.astype(np.float32) for stack in stacks for image in stack if image.any()]
    images = np.array([_shrink(turn(rng, image).clip(min=0)) for image in slices * TURNS])
    network = _train(rng, Automap(SHAPE), images, steps)
    # What follows has its own random numbers, so that the test scans do not change with the number of steps.
    ensemble_rng, rng = rng.spawn(2)
    torch.manual_seed(int(ensemble_rng.integers(2**32)))
    ensemble = [
        _train(ensemble_rng, Automap(SHAPE, BASELINE_CHANNELS, dropout), images, (steps + 1) // 2)
        for dropout in DROPOUT_OF_MEMBERS
    ]
    model = output / "automap.onnx"
    training.export(network, 2 * SHAPE[0] * SHAPE[1], model)
    training.write_samples([_acquire(rng, image) for image in rng.choice(images, training.SAMPLE_SLICES)], model)

    groups = {
        "heads": [_spread(stack) for stack in heads],
        "limbs": [_spread(stack) for stack in limbs],
        "filling-limbs": [[_crop_to_anatomy(image) for image in _spread(stack)] for stack in limbs],
    }
    for name, subjects in groups.items():
        acquired = [[_acquire(rng, _shrink(image)) for image in subject] for subject in subjects]
        scans.write(acquired, output / name)
        for index, subject in enumerate(acquired):
            np.save(output / name / f"{scans.subject_name(index)}.baselines.npy", _baselines(ensemble, subject))


def _spread(stack: np.ndarray) -> list[np.ndarray]:
    """Evenly spaced slices."""
    return [image for image in stack[:: max(len(stack) // SLICES_A_SUBJECT, 1)] if image.any()]


def _crop_to_anatomy(image: np.ndarray) -> np.ndarray:
    """With no margin of air, as a knee fills the paper's images."""
    rows, columns = np.nonzero(image > ANATOMY * np.percentile(image, 99))
    return image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def _shrink(image: np.ndarray) -> np.ndarray:
    """At the networks' matrix, with a peak of 1."""
    small = functional.adaptive_avg_pool2d(torch.tensor(image[None], dtype=torch.float32), SHAPE)[0].numpy()
    return small / small.max()


def _acquire(rng: Generator, truth: np.ndarray) -> Scan:
    """Of one image or of a batch."""
    return Scan(to_image(to_kspace(truth) * rng.normal(1, NOISE, truth.shape)), truth, NOISE)


def _input(images: np.ndarray) -> Tensor:
    return training.planar(to_kspace(images)).flatten(1)


def _train(rng: Generator, network: Automap, images: np.ndarray, steps: int) -> Automap:
    """Adam on the squared error, with rates that fall to zero over the last third."""
    groups = [(network.dense_parameters(), DENSE_RATE), (network.convolution_parameters(), CONVOLUTION_RATE)]
    optimizer = torch.optim.Adam([{"params": group, "lr": rate} for group, rate in groups], fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 3 * (1 - step / steps)))
    for step in range(1, steps + 1):
        batch = _acquire(rng, np.array([mirror(rng, image) for image in rng.choice(images, BATCH)]))
        loss = functional.mse_loss(network(_input(batch.noisy))[:, 0], torch.from_numpy(batch.truth))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            log.info("step %d of %d: loss %.5f, %.0f s of CPU", step, steps, loss.item(), time.process_time())
    return network.eval()


@torch.no_grad()
def _baselines(networks: Sequence[Automap], slices: Sequence[Scan]) -> np.ndarray:
    """A row a slice: the mean variance of its pixels over the ensemble, and over the dropout passes."""
    noisy = np.array([scan.noisy for scan in slices])
    kspace = _input(noisy / abs(noisy).max((1, 2), keepdims=True))
    ensemble = torch.cat([network(kspace) for network in networks], 1)
    # Only the last layer follows the dropout, so each pass is one more output channel of that layer.
    network = networks[-1]
    kept = functional.dropout(torch.ones(BASELINE_CHANNELS, DROPOUT_PASSES, 1, 1), network.dropout.p)
    features = network.features(network.transform(kspace))
    passes = functional.conv_transpose2d(features, network.last.weight * kept, padding=3)
    return torch.stack([each.var(1).mean((1, 2)) for each in (ensemble, passes)], 1).numpy()
