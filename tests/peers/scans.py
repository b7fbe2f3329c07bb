"""Scans written by other people's software. Run this file to write tests/fixtures/scans again."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import mrd
import numpy as np
import scipy.io
from ismrmrd import xsd
from numpy.typing import NDArray

ROOT = Path(__file__).parents[2]
Array = NDArray[Any]
Triple = tuple[float, float, float]


def transform(array: Array, axes: tuple[int, ...] = (-2, -1), *, forward: bool = False) -> Array:
    """The centred unitary inverse FFT, or the forward one."""
    fft = np.fft.fftn if forward else np.fft.ifftn
    return np.fft.fftshift(fft(np.fft.ifftshift(array, axes), axes=axes, norm="ortho"), axes)


def noise(*shape: int, seed: int = 1) -> Array:
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def ball(*shape: int) -> Array:
    """The image of a lopsided hollow ball with a gentle phase, shaped (planes, rows, columns)."""
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, side + 2)[1:-1] for side in shape), indexing="ij")
    outer, inner = np.sqrt(z * z / 2 + y * y + x * x) / 0.8, np.sqrt(z * z + (y - 0.3) ** 2 + (x + 0.2) ** 2) / 0.3
    image: Array = (1 / (1 + outer**24) - 0.5 / (1 + inner**12)) * np.exp(1j * (0.6 * x + 0.4 * y * y))
    return image


def header(encoded: tuple[int, int, int], wanted: tuple[int, int, int]) -> Any:
    """Sizes are x, y, z, and every voxel is 10 x 10 x 4 mm."""

    def space(x: int, y: int, z: int) -> Any:
        extent = xsd.fieldOfViewMm(x=10 * x, y=10 * y, z=4 * z)
        return xsd.encodingSpaceType(matrixSize=xsd.matrixSizeType(x=x, y=y, z=z), fieldOfView_mm=extent)

    encoding = xsd.encodingType(
        encodedSpace=space(*encoded),
        reconSpace=space(*wanted),
        encodingLimits=xsd.encodingLimitsType(),
        trajectory=xsd.trajectoryType.CARTESIAN,
    )
    conditions = xsd.experimentalConditionsType(H1resonanceFrequency_Hz=2_340_000)
    return xsd.ismrmrdHeader(experimentalConditions=conditions, encoding=[encoding])


def readouts(kspace: Array, index: int = 0, position: Triple = (0, 0, 0), read: Triple = (1, 0, 0)) -> Iterator[Any]:
    """`kspace` is (coils, partitions, rows, columns). As on the Nexus console: no flags, and an empty trajectory."""
    _, partitions, rows, columns = kspace.shape
    for partition, row in np.ndindex(partitions, rows):
        samples = kspace[:, partition, row].astype(np.complex64)
        readout = ismrmrd.Acquisition.from_array(samples, np.zeros((columns, 3), np.float32))
        readout.center_sample = columns // 2
        readout.idx.kspace_encode_step_1, readout.idx.kspace_encode_step_2, readout.idx.slice = row, partition, index
        readout.position[:], readout.read_dir[:] = position, read
        readout.phase_dir[:], readout.slice_dir[:] = np.cross((0, 0, 1), read), (0, 0, 1)
        yield readout


def write_markers(path: Path, heights: tuple[float, ...], read: Triple = (1, 0, 0)) -> None:
    """A slice at each height, dark but for a pixel 20 mm along the readout, whose value is 1 + height / 5."""
    path.unlink(missing_ok=True)
    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(xsd.ToXML(header((12, 4, 1), (6, 4, 1))))
        for index, height in enumerate(heights):
            image = np.zeros((1, 1, 4, 12))
            image[..., 2, 8] = 1 + height / 5
            for readout in readouts(transform(image, forward=True), index, (0, 0, height), read):
                dataset.append_acquisition(readout)


def write_fastmri(path: Path) -> Array:
    """Gives the reference images. Rows are the readout, oversampled twice."""
    kspace = noise(2, 3, 14, 6)
    reference: Array = np.linalg.norm(transform(kspace), axis=1)[:, 3:10, :5].astype(np.float32)
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", data=kspace, compression="gzip")
        file["ismrmrd_header"] = xsd.ToXML(header((14, 6, 1), (7, 5, 1))).encode()
    return reference


def write_marge(path: Path, kspace: Array, *, is_compressed: bool = False, **more: Any) -> None:
    """As MaRGE saves a RARE scan, with voxels of 2 x 3 x 5 mm along the readout, the lines and the partitions."""
    partitions, rows, columns = kspace.shape
    content = {
        "seqName": "RARE",
        "nPoints": np.array([columns, rows, partitions], np.int32),
        "axesOrientation": [2, 0, 1],
        "fov": [0.3 * rows, 0.5 * partitions, 0.2 * columns],
        "image3D": transform(kspace, (0, 1, 2)),
        "kSpace3D": kspace.astype(np.complex128),
    }
    scipy.io.savemat(path, content | more, do_compression=is_compressed)


def mrd2(
    kspace: Array,
    subject: Any = None,
    *,
    orientation: tuple[int, ...] = (2, 0, 1),
    is_along_magnet: bool = True,
    limits: tuple[int, ...] = (),
    noise_scan: Iterable[Array] = (),
    dfov: Iterable[float] = (0, 0, 0),
    **parameters: float,
) -> bytes:
    """As MaRGE sends the same scan to a reconstruction. `limits` are the lengths of steps 0, 1 and 2."""
    partitions, rows, columns = kspace.shape
    order = np.argsort(orientation) if is_along_magnet else np.arange(3)
    sizes, voxel = np.array([columns, rows, partitions])[order], np.array([2, 3, 5])[order]
    space = mrd.EncodingSpaceType(
        matrix_size=mrd.MatrixSizeType(**dict(zip("xyz", sizes.tolist(), strict=True))),
        field_of_view_mm=mrd.FieldOfViewMm(**dict(zip("xyz", (sizes * voxel).tolist(), strict=True))),
    )
    spans = {
        f"kspace_encoding_step_{step}": mrd.LimitType(maximum=length - 1, center=kspace.shape[2 - step] // 2)
        for step, length in enumerate(limits)
    }
    encoding = mrd.EncodingType(encoded_space=space, recon_space=space, encoding_limits=mrd.EncodingLimitsType(**spans))
    axes = mrd.UserParameterStringType(name="axesOrientation", value=",".join(map(str, orientation)))
    offsets = mrd.UserParameterStringType(name="dfov", value=",".join(map(str, dfov)))
    numbers = [mrd.UserParameterDoubleType(name=name, value=value) for name, value in parameters.items()]
    header = mrd.Header(
        subject_information=subject,
        encoding=[encoding],
        user_parameters=mrd.UserParametersType(user_parameter_string=[axes, offsets], user_parameter_double=numbers),
    )
    items: list[Any] = [mrd.StreamItem.WaveformUint32(mrd.WaveformUint32(data=np.ones((2, 3), np.uint32)))]
    for samples in noise_scan:
        head = mrd.AcquisitionHeader(flags=mrd.AcquisitionFlags.IS_NOISE_MEASUREMENT)
        items.append(mrd.StreamItem.Acquisition(mrd.Acquisition(head=head, data=samples[None].astype(np.complex64))))
    for partition, row in np.ndindex(partitions, rows):
        counters = mrd.EncodingCounters(kspace_encode_step_1=row, kspace_encode_step_2=partition, slice=partition)
        trajectory = np.zeros((7, columns), np.float32)
        trajectory[:3] = np.broadcast_arrays(row, partition, np.arange(columns))
        head = mrd.AcquisitionHeader(idx=counters)
        samples = kspace[None, partition, row].astype(np.complex64)
        items.append(mrd.StreamItem.Acquisition(mrd.Acquisition(head=head, data=samples, trajectory=trajectory)))
    stream = io.BytesIO()
    with mrd.BinaryMrdWriter(stream) as writer:
        writer.write_header(header)
        writer.write_data(items)
    return stream.getvalue()


if __name__ == "__main__":
    folder = ROOT / "tests/fixtures/scans"
    write_markers(folder / "ismrmrd.h5", (0, 10, 5, 15))
    np.save(folder / "fastmri-rss.npy", write_fastmri(folder / "fastmri.h5"))
    volume = noise(4, 5, 6)
    np.save(folder / "volume-images.npy", abs(transform(volume, (0, 1, 2))).astype(np.float32))
    np.savez_compressed(folder / "arrays.npz", echo_time=3.0, signal=volume, image=transform(volume))
    np.savez(folder / "one-array.npz", kspace=volume)
    write_marge(folder / "marge.mat", volume)
    (folder / "marge.mrd").write_bytes(mrd2(volume))
