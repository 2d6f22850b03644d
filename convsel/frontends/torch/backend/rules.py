"""How views, concatenations, pads, pools, means and upsampling become operators of a graph.

A rule takes a builder, and then the arguments of ATen's schema with a value for each tensor.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convsel.frontends.torch.backend.aten import AVERAGE_POOLS, MAXIMUM_POOLS, PADS, aten
from convsel.frontends.torch.backend.resampling import UPSAMPLE
from convsel.graph.builder import GraphBuilder, Span
from convsel.graph.operators.reduction import Reduce
from convsel.graph.operators.window import TapTable
from convsel.graph.pooling import average_table, maximum_table
from convsel.graph.values import Array, Value
from convsel.problem.axis import Axis


def _reshape(b: GraphBuilder, input: Value, shape: Sequence[int]) -> Value:
    return b.reshape(input, [input.size // -math.prod(shape) if n == -1 else n for n in shape])


def _unsqueeze(b: GraphBuilder, input: Value, dim: int) -> Value:
    axis = dim % (input.rank + 1)
    return b.reshape(input, (*input.shape[:axis], 1, *input.shape[axis:]))


def _squeeze(b: GraphBuilder, input: Value, dim: int | Sequence[int]) -> Value:
    axes = [axis % input.rank for axis in ([dim] if isinstance(dim, int) else dim)]
    return b.reshape(input, [n for axis, n in enumerate(input.shape) if axis not in axes or n != 1])


def _slice(b: GraphBuilder, input: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    indices = range(int(input.shape[dim]))[start:end:step]
    return b.slice(input, {dim % input.rank: Span(indices.start, len(indices), step)})


def _cat(b: GraphBuilder, tensors: Sequence[Value], dim: int) -> Value:
    return b.concatenate(tensors, dim % tensors[0].rank)


def _mean(b: GraphBuilder, input: Value, dim: Any, keepdim: bool, dtype: Any) -> Value:
    """It is only ever over all the pixels."""
    axes, kept = tuple(range(2, input.rank)), input.shape[:2]
    output = Value((*kept, *[1] * len(axes)), input.dtype)
    b.add(Reduce(src=input, axes=axes, divisor=math.prod(input.shape[2:]), output=output))
    return output if keepdim else b.reshape(output, kept)


def _pad(mode: str, b: GraphBuilder, input: Value, **given: Any) -> Value:
    """PyTorch lists the pads from the last axis backwards. A constant is only ever zero."""
    sizes = given["pad" if mode == "constant" else "padding"]
    pads = list(zip(sizes[::2], sizes[1::2], strict=True))[::-1]
    return b.pad(input, [(0, 0)] * (input.rank - len(pads)) + pads, mode)


def _pool_axes(x: Value, rank: int, given: dict[str, Any]) -> dict[int, Axis]:
    kernel, padding = given["kernel_size"], given["padding"]
    settings = kernel, given["stride"] or kernel, given.get("dilation", 1), padding, padding
    columns = (np.broadcast_to(each, rank).tolist() for each in settings)
    return dict(enumerate(map(Axis, x.shape[-rank:], *columns), x.rank - rank))


def _max_pool(rank: int, b: GraphBuilder, input: Value, ceil_mode: bool, **given: Any) -> Value:
    axes = _pool_axes(input, rank, given).items()
    tables = [maximum_table(number, axis, ceil_mode) for number, axis in axes]
    return b.windows(input, tables, "MAXIMUM", -math.inf)


def _average_pool(rank: int, b: GraphBuilder, input: Value, **given: Any) -> Value:
    axes, modes = _pool_axes(input, rank, given), (given["ceil_mode"], given["count_include_pad"])
    tables = [average_table(n, axis, *modes) for n, axis in axes.items()]
    return b.windows(input, tables, "WEIGHTED_SUM")


def _upsample(b: GraphBuilder, input: Value, factors: Sequence[int]) -> Value:
    axes = enumerate(zip(input.shape[2:], factors, strict=True), 2)
    return b.windows(
        input, [TapTable.derived(n, _repeated_taps, *each) for n, each in axes], "PICK"
    )


def _repeated_taps(size: int, factor: int) -> tuple[Array, None]:
    return np.arange(size).repeat(factor)[:, None], None


RULES: dict[Any, Callable[..., Value]] = {
    aten.reshape.default: _reshape,
    aten.unsqueeze.default: _unsqueeze,
    aten.squeeze.dim: _squeeze,
    aten.squeeze.dims: _squeeze,
    aten.slice.Tensor: _slice,
    aten.cat.default: _cat,
    aten.mean.dim: _mean,
    UPSAMPLE: _upsample,
    **{pad: partial(_pad, mode) for pad, mode in PADS.items()},
    **{pool: partial(_max_pool, rank) for pool, rank in MAXIMUM_POOLS.items()},
    **{pool: partial(_average_pool, rank) for pool, rank in AVERAGE_POOLS.items()},
}
