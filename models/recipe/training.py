"""What the models' training has in common: the subjects, the loop, the loss and the export."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn

from .acquisition import Scan, to_kspace
from .anatomy import ANATOMY, load_subjects
from .optimizer import Soap

log = logging.getLogger(__name__)
HELD_OUT_SHARE = 0.06
# Air counts for little, or a network would gain most by blacking it out.
AIR_WEIGHT = 0.08
# The complex error is a small part of the loss, since users are given the magnitude.
COMPLEX_WEIGHT = 0.06
REPORTS = 20
SAMPLE_SLICES = 48
OPSET = 17


class Subjects:
    """The scans of a folder, with the last few of each file held out for validation."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self.training: list[np.ndarray] = []
        self.held_out: list[np.ndarray] = []
        for stacks in load_subjects(folder, pattern):
            kept = len(stacks) - round(HELD_OUT_SHARE * len(stacks))
            self.training += stacks[:kept]
            self.held_out += stacks[kept:]
        if not self.held_out:
            raise ValueError(f"{folder}: too few scans to hold one out; a file needs at least 9")


def pick(rng: Generator, stacks: Sequence[np.ndarray]) -> np.ndarray:
    """One stack, at random."""
    return stacks[int(rng.integers(len(stacks)))]


def planar(images: np.ndarray | Sequence[np.ndarray]) -> Tensor:
    """Complex (..., rows, columns) as real (..., 2, rows, columns)."""
    values = np.asarray(images)
    return torch.from_numpy(np.stack([values.real, values.imag], -3).astype(np.float32))


def magnitude(images: Tensor) -> Tensor:
    """Of planar images; the small constant keeps the gradient finite in empty air."""
    return (images.square().sum(1) + 1e-8).sqrt()


def squared_error(images: Tensor, truth: Tensor, complex_weight: float = COMPLEX_WEIGHT) -> Tensor:
    """For each pixel of planar images: mostly that of the magnitude."""
    return (magnitude(images) - magnitude(truth)).square() + complex_weight * (images - truth).square().sum(1)


def log_errors(squared_error: Tensor, anatomy: Tensor, floor: float) -> Tensor:
    """The logarithm of each image's error, so that a decibel counts alike at every noise level."""
    weights = torch.where(anatomy, 1, AIR_WEIGHT)
    return ((squared_error * weights).sum((1, 2)) / weights.sum((1, 2)) + floor).log()


def log_loss(squared_error: Tensor, truth: np.ndarray, floor: float) -> Tensor:
    """The mean of `log_errors`."""
    return log_errors(squared_error, torch.from_numpy(abs(truth) > ANATOMY), floor).mean()


def gain_db(images: np.ndarray, scans: Sequence[Scan]) -> float:
    """How much closer to the truth than the inverse FFT magnitudes are, inside the anatomy."""
    truth = abs(np.array([scan.truth for scan in scans]))
    plain, ours = (
        np.mean((abs(each) - truth) ** 2, (1, 2), where=truth > ANATOMY)
        for each in (np.array([scan.noisy for scan in scans]), images)
    )
    return float(np.mean(10 * np.log10(plain / ours)))


def fit(optimizers: Sequence[Soap], steps: int, next_loss: Callable[[], Tensor]) -> None:
    """Train, with a rate that falls to zero at the end."""
    losses = []
    for step in range(steps):
        loss = next_loss()
        torch.autograd.backward(loss)
        for optimizer in optimizers:
            optimizer.step(min((step + 1) / min(100, steps / 10), 1, (1 - step / steps) / 0.7))
        losses.append(loss.item())
        if (step + 1) * REPORTS // steps > step * REPORTS // steps:
            log.info("step %d of %d: loss %.4f, %.0f s of CPU", step + 1, steps, np.mean(losses), time.process_time())
            losses.clear()


def export(network: nn.Module, inputs: int, path: Path) -> None:
    """Write a network of one matrix as float ONNX with a symbolic batch."""
    example = torch.zeros(2, inputs)
    torch.onnx.export(
        network,
        (example,),
        path,
        input_names=["kspace"],
        output_names=["output"],
        dynamic_axes={"kspace": {0: "batch"}, "output": {0: "batch"}},
        opset_version=OPSET,
        dynamo=False,
    )
    model = onnx.load(path)
    # The exporter cannot always tell that only the batch varies.
    image = network(example)
    for dimension, size in zip(model.graph.output[0].type.tensor_type.shape.dim[1:], image.shape[1:], strict=True):
        dimension.dim_value = size
    onnx.save(model, path)


def write_samples(scans: Sequence[Scan], model: Path) -> None:
    """K-space beside the model, for `automap-gate import --quantize`."""
    images = np.array([scan.noisy for scan in scans])
    np.save(model.with_suffix(".samples.npy"), to_kspace(images).astype(np.complex64))
