"""Magnitude slices of varied plane, thickness and contrast, cut from a folder of images."""

from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch.nn import functional

# A stack this deep is taken for adjacent slices of cubic voxels, so it can be averaged and recut.
VOLUME_DEPTH = 32
# A pixel is anatomy where the true magnitude exceeds this share of the 99th percentile.
ANATOMY = 0.1


def load_subjects(folder: Path, pattern: str) -> list[list[np.ndarray]]:
    """One list of (slice, rows, columns) stacks for each matching `.npy` file."""
    files = []
    for path in sorted(folder.glob(pattern)):
        try:
            scans = np.load(path)
        except (EOFError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from error
        if scans.ndim != 4 or scans.dtype.kind not in "uif" or not np.isfinite(scans).all():
            raise ValueError(f"{path}: expected finite magnitudes shaped (scan, slice, rows, columns)")
        if not scans.size or (scans.max((1, 2, 3)) <= 0).any():
            raise ValueError(f"{path}: holds an empty scan")
        files.append(list(scans))
    if not files:
        raise ValueError(f"no file in {folder} matches {pattern}")
    return files


def cut(rng: Generator, stack: np.ndarray, *, varied: bool) -> np.ndarray:
    """A slice one to five voxels thick: as stored, or `varied` in plane, contrast and mirroring."""
    is_volume = len(stack) >= VOLUME_DEPTH
    thickness = int(rng.choice([1, 2, 3, 4, 5], p=[0.08, 0.17, 0.4, 0.15, 0.2])) if is_volume else 1
    axis = int(rng.integers(1, 3)) if varied and is_volume and rng.random() < 0.15 else 0
    slabs = np.moveaxis(stack, axis, 0)
    margin = len(slabs) // 4 if axis else 0
    first = rng.integers(margin, len(slabs) - margin - thickness + 1)
    slab = slabs[first : first + thickness].astype(np.float32)
    if slab.max() <= 0:
        return cut(rng, stack, varied=varied)
    slab /= slab.max()
    if varied and rng.random() < 0.35:
        slab = _recontrast(rng, slab)
    image = slab.mean(0)
    if axis:
        image = _fade_into_square(image)
    return mirror(rng, image) if varied else image


def cut_planes(rng: Generator, stack: np.ndarray, planes: int, thickness: int, *, varied: bool) -> np.ndarray:
    """Adjacent planes of `thickness` voxels each: as stored, or `varied` in contrast and mirroring."""
    depth = planes * thickness
    if len(stack) < max(depth, VOLUME_DEPTH):
        raise ValueError(f"a 3D scan like this needs {max(depth, VOLUME_DEPTH)} slices, but a subject has {len(stack)}")
    first = rng.integers(len(stack) - depth + 1)
    slab = stack[first : first + depth].astype(np.float32) / stack.max()
    if varied and rng.random() < 0.35:
        slab = _recontrast(rng, slab)
    images = slab.reshape(planes, thickness, *slab.shape[1:]).mean(1)
    return mirror(rng, images) if varied else images


def turn(rng: Generator, image: np.ndarray) -> np.ndarray:
    """The image, or every plane of a stack, at another angle, zoom and position."""
    angle = rng.uniform(-0.4, 0.4)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    affine = np.column_stack([rotation * rng.uniform(0.75, 1.15, 2), rng.uniform(-0.08, 0.08, 2)])
    source = torch.from_numpy(image).reshape(1, -1, *image.shape[-2:])
    grid = functional.affine_grid(torch.tensor(affine[None]).float(), list(source.shape), False)
    return functional.grid_sample(source, grid, "bicubic", align_corners=False).numpy().reshape(image.shape)


def mirror(rng: Generator, image: np.ndarray) -> np.ndarray:
    """One of the eight ways to lay a square down."""
    mirrored = np.flip(image, -2) if rng.random() < 0.5 else image
    return np.ascontiguousarray(np.rot90(mirrored, rng.integers(4), (-2, -1)))


def _recontrast(rng: Generator, slab: np.ndarray) -> np.ndarray:
    """Map intensities through a random curve, before averaging, as another sequence would."""
    knots = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 1.0])
    tissue = rng.uniform(0.25, 1, 5)
    # Rising is T1-like with flat tissue, falling is T2-like, and unordered stands for the rest.
    tissue = (np.sort(tissue), -np.sort(-tissue), tissue)[rng.choice(3, p=[0.5, 0.3, 0.2])]
    return np.interp(slab, knots, [0, 0.04, *tissue]).astype(np.float32)


def _fade_into_square(strip: np.ndarray) -> np.ndarray:
    """Pad a recut slice, fading it where the volume ends as a coil's sensitivity would."""
    depth, width = strip.shape
    fade = np.minimum(1, np.minimum(np.arange(1, depth + 1), np.arange(depth, 0, -1)) / 6)
    spare = max(width - depth, 0)
    return np.pad(strip * fade[:, None].astype(np.float32), ((spare // 2, spare - spare // 2), (0, 0)))
