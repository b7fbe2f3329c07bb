"""Files as other people's software writes them."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import nibabel
import numpy as np
import pytest
import scans
import scipy.io
from ismrmrd import xsd
from scans import Array
from test_peers import COMMAND, assert_close, recon, run, serialize

IFFT = ("--force", "ifft")
VOLUME = scans.noise(6, 17, 20)
IMAGES = abs(scans.transform(VOLUME, (0, 1, 2)))


def refusal(*words: object) -> str:
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    return done.stderr


def warnings(*words: object) -> str:
    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, check=True).stderr


def write_ismrmrd(readouts: Any, group: str = "dataset", xml: bytes | None = None) -> None:
    with ismrmrd.Dataset("scan.h5", group) as dataset:
        dataset.write_xml_header(xml or xsd.ToXML(scans.header((20, 17, 6), (20, 17, 6))))
        for readout in readouts:
            dataset.append_acquisition(readout)


def in_hdf5(name: str, array: Array, **options: Any) -> Callable[[str], None]:
    def write(path: str) -> None:
        with h5py.File(path, "w", **options) as file:
            file[name], file["notes"] = array, np.ones((3, 3))
        if "userblock_size" in options:
            with Path(path).open("r+b") as raw:
                raw.write(b"MATLAB 7.3 MAT-file")

    return write


def as_records(array: Array, layout: Any) -> Array:
    records = np.zeros(array.shape, layout)
    records["real"], records["imag"] = array.real, array.imag
    return records


PARTS = np.stack([VOLUME.real, VOLUME.imag], -1)
MATLAB = [("real", "f8"), ("imag", "f8")]
CONTAINERS: dict[str, Callable[[str], object]] = {
    "parts.npz": lambda path: np.savez(path, signal=np.asfortranarray(PARTS), names=np.array(["a"], object)),
    "records.npy": lambda path: np.save(path, as_records(VOLUME, MATLAB)),
    "single.mat": lambda path: scipy.io.savemat(path, {"k": VOLUME, "te": np.int32(3)}),
    "parts.mat": lambda path: scipy.io.savemat(path, {"k": PARTS}, do_compression=True),
    "nested.h5": in_hdf5("a/b/signal", VOLUME.astype(">c16"), libver="latest"),
    "parts.h5": in_hdf5("signal", PARTS),
    "padded.h5": in_hdf5("signal", as_records(VOLUME, [("imag", "f4"), ("spare", "u1"), ("real", "f4")])),
    "version-7.3.mat": in_hdf5("k", as_records(VOLUME.T, MATLAB), userblock_size=512),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_any_bare_array_takes_axes(name: str) -> None:
    CONTAINERS[name](name)
    assert_close(recon(name, "--axes", "partition,row,column", *IFFT)[0], IMAGES)


def test_fastmri_is_cropped_as_its_own_code_crops_and_m4raw_keeps_its_gap() -> None:
    def write(kspace: Array, xml: str) -> Array:
        with h5py.File("scan.h5", "w") as file:
            file["kspace"], file["ismrmrd_header"] = kspace, xml.encode()
        images: Array = np.linalg.norm(scans.transform(kspace), axis=1)
        return images

    narrow = write(scans.noise(1, 2, 24, 9), xsd.ToXML(scans.header((24, 9, 1), (12, 12, 1))))
    assert_close(recon("scan.h5", *IFFT)[0], narrow[:, 7:16])
    xml = xsd.ToXML(scans.header((256, 256, 1), (256, 256, 1)))
    write(scans.noise(2, 4, 256, 256), xml.replace(">2560<", ">240<").replace(">4<", ">5<"))
    run(COMMAND, "recon", "scan.h5", "--output", "out.nii", *IFFT)
    header: Any = nibabel.load("out.nii").header
    assert header.get_zooms() == (0.9375, 0.9375, 6)


def test_readouts_are_found_by_field_names_in_any_layout_and_group() -> None:
    def unusual(dtype: Any) -> Any:
        """Every record backwards and padded, and every number big-endian."""
        if dtype.names:
            return np.dtype([("spare", "u1"), *((name, unusual(dtype[name])) for name in reversed(dtype.names))])
        return h5py.vlen_dtype("f8") if dtype.kind == "O" else np.dtype((dtype.base.newbyteorder(">"), dtype.shape))

    def copy(source: Array, target: Array) -> None:
        for name in source.dtype.names or ():
            if source.dtype[name].names:
                copy(source[name], target[name])
            else:
                target[name] = source[name]

    noise = list(scans.readouts(VOLUME[None, :1]))
    for readout in noise:
        readout.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    write_ismrmrd(noise, "adjustment")
    write_ismrmrd(scans.readouts(VOLUME[None]))
    with h5py.File("scan.h5", "r+") as file:
        usual = file["dataset/data"][()]
        records = np.zeros(len(usual), unusual(usual.dtype))
        copy(usual, records)
        file["study/first/data"], file["study/first/xml"] = records, np.bytes_(file["dataset/xml"][0])
    assert "`dataset`, `study/first`" in refusal("recon", "scan.h5", "--output", "out.npy")
    assert_close(recon("scan.h5", "--dataset", "/study/first", *IFFT)[0], IMAGES)
    with h5py.File("scan.h5", "r+") as file:
        del file["dataset"]
    assert_close(recon("scan.h5", *IFFT)[0], IMAGES)


def test_a_stored_stream_of_version_1_is_a_scan() -> None:
    Path("scan.mrd").write_bytes(serialize(scans.header((20, 17, 6), (20, 17, 6)), scans.readouts(VOLUME[None])))
    assert_close(recon("scan.mrd", *IFFT)[0], IMAGES)


@pytest.mark.parametrize("is_compressed", [False, True])
def test_kspace_is_found_inside_matlabs_structures_and_cells(is_compressed: bool) -> None:
    def write(content: dict[str, object]) -> None:
        scipy.io.savemat("scan.mat", content, do_compression=is_compressed)

    options = ("--axes", "partition,row,column", *IFFT)
    write({"scan": {"name": "a", "none": [], "raw": {"te": 3.0, "kspace": VOLUME}, "last": 1}})
    assert_close(recon("scan.mat", *options)[0], IMAGES)
    pair = np.array([(1.0, 0 * VOLUME), (2.0, VOLUME)], [("te", object), ("k", object)])
    write({"img": VOLUME[::-1], "cells": np.array(["a", VOLUME], object), "pair": pair})
    assert "`img`, `cells{2}`, `pair(1).k`, `pair(2).k`" in refusal("recon", "scan.mat", "--output", "out.npy")
    for name in ("cells{2}", "pair(2).k"):
        assert_close(recon("scan.mat", "--dataset", name, *options)[0], IMAGES)


def test_the_manuals_way_for_mri4all_gives_the_consoles_own_image() -> None:
    """A point's signal, which the console's forward FFT would put 1, 2 and -3 pixels from the middle."""
    offsets = np.array([(line, partition) for line in range(-3, 5) for partition in range(-1, 3)])
    degrees = 117.0 * np.arange(len(offsets))
    turns = -offsets[:, 1:] / 4 - 2 * offsets[:, :1] / 8 - 3 * np.arange(-8, 8) / 16 - degrees[:, None] / 360
    for name, array in (("raw", np.exp(2j * np.pi * turns)), ("pe_order", offsets), ("adc_phase", degrees)):
        np.save(name, array)
    manual: dict[str, Any] = {}
    exec((scans.ROOT / "docs/consoles.md").read_text().split("```python")[-1].split("```")[0], manual)
    np.save("k.npy", manual["sort_basic3d"](".", (4, 8, 16)))
    images = recon("k.npy", "--axes", "partition,row,column", "--forward-fft", *IFFT)[0]
    assert images[2 + 1, 4 + 2, 8 - 3] == pytest.approx(np.sqrt(images.size))
