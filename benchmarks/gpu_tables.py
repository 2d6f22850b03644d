"""Measure the tables of single layers on an NVIDIA GPU, as docs/performance.md has them.

Each is a run of `benchmarks.compare`, but they share one pool of processes. A table whose results
are in the folder is not measured again, so an interrupted run continues.
"""

import argparse
import json
import os
import sys
import traceback
from pathlib import Path

from tabulate import tabulate

from benchmarks import compare
from benchmarks.rows import gpu_pool, measure_row

_SHAPES = Path(__file__).parent / "shapes"
_COMMON = "--device cuda:0 --rounds 3 --span 0.002"
_TYPES = {"f16": "--dtype f16", "bf16": "--dtype bf16", "tf32": "--fast-math", "f32": ""}


def _in_types(title: str, arguments: str, types: str = "bf16 tf32 f32") -> dict[str, str]:
    return {f"{title}-{name}": f"{arguments} {_TYPES[name]}" for name in types.split()}


TABLES = {
    **_in_types("networks", "networks.csv --batch 64 --opencl", "f16 bf16 tf32 f32"),
    **_in_types("resnext", "resnext.txt --batch 64", "f16 tf32"),
    **_in_types("weight-gradient", "networks.csv --batch 64 --gradient weight"),
    **_in_types("transposed", "transposed.txt --times-batch 8"),
    **_in_types("volumes", "volumes.txt --times-batch 8 --most-taps 1000"),
    **_in_types("large-kernels", "large_kernels.csv --batch 4 --depthwise-batch 32", "f32"),
    **_in_types("input-gradient", "networks.csv --batch 64 --gradient input"),
    **_in_types("portable", "networks.csv --batch 64 --portable", "f32"),
}
"""The arguments of `benchmarks.compare` for each table, beside `_COMMON`."""
_COLUMNS = ("mean", "worst row", "mean, NCHW against NCHW", "mean, through OpenCL")


def options_of(title: str, folder: Path) -> argparse.Namespace:
    """Return the options of `benchmarks.compare` for a table."""
    shapes, *rest = f"{TABLES[title]} {_COMMON}".split()
    arguments = [str(_SHAPES / shapes), *rest, "--out", str(folder / title)]
    return compare.make_parser().parse_args(arguments)


def measure_tables(tables: list[argparse.Namespace], jobs: int) -> None:
    """Write the results of each table as it is finished. One that fails does not stop the rest."""
    shapes = [compare.shapes_of(options) for options in tables]
    roofline = compare.roofline_of(tables[0].device)
    with gpu_pool(min(jobs, sum(map(len, shapes))), tables[0].device) as pool:
        pending = [
            (options, [pool.submit(measure_row, shape, options) for shape in own])
            for options, own in zip(tables, shapes, strict=True)
        ]
        for options, rows in pending:
            try:
                compare.write_results([row.result() for row in rows], roofline, options)
            except Exception:
                traceback.print_exc()


def main() -> None:
    """The command. It measures all that it can, and then fails if anything could not be."""
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_tables", description=__doc__)
    parser.add_argument("titles", nargs="*", default=[""], help="only tables that start with these")
    parser.add_argument("--jobs", type=compare.positive, default=os.cpu_count(), help="processes")
    parser.add_argument("--out", type=Path, default=Path("results/gpu"), help="a folder")
    given = parser.parse_args()
    if not all(any(title.startswith(start) for title in TABLES) for start in given.titles):
        parser.error(f"the titles are: {', '.join(TABLES)}")
    wanted = (title for start in given.titles for title in TABLES if title.startswith(start))
    files = {title: given.out / f"{title}.json" for title in wanted}
    if missing := [title for title, file in files.items() if not file.exists()]:
        measure_tables([options_of(title, given.out) for title in missing], given.jobs)
    summaries = {t: json.loads(f.read_bytes())["summary"] for t, f in files.items() if f.exists()}
    rows = [[title, *map(summary.get, _COLUMNS)] for title, summary in summaries.items()]
    print(tabulate(rows, ("", *_COLUMNS), "github", ".3f"))
    if failed := [title for title in files if title not in summaries]:
        sys.exit(f"These could not be measured: {', '.join(failed)}")


if __name__ == "__main__":
    main()
