"""Cuts thick magnitude planes from the volumes, at any angle, zoom and contrast."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from .dice import Dice
from .fourier import VOLUME
from .volumes import CUBE, Volumes

# A plane is drawn on this grid, and its k-space is then cropped to `SIDE`.
GRID = 128
SIDE = 96
LESIONS = 5


def cut(dice: Dice, volumes: Volumes, *, adjacent: bool) -> Tensor:
    """Each plane is the mean of three thin ones. Unless they must be `adjacent`, a few scans have wide gaps."""
    bounds = volumes.shares.cumsum(0) / volumes.shares.sum()
    which = torch.searchsorted(bounds, dice.uniform(0, 0.99999, 1))[:, 0]
    thickness = torch.where(dice.chance(0.5), dice.uniform(2.2, 3.3), dice.uniform(0.9, 5))
    spacing = thickness * torch.where(dice.chance(0.8), 1, dice.uniform(1, 1.4))
    if not adjacent:
        spacing = torch.where(dice.chance(0.1), dice.uniform(5, 11), spacing)
    pixel = torch.where(dice.chance(0.75), dice.uniform(0.9, 1.25), dice.uniform(0.6, 2.2)) * SIDE / GRID
    stretch = torch.where(dice.chance(0.7), 1, dice.uniform(0.7, 1.4))
    ruler = dice.ruler(GRID) * GRID / 2
    heights = (dice.ruler(dice.planes) * dice.planes / 2)[:, None] * spacing[..., 0]
    heights = heights + dice.ruler(3) / 2 * thickness[..., 0]
    axes = _orientation(dice, volumes.suits_any_plane[which])
    centre = dice.uniform(-12, 12, 3)
    centre[:, 2] = dice.uniform(-0.3, 0.3, 1)[:, 0] * volumes.depths[which]

    def along(axis: int, steps: Tensor) -> Tensor:
        return steps[..., None] * axes[:, axis, None, None, None]

    points = along(0, ruler * pixel * stretch) + along(1, ruler[:, None] * pixel / stretch)
    points = (points + (along(2, heights.flatten(1)[..., None, None]) + centre[:, None, None, None])) / (CUBE / 2)
    inside = points[..., 2].abs() < 0.98
    # The cubes are sampled as one tall stack, so that each scan can come from another.
    points[..., 2] = (points[..., 2] + 1 + 2 * which[:, None, None, None]) / len(volumes.cubes) - 1
    stack = volumes.cubes.flatten(0, 1)[None, None]
    thin = functional.grid_sample(stack, points.flatten(0, 1)[None], align_corners=False)
    return _recontrast(dice, thin.view(inside.shape) * inside).view(dice.scans, dice.planes, 3, GRID, GRID).mean(2)


def add_lesions(dice: Dice, image: Tensor, noise_sd: Tensor) -> Tensor:
    """Small spots in single planes, so that a neighbour can neither erase nor lend one."""
    level = image.amax(VOLUME, keepdim=True)
    ruler, each_plane = torch.arange(GRID, device=dice.device), (dice.planes, 1, 1)
    spots = torch.zeros_like(image)
    for _ in range(LESIONS):
        row, column = (dice.uniform(25, GRID - 25, *each_plane) for _ in range(2))
        size = dice.log_uniform(0.8, 3.5, *each_plane)
        height, width = (size * dice.uniform(0.8, 1.25, *each_plane) for _ in range(2))
        radius = torch.hypot((ruler[:, None] - row) / height, (ruler - column) / width)
        contrast = (dice.uniform(1.5, 5, *each_plane) * noise_sd * (0.45 + 0.9 / size**2)).clamp(max=0.6)
        spots = spots + contrast * dice.uniform(-1, 1, *each_plane).sign() * (2.5 - 2 * radius).clamp(0, 1)
    return (image + level * spots * (image > 0.12 * level) * dice.chance(0.5)).clamp(min=0)


def _orientation(dice: Dice, suits_any_plane: Tensor) -> Tensor:
    """For each scan, the directions of its columns, rows and planes in the cube."""
    angle = dice.uniform(-math.pi, math.pi, 1)[:, 0]
    angle = torch.where(dice.chance(0.5).flatten(), angle, (angle / (math.pi / 2)).round() * math.pi / 2)
    tilt = dice.uniform(-0.25, 0.25, 2) * (suits_any_plane & dice.chance(0.5).flatten())[:, None]
    mirror = torch.where(dice.chance(0.5).flatten(), 1.0, -1.0)
    across = torch.stack([angle.cos(), angle.sin(), tilt[:, 0]], 1)
    down = torch.stack([-angle.sin(), angle.cos(), tilt[:, 1]], 1) * mirror[:, None]
    # These turn the stored view into the two that are at right angles to it.
    views = torch.stack([torch.eye(3, device=dice.device).roll(shift, 0) for shift in range(3)])
    view = (dice.uniform(0, 1, 1)[:, 0] * 4.5).long()
    axes = torch.stack([across, down, torch.linalg.cross(across, down)], 1)
    return axes @ views[torch.where(suits_any_plane & (view < 3), view, 0)]


def _recontrast(dice: Dice, image: Tensor) -> Tensor:
    """Through a random curve, as another sequence would show the same tissues."""
    levels, order = dice.uniform(0.15, 1, 7), dice.uniform(0, 1, 1)
    rising = levels.sort().values
    knots = functional.pad(torch.where(order < 0.35, rising, torch.where(order < 0.65, rising.flip(1), levels)), (1, 0))
    at = (image.clamp(0, 0.999) * 7).flatten(1)
    low, high = knots.gather(1, at.long()), knots.gather(1, at.long() + 1)
    # The first stretch of the curve is a parabola, so that the air stays dark.
    share = torch.where(at < 1, at.frac().square(), at.frac())
    return torch.where(dice.chance(0.35), torch.lerp(low, high, share).view_as(image), image)
