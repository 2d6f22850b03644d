"""`Builder`: what a rule reads its node from, and writes its operators with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.shape_tensors import ShapeTensor
from convsel.graph.builder import GraphBuilder
from convsel.graph.formula import Formula
from convsel.graph.operators.base import Operator
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.values import Array, Quantized, Value

FLOAT_TYPES = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)))
MAX_ASSUMED_ELEMENTS = 64
"""An input with more elements is data, for which a stage would be planned anew at every run."""

Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
"""Takes a builder and a node's inputs, and returns its outputs."""


class NoKernel(Exception):
    """The kernels cannot compute this node, for the reason given. It runs on the host."""


class EmptyTensor(NoKernel):
    """A launch cannot have no elements."""

    def __init__(self) -> None:
        super().__init__("one of its tensors is empty")


class ContentsNeeded(Exception):
    """The node cannot be planned until the elements of `value` have been computed."""

    def __init__(self, node: Node, value: Value) -> None:
        self.node, self.value = node, value


class Builder(GraphBuilder):
    """`inputs` are those of the stage, with their contents where they exist by now."""

    node: Node

    def __init__(self, inputs: Mapping[Value, Array | None]) -> None:
        super().__init__()
        self._inputs = inputs
        self.assumed: set[Value] = set()
        """The inputs whose contents a rule has relied on."""
        # A later rule may read these in place of the value, whose own operator is then dropped.
        self.quantized: dict[Value, Quantized] = {}
        self.dynamic_scales: dict[Value, Formula] = {}

    def get(self, attribute: str, default: Any = None) -> Any:
        """Return an attribute of the node."""
        return self.node.attributes.get(attribute, default)

    def contents(self, value: Value) -> Array:
        """Return the elements of an operand that decides what the operators are."""
        if value.data is not None:
            return np.asarray(value.data)
        if isinstance(value, ShapeTensor):
            return value.contents()
        if value.size > MAX_ASSUMED_ELEMENTS:
            raise NoKernel("its parameters are computed")
        if (data := self._inputs.get(value)) is None:
            raise ContentsNeeded(self.node, value)
        self.assumed.add(value)
        return data

    def traced_contents(self, value: Value) -> Any:
        """Return the same for use in `derive`, where they may change with the sizes."""
        return value.array if isinstance(value, ShapeTensor) else self.contents(value)

    def parameter(self, attribute: str, value: Value | None) -> list[Any] | None:
        """Return a list that is an attribute in older operator sets, and an input in newer ones."""
        if isinstance(value, ShapeTensor):
            return value.listed()
        found = self.contents(value).ravel().tolist() if value else self.get(attribute)
        return None if found is None else list(found)

    def add(self, operator: Operator) -> Value:
        """Append an operator for the present node, and return its output."""
        for value in (*operator.inputs, operator.output):
            require_kernel_type(value)
            require_elements(value)
        operator.nodes = (self.node.number,)
        return super().add(operator)


def require_kernel_type(value: Value) -> None:
    """Raise `NoKernel` unless the kernels can load a value's type."""
    if value.dtype not in ELEMENT_TYPES and value.dtype not in FLOAT_TYPES:
        raise NoKernel(f"there is no kernel for {value.dtype}")


def require_elements(*values: Value) -> None:
    """Raise `EmptyTensor` if a value has no elements."""
    if not all(value.size for value in values):
        raise EmptyTensor


def float_type(*values: Value) -> np.dtype[Any]:
    """Return the floating-point type that some operands share, or raise `NoKernel`."""
    if len(types := {value.dtype for value in values}) > 1:
        raise ArgumentError(f"its inputs mix the types {' and '.join(sorted(map(str, types)))}")
    if values[0].dtype not in FLOAT_TYPES:
        raise NoKernel(f"there is no kernel for arithmetic on {values[0].dtype}")
    return values[0].dtype


def type_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the lowest and the highest finite value of a type."""
    limits_of: Any = ml_dtypes.finfo if dtype in FLOAT_TYPES else np.iinfo
    limits = limits_of(dtype)
    return float(limits.min), float(limits.max)


def normalize_axis(axis: int, rank: int) -> int:
    """Return the index of an axis that may be counted from the end."""
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank
