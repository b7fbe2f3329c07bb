"""Scans off the grid as BART, ISMRMRD, MRD v2 and MaRGE write them, and through real C."""

import io
import subprocess
from pathlib import Path
from typing import Any

import ismrmrd
import mrd
import nibabel
import numpy as np
import pytest
import scans
import scipy.io
from ismrmrd import xsd
from ismrmrd.serialization import ProtocolDeserializer
from scans import Array
from test_peers import COMMAND, assert_close, compile_c, recon, run, serialize

IFFT = ("--force", "ifft")


def measure(image: Array, places: Array) -> Array:
    """The unitary transform of (..., plane, row, column), summed term by term at places (readout, sample, axis)."""
    waves = [
        np.exp(-2j * np.pi * places[..., axis, None] * (np.arange(side) - side // 2) / side) / np.sqrt(side)
        for axis, side in enumerate(image.shape[-3:])
    ]
    samples: Array = np.einsum("...zyx,rsx,rsy,rsz->...rs", image, *waves[::-1], optimize=("greedy", 10**8))
    return samples.astype(np.complex64)


def spiral(side: int, arms: int = 12) -> Array:
    along = np.linspace(0, 1, 10 * side) ** 0.6
    turned = side / 2 * along * np.exp(2j * np.pi * (side / 16 * along + np.arange(arms)[:, None] / arms))
    return np.stack([0 * turned.real, turned.imag, turned.real], -1).astype(np.float32)


def off(found: Array, wanted: Array) -> float:
    return float(np.linalg.norm(abs(found.squeeze()) - abs(wanted.squeeze())) / np.linalg.norm(wanted))


def of_array(samples: Array, places: Array, matrix: str, *options: object) -> tuple[Array, list[dict[str, Any]]]:
    np.save("samples.npy", samples)
    np.save("places.npy", places)
    return recon("samples.npy", "--axes", "coil,row,column", "--trajectory", "places.npy", "--matrix", matrix, *options)


def two_coils_and_an_antenna(places: Array, side: int) -> Array:
    image, ramp = scans.ball(1, side, side), np.linspace(0.3, 1, side)
    samples = measure(np.array([image * ramp, 1j * image * ramp[::-1], 0 * image]), places)
    interference, *own_noise = scans.noise(4, *places.shape[:2])
    heard = np.array([0.2, 0.2j, 1])[:, None, None] * interference
    return np.asarray(samples + heard + 0.03 * np.array(own_noise), np.complex64)


def read_cfl(name: str) -> Array:
    """The slowest dimension comes first."""
    sizes = Path(f"{name}.hdr").read_text().splitlines()[1].split()
    return np.fromfile(f"{name}.cfl", np.complex64).reshape([int(size) for size in sizes[::-1]]).squeeze()


def write_cfl(name: str, array: Array) -> None:
    Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape[::-1]))}\n")
    array.astype(np.complex64).tofile(f"{name}.cfl")


@pytest.mark.parametrize(
    ("words", "shape", "matrix"),
    [
        (("-r", "-x48", "-o2", "-y96"), (1, 48, 48), "48x48"),
        (("-r", "-G", "-c", "-x48", "-o2", "-y144"), (1, 48, 48), "48x48"),
        (("-r", "-3", "-G", "-x24", "-o2", "-y1200"), (24, 24, 24), "24x24x24"),
    ],
)
def test_barts_trajectory_and_samples_give_the_image(words: tuple[str], shape: tuple[int, ...], matrix: str) -> None:
    image = scans.ball(*shape)
    write_cfl("image", np.array([image, 0.5j * image]))
    run("bart", "traj", *words, "places")
    run("bart", "nufft", "places", "image", "samples")
    options = ("--trajectory", "places", "--matrix", matrix, "--antennas", "none", *IFFT)
    run(COMMAND, "recon", "samples", "--output", "ours.cfl", *options)
    run("bart", "rss", 8, "image", "wanted")
    assert read_cfl("ours").shape == read_cfl("wanted").shape
    assert off(read_cfl("ours"), read_cfl("wanted")) < 0.08


def spiral_header(side: int) -> Any:
    header = scans.header((side, side, 1), (side, side, 1))
    header.encoding[0].trajectory = xsd.trajectoryType.SPIRAL
    return header


def arms(samples: Array, trajectories: Array | None) -> list[Any]:
    readouts = []
    for arm in range(samples.shape[1]):
        readouts.append(
            ismrmrd.Acquisition.from_array(samples[:, arm], None if trajectories is None else trajectories[arm])
        )
        readouts[-1].idx.kspace_encode_step_1 = arm
    return readouts


@pytest.mark.parametrize("is_carried", [True, False])
def test_a_spiral_with_an_antenna_is_the_same_as_array_file_and_stream(is_carried: bool) -> None:
    places = spiral(64)
    samples = two_coils_and_an_antenna(places, 64)
    wanted, (entry,) = of_array(samples, places[..., 1:], "64x64")
    assert (entry["channels"]["coils"], entry["channels"]["antennas"]) == ([0, 1], [2])
    with_weights = np.stack([places[..., 2] / 64, places[..., 1] / 64, np.linalg.norm(places, axis=-1)], -1)
    readouts = arms(samples, with_weights if is_carried else None)
    options = () if is_carried else ("--trajectory", "places.npy", "--matrix", "64x64")
    with ismrmrd.Dataset("scan.h5") as dataset:
        dataset.write_xml_header(xsd.ToXML(spiral_header(64)))
        for readout in readouts:
            dataset.append_acquisition(readout)
    assert_close(recon("scan.h5", *options)[0][0], wanted)
    request = serialize(spiral_header(64), readouts)
    reply = subprocess.run([COMMAND, "serve", "--stdio", *options], input=request, capture_output=True, check=True)
    (image,) = ProtocolDeserializer(io.BytesIO(reply.stdout)).deserialize()
    assert_close(image.data[0, 0], wanted)


@pytest.mark.parametrize("readouts", [12, 1])
@pytest.mark.parametrize("is_tone", [True, False])
def test_an_antenna_cancels_interference_on_readouts_that_all_pass_the_echo(readouts: int, is_tone: bool) -> None:
    places = spiral(64).reshape(readouts, -1, 3)
    source, *own_noise = scans.noise(3, *places.shape[:2])
    if is_tone:
        source = 2 * np.exp(1j * (0.7 * np.arange(places.shape[1]) + np.angle(source[:, :1])))
    quiet = measure(np.array([1, 0])[:, None, None, None] * scans.ball(1, 64, 64), places) + 0.03 * np.array(own_noise)
    loud = quiet + np.array([0.3j, 1])[:, None, None] * source
    images, (entry,) = of_array(loud, places, "64x64", *IFFT)
    assert entry["channels"]["antenna_gain_db"] > 10 and entry["flags"] == []
    assert off(images, of_array(quiet[:1], places, "64x64", *IFFT)[0]) < 0.05


def test_a_stack_of_spirals_in_mrd_v2_comes_back_as_one_volume() -> None:
    image, places = scans.ball(6, 32, 32), spiral(32)
    space = mrd.EncodingSpaceType(
        matrix_size=mrd.MatrixSizeType(x=32, y=32, z=6), field_of_view_mm=mrd.FieldOfViewMm(x=200, y=200, z=60)
    )
    encoding = mrd.EncodingType(encoded_space=space, recon_space=space, trajectory=mrd.Trajectory.SPIRAL)
    items = []
    for partition in range(6):
        for arm, samples in enumerate(measure(image, places + np.array([partition - 3, 0, 0]))):
            head = mrd.AcquisitionHeader(
                idx=mrd.EncodingCounters(kspace_encode_step_1=arm, kspace_encode_step_2=partition)
            )
            trajectory = np.ascontiguousarray(places[arm, :, :0:-1].T)
            items.append(
                mrd.StreamItem.Acquisition(mrd.Acquisition(head=head, data=samples[None], trajectory=trajectory))
            )
    with mrd.BinaryMrdWriter("scan.mrd") as writer:
        writer.write_header(mrd.Header(encoding=[encoding]))
        writer.write_data(items)
    images = recon("scan.mrd", *IFFT)[0]
    assert off(images, image) < 0.08
    request = Path("scan.mrd").read_bytes()
    reply = subprocess.run([COMMAND, "serve", "--stdio", *IFFT], input=request, capture_output=True, check=True)
    with mrd.BinaryMrdReader(io.BytesIO(reply.stdout)) as reader:
        reader.read_header()
        (item,) = reader.read_data()
    assert_close(item.value.data[0], images)


def write_petra(image: Array, **more: Any) -> Array:
    """Voxels of 4 x 6 x 10 mm along read, phase and partition. The object lies at minus `dfov`. Gives the places."""
    sides, number = np.array(image.shape), np.arange(1500)
    height, turn = 1 - (number + 0.5) / 750, number * np.pi * (3 - np.sqrt(5))
    across = np.sqrt(1 - height**2)
    directions = np.stack([height, across * np.sin(turn), across * np.cos(turn)], -1)
    spokes = (directions[:, None] * np.linspace(0.15, 0.55, 20)[:, None] * sides).reshape(-1, 3)
    grid = np.indices(image.shape).reshape(3, -1).T - sides // 2
    places = np.concatenate([spokes, grid[np.linalg.norm(grid / sides, axis=1) < 0.15]])
    millimetres, dfov = sides[::-1] * [4, 6, 10], np.array([8.0, -18.0, 10.0])
    k = places[:, ::-1] / (1e-3 * millimetres)
    signal = measure(image, places[None])[0] * np.exp(2j * np.pi * k @ (1e-3 * dfov))
    content = {
        "seqName": "PETRA",
        "kSpaceRaw": np.column_stack([k, signal, signal.real, signal.imag]),
        "nPoints": sides[::-1],
        "fov": millimetres / 10,
        "dfov": dfov,
        "axesOrientation": [2, 0, 1],
    }
    scipy.io.savemat("petra.mat", content | more)
    return np.asarray(places[None])


def test_marges_petra_has_its_image_voxels_and_place() -> None:
    image = scans.ball(16, 20, 24)
    places = write_petra(image)
    images, _ = recon("petra.mat", "--output", "petra.nii", "--patient-position", "FFS", *IFFT)
    assert_close(images, of_array(measure(image[None], places), places, "20x24x16", *IFFT)[0])
    assert off(images, image) < 0.2
    volume: Any = nibabel.load("petra.nii")
    assert volume.header.get_zooms() == (4, 6, 10)
    # Read is the magnet's z, towards the left. Phase is x, towards the feet. The partitions are y, towards the back.
    np.testing.assert_allclose(volume.affine @ [12, 10, 8, 1], [8, 10, -18, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("more", "options", "cause"),
    [
        ({"fov": [20.0, 12.0, 16.0]}, (), "along the columns"),
        ({"fov": []}, (), "`fov`"),
        ({"kSpaceRaw": np.ones((9, 3), complex)}, (), "`kSpaceRaw`"),
        ({}, ("--field-map", "map.npy", "--dwell-time", "10"), "field map"),
    ],
)
def test_a_petra_scan_is_refused_with_the_cause(more: dict[str, Any], options: tuple[str], cause: str) -> None:
    write_petra(scans.ball(16, 20, 24), **more)
    np.save("map.npy", np.zeros((16, 20, 24)))
    words = [COMMAND, "recon", "petra.mat", "--output", "out.npy", *options]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and cause in done.stderr and not Path("out.npy").exists()


def through_c(kind: str, kspace: Array, extra: Array, side: int) -> tuple[Array, str]:
    kspace.astype(np.complex64).tofile("kspace.raw")
    extra.tofile("extra.raw")
    printed = run(compile_c("tests/peers/gaps.c"), kind, side, *kspace.shape, "kspace.raw", "extra.raw", "image.raw")
    return np.fromfile("image.raw", np.float32).reshape(side, side), printed.strip()


def test_c_takes_a_trajectory_at_load_and_never_allocates() -> None:
    places = spiral(64)[..., 1:]
    samples = two_coils_and_an_antenna(spiral(64), 64)
    image, path = through_c("trajectory", samples, places, 64)
    wanted, (entry,) = of_array(samples, places, "64x64", "--threshold", 9)
    assert np.array_equal(image, wanted) and path == entry["path"] == "network"


def test_c_takes_calibration_lines_with_a_frame_and_never_allocates() -> None:
    y, x = np.mgrid[-1:1:64j, -1:1:64j]
    seen = scans.ball(1, 64, 64) * 0.4 * np.exp((1 + 0.5j) * np.array([y, -y, x, -x]))
    whole, line = scans.transform(seen, forward=True), np.arange(-32, 32)[:, None]
    kspace = (whole + 0.02 * scans.noise(4, 64, 64)) * (line % 2 == 0)
    lines = ((0.5 * whole + 0.02 * scans.noise(4, 64, 64, seed=2)) * (abs(line) < 8)).astype(np.complex64)
    image, path = through_c("calibration", kspace, lines, 64)
    np.save("kspace.npy", kspace.astype(np.complex64))
    np.save("lines.npy", lines[:, 25:40])
    wanted, (entry,) = recon("kspace.npy", "--axes", "coil,row,column", "--calibration", "lines.npy", "--threshold", 9)
    assert np.array_equal(image, wanted) and path == entry["path"] == "network"
    assert off(image, np.linalg.norm(seen, axis=0)) < 0.08
