"""Time convsel and its peers on a file of shapes, and write JSON, a table and a chart."""

import argparse
import json
import math
import sys
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from benchmarks import report
from benchmarks.rows import gpu_pool, measure_row
from convsel import ArgumentError, ConvProblem, ConvselError
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.lookup import find_device
from convsel.runtime.measuring.roofline import Roofline, measure_roofline
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.workloads.shape_files import read_shapes
from convsel.workloads.workload import Entry


def _read(path: Path) -> list[Entry]:
    if path.suffix.lower() != ".txt":
        return read_shapes(path)
    lines = (line.partition("#")[0].strip() for line in path.read_text("utf-8").splitlines())
    return [Entry(path.stem, ConvProblem.parse(line)) for line in lines if line]


def shapes_of(options: argparse.Namespace) -> list[Entry]:
    """Return the rows that the options ask for."""
    shapes = [shape for shape in _read(options.shapes) if options.set in (None, shape.name)]
    if not shapes:
        raise ArgumentError(f"{options.shapes} has no rows of set {options.set!r}")
    if not (shapes := [shape for shape in shapes if shape.problem.taps <= options.most_taps]):
        raise ArgumentError(f"{options.shapes} has no rows of at most {options.most_taps} taps")
    return shapes


def roofline_of(name: str | None) -> Roofline:
    """Measure the roofline of an OpenCL or CUDA device."""
    device = find_device(name)
    opencl = device.compiler if isinstance(device, CudaDevice) else device
    if not isinstance(opencl, OpenCLDevice):
        raise ArgumentError("the benchmark needs an OpenCL or CUDA device")
    return measure_roofline(opencl)


def write_results(
    measured: Iterable[report.Row], roofline: Roofline, options: argparse.Namespace
) -> str:
    """Write the JSON, the table and the chart, and return the table."""
    options.out.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        replace(row, roofline_seconds=roofline.seconds(ConvProblem.parse(row.problem)))
        for row in measured
    ]
    device = find_device(options.device)
    results = {"version": 1, "device": device.name, "roofline": asdict(roofline)}
    results |= {"summary": report.summary(rows), "rows": [asdict(row) for row in rows]}
    Path(f"{options.out}.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    Path(f"{options.out}.md").write_text(table := report.table(rows), encoding="utf-8")
    title = f"{options.shapes.stem}, {options.dtype.upper()}, on {device.name}"
    report.draw_chart(rows, title, Path(f"{options.out}.png"))
    return table


def compare(options: argparse.Namespace) -> None:
    """Run the whole benchmark."""
    shapes, measure = shapes_of(options), partial(measure_row, options=options)
    if options.jobs > 1 and find_device(options.device).facts.kind != "gpu":
        raise ArgumentError("--jobs is for a GPU, as each process gets one thread")
    roofline = roofline_of(options.device)
    if (jobs := min(options.jobs, len(shapes))) == 1:
        print(write_results(map(measure, shapes), roofline, options))
        return
    with gpu_pool(jobs, options.device) as pool:
        print(write_results(pool.map(measure, shapes), roofline, options))


def positive(text: str) -> int:
    """A whole number above zero, for argparse."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of the command's arguments."""
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("shapes", type=Path, help="a file like those in benchmarks/shapes/")
    parser.add_argument("--set", help="only the rows of this set")
    parser.add_argument(
        "--most-taps", type=positive, default=math.inf, help="leave out rows with larger kernels"
    )
    parser.add_argument("--device", help="part of a device's name; cuda:0 replays CUDA graphs")
    parser.add_argument("--changing-weights", action="store_true", help="also time those")
    parser.add_argument("--opencl", action="store_true", help="with cuda:0, also time OpenCL")
    parser.add_argument("--dtype", choices=("f32", "f16", "bf16", "f64", "int8"), default="f32")
    parser.add_argument("--fast-math", action="store_true", help="for convsel, and TF32 for cuDNN")
    parser.add_argument("--portable", action="store_true", help="leave out vendor variants")
    parser.add_argument(
        "--batch", type=positive, help="in place of the file's, which defaults to 1"
    )
    parser.add_argument("--times-batch", type=positive, default=1, help="multiplies the batch")
    parser.add_argument("--gradient", choices=("input", "weight"), help="in place of the layer")
    parser.add_argument("--depthwise-batch", type=positive, help="for depthwise layers")
    parser.add_argument("--rounds", type=positive, default=5, help="turns that each side gets")
    parser.add_argument("--span", type=float, default=0.03, help="seconds in a turn")
    parser.add_argument("--jobs", type=positive, default=1, help="processes that share a GPU")
    parser.add_argument("--out", type=Path, default=Path("results/latest"), help="without suffix")
    return parser


def main() -> None:
    """The command."""
    try:
        compare(make_parser().parse_args())
    except (ConvselError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
