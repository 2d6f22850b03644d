"""`Campaign`: fuzzing one layer at several sizes, in a child process."""

import os
import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from convsel.diagnostics import oclgrind
from convsel.diagnostics.fuzzing.result import FuzzFailure, FuzzResult, joined, layer_of
from convsel.diagnostics.sandbox import Sandbox
from convsel.diagnostics.shrink import shrink
from convsel.diagnostics.trials import Trial, facts_of
from convsel.errors import (
    ConvselError,
    DeviceError,
    Fault,
    UnsupportedError,
)
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.reference.hard_data import KINDS
from convsel.runtime.lookup import REMEDY
from convsel.runtime.reports import write_report
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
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
class Campaign:
    """What every layer of one run shares. Calling it fuzzes one layer."""

    seed: int
    fixed: Mapping[str, Any]
    """Fields of every problem. Of a tuple, each layer takes one value."""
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
                result = joined(result, FuzzResult(1, tried=frozenset([problem])))
                jobs = list(self._jobs(problem, facts, limit, regroup=number == 0))
                if self.most_variants:
                    rng = random.Random(f"{self.seed} {layer} {number}")
                    jobs = _sample(jobs, self.most_variants, chosen, rng)
                for job in jobs:
                    trial = Trial(problem, job.name, data, facts, limit)
                    outcome = sandbox.attempt(trial)
                    failures = (_failure(trial, outcome.fault, sandbox),) if outcome.fault else ()
                    worst = {} if failures else {(job.method, problem.data_type): outcome.error}
                    result = joined(result, FuzzResult(0, {job.name: 1}, worst, failures))
                    if failures or time.time() > self.deadline:
                        return result
        return result

    def cases(self, layer: int, size: int, facts: DeviceFacts, simulated: bool) -> list[Case]:
        """One layer at several sizes. The seed and the layer's number fix them."""
        from convsel.diagnostics.fuzzing import strategies

        rng, flops = (
            random.Random(f"{self.seed} {layer}"),
            _SIMULATED_FLOPS if simulated else _FLOPS,
        )
        for _ in range(_LAYERS_TRIED):
            fixed = {n: rng.choice(v) if isinstance(v, tuple) else v for n, v in self.fixed.items()}
            first = strategies.drawn(strategies.problems(flops, fixed, family=True), rng)
            if any(self._jobs(first, facts, None)):
                break
        else:
            raise UnsupportedError(f"no variant that was asked for runs on {facts.name}")
        sizes = strategies.problems(flops, layer_of(first))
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
    if fault.kind == "wrong-result" and trial.job().facts.kind == "gpu" and not sandbox.simulated:
        trial, fault = _shrunk_in_simulator(trial, sandbox.timeout) or (trial, fault)
    return FuzzFailure(trial.problem, trial.variant, str(fault), report)


def _shrunk_in_simulator(trial: Trial, timeout: float) -> tuple[Trial, Fault] | None:
    """A race spoils a result only at times, on a CPU as on a GPU, but Oclgrind always sees it."""
    with suppress(ConvselError):
        trial.check_simulable()
        with Sandbox(oclgrind.NAME, timeout) as simulator:
            if (fault := simulator.attempt(trial).fault) and fault.kind == "bad-access":
                return shrink(trial, fault, simulator.attempt, _SHRINKING_SECONDS)
    return None
