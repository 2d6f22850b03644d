"""The fuzzer: drawn problems and hard data, through every variant, against the oracle."""

import math
import os
import random
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

from convsel.diagnostics import oclgrind
from convsel.diagnostics.sandbox import Sandbox
from convsel.diagnostics.shrink import SIZE_FIELDS, shrink
from convsel.diagnostics.trials import Trial, facts_of
from convsel.errors import (
    ArgumentError,
    ConvselError,
    DeviceError,
    Fault,
    UnsupportedError,
    WorkerError,
)
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import DataLayout, MethodName
from convsel.problem.problem import ConvProblem
from convsel.reference.hard_data import KINDS
from convsel.runtime.devices.lookup import REMEDY, DeviceLike, device_name
from convsel.runtime.reports import write_report
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints, MethodLike, constraints_of
from convsel.selection.job import Job
from convsel.selection.names import regrouped
from convsel.selection.shapes import shapes_of

_FLOPS, _SIMULATED_FLOPS = 1e8, 2e4
_SHRINKING_SECONDS = 90
_LAYERS_TRIED = 200
_TIGHT_WORKSPACES = (None, None, None, 2**16, 2**20)

Case = tuple[ConvProblem, tuple[str, int], int | None]
"""A problem, the kind and seed of its data, and its `max_workspace`."""


@dataclass(frozen=True)
class FuzzFailure:
    """A minimal problem on which a variant fails, and its report on the machine that ran it."""

    problem: ConvProblem
    variant: str
    cause: str
    report: Path | None


@dataclass(frozen=True)
class FuzzResult:
    """What a run of the fuzzer covered and found. It is true if nothing failed."""

    cases: int = 0
    variants: Mapping[str, int] = field(default_factory=dict)
    """How often each variant ran."""
    worst: Mapping[tuple[MethodName, DataType], float] = field(default_factory=dict)
    """The worst error over the tolerance."""
    failures: tuple[FuzzFailure, ...] = ()
    tried: frozenset[ConvProblem] = field(default=frozenset(), repr=False)

    @property
    def problems(self) -> int:
        """The number of distinct problems."""
        return len(self.tried)

    @property
    def layers(self) -> int:
        """The number of those that differ in more than their size, and so in their programs."""
        return len({tuple(_layer_of(problem).items()) for problem in self.tried})

    @property
    def runs(self) -> int:
        """The number of variant runs."""
        return sum(self.variants.values())

    def __bool__(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        lines = [f"{self.cases} cases, {self.runs} runs of {len(self.variants)} variants"]
        lines += [f"{self.problems} distinct problems, of {self.layers} distinct layers"]
        lines += ["Worst error over tolerance:"]
        lines += [f"  {m:<9}{t:<15}{error:.3f}" for (m, t), error in sorted(self.worst.items())]
        lines += ["Variants covered: " + ", ".join(sorted(self.variants))]
        for each in self.failures:
            lines += [f"FAILED {each.variant}: {each.cause}", f"  minimal problem: {each.problem}"]
            lines += [f"  report: {each.report}"] * bool(each.report)
        return "\n".join(lines + ["No failure."] * bool(self))


def fuzz(
    cases: int | None = None,
    seed: int = 0,
    *,
    seconds: float | None = None,
    cases_per_layer: int = 8,
    variants_per_layer: int | None = None,
    method: MethodLike = None,
    variant: str | None = None,
    data_type: DataType | str | None = None,
    data_layout: DataLayout | str | None = None,
    device: DeviceLike = None,
    executor: Executor | None = None,
    timeout: float = 120,
) -> FuzzResult:
    """Run `cases` cases, or as many as fit in `seconds`, and stop at the first failure.

    The cases of a layer differ in size, padding and data, and so share their slow builds.
    With `variants_per_layer` only so many of its variants run, which leaves time for more layers.
    `variant` is a part of the names to run. A run that takes over `timeout` seconds is a hang.
    """
    positive = {"cases": cases, "seconds": seconds, "timeout": timeout}
    positive |= {"cases_per_layer": cases_per_layer, "variants_per_layer": variants_per_layer}
    for name, value in positive.items():
        if value is not None and not value > 0:
            raise ArgumentError(f"{name} must be positive, not {value!r}")
    fixed: dict[str, Any] = {"data_type": DataType(data_type)} if data_type else {}
    if fixed.get("data_type") in (DataType.S32, DataType.QSYMM8_PER_CHANNEL):
        raise ArgumentError(f"data_type is that of the input, which cannot be {data_type}")
    fixed |= {"data_layout": DataLayout(data_layout)} if data_layout else {}
    campaign = _Campaign(
        seed,
        fixed,
        constraints_of(method, None, None),
        variant or "",
        variants_per_layer,
        device_name(device),
        timeout,
        time.time() + (seconds or math.inf),
    )
    total = cases or (math.inf if seconds else 2 * cases_per_layer)
    result = FuzzResult()
    with closing(_results(campaign, total, cases_per_layer, executor)) as parts:
        for part in parts:
            if not (result := _joined(result, part)):
                break
    return result


def _results(
    campaign: "_Campaign", total: float, per_layer: int, executor: Executor | None
) -> Generator[FuzzResult, None, None]:
    """Each layer's result. An executor is kept busy with a bounded number of them."""
    pending: set[Future[FuzzResult]] = set()
    try:
        for layer in count():
            size = int(min(per_layer, total - layer * per_layer))
            more = size > 0 and time.time() < campaign.deadline
            if more and executor is None:
                yield campaign(layer, size)
            elif more and executor:
                pending.add(executor.submit(campaign, layer, size))
            while len(pending) > (max(64, os.cpu_count() or 1) if more else 0):
                done, pending = wait(pending, return_when=FIRST_COMPLETED)
                yield from map(_result_of, done)
            if not more:
                return
    finally:
        for future in pending:
            future.cancel()


def _result_of(future: Future[FuzzResult]) -> FuzzResult:
    if (error := future.exception()) and not isinstance(error, ArgumentError):
        raise WorkerError(f"a worker failed: {type(error).__name__}: {error}") from error
    return future.result()


def _joined(a: FuzzResult, b: FuzzResult) -> FuzzResult:
    worst = {key: max(a.worst.get(key, 0), b.worst.get(key, 0)) for key in {*a.worst, *b.worst}}
    variants = dict(Counter(a.variants) + Counter(b.variants))
    return FuzzResult(
        a.cases + b.cases, variants, worst, a.failures + b.failures, a.tried | b.tried
    )


@dataclass(frozen=True)
class _Campaign:
    """What every layer of one run shares. Calling it fuzzes one layer."""

    seed: int
    fixed: Mapping[str, Any]
    constraints: Constraints
    fragment: str
    most_variants: int | None
    device: str | None
    timeout: float
    deadline: float

    def __call__(self, layer: int, size: int) -> FuzzResult:
        result = FuzzResult()
        if time.time() > self.deadline:
            return result
        with Sandbox(self.device, self.timeout) as sandbox:
            facts = sandbox.call(facts_of, self.device, timed=False)[1]
            named = self.device or os.environ.get("CONVSEL_DEVICE")
            if facts.kind == "numpy" and not named:
                raise DeviceError(f"no OpenCL device works, so no kernel would be fuzzed; {REMEDY}")
            cases = sandbox.call(self.cases, layer, size, facts, sandbox.simulated, timed=False)
            chosen: list[str] = []
            for number, (problem, data, limit) in enumerate(cases):
                result = _joined(result, FuzzResult(1, tried=frozenset([problem])))
                jobs = list(self._jobs(problem, facts, limit, regroup=number == 0))
                if self.most_variants:
                    rng = random.Random(f"{self.seed} {layer} {number}")
                    jobs = _sample(jobs, self.most_variants, chosen, rng)
                for job in jobs:
                    trial = Trial(problem, job.name, data, facts, limit)
                    outcome = sandbox.attempt(trial)
                    failures = (_failure(trial, outcome.fault, sandbox),) if outcome.fault else ()
                    worst = {} if failures else {(job.method, problem.data_type): outcome.error}
                    result = _joined(result, FuzzResult(0, {job.name: 1}, worst, failures))
                    if failures or time.time() > self.deadline:
                        return result
        return result

    def cases(self, layer: int, size: int, facts: DeviceFacts, simulated: bool) -> list[Case]:
        """One layer at several sizes. The seed and the layer's number fix them."""
        from convsel.diagnostics import strategies

        rng, flops = (
            random.Random(f"{self.seed} {layer}"),
            _SIMULATED_FLOPS if simulated else _FLOPS,
        )
        for _ in range(_LAYERS_TRIED):
            first = strategies.drawn(strategies.problems(flops, dict(self.fixed)), rng)
            if any(self._jobs(first, facts, None)):
                break
        else:
            raise UnsupportedError(f"no variant that was asked for runs on {facts.name}")
        sizes = strategies.problems(flops, _layer_of(first))
        problems = [first, *(strategies.drawn(sizes, rng) for _ in range(size - 1))]
        kinds = islice(cycle(rng.sample(KINDS, len(KINDS))), size)
        return [
            (
                problem,
                (kind, rng.getrandbits(32)),
                None if problem is first else rng.choice(_TIGHT_WORKSPACES),
            )
            for problem, kind in zip(problems, kinds, strict=True)
        ]

    def _jobs(
        self, problem: ConvProblem, facts: DeviceFacts, limit: int | None, regroup: bool = False
    ) -> Iterator[Job]:
        limits = replace(self.constraints, max_workspace=limit)
        for shaped in shapes_of(facts):
            jobs: list[Job] = []
            with suppress(UnsupportedError):
                jobs = eligible_jobs(problem, shaped, limits)[0]
            jobs += [other for job in jobs if regroup for other in regrouped(job)]
            yield from (job for job in jobs if self.fragment in job.name)


def _layer_of(problem: ConvProblem) -> dict[str, Any]:
    return {name: v for name, v in problem.field_values().items() if name not in SIZE_FIELDS}


def _sample(jobs: list[Job], most: int, chosen: list[str], rng: random.Random) -> list[Job]:
    """Those already `chosen` for a layer, which are built, and then one of each kernel in turn."""
    seen, turns = Counter[object](), {}
    for job in rng.sample(jobs, len(jobs)):
        family = job.variant.family, job.variant.kind
        turns[job.name] = (job.name not in chosen, seen[family], rng.random())
        seen[family] += 1
    found = sorted(jobs, key=lambda job: turns[job.name])[:most]
    chosen += [job.name for job in found]
    return found


def _failure(trial: Trial, fault: Fault, sandbox: Sandbox) -> FuzzFailure:
    trial, fault = shrink(trial, fault, sandbox.attempt, _SHRINKING_SECONDS)
    assert not isinstance(trial.data, Path)
    report = write_report(trial.facts, trial.job(), fault, data=trial.data)
    if fault.kind == "wrong-result" and trial.facts.kind == "gpu" and not sandbox.simulated:
        trial, fault = _shrunk_in_simulator(trial, sandbox.timeout) or (trial, fault)
    return FuzzFailure(trial.problem, trial.variant, str(fault), report)


def _shrunk_in_simulator(trial: Trial, timeout: float) -> tuple[Trial, Fault] | None:
    """A race spoils a GPU's result only with enough work in flight, but Oclgrind sees any."""
    with suppress(ConvselError):
        trial.check_simulable()
        with Sandbox(oclgrind.NAME, timeout) as simulator:
            if (fault := simulator.attempt(trial).fault) and fault.kind == "bad-access":
                return shrink(trial, fault, simulator.attempt, _SHRINKING_SECONDS)
    return None
