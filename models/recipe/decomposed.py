"""The transform of a decomposed AUTOMAP: one small matrix for each axis."""

import numpy as np
import torch
from torch import Tensor, nn

from .acquisition import Shape, to_image


def fourier_matrix(side: int) -> np.ndarray:
    """The centred unitary inverse DFT: row k is the image of sample k."""
    return to_image(np.eye(side)[:, None])[:, 0]


class AxisTransforms(nn.Module):
    """From the planar k-space rows `lines` to a planar image; it starts as the inverse FFT."""

    def __init__(self, shape: Shape, lines: np.ndarray) -> None:
        super().__init__()
        self.shape, self.lines = shape, len(lines)
        self.along_rows = _as_real(fourier_matrix(shape[1]))
        self.along_columns = _as_real(fourier_matrix(shape[0])[lines])
        if torch.equal(self.along_rows, self.along_columns):
            # Otherwise the exporter writes the second as an Identity node of the first.
            self.along_columns = self.along_rows

    def forward(self, kspace: Tensor) -> Tensor:
        rows, columns = self.shape
        values = kspace.reshape(-1, 2, self.lines, columns).permute(0, 2, 1, 3)
        values = values.reshape(-1, self.lines, 2 * columns) @ self.along_rows
        values = values.reshape(-1, self.lines, 2, columns).permute(0, 3, 2, 1)
        values = values.reshape(-1, columns, 2 * self.lines) @ self.along_columns
        return values.reshape(-1, columns, 2, rows).permute(0, 2, 3, 1)


def _as_real(matrix: np.ndarray) -> nn.Parameter:
    """The matrix that acts on real parts followed by imaginary parts."""
    blocks = np.block([[matrix.real, matrix.imag], [-matrix.imag, matrix.real]])
    return nn.Parameter(torch.from_numpy(blocks).float())
