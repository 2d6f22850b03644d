"""`LayerFuzzer`: fuzzing one layer at several sizes, in a child process."""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from convsel.diagnostics import oclgrind
from convsel.diagnostics.fuzzing.result import FuzzFailure, FuzzResult, layer_of, merge_results
from convsel.diagnostics.fuzzing.targeting import climb
from convsel.diagnostics.sandbox import Sandbox
from convsel.diagnostics.shrink import shrink
from convsel.diagnostics.trials import Trial, facts_of
from convsel.errors import (
    ConvselError,
    DeviceError,
    Fault,
    UnsupportedError,
)
from convsel.methods.method import Method
from convsel.methods.registry import METHODS
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales
from convsel.reference.hard_data import KINDS
from convsel.runtime.opencl.installation import remedy
from convsel.runtime.reports import write_report
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import device_views
from convsel.selection.job import Job
from convsel.selection.names import belongs_to, jobs_with_other_group_sizes

_FLOPS, _SIMULATED_FLOPS = 1e8, 2e4
_SHRINKING_SECONDS = 90
_DEEPEST_8_BIT_SUM = 30_000
"""Longer sums of 8-bit products could overflow int32."""
_TIGHT_WORKSPACES = (None, None, None, 2**16, 2**20)

Case = tuple[ConvProblem, tuple[str, int], int | None]
"""A problem, the kind and seed of its data, and its `max_workspace`."""


@dataclass(frozen=True)
class LayerFuzzer:
    """The settings of one run of the fuzzer. Calling it fuzzes one layer."""

    seed: int
    fixed: Mapping[str, Any]
    """Values that every problem has. For a tuple, each layer takes one of its values."""
    constraints: Constraints
    name_filter: str
    max_variants: int | None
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
                raise DeviceError(
                    f"no OpenCL device works, so no kernel would be fuzzed; {remedy()}"
                )
            cases = sandbox.call(self.cases, layer, size, facts, sandbox.simulated, timed=False)
            chosen: list[str] = []
            for number, (problem, data, limit) in enumerate(cases):
                result = merge_results(result, FuzzResult(1, tried=frozenset([problem])))
                jobs = self._jobs(problem, facts, limit, resize_groups=number == 0)
                if self.max_variants:
                    rng = random.Random(f"{self.seed} {layer} {number}")
                    jobs = _sample(jobs, self.max_variants, chosen, rng)
                for job in jobs:
                    trial = Trial(problem, job.name, data, facts, limit)
                    outcome = sandbox.attempt(trial)
                    failures = (_failure(trial, outcome.fault, sandbox),) if outcome.fault else ()
                    worst = {} if failures else {(job.method, problem.data_type): outcome.error}
                    result = merge_results(result, FuzzResult(0, {job.name: 1}, worst, failures))
                    if failures or time.time() > self.deadline:
                        return result
        return result

    def cases(self, layer: int, size: int, facts: DeviceFacts, simulated: bool) -> list[Case]:
        """The cases of one layer at several sizes. They depend only on the seed and `layer`."""
        from convsel.diagnostics.fuzzing import strategies

        rng, flops = (
            random.Random(f"{self.seed} {layer}"),
            _SIMULATED_FLOPS if simulated else _FLOPS,
        )

        def draw() -> ConvProblem:
            fixed = {n: rng.choice(v) if isinstance(v, tuple) else v for n, v in self.fixed.items()}
            return strategies.draw_one(strategies.problems(flops, fixed, family=True), rng)

        first = self._first_problem(draw, facts, flops, rng)
        sizes = strategies.problems(flops, layer_of(first))
        problems = [first, *(strategies.draw_one(sizes, rng) for _ in range(size - 1))]
        kinds = islice(cycle(rng.sample(KINDS, len(KINDS))), size)
        return [
            (
                problem,
                (kind, rng.getrandbits(32)),
                None if problem is first else rng.choice(_TIGHT_WORKSPACES),
            )
            for problem, kind in zip(problems, kinds, strict=True)
        ]

    def _first_problem(
        self, draw: Callable[[], ConvProblem], facts: DeviceFacts, flops: float, rng: random.Random
    ) -> ConvProblem:
        """A problem that one of the requested variants can run."""

        def offered(p: ConvProblem) -> list[str]:
            return [job.name for job in self._offered(p, facts, None)] if allowed(p) else []

        def allowed(p: ConvProblem) -> bool:
            overflows = p.data_type.is_quantized and p.filter_size > _DEEPEST_8_BIT_SUM
            return p in drawn or (p.flops <= 4 * flops and not overflows and self._has_fixed(p))

        def recorded_draw() -> ConvProblem:
            drawn.add(problem := draw())
            return problem

        drawn, nearest = set[ConvProblem](), []
        for problem, name in climb(self.name_filter, recorded_draw, offered, rng):
            if self.name_filter in name:
                return problem
            # A variant that runs only if asked for may be a huge FFT, so it gets few filters.
            narrow = problem.replace(
                in_channels=2, out_channels=2, groups=1, weights_quantization=None
            )
            if self._named_method() and self._jobs(narrow := with_scales(narrow), facts, None):
                return narrow
            nearest.append(name)
        if not nearest:
            raise UnsupportedError(
                f"no method that was asked for runs such problems on {facts.name}"
            )
        names = ", ".join(get_close_matches(self.name_filter, set(nearest), cutoff=0))
        raise UnsupportedError(
            f"no problem was found that has a variant with {self.name_filter!r} in its name on"
            f" {facts.name}; the nearest names were {names}"
        )

    def _has_fixed(self, p: ConvProblem) -> bool:
        values = {name: getattr(p, name) for name in self.fixed}
        if "data_layout" in values and "D" not in self.fixed["data_layout"]:
            values["data_layout"] = p.data_layout.of_rank(2)
        return all(
            values[name] in value if isinstance(value, tuple) else values[name] == value
            for name, value in self.fixed.items()
        ) and (bool(p.depth) or "kernel_d" not in self.fixed)

    def _offered(
        self,
        problem: ConvProblem,
        facts: DeviceFacts,
        limit: int | None,
        resize_groups: bool = False,
    ) -> list[Job]:
        """The eligible jobs, and with `resize_groups` also those at other sizes of work-group."""
        limits, jobs = replace(self.constraints, max_workspace=limit), list[Job]()
        if limits.methods is None and (method := self._named_method()):
            limits = replace(limits, methods=frozenset([method.name]))
        for view in device_views(facts):
            with suppress(UnsupportedError):
                jobs += eligible_jobs(problem, view, limits)[0]
        if resize_groups or re.search(r"_wg\d|_wg$", self.name_filter):
            jobs += [other for job in jobs for other in jobs_with_other_group_sizes(job)]
        return jobs

    def _jobs(
        self,
        problem: ConvProblem,
        facts: DeviceFacts,
        limit: int | None,
        resize_groups: bool = False,
    ) -> list[Job]:
        """The jobs to run. A whole name also reaches a variant that is only run if asked for."""
        offered = self._offered(problem, facts, limit, resize_groups)
        jobs = [job for job in offered if self.name_filter in job.name]
        if not jobs and (method := self._named_method()) and method.unlisted:
            with suppress(UnsupportedError):
                pinned = replace(self.constraints, variant=self.name_filter, max_workspace=limit)
                jobs = eligible_jobs(problem, facts, pinned)[0]
        return jobs

    def _named_method(self) -> Method | None:
        return next((each for each in METHODS if belongs_to(self.name_filter, each)), None)


def _sample(jobs: list[Job], most: int, chosen: list[str], rng: random.Random) -> list[Job]:
    """Pick `most` jobs: first those already `chosen`, then one of each kernel in turn."""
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
    """Shrink further under Oclgrind, which always sees a race that a device shows only at times."""
    with suppress(ConvselError):
        trial.check_simulable()
        with Sandbox(oclgrind.NAME, timeout) as simulator:
            if (fault := simulator.attempt(trial).fault) and fault.kind == "bad-access":
                return shrink(trial, fault, simulator.attempt, _SHRINKING_SECONDS)
    return None
