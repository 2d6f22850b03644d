"""Sums, means and extremes, softmax, and the normalizations."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convsel.frontends.onnx.rules.builder import (
    Builder,
    Rule,
    float_type,
    normalize_axis,
    require_elements,
)
from convsel.graph.builder import FLOAT
from convsel.graph.formula import Formula
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.reduction import Reduce, ReduceFunction, ReduceTerm
from convsel.graph.values import Value


def reduce_axes(
    b: Builder,
    x: Value,
    axes: Iterable[int],
    function: ReduceFunction = "SUM",
    term: ReduceTerm = "PLAIN",
    centre: Value | None = None,
    mean: bool = False,
    dtype: np.dtype[Any] | None = None,
) -> Value:
    """Reduce along some axes, which are kept with size 1. `Reduce` explains the arguments."""
    reduced_axes = tuple({normalize_axis(axis, x.rank): None for axis in axes})
    output = Value(
        tuple(1 if i in reduced_axes else n for i, n in enumerate(x.shape)), dtype or float_type(x)
    )
    float_type(x)
    require_elements(x)
    if term == "SQUARED" and centre is None:
        zero = Value.constant(np.zeros((1,) * x.rank, FLOAT))
        centre = b.add(Elementwise(formula=zero, output=Value(output.shape, FLOAT)))
    divisor = x.size // output.size if mean else 1
    if mean and term == "PLAIN" and (form := b.quantized.get(x)):
        stored = Value(output.shape, FLOAT)
        b.add(Reduce(src=form.stored, axes=reduced_axes, divisor=divisor, output=stored))
        offset, scale = float(form.zero.item()), float(form.scale.item())
        return b.map(("multiply", ("subtract", stored, offset), scale), output.dtype)
    return b.add(
        Reduce(
            src=x,
            axes=reduced_axes,
            function=function,
            term=term,
            centre=centre,
            divisor=divisor,
            output=output,
        )
    )


def _l2_norm(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    return b.map(("square_root", reduce_axes(b, x, axes, term="SQUARED", dtype=FLOAT)), x.dtype)


def _l1_norm(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    return reduce_axes(b, b.map(("fabs", x), float_type(x)), axes)


_REDUCTIONS: dict[str, Any] = {
    "Sum": reduce_axes,
    "Mean": partial(reduce_axes, mean=True),
    "Max": partial(reduce_axes, function="MAXIMUM"),
    "Min": partial(reduce_axes, function="MINIMUM"),
    "SumSquare": partial(reduce_axes, term="SQUARED"),
    "L1": _l1_norm,
    "L2": _l2_norm,
}


def _reduce(name: str, b: Builder, x: Value, axes: Value | None = None) -> Value:
    given = b.parameter("axes", axes) or range(0 if b.get("noop_with_empty_axes") else x.rank)
    y, reduced_axes = (
        _REDUCTIONS[name](b, x, given),
        {normalize_axis(axis, x.rank) for axis in given},
    )
    kept = [n for axis, n in enumerate(y.shape) if b.get("keepdims", 1) or axis not in reduced_axes]
    return b.reshape(y, kept)


def _softmax(logarithm: bool, b: Builder, x: Value) -> Value:
    """QLinearSoftmax names its operator set in an attribute, and defaults to the last axis."""
    flattens = b.get("opset", b.node.opset) < 13
    axis = normalize_axis(b.get("axis", 1 if flattens and not b.node.domain else -1), x.rank)
    axes = range(axis, x.rank if flattens else axis + 1)
    maximum = reduce_axes(b, x, axes, "MAXIMUM", dtype=FLOAT)
    total, shifted = (
        reduce_axes(b, x, axes, "SUM", "EXPONENTIAL", maximum, dtype=FLOAT),
        ("subtract", x, maximum),
    )
    if logarithm:
        return b.map(("subtract", shifted, b.map(("log", total), FLOAT)), x.dtype)
    return b.map(("divide", ("exp", shifted), total), x.dtype)


def _standardize(b: Builder, x: Value, axes: Sequence[int]) -> tuple[Formula, Value, Value]:
    """Return x with mean 0 and variance 1, its mean, and its inverse standardized deviation."""
    mean = reduce_axes(b, x, axes, mean=True, dtype=FLOAT)
    variance = reduce_axes(b, x, axes, "SUM", "SQUARED", mean, True, FLOAT)
    factor = b.map(("rsqrt", ("add", variance, b.get("epsilon", 1e-5))), FLOAT)
    return ("multiply", ("subtract", x, mean), factor), mean, factor


def _layer_norm(b: Builder, x: Value, scale: Value, bias: Value | None = None) -> list[Value]:
    standardized, *statistics = _standardize(
        b, x, range(normalize_axis(b.get("axis", -1), x.rank), x.rank)
    )
    scaled = "multiply", standardized, scale
    return [b.map(("add", scaled, bias) if bias else scaled, x.dtype), *statistics]


def _instance_norm(b: Builder, x: Value, scale: Value, bias: Value) -> Value:
    scaled = "multiply", _standardize(b, x, range(2, x.rank))[0], b.by_axis(scale, x)
    return b.map(("add", scaled, b.by_axis(bias, x)), x.dtype)


def _group_norm(b: Builder, x: Value, scale: Value, bias: Value) -> Value:
    """Scales are by group before operator set 21, and by channel from then on."""
    groups = b.get("num_groups")
    grouped = b.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    scale, bias = (
        b.reshape(v, (groups, v.size // groups, *[1] * (x.rank - 2))) for v in (scale, bias)
    )
    scaled = "multiply", _standardize(b, grouped, range(2, grouped.rank))[0], scale
    return b.reshape(b.map(("add", scaled, bias), x.dtype), x.shape)


def _rms_norm(b: Builder, x: Value, scale: Value) -> Value:
    axes = range(normalize_axis(b.get("axis", -1), x.rank), x.rank)
    square = reduce_axes(b, x, axes, term="SQUARED", mean=True, dtype=FLOAT)
    factor = b.map(("rsqrt", ("add", square, b.get("epsilon", 1e-5))), FLOAT)
    return b.map(("multiply", ("multiply", x, factor), scale), float_type(scale))


def _lp_norm(b: Builder, x: Value) -> Value:
    norm = {1: _l1_norm, 2: _l2_norm}[b.get("p", 2)](b, x, [b.get("axis", -1)])
    return b.map(("where", ("equal", norm, 0.0), 0.0, ("divide", x, norm)), x.dtype)


RULES: dict[str, Rule] = {
    **{f"Reduce{name}": partial(_reduce, name) for name in _REDUCTIONS},
    "GlobalAveragePool": lambda b, x: reduce_axes(b, x, range(2, x.rank), mean=True),
    "GlobalMaxPool": lambda b, x: reduce_axes(b, x, range(2, x.rank), "MAXIMUM"),
    "Softmax": partial(_softmax, False),
    "LogSoftmax": partial(_softmax, True),
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
    "RMSNormalization": _rms_norm,
    "LpNormalization": _lp_norm,
}
