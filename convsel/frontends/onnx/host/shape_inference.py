"""Inferring the types and shapes of a node's results without running it.

ONNX's inference of a whole model stops at a shape that the graph computes, and at an operator of
another domain. So this goes node by node, and computes the small tensors that shapes come from.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper

from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.folding import is_foldable
from convsel.frontends.onnx.host.onnx_runtime import (
    RuntimeSession,
    make_model,
    parse_type,
    schema_of,
)
from convsel.frontends.onnx.host.pieces import Host
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.shape_tensors import nominal_value, shape_result
from convsel.graph.values import Array, Value

_MAX_SHAPE_ELEMENTS = 4096
"""Shapes, pads and scales are computed from tensors of at most this many elements."""
_DATA_DEPENDENT_SIZE = ("NonZero", "Compress", "Unique")


@dataclass(eq=False)
class Inferred:
    """What is known of a value: its `onnx.TypeProto`, and how to get its contents if constant."""

    type: Any = field(default_factory=onnx.TypeProto)
    compute: Callable[[], Array | None] | None = None

    @classmethod
    def tensor(cls, element_type: int, dims: Sequence[int | None] | None) -> Self:
        """Describe a tensor. An unknown size or rank is None."""
        return cls(helper.make_tensor_type_proto(element_type, dims))

    @classmethod
    def from_value(cls, value: Value) -> Self:
        """Describe a tensor whose shape is known. Symbolic sizes have their nominal values."""
        value = nominal_value(value)
        found = cls.tensor(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        if value.data is not None and value.size <= _MAX_SHAPE_ELEMENTS:
            found.compute = partial(np.asarray, value.data)
        return found

    @property
    def element_type(self) -> int:
        """ONNX's number for the type of the elements, or 0 if that is unknown."""
        return int(self.type.tensor_type.elem_type)

    @property
    def dims(self) -> list[int | None] | None:
        """The sizes, as far as they are known."""
        tensor = self.type.tensor_type
        if not tensor.HasField("shape"):
            return None
        return [
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            for dim in tensor.shape.dim
        ]

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes, if all are known."""
        dims = self.dims
        return None if dims is None or None in dims else tuple(size or 0 for size in dims)

    @cached_property
    def contents(self) -> Array | None:
        """The elements of a small constant. Few are ever asked for, so they are computed late."""
        try:
            return self.compute() if self.compute else None
        except ArgumentError:
            return None


def infer_results(node: Node, operands: Mapping[str, Inferred], host: Host) -> list[Inferred]:
    """Return what can be known of each of a node's outputs. `operands` has all that it reads."""
    if node.operator in ("Shape", "Size") and node.reads:
        shape = operands[node.reads[0]].shape
        if shape is not None:
            return [Inferred.from_value(shape_result(node, shape))]
    results = _infer_types(node, operands)
    if is_foldable(node) and all(operands[name].compute for name in node.reads):
        evaluate = cache(partial(_evaluate, node, operands, host))
        for name, result in results.items():
            if result.shape is not None and math.prod(result.shape) <= _MAX_SHAPE_ELEMENTS:
                result.compute = partial(lambda name: evaluate().get(name), name)
        if node.operator in _DATA_DEPENDENT_SIZE:
            results |= {n: Inferred.from_value(Value.constant(x)) for n, x in evaluate().items()}
    return [results.get(name) or Inferred() for name in node.outputs]


def _evaluate(node: Node, operands: Mapping[str, Inferred], host: Host) -> dict[str, Array]:
    feed = {name: x for name in node.reads if (x := operands[name].contents) is not None}
    try:
        return host.evaluate([node], feed) if len(feed) == len(node.reads) else {}
    except ArgumentError:
        return {}


def _infer_types(node: Node, operands: Mapping[str, Inferred]) -> dict[str, Inferred]:
    """Most nodes need only their operands' shapes, so contents are computed only if that fails."""
    found = dict[str, Inferred]()
    if _is_malformed_convolution(node, operands):
        return found
    for use_contents in (False, True)[: 1 + any(operands[name].compute for name in node.reads)]:
        constants = {
            name: x
            for name in (node.reads if use_contents else ())
            if (x := operands[name].contents) is not None
        }
        inputs = {name: operands[name].type for name in node.reads if name not in constants}
        try:
            model = make_model([node], inputs, constants, node.results)
            found = _infer_by_onnx(model) if schema_of(node) else _infer_by_runtime(model, node)
        except Exception:  # Both libraries have many kinds of error for a bad node.
            continue
        if all(name in found and found[name].shape is not None for name in node.results):
            break
    return found


def _is_malformed_convolution(node: Node, operands: Mapping[str, Inferred]) -> bool:
    """ONNX's inference can crash if a convolution's input and weights differ in rank."""
    step = 3 if node.op_type.startswith("QLinear") else 1
    dims = (operands[name].dims for name in node.inputs[: step + 1 : step] if name)
    return "Conv" in node.op_type and len({len(each) for each in dims if each is not None}) > 1


def _infer_by_onnx(model: Any) -> dict[str, Inferred]:
    graph = onnx.shape_inference.infer_shapes(model).graph
    typed = (each for each in (*graph.output, *graph.value_info) if each.type.WhichOneof("value"))
    return {each.name: Inferred(each.type) for each in typed}


def _infer_by_runtime(model: Any, node: Node) -> dict[str, Inferred]:
    """ONNX Runtime knows the operators that its optimizer and quantizers leave in a model."""
    found = {}
    for each in RuntimeSession(model, [node]).session.get_outputs():
        # It shows an unknown rank as it does a scalar, and none of its operators makes a scalar.
        dims = [size if isinstance(size, int) else None for size in each.shape] or None
        found[each.name] = Inferred.tensor(parse_type(each.type).tensor_type.elem_type, dims)
    return found
