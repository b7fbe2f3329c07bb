"""The release build against real peers: `pytest tests/peers`, after `cargo build --release`.

Needs requirements.txt, and Debian's bart, ismrmrd-tools and valgrind.
"""

import io
import json
import shutil
import socket
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import ismrmrd
import nibabel
import numpy as np
import pytest
import scans
from ismrmrd.serialization import ConfigFile, ProtocolDeserializer, ProtocolSerializer
from scans import ROOT, Array

BUILD = ROOT / "target/release"
COMMAND = BUILD / "automap-gate"
HEAD = ROOT / "src/command/demo/head-96.npy"
Server = tuple[int, int]


@pytest.fixture
def server() -> Iterator[Server]:
    """The port and the process id of a server on loopback."""
    with subprocess.Popen([COMMAND, "serve", "--listen", "0"], stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        port = int(process.stderr.readline().split(":")[-1])
        with subprocess.Popen(["cat"], stdin=process.stderr, stdout=subprocess.DEVNULL):
            yield port, process.pid
            process.kill()


def run(*words: object, folder: Path | None = None) -> str:
    return subprocess.run([*map(str, words)], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def recon(source: object, *options: object) -> tuple[Array, list[dict[str, Any]]]:
    run(COMMAND, "recon", source, "--output", "out.npy", "--report", "report.json", *options)
    return np.load("out.npy"), json.loads(Path("report.json").read_text())["slices"]


def assert_close(found: Array, wanted: Array) -> None:
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * wanted.max(), strict=False)


def serialize(header: Any, readouts: Iterable[Any]) -> bytes:
    stream = io.BytesIO()
    with ProtocolSerializer(stream) as serializer:
        for message in (ConfigFile("default"), header, *readouts):
            serializer.serialize(message)
    return stream.getvalue()


def exchange(port: int, request: bytes) -> list[Any]:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as replies:
            return list(ProtocolDeserializer(replies).deserialize())


def test_ismrmrd_client_gets_the_images_and_verdicts_of_recon(server: Server) -> None:
    head = np.load(HEAD)
    readouts = [readout for index, one in enumerate(head) for readout in scans.readouts(one[None, None], index)]
    images = exchange(server[0], serialize(scans.header((96, 96, 1), (96, 96, 1)), readouts))
    wanted, report = recon(HEAD)
    assert np.array_equal([image.data[0, 0] for image in images], wanted)
    assert [image.meta["path"] for image in images] == [entry["path"] for entry in report]
    assert [json.loads(image.meta.get("lipschitz", "null")) for image in images] == [one["lipschitz"] for one in report]
    assert {image.meta["path"] for image in images} == {"network", "ifft"}


def test_ismrmrd_client_sends_a_3d_scan_on_two_coils_through_pipes() -> None:
    kspace = scans.noise(2, 3, 17, 40)
    request = serialize(scans.header((40, 17, 3), (20, 17, 3)), scans.readouts(kspace))
    words = [str(COMMAND), "serve", "--stdio", "--force", "ifft"]
    reply = subprocess.run(words, input=request, stdout=subprocess.PIPE, check=True).stdout
    images = list(ProtocolDeserializer(io.BytesIO(reply)).deserialize())
    wanted = np.linalg.norm(scans.transform(kspace, (1, 2, 3)), axis=0)[..., 10:30]
    assert_close(np.array([image.data[0, 0] for image in images]), wanted)
    assert [image.position[2] for image in images] == [-4, 0, 4]


def test_generator_file_gives_the_image_of_ismrmrds_own_recon() -> None:
    run("ismrmrd_generate_cartesian_shepp_logan", "-m", 48, "-c", 4, "-r", 1, "-o", "scan.h5")
    run("ismrmrd_recon_cartesian_2d", shutil.copy("scan.h5", "theirs.h5"))
    with h5py.File("theirs.h5") as file:
        assert_close(recon("scan.h5", "--force", "ifft")[0], file["dataset/cpp/data"][0, 0] / np.sqrt(96 * 48))


def test_generator_noise_scan_gives_the_noise_level() -> None:
    run("ismrmrd_generate_cartesian_shepp_logan", "-m", 128, "-c", 1, "-r", 2, "-n", 0.2, "-C", "-o", "scan.h5")
    images, report = recon("scan.h5")
    with ismrmrd.Dataset("scan.h5") as dataset:
        in_band = scans.transform(dataset.read_acquisition(0).data, (-1,))[:, 64:192]
    measured = np.sqrt(np.mean(abs(in_band) ** 2) / 2)
    assert images.shape == (2, 1, 128, 128)
    assert [entry["noise_sd"] for entry in report] == pytest.approx([measured] * 2, rel=0.02)


@pytest.mark.parametrize(("options", "axes"), [("-s 4 -x 49", 3), ("-3 -x 20", 7)])
def test_bart_agrees(options: str, axes: int) -> None:
    run("bart", "phantom", "-k", *options.split(), "k")
    run("bart", "fft", "-i", "-u", axes, "k", "coils")
    run("bart", "rss", 8, "coils", "theirs")
    run(COMMAND, "recon", "k", "--output", "ours.cfl", "--force", "ifft")
    run("bart", "nrmse", "-t", 1e-5, "theirs", "ours")


@pytest.mark.parametrize("read", [(1, 0, 0), (-1, 0, 0), (0.6, 0.8, 0)])
def test_nibabel_finds_each_marker_where_it_lay(read: scans.Triple) -> None:
    scans.write_markers(Path("scan.h5"), (0, 10, 5, 15), read)
    run(COMMAND, "recon", "scan.h5", "--output", "out.nii")
    volume: Any = nibabel.load("out.nii")
    voxels = np.argwhere(volume.get_fdata() > 0.5)
    wanted = np.array([(-20 * read[0], -20 * read[1], height) for height in (0, 5, 10, 15)])
    np.testing.assert_allclose(voxels @ volume.affine[:3, :3].T + volume.affine[:3, 3], wanted, atol=1e-4)
    assert volume.get_fdata()[tuple(voxels.T)] == pytest.approx([1, 2, 3, 4], rel=1e-5)


def test_nifti_invents_no_geometry() -> None:
    scans.write_markers(Path("uneven.h5"), (0, 5, 15))
    with pytest.raises(subprocess.CalledProcessError):
        run(COMMAND, "recon", "uneven.h5", "--output", "out.nii")
    run("ismrmrd_generate_cartesian_shepp_logan", "-m", 16, "-c", 1, "-o", "unplaced.h5")
    run(COMMAND, "recon", "unplaced.h5", "--output", "out.nii.gz")
    header: Any = nibabel.load("out.nii.gz").header
    assert (header["sform_code"], header["qform_code"], header.get_zooms()[:2]) == (0, 0, (18.75, 18.75))


def compile_c(source: str) -> Path:
    flags = ("-O1", "-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include")
    run("cc", *flags, ROOT / source, f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lautomap_gate", "-lm", "-o", "program")
    return Path("program").resolve()


def test_examples_give_the_paths_of_recon() -> None:
    wanted = [entry["path"] for entry in recon(HEAD)[1]]
    run("cc", ROOT / "examples/firmware.c", f"-I{ROOT}/include", BUILD / "libautomap_gate.a", "-lm", "-o", "firmware")
    for printed in (
        run("./firmware", HEAD),
        run("cargo", "run", "--quiet", "--release", "--example", "firmware", folder=ROOT),
    ):
        assert [line.split(":")[0] for line in printed.splitlines() if ":" in line] == wanted


def test_c_interface_is_clean_under_valgrind() -> None:
    checks = ("--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=definite", "--show-possibly-lost=no")
    run("valgrind", "--quiet", *checks, compile_c("tests/peers/endurance.c"), 24)


def test_endurance_of_the_c_interface() -> None:
    printed = run(compile_c("tests/peers/endurance.c"), 100_000)
    assert printed.startswith("100000 slices") and " 0 allocations" not in printed, "the counter must see the load"


def test_endurance_of_the_server(server: Server) -> None:
    port, process = server

    def request(side: int, fault: complex = 0) -> bytes:
        kspace = scans.noise(2, 2, side, 32)
        kspace[0, 0, 3, 5] += fault
        return serialize(scans.header((32, side, 2), (16, side, 2)), scans.readouts(kspace))

    def outcome(request: bytes) -> list[object]:
        replies = exchange(port, request)
        return [one if isinstance(one, str) else (one.data.tobytes(), one.meta["ImageComments"]) for one in replies]

    def resident_kb() -> int:
        return int(Path(f"/proc/{process}/status").read_text().split("VmRSS:")[1].split()[0])

    requests = [request(16), request(16, 1e4), request(16, np.nan), request(16)[:9000], b"nonsense", request(19)]
    first = [outcome(request) for request in requests]
    assert [len(replies) for replies in first] == [2, 2, 3, 3, 1, 2]
    memory = []
    for scan in range(1000):
        assert outcome(requests[scan % len(requests)]) == first[scan % len(requests)]
        memory.append(resident_kb())
    early, late = max(memory[100:300]), max(memory[800:])
    print(f"resident: {early} kB over scans 100 to 300, {late} kB over the last 200")
    assert late <= 1.1 * early
