"""Prints the milliseconds of one warm call of the Python package, and those that its engine took.

Arguments: the folder with the scan's arrays, the dwell time, and the planes, rows and columns of the image.
"""

import sys
import time
from pathlib import Path

import automap_gate
import numpy as np


def main() -> None:
    arrays = {file.stem: np.load(file) for file in Path(sys.argv[1]).glob("*.npy")}
    dwell_time = float(sys.argv[2]) if "field" in arrays else None
    matrix = [int(side) for side in sys.argv[3:6]] if "trajectory" in arrays else None
    engine = automap_gate.Engine(field_map=arrays.get("field"), dwell_time=dwell_time)
    axes = "slice,coil,row,column" if matrix else "partition,coil,row,column"
    for _ in range(2):
        start = time.perf_counter()
        _, verdicts = engine.reconstruct(arrays["kspace"], axes, trajectory=arrays.get("trajectory"), matrix=matrix)
        whole = time.perf_counter() - start
    print(whole * 1e3, sum(verdict.elapsed_us for verdict in verdicts) / 1e3)


if __name__ == "__main__":
    main()
