"""Nodes that run on the host, through ONNX's reference evaluator."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.model import Evaluated, Model, Node
from convsel.graph.values import Value

_TELLING_SIZE = 64
"""A larger constant does not say what shape a result has."""


def on_host(node: Node, model: Model) -> Evaluated:
    """Raises `UnsupportedError` if the evaluator lacks the operator."""
    if node not in model.evaluated:
        model.evaluated[node] = _HostNode(node, model)
    return model.evaluated[node]


class _HostNode:
    """One node, ready to be evaluated."""

    def __init__(self, node: Node, model: Model) -> None:
        self.node, self._opsets = node, dict(model.opsets)
        self._label = model.interface.label(node.number)
        self._results = [name for name in node.outputs if name]
        ends = (dict.fromkeys(node.reads), self._results)
        inputs, outputs = ([helper.make_empty_tensor_value_info(n) for n in own] for own in ends)
        graph = helper.make_graph([node.proto], "node", inputs, outputs)
        try:
            self._evaluator = ReferenceEvaluator(graph, opsets=self._opsets)
        except Exception as error:
            raise UnsupportedError(
                f"{self._label} has no kernel, and ONNX's evaluator lacks it too:"
                f" {str(error).partition('.')[0]:.200}"
            ) from None

    def run(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The node's results by name."""
        try:
            with warnings.catch_warnings(action="ignore"):
                results = self._evaluator.run(
                    None, {name: values[name] for name in self.node.reads}
                )
        except Exception as error:  # the evaluator has no error of its own
            cause = error.__cause__ or error
            raise ArgumentError(f"{self._label} failed on the host: {cause!s:.300}") from None
        arrays = (np.asarray(each) if isinstance(each, np.generic) else each for each in results)
        return dict(zip(self._results, arrays, strict=True))

    def infer(self, values: Mapping[str, Value]) -> dict[str, Value] | None:
        """Its results' shapes and types, unless only running it can tell."""
        proto, types, data = self.node.proto, {}, {}
        try:
            for name in self.node.reads:
                value = values[name]
                kind = helper.np_dtype_to_tensor_dtype(value.dtype)
                types[name] = helper.make_tensor_type_proto(kind, value.shape)
                if value.data is not None and value.size <= _TELLING_SIZE:
                    data[name] = numpy_helper.from_array(np.asarray(value.data))
            schema = onnx.defs.get_schema(proto.op_type, self.node.opset, proto.domain)
            imports = [helper.make_opsetid(*each) for each in self._opsets.items()]
            found = onnx.shape_inference.infer_node_outputs(
                schema, proto, types, data, opset_imports=imports
            )
        except Exception:
            return None
        tensors = {name: found[name].tensor_type for name in self._results if name in found}
        known = {
            name: Value(
                tuple(dim.dim_value for dim in own.shape.dim),
                helper.tensor_dtype_to_np_dtype(own.elem_type),
            )
            for name, own in tensors.items()
            if own.HasField("shape") and all(dim.HasField("dim_value") for dim in own.shape.dim)
        }
        return known if len(known) == len(self._results) else None
