"""Shrinking a failing trial to a minimal one.

Hypothesis would try hundreds of layers, each a build. This tries first what needs none.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convsel.diagnostics.trials import Outcome, Trial
from convsel.errors import Fault
from convsel.problem.axis import AXIS_FIELDS, OUTPUT_PAD_FIELDS
from convsel.problem.checks import FAMILY_DEFAULTS
from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.problem.infos import NO_ACTIVATION
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import device_views
from convsel.selection.job import Job
from convsel.tuning.generated import with_data_type

_SIZES = {"batch": 1} | {names[0]: 1 for names in AXIS_FIELDS}
_SIZES |= {pad: 0 for names in AXIS_FIELDS for pad in names[4:6]}
_SIZES |= dict.fromkeys(OUTPUT_PAD_FIELDS, 0)
SIZE_FIELDS = tuple(_SIZES)
"""The fields that are kernel arguments. Problems that differ only in these mostly share builds."""
_WINDOW = [names[member] for member in (3, 2, 1) for names in AXIS_FIELDS]

_Step = Callable[[ConvProblem], Iterator[dict[str, Any]]]


def shrink(
    trial: Trial,
    fault: Fault,
    attempt: Callable[[Trial], Outcome],
    seconds: float,
    sizes_only: bool = False,
) -> tuple[Trial, Fault]:
    """The simplest trial found in time that fails in the same way, in the same kernel."""
    deadline, tried, before = time.monotonic() + seconds, {trial}, None

    def improves(candidate: Trial | None) -> bool:
        nonlocal trial, fault
        if candidate is None or candidate in tried or time.monotonic() > deadline:
            return False
        tried.add(candidate)
        found = attempt(candidate).fault
        if found is None or found.kind != fault.kind:
            return False
        trial, fault = candidate, found
        return True

    sizes = [_smaller(name, least) for name, least in _SIZES.items()]
    others = [_simpler_forms, _fewer_groups, _fewer("in_channels"), _fewer("out_channels")]
    others += [_smaller(name, 1) for name in _WINDOW]
    improves(replace(trial, max_workspace=None))
    improves(replace(trial, data=("random", 0)))
    while trial != before:
        before = trial
        for step in sizes + ([] if sizes_only else others):
            while any(improves(_changed(trial, each)) for each in step(trial.problem)):
                pass
    return trial, fault


def _below(value: int, least: int) -> list[int]:
    options = (least, least + 1, value // 2, value * 3 // 4, value - 1)
    return [each for each in dict.fromkeys(options) if least <= each < value]


def _smaller(name: str, least: int) -> _Step:
    return lambda p: ({name: value} for value in _below(getattr(p, name) or 0, least))


def _fewer(name: str) -> _Step:
    return lambda p: ({name: p.groups * n} for n in _below(getattr(p, name) // p.groups, 1))


def _fewer_groups(p: ConvProblem) -> Iterator[dict[str, Any]]:
    for n in _below(p.groups, 1):
        ins, outs = n * p.group_in_channels, n * p.group_out_channels
        yield {"groups": n, "in_channels": ins, "out_channels": outs}


def _simpler_forms(p: ConvProblem) -> Iterator[dict[str, Any]]:
    floats = with_data_type(p, DataType.F32).field_values()
    flags = {"act_info": NO_ACTIVATION, "enable_fast_math": False, "dynamic_weights": False}
    planar = {"data_layout": DataLayout.NCHW.of_rank(len(p.axes))}
    flat = {name: FAMILY_DEFAULTS[name] for name in AXIS_FIELDS[0]}
    flat["data_layout"] = p.data_layout.of_rank(2)
    forms = (
        {name: FAMILY_DEFAULTS[name]} for name in ("residual", "border", "gradient", "transposed")
    )
    for change in (floats | flags, flags, floats, planar, flat, *forms):
        if any(getattr(p, name) != value for name, value in change.items()):
            yield change


def _changed(trial: Trial, change: dict[str, Any]) -> Trial | None:
    """The trial on a changed problem, with another tile of its kernel if its own is not offered."""
    with suppress(ValueError):
        if change.get("out_channels", trial.problem.out_channels) != trial.problem.out_channels:
            change = change | {"weights_quantization": None}
        problem = with_scales(replace(trial.problem, **change))
        original, limits = trial.job(), Constraints(max_workspace=trial.max_workspace)
        # Not the job's own facts, which are narrowed to its type.
        kind = original.facts.kind, original.facts.is_mobile
        view = (each for each in device_views(trial.facts) if (each.kind, each.is_mobile) == kind)
        jobs = eligible_jobs(problem, next(view, trial.facts), limits)[0]
        alike = [
            job.name
            for job in jobs
            if job.method == original.method and _last_file(job) == _last_file(original)
        ]
        if alike:
            variant = trial.variant if trial.variant in alike else alike[0]
            return replace(trial, problem=problem, variant=variant)
    return None


def _last_file(job: Job) -> str:
    return job.plan.run[-1].program.path
