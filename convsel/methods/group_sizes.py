"""Variants that differ from another only in the size of their work-groups. Tuning finds them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from convsel.methods.plan import Launch, Plan, ceil_div
from convsel.problem.device_facts import DeviceFacts

_SIZES = (64, 256)
_SUFFIX = re.compile(r"_wg\d+$")


def base_variant(variant: str) -> str:
    """The variant with the same kernels and the usual work-groups."""
    return _SUFFIX.sub("", variant)


def regrouped(plan: Plan, facts: DeviceFacts) -> list[Plan]:
    """The plan at each other size, if any of its kernels leaves the size free."""
    if not any(launch.items for launch in plan.run):
        return []
    return [
        replace(plan, variant=f"{plan.variant}_wg{size}", make_run=partial(_resized, plan, size))
        for size in _SIZES
        if size <= facts.max_group_size
    ]


def _resized(plan: Plan, size: int) -> Iterator[Launch]:
    for launch in plan.run:
        groups = (ceil_div(launch.items, size),)
        yield replace(launch, groups=groups, group_size=size) if launch.items else launch
