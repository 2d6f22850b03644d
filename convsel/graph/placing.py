"""Making the parts of a concatenation, and slices, ranges of the larger tensor's memory.

Whatever writes a part then writes it in its place, and whatever reads a slice reads it there, so
that nothing is copied. A tensor keeps memory of its own if one of those operators cannot do that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from convsel.graph.operators.base import OperatorPlan
from convsel.plan.places import Place
from convsel.plan.plan import Plan

IN_PLACE = "in place, which moves nothing"


@dataclass(eq=False)
class Tensor:
    """Memory that a value, and any views of it, are in. One without a buffer gets a shared one."""

    size: int
    """In bytes."""
    buffer: str = ""


class Step(NamedTuple):
    """An operator's plan, its inputs' memory and then its outputs', and the model's nodes."""

    planned: OperatorPlan
    tensors: list[Tensor]
    nodes: tuple[int, ...]
    places: Sequence[Place] = ()
    """Where in those tensors its operands are, if any is not the whole."""


class _Link(NamedTuple):
    whole: Tensor
    place: Place
    elements: int


def share_memory(steps: Sequence[Step]) -> list[Step]:
    """Return the steps with each tensor that can be a range of a larger one replaced by that."""
    links = _possible_links(steps)
    links |= _residual_links(steps, links)
    while True:
        count = len(links)
        placed = [_placed_or_unlinked(step, links) for step in steps]
        if len(links) == count:
            return placed


def _possible_links(steps: Sequence[Step]) -> dict[Tensor, _Link]:
    """A tensor can have one place. The last concatenation that it is part of decides."""
    links = {}
    for step in steps:
        for each in step.planned.ranges:
            part, whole = step.tensors[each.part], step.tensors[each.whole]
            if not part.buffer:
                links[part] = _Link(whole, each.place, each.elements)
    return links


def _residual_links(steps: Sequence[Step], links: dict[Tensor, _Link]) -> dict[Tensor, _Link]:
    """A kernel finds its residual as it finds its output, so that needs the same gaps."""
    found, taken = {}, {*links, *(link.whole for link in links.values())}
    for step in steps:
        names = (each.name for each in step.planned.plan.operands)
        residual = dict(zip(names, step.tensors, strict=True)).get("residual")
        if not residual or residual.buffer or residual in taken:
            continue
        place = _place_of(step.tensors[-1], links)
        if place and place.run and isinstance(place.memory, Tensor):
            found[residual] = _Link(Tensor(place.memory.size), place._replace(offset=0), 0)
    return found


def _placed_or_unlinked(step: Step, links: dict[Tensor, _Link]) -> Step:
    """Return a step for its tensors' places. If it cannot use them, drop one link or all."""
    if placed := _placed(step, links):
        return placed
    linked = [each for each in dict.fromkeys(step.tensors) if each in links]
    for tensor in linked:
        if _placed(step, {key: link for key, link in links.items() if key is not tensor}):
            linked = [tensor]
            break
    for tensor in linked:
        del links[tensor]
    return step


def _placed(step: Step, links: dict[Tensor, _Link]) -> Step | None:
    if not any(each in links for each in step.tensors):
        return step
    places = [place for each in step.tensors if (place := _place_of(each, links))]
    if len(places) < len(step.tensors) or not step.planned.placed:
        return None
    if not (plan := step.planned.placed(places)):
        return None
    wholes = [place.memory for place in places if isinstance(place.memory, Tensor)]
    summary = step.planned.summary if plan.run else IN_PLACE
    planned = replace(step.planned, plan=_with_sizes(plan, wholes), summary=summary)
    return Step(planned, wholes, step.nodes, [each._replace(memory=None) for each in places])


def _place_of(tensor: Tensor, links: dict[Tensor, _Link]) -> Place | None:
    if tensor not in links:
        return Place(memory=tensor)
    whole, place, elements = links[tensor]
    outer = _place_of(whole, links)
    return outer and place.within(outer, elements)


def _with_sizes(plan: Plan, tensors: list[Tensor]) -> Plan:
    """Give a plan's operands the sizes of the tensors that they are ranges of."""
    sizes = {
        buffer.name: tensor.size for buffer, tensor in zip(plan.operands, tensors, strict=True)
    }
    buffers = (replace(each, size=sizes.get(each.name, each.size)) for each in plan.buffers)
    return plan.resized(tuple(buffers), plan.run, plan.paced)
