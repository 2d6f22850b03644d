"""Nearest upsampling by whole factors, which PyTorch's tracer would turn into plain indexing.

In inference it becomes an operator that a partition takes in. In training, a 3x3 convolution that
follows it becomes a transposed one of the small image, whose weights autograd derives.
"""

import inspect
from typing import Any

import torch
from torch.nn import functional

from convsel.frontends.torch.backend.examples import example_value
from convsel.frontends.torch.operators.calls import Call, convolve, is_channels_last, refusal
from convsel.frontends.torch.operators.library import define_operator
from convsel.frontends.torch.running.tensors import in_format, strides_of

_FEWEST_CHANNELS = 16
"""With fewer, a layer's time is that of moving its tensors, and fewer products gain nothing."""


def _upsample(x: Any, factors: list[int]) -> Any:
    return in_format(functional.interpolate(x, _upsampled_sizes(x, factors)), True)


def _fake_upsample(x: Any, factors: list[int]) -> Any:
    shape = (*x.shape[:2], *_upsampled_sizes(x, factors))
    return x.new_empty_strided(shape, strides_of(shape, True))


def _upsampled_sizes(x: Any, factors: list[int]) -> list[int]:
    return [size * factor for size, factor in zip(x.shape[2:], factors, strict=True)]


UPSAMPLE = define_operator(
    "upsample(Tensor input, int[] factors) -> Tensor", _upsample, _fake_upsample
)
"""For inference. Its result is channels-last."""


def route_upsampling(graph: Any) -> None:
    """Replace the nearest upsamplings of an inference graph with `UPSAMPLE`."""
    for node in graph.find_nodes(op="call_function", target=functional.interpolate):
        x, factors = _nearest_factors(node)
        if factors and can_replace(node, x):
            with graph.inserting_before(node):
                upsampled = graph.call_function(UPSAMPLE, (x, factors))
            upsampled.meta = node.meta
            node.replace_all_uses_with(upsampled)
            graph.erase_node(node)


def absorb_upsampling(graph: Any) -> None:
    """Let each channels-last 3x3 convolution of a doubled image read the small one."""
    for node in graph.find_nodes(op="call_function", target=functional.interpolate):
        (x, factors), conv = _nearest_factors(node), node.next
        while conv.op in ("placeholder", "get_attr"):
            conv = conv.next
        if list(node.users) != [conv] or conv.target is not convolve or set(factors) != {2}:
            continue
        call, y = Call(*conv.args), example_value(conv)
        shape, same = example_value(call.weight).shape, (1, (1,) * call.rank, [1] * call.rank)
        is_plain = all(each in same for each in (call.stride, call.dilation, call.groups))
        if (
            is_plain
            and call.padding in (*same, "same")
            and call.output_padding is None
            and call.input is node
            and y.dim() == call.rank + 2
            and shape[2:] == (3,) * call.rank
            and min(shape[:2]) >= _FEWEST_CHANNELS
            and (conv.kwargs.get("channels_last") or is_channels_last(y))
        ):
            conv.target, conv.args = convolve_doubled, (x, call.weight, call.bias)
            conv.update_kwarg("channels_last", True)
            graph.erase_node(node)


def convolve_doubled(x: Any, weight: Any, bias: Any, **options: Any) -> Any:
    """Repeat each pixel along every axis and convolve, with 4 products for 6 along each."""
    rank, taps = x.dim() - 2, weight.float().transpose(0, 1)
    for axis in range(2, x.dim()):
        first, middle, last = taps.unbind(axis)
        taps = torch.stack([last, last + middle, middle + first, first], axis)
    call = Call(rank, x, taps.to(weight.dtype), bias, stride=2, padding=1, output_padding=0)
    return convolve(*call, **options)


def _nearest_factors(node: Any) -> tuple[Any, list[int]]:
    """Return the input of a call of `interpolate`, and its factors if it only repeats pixels.

    PyTorch finds a pixel's source in floating point, which is exact for a power of two.
    """
    given = inspect.signature(functional.interpolate).bind(*node.args, **node.kwargs).arguments
    x, y = example_value(given["input"]), example_value(node)
    is_nearest = given.get("mode", "nearest") in ("nearest", "nearest-exact")
    if not is_nearest or refusal(x) or x.dtype is torch.float64 or x.dim() < 4:
        return given["input"], []
    scales = given.get("scale_factor")
    if scales is None:
        pairs = zip(y.shape[2:], x.shape[2:], strict=True)
        scales = [new / old if type(new) is type(old) is int else None for new, old in pairs]
    scales = scales if isinstance(scales, tuple | list) else [scales] * (x.dim() - 2)
    is_whole = all(type(each) in (int, float) and each in (1, 2, 4, 8) for each in scales)
    return given["input"], [int(each) for each in scales] if is_whole else []


def can_replace(node: Any, x: Any) -> bool:
    """Return whether a channels-last result of the type of `x` can stand for a node's.

    Autocast widens some results, which is unseen if only convolutions then narrow them again.
    """
    y, dtype = example_value(node), example_value(x).dtype
    if not (y.is_contiguous() or is_channels_last(y)):
        return False
    return y.dtype is dtype or all(
        user.target is convolve and example_value(user).dtype is dtype for user in node.users
    )
