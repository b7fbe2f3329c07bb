"""Train automap-gate's models on a CPU, and simulate scans with their truth."""

import argparse
import logging
import re
import sys
from itertools import chain, cycle
from pathlib import Path

import numpy as np
import torch
from onnx.checker import ValidationError

from . import default, dense, experiment, masked, scans
from .acquisition import Shape
from .anatomy import load_subjects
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m models.recipe", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, purpose: str, files: str = "*-train.npy", **counts: int) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=purpose, description=purpose, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        command.add_argument("images", type=Path, help="folder of .npy magnitudes shaped (scan, slice, rows, columns)")
        command.add_argument("output", type=Path, help="file or folder to create")
        command.add_argument("--files", default=files, help="which files of the folder to read")
        command.add_argument("--seed", type=int, default=0, help="of every random choice")
        for count, value in counts.items():
            command.add_argument(f"--{count.replace('_', '-')}", type=_count, default=value, help="how many")
        return command

    add("default", "train the default model", steps=26000)
    command = add("refine", "train a default model further, on echo trains too", steps=4500)
    command.add_argument("--start", type=Path, required=True, help="what `default` wrote")
    command = add("dense", "train the original AUTOMAP", warm_steps=1800, steps=300)
    command.add_argument("--matrix", type=_matrix, default="32x32", help="rows by columns")
    command = add("masked", "train a small model for twofold undersampling", steps=3000)
    command.add_argument("--matrix", type=_matrix, default="24x20", help="rows by columns")
    command = add("experiment", "train and simulate what the paper's experiment needs", warm_steps=600, steps=25)
    command.add_argument("--calibration", default="*-calibration.npy", help="files of subjects for thresholds")
    command.add_argument("--brain", default="brain-*-test.npy", help="files of test subjects")
    command.add_argument("--limb", default="limb-test.npy", help="files of unfamiliar anatomy")
    command = add("simulate", "write scans with their truth, one file a subject", "*-calibration.npy", slices=6)
    command.add_argument("--matrix", type=_matrix, nargs="+", default=[(120, 120)], help="subjects take these in turn")
    command.add_argument(
        "--noise", type=_noise, nargs="+", default=[0.03, 0.06, 0.12], help="slices take these in turn"
    )
    command.add_argument("--varied", action="store_true", help="also vary plane, contrast, blur and the noise's colour")
    return parser


def _run(options: argparse.Namespace) -> None:
    def stacks(pattern: str) -> list[np.ndarray]:
        return list(chain.from_iterable(load_subjects(options.images, pattern)))

    output, rng = options.output, np.random.default_rng(options.seed)
    if output.exists():
        raise ValueError(f"{output} exists already")
    if options.command == "simulate":
        sized = zip(stacks(options.files), cycle(options.matrix))
        scans.write(
            [scans.simulate(rng, *each, options.noise, options.slices, varied=options.varied) for each in sized], output
        )
        return
    subjects = Subjects(options.images, options.files)
    output.parent.mkdir(parents=True, exist_ok=True)
    if options.command in ("default", "refine"):
        default.train(rng, subjects, options.steps, getattr(options, "start", None), output)
    elif options.command == "dense":
        dense.train(rng, subjects, options.matrix, options.warm_steps, options.steps, output)
    elif options.command == "masked":
        masked.train(rng, subjects, options.matrix, options.steps, output)
    else:
        groups = {name: stacks(getattr(options, name)) for name in ("calibration", "brain", "limb")}
        experiment.run(rng, subjects, groups, options.warm_steps, options.steps, output)


def main() -> None:
    """Run one command, on one thread so that a seed gives one result."""
    options = _parser().parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(options.seed)
    try:
        _run(options)
    except (OSError, ValueError, ValidationError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
