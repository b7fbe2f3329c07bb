"""The folder that `cargo xtask dist` fills: its shared library is small, versioned, and opens stored models."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXPORTED = ROOT / "tests/fixtures/exported"
CASES = json.loads((EXPORTED / "cases.json").read_text())
MOST_BYTES = 12_000_000


def output_of(*arguments, **options):
    return subprocess.run(list(map(str, arguments)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of("cargo", "xtask", "dist", "--output", folder, cwd=ROOT)
    return folder


def refusal(folder, model, rows, columns):
    """Why the library does not open a model, or nothing if it does. Opening replays the model's known output."""
    library, engine = ctypes.CDLL(str(folder / "lib/libautomap_gate.so")), ctypes.c_void_p()
    message, size = ctypes.create_string_buffer(1000), ctypes.c_size_t
    status = library.automap_open(
        ctypes.byref(engine), bytes(model), size(rows), size(columns), None, message, size(1000)
    )
    library.automap_close(engine)
    return message.value.decode() if status else None


def test_the_library_is_small(folder):
    assert (folder / "lib/libautomap_gate.so").stat().st_size < MOST_BYTES


def test_the_manuals_lines_for_c_give_a_small_program(folder):
    lines = re.search(r"## C\n\n```sh\n(.*?)```", (ROOT / "docs/integration.md").read_text(), re.S)[1].splitlines()
    # The fixture has run the first line already, into a folder of its own.
    assert lines[0] == "cargo xtask dist --output target/dist"
    assert "network" in output_of("sh", "-ec", "\n".join(lines[1:]).replace("target/dist", str(folder)), cwd=ROOT)
    assert (ROOT / "target/firmware").stat().st_size < MOST_BYTES


def test_an_engine_adds_as_much_resident_data_as_it_reports(folder):
    def resident():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    library, engine, size = ctypes.CDLL(str(folder / "lib/libautomap_gate.so")), ctypes.c_void_p(), ctypes.c_size_t
    library.automap_reserved_bytes.restype = size
    ctypes.CDLL(None).malloc_trim(size(0))
    before = resident()
    assert library.automap_open(ctypes.byref(engine), None, size(128), size(128), None, None, size(0)) == 0
    ctypes.CDLL(None).malloc_trim(size(0))
    assert resident() - before == pytest.approx(library.automap_reserved_bytes(engine), rel=0.2)
    library.automap_close(engine)


def test_a_program_needs_the_library_by_its_versioned_name(folder, tmp_path):
    flags = output_of(
        "pkg-config",
        "--cflags",
        "--libs",
        "automap-gate",
        env=os.environ | {"PKG_CONFIG_PATH": str(folder / "lib/pkgconfig")},
    )
    output_of("cc", ROOT / "examples/firmware.c", *flags.split(), "-lm", "-o", tmp_path / "firmware")
    (needed,) = re.findall(r"\[(libautomap_gate.*)\]", output_of("readelf", "--dynamic", tmp_path / "firmware"))
    assert re.fullmatch(r"libautomap_gate\.so\.[0-9.]+", needed)
    assert output_of(
        tmp_path / "firmware", ROOT / "src/command/demo/head-96.npy", env={"LD_LIBRARY_PATH": str(folder / "lib")}
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["model"])
def test_real_exports_open_without_stock_tract(folder, case, tmp_path):
    model = tmp_path / "model.onnx"
    output_of(folder / "bin/automap-gate", "import", case["model"], *case["options"], "--output", model, cwd=EXPORTED)
    cause = refusal(folder, model, 9, 8)
    assert "(Erf)" in cause and "stock-nodes" in cause if case["allocates"] else cause is None


@pytest.mark.parametrize(
    ("model", "rows", "columns"),
    [
        ("tests/fixtures/format-1/default.onnx", 70, 49),
        ("tests/fixtures/format-1/masked.onnx", 24, 20),
        ("models/automap-32.onnx", 32, 32),
    ],
)
def test_models_of_the_first_release_open(folder, model, rows, columns):
    assert refusal(folder, ROOT / model, rows, columns) is None


def test_the_rust_example_is_small_and_runs(tmp_path):
    # Cargo would compile every dependency again for another linker, so rustc links the example.
    output_of("cargo", "build", "--release", "--lib", "--no-default-features", cwd=ROOT)
    built, program = ROOT / "target/release", tmp_path / "firmware"
    options = ["--edition=2024", "-O", "-Cstrip=symbols", f"-Clinker={ROOT}/examples/link-small", "-L", built / "deps"]
    library = f"automap_gate={built}/libautomap_gate.rlib"
    output_of("rustc", *options, "--extern", library, ROOT / "examples/firmware.rs", "-o", program)
    assert program.stat().st_size < MOST_BYTES
    assert "network" in output_of(program)
