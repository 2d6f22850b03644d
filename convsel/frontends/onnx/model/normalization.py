"""Inlining a model's functions, sorting its nodes and making its names unique, with onnx-ir.

Importing onnx-ir takes longer than opening a small model, so the reader imports this module only
for a model that needs it.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from convsel.errors import ArgumentError
from convsel.frontends.onnx.model.tensors import unread_tensor
from convsel.graph.values import Value


def normalize(source: Any, path: Path | None) -> tuple[Any, dict[str, Value]]:
    """Return an equal `onnx.ModelProto`, and the initializers, which are left out of it.

    `source` is an `onnx.ModelProto` or an `onnx_ir.Model`, and is not changed.
    """
    if isinstance(source, onnx.ModelProto):
        model = ir.from_proto(source)
    elif isinstance(source, ir.Model):
        model = source.clone()
    else:
        raise ArgumentError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    _inline_functions(model)
    model.graph.sort()
    graphs = list(model.graphs())
    for graph in graphs[1:]:
        _compute_outputs_in(graph)
    for node in (node for graph in graphs for node in graph):
        # Reports show the names that the model had before any was made unique.
        node.name = node.name or (node.outputs[0].name if node.outputs else node.op_type)
        for name, each in list(node.attributes.items()):
            if isinstance(each.value, ir.ExternalTensor):
                array = np.asarray(_unread(name, each.value, path).data)
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(array))
    _rename_duplicates(graphs)
    initializers = {}
    for graph in graphs:
        for name, value in graph.initializers.items():
            initializers[name] = _unread(name, value.const_value, path)
            # The graph has cycles, through which it would keep the file in memory for a while.
            value.const_value = None
        graph.initializers.clear()
    return ir.to_proto(model), initializers


def _unread(name: str, tensor: Any, path: Path | None) -> Value:
    proto = tensor.raw if isinstance(tensor, ir.TensorProtoTensor) else ir.to_proto(tensor)
    has_folder = isinstance(tensor, ir.ExternalTensor) and tensor.base_dir
    return unread_tensor(
        name, proto, path, Path(tensor.base_dir).absolute() if has_folder else None
    )


def _inline_functions(model: ir.Model) -> None:
    """A function may name another version of a domain, if its operators are the same there."""
    opsets = model.opset_imports
    for imports in (opsets, *(each.opset_imports for each in model.functions.values())):
        if "ai.onnx" in imports:
            imports[""] = imports.pop("ai.onnx")
        for domain, version in list(imports.items()):
            imports[domain] = opsets.setdefault(domain, version)
    InlinePass()(model)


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
