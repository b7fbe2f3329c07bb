"""Scans that NumPy bends by summing each tissue's own frequency, and maps as NumPy, NiBabel and MaRGE write them."""

import io
import itertools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest
import scans
from ismrmrd import xsd
from ismrmrd.serialization import ProtocolDeserializer
from scans import Array
from test_consoles import IFFT, refusal, warnings, write_ismrmrd
from test_marge import reply
from test_peers import COMMAND, recon, run, serialize

AXES = ("--axes", "partition,row,column")
DWELL = 50e-6
MAP = ("--field-map", "field.npy", "--dwell-time", 50)
SHAPE = (6, 48, 64)
# A function of the place along partitions, rows and columns, each from -1 to 1 across the field of view.
Shaped = Callable[[Array, Array, Array], Array]


def head(z: Array, y: Array, x: Array) -> Array:
    outer, inner = np.sqrt(z * z / 4 + y * y + x * x) / 0.65, np.hypot(y - 0.2, x + 0.15) / 0.25
    return np.asarray((1 / (1 + outer**20) - 0.5 / (1 + inner**8)) * np.exp(1j * (0.6 * x + 0.4 * y * y)))


def uneven(z: Array, y: Array, x: Array) -> Array:
    return 1500 * y + 1400 * x * x + 1200 * x * y + 500 * z + 900 * x - 300


def on_grid(function: Shaped, shape: tuple[int, ...] = SHAPE) -> Array:
    return function(*np.meshgrid(*((np.arange(side) - side // 2) * 2 / side for side in shape), indexing="ij"))


def bent(
    field: Shaped = uneven,
    tissue: Shaped = head,
    shape: tuple[int, ...] = SHAPE,
    *,
    delay: float = 0,
    sign: int = 1,
    oversampling: int = 1,
) -> Array:
    """The k-space, from three spins to a pixel. With `sign` -1 the field moves them the other way."""
    fine, samples = (*shape[:2], 3 * shape[2]), oversampling * shape[2]
    hertz, steps = on_grid(field, fine)[..., None], np.arange(samples) - samples // 2
    places = on_grid(lambda z, y, x: x, fine)[..., None] / (2 * oversampling)
    turns = places * steps + hertz * (sign * steps * DWELL / oversampling + delay)
    lines = (on_grid(tissue, fine)[..., None] * np.exp(-2j * np.pi * turns)).sum(2) / (3 * np.sqrt(samples))
    return scans.transform(lines, (0, 1), forward=True)


TRUTH, KSPACE = abs(on_grid(head)), bent()


def error(images: Array, truth: Array = TRUTH) -> float:
    return float(np.sqrt(np.mean((abs(images) - truth) ** 2)))


def straightened(kspace: Array, field: Array, *options: object) -> tuple[Array, list[dict[str, Any]]]:
    np.save("k.npy", kspace)
    np.save("field.npy", field)
    return recon("k.npy", *MAP, *(options if "--axes" in options else (*AXES, *options)))


def flags(report: list[dict[str, Any]]) -> list[bool]:
    return ["folded" in entry["flags"] for entry in report]


def test_shape_brightness_and_phase_are_the_true_ones() -> None:
    images, report = straightened(KSPACE, on_grid(uneven), *IFFT, "--complex")
    assert abs(images - on_grid(head)).max() < 0.03 and error(images) < 0.003
    assert error(scans.transform(KSPACE, (0, 1, 2))) > 0.09
    assert all(entry["straightened"] for entry in report) and not any(flags(report))
    Path("out.npy").unlink()
    assert not recon("k.npy", *AXES)[1][0]["straightened"]


def test_an_even_magnet_changes_nothing() -> None:
    kspace = scans.noise(3, 17, 21)
    images = straightened(kspace, np.zeros(kspace.shape), *IFFT)[0]
    np.testing.assert_allclose(images, abs(scans.transform(kspace, (0, 1, 2))), atol=3e-4)


@pytest.mark.parametrize("kind", ["whole", "coils", "padded", "partial", "lines"])
def test_the_network_does_as_well_as_in_an_even_magnet(kind: str) -> None:
    coils: list[Shaped] = [head]
    if kind == "coils":
        coils = [lambda z, y, x, a=a: head(z, y, x) * np.cos(0.8 + 0.6 * x + a) * 1j**a for a in (0, np.pi / 2)]
    rows = {"padded": abs(np.arange(48) - 23.5) < 18, "partial": np.arange(48) < 34}
    rows["lines"] = (abs(np.arange(48) - 24) < 7) | (np.random.default_rng(3).random(48) < 0.65)
    noise = 0.05 * scans.noise(len(coils), *SHAPE)
    errors = []
    for field in (uneven, lambda z, y, x: 0 * x):
        kspace = (np.array([bent(field, coil) for coil in coils]) + noise) * rows.get(kind, np.ones(48))[:, None]
        images, report = straightened(kspace, on_grid(field), "--axes", "coil,partition,row,column")
        assert {entry["path"] for entry in report} == {"network"} and not any(flags(report))
        errors.append(abs(images - TRUTH)[TRUTH > 0.1].mean())
    assert errors[0] < 1.2 * errors[1]


def test_errors_and_uncertainty_follow_the_image() -> None:
    """The field squeezes the image to 0.6 of its width and moves it, so straightening dims the noise by as much."""

    def squeezing(z: Array, y: Array, x: Array) -> Array:
        return (6 - 0.4 * 32 * x) / (64 * DWELL)

    kspace = bent(squeezing) + 0.08 * scans.noise(*SHAPE)
    images, report = straightened(kspace, on_grid(squeezing), "--uncertainty", "maps.npy")
    maps, (_, before) = np.load("maps.npy"), recon("k.npy", *AXES, "--uncertainty", "bent.npy")
    for name in ("predicted_error", "noise_sd"):
        assert report[3][name] == pytest.approx(0.6 * before[3][name], rel=1e-3)
    places = np.rint(38 + 0.6 * (np.arange(64) - 32)).astype(int)
    np.testing.assert_allclose(maps, 0.6 * np.load("bent.npy")[..., places], rtol=1e-3)


def test_a_map_has_the_axes_of_the_images_and_a_readout_may_go_down_the_rows() -> None:
    field = on_grid(uneven)
    options = ("--axes", "row,partition,column", "--readout", "row", *IFFT)
    images = straightened(KSPACE.transpose(2, 0, 1), field.transpose(2, 0, 1), *options)[0]
    assert error(images.transpose(1, 2, 0)) < 0.003
    echoes = np.stack([scans.transform(KSPACE, (0,))] * 2, -1)
    images = straightened(echoes, field, "--axes", "slice,row,column,echo", *IFFT)[0]
    assert error(images, TRUTH[..., None]) < 0.003


@pytest.mark.parametrize("air", ["random", "zero", "constant", "huge", "polynomial"])
def test_wild_values_in_the_air_leave_no_trace(air: str) -> None:
    radius, field = on_grid(lambda z, y, x: np.sqrt(z * z / 4 + y * y + x * x)), on_grid(uneven)
    wild = {
        "random": np.random.default_rng(2).uniform(-8e3, 8e3, SHAPE),
        "zero": 0,
        "constant": 3000,
        "huge": 3e38 * np.sign(field),
        "polynomial": field - 4e5 * (radius - 0.8) ** 2 * np.sin(9 * radius) * on_grid(lambda z, y, x: x),
    }[air]
    images, report = straightened(KSPACE + 0.01 * scans.noise(*SHAPE), np.where(radius < 0.8, field, wild), *IFFT)
    assert abs(images - TRUTH).max() < 0.2 and error(images) < 0.016 and not any(flags(report))


@pytest.mark.parametrize("path", ["network", "ifft"])
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: -2500 * np.exp(-((x / 0.12) ** 2)),
        lambda x: -1500.0 * (x > 0.1),
        lambda x: -3e4 * np.maximum(x - 0.1, 0) ** 2,
        lambda x: -2e4 * x,
    ],
)
def test_only_the_plane_with_a_fold_in_its_anatomy_is_flagged(fault: Callable[[Array], Array], path: str) -> None:
    def field(z: Array, y: Array, x: Array) -> Array:
        return 1000 * y + (z == 0) * fault(x)

    report = straightened(bent(field) + 0.04 * scans.noise(*SHAPE), on_grid(field), "--force", path)[1]
    assert flags(report) == [plane == 3 for plane in range(6)]


def raw_scan(kspace: Array, wanted: tuple[int, int, int], dwell_us: float) -> tuple[Any, list[Any]]:
    """Its voxels are 10 x 10 x 4 mm before any interpolation, and its middle is at (5, -20, 8)."""
    header = scans.header(kspace.shape[::-1], SHAPE[::-1])
    size = header.encoding[0].reconSpace.matrixSize
    size.z, size.y, size.x = wanted
    readouts = list(scans.readouts(kspace[None], 0, (5, -20, 8), (0.6, 0.8, 0)))
    for readout in readouts:
        readout.sample_time_us = dwell_us
    return header, readouts


def write_raw(header: Any, readouts: list[Any]) -> None:
    Path("scan.h5").unlink(missing_ok=True)
    write_ismrmrd(readouts, xml=xsd.ToXML(header).encode())


def test_a_raw_scan_gives_its_dwell_time_and_tissue_comes_back_from_the_oversampling() -> None:
    def field(z: Array, y: Array, x: Array) -> Array:
        return uneven(z, y, x) + 5000

    wanted = (6, 72, 96)
    scan = raw_scan(bent(field, oversampling=2), wanted, 25)
    write_raw(*scan)
    np.save("field.npy", on_grid(field, wanted))
    images = recon("scan.h5", "--field-map", "field.npy", *IFFT)[0]
    assert error(images, abs(on_grid(head, wanted))) < 0.004

    words = [COMMAND, "serve", "--stdio", "--field-map", "field.npy", *IFFT]
    stream = subprocess.run(words, input=serialize(*scan), capture_output=True, check=True).stdout
    replies = [one for one in ProtocolDeserializer(io.BytesIO(stream)).deserialize() if isinstance(one, ismrmrd.Image)]
    assert np.array_equal([one.data[0, 0] for one in replies], images) and replies[0].meta["straightened"] == "true"

    run(COMMAND, "recon", "scan.h5", "--field-map", "field.npy", "--output", "out.dcm")
    plane = pydicom.dcmread("out.dcm/plane-00003.dcm")
    assert "corrected with a field map" in plane.ImageComments and "field map" in plane.DerivationDescription


@pytest.mark.parametrize("form", ["sform", "qform"])
def test_a_nifti_map_on_a_grid_of_its_own_is_read_where_the_scan_lies(form: str) -> None:
    write_raw(*raw_scan(KSPACE, SHAPE, 50))
    to_ras = np.array([[0, 0, 12.0, -480], [-12, 0, 0, 480], [0, 10, 0, -30], [0, 0, 0, 1]])
    ras = nibabel.affines.apply_affine(to_ras, np.moveaxis(np.indices((81, 8, 81)), 0, -1))
    x, y, z = np.moveaxis(ras * (-1, -1, 1) - (5, -20, 8), -1, 0)
    hertz = uneven(z / 12, (0.6 * y - 0.8 * x) / 240, (0.6 * x + 0.8 * y) / 320)

    def write(affine: Array) -> None:
        image = nibabel.Nifti1Image(hertz, None, nibabel.Nifti1Header(endianness=">" if form == "qform" else "<"))
        image.set_data_dtype("i2" if form == "qform" else "f8")
        getattr(image, f"set_{form}")(affine, 1)
        nibabel.save(image, "field.nii.gz")

    write(to_ras)
    assert error(recon("scan.h5", "--field-map", "field.nii.gz", *IFFT)[0]) < 0.008
    write(to_ras + np.outer((0, 0, 42, 0), (0, 0, 0, 1)))
    assert "does not reach" in warnings("recon", "scan.h5", "--field-map", "field.nii.gz", "-o", "out.npy")
    assert flags(recon("scan.h5", "--field-map", "field.nii.gz")[1]) == [True, True, False, False, False, False]
    write(to_ras + np.outer((0, 0, 500, 0), (0, 0, 0, 1)))
    assert "outside the scan" in refusal("recon", "scan.h5", "--field-map", "field.nii.gz", "-o", "out.npy")


POLYNOMIAL = "2e-06 + -0.0003*(x**1) -4E-4*(y**1)+.0002*z\n + 0.004*(z**1)*(y**1) - (x - y)**2 / 400\n"


def marge_scan(orientation: tuple[int, ...], sign: int, delay: float = 0) -> tuple[Array, dict[str, Any]]:
    """In the field of that polynomial. The head lies off centre, in voxels of 2 x 3 x 5 mm."""
    extents, offsets = np.array([0.128, 0.144, 0.03]), np.array([0.01, -0.015, 0.005])

    def field(*places: Array) -> Array:
        along = (orientation.index(axis) for axis in range(3))
        x, y, z = (-places[2 - at] * extents[at] / 2 - offset for at, offset in zip(along, offsets, strict=True))
        return 42.576e6 * (2e-6 - 3e-4 * x - 4e-4 * y + 2e-4 * z + 4e-3 * z * y - (x - y) ** 2 / 400)

    more = {"axesOrientation": orientation, "fov": 100 * extents[np.argsort(orientation)], "dfov": 1e3 * offsets}
    more |= {"rd_direction": sign, "rd_grad_amplitude": sign / (42.576e6 * DWELL * 0.128)}
    return bent(field, sign=sign, delay=delay)[..., ::sign], more


@pytest.mark.parametrize(("orientation", "sign"), [*zip(itertools.permutations(range(3)), itertools.cycle((1, -1)))])
def test_marges_polynomial_serves_its_file_and_its_stream(orientation: tuple[int, ...], sign: int) -> None:
    Path("fit.txt").write_text(POLYNOMIAL)
    kspace, more = marge_scan(orientation, sign)
    scans.write_marge(Path("scan.mat"), kspace, **more)
    assert error(recon("scan.mat", "--field-map", "fit.txt", *IFFT)[0]) < 0.004 < error(recon("scan.mat")[0]) / 10
    gradient = more["rd_grad_amplitude"]
    stream = scans.mrd2(kspace, orientation=orientation, dfov=more["dfov"] / 1e3, readout_gradient_intensity=gradient)
    assert error(reply(stream, "--field-map", "fit.txt", "--reply-axes", "readout")[0].value.data[0]) < 0.004


def test_a_map_from_marges_scans_serves_another_protocol_and_patient_position() -> None:
    for name, delay in (("first", 0), ("second", 1e-4)):
        kspace, more = marge_scan((2, 0, 1), -1, delay)
        scans.write_marge(Path(f"{name}.mat"), kspace, **more)
    run(COMMAND, "field-map", "first.mat", "second.mat", "--delay", 100, "-o", "field.nii", "-o", "field.png")
    kspace, more = marge_scan((0, 2, 1), 1)
    scans.write_marge(Path("scan.mat"), kspace, **more)
    assert error(recon("scan.mat", "--field-map", "field.nii", "--patient-position", "HFP", *IFFT)[0]) < 0.01
    assert Path("field.png").read_bytes().startswith(b"\x89PNG")


def dots(z: Array, y: Array, x: Array) -> Array:
    return head(z, y, x) * (np.cos(7 * y) * np.cos(9 * x)) ** 4


@pytest.mark.parametrize(
    ("delay_us", "tissue", "coils", "is_forward"),
    [(100, head, 1, False), (1500, head, 1, True), (1000, dots, 1, False), (300, head, 2, False)],
)
def test_two_scans_give_the_field_at_the_true_places(delay_us: int, tissue: Any, coils: int, is_forward: bool) -> None:
    """The longer delays turn the phase several times across the head. The first of two coils is blind on one side."""
    gains: list[Shaped] = [lambda z, y, x: 0.5 + 0.5 * np.tanh(8 * y), lambda z, y, x: 0.5j - 0.5j * np.tanh(8 * y)]
    seen = [lambda *at, gain=gain: tissue(*at) * gain(*at) for gain in gains] if coils == 2 else [tissue]
    for seed, (name, delay) in enumerate((("first", 0), ("second", delay_us * 1e-6))):
        kspace = np.array([bent(uneven, one, delay=delay) for one in seen])
        kspace += 0.04 * scans.noise(*kspace.shape, seed=seed)
        np.save(name, kspace.conj() if is_forward else kspace)
    options = ("--axes", "coil,partition,row,column", "--dwell-time", 50, *["--forward-fft"] * is_forward)
    run(COMMAND, "field-map", "first.npy", "second.npy", "--delay", delay_us, *options, "--output", "field.npy")
    found, wanted, inside = np.load("field.npy"), on_grid(uneven), abs(on_grid(tissue)) > 0.3
    assert np.sqrt(np.mean((found - wanted)[inside] ** 2)) * 64 * DWELL < 0.08
    assert abs(found).max() < 1.7 * abs(wanted[inside]).max()


def test_what_cannot_be_a_map_or_give_one_is_refused_with_the_cause() -> None:
    np.save("k.npy", KSPACE)
    scans.write_marge(Path("scan.mat"), KSPACE, acqTime=3.2)
    field = on_grid(uneven)
    holed = np.where(np.arange(64) == 9, np.nan, field)
    for values, cause in ((field[:, 1:], "[6, 47, 64]"), (field[0], "shaped"), (holed, "[0, 0, 9]"), (KSPACE, "real")):
        np.save("field.npy", values)
        assert cause in refusal("recon", "k.npy", *AXES, *MAP, "-o", "out.npy")
    np.save("field.npy", field)
    assert "--dwell-time" in refusal("recon", "k.npy", *AXES, *MAP[:2], "-o", "out.npy")
    assert "input" in refusal("recon", "k.npy", *AXES, *MAP, "-o", "field.npy")
    assert error(recon("scan.mat", *MAP[:2], *IFFT)[0]) < 0.003

    texts = {"open('ran', 'w')": "byte 1", "x**y": "exponent", "1/x": "divide", "1/0": "infinite", "2 x": "byte 3"}
    for text, cause in (texts | {"(" * 9999: "nested", "(x*y)**17": "degree", "": "expected"}).items():
        Path("fit.txt").write_text(text)
        assert cause in refusal("recon", "scan.mat", "--field-map", "fit.txt", "-o", "out.npy")
    Path("fit.txt").write_text(POLYNOMIAL)
    assert "MaRGE" in refusal("recon", "k.npy", *AXES, "--field-map", "fit.txt", "-o", "out.npy")

    for second, cause in ((scans.noise(*SHAPE), "smooth field"), (0 * KSPACE, "smooth field"), (KSPACE[1:], "differ")):
        np.save("late.npy", second)
        words = ("field-map", "k.npy", "late.npy", *AXES, "--delay", 50, "--dwell-time", 50, "-o", "new.npy")
        assert cause in refusal(*words) and not Path("new.npy").exists()


def test_scans_off_the_grid_neither_give_a_map_nor_take_one() -> None:
    angles, radii = np.linspace(0, np.pi, 24, endpoint=False)[:, None], np.arange(-8, 8, 0.5)
    np.save("spokes.npy", np.stack([radii * np.sin(angles), radii * np.cos(angles)], -1))
    np.save("k.npy", scans.noise(24, 32))
    np.save("field.npy", np.zeros((16, 16)))
    options = ("--trajectory", "spokes.npy", "--matrix", "16x16", "-o", "out.npy")
    assert "off the grid" in refusal("recon", "k.npy", *MAP, *options)
    assert "off the grid" in refusal("field-map", "k.npy", "k.npy", "--delay", 50, *MAP[2:], *options)
