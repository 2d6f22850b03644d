"""Tuning one problem on one device."""

import math
import socket
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from convsel.errors import KernelFault
from convsel.problem.enums import TuningMode
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales
from convsel.runtime.device import Device
from convsel.runtime.folders import cache_folder
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.sources import program_digest
from convsel.selection.constraints import Constraints
from convsel.selection.job import Job
from convsel.selection.names import jobs_with_other_group_sizes
from convsel.selection.selector import Choice, select
from convsel.tuning.bench import Bench
from convsel.tuning.lookup import load_tuning_data, valid_parts
from convsel.tuning.records import Record
from convsel.tuning.store import default_store
from convsel.tuning.timer import InterleavedTimer


@dataclass(frozen=True)
class _Effort:
    seconds: float
    max_ratio: float
    """Variants are tried up to this many times the lowest estimate, and each method's best up to
    its square."""
    rounds: int


_EFFORTS = {
    TuningMode.RAPID: _Effort(5, 1.4, 8),
    TuningMode.NORMAL: _Effort(15, 2.5, 40),
    TuningMode.EXHAUSTIVE: _Effort(math.inf, math.inf, 80),
}
_BUILDING_SHARE = 0.72
_TIMING_SHARE = 0.92
"""The shares of the budget by which building and timing end. Neither can be interrupted."""
_SLOWEST_TRIED = 2.0
"""A variant estimated at more seconds than this, and ten times the best, is not even run once."""
_LONGEST_WAIT = 60
"""Seconds of waiting for the device that pass without a warning."""
_RESIZED_VARIANTS = 3
_SPAN = 0.004


@contextmanager
def exclusive_device(device: Device, seconds: float = math.inf) -> Iterator[bool]:
    """Wait until no other thread or process that shares the cache folder is timing the device.

    Gives False if that takes over `seconds`.
    """
    import filelock

    hardware = "gpu" if device.facts.kind == "gpu" else "cpu"
    path = cache_folder() / "locks" / f"{socket.gethostname()}-{hardware}.lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, timeout=min(seconds, _LONGEST_WAIT)))
        except filelock.Timeout:
            if seconds <= _LONGEST_WAIT:
                yield False
                return
            warnings.warn(f"convsel is waiting for whatever holds {path}", RuntimeWarning, 3)
            stack.enter_context(filelock.FileLock(path))
        except OSError:
            pass  # the store warns of a folder that cannot be written
        yield True


def search(
    device: Device,
    problem: ConvProblem,
    constraints: Constraints,
    mode: TuningMode,
    seconds: float = math.inf,
    force: bool = False,
) -> None:
    """Time a problem's variants and store the timings, unless that is done."""
    limits, facts = _limits(constraints), device.facts

    def current() -> list[Record]:
        return valid_parts(default_store().find(facts.identity, problem.timing_key), facts)

    def is_done() -> bool:
        enough = list(TuningMode)[list(TuningMode).index(mode) :]
        return not force and any(r.mode in enough and r.limits in ("", limits) for r in current())

    if problem.batch and seconds > 0 and not is_done():
        with exclusive_device(device, seconds) as free:
            if free and not is_done():
                _Search(device, problem, constraints, mode, seconds).run()


def _limits(constraints: Constraints) -> str:
    methods = constraints.methods
    stated = {
        "method": None if methods is None else ",".join(sorted(methods)),
        "variant": constraints.variant,
        "max_workspace": constraints.max_workspace,
        "packing": constraints.packing,
    }
    return " ".join(f"{name}={value}" for name, value in stated.items() if value is not None)


class _Search:
    def __init__(
        self,
        device: Device,
        problem: ConvProblem,
        constraints: Constraints,
        mode: TuningMode,
        seconds: float,
    ) -> None:
        self._start, self._effort = time.monotonic(), _EFFORTS[mode]
        self._device, self._mode, self._limits = device, mode, _limits(constraints)
        self._seconds, self._key = min(seconds, self._effort.seconds), problem.timing_key
        self._cut_short = False
        facts = device.facts_for(problem.data_type)
        untuned = replace(load_tuning_data(problem, facts), timings={}, disqualified={})
        self._jobs = _shortlist(
            select(with_scales(problem), facts, constraints, untuned), self._effort
        )
        self._bench = Bench(device, problem)
        self._timer = InterleavedTimer(self._bench, _SPAN)
        self._disqualified: dict[str, str] = {}
        self._programs: dict[str, dict[str, str]] = {}

    def run(self) -> None:
        """Run the search. Whatever was measured is stored, even after Ctrl-C."""
        finished = False
        try:
            self._try_all()
            round_seconds = 0.0
            for _ in range(self._effort.rounds):
                if not self._has_time(round_seconds, _TIMING_SHARE):
                    break
                began = time.monotonic()
                self._timer.time_round()
                self._timer.drop_slow_variants()
                round_seconds = time.monotonic() - began
                if len(self._timer.active) < 2:
                    break
            finished = not (self._cut_short and self._seconds < self._effort.seconds)
        finally:
            self._store(finished)

    def _try_all(self) -> None:
        last = 0.0
        for job in self._jobs:
            began = time.monotonic()
            if self._timer.active and not self._has_time(last, _BUILDING_SHARE):
                break
            self._try_variant(job)
            last = time.monotonic() - began
        timings = self._timer.timings()
        leaders = [job for job in self._jobs if job.name in self._timer.active]
        leaders.sort(key=lambda job: timings[job.name].seconds)
        for job in leaders[: None if self._mode is TuningMode.EXHAUSTIVE else _RESIZED_VARIANTS]:
            for other in jobs_with_other_group_sizes(job):
                if self._has_time(0, _BUILDING_SHARE):
                    self._try_variant(other)

    def _try_variant(self, job: Job) -> None:
        paths = (each.program.path for each in job.plan.prepare + job.plan.run)
        self._programs[job.name] = {
            path: digest for path in paths if (digest := program_digest(path))
        }
        try:
            run = self._bench.load(job)
            violation = self._bench.violation(run)
        except KernelFault as fault:
            # A failed launch may only mean that the device is busy, and is not held against it.
            if fault.fault and fault.fault.kind == "build":
                self._disqualified[job.name] = str(fault.fault)
            elif isinstance(self._device, OpenCLDevice):
                self._device.prove()  # with a dead context there is no going on
            return
        if violation:
            self._disqualified[job.name] = f"its result is wrong: {violation}"
        else:
            self._timer.add(job.name, run)

    def _has_time(self, needed: float, share: float) -> bool:
        enough = time.monotonic() + needed < self._start + share * self._seconds
        self._cut_short |= not enough
        return enough

    def _store(self, finished: bool) -> None:
        facts, timings = self._device.facts, self._timer.timings()
        if timings or self._disqualified:
            record = Record(
                device=facts.identity,
                driver=facts.driver,
                problem=self._key,
                time=datetime.now(UTC),
                mode=self._mode if finished else None,
                limits=self._limits,
                timings=timings,
                disqualified=self._disqualified,
                programs=self._programs,
            )
            default_store().add(record)


def _shortlist(choice: Choice, effort: _Effort) -> list[Job]:
    """The jobs to try, the default first.

    The cost model errs most between kernels, so the best variant of each kernel moves up. A variant
    with no estimate is treated as if it had the lowest.
    """
    estimates = [each.estimated_seconds for each in choice.selection.candidates]
    best = min(filter(None, estimates), default=1e-6)
    ranked, seen = list[tuple[float, int, Job]](), set[object]()
    for job, estimate in zip(choice.jobs, estimates, strict=True):
        seconds = estimate or best
        ratio = seconds / best if job.variant.family in seen else math.sqrt(seconds / best)
        if not seen or (ratio <= effort.max_ratio and seconds < max(_SLOWEST_TRIED, 10 * best)):
            ranked.append((ratio if seen else 0, len(ranked), job))
        seen.add(job.variant.family)
    return [job for _, _, job in sorted(ranked)]
