"""Predicting a variant's time: its counts of work, at the prices in a device's profile."""

import math

from convsel.methods.common.costs import kernel_work
from convsel.plan.variant import Costs, Demand, Variant
from convsel.problem.device_facts import CUDA, DeviceFacts
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.selection.profiles import HOST, Profile

OVERLAP = 6
"""A GPU works while the host prepares the next launch. Their times combine as this norm: nearly
the longer, but the shorter still breaks ties."""


def work_counts(variant: Variant, demand: Demand, p: ConvProblem, facts: DeviceFacts) -> Costs:
    """All the work of one run, packing included if the weights are dynamic."""
    launches, counts = demand.launches, demand.costs
    if not counts:
        return ()
    if p.dst_type.is_quantized:
        counts += kernel_work(
            "epilogue", requantize=p.out_pixels * p.out_channels / facts.compute_units
        )
    if p.dynamic_weights and p.gradient is not Gradient.WEIGHT:
        counts += kernel_work("pack", **{variant.packer: demand.packed_bytes / facts.compute_units})
        launches += demand.packings
    if facts.platform == CUDA:  # the host is ahead of a model's work, and no part of a graph's
        return (*counts, ("cuda", {"launch": launches}))
    if facts.kind == "gpu":
        return (*counts, ("queue", {"launch": launches}), (HOST, {"run": 1, "launch": launches}))
    return (*counts, (HOST, {"run": 1, "launch": launches}))


def estimate_seconds(counts: Costs, profile: Profile, unknown: float = math.nan) -> float | None:
    """The seconds that some work takes, or None if it is not counted or has no price.

    `unknown` is the price to use for work that has none.
    """
    prices, host, device = profile.by_family, 0.0, 0.0
    for name, family_counts in counts:
        price, seconds = prices[name], 0.0
        for kind, count in family_counts.items():
            if count:
                seconds += count * (price[kind] if kind in price else unknown)  # noqa: SIM401 - quicker
        if name == HOST:
            host += seconds
        else:
            device += seconds
    if not counts or math.isnan(host + device):
        return None
    if profile.facts.kind != "gpu":
        return host + device
    return float((host**OVERLAP + device**OVERLAP) ** (1 / OVERLAP))
