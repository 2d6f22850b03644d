"""From an `onnx.ModelProto` whose nodes are sorted, and whose names are unique, to a `Model`.

Any part of a protobuf message keeps the whole in memory, so the result has copies of its parts.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from convsel.frontends.onnx.model.structure import (
    Model,
    ModelMetadata,
    Node,
    NodeArg,
    Subgraph,
    nested_nodes,
)
from convsel.frontends.onnx.model.tensors import unread_tensor
from convsel.graph.values import Value

_CONSTANT_TYPES = {
    "value_float": TensorProto.FLOAT,
    "value_int": TensorProto.INT64,
    "value_string": TensorProto.STRING,
}
_SIDE_OUTPUTS = ("MaxPool", "Dropout")
"""Operators whose first output is the same whether or not the second is asked for."""


def convert(proto: Any, initializers: Mapping[str, Value], path: Path | None) -> Model:
    """Convert a model that has no functions. `initializers` stand for those of all its graphs."""
    main = proto.graph
    # Old models list their weights as inputs too.
    inputs = tuple(_node_arg(each) for each in main.input if each.name not in initializers)
    # Before version 4 of the format, they had to.
    listed = main.input if proto.ir_version >= 4 else ()
    overridable = tuple(_node_arg(each) for each in listed if each.name in initializers)
    converter = _NodeConverter(proto, path)
    nodes = converter.nodes_of(main)
    return Model(
        inputs,
        tuple(map(_node_arg, main.output)),
        nodes,
        tuple(sorted(nested_nodes(nodes), key=lambda node: node.number)),
        {**initializers, **converter.constants},
        converter.declared_types,
        converter.opsets,
        _metadata(proto),
        overridable,
    )


class _NodeConverter:
    """Converts the nodes of a model's graphs, and collects their constants and declared types."""

    def __init__(self, proto: Any, path: Path | None) -> None:
        self._path, self._numbers = path, count()
        self._used = set(_used_names(proto.graph))
        self.opsets = {_text(each.domain): each.version for each in proto.opset_import}
        self.constants: dict[str, Value] = {}
        self.declared_types: dict[str, Any] = {}

    def nodes_of(self, graph: Any) -> tuple[Node, ...]:
        """Return a graph's nodes without its constants, so that no node's proto holds weights."""
        for each in (*graph.value_info, *graph.input, *graph.output):
            if _type_name(each.type) != "unknown":
                self.declared_types[each.name] = deepcopy(each.type)
        numbered = []
        for node in graph.node:
            if tensor := _constant_tensor(node):
                (name,) = _names(node.output)
                self.constants[name] = unread_tensor(name, tensor, self._path)
            else:
                numbered.append((next(self._numbers), node))
        return tuple(self._node(*each) for each in numbered)

    def _node(self, number: int, source: Any) -> Node:
        inputs, outputs = _names(source.input), _names(source.output)
        if source.op_type in _SIDE_OUTPUTS:
            outputs = *outputs[:1], *(name if name in self._used else "" for name in outputs[1:])
        op_type, domain = _text(source.op_type), _text(source.domain)
        # ONNX Runtime's errors and profiles know a node only by name, which must so be unique.
        proto = helper.make_node(op_type, inputs, outputs, f"node#{number}", domain=domain)
        while proto.output and not proto.output[-1]:
            proto.output.pop()
        attributes, subgraphs = {}, {}
        for each in source.attribute:
            name = _text(each.name)
            if each.type == AttributeProto.GRAPH:
                subgraphs[name], graph = self._subgraph(each.g)
                each = helper.make_attribute(name, graph)
            elif each.type == AttributeProto.TENSOR and uses_external_data(each.t):
                array = np.asarray(unread_tensor(name, each.t, self._path).data)
                each = helper.make_attribute(name, numpy_helper.from_array(array))
            elif (value := _plain_value(each)) is not None:
                attributes[name] = value
            proto.attribute.append(each)
        node = Node(
            number=number,
            name=_text(source.name or (outputs[0] if outputs else op_type)),
            op_type=op_type,
            domain=domain,
            opset=self.opsets.get(domain, 1),
            inputs=inputs,
            outputs=outputs,
            attributes=attributes,
            subgraphs=subgraphs,
            proto=proto,
        )
        for name, branch in subgraphs.items() if node.operator == "If" else ():
            pairs = enumerate(zip(branch.outputs, outputs, strict=True))
            copies = tuple(_identity(node, index, *pair) for index, pair in pairs)
            subgraphs[name] = branch._replace(copies=copies)
        return node

    def _subgraph(self, graph: Any) -> tuple[Subgraph, Any]:
        """Also return its proto, without the declared sizes, so that nothing relies on them."""
        nodes = self.nodes_of(graph)
        results = {name for node in nodes for name in node.results}
        proto = helper.make_graph(
            [node.proto for node in nodes],
            graph.name,
            graph.input,
            graph.output,
            value_info=[each for each in graph.value_info if each.name in results],
        )
        for each in proto.input:
            for dim in _tensor_type(each.type).shape.dim:
                dim.Clear()
        # A loop that makes no iteration has only its body's declaration to shape its outputs by.
        for each in (*proto.value_info, *(() if graph.input else proto.output)):
            if (tensor := _tensor_type(each.type)).HasField("shape"):
                tensor.ClearField("shape")
        inputs, outputs = (_names(each.name for each in end) for end in (graph.input, graph.output))
        return Subgraph(inputs, nodes, outputs), proto


def _used_names(graph: Any) -> Iterator[str]:
    """Yield what a graph and its subgraphs read or return."""
    yield from (each.name for each in graph.output)
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _used_names(attribute.g)


def _constant_tensor(node: Any) -> Any | None:
    """Return the `onnx.TensorProto` of a Constant node that has a dense value."""
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1:
        return None
    (attribute,) = node.attribute
    if attribute.type == AttributeProto.TENSOR:
        return attribute.t
    if not (element_type := _CONSTANT_TYPES.get(attribute.name.removesuffix("s"))):
        return None
    value = helper.get_attribute_value(attribute)
    shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return helper.make_tensor("", element_type, shape, values)


def _plain_value(attribute: Any) -> Any | None:
    """Return the value of an attribute that is a number, a list of numbers or a string."""
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT:
            return helper.get_attribute_value(attribute)
        case AttributeProto.INTS | AttributeProto.FLOATS:
            return tuple(helper.get_attribute_value(attribute))
        case AttributeProto.STRING:
            with suppress(UnicodeDecodeError):
                return attribute.s.decode()
            return attribute.s
    return None


def _metadata(proto: Any) -> ModelMetadata:
    return ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=proto.graph.name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=proto.graph.doc_string,
        version=proto.model_version if proto.HasField("model_version") else 2**63 - 1,
        custom_metadata_map={each.key: each.value for each in proto.metadata_props},
    )


def _identity(like: Node, index: int, src: str, dst: str) -> Node:
    proto = helper.make_node("Identity", [src], [dst], f"{like.proto.name}#{index}")
    ends: dict[str, Any] = {"inputs": (src,), "outputs": (dst,)}
    return replace(like, op_type="Identity", subgraphs={}, proto=proto, **ends)


def _text(name: Any) -> str:
    """Protobuf gives bytes for a name that is not valid UTF-8."""
    if not isinstance(name, str):
        raise ValueError(f"the name {name!r} is not text")
    return name


def _names(names: Iterable[Any]) -> tuple[str, ...]:
    return tuple(map(_text, names))


def _tensor_type(kind: Any) -> Any:
    """Return the type of a tensor, or of the tensors in a sequence or an optional value."""
    if (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        return _tensor_type(getattr(kind, field).elem_type)
    return kind.tensor_type


def _type_name(kind: Any) -> str:
    """Return ONNX Runtime's name for an `onnx.TypeProto`."""
    if kind.HasField("sequence_type"):
        return f"seq({_type_name(kind.sequence_type.elem_type)})"
    if kind.HasField("optional_type"):
        return f"optional({_type_name(kind.optional_type.elem_type)})"
    if kind.HasField("map_type"):
        key = TensorProto.DataType.Name(kind.map_type.key_type).lower()
        return f"map({key},{_type_name(kind.map_type.value_type)})"
    if element_type := kind.tensor_type.elem_type:
        return f"tensor({TensorProto.DataType.Name(element_type).lower()})"
    return "unknown"


def _node_arg(info: Any) -> NodeArg:
    def size(dim: Any) -> int | str | None:
        is_fixed = dim.HasField("dim_value") and dim.dim_value >= 0
        return dim.dim_value if is_fixed else dim.dim_param or None

    element_type, tensor = info.type.tensor_type.elem_type, _tensor_type(info.type)
    is_numeric = element_type not in (TensorProto.UNDEFINED, TensorProto.STRING)
    dtype = helper.tensor_dtype_to_np_dtype(element_type) if is_numeric else None
    shape = list(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return NodeArg(_text(info.name), _type_name(info.type), shape, dtype)
