"""`Model` and `Node`: an ONNX model as immutable data, which threads may share."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from convsel.graph.values import Value


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model, described as in ONNX Runtime.

    Attributes
    ----------
    name : str
        Its name in the model.
    type : str
        Its ONNX type, such as ``"tensor(float)"`` or ``"seq(tensor(int64))"``.
    shape : list or None
        The declared sizes. Each is a number, a symbol, or None if it is unknown. The shape itself
        is None if the model declares no rank.
    dtype : numpy.dtype or None
        The type of its elements, or None if it is not a tensor of numbers.

    Examples
    --------
    >>> import onnx.parser
    >>> from convsel.onnx import InferenceSession
    >>> text = "relu (float[N, 4] x) => (float[N, 4] y) { y = Relu (x) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    >>> InferenceSession(model).get_inputs()
    [NodeArg(name='x', type='tensor(float)', shape=['N', 4])]
    """

    name: str
    type: str
    shape: list[int | str | None] | None
    dtype: np.dtype[Any] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself, under the names that ONNX Runtime uses.

    Attributes
    ----------
    producer_name, graph_name, domain, description, graph_description : str
        Each is empty if the model leaves it out.
    version : int
        The model's own version, or 2**63 - 1 if it has none.
    custom_metadata_map : dict of str to str
        The model's `metadata_props`.

    Examples
    --------
    >>> import onnx.parser
    >>> from convsel.onnx import InferenceSession
    >>> text = "relu (float[N, 4] x) => (float[N, 4] y) { y = Relu (x) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    >>> InferenceSession(model).get_modelmeta().graph_name
    'relu'
    """

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Subgraph(NamedTuple):
    """A branch of an If node, or the body of a Loop or a Scan."""

    inputs: tuple[str, ...]
    nodes: tuple["Node", ...]
    outputs: tuple[str, ...]
    copies: tuple["Node", ...] = ()
    """For a branch, Identity nodes from its outputs to the If node's. They serve to inline it."""


@dataclass(frozen=True, eq=False)
class Node:
    """One node. An optional input or output that it leaves out has an empty name."""

    number: int
    """Its index in `Model.all_nodes`."""
    name: str
    op_type: str
    domain: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """The attributes that are numbers or strings."""
    subgraphs: Mapping[str, Subgraph]
    proto: Any
    """The `onnx.NodeProto`, for ONNX Runtime and for shape inference."""

    @cached_property
    def operator(self) -> str:
        """The operator's name with its domain, such as "Conv" or "com.microsoft.Gelu"."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def label(self) -> str:
        """What error messages call the node."""
        return f"{self.op_type} node {self.name!r}"

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The tensors that it needs: its inputs, and those that its subgraphs read from outside."""
        names = [name for name in self.inputs if name]
        for graph in self.subgraphs.values():
            names += [name for name in external_reads(graph.nodes) if name not in graph.inputs]
        return tuple(dict.fromkeys(names))

    @cached_property
    def results(self) -> tuple[str, ...]:
        """The outputs that it does not leave out."""
        return tuple(name for name in self.outputs if name)


@dataclass(frozen=True)
class Model:
    """A model with its functions inlined. Every tensor has a name of its own, across subgraphs."""

    inputs: tuple[NodeArg, ...]
    outputs: tuple[NodeArg, ...]
    nodes: tuple[Node, ...]
    """The main graph without its Constant nodes, in an order that it can run in."""
    all_nodes: tuple[Node, ...]
    """The same nodes, followed by those of the subgraphs."""
    constants: Mapping[str, Value]
    """The initializers and the results of Constant nodes, including those of subgraphs."""
    declared_types: Mapping[str, Any]
    """The `onnx.TypeProto` of each tensor that the file describes. Its sizes may be wrong."""
    opsets: Mapping[str, int]
    metadata: ModelMetadata
    overridable: tuple[NodeArg, ...]
    """The initializers that are also listed as inputs, and so may be fed."""

    def with_fed(self, names: Container[str]) -> "Model":
        """Return the model in which some of the overridable initializers are inputs."""
        inputs = *self.inputs, *(each for each in self.overridable if each.name in names)
        constants = {name: value for name, value in self.constants.items() if name not in names}
        return replace(self, inputs=inputs, constants=constants)

    @cached_property
    def output_names(self) -> list[str]:
        """The names of the outputs, in their order."""
        return [each.name for each in self.outputs]


def nested_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield each node, followed by the nodes of its subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in node.subgraphs.values():
            yield from nested_nodes(graph.nodes)


def external_reads(nodes: Sequence[Node]) -> list[str]:
    """Return the tensors that some nodes read and none of them computes."""
    computed = {name for node in nodes for name in node.results}
    return list({name: None for node in nodes for name in node.reads if name not in computed})


def live_nodes(nodes: Sequence[Node], wanted: Iterable[str]) -> list[Node]:
    """Return the nodes that the `wanted` tensors depend on, in their order."""
    needed, live = set(wanted), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.reads)
            live.append(node)
    return live[::-1]
