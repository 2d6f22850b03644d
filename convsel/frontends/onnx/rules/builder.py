"""`Builder`: what a rule writes its steps with."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model import Node, NotYetKnown
from convsel.graph.builder import GraphBuilder
from convsel.graph.operators.base import Operator
from convsel.graph.operators.elementwise import Region
from convsel.graph.operators.launching import ELEMENT_TYPES
from convsel.graph.values import Array, Quantized, Value

FLOAT = np.dtype(np.float32)
_MOST_ASSUMED = 64
"""An input with more elements is data, for which a stage would be planned anew at every run."""

Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
"""Takes a builder and a node's inputs, and gives its outputs."""


class OnHost(Exception):
    """The kernels cannot do this node, for the reason given."""


class Padded(NamedTuple):
    """What a Pad node was given."""

    src: Value
    pads: list[tuple[int, int]]
    mode: str


class Builder(GraphBuilder):
    """`inputs` are those of the stage, with their contents where they exist by now."""

    node: Node

    def __init__(self, inputs: Mapping[Value, Array | None]) -> None:
        super().__init__()
        self._inputs = inputs
        self.assumed: dict[Value, Array] = {}
        # A later rule may read these in place of the value, whose own step is then dropped.
        self.quantized: dict[Value, Quantized] = {}
        self.padded: dict[Value, Padded] = {}
        self.sliced: dict[Value, Region] = {}

    def get(self, attribute: str, default: Any = None) -> Any:
        """An attribute of the node."""
        return self.node.attributes.get(attribute, default)

    def contents(self, value: Value) -> Array:
        """Values that decide what the steps are."""
        if value.data is not None:
            return np.asarray(value.data)
        if value.size > _MOST_ASSUMED:
            raise OnHost("its parameters are computed")
        if (data := self._inputs.get(value)) is None:
            raise NotYetKnown(self.node.number, value)
        return self.assumed.setdefault(value, data)

    def listed(self, attribute: str, value: Value | None) -> list[Any] | None:
        """What was an attribute in older operator sets, and is an input in newer ones."""
        found = self.contents(value).ravel().tolist() if value else self.get(attribute)
        return None if found is None else list(found)

    def add(self, step: Operator) -> Value:
        """Append a step, and give its output."""
        for value in (*step.inputs, step.output):
            if value.dtype not in ELEMENT_TYPES:
                raise OnHost(f"there is no kernel for {value.dtype}")
            if not value.size:
                raise OnHost("one of its tensors is empty")
        step.nodes = (self.node.number,)
        return super().add(step)


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end."""
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis {axis} is outside a tensor of {rank} axes")
    return axis % rank


def floats(*values: Value) -> np.dtype[Any]:
    """The one type of some operands of arithmetic."""
    if len(types := {value.dtype for value in values}) > 1:
        raise ArgumentError(f"its inputs mix the types {' and '.join(sorted(map(str, types)))}")
    if values[0].dtype not in (np.float32, np.float16):
        raise OnHost(f"there is no kernel for arithmetic on {values[0].dtype}")
    return values[0].dtype
