"""convsel's speed in other types as a share of its own F32 speed, each at its best layout."""

import argparse
import statistics
from dataclasses import replace
from pathlib import Path

from benchmarks.sides import Case, convsel_ways
from benchmarks.turns import time_sides
from convsel import ConvolutionLayer
from convsel.tuning.generated import with_data_type
from convsel.workloads.shape_files import read_shapes

DTYPES = ("f32", "f16", "bf16", "f64", "int8")


def main() -> None:
    """The command. The types take turns on each row, so a machine's drift hits them alike."""
    parser = argparse.ArgumentParser("python -m benchmarks.data_types", description=__doc__)
    parser.add_argument("--set", default="resnet50", help="a set of shapes/networks.csv")
    wanted, device = parser.parse_args().set, ConvolutionLayer().device
    shapes = [
        s for s in read_shapes(Path(__file__).parent / "shapes/networks.csv") if s.name == wanted
    ]
    if not shapes:
        parser.error(f"there is no set {wanted!r}")
    rows = []
    for shape in shapes:
        sides = []
        for dtype in DTYPES:
            case = Case(with_data_type(shape.problem, dtype))
            ways = convsel_ways(case, device, portable=False)
            for side in (side for way in ways for side in way.sides(case)):
                case.check(side)
                sides += [replace(side, library=dtype)] * (side.layout != "numpy")
        timings = time_sides(sides, rounds=5, span=0.02, queued=device.facts.kind == "gpu")
        rows.append({d: min(t.seconds for t in timings if t.library == d) for d in DTYPES})
    for dtype in DTYPES[1:]:
        share = statistics.geometric_mean(row["f32"] / row[dtype] for row in rows)
        print(f"{dtype}: {share:.2f} of the F32 speed on {device.name}")


if __name__ == "__main__":
    main()
