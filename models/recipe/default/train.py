"""Trains a default network, on a GPU if there is one."""

import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from . import losses, volumes
from .dice import Dice
from .muon import Muon
from .networks import Denoiser, Filler, stages_of

log = logging.getLogger(__name__)
WARM_UP_STEPS = 200
# The rate falls to zero over this share of the steps, and the weights are rounded to int8 during this share.
COOL_DOWN = 0.8
ROUNDED = 0.15
STEPS_PER_REPORT = 1000


@dataclass
class Course:
    """A network, its loss, and the shape of its batches."""

    network: Callable[[], nn.Module]
    loss: Callable[[nn.Module, Dice, volumes.Volumes], Tensor]
    scans: int
    planes: int


COURSES = {"denoiser": Course(Denoiser, losses.of_denoiser, 16, 6), "filler": Course(Filler, losses.of_filler, 6, 12)}


def load_weights(network: nn.Module, path: Path) -> None:
    """Read what `train` wrote."""
    try:
        network.load_state_dict(torch.load(path, map_location="cpu"))
    except (RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path} does not hold the weights of a {type(network).__name__.lower()}") from error


def train(course: Course, folder: Path, steps: int, rate: float, start: Path | None, output: Path) -> None:
    """Train from random weights or from `start`, on the volumes in `folder`, and write the weights."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    network = course.network().to(device)
    if start:
        load_weights(network, start)
    anatomy, dice = volumes.load(folder, device), Dice(course.scans, course.planes, device)
    if not start:
        _measure_whitening(network, lambda: course.loss(network, replace(dice, scans=4 * dice.scans), anatomy))
    _fit(network, lambda: course.loss(network, dice, anatomy), steps, rate)
    torch.save(network.cpu().state_dict(), output)


@torch.no_grad()
def _measure_whitening(network: nn.Module, run: Callable[[], Tensor]) -> None:
    for stage in stages_of(network):
        stage.measures_whitening = True
    run()
    for stage in stages_of(network):
        stage.measures_whitening = False


def _fit(network: nn.Module, next_loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimizer, stages = Muon(network.parameters(), rate), stages_of(network)

    def take_step() -> Tensor:
        network.zero_grad(set_to_none=True)
        loss = next_loss()
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    run, recent = _as_graph(take_step) if optimizer.pace.is_cuda else take_step, []
    for step in range(1, steps + 1):
        left = 1 - (step - 1) / steps
        optimizer.pace.fill_(min(step / WARM_UP_STEPS, 1, left / COOL_DOWN))
        for stage in stages:
            stage.rounding.fill_(float(left <= ROUNDED or step == steps))
        recent.append(run().clone())
        if step % STEPS_PER_REPORT == 0 or step == steps:
            log.info("step %d of %d: loss %.3f", step, steps, torch.stack(recent).mean().item())
            recent.clear()


def _as_graph(take_step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """These networks are so small that launching their kernels one by one would take most of the time."""
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            take_step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = take_step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
