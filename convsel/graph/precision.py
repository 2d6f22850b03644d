"""Lowering a float32 graph's precision: its products, and the tensors around them, take 16 bits.

As in mixed-precision training, only what convolutions and matrix products read or write is rounded.
A tensor between two other operators, such as a norm's squares or a softmax's exponentials, stays in
float32, and so do the graph's inputs and outputs.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from convsel.errors import ArgumentError
from convsel.graph.builder import FLOAT
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.operators.copy import Copy
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.matmul import MatMul
from convsel.graph.operators.reduction import Reduce
from convsel.graph.operators.views import Alias
from convsel.graph.operators.window import Window
from convsel.graph.values import Value
from convsel.graph.weight_folding import float_limits
from convsel.methods.multiply.dot_panels import fast_bfloat_dot
from convsel.problem.data_types import DataType
from convsel.runtime.device import Device

_PRECISIONS = {"f32": None, "f16": DataType.F16, "bf16": DataType.BF16}
_WEIGHT_HEADROOM = 16
"""A layer's largest weight must be this far above the subnormal numbers, which have fewer bits."""


def precision_type(precision: object) -> DataType | None:
    """Return the type that a `precision` argument names, or None to leave a graph as it is."""
    name = "f32" if precision is None else precision
    if not isinstance(name, str) or name.lower() not in _PRECISIONS:
        raise ArgumentError(f"precision must be 'f16', 'bf16' or 'f32', not {precision!r:.40}")
    return _PRECISIONS[name.lower()]


def speeds_up_products(data_type: DataType | None, device: Device) -> bool:
    """Whether a CPU multiplies faster in a lower precision than in float32."""
    return data_type is DataType.BF16 and bool(fast_bfloat_dot(device.facts_for(data_type)))


def lower_precision(graph: Graph, data_type: DataType) -> None:
    """Rewrite a fused graph. Scales have been folded by now, so each weight is rounded once."""
    rewriter = _Rewriter(graph, data_type)
    for operator in graph.operators:
        rewriter.add(operator)
    for value in graph.outputs.values():
        rewriter.in_float32(value, ())
    graph.operators = rewriter.operators


class _Rewriter:
    """Lists the operators anew, with a cast wherever a tensor has the other type than is needed."""

    def __init__(self, graph: Graph, data_type: DataType) -> None:
        self.operators: list[Operator] = []
        self._type = data_type
        self._products = {each for each in graph.operators if _can_lower(each, data_type)}
        self._wanted = _read_by(self._products, graph)
        self._rounded: dict[Value, Value] = {}
        """The 16-bit form of each value that has one."""
        self._only_rounded: dict[Value, tuple[int, ...]] = {}
        """The values that have no float32 form so far, with the nodes that compute them."""

    def add(self, operator: Operator) -> None:
        inputs, output = operator.inputs, operator.output
        if operator in self._products:
            operands, rounds = {x: self._in_16_bits(x, operator.nodes) for x in inputs}, True
        else:
            is_moved = _moves(operator) and all(x in self._only_rounded for x in inputs)
            flexible = inputs if is_moved else _of_any_type(operator)
            operands = {x: self._rounded[x] for x in flexible if x in self._only_rounded}
            rounds = is_moved or (bool(flexible) and output in self._wanted)
            for x in inputs:
                if x not in operands:
                    self.in_float32(x, operator.nodes)
        if rounds and output.dtype == FLOAT:
            operands[output] = self._rounded[output] = Value(output.shape, self._type.dtype)
            self._only_rounded[output] = operator.nodes
        changed = _with_values(operator, operands)
        if operator in self._products and isinstance(changed, Convolution):
            types = dict.fromkeys(("data_type", "weights_type", "dst_type"), self._type)
            changed.problem = replace(changed.problem, **types)  # type: ignore[arg-type]
        self.operators.append(changed)

    def in_float32(self, value: Value, nodes: tuple[int, ...]) -> None:
        """See to it that a value exists in its own type."""
        if value in self._only_rounded:
            producers = self._only_rounded.pop(value)
            cast = Elementwise(formula=self._rounded[value], output=value, nodes=nodes or producers)
            self.operators.append(cast)

    def _in_16_bits(self, value: Value, nodes: tuple[int, ...]) -> Value:
        if value not in self._rounded and value.data is not None:
            self._rounded[value] = Value.constant(np.asarray(value.data).astype(self._type.dtype))
        elif value not in self._rounded:
            self._rounded[value] = Value(value.shape, self._type.dtype)
            self.operators.append(
                Elementwise(formula=value, output=self._rounded[value], nodes=nodes)
            )
        return self._rounded[value]


def _can_lower(operator: Operator, data_type: DataType) -> bool:
    """Whether this is a product in float32 whose constants keep their meaning in 16 bits."""
    if not isinstance(operator, Convolution | MatMul):
        return False
    if any(each.dtype != FLOAT for each in (*operator.inputs, operator.output)):
        return False
    constants = [np.asarray(each.data) for each in operator.inputs if each.data is not None]
    limits = float_limits(data_type.dtype)
    if isinstance(operator, Convolution):
        if operator.problem.data_type is not DataType.F32:
            return False
        constants += [] if operator.bias is None else [operator.bias]
        if operator.weights.data is not None:
            largest = np.abs(operator.weights_by_filter()).max(axis=1) * np.abs(operator.scales)
            if 0 < largest.max() < _WEIGHT_HEADROOM * float(limits.smallest_normal):
                return False
            constants.append(largest)
    return all(np.abs(each).max() <= float(limits.max) for each in constants)


def _read_by(products: set[Operator], graph: Graph) -> set[Value]:
    """Return the values that reach one of these with nothing in between but moves.

    The graph's outputs are left out, since the caller may need them exactly.
    """
    found, outputs = set[Value](), set(graph.outputs.values())
    for operator in reversed(graph.operators):
        if operator in products or (_moves(operator) and operator.output in found):
            found.update(each for each in operator.inputs if each not in outputs)
    return found


def _moves(operator: Operator) -> bool:
    """Whether its results are no larger than its inputs, and so can have their type."""
    if isinstance(operator, Window):
        return operator.fill == 0 or operator.mode != "PICK"
    return isinstance(operator, Alias | Copy)


def _of_any_type(operator: Operator) -> tuple[Value, ...]:
    """Return the inputs that may have any type. If there are some, so may the output."""
    if isinstance(operator, Reduce):
        return (operator.src,)
    return operator.inputs if isinstance(operator, Elementwise | Copy) else ()


def _with_values(operator: Operator, values: Mapping[Value, Value]) -> Operator:
    """Return an operator that has other values, in its fields and in the tuples among those."""

    def changed(part: Any) -> Any:
        if isinstance(part, Value):
            return values.get(part, part)
        if not isinstance(part, tuple):
            return part
        members = [changed(each) for each in part]
        if all(new is old for new, old in zip(members, part, strict=True)):
            return part
        return getattr(part, "_make", tuple)(members)

    return replace(
        operator, **{f.name: changed(getattr(operator, f.name)) for f in fields(operator)}
    )
