"""Averaging before a linear 1x1 convolution, in place of after it.

Both are linear, so the result is the same, and the convolution has only the pool's outputs to
compute. Between DenseNet's stages that is a quarter of the products.
"""

from collections.abc import Container
from dataclasses import replace

from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.window import Window
from convsel.graph.resizing import with_geometry
from convsel.graph.values import Value
from convsel.plan.symbolic import example
from convsel.problem.axis import UNIT_AXIS, Axis


def hoist_average_pools(graph: Graph, sensitive: Container[Value]) -> None:
    """Exchange each with the pool that alone reads it, unless that is `sensitive` to rounding."""
    consumers, producers = graph.consumers(), {each.output: each for each in graph.operators}
    for pool in [each for each in graph.operators if isinstance(each, Window)]:
        conv = producers.get(pool.src)
        if type(conv) is not Convolution or consumers[pool.src] != {pool}:
            continue
        if _is_linear_pointwise(conv) and _shrinks(pool) and pool.output not in sensitive:
            graph.operators.remove(conv)
            place = graph.operators.index(pool)
            graph.operators[place : place + 1] = _exchanged(conv, pool)


def _is_linear_pointwise(conv: Convolution) -> bool:
    p = conv.problem
    is_linear = not (p.act_info.function or p.residual or p.data_type.is_quantized)
    return is_linear and conv.matrix_axis is None and conv.is_pointwise


def _shrinks(window: Window) -> bool:
    """Whether it is an average with a stride and no padding, which would dilute the bias."""
    if window.mode != "WEIGHTED_SUM" or not (axes := window.pool):
        return False
    is_padded = any(axis.pad_before != 0 or axis.pad_after != 0 for axis in axes)
    return not is_padded and any(axis.stride > 1 for axis in axes)


def _exchanged(conv: Convolution, pool: Window) -> list[Operator]:
    batch, _, *sizes = pool.output.shape
    pooled = Value((batch, conv.src.shape[1], *sizes), conv.src.dtype)
    axes = (UNIT_AXIS, *(Axis(size, 1) for size in sizes))[-len(conv.problem.axes) :]
    problem = with_geometry(conv.problem, example((batch, axes)))
    return [
        replace(pool, src=conv.src, output=pooled),
        replace(conv, problem=problem, geometry=(batch, axes), src=pooled, output=pool.output),
    ]
