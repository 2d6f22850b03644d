"""Loading a model, checking it, and simplifying what does not depend on its input's sizes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.analysis import analyze_implicit_usage
from onnx_ir.passes import common
from onnxscript import optimizer

from convsel.errors import ArgumentError, ConvselError
from convsel.frontends.onnx.model import Interface, Model, Node, NodeArg
from convsel.graph.values import Value
from convsel.workloads.onnx.models import MAX_MODEL_BYTES


def read(source: Any) -> Model:
    """From a path, a file's bytes, a `ModelProto` or an `onnx_ir.Model`, which is not changed."""
    label = os.fspath(source) if isinstance(source, os.PathLike) else "the model"
    try:
        return _simplified(_loaded(source, label))
    except (ConvselError, OSError, MemoryError):
        raise
    except DecodeError as error:
        raise ArgumentError(f"{label} is truncated, or is not an ONNX model: {error}") from None
    except Exception as error:  # damage that protobuf lets pass can raise nearly anything
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ArgumentError(f"{label} is not a valid model: {cause}") from None


def _loaded(source: Any, label: str) -> ir.Model:
    if isinstance(source, Path):
        if source.stat().st_size > MAX_MODEL_BYTES:
            raise ArgumentError(f"{label} is larger than the limit of {MAX_MODEL_BYTES:,} bytes")
        proto = onnx.load(source, "protobuf", load_external_data=False)
    elif isinstance(source, bytes):
        proto = onnx.load_from_string(source)
    elif isinstance(source, ir.Model):
        return source.clone()
    elif isinstance(source, onnx.ModelProto):
        proto = source
    else:
        raise ArgumentError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    if not (proto.HasField("graph") and proto.opset_import and proto.graph.output):
        raise DecodeError("it lacks its graph, its operator set or its outputs")
    model = ir.from_proto(proto)
    if isinstance(source, Path):
        ir.external_data.set_base_dir(model.graph, source.absolute().parent)
    elif _external(model):
        raise ArgumentError("the model's weights are in other files, so give it by its path")
    return model


def _external(model: ir.Model) -> list[ir.ExternalTensor]:
    values = (value for graph in model.graphs() for value in graph.initializers.values())
    return [v.const_value for v in values if isinstance(v.const_value, ir.ExternalTensor)]


def _simplified(model: ir.Model) -> Model:
    graph, files = model.graph, tuple(dict.fromkeys(each.path for each in _external(model)))
    # Old models list their weights as inputs too.
    for value in [each for each in graph.inputs if each.is_initializer()]:
        graph.inputs.remove(value)
    inputs, outputs = tuple(map(_argument, graph.inputs)), tuple(map(_argument, graph.outputs))
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    common.InlinePass()(model)
    graph.sort()
    _check(model)
    numbers = {node: i for i, node in enumerate(n for n in graph if n.op_type != "Constant")}
    names = {node: node.name or node.outputs[0].name or "" for node in numbers}
    optimizer.fold_constants(model)
    common.RemoveUnusedNodesPass()(model)
    constants = {name: v.const_value for name, v in graph.initializers.items()}
    nodes, captures = [], analyze_implicit_usage(graph)
    for node in graph:
        if node.op_type == "Constant" and (
            tensor := ir.convenience.get_const_tensor(node.outputs[0])
        ):
            constants[node.outputs[0].name or ""] = tensor
            continue
        names.setdefault(node, node.outputs[0].name or "")
        graphs = [a.value for a in node.attributes.values() if a.type is ir.AttributeType.GRAPH]
        outer = [v for own in graphs for v in captures[own] if v.graph is graph]
        nodes.append(_node(node, numbers.setdefault(node, len(numbers)), outer, model))
    interface = Interface(inputs, outputs, tuple((names[n], n.op_type) for n in numbers))
    values = {name: _constant(name, tensor) for name, tensor in constants.items()}
    return Model(interface, tuple(nodes), values, dict(model.opset_imports), files)


def _check(model: ir.Model) -> None:
    """ONNX's check of a whole model would copy the weights, and refuses some that run well."""
    graph, context = model.graph, onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(model.opset_imports)
    read = [*(value for node in graph for value in node.inputs if value), *graph.outputs]
    for value in read:
        if not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise ValueError(f"nothing in it gives {value.name!r}")
    for node in graph:
        has_graph = any(a.type is ir.AttributeType.GRAPH for a in node.attributes.values())
        if not (has_graph or node.op_type == "Constant" or node.op_type in _DEPRECATED):
            onnx.checker.check_node(ir.to_proto(node), context)


_DEPRECATED = ("Upsample", "GroupNormalization", "SimplifiedLayerNormalization")
"""The check refuses these in operator sets for which ONNX Runtime takes them."""


def _argument(value: ir.Value) -> NodeArg:
    def named(kind: Any) -> str:
        if isinstance(kind, ir.SequenceType | ir.OptionalType):
            outer = "seq" if isinstance(kind, ir.SequenceType) else "optional"
            return f"{outer}({named(kind.elem_type)})"
        return f"tensor({kind.dtype.name.lower()})" if kind else "unknown"

    def size(dim: Any) -> int | str | None:
        return (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None

    numbers = isinstance(value.type, ir.TensorType) and value.dtype is not ir.DataType.STRING
    dtype = value.dtype.numpy() if numbers and value.dtype else None
    shape = None if value.shape is None else list(map(size, value.shape))
    return NodeArg(value.name or "", named(value.type), shape, dtype)


def _node(node: ir.Node, number: int, outer: list[ir.Value], model: ir.Model) -> Node:
    return Node(
        number,
        f"{node.domain}.{node.op_type}".lstrip("."),
        model.opset_imports.get(node.domain, 1),
        tuple(value.name or "" if value else "" for value in node.inputs),
        tuple(value.name or "" for value in node.outputs),
        {name: each.value for name, each in node.attributes.items() if each.type in _PLAIN},
        tuple(dict.fromkeys(value.name or "" for value in outer)),
        ir.to_proto(node),
    )


_PLAIN = {ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")}


def _constant(name: str, tensor: Any) -> Value:
    try:
        if tensor.dtype is ir.DataType.STRING:
            return Value.constant(onnx.numpy_helper.to_array(ir.to_proto(tensor)))
        return Value.constant(np.asarray(tensor.numpy()))
    except (ValueError, OSError) as error:
        raise ArgumentError(f"the model's tensor {name!r} cannot be read: {error}") from None
