"""Convolving the small image where a model repeats its pixels first.

Nearest upsampling by 2 and then a 3x3 kernel is four 2x2 kernels on the small image, one for each
phase of the output: 16 products for 36. That is a transposed convolution, whose taps are sums of
the original ones. A 1x1 kernel simply changes places with the upsampling.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convsel.errors import UnsupportedError
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution, replace_if_runnable
from convsel.graph.operators.copy import Copy, Region
from convsel.graph.operators.window import Window
from convsel.graph.target import Target
from convsel.graph.values import Array, Value
from convsel.graph.weight_folding import can_fold
from convsel.plan.symbolic import derive, example, guarded
from convsel.problem.axis import Axis
from convsel.problem.data_types import DataType
from convsel.problem.enums import Border
from convsel.problem.infos import ActivationLayerInfo


def absorb_upsampling(graph: Graph, target: Target) -> Graph:
    """Return the graph with such convolutions restated, where that is estimated to be faster."""
    producers, consumers = {each.output: each for each in graph.operators}, graph.consumers()
    operators = list[Operator]()
    for operator in graph.operators:
        chosen = [operator]
        if found := _restated(operator, producers):
            upsampling, restated = found
            is_saved = all(len(consumers[v]) == 1 for v in (upsampling.output, operator.inputs[0]))
            if _seconds(restated, target) < _seconds([upsampling] * is_saved + chosen, target):
                chosen = restated
        operators += chosen
    if operators == graph.operators:
        return graph
    result = replace(graph, operators=operators)
    result.prune()
    return result


def _seconds(operators: Sequence[Operator], target: Target) -> float:
    """Estimate the time of some operators, each in its best layout."""
    total = 0.0
    for each in operators:
        try:
            choices = each.layout_choices(tuple(v.channels_last for v in each.inputs), target)
        except UnsupportedError:
            return np.inf
        total += min(choice.seconds for choice in choices)
    return total


def _restated(
    conv: Operator, producers: dict[Value, Operator]
) -> tuple[Window, list[Operator]] | None:
    """Find an upsampling before a convolution, and return it with operators that stand for both."""
    if not (isinstance(conv, Convolution) and _is_plain(conv)):
        return None
    before = producers.get(conv.src)
    if isinstance(before, Window) and (restated := _on_small_image(conv, before)):
        return before, restated
    # A sum that is split in two is stored in between, which would cost 16-bit types their accuracy.
    is_divisible = conv.problem.groups == 1 and conv.problem.data_type is DataType.F32
    if not (isinstance(before, Copy) and before.axis == 1 and is_divisible and before.regions[1:]):
        return None
    for region in before.regions:
        upsampling = producers.get(region.src)
        is_unchanged = region.reads_all and region.src.dtype == conv.src.dtype
        if is_unchanged and isinstance(upsampling, Window) and _factors(upsampling):
            first, *rest = _split(conv, before, region)
            assert isinstance(first, Convolution)
            if restated := _on_small_image(first, upsampling):
                return upsampling, restated + rest
    return None


def _is_plain(conv: Convolution) -> bool:
    p = conv.problem
    return (
        type(conv) is Convolution
        and conv.matrix_axis is None
        and conv.weights.data is not None
        and not (p.transposed or p.data_type.is_quantized)
        and p.border is Border.ZEROS
        and all(axis.stride == axis.dilation == 1 for axis in p.axes)
    )


def _factors(window: Window) -> list[int] | None:
    """Return how often a window repeats the elements of each spatial axis, if it does only that."""
    if window.mode != "PICK" or any(each.axis < 2 for each in window.taps):
        return None
    factors = [1] * window.src.rank
    for table in window.taps:
        factors[table.axis] = guarded(derive(_repeats, table.indices, window.src.shape[table.axis]))
    return factors[2:] if all(factors) else None


def _repeats(indices: Array, size: int) -> int:
    count = len(indices) // size
    return count if np.array_equal(indices.ravel(), np.arange(size).repeat(count)) else 0


def _on_small_image(conv: Convolution, upsampling: Window) -> list[Operator]:
    """Return operators that give a convolution's output from the input of the upsampling."""
    if not (factors := _factors(upsampling)):
        return []
    x, axes = upsampling.src, conv.axes
    if any(pad >= a.kernel for a in axes for pad in (a.pad_before, a.pad_after)):
        return []
    if conv.problem.taps == 1:
        small = Value((x.shape[0], conv.output.shape[1], *x.shape[2:]), conv.output.dtype)
        before = _reading(replace(conv, output=small), x, [Axis(n, 1) for n in x.shape[2:]])
        after = replace(upsampling, src=small, output=conv.output)
        return [before, after] if before and not conv.residual else []
    phased = [
        Axis(size, a.kernel + n - 1, n, 1, a.kernel - 1 - a.pad_before, a.kernel - 1 - a.pad_after)
        for size, a, n in zip(x.shape[2:], axes, factors, strict=True)
    ]
    weights = _summed_taps(conv, factors)
    nodes = conv.nodes + upsampling.nodes
    whole = _reading(replace(conv, weights=weights, nodes=nodes), x, phased, transposed=True)
    return [whole] if whole and can_fold(whole, conv.scales, np.zeros_like(conv.scales)) else []


def _reading(
    conv: Convolution, src: Value, axes: Sequence[Axis], transposed: bool = False
) -> Convolution | None:
    """Return a convolution with another source and other axes, if that can be run."""
    axes = tuple(axes)
    problem = replace_if_runnable(conv.problem, axes=example(axes), transposed=transposed)
    if problem is None:
        return None
    return replace(conv, src=src, problem=problem, geometry=(src.shape[0], axes))


def _summed_taps(conv: Convolution, factors: Sequence[int]) -> Value:
    """Return the transposed convolution's weights, in float32 until they are scaled and loaded."""
    taps, p = np.asarray(conv.weights.data).astype(np.float32), conv.problem
    for axis, count in enumerate(factors, 2):
        flipped, pads = np.flip(taps, axis), np.zeros((taps.ndim, 2), int)
        pads[axis, 1] = count - 1
        with np.errstate(all="ignore"):
            taps = np.sum([np.roll(np.pad(flipped, pads), i, axis) for i in range(count)], axis=0)
    by_group = taps.reshape(p.groups, -1, *taps.shape[1:]).swapaxes(1, 2)
    return Value.constant(by_group.reshape(p.in_channels, -1, *taps.shape[2:]))


def _split(conv: Convolution, joined: Copy, part: Region) -> list[Operator]:
    """Convolve one part of a concatenation, join the others, and add their convolution to that."""
    first, count = int(part.destination[1]), int(part.shape[1])
    weights, regions = np.asarray(conv.weights.data), []
    for region in (each for each in joined.regions if each is not part):
        destination = list(region.destination)
        destination[1] -= count if destination[1] > first else 0
        regions.append(region._replace(destination=destination))
    batch, channels, *sizes = conv.src.shape
    others = Value((batch, channels - count, *sizes), conv.src.dtype)
    partial = replace(
        conv,
        problem=replace(conv.problem, in_channels=count, act_info=ActivationLayerInfo()),
        src=part.src,
        weights=Value.constant(weights[:, first : first + count]),
        bias=None,
        output=replace(conv.output),
    )
    completed = replace(
        conv,
        problem=replace(conv.problem, in_channels=int(channels - count), residual=True),
        src=others,
        weights=Value.constant(np.delete(weights, np.s_[first : first + count], axis=1)),
        residual=partial.output,
    )
    return [partial, replace(joined, regions=tuple(regions), output=others), completed]
