"""The ways of shortening a scan that the filler learns. Each keeps the centre of k-space."""

import torch
from torch import Tensor

from .dice import Dice
from .fourier import VOLUME
from .planes import SIDE

# One uniform draw picks a scan's pattern: the first of these that it stays under, or else none.
RANDOM, EVERY_OTHER_LINE, LOST_LINES = 0.55, 0.63, 0.72


def draw(dice: Dice, is_3d: Tensor) -> Tensor:
    """Which samples of (partition, row, column) are measured. Only a 3D scan's differ between partitions."""
    x = dice.ruler(SIDE)
    y, z = x[:, None], dice.ruler(dice.planes)[:, None, None] * is_3d
    by_point = is_3d & dice.chance(0.7)
    radius = torch.hypot(y, z * by_point * dice.uniform(0.3, 1))
    lots = torch.where(by_point, dice.uniform(0, 1, dice.planes, SIDE, 1), dice.uniform(0, 1, 1, SIDE, 1))
    density = (1 + (radius / dice.uniform(0.15, 0.8)) ** 2) ** -dice.uniform(0.3, 1.3)
    share = torch.where(by_point, dice.uniform(0.18, 0.7), dice.uniform(0.27, 0.75))
    density = density * share / density.mean(VOLUME, keepdim=True)
    centre = radius < dice.uniform(0.06, 0.25)
    every_other_line = (torch.arange(SIDE, device=dice.device)[:, None] + dice.uniform(0, 2).floor()) % 2 < 1
    not_lost = (lots > dice.uniform(0.005, 0.1)) | (radius < 0.03)
    pattern = dice.uniform(0, 1)
    mask = torch.where(pattern < EVERY_OTHER_LINE, every_other_line | centre, not_lost | (pattern > LOST_LINES))
    mask = torch.where(pattern < RANDOM, (lots < density) | centre, mask)
    for axis in (x, y, z):
        is_partial_fourier = dice.chance(0.1) | (dice.chance(0.45) & (pattern > LOST_LINES))
        mask = mask & ~(is_partial_fourier & (axis * dice.uniform(-1, 1).sign() > dice.uniform(0.12, 0.75)))
    is_ellipse = is_3d & dice.chance(0.35)
    mask = mask & ~(is_ellipse & (torch.hypot(y, z) > dice.uniform(0.9, 1.1)))
    return torch.where(dice.chance(0.5), mask, mask.mT)
