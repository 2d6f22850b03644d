"""Steps with nothing of PyTorch's between them, as one call of one operator."""

import json
import operator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

from convsel.errors import StateError
from convsel.frontends.torch.backend.steps import Step, step
from convsel.frontends.torch.operators.library import LIBRARY
from convsel.frontends.torch.running.settings import Settings, strides_of

RUNNERS: ContextVar[Any] = ContextVar("runners", default=None)
"""What runs each stretch of the graph that is being called. The weights are there, not in it."""


class Stretch(NamedTuple):
    """Its values are numbered: first its inputs, and then the result of each step."""

    steps: list[Step]
    operands: list[tuple[int, int | None]]
    """The input and the residual of each step."""
    outputs: list[int]


def gather(graph: Any) -> list[Stretch]:
    """Replace the steps of a graph. A stretch ends where anything else needs one of its values."""
    stretches: list[Stretch] = []
    members: list[Any] = []
    for node in list(graph.nodes):
        joins = node.target is step and (not members or _can_join(node, members))
        if (
            members
            and not joins
            and (node.target is step or set(node.all_input_nodes) & {*members})
        ):
            stretches.append(_replace(graph, members, node, len(stretches)))
            members = []
        if node.target is step:
            members.append(node)
    return stretches


def _can_join(node: Any, members: list[Any]) -> bool:
    def kind(member: Any) -> tuple[object, ...]:
        value, settings = member.meta["val"], member.meta["step"].settings
        return value.device, value.dtype, value.dim(), settings.channels_last, settings.device

    return kind(node) == kind(members[0])


def _replace(graph: Any, members: list[Any], before: Any, number: int) -> Stretch:
    given = (each for member in members for each in member.all_input_nodes)
    inputs = list(dict.fromkeys(each for each in given if each not in members))
    outputs = [each for each in members if set(each.users) - set(members)]
    numbers = {node: at for at, node in enumerate(inputs + members)}
    stretch = Stretch(
        [each.meta["step"] for each in members],
        [(numbers[each.args[0]], numbers.get(each.args[1])) for each in members],
        [numbers[each] for each in outputs],
    )
    shapes = [
        (src, [int(size) for size in own.weight.meta["val"].shape], own.settings)
        for own, (src, _) in zip(stretch.steps, stretch.operands, strict=True)
    ]
    with graph.inserting_before(before):
        call = graph.call_function(STRETCH, (inputs, number, json.dumps([shapes, stretch.outputs])))
        call.meta["val"] = [each.meta["val"] for each in outputs]
        for at, each in enumerate(outputs):
            result = graph.call_function(operator.getitem, (call, at))
            result.meta["val"] = each.meta["val"]
            each.replace_all_uses_with(result)
    for each in reversed(members):
        graph.erase_node(each)
    return stretch


def _run(inputs: list[Any], number: int, geometry: str) -> Any:
    if (runners := RUNNERS.get()) is None:
        raise StateError("convsel::stretch runs only within the graph that it was compiled for")
    return runners[number](inputs)


def _fake(inputs: list[Any], number: int, geometry: str) -> list[Any]:
    steps, outputs = json.loads(geometry)
    shapes = [each.shape for each in inputs]
    for src, w, fields in steps:
        shapes.append((settings := Settings(*fields)).output_shape(shapes[src], w))
    return [
        inputs[0].new_empty_strided(shapes[at], strides_of(shapes[at], settings.channels_last))
        for at in outputs
    ]


LIBRARY.define("stretch(Tensor[] inputs, int number, str geometry) -> Tensor[]")
for _backend in ("CPU", "CUDA"):
    LIBRARY.impl("stretch", _run, _backend)
torch.library.register_fake("convsel::stretch", _fake, lib=LIBRARY)
STRETCH = torch.ops.convsel.stretch.default
