"""Timing the variants of many layers, for a profile to be fitted to."""

import multiprocessing
import os
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from convsel.errors import DeviceError
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.runtime.device import Device
from convsel.runtime.jobs import build_job
from convsel.runtime.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.estimate import estimate_seconds, work_counts
from convsel.selection.job import Job
from convsel.selection.profiles import Profile
from convsel.selection.selector import select
from convsel.tuning.bench import Bench
from convsel.tuning.timer import InterleavedTimer

_EXPLORATION = 0.35
"""The log noise added to estimates when choosing what to time, so that near misses are timed."""
_MAX_RATIO = 6.0
_SPAN = 0.002

Batch = list[tuple[list[ConvProblem], list[str]]]
"""Layers, each at its sizes and with the variants to time."""


@dataclass(frozen=True)
class Observation:
    """The seconds of some variants of one problem."""

    problem: ConvProblem
    seconds: Mapping[str, float]


def jobs_of(problem: ConvProblem, facts: DeviceFacts) -> dict[str, Job]:
    """Every eligible job by its variant's name."""
    return {job.name: job for job in select(problem, facts, Constraints()).jobs}


def survey(
    device: Device,
    layers: Iterator[list[ConvProblem]],
    profile: Profile,
    variants: int,
    seconds: float,
) -> Iterator[Observation]:
    """Time the `variants` most promising of each layer, until the time or the layers run out."""
    deadline, facts = time.monotonic() + seconds, device.facts_for(DataType.QASYMM8)
    batches = (
        [(sizes, _worth_timing(sizes, facts, profile, variants)) for sizes in group]
        for group in iter(lambda: list(islice(layers, 2)), [])
    )
    for batch in prebuilt(device, batches):
        for sizes, names in batch:
            for problem in sizes:
                if time.monotonic() > deadline:
                    return
                ratios = _estimate_ratios(problem, facts, profile)
                chosen = [name for name in names if ratios.get(name, _MAX_RATIO) < _MAX_RATIO]
                yield Observation(problem, time_variants(device, problem, chosen))


def time_variants(
    device: Device, problem: ConvProblem, variants: Iterable[str]
) -> dict[str, float]:
    """The seconds of each variant that builds. A GPU is steady, and needs fewer rounds."""
    bench, jobs = Bench(device, problem), jobs_of(problem, device.facts)
    timer = InterleavedTimer(bench, _SPAN)
    for variant in variants:
        with suppress(DeviceError):
            timer.add(variant, bench.load(jobs[variant]))
    for _ in range(2 if device.facts.kind == "gpu" else 6):
        timer.time_round()
        timer.drop_slow_variants()
    return {variant: timing.seconds for variant, timing in timer.timings().items()}


def prebuilt(device: Device, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Each batch once other processes have put its kernels in the driver's cache.

    A GPU with cores to spare is timed while later batches build. A CPU is left alone meanwhile.
    """
    cores = os.cpu_count() or 1
    overlap = device.facts.kind == "gpu" and cores >= 8
    workers = min(16, cores - 2 * overlap)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    waiting: list[tuple[Batch, list[Future[None]]]] = []
    try:
        while True:
            for batch in islice(batches, (4 if overlap else 1) - len(waiting)):
                jobs = [(device.name, sizes, name) for sizes, names in batch for name in names]
                waiting.append((batch, [pool.submit(_build, *job) for job in jobs]))
            if not waiting:
                return
            batch, builds = waiting.pop(0)
            for build in builds:
                build.result()
            yield batch
    finally:
        pool.shutdown(cancel_futures=True)


def _build(name: str, sizes: Sequence[ConvProblem], variant: str) -> None:
    device = find_device(name)
    for problem in sorted(sizes, key=lambda p: p.flops):
        if job := jobs_of(problem, device.facts).get(variant):
            with suppress(DeviceError):
                build_job(device, job)
            return


def _estimate_ratios(
    problem: ConvProblem, facts: DeviceFacts, profile: Profile
) -> dict[str, float]:
    """Each variant's estimate divided by the lowest estimate."""
    times = {
        name: estimate_seconds(
            work_counts(job.variant, job.demand, problem, facts), profile, unknown=0.0
        )
        for name, job in jobs_of(problem, facts).items()
    }
    known = {name: seconds for name, seconds in times.items() if seconds}
    return {name: seconds / min(known.values()) for name, seconds in known.items()}


def _worth_timing(
    sizes: list[ConvProblem], facts: DeviceFacts, profile: Profile, count: int
) -> list[str]:
    """The variants that look best at some size. Unpriced work looks free, and so gets tried."""
    rng, ratios = random.Random(str(sizes[0])), dict[str, float]()
    for problem in sizes:
        for variant, ratio in _estimate_ratios(problem, facts, profile).items():
            ratios[variant] = min(ratios.get(variant, ratio), ratio)
    near = [variant for variant in ratios if ratios[variant] < _MAX_RATIO]
    ranked = sorted(near, key=lambda v: ratios[v] * rng.lognormvariate(0, _EXPLORATION))
    # Each kernel's later tile sizes move down the list, so that every kernel is represented.
    families = {name: job.variant.family for p in sizes for name, job in jobs_of(p, facts).items()}
    kernels = [families[name] for name in ranked]
    repeats = {v: kernels[:i].count(kernels[i]) for i, v in enumerate(ranked)}
    return sorted(ranked, key=lambda v: ranked.index(v) / 4 + repeats[v] / 2 + ratios[v])[:count]
