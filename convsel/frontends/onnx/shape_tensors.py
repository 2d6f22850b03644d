"""Tensors that depend only on the sizes of a model's inputs, such as the shape for a Reshape.

Their arithmetic is recorded in the stage's `SizeTrace`, so a new size only replays it.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from convsel.frontends.onnx.model.structure import Node
from convsel.graph.values import Array, Value
from convsel.plan.symbolic import derive, example, guarded, is_traced, nominal, simplified

_INTEGERS: dict[int, np.dtype[Any]] = {6: np.dtype(np.int32), 7: np.dtype(np.int64)}
"""The types that shapes have, by ONNX's numbers."""
_MOST_ELEMENTS = 64
_MOVING = frozenset(
    (
        "Concat",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    )
)


class Host(Protocol):
    """What runs nodes on arrays."""

    def evaluate(self, nodes: Sequence[Node], feed: Mapping[str, Array]) -> dict[str, Array]:
        """Return the results of some nodes, by name."""


@dataclass(eq=False)
class ShapeTensor(Value):
    """It is given either by its `elements`, each of which may be symbolic, or as a whole."""

    elements: list[int] | None = field(default=None, repr=False)
    whole: Any = field(default=None, repr=False)

    @property
    def array(self) -> Any:
        """The traced array."""
        if self.elements is None:
            return self.whole
        return derive(_array_of, self.elements, self.shape, self.dtype)

    def contents(self) -> Array:
        """Return the elements. What follows is valid only for the sizes that give these."""
        raw = guarded(derive(np.ndarray.tobytes, self.array))
        return np.frombuffer(raw, self.dtype).reshape(guarded(self.shape))

    def listed(self) -> list[Any]:
        """Return the elements as a list, in which whole numbers stay symbolic."""
        if self.elements is not None:
            return list(self.elements)
        if self.dtype.kind not in "iu":
            return list(self.contents().ravel().tolist())
        return [derive(np.ndarray.item, self.whole, i) for i in range(self.size)]


def shape_result(node: Node, shape: Sequence[int]) -> Value:
    """Return what a Shape or Size node gives for a tensor of some shape."""
    if node.operator == "Size":
        return _from_elements([math.prod(shape)], (), _INTEGERS[7])
    sizes = list(shape[node.attributes.get("start") : node.attributes.get("end")])
    return _from_elements(sizes, (len(sizes),), _INTEGERS[7])


def nominal_value(value: Value) -> Value:
    """Return a value as it would be for the nominal sizes, for guesses that need no guard."""
    if isinstance(value, ShapeTensor) and isinstance(array := nominal(value.array), np.ndarray):
        return Value.constant(array)
    return value if value.data is not None else Value(nominal(value.shape), value.dtype)


def evaluate(node: Node, operands: Mapping[str, Value], host: Host) -> dict[str, Value]:
    """Return the results of a node whose operands are constants and shape tensors."""
    if node.operator in _MOVING and (moved := _move(node, operands, host)):
        return moved
    if computed := _compute(node, [operands[name] for name in node.inputs if name]):
        return {node.outputs[0]: computed}
    arrays = [
        each.array if isinstance(each, ShapeTensor) else np.asarray(each.data)
        for each in operands.values()
    ]
    results = derive(_on_host, host, node, tuple(operands), *arrays)
    return {name: _from_array(derive(operator.getitem, results, name)) for name in node.results}


def _elements_of(value: Value) -> list[int] | None:
    if isinstance(value, ShapeTensor):
        return value.elements
    is_small = value.dtype in _INTEGERS.values() and value.size <= _MOST_ELEMENTS
    return np.asarray(value.data).ravel().tolist() if is_small else None


def _move(node: Node, operands: Mapping[str, Value], host: Host) -> dict[str, Value] | None:
    """ONNX Runtime moves the elements' numbers, which tells where each element ends up."""
    moved = node.inputs if node.operator == "Concat" else node.inputs[:1]
    if not set(moved).isdisjoint(node.inputs[len(moved) :]):
        return None
    feed, pool = {}, list[int]()
    for name, value in operands.items():
        if name not in moved and value.data is not None:
            feed[name] = np.asarray(value.data)
        elif name in moved and (elements := _elements_of(value)) is not None:
            feed[name] = len(pool) + np.arange(value.size, dtype=value.dtype).reshape(value.shape)
            pool += elements
        else:
            return None
    return {
        name: _from_elements([pool[i] for i in numbers.ravel()], numbers.shape, numbers.dtype)
        for name, numbers in host.evaluate([node], feed).items()
    }


def _divide(a: int, b: int) -> int:
    """ONNX rounds a quotient of integers towards zero."""
    return a // b if (a < 0) == (b < 0) else -(-a // b)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
}


def _compute(node: Node, operands: list[Value]) -> Value | None:
    listed = [elements for each in operands if (elements := _elements_of(each)) is not None]
    if len(listed) < len(operands):
        return None
    if node.operator == "Cast" and (dtype := _INTEGERS.get(node.attributes.get("to", 0))):
        fits = dtype.itemsize == 8 or all(-(2**31) <= each < 2**31 for each in listed[0])
        return _from_elements(listed[0], operands[0].shape, dtype) if fits else None
    if node.operator not in _ARITHMETIC or len({each.dtype for each in operands}) > 1:
        return None
    left, right = np.broadcast_arrays(*(np.arange(v.size).reshape(v.shape) for v in operands))
    pairs = zip(left.flat, right.flat, strict=True)
    results = [_ARITHMETIC[node.operator](listed[0][i], listed[1][j]) for i, j in pairs]
    return _from_elements(results, left.shape, operands[0].dtype)


def _from_elements(elements: list[int], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Value:
    elements = [simplified(each) for each in elements]
    if is_traced(elements):
        return ShapeTensor(shape, dtype, elements=elements)
    return Value.constant(_array_of(elements, shape, dtype))


def _from_array(array: Any) -> Value:
    if not is_traced(array):
        return Value.constant(array)
    shape = tuple(derive(np.size, array, axis) for axis in range(derive(np.ndim, array)))
    return ShapeTensor(shape, example(array).dtype, whole=array)


def _array_of(elements: list[int], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return np.array(elements, dtype).reshape(shape)


def _on_host(host: Host, node: Node, names: tuple[str, ...], *arrays: Array) -> dict[str, Array]:
    return host.evaluate([node], dict(zip(names, arrays, strict=True)))
