"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each axis's gradient covariance.

On these small networks it needs several times fewer steps than Adam, at about the same cost a step.
"""

import torch
from torch import Tensor

MOMENTUM = 0.95
MEMORY = 0.99
STEPS_PER_BASIS = 20
# A longer axis keeps its own basis, where SOAP is plain Adam.
LONGEST_ROTATED_AXIS = 160


class Soap:
    """The optimizer's state for one parameter."""

    def __init__(self, parameter: Tensor, rate: float) -> None:
        self.parameter, self.rate = parameter, rate
        self.shape = tuple(parameter.shape)
        if parameter.ndim == 4:
            outputs, inputs, height, width = self.shape
            whole = inputs * height * width <= LONGEST_ROTATED_AXIS
            self.shape = (outputs, inputs * height * width) if whole else (outputs, inputs, height * width)
        self.covariances = {
            axis: torch.zeros(size, size)
            for axis, size in enumerate(self.shape)
            if len(self.shape) > 1 and size <= LONGEST_ROTATED_AXIS
        }
        self.bases: dict[int, Tensor] = {}
        self.mean = torch.zeros(self.shape)
        self.square = torch.zeros(self.shape)
        self.steps = 0

    @torch.no_grad()
    def step(self, pace: float) -> None:
        """Move the parameter against its gradient, at `pace` times the full rate, and clear that."""
        assert self.parameter.grad is not None
        gradient = self.parameter.grad.reshape(self.shape)
        self.parameter.grad = None
        for axis, covariance in self.covariances.items():
            rows = gradient.movedim(axis, 0).flatten(1)
            covariance.lerp_(rows @ rows.T, 1 - MEMORY)
        if self.steps % STEPS_PER_BASIS == 0:
            self._renew_bases()
        self.steps += 1
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.lerp_(self._rotate(gradient).square(), 1 - MEMORY)
        spread = (self.square / (1 - MEMORY**self.steps)).sqrt_().add_(1e-9)
        update = self._rotate(self._rotate(self.mean) / spread, back=True)
        rate = pace * self.rate
        self.parameter.sub_(update.reshape(self.parameter.shape), alpha=rate / (1 - MOMENTUM**self.steps))

    def _renew_bases(self) -> None:
        for axis, covariance in self.covariances.items():
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.float()
            if axis in self.bases:
                self.square = _along(self.square, (self.bases[axis].T @ basis).square(), axis)
            self.bases[axis] = basis

    def _rotate(self, values: Tensor, *, back: bool = False) -> Tensor:
        for axis, basis in self.bases.items():
            values = _along(values, basis.T if back else basis, axis)
        return values


def _along(values: Tensor, matrix: Tensor, axis: int) -> Tensor:
    return (values.movedim(axis, -1) @ matrix).movedim(-1, axis)
