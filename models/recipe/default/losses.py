"""How each default network is fed a fresh batch, and what it is judged by."""

import torch
from torch import Tensor, nn

from .. import training
from ..anatomy import ANATOMY
from . import masks, scanner
from .dice import Dice
from .fourier import VOLUME, to_image, to_kspace
from .networks import filler_unit
from .volumes import Volumes

# A plane that anatomy fills less than this counts for less, down to the same share of a whole plane's weight.
WELL_FILLED = 0.15


def of_denoiser(network: nn.Module, dice: Dice, volumes: Volumes) -> Tensor:
    """On fully sampled scans."""
    batch = scanner.draw(dice, volumes, (0.008, 0.4), unfiltered=False)
    unit = _misjudged(batch.noise_sd, 0.06)
    image = network((batch.truth + batch.noise) / unit, batch.told_map, batch.has_neighbours)
    return _loss(image, batch.truth, unit, complex_weight=training.COMPLEX_WEIGHT, floor=0.05)


def of_filler(network: nn.Module, dice: Dice, volumes: Volumes) -> Tensor:
    """On shortened scans, both 3D ones and stacks of slices."""
    batch, is_3d = scanner.draw(dice, volumes, (0.005, 0.25), unfiltered=True), dice.chance(0.6)
    mask, has_neighbours = masks.draw(dice, is_3d), is_3d | dice.chance(0.25)
    zero_filled = to_image(to_kspace(batch.truth + batch.noise, VOLUME) * mask, VOLUME)
    noise_sd = _misjudged(batch.noise_sd, 0.1)
    unit = filler_unit(noise_sd, dice.uniform(0.75, 1.25))
    image = network(zero_filled / unit, mask, noise_sd / unit * batch.told_map, has_neighbours)
    return _loss(image, batch.truth, unit, complex_weight=0.1, floor=0.02)


def _misjudged(noise_sd: Tensor, error: float) -> Tensor:
    """An engine only estimates the noise level, so the network must bear a wrong one."""
    return noise_sd * (error * torch.randn_like(noise_sd)).exp()


def _loss(image: Tensor, truth: Tensor, unit: Tensor, complex_weight: float, floor: float) -> Tensor:
    """`image` is in `unit`s, and `truth` is not."""
    anatomy = truth.abs().flatten(0, 1) > ANATOMY
    image, truth = (torch.view_as_real(each).flatten(0, 1).movedim(-1, 1) for each in (image, truth / unit))
    errors = training.log_errors(training.squared_error(image, truth, complex_weight), anatomy, floor)
    weights = (anatomy.float().mean((1, 2)) / WELL_FILLED).clamp(WELL_FILLED, 1)
    return (errors * weights).sum() / weights.sum()
