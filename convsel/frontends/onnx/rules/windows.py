"""Pooling, padding and gathering, as tables of the input indices that each output reads."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.model.attributes import description_of
from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Padding,
    Rule,
    float_type,
    normalize_axis,
    require_elements,
    type_range,
)
from convsel.frontends.onnx.rules.reductions import reduce_axes
from convsel.frontends.onnx.rules.shapes import Span, slice_spans
from convsel.frontends.onnx.shape_tensors import ShapeTensor
from convsel.graph.operators.window import Mode, TapTable, Window
from convsel.graph.values import Array, Value
from convsel.plan.symbolic import derive, smallest
from convsel.problem.axis import Axis
from convsel.problem.checks import MAX_ELEMENTS

_MAX_TAPS_IN_TWO_AXES = 32
"""With more taps than this in a 2-D window, one pass for each axis is less work."""
_MAX_TAPS = 4096
_MAX_TABLE_ENTRIES = 2**26


def check_table_size(outputs: int, taps: int = 1) -> None:
    """Refuse a table that would take more memory than is sensible, before it is made."""
    if outputs > MAX_ELEMENTS:
        raise UnsupportedError(f"it has an axis of {outputs:,}; the limit is {MAX_ELEMENTS:,}")
    if outputs * taps > _MAX_TABLE_ENTRIES:
        raise NoKernel(f"its table of {outputs * taps:,} taps would take too much memory")


def apply_tables(
    b: Builder, x: Value, tables: Sequence[TapTable], mode: Mode, fill: float = 0
) -> Value:
    """Apply each axis's table, two axes to a launch where their windows are small."""
    if x.dtype == np.int32:
        raise NoKernel("there is no kernel for int32")
    require_elements(x)
    pending = [t for t in tables if not derive(_is_identity, t.indices, x.shape[t.axis])]
    while pending:
        if (longest := max(t.length for t in pending)) > _MAX_TAPS:
            raise NoKernel(
                f"its window is {longest:,} long, and the kernel's limit is {_MAX_TAPS:,}"
            )
        count = 2 if math.prod(t.length for t in pending[-2:]) <= _MAX_TAPS_IN_TWO_AXES else 1
        pending, now, shape = pending[:-count], tuple(pending[-count:]), list(x.shape)
        for each in now:
            shape[each.axis] = each.outputs
        x = b.add(
            Window(src=x, taps=now, mode=mode, fill=fill, output=Value(tuple(shape), x.dtype))
        )
    return x


def _is_identity(indices: Array, size: int) -> bool:
    return indices.shape == (size, 1) and np.array_equal(indices[:, 0], np.arange(size))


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


def _window_indices(axis: Axis, attributes: Mapping[str, Any]) -> Array:
    """Return the input index of each tap of each window. Those in the padding are out of range."""
    count = axis.outputs
    if attributes.get("ceil_mode") and attributes.get("auto_pad", "") in ("", "NOTSET", "VALID"):
        count = -(-(axis.padded - axis.span) // axis.stride) + 1
        count -= (count - 1) * axis.stride >= axis.size + axis.pad_before
    check_table_size(count, axis.kernel)
    starts = np.arange(count)[:, None] * axis.stride - axis.pad_before
    return np.asarray(starts + np.arange(axis.kernel) * axis.dilation)


def _max_pool(b: Builder, x: Value) -> Value:
    if any(b.node.outputs[1:]):
        raise NoKernel("there is no kernel for the indices of the maxima")
    axes = enumerate(_pool_axes(b, x), 2)
    tables = [TapTable.derived(n, _maximum_taps, axis, b.node.attributes) for n, axis in axes]
    return apply_tables(b, x, tables, "MAXIMUM", type_range(x.dtype)[0])


def _maximum_taps(axis: Axis, attributes: Mapping[str, Any]) -> tuple[Array, None]:
    """A tap in the padding repeats another tap, which spares the kernel a test."""
    indices = _window_indices(axis, attributes)
    inside = np.where((indices >= 0) & (indices < axis.size), indices, -1)
    return np.where(inside < 0, inside.max(1, keepdims=True), inside), None


def _average_pool(b: Builder, x: Value) -> Value:
    axes, attributes = _pool_axes(b, x), b.node.attributes
    float_type(x)
    if all(axis.kernel == axis.span == axis.size == axis.padded for axis in axes):
        return reduce_axes(b, x, range(2, x.rank), mean=True)
    tables = [TapTable.derived(n, _average_taps, a, attributes) for n, a in enumerate(axes, 2)]
    return apply_tables(b, x, tables, "WEIGHTED_SUM")


def _average_taps(axis: Axis, attributes: Mapping[str, Any]) -> tuple[Array, Array]:
    indices = _window_indices(axis, attributes)
    counted = inside = (indices >= 0) & (indices < axis.size)
    if attributes.get("count_include_pad"):
        counted = indices < axis.size + axis.pad_after
    return np.where(inside, indices, -1), inside / np.maximum(counted.sum(1, keepdims=True), 1)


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
    require_elements(x)
    fill = float(b.contents(value).item()) if value and value.size else b.get("value", 0.0)
    pairs, tables = [(0, 0)] * x.rank, []
    for axis, before, after in zip(padded_axes, sizes, sizes[len(padded_axes) :], strict=False):
        pairs[axis] = before, after
        if before or after:
            tables.append(TapTable.derived(axis, _padded_taps, x.shape[axis], before, after, mode))
    y = apply_tables(b, x, tables, "PICK", fill)
    if y is not x and smallest(*sizes) >= 0 and (mode != "constant" or fill == 0):
        b.padded[y] = Padding(x, pairs, mode)
    return y


def _padded_taps(size: int, before: int, after: int, mode: Any) -> tuple[Array, None]:
    check_table_size(size + before + after)
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    keywords = {"constant_values": -1} if mode == "constant" else {}
    return np.pad(kept, (max(before, 0), max(after, 0)), mode, **keywords)[:, None], None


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
        y = slice_spans(b, x, {axis: Span(derive(np.ndarray.item, table.indices), 1)})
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
