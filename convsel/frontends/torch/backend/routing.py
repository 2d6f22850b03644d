"""Putting the convolutions of Dynamo's graph on convsel, channels-last where that is invisible.

That graph still has views and writes in place, so each value whose strides could be observed keeps
those that the model gives it.
"""

from typing import Any, NamedTuple

import torch

from convsel.frontends.torch.backend.examples import (
    aliases,
    example_value,
    function_of,
    is_size_query,
)
from convsel.frontends.torch.backend.layout_agnostic import is_idle_dropout, is_layout_agnostic
from convsel.frontends.torch.backend.max_pooling import max_pool, route_max_pools
from convsel.frontends.torch.backend.norm_operators import normalize
from convsel.frontends.torch.backend.norm_routing import route_norms
from convsel.frontends.torch.backend.resampling import UPSAMPLE, absorb_upsampling, route_upsampling
from convsel.frontends.torch.operators.calls import (
    FUNCTIONS,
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
_FEWEST_FILTERS = 16
"""With fewer filters than this, a contiguous image fills the vectors better."""
_MOST_HEAD_WEIGHTS = 2**22
"""A classifier's last layer runs with its convolutions, unless its packed copy would be large."""
_ALWAYS_CHANNELS_LAST = (normalize, max_pool, UPSAMPLE)


class Routing(NamedTuple):
    """What to put on convsel beside the convolutions."""

    math: str
    linear: bool
    training: bool
    between: bool
    """Whether the norms, pools and upsamplings between them may be replaced too."""


def route_convolutions(graph: Any, routing: Routing) -> dict[Any, str]:
    """Change a graph. Return the weights of each convolution, with any reason why it was left."""
    found, math = {}, routing.math
    options = {"math": math, "arranges": routing.training}
    for node in graph.nodes:
        if node.op == "call_function" and node.target in _FORMS:
            call = call_of(_FORMS[node.target], node.args, node.kwargs)
            found[call.weight] = refusal(example_value(call.input), example_value(call.weight))
            if not found[call.weight]:
                node.target, node.args, node.kwargs = convolve, tuple(call), options
        elif node.target is CONVOLUTION:
            found[node.args[1]] = ""
    if found and routing.between:
        route_norms(graph, routing.training)
        (route_max_pools if routing.training else route_upsampling)(graph)
    _propagate_channels_last(graph)
    if routing.training:
        absorb_upsampling(graph)
    for node in graph.nodes if routing.linear and found else ():
        if node.target is torch.nn.functional.linear and _is_pointwise(
            routing, *node.args, **node.kwargs
        ):
            node.target = pointwise
            node.kwargs = {**node.kwargs, "math": "matmul" if math == "conv" else math}
    return found


def pointwise(input: Any, weight: Any, bias: Any = None, *, math: str) -> Any:
    """Compute a linear layer over the pixels of an image, which is a 1x1 convolution."""
    is_flat = input.dim() == 2
    image = input.unsqueeze(2).unsqueeze(3) if is_flat else input.permute(0, 3, 1, 2)
    y = convolve(2, image, weight[:, :, None, None], bias, channels_last=True, math=math)
    return y.squeeze((2, 3)) if is_flat else y.permute(0, 2, 3, 1)


def _is_pointwise(routing: Routing, input: Any, weight: Any, bias: Any = None) -> bool:
    x, w = example_value(input), example_value(weight)
    has_row_bias = bias is None or example_value(bias).shape == w.shape[:1]
    if w.dim() != 2 or not has_row_bias or w.numel() == 0 or refusal(x, w):
        return False
    if x.dim() == 2 and not routing.training and w.numel() <= _MOST_HEAD_WEIGHTS:
        return _is_flattened_image(input)
    return bool(x.dim() == 4)


def _is_flattened_image(node: Any) -> bool:
    while is_idle_dropout(node.target, node.args, node.kwargs):
        node = node.args[0]
    sources = map(example_value, node.all_input_nodes)
    return any(torch.is_tensor(each) and each.dim() > 2 for each in sources)


def _propagate_channels_last(graph: Any) -> None:
    """The `converted` values are channels-last, though the model has them contiguous."""
    converted: set[Any] = set()
    for node in list(graph.nodes):
        if node.target in (convolve, CONVOLUTION):
            if not _is_batched(node) or not _is_contiguous(y := example_value(node)):
                continue
            # A GPU gains even if the result is copied back, as Inductor fuses that into its reader.
            is_read = y.is_cuda and all(user.op != "output" for user in node.users)
            gains = y.shape[1] >= _FEWEST_FILTERS and (is_read or _can_stay_channels_last(node))
            operands = node.args[1:3] if node.target is convolve else node.args[:2]
            if not gains and not any(
                each in converted or is_channels_last(example_value(each)) for each in operands
            ):
                continue
            if node.target is convolve:
                node.update_kwarg("channels_last", True)
            else:
                node.update_arg(_FORMAT_ARGUMENT, True)
        elif node.target in _ALWAYS_CHANNELS_LAST:
            if not _is_contiguous(example_value(node)):
                continue
        else:
            given = [each for each in node.all_input_nodes if torch.is_tensor(example_value(each))]
            overwritten = [each for each in given if aliases(node, each)]
            if converted.isdisjoint(given) or is_size_query(node) or set(overwritten) - converted:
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
    users = [user for user in node.users if not is_size_query(user)]
    return all(
        _accepts_either_format(user) and (len(users) == 1 or not aliases(user, node))
        for user in users
    )


def _accepts_either_format(node: Any) -> bool:
    if node.target in (convolve, CONVOLUTION):
        return _is_batched(node)
    if node.target in _ALWAYS_CHANNELS_LAST:
        return True
    is_agnostic = is_layout_agnostic(function_of(node), node.args, node.kwargs)
    return is_agnostic and _is_contiguous(example_value(node))


def _is_batched(convolution: Any) -> bool:
    rank = convolution.args[0] if convolution.target is convolve else len(convolution.args[3])
    return bool(example_value(convolution).dim() == rank + 2)


def _is_contiguous(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_contiguous())
