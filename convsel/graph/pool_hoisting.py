"""Averaging before a linear 1x1 convolution, in place of after it.

Both are linear, so the result is the same, and the convolution has only the pool's outputs to
compute. Between DenseNet's stages that is a quarter of the products.
"""

from dataclasses import replace

from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.window import Window
from convsel.graph.resizing import with_geometry
from convsel.graph.values import Value
from convsel.plan.symbolic import example
from convsel.problem.axis import UNIT_AXIS, Axis


def hoist_average_pools(graph: Graph) -> None:
    """Exchange each such convolution with the pool that alone reads it."""
    consumers, operators = graph.consumers(), list[Operator]()
    linear = {each.output: each for each in graph.operators if _is_linear_pointwise(each)}
    for pool in graph.operators:
        conv = linear.get(pool.src) if isinstance(pool, Window) and _shrinks(pool) else None
        if (
            isinstance(pool, Window)
            and isinstance(conv, Convolution)
            and consumers[pool.src] == {pool}
        ):
            operators.remove(conv)
            operators += _exchanged(conv, pool)
        else:
            operators.append(pool)
    graph.operators = operators


def _is_linear_pointwise(conv: Operator) -> bool:
    if type(conv) is not Convolution or conv.matrix_axis is not None:
        return False
    p = conv.problem
    is_linear = not (p.act_info.function or p.residual or p.data_type.is_quantized)
    return is_linear and conv.is_pointwise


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
