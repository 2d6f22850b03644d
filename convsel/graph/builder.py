"""`GraphBuilder`: what the front ends write a graph's operators with."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convsel.errors import ArgumentError
from convsel.graph.formula import Formula, operands, substituted
from convsel.graph.operators.base import Operator
from convsel.graph.operators.copy import Copy, Region
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.operators.views import Reshape, Transpose
from convsel.graph.operators.window import Mode, TapTable, Window
from convsel.graph.padding import Padding, padded_taps
from convsel.graph.values import Array, Value, broadcast_shapes
from convsel.plan.symbolic import derive, smallest
from convsel.problem.axis import Axis
from convsel.problem.enums import Border

FLOAT = np.dtype(np.float32)

_MAX_TAPS_IN_TWO_AXES = 32
"""With more taps than this in a 2-D window, one pass for each axis is less work."""


class Span(NamedTuple):
    """Evenly spaced indices along an axis. Unlike a `range`, it may be symbolic."""

    start: int
    length: int
    step: int = 1


class GraphBuilder:
    """Collects operators in the order that they run in. Views of constants are folded at once."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self._padded: dict[Value, Padding] = {}

    def add(self, operator: Operator) -> Value:
        """Append an operator, and return its output."""
        self.operators.append(operator)
        return operator.output

    def map(self, formula: Formula, dtype: np.dtype[Any], shape: Sequence[int] = ()) -> Value:
        """Compute a formula of values that broadcast as in NumPy, to `shape` at the least."""
        values = operands(formula)
        whole = broadcast_shapes(tuple(shape), *(each.shape for each in values))
        computed = any(each.data is None for each in values)
        for value in values:
            operand: Formula = self.reshape(value, (1,) * (len(whole) - value.rank) + value.shape)
            if value.data is not None and value.size == 1 and computed:
                operand = float(np.asarray(value.data).item())
            elif (
                isinstance(operand, Value)
                and operand.data is not None
                and operand.dtype not in ELEMENT_TYPES
            ):
                operand = Value.constant(np.asarray(operand.data).astype(FLOAT))
            formula = substituted(formula, value, operand)
        if isinstance(formula, tuple) and formula[0] in ("add", "multiply"):
            formula = formula[0], *sorted(formula[1:], key=lambda each: isinstance(each, float))
        match formula:
            case "multiply" | "divide", Value() as x, 1.0 if (x.shape, x.dtype) == (whole, dtype):
                return x
        return self.add(Elementwise(formula=formula, output=Value(whole, dtype)))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Return the same elements in another shape."""
        if math.prod(shape) != x.size or any(size < 0 for size in shape):
            raise ArgumentError(f"the shape {x.shape} cannot become {tuple(shape)}")
        if tuple(shape) == x.shape:
            return x
        if x.data is not None:
            return Value.constant(np.asarray(x.data).reshape(shape))
        return self.add(Reshape(src=x, output=Value(tuple(shape), x.dtype)))

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        """Permute the axes, as `numpy.transpose` does."""
        if sorted(axes) != list(range(x.rank)):
            raise ArgumentError(f"{list(axes)} is no order of {x.rank} axes")
        if list(axes) == sorted(axes):
            return x
        if x.data is not None:
            return Value.constant(np.asarray(x.data).transpose(axes))
        output = Value(tuple(x.shape[axis] for axis in axes), x.dtype)
        return self.add(Transpose(src=x, axes=tuple(axes), output=output))

    def slice(self, x: Value, spans: dict[int, Span]) -> Value:
        """Return the elements whose indices along some axes are in the given spans."""
        full = [spans.get(axis, Span(0, size)) for axis, size in enumerate(x.shape)]
        shape, steps = tuple(s.length for s in full), [s.step if s.length > 1 else 1 for s in full]
        if shape == x.shape and set(steps) <= {1}:
            return x
        region = Region(x, shape, [each.start for each in full], steps, [0] * x.rank)
        return self.add(Copy(regions=(region,), output=Value(shape, x.dtype)))

    def concatenate(self, xs: Sequence[Value], axis: int) -> Value:
        """Join values along an axis."""
        first, offset, regions, zeros = xs[0], 0, [], [0] * xs[0].rank
        for x in (each for each in xs if each.size):
            if (x.dtype, x.rank) != (first.dtype, first.rank) or any(
                x.shape[i] != first.shape[i] for i in range(x.rank) if i != axis
            ):
                raise ArgumentError(
                    f"{first.dtype} {first.shape} and {x.dtype} {x.shape} do not join along axis"
                    f" {axis}"
                )
            regions.append(Region.whole(x, [*zeros[:axis], offset, *zeros[axis + 1 :]]))
            offset += x.shape[axis]
        shape = (*first.shape[:axis], offset, *first.shape[axis + 1 :])
        return self.add(Copy(regions=tuple(regions), output=Value(shape, first.dtype)))

    def windows(self, x: Value, tables: Sequence[TapTable], mode: Mode, fill: float = 0) -> Value:
        """Apply each axis's table, two axes to a launch where their windows are small."""
        pending = [t for t in tables if not derive(_is_identity, t.indices, x.shape[t.axis])]
        while pending:
            count = 2 if math.prod(t.length for t in pending[-2:]) <= _MAX_TAPS_IN_TWO_AXES else 1
            pending, now, shape = pending[:-count], tuple(pending[-count:]), list(x.shape)
            for each in now:
                shape[each.axis] = each.outputs
            output = Value(tuple(shape), x.dtype)
            x = self.add(Window(src=x, taps=now, mode=mode, fill=fill, output=output))
        return x

    def pad(self, x: Value, pads: list[tuple[int, int]], mode: str, fill: float = 0) -> Value:
        """Add elements before and after each axis, in a mode of `numpy.pad`. Negative pads crop."""
        tables = [
            TapTable.derived(axis, padded_taps, x.shape[axis], *pair, mode)
            for axis, pair in enumerate(pads)
            if any(pair)
        ]
        y = self.windows(x, tables, "PICK", fill)
        only_grows = y is not x and smallest(*(n for pair in pads for n in pair)) >= 0
        if only_grows and (mode != "constant" or fill == 0):
            self._padded[y] = Padding(x, pads, mode)
        return y

    def unpadded(self, x: Value, axes: tuple[Axis, ...]) -> tuple[Value, tuple[Axis, ...], Border]:
        """Return a convolution's source, axes and border, with any `pad` before it folded in."""
        if (padding := self._padded.get(x)) and (found := padding.as_border(axes)):
            return padding.src, *found
        return x, axes, Border.ZEROS

    def by_axis(self, values: Value, like: Value, axis: int = 1) -> Value:
        """Reshape a vector so that it broadcasts along one axis of `like`."""
        if values.size not in (1, like.shape[axis]):
            raise ArgumentError(f"there are {values.size} values for {like.shape[axis]} channels")
        return self.reshape(values, (values.size, *[1] * (like.rank - 1 - axis)))

    def batch_norm(self, x: Value, parameters: Sequence[Value], epsilon: float) -> Value:
        """Normalize each channel by stored statistics: its scale, bias, mean and variance."""
        scale, bias, mean, variance = (self.by_axis(v, x, min(1, x.rank - 1)) for v in parameters)
        if any(each.data is None for each in parameters):
            gain = self.map(("multiply", scale, ("rsqrt", ("add", variance, epsilon))), FLOAT)
        else:
            with np.errstate(all="ignore"):
                deviation = np.sqrt(np.asarray(variance.data, float) + epsilon)
                gain = Value.constant(np.asarray(scale.data, float) / deviation)
        return self.map(("add", ("multiply", ("subtract", x, mean), gain), bias), x.dtype)


def _is_identity(indices: Array, size: int) -> bool:
    return indices.shape == (size, 1) and np.array_equal(indices[:, 0], np.arange(size))
