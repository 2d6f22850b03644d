"""Measuring the rows of a table of layers, in this process or in several that share a GPU."""

import argparse
import multiprocessing.forkserver
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from threading import Barrier

from benchmarks import peers, report
from benchmarks.sides import Case, Side, Way, convsel_ways
from benchmarks.turns import HOPELESS, time_sides
from convsel import ConvProblem, set_num_threads
from convsel.runtime.lookup import find_device
from convsel.runtime.opencl.environment import variables
from convsel.tuning.generated import with_data_type
from convsel.workloads.workload import Entry

_SLOW_SECONDS = 1.0
_turn: AbstractContextManager[object] = nullcontext()
"""In a process of `gpu_pool`, the lock that gives it the GPU alone."""


def measure_row(shape: Entry, options: argparse.Namespace) -> report.Row:
    """Build, check and time a row. Its `roofline_seconds` are still 0."""
    case, device = Case(_problem_of(shape, options)), find_device(options.device)
    ways = convsel_ways(case, device, options.portable, options.changing_weights, options.opencl)
    on_gpu = device.facts.kind == "gpu"
    with _turn:
        timings = _check_and_time(case, ways, options, on_gpu)
        ways.clear()
        device.sync()  # which gives their memory back
        peers.empty_torch_cache()
    print(f"{case.problem!s:.90}", file=sys.stderr)
    return report.Row(shape.name, shape.count, str(case.problem), case.problem.flops, 0, timings)


def gpu_pool(jobs: int, device: str | None) -> ProcessPoolExecutor:
    """Return processes for `measure_row`, which need at least `jobs` rows to start.

    They compile and compute references at any time, but only one at a time runs on the GPU.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with variables({"OMP_NUM_THREADS": "1"}):
        multiprocessing.forkserver.ensure_running()
    shared = device, context.Lock(), context.Barrier(jobs)
    return ProcessPoolExecutor(jobs, context, _start_worker, shared)


def _start_worker(device: str | None, turn: AbstractContextManager[object], ready: Barrier) -> None:
    """Opening a device runs kernels, so nothing is timed until every process has done that."""
    global _turn
    _turn = turn
    set_num_threads(1)
    find_device(device).sync()
    peers.load_cudnn()
    ready.wait()


def _problem_of(shape: Entry, options: argparse.Namespace) -> ConvProblem:
    depthwise = shape.problem.groups == shape.problem.in_channels > 4
    batch = (depthwise and options.depthwise_batch) or options.batch or shape.problem.batch
    problem = replace(
        shape.problem, batch=batch * options.times_batch, enable_fast_math=options.fast_math
    )
    if options.gradient:  # the weights change at every step of training
        problem = replace(problem, gradient=options.gradient, dynamic_weights=True)
    return with_data_type(problem, options.dtype)


def _check_and_time(
    case: Case, ways: list[Way], options: argparse.Namespace, on_gpu: bool
) -> list[report.Timing]:
    ours = [side for way in ways for side in way.sides(case)]
    for side in ours:
        case.check(side)
    rivals, timings = _check_peers(case, [*(peers.gpu_peers if on_gpu else peers.cpu_peers)(case)])
    return timings + time_sides(ours + rivals, options.rounds, options.span, on_gpu)


def _check_peers(case: Case, rivals: list[Side]) -> tuple[list[Side], list[report.Timing]]:
    """Check every peer. One that takes seconds, far behind another, is timed by that call."""
    seconds = {side: timeit.timeit(partial(case.check, side), number=1) for side in rivals}
    limit = max(_SLOW_SECONDS, HOPELESS * min(seconds.values(), default=0))
    slow = [side for side in rivals if seconds[side] > limit]
    timings = [report.Timing(s.library, s.layout, s.detail, seconds[s]) for s in slow]
    return [side for side in rivals if side not in slow], timings
