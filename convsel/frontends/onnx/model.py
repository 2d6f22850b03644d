"""`Model`: an ONNX model as plain data, which can be used without importing ONNX."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from convsel.graph.graph import Graph
from convsel.graph.values import Array, Value

NO_KERNEL = "there is no kernel for this operator"


@dataclass(frozen=True)
class NodeArg:
    """An input or output, as in ONNX Runtime. A size is a number, a symbol, or None if unknown."""

    name: str
    type: str
    shape: list[int | str | None] | None
    dtype: np.dtype[Any] | None = field(default=None, repr=False)
    """None for what is not a tensor of numbers."""


@dataclass(frozen=True)
class Interface:
    """What a model takes and gives, and the name and operator of each node that it came with."""

    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    nodes: tuple[tuple[str, str], ...]

    def label(self, number: int) -> str:
        """What errors call a node."""
        name, operator = self.nodes[number]
        return f"{operator} node {name!r}"


@dataclass(frozen=True, eq=False)
class Node:
    """`number` is its place in `Interface.nodes`. `operator` starts with any domain."""

    number: int
    operator: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    captures: tuple[str, ...]
    """What its subgraphs read from outside."""
    proto: Any

    @property
    def reads(self) -> list[str]:
        """The names that it needs."""
        return [name for name in (*self.inputs, *self.captures) if name]


@dataclass(frozen=True)
class Model:
    """The nodes are those left after simplifying, in an order that they can run in."""

    interface: Interface
    nodes: tuple[Node, ...]
    constants: Mapping[str, Value]
    opsets: Mapping[str, int]
    external_files: tuple[str, ...]
    evaluated: dict[Node, "Evaluated"] = field(default_factory=dict)
    """Shape arithmetic is folded again at each new size, by evaluators that are slow to make."""


class Evaluated(Protocol):
    """A node that the host computes."""

    node: Node

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The node's results by name."""

    def infer(self, values: Mapping[str, Value]) -> dict[str, Value] | None:
        """Its results' shapes and types, unless only running it can tell."""


@dataclass
class Lowered:
    """A stage: work for the device, then nodes for the host. The `later` nodes need its results."""

    graph: Graph
    constants: dict[str, Value] = field(default_factory=dict)
    """Those that the host, later stages or the caller need."""
    renamed: dict[str, str] = field(default_factory=dict)
    """Results that are inputs under another name."""
    assumed: dict[str, Array] = field(default_factory=dict)
    """Inputs whose contents were built in, such as the shape that a Reshape is given."""
    host: list[tuple[Evaluated, str]] = field(default_factory=list)
    """Each with the reason."""
    later: list[Node] = field(default_factory=list)
    needed: frozenset[str] = frozenset()
    """The names that are still read after the device's work."""
    consumers: dict[int, int] = field(default_factory=dict)
    """For each node of the device, by number: one that reads it, or else itself."""


class NotYetKnown(Exception):
    """The node cannot be planned until a value has been computed."""

    def __init__(self, node: int, value: Value) -> None:
        self.node, self.value = node, value
