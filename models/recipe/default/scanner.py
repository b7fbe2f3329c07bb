"""What a low-field scanner makes of magnitude planes: phase, blur, filters and uneven noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from . import planes
from .dice import Dice
from .fourier import PLANE, VOLUME, to_image, to_kspace
from .planes import GRID, SIDE
from .volumes import Volumes

USUAL_NOISE = (0.03, 0.16)
MOST_ECHOES = 32


@dataclass
class Batch:
    """Complex images shaped (scan, plane, row, column). The truth's 99th percentile is 1."""

    truth: Tensor
    noise: Tensor
    noise_sd: Tensor
    # The noise deviation of each pixel over `noise_sd`, as well as an engine could estimate it.
    told_map: Tensor
    has_neighbours: Tensor


def draw(dice: Dice, volumes: Volumes, noise_range: tuple[float, float], *, unfiltered: bool) -> Batch:
    """With `unfiltered` the planes are always adjacent, and no console has filtered or interpolated them."""
    usual_noise = dice.log_uniform(*USUAL_NOISE)
    noise_sd = torch.where(dice.chance(0.7), usual_noise, dice.log_uniform(*noise_range))
    image = planes.add_lesions(dice, planes.cut(dice, volumes, adjacent=unfiltered), noise_sd)
    realistic = dice.chance(0.45)
    shading = (realistic * dice.smooth_field(0.3, 0.4, GRID)).exp()
    image = image * shading * torch.polar(torch.ones_like(image), _phase(dice, image))
    margin = (GRID - SIDE) // 2
    kspace = to_kspace(image, PLANE)[..., margin:-margin, margin:-margin] * _decay(dice, realistic)
    noise = torch.view_as_complex(torch.randn(*kspace.shape, 2, device=dice.device))
    truth, noise = (to_image(kspace, PLANE), noise) if unfiltered else _filter(dice, kspace, noise, realistic)
    uneven = (realistic * dice.smooth_field(0.12, 0.25, SIDE)[:, :1]).exp()
    profile, told_profile = _noise_profile(dice)
    told_map = told_profile * torch.where(dice.chance(0.4), uneven, 1)
    ranked = truth.abs()[..., ::3, ::3].flatten(1).sort().values
    # A sliver of anatomy leaves only ringing at the 99th percentile.
    brightness = torch.maximum(ranked[:, int(0.99 * ranked.shape[1])], 0.2 * ranked[:, -1]).clamp(min=0.03)
    truth = truth / brightness[:, None, None, None]
    return Batch(truth, noise_sd * noise * uneven * profile, noise_sd, told_map, dice.chance(0.7))


def _phase(dice: Dice, image: Tensor) -> Tensor:
    """Ramps and bends, ripples from an uneven magnet, and a part that differs by tissue."""
    strength = torch.where(dice.chance(0.5), 0.15, dice.uniform(0.2, 1))
    ripples = functional.interpolate(dice.uniform(-1, 1, 1, 3, 9, 9), (dice.planes, 18, 18), mode="trilinear")[:, 0]
    ripples = functional.interpolate(ripples, (GRID, GRID), mode="bicubic")
    relative = image / image.amax(VOLUME, keepdim=True).clamp(min=0.03)
    tissue = dice.chance(0.35) * dice.uniform(-1, 1) * dice.uniform(0.3, 2) * relative
    # Fat can be opposed to water, and so can fluid after an inversion pulse.
    opposed = torch.sigmoid((relative - dice.uniform(0.15, 0.7)) * 25) * dice.chance(0.08) * dice.uniform(-3.2, 3.2)
    smooth = strength * dice.smooth_field(14, 6, GRID) + dice.chance(0.1) * dice.smooth_field(28, 0, GRID)
    smooth = smooth + dice.uniform(-math.pi, math.pi)
    bowl = dice.ruler(GRID) ** 2 + dice.ruler(GRID)[:, None] ** 2
    smooth = smooth + dice.chance(0.1) * (dice.uniform(-25, 25) * bowl + dice.smooth_field(0, 10, GRID))
    return smooth + ripples * dice.chance(0.3) * dice.uniform(0, 2) + tissue + opposed


def _decay(dice: Dice, realistic: Tensor) -> Tensor:
    """What blur and an echo train do to the signal, and not to the noise."""
    ruler = dice.ruler(SIDE)
    blur = (-realistic.float() * (dice.uniform(0, 1.2) * ruler**2 + dice.uniform(0, 1.2) * ruler[:, None] ** 2)).exp()
    # Each echo fills one band of lines, and has a small error of its own.
    echo = ((ruler + 1) / 2 * dice.uniform(5, MOST_ECHOES, 1)).long()
    errors = torch.randn(dice.scans, MOST_ECHOES, 2, device=dice.device).gather(1, echo[..., None].expand(-1, -1, 2))
    train = dice.uniform(-1.3, 1.3, 1) * ruler + dice.uniform(0, 0.1, 1) * torch.view_as_complex(errors)
    train = train.exp()[:, None, None]
    train = torch.where(dice.chance(0.5), train, train.mT)
    return blur * torch.where(dice.chance(0.3), train, 1)


def _filter(dice: Dice, kspace: Tensor, noise: Tensor, realistic: Tensor) -> tuple[Tensor, Tensor]:
    """The images of signal and noise after a console's processing. The noise keeps a deviation of 1."""
    window = torch.where(realistic & dice.chance(0.6), _window(dice)[..., None] * _window(dice)[..., None, :], 1)
    truth, noise = (to_image(each * window, PLANE) for each in (kspace, noise))
    # Consoles interpolate between partitions, which makes the noise of neighbours alike.
    blend = dice.chance(0.12) * dice.uniform(0.05, 0.6)
    truth, noise = (each + blend * (each.roll(1, 1) + each.roll(-1, 1)) for each in (truth, noise))
    return truth, noise / (noise.abs().square().mean(VOLUME, keepdim=True) / 2).sqrt()


def _window(dice: Dice) -> Tensor:
    """A lopsided filter for one axis of k-space, which may leave its edge empty. Shaped (scan, 1, sample)."""
    ruler = dice.ruler(SIDE) * dice.uniform(-1, 1, 1, 1).sign()
    window = (-dice.uniform(-0.6, 1.4, 1, 1).clamp(min=0) * (ruler - dice.uniform(-0.35, 0.35, 1, 1)) ** 2).exp()
    return window * (ruler > dice.uniform(-1.8, -0.8, 1, 1))


def _noise_profile(dice: Dice) -> tuple[Tensor, Tensor]:
    """How the noise varies along the readout, and an estimate of that."""
    place = torch.arange(SIDE, device=dice.device)
    radio_power = torch.zeros(SIDE, device=dice.device)
    for _ in range(3):
        width = dice.log_uniform(0.4, 25)
        height = dice.uniform(0, 1).square() * 8 / (1 + width).pow(0.6) * dice.chance(0.6)
        radio_power = radio_power + (height * (-(((place - dice.uniform(0, SIDE)) / width) ** 2)).exp()).square()
    # A tuned coil and the receiver's filter pass less towards the ends of the readout.
    offset = ((dice.ruler(SIDE) - dice.uniform(-0.3, 0.3)) / dice.uniform(0.3, 1.2)).abs()
    passed = 1 / (1 + dice.chance(0.3) * offset ** dice.uniform(2, 6)) + 0.05
    profile = ((1 + radio_power * dice.chance(0.3)) * passed).sqrt()
    # The typical deviation is the median over the middle two thirds.
    profile = profile / profile[..., SIDE // 6 : -SIDE // 6].sort().values[..., SIDE // 3, None]
    told = profile * (dice.chance(0.5) * dice.uniform(0, 0.08) * torch.randn_like(profile)).exp()
    along_rows = dice.chance(0.5)
    return torch.where(along_rows, profile, profile.mT), torch.where(along_rows, told, told.mT)
