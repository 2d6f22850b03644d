"""Predicting a plan's time: its counts of work, at the prices in a device's profile."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from convsel.config.device_facts import DeviceFacts
from convsel.config.problem import ConvProblem
from convsel.methods.costs import Costs
from convsel.methods.plan import Plan
from convsel.selection.data import read_data

CPU_PROFILE = "cpu"
GPU_PROFILE = "nvidia-h100"

HOST_WORK = ("run", "launch")
QUEUED = "queued_launch"
"""A launch's cost on a GPU, which works while the host is already preparing the next."""
_CONTENTION = 0.05
"""The share of the shorter of those two that still counts, so that it breaks ties."""


@dataclass(frozen=True)
class Profile:
    """The seconds that one unit of each kind of work took on one device."""

    facts: DeviceFacts
    prices: dict[str, float]


@cache
def load_profile(name: str) -> Profile:
    """A profile from heuristics/profiles/."""
    return read_data(f"profiles/{name}.json", Profile)


def profile_for(facts: DeviceFacts) -> Profile:
    """The profile of the same kind of device. Counts are per compute unit, so they scale."""
    return load_profile(CPU_PROFILE if facts.kind == "cpu" else GPU_PROFILE)


def counts_of(plan: Plan, problem: ConvProblem, facts: DeviceFacts) -> Costs:
    """All the work of one run, packing included if the weights are dynamic."""
    counts = {"run": 1.0, "launch": float(len(plan.run)), **plan.costs}
    if problem.dst_type.is_quantized:
        counts["requantize"] = problem.out_pixels * problem.out_channels / facts.compute_units
    if problem.dynamic_weights:
        kind = plan.packing.partition("_")[0]
        counts["launch"] += len(plan.prepare)
        counts[f"pack.{kind}"] = plan.packed_bytes / facts.compute_units
    if facts.kind == "gpu":
        counts[QUEUED] = counts["launch"]
    return counts


def priced(counts: Costs, prices: Mapping[str, float]) -> float:
    """The seconds that some work takes."""
    total = sum(prices.get(kind, 0.0) * count for kind, count in counts.items())
    if QUEUED not in counts:
        return total
    host = sum(prices.get(kind, 0.0) * counts[kind] for kind in HOST_WORK)
    return total - (1 - _CONTENTION) * min(host, total - host)


def estimate(plan: Plan, problem: ConvProblem, facts: DeviceFacts) -> float:
    """The predicted seconds of one run."""
    return priced(counts_of(plan, problem, facts), profile_for(facts).prices)
