"""Train automap-gate's models, and simulate scans with their truth."""

import argparse
import logging
import re
import sys
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

from . import dense, experiment, masked, scans
from .acquisition import Scan, Shape
from .anatomy import load_subjects
from .default import export, networks, train
from .training import Subjects


def _matrix(text: str) -> Shape:
    sides = re.fullmatch(r"(\d+)x(\d+)", text)
    if not sides or not all(8 <= int(side) <= 512 for side in sides.groups()):
        raise argparse.ArgumentTypeError("expected ROWSxCOLUMNS, each from 8 to 512")
    return int(sides[1]), int(sides[2])


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError("expected a whole number above zero")
    return int(text)


def _noise(text: str) -> float:
    if not 0 <= float(text) <= 10:
        raise argparse.ArgumentTypeError("expected a share of the 99th percentile, from 0 to 10")
    return float(text)


def _rate(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError("expected a learning rate between 0 and 1")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m models.recipe", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, files: str | None = "*-train.npy", **counts: int) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=purpose, description=purpose, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        if files:
            command.add_argument("images", type=Path, help="folder of .npy magnitudes: (scan, slice, rows, columns)")
            command.add_argument("--files", default=files, help="which files of the folder to read")
        else:
            command.add_argument("volumes", type=Path, help="folder of .npz files of volumes")
        command.add_argument("output", type=Path, help="file or folder to create")
        command.add_argument("--seed", type=int, default=0, help="of every random choice")
        for count, value in counts.items():
            command.add_argument(f"--{count.replace('_', '-')}", type=_count, default=value, help="how many")
        return command

    for name, steps, rate in (("denoiser", 45840, 0.008), ("filler", 31440, 0.007)):
        command = add(name, f"train the default {name}", None, steps=steps)
        command.add_argument("--rate", type=_rate, default=rate, help="of learning")
        command.add_argument("--start", type=Path, help="weights to train further")
    command = add("export", "write the default networks as one float ONNX file")
    for name in train.COURSES:
        command.add_argument(f"--{name}", type=Path, required=True, help=f"what `{name}` wrote")
    command = add("dense", "train the original AUTOMAP", warm_steps=1800, steps=300)
    command.add_argument("--matrix", type=_matrix, default="32x32", help="rows by columns")
    command = add("masked", "train a small model for twofold undersampling", steps=3000)
    command.add_argument("--matrix", type=_matrix, default="24x20", help="rows by columns")
    command = add("experiment", "train and simulate for the paper's experiment", "brain-t1-train.npy", steps=2000)
    command.add_argument("--brain", default="brain-*-test.npy", help="files of test subjects")
    command.add_argument("--limb", default="limb-test.npy", help="files of unfamiliar anatomy")
    command = add("simulate", "write scans with their truth, one file a subject", "*-calibration.npy", slices=6)
    command.add_argument("--matrix", type=_matrix, nargs="+", default=[(120, 120)], help="subjects take these in turn")
    command.add_argument(
        "--noise", type=_noise, nargs="+", default=[0.03, 0.06, 0.12], help="slices take these in turn"
    )
    command.add_argument("--varied", action="store_true", help="also vary plane, contrast, blur and the noise's colour")
    command.add_argument("--subjects", type=_count, help="take only this many")
    command.add_argument("--planes", type=_count, help="write one 3D scan of this many planes in place of the slices")
    command.add_argument(
        "--thickness", type=_count, nargs="+", default=[1, 2, 3], help="of a 3D scan's planes, in stored slices"
    )
    command.add_argument("--marge", action="store_true", help="write 3D scans as MaRGE's .mat files, for `calibrate`")
    command.add_argument("--coils", type=_count, nargs="+", help="each subject is scanned with one of these numbers")
    command.add_argument("--off-grid", action="store_true", help="draw a radial or spiral trajectory for each subject")
    return parser


def _stacks(options: argparse.Namespace, pattern: str) -> list[np.ndarray]:
    return list(chain.from_iterable(load_subjects(options.images, pattern)))


def _simulate(rng: Generator, options: argparse.Namespace) -> list[list[Scan]] | list[Scan]:
    sized = list(zip(_stacks(options, options.files)[: options.subjects], cycle(options.matrix)))
    if options.marge and not options.planes:
        raise ValueError("--marge is for 3D scans, and needs --planes")
    if not options.planes:
        return [scans.simulate(rng, *each, options.noise, options.slices, varied=options.varied) for each in sized]
    # Each level and each thickness comes equally often. Shuffling keeps them from moving in step with the matrix.
    levels, thicknesses = (
        rng.permutation(np.resize(each, len(sized))).tolist() for each in (options.noise, options.thickness)
    )
    return [
        scans.simulate_3d(rng, *each, level, options.planes, thickness, varied=options.varied)
        for each, level, thickness in zip(sized, levels, thicknesses, strict=True)
    ]


def _run(options: argparse.Namespace) -> None:
    output, rng = options.output, np.random.default_rng(options.seed)
    if output.exists():
        raise ValueError(f"{output} exists already")
    output.parent.mkdir(parents=True, exist_ok=True)
    match options.command:
        case "denoiser" | "filler":
            course = train.COURSES[options.command]
            train.train(course, options.volumes, options.steps, options.rate, options.start, output)
        case "export":
            denoiser, filler = networks.Denoiser(), networks.Filler()
            train.load_weights(denoiser, options.denoiser)
            train.load_weights(filler, options.filler)
            export.export(rng, Subjects(options.images, options.files).training, denoiser, filler, output)
        case "dense":
            subjects = Subjects(options.images, options.files)
            dense.train(rng, subjects, options.matrix, options.warm_steps, options.steps, output)
        case "masked":
            masked.train(rng, Subjects(options.images, options.files), options.matrix, options.steps, output)
        case "experiment":
            stacks, heads, limbs = (_stacks(options, each) for each in (options.files, options.brain, options.limb))
            experiment.run(rng, stacks, heads, limbs, options.steps, output)
        case "simulate" if options.coils or options.off_grid:
            scans.write_encoded(rng, _simulate(rng, options), output, options.coils or [1], off_grid=options.off_grid)
        case "simulate":
            scans.write(_simulate(rng, options), output, as_marge=options.marge)


def main() -> None:
    """Run one command, on one thread so that a seed gives one result."""
    options = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(options.seed)
    try:
        _run(options)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
