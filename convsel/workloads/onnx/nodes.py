"""One node at a time, as a model of its own: the shapes of its results, and their contents."""

import warnings
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convsel.workloads.onnx.runtime import open_session
from convsel.workloads.onnx.values import Array, Step, Value

_IR_VERSION = 10
_RUNTIME_TYPES = {f"tensor({name.lower()})": n for name, n in onnx.TensorProto.DataType.items()}


def infer(step: Step, opsets: dict[str, int]) -> list[Value]:
    """Most nodes need their operands' shapes only, so contents are computed if that fails."""
    node, found = step.node, {}
    domain = "" if node.domain == "ai.onnx" else node.domain
    standard = onnx.defs.has(node.op_type, opsets.get(domain, 1), domain)
    for with_contents in (False, True):
        # The node is the user's, and both libraries have many kinds of error for a bad one.
        try:
            model = _alone(step, opsets, with_contents)
            found = _by_onnx(model) if standard else _by_runtime(model)
        except Exception:
            continue
        if all(name in found and found[name].shape is not None for name in node.output if name):
            break
    return [found.get(name) or Value() for name in node.output]


def evaluate(step: Step, opsets: dict[str, int], output: str) -> Array | None:
    """One result of a node whose operands are fixed."""
    from onnx.reference import ReferenceEvaluator

    try:
        with warnings.catch_warnings(action="ignore"):
            model = _alone(step, opsets, with_contents=True)
            return np.asarray(ReferenceEvaluator(model).run([output], {})[0])
    except Exception:
        return None


def _alone(step: Step, opsets: dict[str, int], with_contents: bool) -> Any:
    inputs, constants = [], []
    for name, value in dict(zip(step.node.input, step.inputs, strict=True)).items():
        if with_contents and value.contents is not None:
            constants.append(numpy_helper.from_array(value.contents, name))
        elif name:
            inputs.append(helper.make_value_info(name, value.type))
    outputs = [helper.make_empty_tensor_value_info(name) for name in step.node.output if name]
    graph = helper.make_graph([step.node], "node", inputs, outputs, constants)
    domain = graph.node[0].domain = "" if step.node.domain == "ai.onnx" else step.node.domain
    imports = [helper.make_opsetid(name, opsets.get(name, 1)) for name in {"", domain}]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)


def _by_onnx(model: Any) -> dict[str, Value]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    typed = (v for v in (*graph.output, *graph.value_info) if v.type.WhichOneof("value"))
    return {each.name: Value(each.type) for each in typed}


def _by_runtime(model: Any) -> dict[str, Value]:
    """ONNX Runtime knows the operators that its optimiser and quantizers leave in a model."""
    found = {}
    for each in open_session(model).get_outputs():
        # It shows an unknown rank as it does a scalar, and none of its operators makes a scalar.
        dims = [size if isinstance(size, int) else None for size in each.shape] or None
        found[each.name] = Value.tensor(_RUNTIME_TYPES.get(each.type, 0), dims)
    return found
