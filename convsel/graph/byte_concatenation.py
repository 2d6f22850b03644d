"""Concatenating bytes where a quantized model concatenates their dequantized values."""

from typing import NamedTuple

import numpy as np

from convsel.graph.builder import GraphBuilder
from convsel.graph.formula import substituted
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.operators.copy import Copy
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.values import Value
from convsel.plan.symbolic import is_traced

_LEAST_SCALE, _LARGEST_SCALE = 2.0**-100, 2.0**100
"""Between these, quantizing undoes dequantizing exactly."""


class _Part(NamedTuple):
    """A value that is `(stored - zero) * scale`."""

    value: Value
    stored: Value
    scale: float
    zero: float


def concatenate_bytes(graph: Graph) -> None:
    """Restate a graph's concatenations of dequantized values, before its formulas are joined.

    If the result is only quantized again, each part is quantized on its own, which the convolution
    that makes it can do. That would be repeated for a part of several concatenations, so there the
    joined bytes are dequantized instead, each channel by its own scale.
    """
    dequantized = {each.output: part for each in graph.operators if (part := _as_part(each))}
    consumers, replaced = graph.consumers(), dict[Operator, list[Operator]]()
    for copy in (each for each in graph.operators if isinstance(each, Copy)):
        parts = [dequantized[r.src] for r in copy.regions if r.reads_all and r.src in dequantized]
        if len(parts) < max(len(copy.regions), 2) or (axis := copy.axis) is None:
            continue
        (reader, *others), builder = consumers[copy.output], GraphBuilder()
        copies = {r for part in parts for r in consumers[part.value] if isinstance(r, Copy)}
        if (
            isinstance(reader, Elementwise)
            and _quantizes(reader)
            and not others
            and len(copies) == 1
        ):
            builder.concatenate([_requantized(builder, each, reader) for each in parts], axis)
            last = builder.operators[-1]
            last.output, last.nodes = reader.output, copy.nodes + reader.nodes
            replaced[reader] = builder.operators
        elif _dequantize_whole(builder, parts, axis):
            builder.operators[0].nodes, builder.operators[-1].output = copy.nodes, copy.output
            replaced[copy] = builder.operators
    graph.operators = [new for old in graph.operators for new in replaced.get(old, [old])]
    graph.prune()


def _as_part(operator: Operator) -> _Part | None:
    match operator:
        case Elementwise(
            formula=("multiply", ("subtract", Value() as x, float(zero)), float(scale)), output=y
        ) if x.dtype.itemsize == 1 and x.shape == y.shape and _LEAST_SCALE < scale < _LARGEST_SCALE:
            return _Part(y, x, scale, zero)
    return None


def _quantizes(operator: Elementwise) -> bool:
    match operator.formula:
        case ("quantize", Value() as x, float(), float(), float()):
            return x.shape == operator.output.shape
    return False


def _requantized(builder: GraphBuilder, part: _Part, quantize: Elementwise) -> Value:
    formula, dtype = quantize.formula, quantize.output.dtype
    assert isinstance(formula, tuple)
    if (part.stored.dtype, part.scale, part.zero) == (dtype, *formula[2:4]):
        return part.stored
    return builder.map(substituted(formula, formula[1], part.value), dtype)


def _dequantize_whole(builder: GraphBuilder, parts: list[_Part], axis: int) -> bool:
    values, stored, *numbers = zip(*parts, strict=True)
    lengths = [each.shape[axis] for each in values]
    if len({each.dtype for each in stored}) > 1 or is_traced(lengths):
        return False
    joined = builder.concatenate(stored, axis)
    scale, zero = (
        builder.by_axis(Value.constant(np.array(each, np.float32).repeat(lengths)), joined, axis)
        for each in numbers
    )
    builder.map(("multiply", ("subtract", joined, zero), scale), values[0].dtype)
    return True
