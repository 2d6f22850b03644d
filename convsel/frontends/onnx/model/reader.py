"""`read_model`: from a file, bytes or ONNX's objects to a `Model`, by way of onnx-ir."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import InlinePass

from convsel.errors import ArgumentError, ConvselError
from convsel.frontends.onnx.model.structure import (
    Model,
    ModelMetadata,
    Node,
    NodeArg,
    Subgraph,
    nested_nodes,
)
from convsel.frontends.onnx.model.tensors import UnreadTensor
from convsel.graph.values import Value
from convsel.workloads.model_formats import refuse_other_model_format

MAX_MODEL_BYTES = 2**31 - 1
"""Protobuf's own limit. Larger models keep their weights in other files."""

_PLAIN_ATTRIBUTES = {
    ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")
}
_SIDE_OUTPUTS = ("MaxPool", "Dropout")
"""Operators whose first output is the same whether or not the second is asked for."""


def read_model(source: Any, load_weights: bool = True) -> Model:
    """Read a path, a file's bytes, an `onnx.ModelProto` or an `onnx_ir.Model`.

    The source is not changed. With `load_weights` the result has a copy of every tensor, and no
    longer depends on the source. Without it, a tensor is read when it is used.
    """
    path = Path(source).absolute() if isinstance(source, str | os.PathLike) else None
    label = os.fspath(source) if path else "the model"
    try:
        model = _Converter(_parse(path or source, label), path).model()
    except Exception as error:  # Damage that protobuf lets pass can raise nearly anything.
        if path and path.exists():
            refuse_other_model_format(label)
        if isinstance(error, ConvselError | OSError | MemoryError):
            raise
        if isinstance(error, DecodeError):
            raise ArgumentError(f"{label} is truncated, or is not an ONNX model: {error}") from None
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ArgumentError(f"{label} is not a valid model: {cause}") from None
    if not load_weights:
        return model
    constants = {name: Value.constant(np.asarray(v.data)) for name, v in model.constants.items()}
    return replace(model, constants=constants)


def _parse(source: Any, label: str) -> ir.Model:
    if isinstance(source, ir.Model):
        return source.clone()
    if isinstance(source, Path):
        if source.stat().st_size > MAX_MODEL_BYTES:
            raise ArgumentError(f"{label} is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
        proto = onnx.load(source, "protobuf", load_external_data=False)
    elif isinstance(source, bytes):
        proto = onnx.load_from_string(source)
    elif isinstance(source, onnx.ModelProto):
        proto = source
    else:
        raise ArgumentError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    if not (proto.HasField("graph") and proto.opset_import and proto.graph.output):
        raise DecodeError("it lacks its graph, its operator set or its outputs")
    return ir.from_proto(_with_dense_initializers(proto))


def _with_dense_initializers(proto: Any) -> Any:
    """Return the model, or a copy without sparse initializers, which onnx-ir would drop."""
    if not proto.graph.sparse_initializer:
        return proto
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    for sparse in proto.graph.sparse_initializer:
        values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
        dense = np.zeros(sparse.dims, values.dtype)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
        dense.flat[flat] = values
        copy.graph.initializer.append(onnx.numpy_helper.from_array(dense, sparse.values.name))
    copy.graph.ClearField("sparse_initializer")
    return copy


class _Converter:
    """Converts an onnx-ir model, which it takes apart as it goes."""

    def __init__(self, source: ir.Model, path: Path | None) -> None:
        self._source, self._path = source, path
        self._constants: dict[str, Value] = {}
        self._declared_types: dict[str, Any] = {}
        self._numbers: dict[ir.Node, int] = {}
        self._node_names: dict[ir.Node, str] = {}

    def model(self) -> Model:
        """Do the conversion."""
        main = self._source.graph
        self._inline_functions()
        main.sort()
        # Old models list their weights as inputs too.
        inputs = tuple(_node_arg(each) for each in main.inputs if not each.is_initializer())
        outputs = tuple(map(_node_arg, main.outputs))
        # Before version 4 of the format, they had to.
        listed = main.inputs if self._source.ir_version >= 4 else ()
        overridable = tuple(_node_arg(each) for each in listed if each.is_initializer())
        graphs = list(self._source.graphs())
        for graph in graphs[1:]:
            _compute_outputs_in(graph)
        for node in (node for graph in graphs for node in graph):
            self._node_names[node] = node.name or (_names(node.outputs) or [node.op_type])[0]
        _rename_duplicates(graphs)
        for graph in graphs:
            self._take_constants(graph)
            self._take_declared_types(graph)
        self._numbers = dict(zip((node for graph in graphs for node in graph), count()))
        nodes = tuple(map(self._node, main))
        all_nodes = tuple(sorted(nested_nodes(nodes), key=lambda node: node.number))
        opsets = dict(self._source.opset_imports)
        return Model(
            inputs,
            outputs,
            nodes,
            all_nodes,
            self._constants,
            self._declared_types,
            opsets,
            _metadata(self._source),
            overridable,
        )

    def _inline_functions(self) -> None:
        """A function may name another version of a domain, if its operators are the same there."""
        opsets = self._source.opset_imports
        for imports in (opsets, *(each.opset_imports for each in self._source.functions.values())):
            if "ai.onnx" in imports:
                imports[""] = imports.pop("ai.onnx")
            for domain, version in list(imports.items()):
                imports[domain] = opsets.setdefault(domain, version)
        InlinePass()(self._source)

    def _take_constants(self, graph: ir.Graph) -> None:
        """Move the graph's constants out of it, so that no node's proto holds weights."""
        tensors = {name: value.const_value for name, value in graph.initializers.items()}
        # The graph has cycles, through which it would keep the whole file in memory for a while.
        for value in graph.initializers.values():
            value.const_value = None
        graph.initializers.clear()
        for node in list(graph):
            is_constant = (node.domain, node.op_type) == ("", "Constant")
            if is_constant and (tensor := _tensor_of(node)):
                tensors[node.outputs[0].name] = tensor
                graph.remove(node)
                continue
            for name, each in list(node.attributes.items()):
                if isinstance(each.value, ir.ExternalTensor):
                    array = np.asarray(UnreadTensor(name, each.value, self._path))
                    node.attributes[name] = ir.AttrTensor(name, ir.tensor(array))
        for name, tensor in tensors.items():
            data = UnreadTensor(name, tensor, self._path)
            self._constants[name] = Value(tensor.shape.numpy(), tensor.dtype.numpy(), data)

    def _take_declared_types(self, graph: ir.Graph) -> None:
        """Record the declared types, and erase their sizes so that nothing relies on them."""
        results = [value for node in graph for value in node.outputs]
        for value in (*graph.inputs, *results):
            if value.type and value.name:
                self._declared_types[value.name] = ir.serde.serialize_value(value).type
        for value in graph.inputs:
            value.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
        # A loop that makes no iteration has only its body's declaration to shape its outputs by.
        for value in results:
            if not (graph.inputs and value.is_graph_output()):
                value.shape = None

    def _node(self, node: ir.Node) -> Node:
        if node.op_type in _SIDE_OUTPUTS:
            for value in node.outputs[1:]:
                if not (value.uses() or value.is_graph_output()):
                    value.name = ""
        attributes, subgraphs = {}, {}
        for name, each in node.attributes.items():
            if each.type is ir.AttributeType.GRAPH:
                graph = each.value
                nodes = tuple(map(self._node, graph))
                subgraphs[name] = Subgraph(_names(graph.inputs), nodes, _names(graph.outputs))
            elif each.type in _PLAIN_ATTRIBUTES:
                attributes[name] = each.value
        # ONNX Runtime's errors and profiles know a node only by name, which must so be unique.
        node.name = f"node#{self._numbers[node]}"
        converted = Node(
            number=self._numbers[node],
            name=_text(self._node_names[node]),
            op_type=_text(node.op_type),
            domain=_text(node.domain),
            opset=self._source.opset_imports.get(node.domain, 1),
            inputs=_names(node.inputs),
            outputs=_names(node.outputs),
            attributes=attributes,
            subgraphs=subgraphs,
            proto=ir.serde.serialize_node(node),
        )
        for name, graph in subgraphs.items() if converted.operator == "If" else ():
            pairs = enumerate(zip(graph.outputs, converted.outputs, strict=True))
            copies = tuple(_identity(converted, index, *pair) for index, pair in pairs)
            subgraphs[name] = graph._replace(copies=copies)
        return converted


def _tensor_of(constant: ir.Node) -> Any:
    """Return a Constant node's tensor. onnx-ir's general way is slow for thousands of them."""
    if (given := constant.attributes.get("value")) and given.type is ir.AttributeType.TENSOR:
        return given.value
    return ir.convenience.get_const_tensor(constant.outputs[0])


def _metadata(model: ir.Model) -> ModelMetadata:
    return ModelMetadata(
        producer_name=model.producer_name or "",
        graph_name=model.graph.name or "",
        domain=model.domain or "",
        description=model.doc_string or "",
        graph_description=model.graph.doc_string or "",
        version=2**63 - 1 if model.model_version is None else model.model_version,
        custom_metadata_map=dict(model.metadata_props),
    )


def _identity(like: Node, index: int, src: str, dst: str) -> Node:
    proto = onnx.helper.make_node("Identity", [src], [dst], f"{like.proto.name}#{index}")
    ends: dict[str, Any] = {"inputs": (src,), "outputs": (dst,)}
    return replace(like, op_type="Identity", subgraphs={}, proto=proto, **ends)


def _compute_outputs_in(graph: ir.Graph) -> None:
    """Give an Identity node to each output of a subgraph that none of its nodes computes."""
    for index, value in enumerate(graph.outputs):
        producer = value.producer()
        if producer is None or producer.graph is not graph or producer.op_type == "Constant":
            copy = ir.Value(name=value.name, type=value.type, shape=value.shape)
            graph.append(ir.node("Identity", [value], outputs=[copy], name=value.name))
            graph.outputs[index] = copy


def _rename_duplicates(graphs: list[ir.Graph]) -> None:
    """Subgraphs may use the same names as each other. The first graph keeps its names."""
    taken = set[str]()
    for graph in graphs:
        results = (value for node in graph for value in node.outputs)
        for value in dict.fromkeys((*graph.inputs, *graph.initializers.values(), *results)):
            name = value.name
            while name in taken or (name != value.name and name in graph.initializers):
                name = f"{name}#{len(taken)}"
            if name:
                value.name = name
                taken.add(name)


def _text(name: Any) -> str:
    """Protobuf gives bytes for a name that is not valid UTF-8."""
    if not isinstance(name, str):
        raise ValueError(f"the name {name!r} is not text")
    return name


def _names(values: Any) -> tuple[str, ...]:
    return tuple(_text(value.name or "") if value else "" for value in values)


def _node_arg(value: ir.Value) -> NodeArg:
    def type_name(kind: Any) -> str:
        if isinstance(kind, ir.SequenceType | ir.OptionalType):
            outer = "seq" if isinstance(kind, ir.SequenceType) else "optional"
            return f"{outer}({type_name(kind.elem_type)})"
        return f"tensor({kind.dtype.name.lower()})" if kind else "unknown"

    def size(dim: Any) -> int | str | None:
        return (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None

    is_numeric = isinstance(value.type, ir.TensorType) and value.dtype is not ir.DataType.STRING
    dtype = value.dtype.numpy() if is_numeric and value.dtype else None
    shape = None if value.shape is None else list(map(size, value.shape))
    return NodeArg(_text(value.name or ""), type_name(value.type), shape, dtype)
