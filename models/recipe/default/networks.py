"""A stage predicts the error of a plane from it and its neighbours. `Denoiser` is one stage, and `Filler` a chain.

Images are complex and shaped (scan, plane, row, column), with rows and columns a multiple of 4.
The engine runs each stage's convolutions from the model file, and has its own code for the rest.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from .fourier import VOLUME

# Activations are clipped here, so that 8 bits cover them at any signal level.
CEILING = 6.0
PHASE_WINDOW = 5
FIRST_KERNEL = 6


class Stage(nn.Module):
    """Convolutions at half resolution, with a detour at a quarter after the first of them."""

    whitening: Tensor
    rounding: Tensor

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, channels, FIRST_KERNEL, 2, 2)
        self.fine = nn.ModuleList(_nearly_identity(channels) for _ in range(3))
        self.down = nn.Conv2d(channels, 2 * channels, 2, 2)
        self.coarse = nn.ModuleList(_nearly_identity(2 * channels) for _ in range(3))
        self.up = nn.Conv2d(2 * channels, 4 * channels, 1)
        self.last = nn.Conv2d(channels, 8, 3, padding=1)
        for layer, gain in ((self.first, 2), (self.down, 1), (self.up, 0.3), (self.last, 0.1)):
            _rescale(layer, gain)
        # The image is far larger than its noise, so the first layer is trained on whitened patches.
        self.register_buffer("whitening", torch.eye(inputs * FIRST_KERNEL**2))
        self.register_buffer("rounding", torch.zeros(()))
        self.measures_whitening = False

    def weight_of(self, layer: nn.Module) -> Tensor:
        """The plain weights; once `rounding` is 1, as a per-channel int8 quantizer leaves them."""
        weight: Tensor = layer.get_parameter("weight")
        if layer is self.first:
            weight = (weight.flatten(1) @ self.whitening).view_as(weight)
        step = weight.detach().abs().amax((1, 2, 3), keepdim=True) / 127
        return weight + self.rounding * ((weight / step).round() * step - weight).detach()

    def forward(self, channels: list[Tensor]) -> Tensor:
        x = torch.stack(channels, -1).flatten(0, 1).permute(0, 3, 1, 2)
        if self.measures_whitening:
            patches = functional.unfold(x, FIRST_KERNEL, stride=5).transpose(0, 1).flatten(1).double()
            variances, directions = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
            self.whitening.copy_(directions * (variances + 0.3) ** -0.4 @ directions.T)
        x = self.run_layers(x, self._convolve).float()
        return torch.complex(x[:, 0], x[:, 1]).view(channels[0].shape)

    def run_layers(self, x: Tensor, convolve: Callable[[nn.Module, Tensor], Tensor]) -> Tensor:
        """From (batch, input, row, column) to the two parts of the error. This is what the model file holds."""
        x = convolve(self.first, x)
        x = _clip(convolve(self.fine[0], _clip(x.bfloat16() if x.is_cuda else x)))
        detour = x
        for layer in (self.down, *self.coarse):
            detour = _clip(convolve(layer, detour))
        x = _clip(x + functional.pixel_shuffle(convolve(self.up, detour), 2))
        for layer in list(self.fine)[1:]:
            x = _clip(convolve(layer, x))
        return functional.pixel_shuffle(convolve(self.last, x), 2)

    def _convolve(self, layer: nn.Module, x: Tensor) -> Tensor:
        assert isinstance(layer, nn.Conv2d)
        weight, bias = self.weight_of(layer).to(x.dtype), layer.get_parameter("bias").to(x.dtype)
        return functional.conv2d(x, weight, bias, layer.stride, layer.padding)


class Denoiser(nn.Module):
    """For fully sampled planes. The image and each pixel's noise deviation are in units of the typical one."""

    def __init__(self) -> None:
        super().__init__()
        self.stage = Stage(7, 48)

    def forward(self, image: Tensor, noise_map: Tensor, has_neighbours: Tensor) -> Tensor:
        phase = _local_phase(image)
        channels = [*_with_neighbours(image * phase.conj(), has_neighbours), (noise_map - 1).expand_as(image.real)]
        return image - phase * self.stage(channels)


class Filler(nn.Module):
    """For a scan with samples missing. Before each stage, the measured samples replace the estimate's."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(9, 32) for _ in range(6))

    def forward(self, zero_filled: Tensor, mask: Tensor, noise_map: Tensor, has_neighbours: Tensor) -> Tensor:
        """The image and the map are in `filler_unit`s, and `mask` is centred.

        `noise_map` is the deviation that each pixel would have with every sample measured.
        """
        mask, estimate = torch.fft.ifftshift(mask, VOLUME), zero_filled
        for index, stage in enumerate(self.stages):
            missed = torch.zeros_like(estimate)
            if index:
                missed = zero_filled - torch.fft.ifftn(torch.fft.fftn(estimate, dim=VOLUME) * mask, dim=VOLUME)
            filled = estimate + missed
            phase = _local_phase(filled.detach())
            turned = missed * phase.conj()
            channels = [*_with_neighbours(filled * phase.conj(), has_neighbours), turned.real, turned.imag]
            estimate = filled - phase * stage([*channels, noise_map.expand_as(turned.real)])
        return estimate


def filler_unit(noise_sd: Tensor, brightness: Tensor) -> Tensor:
    """Aliasing, unlike noise, grows with the image's 99th percentile."""
    return (noise_sd.square() + (0.04 * brightness).square()).sqrt()


def stages_of(network: nn.Module) -> list[Stage]:
    """In the order in which they run."""
    return [module for module in network.modules() if isinstance(module, Stage)]


def _local_phase(image: Tensor) -> Tensor:
    parts = torch.view_as_real(image).movedim(-1, -3).flatten(0, 1)
    smooth = functional.avg_pool2d(parts, PHASE_WINDOW, 1, PHASE_WINDOW // 2)
    smooth = torch.complex(smooth[:, 0], smooth[:, 1]).view_as(image)
    return smooth / (smooth.real.square() + smooth.imag.square() + 1e-3).sqrt()


def _with_neighbours(planes: Tensor, has_neighbours: Tensor) -> list[Tensor]:
    """The two parts of each plane, of the one before and of the one after; zero where there is none."""
    padded = functional.pad(planes * has_neighbours, (0, 0, 0, 0, 1, 1))
    return [part for each in (planes, padded[:, :-2], padded[:, 2:]) for part in (each.real, each.imag)]


def _clip(x: Tensor) -> Tensor:
    return functional.hardtanh(x, 0, CEILING)


def _rescale(layer: nn.Conv2d, gain: float) -> None:
    layer.weight.data *= gain
    nn.init.zeros_(layer.get_parameter("bias"))


def _nearly_identity(channels: int) -> nn.Conv2d:
    """A layer that starts by passing its input on, which trains fast."""
    layer = nn.Conv2d(channels, channels, 3, padding=1)
    _rescale(layer, 0.5)
    layer.weight.data[:, :, 1, 1] += 0.8 * torch.eye(channels)
    return layer
