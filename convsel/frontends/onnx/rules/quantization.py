"""Quantizing and dequantizing.

A QLinear operator is written as its floating-point form between the two.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Rule,
    float_type,
    normalize_axis,
)
from convsel.graph.builder import FLOAT
from convsel.graph.values import Quantized, Value

_BYTE_TYPES = {2: np.dtype(np.uint8), 3: np.dtype(np.int8)}


def _broadcastable(b: Builder, x: Value, axis: int, *parameters: Value) -> list[Value]:
    """Reshape scales and zero points so that they broadcast against x."""
    if b.get("block_size"):
        raise NoKernel("there is no kernel for scales by block")
    return [
        b.reshape(each, ()) if each.size == 1 else b.by_axis(each, x, normalize_axis(axis, x.rank))
        for each in parameters
    ]


def dequantize(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1
) -> Value:
    """Return the floating-point values. The builder remembers their 8-bit form."""
    if x.dtype not in (np.uint8, np.int8, np.int32) or b.get("output_dtype", 0) not in (0, 1):
        raise NoKernel(f"there is no kernel for {x.dtype}, or for this output type")
    dtype = FLOAT if b.get("output_dtype") else float_type(scale)
    scale, zero = _broadcastable(b, x, axis, scale, zero or Value.constant(np.zeros((), x.dtype)))
    if scale.data is None or zero.data is None:
        return b.map(("multiply", ("subtract", x, zero), scale), dtype)
    form = Quantized(x, np.asarray(scale.data, dtype), np.asarray(zero.data))
    if x.data is not None:
        return Value(x.shape, dtype, form)
    y = b.map(("multiply", ("subtract", x, zero), scale), dtype)
    if scale.size == zero.size == 1 and x.dtype != np.int32:
        b.quantized[y] = form
    return y


def quantize(
    b: Builder, x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1
) -> Value:
    """Return the 8-bit values. If x was just dequantized in the same way, nothing is computed."""
    dtype = zero.dtype if zero else _BYTE_TYPES.get(b.get("output_dtype") or 2)
    if dtype is None or dtype not in _BYTE_TYPES.values():
        raise NoKernel("there is no kernel for this output type")
    float_type(x)
    scale, zero = _broadcastable(b, x, axis, scale, zero or Value.constant(np.zeros((), dtype)))
    form = b.quantized.get(x)
    if (
        form
        and scale.size == zero.size == 1
        and _quantization_of(form) == _quantization(dtype, scale, zero)
    ):
        return form.stored
    return b.map(("quantize", x, scale, zero, float(np.iinfo(dtype).min)), dtype)


def _quantization_of(form: Quantized) -> tuple[object, ...]:
    return form.stored.dtype, form.scale.item(), form.zero.item()


def _quantization(dtype: object, *parameters: Value) -> tuple[object, ...]:
    return dtype, *(np.asarray(each.data).item() for each in parameters)


def apply_to_quantized(rule: Rule, b: Builder, *inputs: Value | None) -> Value | Sequence[Value]:
    """Apply a rule that only picks among values to their 8-bit form, if they share one."""
    data = inputs if b.node.operator.endswith("Concat") else inputs[:1]
    forms = [b.quantized[each] for each in data if each in b.quantized]
    picks = b.get("mode", "nearest") in ("nearest", "DCR", "CRD")
    if (
        not picks
        or len(forms) < len(data)
        or len(set(map(_quantization_of, forms))) > 1
        or forms[0].scale <= 0
    ):
        return rule(b, *inputs)
    results = rule(b, *(form.stored for form in forms), *inputs[len(forms) :])
    scale, zero = Value.constant(forms[0].scale), Value.constant(forms[0].zero)
    listed = [results] if isinstance(results, Value) else results
    return [dequantize(b, each, scale, zero) for each in listed]


def _qlinear(rule: Rule, b: Builder, *inputs: Value) -> Value:
    """Apply a float rule to dequantized operands, and quantize its result.

    Each operand comes with its scale and zero point, and those of the result come last.
    """
    if b.get("channels_last"):
        raise NoKernel("there is no kernel for channels_last")
    count = (len(inputs) - 1) // 3
    if max(inputs[1].size, inputs[3 * count].size) > 1 or any(
        s.rank > 1 for s in inputs[1::3][:count]
    ):
        raise NoKernel("there is no kernel for scales by row or by image")
    y = rule(b, *(dequantize(b, *inputs[3 * i : 3 * i + 3], axis=-1) for i in range(count)))
    scale, zero, *_ = (*inputs[3 * count :], None)
    assert scale
    zero = zero or Value.constant(np.zeros((), inputs[0].dtype))
    return quantize(b, y if isinstance(y, Value) else y[0], scale, zero)


def _concat(rule: Rule, b: Builder, scale: Value, zero: Value, *inputs: Value) -> Value:
    return _qlinear(rule, b, *inputs, scale, zero)


def _where(rule: Rule, b: Builder, condition: Value, *inputs: Value) -> Value:
    return _qlinear(lambda b, *xs: rule(b, condition, *xs), b, *inputs)


def qlinear_rules(float_rules: dict[str, Rule]) -> dict[str, Rule]:
    """Return rules for the operators that ONNX Runtime's quantizer writes."""
    names = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
    return {
        **{f"com.microsoft.QLinear{name}": partial(_qlinear, float_rules[name]) for name in names},
        "com.microsoft.QLinearConcat": partial(_concat, float_rules["Concat"]),
        "com.microsoft.QLinearWhere": partial(_where, float_rules["Where"]),
        "QLinearMatMul": partial(_qlinear, float_rules["MatMul"]),
    }


RULES: dict[str, Rule] = {
    f"{domain}{name}": rule
    for domain in ("", "com.microsoft.")
    for name, rule in (
        ("QuantizeLinear", lambda b, *xs: quantize(b, *xs, axis=b.get("axis", 1))),
        ("DequantizeLinear", lambda b, *xs: dequantize(b, *xs, axis=b.get("axis", 1))),
    )
}
