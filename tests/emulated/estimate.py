"""Estimates where we stand beside ONNX Runtime on ARM cores. Nothing here is a measured time.

Arguments: the folder that `arm-estimate` has filled, and our benchmark built for AArch64. qemu counts how often each
block of instructions runs, and llvm-mca gives each block's cycles on a core, as if every load hit the first cache.
"""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "xtask/src/bench"))
import peers  # noqa: E402

SIDE = 120
# Each core's part number, a core of qemu's with the same instructions, and its model in llvm-mca, which knows the A76
# as its twin for servers.
CORES = {
    "Cortex-A53": (0xD03, "cortex-a53", "cortex-a53"),
    "Cortex-A72": (0xD08, "cortex-a72", "cortex-a72"),
    "Cortex-A55": (0xD05, "cortex-a76", "cortex-a55"),
    "Cortex-A76": (0xD0B, "cortex-a76", "neoverse-n1"),
}
# The blocks that hold this share of the instructions are modelled, and the rest are taken to be like them.
MODELLED = 0.99
ITERATIONS = 20
PAGE_BYTES = 4096
# llvm-mca charges a call a hundred cycles, but the blocks that it leads to are counted by themselves.
UNMODELLED = re.compile(r"(bl|blr|br|ret|svc)\b")
PEER = f"""
import os, sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
for path in sys.argv[1:]:
    session = onnxruntime.InferenceSession(path, options)
    feed = {{session.get_inputs()[0].name: numpy.ones((1, 3, {SIDE}, {SIDE}), "f4")}}
    for _ in range(2):
        session.run(None, feed)
    os.getppid()
    session.run(None, feed)
    os.getppid()
"""

Blocks = Counter[tuple[str, ...]]


def marked_parts(folder: Path, core: str, *command: object) -> list[Blocks]:
    """What ran before each mark."""
    qemu = ["qemu-aarch64", "-cpu", core, "-L", folder, "-plugin", folder / "blocks.so", *command]
    environment = os.environ | {"PYTHONHOME": str(folder / "usr"), "PYTHONPATH": str(folder / "packages")}
    environment |= {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(list(map(str, qemu)), env=environment, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} ended with status {done.returncode}: {done.stderr[-2000:]}")
    return [rejoined(part) for part in done.stderr.split("mark\n")]


def rejoined(lines: str) -> Blocks:
    """qemu cuts a block at the end of a page, and a loop in two pieces would be modelled otherwise than in one."""
    counts, words = Counter(), {}
    for _, count, address, *block in (line.split() for line in lines.splitlines() if line.startswith("block ")):
        counts[int(address)] += int(count)
        words[int(address)] = tuple(block)
    blocks: Blocks = Counter()
    for address, block in sorted(words.items()):
        end, is_branch = address + 4 * len(block), int(block[-1], 16) >> 26 & 0b111 == 0b101
        if end % PAGE_BYTES == 0 and not is_branch and end in words:
            block, counts[end] = block + words[end], counts[end] - counts[address]
        blocks[block] += counts[address]
    return +blocks


def instructions(blocks: Blocks) -> int:
    return sum(count * len(block) for block, count in blocks.items())


def llvm(tool: str, text: str, *options: str) -> str:
    command = [f"{tool}-19", "-mattr=+dotprod,+lse,+rcpc", *options]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def assembly(block: tuple[str, ...]) -> str:
    raw = " ".join(hex(byte) for word in block for byte in struct.pack("<I", int(word, 16)))
    lines = map(str.strip, llvm("llvm-mc", raw, "--disassemble", "-triple=aarch64").splitlines()[1:])
    return "\n".join("nop" if UNMODELLED.match(line) else line for line in lines)


def cycles(blocks: Blocks, model: str) -> float:
    hot, covered, whole = [], 0, instructions(blocks)
    for block in sorted(blocks, key=lambda block: -blocks[block] * len(block)):
        if covered < MODELLED * whole:
            hot.append(block)
            covered += blocks[block] * len(block)
    regions = "".join(f"# LLVM-MCA-BEGIN\n{assembly(block)}\n# LLVM-MCA-END\n" for block in hot)
    options = ["-mtriple=aarch64", f"-mcpu={model}", f"-iterations={ITERATIONS}", "-all-views=0", "-summary-view"]
    report = llvm("llvm-mca", regions, *options, "-skip-unsupported-instructions=any")
    each = [int(total) / ITERATIONS for total in re.findall(r"Total Cycles: +(\d+)", report)]
    return sum(blocks[block] * own for block, own in zip(hot, each, strict=True)) * whole / covered


def peer_models(folder: Path) -> list[Path]:
    """The denoiser of a slice in the two forms that the benchmark gives the peers."""
    source = Path(shutil.copy(ROOT / "models/default.onnx", folder))
    plain, shapes = peers.float_twin(source, peers.Job(SIDE, SIDE, 1, 1, "slice_denoiser"))
    feed = {name: np.random.default_rng(0).standard_normal(shape, "f4") for name, shape in shapes.items()}
    return peers.quantized_forms(plain, feed)


def describe_processor(folder: Path, part: int) -> None:
    """ONNX Runtime chooses its kernels by this file, and qemu would show it the host's."""
    lines = f"CPU implementer : 0x41\nCPU architecture: 8\nCPU variant : 0x1\nCPU part : {part:#x}\nCPU revision : 0\n"
    (folder / "proc").mkdir(exist_ok=True)
    (folder / "proc/cpuinfo").write_text("".join(f"processor : {core}\n{lines}\n" for core in range(os.cpu_count())))


def main() -> None:
    folder, program = Path(sys.argv[1]), sys.argv[2]
    with tempfile.TemporaryDirectory() as scratch:
        models = peer_models(Path(scratch))
        print(f"ESTIMATES for a {SIDE}x{SIDE} slice, in millions of cycles, and in brackets of instructions")
        print(f"{'':12}{'our bare pass':>18}{'our gated slice':>18}{'ONNX Runtime, bare':>22}")
        for name, (part, core, model) in CORES.items():
            describe_processor(folder, part)
            runs = [
                marked_parts(folder, core, program, "--marked", f"--matrix={SIDE}x{SIDE}")[1:3],
                marked_parts(folder, core, folder / "usr/bin/python3.11", "-c", PEER, *models)[1::2],
            ]
            ours, theirs = ([(cycles(blocks, model), instructions(blocks)) for blocks in run] for run in runs)
            bare, gated, peer = (f"{spent / 1e6:.0f} ({count / 1e6:.0f})" for spent, count in [*ours, min(theirs)])
            print(f"{name:12}{bare:>18}{gated:>18}{peer:>22}", flush=True)


if __name__ == "__main__":
    main()
