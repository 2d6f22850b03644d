"""Predicting a plan's time: its counts of work, at the prices in a device's profile."""

from convsel.methods.costs import family
from convsel.methods.plan import Costs, Plan
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.profiles import HOST, Profile

OVERLAP = 6
"""A GPU works while the host prepares the next launch. Their times combine as this norm: nearly
the longer, but the shorter still breaks ties."""


def counts_of(plan: Plan, problem: ConvProblem, facts: DeviceFacts) -> Costs:
    """All the work of one run, packing included if the weights are dynamic. The host's is first."""
    launches, more = plan.launches + problem.dynamic_weights, plan.costs
    if problem.dst_type.is_quantized:
        outputs = problem.out_pixels * problem.out_channels
        more += family("epilogue", requantize=outputs / facts.compute_units)
    if problem.dynamic_weights:
        kind = plan.packing.partition("_")[0]
        more += family("pack", **{kind: plan.packed_bytes / facts.compute_units})
    if facts.kind == "gpu":
        more += family("queue", launch=launches)
    return family(HOST, run=1, launch=launches) + more


def priced(counts: Costs, profile: Profile) -> float:
    """The seconds that some work takes."""
    prices, host, device = profile.by_family, 0.0, 0.0
    for name, own in counts:
        price, seconds = prices[name], 0.0
        for kind, count in own.items():
            if count:
                seconds += count * price[kind]
        if name == HOST:
            host += seconds
        else:
            device += seconds
    if profile.facts.kind != "gpu":
        return host + device
    return float((host**OVERLAP + device**OVERLAP) ** (1 / OVERLAP))


def estimate(plan: Plan, problem: ConvProblem, facts: DeviceFacts, profile: Profile) -> float:
    """The predicted seconds of one run."""
    return priced(counts_of(plan, problem, facts), profile)
