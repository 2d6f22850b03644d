"""Dynamo's graph with its convolutions on convsel, and channels-last wherever none can tell.

That graph has views and writes in place, so every value that could be looked at keeps its strides.
"""

from typing import Any

import torch

from convsel.frontends.torch.operators.blind import FEWEST_FILTERS, is_blind
from convsel.frontends.torch.operators.calls import (
    FUNCTIONS,
    Call,
    call_of,
    convolve,
    is_channels_last,
    refusal,
)
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.running.settings import Settings

_FORMS = FUNCTIONS | {
    overload: form
    for function, form in FUNCTIONS.items()
    for packet in [getattr(torch.ops.aten, function.__name__)]
    for overload in [packet, *(getattr(packet, name) for name in packet.overloads())]
}
"""An exported model calls the operators themselves."""
_FORMAT_ARGUMENT = 3 + Settings._fields.index("channels_last")


def route(graph: Any, math: str, linear: bool) -> dict[Any, str]:
    """Change a graph, and return each convolution's weights with any reason why it stayed."""
    found = {}
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _FORMS:
            call = call_of(_FORMS[node.target], node.args, node.kwargs)
            found[call.weight] = refusal(value_of(call.input), value_of(call.weight))
            if not found[call.weight]:
                node.target, node.args, node.kwargs = convolve, tuple(call), {"math": math}
        elif node.target is CONVOLUTION:
            found[node.args[1]] = ""
    _keep_channels_last(graph)
    for node in graph.nodes if linear and found else ():
        if node.target is torch.nn.functional.linear and _is_pointwise(*node.args, **node.kwargs):
            node.target = pointwise
            node.kwargs = {**node.kwargs, "math": "matmul" if math == "conv" else math}
    return found


def pointwise(input: Any, weight: Any, bias: Any = None, *, math: str) -> Any:
    """A linear layer over the pixels of an image, which is a 1x1 convolution."""
    call = Call(2, input.permute(0, 3, 1, 2), weight[:, :, None, None], bias)
    return convolve(*call, channels_last=True, math=math).permute(0, 2, 3, 1)


def value_of(node: Any) -> Any:
    """The fake value that Dynamo has traced with."""
    return node.meta.get("example_value", node.meta.get("val"))


def _is_pointwise(input: Any, weight: Any, bias: Any = None) -> bool:
    x, w = value_of(input), value_of(weight)
    has_row = bias is None or value_of(bias).shape == w.shape[:1]
    return (x.dim(), w.dim()) == (4, 2) and has_row and w.numel() > 0 and not refusal(x, w)


def _keep_channels_last(graph: Any) -> None:
    """The `borrowed` values are channels-last, though the model has them plain."""
    borrowed: set[Any] = set()
    for node in list(graph.nodes):
        if node.target in (convolve, CONVOLUTION):
            if not _is_batched(node) or not _is_plain(y := value_of(node)):
                continue
            is_worth_it = y.shape[1] >= FEWEST_FILTERS and _goes_unnoticed(node)
            operands = node.args[1:3] if node.target is convolve else node.args[:2]
            if not is_worth_it and not any(
                each in borrowed or is_channels_last(value_of(each)) for each in operands
            ):
                continue
            if node.target is convolve:
                node.update_kwarg("channels_last", True)
            else:
                node.update_arg(_FORMAT_ARGUMENT, True)
        else:
            given = [each for each in node.all_input_nodes if torch.is_tensor(value_of(each))]
            overwritten = [each for each in given if _aliases(node, each)]
            if borrowed.isdisjoint(given) or _is_question(node) or set(overwritten) - borrowed:
                continue
        if _goes_unnoticed(node):
            borrowed.add(node)
            continue
        with graph.inserting_after(node):
            plain = graph.call_method("clone", (node,), {"memory_format": torch.contiguous_format})
        plain.meta = dict(node.meta)
        node.replace_all_uses_with(plain, lambda user, plain=plain: user is not plain)


def _goes_unnoticed(node: Any) -> bool:
    users = [user for user in node.users if not _is_question(user)]
    return all(
        _cannot_tell(user) and (len(users) == 1 or not _aliases(user, node)) for user in users
    )


def _cannot_tell(node: Any) -> bool:
    if node.target in (convolve, CONVOLUTION):
        return _is_batched(node)
    function = getattr(torch.Tensor, node.target, None) if node.op == "call_method" else node.target
    return is_blind(function, node.args, node.kwargs) and _is_plain(value_of(node))


def _is_batched(convolution: Any) -> bool:
    rank = convolution.args[0] if convolution.target is convolve else len(convolution.args[3])
    return bool(value_of(convolution).dim() == rank + 2)


def _is_question(node: Any) -> bool:
    return node.op == "call_method" and node.target in ("size", "dim", "numel")


def _is_plain(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_contiguous())


def _aliases(node: Any, source: Any) -> bool:
    own, other = value_of(node), value_of(source)
    return bool(torch.is_tensor(own) and torch._C._is_alias_of(own, other))
