"""For each ONNX operator that has kernels, a rule that writes it as operators of a graph."""

from collections.abc import Sequence
from functools import partial

from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.rules import (
    arithmetic,
    convolutions,
    dynamic_quantization,
    quantization,
    reductions,
    resize,
    shapes,
    windows,
)
from convsel.frontends.onnx.rules.builder import Builder, NoKernel, Rule, require_kernel_type
from convsel.graph.values import Value

MOVING_OPERATORS = frozenset(shapes.RULES)
"""The operators that only move elements, and compute nothing."""

_FLOAT_RULES = arithmetic.RULES | convolutions.RULES | reductions.RULES
_FLOAT_RULES |= resize.RULES | shapes.RULES | windows.RULES
_FLOAT_RULES |= {
    name: partial(quantization.apply_to_quantized, _FLOAT_RULES[name])
    for name in (*shapes.RULES, "MaxPool", "Resize", "Gather")
}
RULES: dict[str, Rule] = (
    _FLOAT_RULES | quantization.RULES | quantization.qlinear_rules(_FLOAT_RULES)
)
RULES["DynamicQuantizeLinear"] = dynamic_quantization.dynamic_quantize
RULES["Mul"] = partial(dynamic_quantization.multiply, RULES["Mul"])


def apply_rule(builder: Builder, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """Write a node's operators, and return its outputs, or raise `NoKernel`."""
    if any(each and each.dtype == object for each in inputs):
        raise NoKernel("its input is not a tensor of numbers")
    if inputs and inputs[0] and node.operator != "Identity":
        require_kernel_type(inputs[0])
    builder.node = node
    results = RULES[node.operator](builder, *inputs)
    return [results] if isinstance(results, Value) else results
