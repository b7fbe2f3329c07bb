"""The anatomy that the default models learn from: real and invented volumes, as cubes of fine voxels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .fourier import to_image, to_kspace

# Every volume is padded to this many cubic voxels a side.
CUBE = 120
# It is then interpolated this much finer, so that linear resampling does not blur it.
FINE = 2
# The share of the training scans that is cut from each kind of volume.
SHARES = {"head-t1": 0.58, "head-ms": 0.16, "head-other": 0.03, "body": 0.15, "invented": 0.08}
INVENTED = 20


@dataclass
class Volumes:
    """Each field has one entry for each volume."""

    cubes: Tensor
    shares: Tensor
    # A volume of thick slices is cut only along them.
    suits_any_plane: Tensor
    depths: Tensor


def load(folder: Path, device: torch.device) -> Volumes:
    """Each array of the folder's `.npz` files is a `uint8` volume named KIND-NUMBER@SPACING."""
    stored = {name: volume for path in sorted(folder.glob("*.npz")) for name, volume in np.load(path).items()}
    if not stored:
        raise ValueError(f"{folder} holds no .npz file of volumes")
    cubes = torch.empty(len(stored) + INVENTED, *[CUBE * FINE] * 3, device=device)
    kinds, suits_any_plane, depths = [], [], []
    for index, (name, volume) in enumerate(stored.items()):
        kind, spacing = _describe(name, volume)
        cubes[index] = _fine_cube(torch.from_numpy(volume).to(device) / 255, spacing)
        kinds.append(kind)
        suits_any_plane.append(spacing < 1.3 and min(volume.shape) > 60)
        depths.append(min(len(volume) * spacing, CUBE))
    for index in range(len(stored), len(cubes)):
        cubes[index] = _invented_cube(device)
        kinds.append("invented")
        suits_any_plane.append(True)
        depths.append(CUBE)
    shares = [SHARES[kind] / kinds.count(kind) for kind in kinds]
    return Volumes(cubes, *(torch.tensor(each, device=device) for each in (shares, suits_any_plane, depths)))


def _describe(name: str, volume: np.ndarray) -> tuple[str, float]:
    """The volume's kind, and how many pixels apart its slices lie."""
    kind = next((kind for kind in SHARES if name.startswith(kind)), None)
    if kind is None or "@" not in name:
        raise ValueError(f"{name}: expected KIND-NUMBER@SPACING, with a kind among {', '.join(SHARES)}")
    if volume.ndim != 3 or volume.dtype != np.uint8 or max(volume.shape) > CUBE:
        raise ValueError(f"{name}: expected a uint8 volume of at most {CUBE} voxels a side")
    return kind, float(name.rpartition("@")[2])


def _fine_cube(volume: Tensor, spacing: float) -> Tensor:
    """A stack whose slices lie `spacing` pixels apart, as a padded cube of fine voxels."""
    if spacing != 1:
        size = (round(len(volume) * spacing), *volume.shape[1:])
        volume = functional.interpolate(volume[None, None], size, mode="trilinear")[0, 0]
        volume = volume[max(len(volume) - CUBE, 0) // 2 :][:CUBE]
    margins = [margin for side in reversed(volume.shape) for margin in ((CUBE - side) // 2, (CUBE - side + 1) // 2)]
    volume = functional.pad(volume, margins)
    # The interpolation sharpens by as much as the linear resampling will blur.
    linear_blur = torch.sinc((torch.arange(CUBE, device=volume.device) - CUBE // 2) / (CUBE * FINE)).square()
    spectra = to_kspace(torch.eye(CUBE, device=volume.device), (-1,)) / linear_blur
    interpolation = to_image(functional.pad(spectra, [CUBE * (FINE - 1) // 2] * 2), (-1,)).real * FINE**0.5
    for _ in range(3):
        volume = volume.movedim(0, -1) @ interpolation
    return volume


def _invented_cube(device: torch.device) -> Tensor:
    """Blobs, shells and rods of random brightness: edges that belong to no anatomy."""

    def share() -> float:
        return float(torch.rand(()))

    def fields(cells: int, count: int = 1) -> Tensor:
        coarse = torch.randn(1, count, cells, cells, cells, device=device)
        finer = functional.avg_pool3d(functional.interpolate(coarse, scale_factor=2, mode="trilinear"), 3, 1, 1)
        return functional.interpolate(finer, (CUBE * FINE,) * 3, mode="trilinear")[0]

    ruler = torch.linspace(-1, 1, CUBE * FINE, device=device)
    z, y, x = ruler[:, None, None], ruler[:, None], ruler
    tissues = int(torch.randint(3, 9, ()))
    # Each voxel belongs to the tissue whose field is highest there, and a close contest makes a border.
    best = (fields(int(torch.randint(3, 12, ())), tissues) + 0.3 * share() * fields(20, tissues)).topk(2, 0)
    volume = (0.1 + 0.9 * torch.rand(tissues, device=device))[best.indices[0]]
    volume = torch.where(best.values[0] - best.values[1] < 0.04 * share(), share(), volume)
    volume = volume * (1 + 0.6 * share() ** 2 * fields(50)[0])
    for _ in range(int(torch.randint(0, 60, ()))):
        centre, radius = 1.3 * torch.rand(3) - 0.65, 0.012 * 16 ** share()
        length = 1e3 if share() < 0.5 else radius
        distance = ((x - centre[0]) / radius) ** 2 + ((y - centre[1]) / radius) ** 2 + ((z - centre[2]) / length) ** 2
        volume = torch.where(distance < 1, share() * (share() < 0.6), volume)
    size = 0.45 + 0.35 * torch.rand(2)
    outline = ((x / size[0]) ** 2 + (y / size[1]) ** 2).sqrt() + 0.5 * share() * fields(3)[0]
    volume = torch.where(outline > 1 - 0.15 * share(), 0.3 + 0.7 * share(), volume)
    return functional.avg_pool3d((volume * (outline < 1))[None], 3, 1, 1)[0]
