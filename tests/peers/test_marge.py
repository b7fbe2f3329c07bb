"""MaRGE's sequences as SciPy saves them, and its converters' streams as mrd-python writes and reads them."""

import io
import itertools
import subprocess
from pathlib import Path
from typing import Any

import mrd
import nibabel
import numpy as np
import pytest
import scans
from scans import Array
from test_consoles import IFFT, IMAGES, VOLUME, refusal, warnings
from test_peers import COMMAND, assert_close, recon, run

ALL = (0, 1, 2)
ORIENTATIONS = list(itertools.permutations(ALL))


def image_of(kspace: Array) -> Array:
    return abs(scans.transform(kspace, (-3, -2, -1)))


def first_partitions(kspace: Array, count: int) -> Array:
    return kspace * (np.arange(len(kspace)) < count)[:, None, None]


def from_file(kspace: Array, *options: object, **more: Any) -> tuple[Array, list[dict[str, Any]]]:
    scans.write_marge(Path("scan.mat"), kspace, **more)
    return recon("scan.mat", *options)


def from_stream(stream: bytes, *options: object) -> tuple[Array, list[dict[str, Any]]]:
    Path("scan.mrd").write_bytes(stream)
    return recon("scan.mrd", *options)


def reply(stream: bytes, *options: str) -> tuple[Any, str]:
    """The one item that comes back, and the warnings."""
    done = subprocess.run([COMMAND, "serve", "--stdio", *IFFT, *options], input=stream, capture_output=True, check=True)
    with mrd.BinaryMrdReader(io.BytesIO(done.stdout)) as reader:
        assert reader.read_header()
        (item,) = reader.read_data()
    return item, done.stderr.decode()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_marges_file_gives_its_volume_and_voxels(is_compressed: bool) -> None:
    scans.write_marge(Path("scan.mat"), VOLUME, is_compressed=is_compressed, cell=[1, "a"], table={"a": 1}, none=[])
    run(COMMAND, "recon", "scan.mat", "--output", "out.nii", *IFFT)
    volume: Any = nibabel.load("out.nii")
    assert_close(volume.get_fdata().T, IMAGES)
    assert volume.header.get_zooms() == pytest.approx((2, 3, 5))
    assert volume.header["descrip"].item().startswith(b"automap-gate: ifft 1-6")


def test_a_negative_readout_gradient_gives_the_same_image() -> None:
    backwards = VOLUME[..., ::-1]
    assert_close(from_file(backwards, *IFFT, rd_direction=-1)[0], IMAGES)
    stream = scans.mrd2(backwards, orientation=(2, 1, 0), readout_gradient_intensity=-2e-3)
    assert_close(from_stream(stream, *IFFT)[0], IMAGES)
    assert_close(reply(stream)[0].value.data[0], IMAGES)


def test_partitions_that_marge_estimated_are_left_out() -> None:
    # It measures 0.8 x 6 partitions rounded, and POCS keeps that number rounded down.
    partial = {"parFourierFraction": 0.8, "partialAcquisition": 2}
    four, five = (first_partitions(VOLUME, count) for count in (4, 5))
    assert_close(from_file(VOLUME, *IFFT, k_fill="POCS", **partial)[0], image_of(four))
    assert "first 4 of the 6" in warnings("recon", "scan.mat", "--output", "out.npy")
    assert_close(from_file(five + 1e-15, *IFFT, k_fill="ZP", **partial)[0], image_of(five))
    assert warnings("recon", "scan.mat", "--output", "out.npy") == ""

    assert_close(from_stream(scans.mrd2(VOLUME, parFourierFraction=0.8), *IFFT)[0], image_of(four))
    images, report = from_stream(scans.mrd2(VOLUME, is_along_magnet=False, limits=(20, 17, 5)), *IFFT)
    assert_close(images, image_of(five))
    assert report[0]["measured_share"] == pytest.approx(5 / 6) and "lost_lines" not in report[0]["flags"]


@pytest.mark.parametrize(("direction", "oversampling"), [(1, 1), (-1, 2)])
def test_single_scans_are_moved_by_dfov_and_averaged_in_phase(direction: int, oversampling: int) -> None:
    """The second scan is a quarter turn from the first, so MaRGE's own mean is too dark."""
    image = scans.ball(6, 24, 32)
    clean = first_partitions(scans.transform(image, ALL, forward=True), 5)
    margin = 16 * (oversampling - 1)
    wide = np.pad(scans.transform(clean[..., ::direction], (2,)), ((0, 0), (0, 0), (margin, margin)))
    turns = np.array([1, 1j])[:, None, None, None]
    each = scans.transform(wide, (2,), forward=True)[:5] * np.sqrt(oversampling) * turns
    z, y, x = np.ogrid[-3:3, -12:12, -15.5:16]
    shift = np.exp(2j * np.pi * (z / 6 - 2 * y / 24 + direction * 3 * x / 32))
    more = {"nScans": 2, "dfov": [-6.0, 5.0, 6.0], "rd_direction": direction, "data_full": each}
    more |= {"oversampling_factor": 3 * oversampling, "decimation_factor": 3}
    mean = clean[..., ::direction] * turns.mean() * shift
    wanted = np.roll(image_of(clean), (-1, 2, -3), ALL)
    np.testing.assert_allclose(from_file(mean, *IFFT, **more)[0], wanted, atol=1e-3)

    # Single scans that are not understood must not move the image.
    np.testing.assert_allclose(from_file(mean, *IFFT, **more | {"dfov": [0, 0, 0]})[0], wanted / 2**0.5, atol=1e-3)
    assert "data_full" in warnings("recon", "scan.mat", "--output", "out.npy")


def test_noise_readouts_give_the_level_of_the_averaged_and_decimated_scan() -> None:
    kspace = scans.transform(scans.ball(8, 48, 48), ALL, forward=True) + 0.05 * scans.noise(8, 48, 48)
    more = {"nScans": 4, "oversampling_factor": 6, "decimation_factor": 3}
    report = from_file(kspace, data_noise=0.05 * np.sqrt(4 * 2) * scans.noise(40, 96, seed=2), **more)[1]
    assert report[4]["noise_sd"] == pytest.approx(0.05, rel=0.05) and report[4]["flags"] == []
    # A stream does not state the number of scans.
    report = from_stream(scans.mrd2(kspace, noise_scan=0.1 * scans.noise(40, 48, seed=2)))[1]
    assert report[4]["noise_sd"] == pytest.approx(0.05, rel=0.1) and report[4]["flags"] == []


@pytest.mark.parametrize(("partitions", "measured", "late_samples"), [(12, 12, 0), (12, 8, 5), (1, 1, -3)])
def test_odd_and_even_echoes_are_averaged_in_phase(partitions: int, measured: int, late_samples: int) -> None:
    image = scans.ball(partitions, 48, 56)
    y, x = np.ogrid[-1:1:48j, -1:1:56j]
    images = (image, image * np.exp(1j * (2.5 + 1.5 * y * y - x * y + (np.pi * late_samples + 0.7) * x)))
    clean = [first_partitions(scans.transform(one, ALL, forward=True), measured) for one in images]
    odd, even = (
        first_partitions(one + 0.1 * scans.noise(*image.shape, seed=seed), measured) for seed, one in enumerate(clean)
    )
    own = scans.transform((image_of(odd) + image_of(even)) / 2, ALL, forward=True)
    more = {"seqName": "RareDoubleImage", "kSpace3D_odd_echoes": odd, "kSpace3D_even_echoes": even}
    found, report = from_file(own, *IFFT, **more)
    error = (found - image_of(clean[0]))[abs(image) > 0.4]
    assert error.std() < 1.06 * 0.1 * np.sqrt(measured / partitions / 2) and abs(error.mean()) < 0.01
    assert report[0]["measured_share"] == pytest.approx(measured / partitions)
    assert_close(recon("scan.mat", "--dataset", "kSpace3D_even_echoes", *IFFT)[0], image_of(even))


def test_the_echoes_of_mse_are_images_of_their_own() -> None:
    echoes = scans.noise(3, 6, 17, 20)
    more = {"seqName": "MSE", "nPoints": [20, 17, 6], "kSpace3D_MSE": echoes.transpose(1, 2, 0, 3)}
    assert_close(from_file(echoes.reshape(18, 17, 20), *IFFT, **more)[0], image_of(echoes))


@pytest.mark.parametrize("name", ["Novel", "MSE", "RareDoubleImage"])
def test_a_sequence_whose_arrays_are_not_understood_is_refused_by_name(name: str) -> None:
    scans.write_marge(Path("scan.mat"), VOLUME, seqName=name, nPoints=[20, 17, 3])
    assert f"`{name}`" in refusal("recon", "scan.mat", "--output", "out.npy")
    as_slices = recon("scan.mat", "--dataset", "kSpace3D", "--axes", "slice,row,column", *IFFT)[0]
    assert_close(as_slices, abs(scans.transform(VOLUME)))


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_the_reply_goes_along_the_axes_of_the_headers_matrix(orientation: tuple[int, ...]) -> None:
    to_magnet = np.argsort(orientation[::-1])
    for is_along_magnet in (True, False):
        stream = scans.mrd2(VOLUME, orientation=orientation, is_along_magnet=is_along_magnet)
        item, said = reply(stream)
        is_unclear = orientation == (0, 1, 2)
        axes = to_magnet if is_along_magnet and not is_unclear else ALL
        assert_close(item.value.data[0], IMAGES.transpose(axes))
        assert list(item.value.head.field_of_view) == [[30, 51, 40][axis] for axis in axes[::-1]]
        assert ("--reply-axes" in said) == is_unclear
        item, said = reply(stream, "--reply-axes", "magnet")
        assert_close(item.value.data[0], IMAGES.transpose(to_magnet))
        assert said == ""
        assert_close(reply(stream, "--reply-axes", "readout")[0].value.data[0], IMAGES)


@pytest.mark.parametrize("is_along_magnet", [False, True])
def test_limits_in_the_order_of_the_array_are_understood(is_along_magnet: bool) -> None:
    stream = scans.mrd2(VOLUME, orientation=(2, 1, 0), is_along_magnet=is_along_magnet, limits=VOLUME.shape)
    images, report = from_stream(stream, *IFFT)
    assert_close(images, IMAGES)
    assert "lost_lines" not in report[0]["flags"]


@pytest.mark.parametrize(("options", "kind"), [((), "ImageFloat"), (("--uint16",), "ImageUint16")])
def test_marge_gets_its_volume_back_as_one_image(options: tuple[str, ...], kind: str) -> None:
    item = reply(scans.mrd2(VOLUME, orientation=(2, 1, 0)), *options)[0]
    image = item.value
    assert isinstance(item, getattr(mrd.StreamItem, kind)) and image.head.image_type == mrd.ImageType.MAGNITUDE
    slope = float(image.meta["RealWorldValueSlope"][0].value) if options else 1
    np.testing.assert_allclose(image.data * slope, IMAGES[None], atol=2e-5 * IMAGES.max())
    assert [path.value for path in image.meta["path"]] == ["ifft"] * 6
