"""The tables with which a `Window` pools along one axis."""

import numpy as np

from convsel.graph.operators.window import TapTable
from convsel.graph.values import Array
from convsel.plan.symbolic import derive
from convsel.problem.axis import Axis


def window_count(axis: Axis, ceil_mode: bool) -> int:
    """Return the number of windows. With `ceil_mode` a last one may reach past the padding."""
    if not ceil_mode:
        return axis.outputs
    count = -(-(axis.padded - axis.span) // axis.stride) + 1
    return count - 1 if (count - 1) * axis.stride >= axis.size + axis.pad_before else count


def maximum_table(number: int, axis: Axis, ceil_mode: bool) -> TapTable:
    """Return the table of a maximum along the axis that has this number."""
    return TapTable.derived(number, maximum_taps, axis, ceil_mode)._replace(pool=axis)


def average_table(number: int, axis: Axis, ceil_mode: bool, counts_padding: bool) -> TapTable:
    """Return the table of an average along the axis that has this number."""
    table = TapTable.derived(number, average_taps, axis, ceil_mode, counts_padding)
    is_padded = axis.pad_before != 0 or axis.pad_after != 0
    is_whole = not ceil_mode or axis.stride == 1 or derive(_ends_whole, axis)
    return table._replace(pool=axis if is_whole and (counts_padding or not is_padded) else None)


def _ends_whole(axis: Axis) -> bool:
    return window_count(axis, True) == axis.outputs


def maximum_taps(axis: Axis, ceil_mode: bool) -> tuple[Array, None]:
    """Return each window's inputs. A tap in the padding repeats another, to spare a test."""
    indices = _window_indices(axis, ceil_mode)
    inside = np.where((indices >= 0) & (indices < axis.size), indices, -1)
    return np.where(inside < 0, inside.max(1, keepdims=True), inside), None


def average_taps(axis: Axis, ceil_mode: bool, counts_padding: bool) -> tuple[Array, Array]:
    """Return each window's inputs, which are -1 in the padding, and their weights."""
    indices = _window_indices(axis, ceil_mode)
    counted = inside = (indices >= 0) & (indices < axis.size)
    if counts_padding:
        counted = indices < axis.size + axis.pad_after
    return np.where(inside, indices, -1), inside / np.maximum(counted.sum(1, keepdims=True), 1)


def _window_indices(axis: Axis, ceil_mode: bool) -> Array:
    """Return the input index of each tap of each window. Those in the padding are out of range."""
    starts = np.arange(window_count(axis, ceil_mode))[:, None] * axis.stride - axis.pad_before
    return np.asarray(starts + np.arange(axis.kernel) * axis.dilation)
