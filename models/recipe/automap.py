"""The original AUTOMAP's layers (Zhu et al. 2018)."""

import torch
from torch import Tensor, nn

from .acquisition import Shape

CHANNELS = 64


class Automap(nn.Module):
    """Two dense tanh layers, two 5x5 ReLU convolutions and a 7x7 transposed one, with random weights.

    It takes all real parts of k-space followed by all imaginary parts, and gives one real image.
    """

    def __init__(self, shape: Shape, channels: int = CHANNELS, dropout: float = 0) -> None:
        super().__init__()
        self.shape, pixels = shape, shape[0] * shape[1]
        self.to_image, self.mix = nn.Linear(2 * pixels, pixels), nn.Linear(pixels, pixels)
        self.first = nn.Conv2d(1, channels, 5, padding=2)
        self.second = nn.Conv2d(channels, channels, 5, padding=2)
        self.dropout = nn.Dropout2d(dropout)
        self.last = nn.ConvTranspose2d(channels, 1, 7, padding=3)

    def forward(self, kspace: Tensor) -> Tensor:
        return self.refine(self.transform(kspace))

    def transform(self, kspace: Tensor) -> Tensor:
        """The dense layers alone."""
        return self.mix(self.to_image(kspace).tanh()).tanh().reshape(-1, 1, *self.shape)

    def features(self, image: Tensor) -> Tensor:
        """What the last layer takes, before dropout."""
        return self.second(self.first(image.to(memory_format=torch.channels_last)).relu()).relu()

    def refine(self, image: Tensor) -> Tensor:
        """The convolutions alone."""
        return self.last(self.dropout(self.features(image)))

    def dense_parameters(self) -> list[nn.Parameter]:
        """The weights and biases of `transform`."""
        return [*self.to_image.parameters(), *self.mix.parameters()]

    def convolution_parameters(self) -> list[nn.Parameter]:
        """The weights and biases of `refine`."""
        return [*self.first.parameters(), *self.second.parameters(), *self.last.parameters()]
