"""Putting the convolutions of Dynamo's graph on convsel, channels-last where that is invisible.

That graph still has views and writes in place, so each value whose strides could be observed keeps
those that the model gives it.
"""

from typing import Any

import torch

from convsel.frontends.torch.backend.layout_agnostic import is_layout_agnostic
from convsel.frontends.torch.operators.calls import (
    FUNCTIONS,
    Call,
    call_of,
    convolve,
    is_channels_last,
    refusal,
)
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.private_api import is_alias_of
from convsel.frontends.torch.running.settings import Settings

_FORMS = FUNCTIONS | {
    overload: form
    for function, form in FUNCTIONS.items()
    for packet in [getattr(torch.ops.aten, function.__name__)]
    for overload in [packet, *(getattr(packet, name) for name in packet.overloads())]
}
"""An exported model calls the operators themselves."""
_FORMAT_ARGUMENT = 3 + Settings._fields.index("channels_last")
_FEWEST_FILTERS = 16
"""With fewer filters than this, a contiguous image fills the vectors better."""


def route_convolutions(graph: Any, math: str, linear: bool) -> dict[Any, str]:
    """Change a graph. Return the weights of each convolution, with any reason why it was left."""
    found = {}
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _FORMS:
            call = call_of(_FORMS[node.target], node.args, node.kwargs)
            found[call.weight] = refusal(_example_value(call.input), _example_value(call.weight))
            if not found[call.weight]:
                node.target, node.args, node.kwargs = convolve, tuple(call), {"math": math}
        elif node.target is CONVOLUTION:
            found[node.args[1]] = ""
    _propagate_channels_last(graph)
    for node in graph.nodes if linear and found else ():
        if node.target is torch.nn.functional.linear and _is_pointwise(*node.args, **node.kwargs):
            node.target = pointwise
            node.kwargs = {**node.kwargs, "math": "matmul" if math == "conv" else math}
    return found


def pointwise(input: Any, weight: Any, bias: Any = None, *, math: str) -> Any:
    """Compute a linear layer over the pixels of an image, which is a 1x1 convolution."""
    call = Call(2, input.permute(0, 3, 1, 2), weight[:, :, None, None], bias)
    return convolve(*call, channels_last=True, math=math).permute(0, 2, 3, 1)


def _example_value(node: Any) -> Any:
    """The fake value that Dynamo has traced with."""
    return node.meta.get("example_value", node.meta.get("val"))


def _is_pointwise(input: Any, weight: Any, bias: Any = None) -> bool:
    x, w = _example_value(input), _example_value(weight)
    has_row_bias = bias is None or _example_value(bias).shape == w.shape[:1]
    return (x.dim(), w.dim()) == (4, 2) and has_row_bias and w.numel() > 0 and not refusal(x, w)


def _propagate_channels_last(graph: Any) -> None:
    """The `converted` values are channels-last, though the model has them contiguous."""
    converted: set[Any] = set()
    for node in list(graph.nodes):
        if node.target in (convolve, CONVOLUTION):
            if not _is_batched(node) or not _is_contiguous(y := _example_value(node)):
                continue
            gains = y.shape[1] >= _FEWEST_FILTERS and _can_stay_channels_last(node)
            operands = node.args[1:3] if node.target is convolve else node.args[:2]
            if not gains and not any(
                each in converted or is_channels_last(_example_value(each)) for each in operands
            ):
                continue
            if node.target is convolve:
                node.update_kwarg("channels_last", True)
            else:
                node.update_arg(_FORMAT_ARGUMENT, True)
        else:
            given = [each for each in node.all_input_nodes if torch.is_tensor(_example_value(each))]
            overwritten = [each for each in given if _aliases(node, each)]
            if converted.isdisjoint(given) or _is_size_query(node) or set(overwritten) - converted:
                continue
        if _can_stay_channels_last(node):
            converted.add(node)
            continue
        with graph.inserting_after(node):
            restored = graph.call_method(
                "clone", (node,), {"memory_format": torch.contiguous_format}
            )
        restored.meta = dict(node.meta)
        node.replace_all_uses_with(restored, lambda user, restored=restored: user is not restored)


def _can_stay_channels_last(node: Any) -> bool:
    users = [user for user in node.users if not _is_size_query(user)]
    return all(
        _accepts_either_format(user) and (len(users) == 1 or not _aliases(user, node))
        for user in users
    )


def _accepts_either_format(node: Any) -> bool:
    if node.target in (convolve, CONVOLUTION):
        return _is_batched(node)
    function = getattr(torch.Tensor, node.target, None) if node.op == "call_method" else node.target
    return is_layout_agnostic(function, node.args, node.kwargs) and _is_contiguous(
        _example_value(node)
    )


def _is_batched(convolution: Any) -> bool:
    rank = convolution.args[0] if convolution.target is convolve else len(convolution.args[3])
    return bool(_example_value(convolution).dim() == rank + 2)


def _is_size_query(node: Any) -> bool:
    return node.op == "call_method" and node.target in ("size", "dim", "numel")


def _is_contiguous(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_contiguous())


def _aliases(node: Any, source: Any) -> bool:
    result, operand = _example_value(node), _example_value(source)
    return torch.is_tensor(result) and is_alias_of(result, operand)
