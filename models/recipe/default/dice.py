"""Random choices for each scan of a batch.

Every tensor has a fixed shape and nothing is read back, so that a whole training step can be one CUDA graph.
That is why the simulation computes both sides of a choice and picks with `torch.where`.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Dice:
    """For a batch shaped (scan, plane, row, column)."""

    scans: int
    planes: int
    device: torch.device

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Values for each scan: one that is shaped to multiply its images, unless `shape` is given."""
        return low + (high - low) * torch.rand(self.scans, *(shape or (1, 1, 1)), device=self.device)

    def log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        """Like `uniform`, with every factor of two equally likely."""
        return self.uniform(math.log(low), math.log(high), *shape).exp()

    def chance(self, probability: float) -> Tensor:
        """Whether each scan gets something."""
        return self.uniform(0, 1) < probability

    def ruler(self, side: int) -> Tensor:
        """From -1 to nearly 1, with zero at the centre sample."""
        return (torch.arange(side, device=self.device) - side // 2) / (side / 2)

    def smooth_field(self, slope: float, bend: float, side: int) -> Tensor:
        """A random quadratic in three dimensions."""
        x = self.ruler(side)
        y, z = x[:, None], 0.5 * self.ruler(self.planes)[:, None, None]
        terms = [(slope, x), (slope, y), (slope, z), *((bend, term) for term in (x * x, y * y, x * y, x * z, y * z))]
        first, *others = (self.uniform(-reach, reach) * term for reach, term in terms)
        return sum(others, first)
