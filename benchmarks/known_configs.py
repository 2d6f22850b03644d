"""Write a device's known-config table for the layers of benchmarks/shapes/well_known.csv.

A layer gets a row where another variant beats the cost model by a tenth, and does so again
when measured afresh. No geometry of the speed benchmarks gets one.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from benchmarks.regret import afresh
from convsel import ConvProblem, DataLayout
from convsel.runtime.folders import write_whole
from convsel.runtime.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.known_configs import KnownConfig, Table
from convsel.selection.result import best_per_method
from convsel.selection.selector import select
from convsel.selection.tuning_data import TuningData
from convsel.tuning.survey import Batch, prebuilt, time_variants
from convsel.workloads.shape_files import read_shapes

SHAPES = Path(__file__).parent / "shapes"
_GAIN = 1.1
_VARIANTS = 6


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.known_configs", description=__doc__)
    parser.add_argument("table", type=Path, help="the file to write, in heuristics/known_configs/")
    parser.add_argument("--batches", type=int, nargs="+", default=[1])
    parser.add_argument("--device", help="part of a device's name")
    options = parser.parse_args()
    device, rows = find_device(options.device), []

    def ranked(problem: ConvProblem) -> list[str]:
        """The model's first, then each method's best, then the rest."""
        found = select(problem, device.facts, Constraints(), TuningData(tables=False)).selection
        near = [
            c
            for c in found.candidates
            if c.seconds and c.seconds < 2 * (found.candidates[0].seconds or 0)
        ]
        best = best_per_method(near).values()
        return [c.variant for c in sorted(near, key=lambda c: c not in best)][:_VARIANTS]

    benchmarked = {
        each.problem
        for name in ("networks", "large_kernels")
        for each in read_shapes(SHAPES / f"{name}.csv")
    }
    names = {
        each.problem: each.name
        for each in read_shapes(SHAPES / "well_known.csv")
        if each.problem not in benchmarked
    }
    layers = [
        [replace(p, data_layout=layout, batch=n) for n in options.batches]
        for p in names
        for layout in (DataLayout.NCHW, DataLayout.NHWC)
    ]
    batches: list[Batch] = [[(own, list({v: 0 for p in own for v in ranked(p)}))] for own in layers]
    for [(sizes, _)] in prebuilt(device, iter(batches)):
        for problem in sizes:
            times = time_variants(device, problem, variants := ranked(problem))
            fastest = min(times, key=times.__getitem__)
            if times[variants[0]] < _GAIN * times[fastest]:
                continue
            fresh = afresh(device, problem, {fastest, variants[0]}, 25)
            if (gain := fresh[variants[0]] / fresh[fastest]) >= _GAIN:
                name = names[replace(problem, data_layout=DataLayout.NCHW, batch=1)]
                origin = f"{name}, measured {gain:.2f} times as fast as the model's {variants[0]}"
                rows.append(KnownConfig(problem.timing_key, fastest, origin))
    table = TypeAdapter(Table).dump_json(Table(device.facts, rows), indent=1)
    write_whole(options.table, table + b"\n")
    print(f"{len(rows)} rows for {sum(map(len, layers))} problems")


if __name__ == "__main__":
    main()
