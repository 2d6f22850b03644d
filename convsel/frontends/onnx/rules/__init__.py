"""For each operator that has kernels, a rule that writes its steps."""

from collections.abc import Sequence
from functools import partial

from convsel.frontends.onnx.model import Node
from convsel.frontends.onnx.rules import (
    arithmetic,
    convolutions,
    quantization,
    reductions,
    resize,
    shapes,
    windows,
)
from convsel.frontends.onnx.rules.builder import Builder, Rule
from convsel.graph.values import Value

_REAL = arithmetic.RULES | convolutions.RULES | reductions.RULES
_REAL |= resize.RULES | shapes.RULES | windows.RULES
_REAL |= {
    name: partial(quantization.keeping_bytes, _REAL[name])
    for name in (*shapes.RULES, "MaxPool", "Resize", "Gather")
}
RULES: dict[str, Rule] = _REAL | quantization.RULES | quantization.qlinear_rules(_REAL)


def apply(builder: Builder, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """A node's outputs. Raises `OnHost` or `NotYetKnown` where there can be no steps."""
    builder.node = node
    results = RULES[node.operator](builder, *inputs)
    return [results] if isinstance(results, Value) else results
