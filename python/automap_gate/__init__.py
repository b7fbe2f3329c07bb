"""Gated reconstruction of low-field MRI: the network's image where it can be trusted, or else the inverse FFT."""

import functools
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

__all__ = ["Engine", "Reconstruction", "Verdict", "reconstruct"]

_Source: TypeAlias = ArrayLike | os.PathLike[str]


class Verdict(SimpleNamespace):
    """The account of one plane. Its attributes are the fields of the command's report."""

    path: Literal["network", "ifft", "none"]
    reason: str | None
    overruled: str | None
    unfamiliar: bool
    flags: list[str]
    straightened: bool
    measured_share: float | None
    channels: dict[str, Any]
    lipschitz: float | None
    variance: float | None
    predicted_error: float | None
    error_ratio: float | None
    disagreement: float | None
    residual: float | None
    ood_score: float | None
    noisiness: float | None
    regional_noise: float | None
    coil_noise: float | None
    noise_sd: float | None
    thresholds: dict[str, float | None]
    elapsed_us: float
    error: str | None = None
    """Why the plane is zero, if its path is "none"."""


@dataclass(frozen=True)
class Reconstruction:
    """All that an `Engine` made of one scan. The arrays have the same shape."""

    images: NDArray[Any]
    verdicts: list[Verdict]
    plain: NDArray[np.float32] | None
    """The inverse FFT of every plane, if the engine has `plain=True`."""
    uncertainty: NDArray[np.float32] | None
    """The deviation that noise leaves in each pixel, if the engine has `uncertainty=True`."""


class Engine:
    """Keeps a model and its memory between scans. The arguments are the options of `automap-gate recon`.

    `field_map` is a file, or an array in hertz that is shaped like the images. `dwell_time` is in microseconds.

    Threads may share one, and then take turns. The interpreter's lock is released while it works.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        force: Literal["network", "ifft"] | None = None,
        refer_unfamiliar: bool = False,
        threshold: float | None = None,
        probes: int | None = None,
        noise_sd: float | None = None,
        threads: int = 1,
        memory_budget: int | None = None,
        channels: Sequence[int] = (),
        antennas: Sequence[int] | None = None,
        forward_fft: bool = False,
        complex: bool = False,
        plain: bool = False,
        uncertainty: bool = False,
        field_map: _Source | None = None,
        dwell_time: float | None = None,
    ) -> None:
        if np.iscomplexobj(np.asarray(field_map)):
            raise TypeError("a field map must be real")
        hertz = field_map if field_map is None else _file_or_array(field_map, np.float32)
        self._engine = _native.Engine(locals(), hertz)

    @property
    def model_hash(self) -> str:
        """The hash by which reports and DICOM files name the model."""
        return self._engine.model_hash

    def reconstruct(
        self,
        kspace: _Source,
        axes: str | None = None,
        *,
        mask: ArrayLike | None = None,
        readout: Literal["row", "column"] | None = None,
        trajectory: _Source | None = None,
        matrix: Sequence[int] | None = None,
        calibration: ArrayLike | None = None,
    ) -> tuple[NDArray[Any], list[Verdict]]:
        """Gives the images of centred complex k-space, and a verdict for each plane.

        `kspace` is an array, or the path of a file in any format of `recon`.

        The images are float32 magnitudes, or complex64 if the engine has `complex=True`.

        `axes` names each axis, as in "partition,row,column". Without it, two axes are (row, column) and three are
        (slice, row, column). The images have the same axes, less coils and averages.

        `mask` is true where a sample was measured, shaped ([partition,] row, column), and `readout` is the axis that
        counts the samples of a readout. Without them, both are found from the data.

        `trajectory` gives the places of samples that lie off the grid, in cycles over the field of view. It is a file,
        or an array shaped (readout, sample, axis) with the axes ([partition,] row, column). `matrix` is then the shape
        of the image in that same order. In `axes`, "row" names the readouts and "column" their samples.

        `calibration` holds lines about the centre that were measured apart, to show the coils' sensitivities. It has
        the axes of `kspace`, and may have fewer partitions, rows and columns.

        Raises TypeError for an array that is not complex, ValueError for a scan or a setting that is refused, and
        MemoryError if memory is short.
        """
        result = self._run(kspace, axes, mask, readout, _trajectory(trajectory, matrix), calibration)
        return result.images, result.verdicts

    def reconstruct_all(
        self,
        kspace: _Source,
        axes: str | None = None,
        *,
        mask: ArrayLike | None = None,
        readout: Literal["row", "column"] | None = None,
        trajectory: _Source | None = None,
        matrix: Sequence[int] | None = None,
        calibration: ArrayLike | None = None,
    ) -> Reconstruction:
        """As `reconstruct`, with the plain inverse FFT and the uncertainty maps if the engine was made to give them."""
        return self._run(kspace, axes, mask, readout, _trajectory(trajectory, matrix), calibration)

    def _run(
        self,
        kspace: _Source,
        axes: str | None,
        mask: ArrayLike | None,
        readout: str | None,
        trajectory: object,
        calibration: ArrayLike | None,
    ) -> Reconstruction:
        if not isinstance(kspace, str | os.PathLike) and not np.iscomplexobj(kspace):
            raise TypeError(f"k-space must be complex, not {np.asarray(kspace).dtype}")
        samples = _file_or_array(kspace, np.complex64)
        scan = {
            "axes": axes.split(",") if axes else [],
            "mask": None if mask is None else np.asarray(mask) != 0,
            "readout": readout,
            "trajectory": trajectory,
            "calibration": None if calibration is None else np.require(calibration, np.complex64, ("C", "A")),
        }
        images, plain, maps, report, messages = self._engine.reconstruct(samples, scan)
        for message in messages:
            warnings.warn(message, stacklevel=3)
        return Reconstruction(images, [Verdict(**entry) for entry in json.loads(report)["slices"]], plain, maps)


def reconstruct(kspace: _Source, axes: str | None = None, **options: Any) -> tuple[NDArray[Any], list[Verdict]]:
    """As `Engine.reconstruct`, with the default model and settings. That engine is kept for the next call."""
    return _default_engine().reconstruct(kspace, axes, **options)


def _trajectory(places: _Source | None, matrix: Sequence[int] | None) -> tuple[object, list[int]] | None:
    if places is None and matrix is None:
        return None
    if places is None or matrix is None or len(matrix) not in (2, 3) or min(matrix) < 1:
        raise ValueError("a `trajectory` goes with a `matrix` of ([planes,] rows, columns)")
    if np.iscomplexobj(np.asarray(places)):
        raise TypeError("a trajectory must be real")
    return _file_or_array(places, np.float32), [1, *matrix][-3:]


def _file_or_array(source: _Source, dtype: type) -> str | NDArray[Any]:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else np.require(source, dtype, ("C", "A"))


@functools.cache
def _default_engine() -> Engine:
    return Engine()
