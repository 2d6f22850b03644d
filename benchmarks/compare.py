"""Time convsel and its peers on a file of shapes, and write JSON, a table and a chart."""

import argparse
import json
import multiprocessing
import statistics
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from threading import Barrier, Lock

from benchmarks import peers, report
from benchmarks.sides import Case, Side, convsel_sides
from convsel import ArgumentError, ConvProblem, ConvselError, Device, set_num_threads
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.lookup import find_device
from convsel.runtime.measuring.measure import seconds_per_call
from convsel.runtime.measuring.roofline import measure_roofline
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.tuning.generated import with_data_type
from convsel.workloads.shape_files import read_shapes
from convsel.workloads.workload import Entry

_HOPELESS = 3.0
_SLOW_SECONDS = 1.0
_ROWS_AT_ONCE = 2
"""For each of several processes. More keep them busier, but take more of the device's memory."""


def wait_until_idle() -> None:
    """Let the last side's threads stop spinning, so that they do not slow the next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def check_peers(case: Case, rivals: list[Side]) -> tuple[list[Side], list[report.Timing]]:
    """Check every peer. One that takes seconds, far behind another, is timed by that call."""
    seconds = {side: timeit.timeit(partial(case.check, side), number=1) for side in rivals}
    limit = max(_SLOW_SECONDS, _HOPELESS * min(seconds.values(), default=0))
    slow = [side for side in rivals if seconds[side] > limit]
    timings = [report.Timing(s.library, s.layout, s.detail, seconds[s]) for s in slow]
    return [side for side in rivals if side not in slow], timings


def time_sides(sides: list[Side], rounds: int, span: float, queued: bool) -> list[report.Timing]:
    """Median times, with the sides taking turns. One far behind its own library is timed once."""
    samples: dict[Side, list[float]] = {side: [] for side in sides}
    for _ in range(rounds):
        for side in sides:
            wait_until_idle()
            # A core that slept takes some milliseconds to come back to its speed.
            seconds_per_call(side.call, side.wait, span / 2, queued)
            seconds = seconds_per_call(side.call, side.wait, span, queued)
            samples[side].append(seconds / side.runs_per_call)
        best = {
            key: min(min(samples[s]) for s in samples if (s.library, s.layout) == key)
            for key in {(side.library, side.layout) for side in sides}
        }
        sides = [s for s in sides if min(samples[s]) < _HOPELESS * best[s.library, s.layout]]
    return [
        report.Timing(side.library, side.layout, side.detail, statistics.median(times))
        for side, times in samples.items()
    ]


def _read(path: Path) -> list[Entry]:
    if path.suffix.lower() != ".txt":
        return read_shapes(path)
    lines = (line.partition("#")[0].strip() for line in path.read_text("utf-8").splitlines())
    return [Entry(path.stem, ConvProblem.parse(line)) for line in lines if line]


def _device(options: argparse.Namespace) -> tuple[Device, OpenCLDevice]:
    device = find_device(options.device)
    opencl = device.compiler if isinstance(device, CudaDevice) else device
    if not isinstance(opencl, OpenCLDevice):
        raise ArgumentError("the benchmark needs an OpenCL or CUDA device")
    return device, opencl


def _prepared(shape: Entry, options: argparse.Namespace) -> tuple[Entry, Case, list[Side]]:
    """A row's problem, and convsel's sides once they have been built and checked."""
    depthwise = shape.problem.groups == shape.problem.in_channels > 4
    batch = (depthwise and options.depthwise_batch) or options.batch or shape.problem.batch
    problem = replace(
        shape.problem, batch=batch * options.times_batch, enable_fast_math=options.fast_math
    )
    if options.gradient:  # the weights change at every step of training
        problem = replace(problem, gradient=options.gradient, dynamic_weights=True)
    case, device = Case(with_data_type(problem, options.dtype)), _device(options)[0]
    ours = list(convsel_sides(case, device, options.portable, options.changing_weights))
    for side in ours:
        case.check(side)
    return shape, case, ours


def _row(shape: Entry, case: Case, ours: list[Side], options: argparse.Namespace) -> report.Row:
    """The timings of a row, whose `roofline_seconds` are still 0."""
    on_gpu = _device(options)[0].facts.kind == "gpu"
    rivals, timings = check_peers(case, [*(peers.gpu_peers if on_gpu else peers.cpu_peers)(case)])
    timings += time_sides(ours + rivals, options.rounds, options.span, on_gpu)
    print(f"{case.problem!s:.90}", file=sys.stderr)
    return report.Row(shape.name, shape.count, str(case.problem), case.problem.flops, 0, timings)


def _share_of_rows(
    shapes: list[Entry], options: argparse.Namespace, all_built: Barrier, turn: Lock
) -> list[report.Row]:
    """Build some rows beside other processes, and then time them while the others wait."""
    try:
        set_num_threads(1)
        prepared = [_prepared(shape, options) for shape in shapes]
        peers.load_cudnn()
    finally:
        all_built.wait()
    with turn:
        rows = [_row(*each, options) for each in prepared]
        prepared.clear()
        _device(options)[0].sync()  # which gives their memory back
        peers.empty_torch_cache()
    return rows


def _rows(shapes: list[Entry], options: argparse.Namespace) -> list[report.Row]:
    if (jobs := min(options.jobs, len(shapes))) == 1:
        return [_row(*_prepared(shape, options), options) for shape in shapes]
    context, rows = multiprocessing.get_context("forkserver"), list[report.Row]()
    context.set_forkserver_preload(["benchmarks.compare"])
    with context.Manager() as shared, ProcessPoolExecutor(jobs, context) as pool:
        work = partial(
            _share_of_rows, options=options, all_built=shared.Barrier(jobs), turn=shared.Lock()
        )
        while batch := shapes[len(rows) :][: jobs * _ROWS_AT_ONCE]:
            shares = list(pool.map(work, [batch[first::jobs] for first in range(jobs)]))
            rows += (shares[number % jobs][number // jobs] for number in range(len(batch)))
    return rows


def compare(options: argparse.Namespace) -> None:
    """Run the whole benchmark."""
    shapes = [shape for shape in _read(options.shapes) if options.set in (None, shape.name)]
    if not shapes:
        raise ArgumentError(f"{options.shapes} has no rows of set {options.set!r}")
    device, opencl = _device(options)
    if options.jobs > 1 and device.facts.kind != "gpu":
        raise ArgumentError("--jobs is for a GPU, as each process gets one thread")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    roofline = measure_roofline(opencl)
    rows = [
        replace(row, roofline_seconds=roofline.seconds(ConvProblem.parse(row.problem)))
        for row in _rows(shapes, options)
    ]
    results = {"version": 1, "device": device.name, "roofline": asdict(roofline)}
    results |= {"summary": report.summary(rows), "rows": [asdict(row) for row in rows]}
    Path(f"{options.out}.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    Path(f"{options.out}.md").write_text(table := report.table(rows), encoding="utf-8")
    title = f"{options.shapes.stem}, {options.dtype.upper()}, on {device.name}"
    report.draw_chart(rows, title, Path(f"{options.out}.png"))
    print(table)


def positive(text: str) -> int:
    """A whole number above zero, for argparse."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    parser.add_argument("shapes", type=Path, help="a file like those in benchmarks/shapes/")
    parser.add_argument("--set", help="only the rows of this set")
    parser.add_argument("--device", help="part of a device's name; cuda:0 replays CUDA graphs")
    parser.add_argument("--changing-weights", action="store_true", help="also time those")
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
    parser.add_argument(
        "--jobs",
        type=positive,
        default=1,
        help="processes that build rows for a GPU",
    )
    parser.add_argument("--out", type=Path, default=Path("results/latest"), help="without suffix")
    try:
        compare(parser.parse_args())
    except (ConvselError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
