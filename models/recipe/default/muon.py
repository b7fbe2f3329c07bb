"""Muon for the filters, which moves each along its nearest orthogonal update, and Adam for the biases."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
DECAY = 0.01
# Biases move at this share of the rate, and so does a stage's last layer, which is known by its outputs.
SLOW = 0.3
LAST_LAYER_OUTPUTS = 8


class Muon:
    """`pace` scales the rate. It is a tensor, so that it can change between replays of a CUDA graph."""

    def __init__(self, parameters: Iterable[nn.Parameter], rate: float) -> None:
        # Filters of one shape are updated as one batch.
        self.groups: dict[torch.Size, list[Tensor]] = {}
        biases = []
        for parameter in parameters:
            if parameter.ndim > 1:
                self.groups.setdefault(parameter.shape, []).append(parameter)
            else:
                biases.append(parameter)
        self.rate, self.pace = rate, biases[0].new_zeros(())
        self.momenta = {shape: self.pace.new_zeros(len(group), *shape) for shape, group in self.groups.items()}
        self.bias_rate, on_gpu = self.pace.clone(), self.pace.is_cuda
        self.adam = torch.optim.Adam(biases, self.bias_rate, (0.9, 0.99), capturable=on_gpu, fused=on_gpu)

    @torch.no_grad()
    def step(self) -> None:
        """Move every parameter against its gradient."""
        rate = self.pace * self.rate
        for shape, group in self.groups.items():
            gradient = torch.stack([weight.grad for weight in group if weight.grad is not None]).nan_to_num_(0, 0, 0)
            update = gradient.lerp(self.momenta[shape].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            update = _orthogonalize(update.flatten(2)).reshape(len(group), *shape)
            torch._foreach_mul_(group, 1 - rate * DECAY)
            torch._foreach_sub_(group, list(update * (rate * (SLOW if shape[0] == LAST_LAYER_OUTPUTS else 1))))
        self.bias_rate.copy_(rate * SLOW)
        self.adam.step()


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards the nearest orthogonal matrix."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
