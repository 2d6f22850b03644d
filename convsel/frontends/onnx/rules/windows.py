"""Pooling, padding and gathering, as tables of the input indices that each output reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.model.attributes import description_of
from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Rule,
    float_type,
    normalize_axis,
    require_elements,
    type_range,
)
from convsel.frontends.onnx.rules.reductions import reduce_axes
from convsel.frontends.onnx.shape_tensors import ShapeTensor
from convsel.graph.builder import Span
from convsel.graph.operators.window import Mode, TapTable
from convsel.graph.pooling import average_table, maximum_table, window_count
from convsel.graph.values import Array, Value
from convsel.plan.symbolic import derive, smallest
from convsel.problem.axis import Axis
from convsel.problem.checks import MAX_ELEMENTS

_MAX_TAPS = 4096
_MAX_TABLE_ENTRIES = 2**26


def check_table_size(outputs: int, taps: int = 1) -> None:
    """Refuse a table that would take more memory than is sensible, before it is made."""
    if outputs > MAX_ELEMENTS:
        raise UnsupportedError(f"it has an axis of {outputs:,}; the limit is {MAX_ELEMENTS:,}")
    if outputs * taps > _MAX_TABLE_ENTRIES:
        raise NoKernel(f"its table of {outputs * taps:,} taps would take too much memory")


def _check_source(x: Value) -> None:
    if x.dtype == np.int32:
        raise NoKernel("there is no kernel for int32")
    require_elements(x)


def apply_tables(
    b: Builder, x: Value, tables: Sequence[TapTable], mode: Mode, fill: float = 0
) -> Value:
    """Apply each axis's table, two axes to a launch where their windows are small."""
    _check_source(x)
    if (longest := max((t.length for t in tables), default=0)) > _MAX_TAPS:
        raise NoKernel(f"its window is {longest:,} long, and the kernel's limit is {_MAX_TAPS:,}")
    return b.windows(x, tables, mode, fill)


def _pool_axes(b: Builder, x: Value) -> tuple[Axis, ...]:
    """Return the geometry of a pool, which slides as a depthwise convolution does."""
    kernel = b.get("kernel_shape")
    attributes = {**b.node.attributes, "group": x.shape[1]}
    axes = description_of(x.shape, (x.shape[1], 1, *kernel), attributes).axes
    if any(min(axis[1:4]) < 1 or smallest(*axis[4:]) < 0 for axis in axes):
        raise ArgumentError("a kernel size, stride or dilation is under 1, or a pad is negative")
    if any(axis.span > axis.padded for axis in axes):
        raise NoKernel("its window is larger than its padded input")
    return axes


def _ceil_mode(axis: Axis, attributes: Mapping[str, Any]) -> bool:
    """Return whether a pool rounds its size up, once its table is known to be small enough."""
    has_own_pads = attributes.get("auto_pad", "") in ("", "NOTSET", "VALID")
    ceil_mode = bool(attributes.get("ceil_mode")) and has_own_pads
    derive(check_table_size, derive(window_count, axis, ceil_mode), axis.kernel)
    return ceil_mode


def _max_pool(b: Builder, x: Value) -> Value:
    if any(b.node.outputs[1:]):
        raise NoKernel("there is no kernel for the indices of the maxima")
    axes = enumerate(_pool_axes(b, x), 2)
    tables = [maximum_table(n, axis, _ceil_mode(axis, b.node.attributes)) for n, axis in axes]
    return apply_tables(b, x, tables, "MAXIMUM", type_range(x.dtype)[0])


def _average_pool(b: Builder, x: Value) -> Value:
    axes, attributes = _pool_axes(b, x), b.node.attributes
    float_type(x)
    if all(axis.kernel == axis.span == axis.size == axis.padded for axis in axes):
        return reduce_axes(b, x, range(2, x.rank), mean=True)
    counts_padding = bool(attributes.get("count_include_pad"))
    tables = [
        average_table(n, axis, _ceil_mode(axis, attributes), counts_padding)
        for n, axis in enumerate(axes, 2)
    ]
    return apply_tables(b, x, tables, "WEIGHTED_SUM")


def _local_response_norm(b: Builder, x: Value) -> Value:
    size, dtype = b.get("size"), float_type(x)
    check_table_size(channels := int(x.shape[1]), size)
    indices = np.arange(channels)[:, None] - (size - 1) // 2 + np.arange(size)
    table = TapTable(1, np.where(indices < channels, indices, -1))
    squares = b.map(("multiply", x, x), np.dtype(np.float32))
    sums = apply_tables(b, squares, [table], "WEIGHTED_SUM")
    base = "add", ("multiply", sums, b.get("alpha", 1e-4) / size), b.get("bias", 1.0)
    return b.map(("divide", x, ("power", base, b.get("beta", 0.75))), dtype)


def _pad(
    b: Builder,
    x: Value,
    pads: Value | None = None,
    value: Value | None = None,
    axes: Value | None = None,
) -> Value:
    sizes, mode = b.parameter("pads", pads) or [], b.get("mode", "constant")
    padded_axes = [
        normalize_axis(axis, x.rank) for axis in b.parameter("axes", axes) or range(x.rank)
    ]
    if len(sizes) != 2 * len(padded_axes):
        raise ArgumentError(f"it has {len(sizes)} pads for {len(padded_axes)} axes")
    _check_source(x)
    fill = float(b.contents(value).item()) if value and value.size else b.get("value", 0.0)
    pairs = [(0, 0)] * x.rank
    for axis, before, after in zip(padded_axes, sizes, sizes[len(padded_axes) :], strict=False):
        pairs[axis] = before, after
        if before or after:
            derive(check_table_size, x.shape[axis] + before + after)
    return b.pad(x, pairs, mode, fill)


def _gathered_taps(indices: Array, size: int) -> tuple[Array, None]:
    if ((indices < -size) | (indices >= size)).any():
        raise ArgumentError(f"an index is outside an axis of {size}")
    return indices.reshape(-1, 1) % size, None


def _gather(b: Builder, x: Value, index: Value) -> Value:
    if index.data is None and not isinstance(index, ShapeTensor):
        raise NoKernel("its indices are computed")
    size = x.shape[axis := normalize_axis(b.get("axis", 0), x.rank)]
    table = TapTable.derived(axis, _gathered_taps, b.traced_contents(index), size)
    if index.size == 1:
        y = b.slice(x, {axis: Span(derive(np.ndarray.item, table.indices), 1)})
    else:
        y = apply_tables(b, x, [table], "PICK")
    return b.reshape(y, (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


RULES: dict[str, Rule] = {
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LRN": _local_response_norm,
    "Pad": _pad,
    "Gather": _gather,
}
