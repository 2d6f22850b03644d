"""Elementwise arithmetic, activations and casts."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import helper

from convsel.frontends.onnx.rules.builder import (
    FLOAT_TYPES,
    Builder,
    NoKernel,
    Rule,
    float_type,
    type_range,
)
from convsel.graph.activations import clip, gelu, hard_sigmoid, hard_swish, mish, swish
from convsel.graph.formula import Formula, rounded_to
from convsel.graph.values import Value
from convsel.plan.symbolic import guarded

_BOOL = np.dtype(np.bool)
_AttributeGetter = Callable[[str, Any], Any]


def _call(function: str) -> Callable[[Value, _AttributeGetter], Formula]:
    return lambda x, get: (function, x)


def _celu(x: Value, alpha: float) -> Formula:
    return "where", ("less", x, 0.0), ("multiply", ("expm1", ("divide", x, alpha)), alpha), x


_UNARY: dict[str, Callable[[Value, _AttributeGetter], Formula]] = {
    **{name: _call(name.lower()) for name in ("Exp", "Log", "Tanh", "Erf", "Sin", "Cos")},
    **{name: _call(name.lower()) for name in ("Floor", "Ceil", "Sigmoid", "Softplus")},
    "Sqrt": _call("square_root"),
    "Abs": _call("fabs"),
    "Round": _call("rint"),
    "Relu": lambda x, get: ("larger", x, 0.0),
    "Neg": lambda x, get: ("multiply", x, -1.0),
    "Reciprocal": lambda x, get: ("divide", 1.0, x),
    "LeakyRelu": lambda x, get: ("leaky_relu", x, get("alpha", 0.01)),
    "Elu": lambda x, get: ("elu", x, get("alpha", 1.0)),
    "Selu": lambda x, get: (
        "multiply",
        ("elu", x, get("alpha", 1.6732632)),
        get("gamma", 1.050701),
    ),
    "Celu": lambda x, get: _celu(x, get("alpha", 1.0)),
    "HardSigmoid": lambda x, get: hard_sigmoid(x, get("alpha", 0.2), get("beta", 0.5)),
    "HardSwish": lambda x, get: hard_swish(x),
    "Softsign": lambda x, get: ("divide", x, ("add", ("fabs", x), 1.0)),
    "Mish": lambda x, get: mish(x),
    "ThresholdedRelu": lambda x, get: ("where", ("less", get("alpha", 1.0), x), x, 0.0),
    "Swish": lambda x, get: swish(x, get("alpha", 1.0)),
    "Gelu": lambda x, get: gelu(x, get("approximate", "none")),
    "com.microsoft.Gelu": lambda x, get: gelu(x),
    "com.microsoft.QuickGelu": lambda x, get: swish(x, get("alpha", 1.702)),
}
_VARIADIC = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "PRelu": "leaky_relu",
    "Sum": "add",
    "Mean": "add",
    "Max": "larger",
    "Min": "smaller",
}
_PREDICATES: dict[str, Callable[..., Formula]] = {
    "Less": lambda x, y: ("less", x, y),
    "Greater": lambda x, y: ("less", y, x),
    "LessOrEqual": lambda x, y: ("less_or_equal", x, y),
    "GreaterOrEqual": lambda x, y: ("less_or_equal", y, x),
    "Equal": lambda x, y: ("equal", x, y),
    "And": lambda x, y: ("smaller", x, y),
    "Or": lambda x, y: ("larger", x, y),
    "Xor": lambda x, y: ("unequal", x, y),
    "Not": lambda x: ("equal", x, 0.0),
    "IsNaN": lambda x: ("unequal", x, x),
}


def fused_activation(b: Builder, x: Value, name: str, parameters: list[float]) -> Value:
    """Apply an activation that is stated as ONNX Runtime's fused operators state it."""
    if name == "Clip":
        return b.map(clip(x, parameters[0], parameters[1]), x.dtype)
    named = dict(zip(("alpha", "beta"), parameters, strict=False))
    return b.map(_UNARY[name](x, named.get), x.dtype)


def _unary(name: str, b: Builder, x: Value) -> Value:
    return b.map(_UNARY[name](x, b.get), float_type(x))


def _variadic(name: str, b: Builder, *xs: Value) -> Value:
    dtype = float_type(*xs)
    _require_numpy_broadcasting(b, *xs)
    total = reduce(lambda x, y: b.map((_VARIADIC[name], x, y), dtype), xs)
    return b.map(("divide", total, float(len(xs))), dtype) if name == "Mean" else total


def _require_numpy_broadcasting(b: Builder, *xs: Value) -> None:
    if b.node.opset >= 7 or b.node.domain:
        return
    if len({guarded(x.shape) for x in xs if x.size != 1}) > 1:
        raise NoKernel("it broadcasts as operator sets before 7 did")


def _require_exact_in_float32(*values: Value) -> None:
    """The kernels compute in float32, which cannot hold every 32-bit integer."""
    for value in values:
        if value.dtype not in (*FLOAT_TYPES, np.uint8, np.int8, _BOOL):
            raise NoKernel(f"there is no kernel for arithmetic on {value.dtype}")


def _predicate(name: str, b: Builder, *xs: Value) -> Value:
    _require_exact_in_float32(*xs)
    _require_numpy_broadcasting(b, *xs)
    return b.map(_PREDICATES[name](*xs), _BOOL)


def _where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    _require_exact_in_float32(x, y)
    return b.map(("where", condition, x, y), x.dtype)


def _clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    """A bound that is left out is the type's last finite value, so infinity is clipped too."""
    _require_exact_in_float32(x)
    lowest, highest = type_range(x.dtype)
    return b.map(clip(x, low or b.get("min", lowest), high or b.get("max", highest)), x.dtype)


def _pow(b: Builder, x: Value, y: Value) -> Value:
    _require_numpy_broadcasting(b, x, y)
    if y.data is not None and y.size == 1 and np.asarray(y.data).item() == 2:
        return b.map(("multiply", x, x), float_type(x), y.shape)
    return b.map(("power", x, y), float_type(x))


def _cast(b: Builder, x: Value, like: Value | None = None) -> Value:
    dtype = like.dtype if like else helper.tensor_dtype_to_np_dtype(b.get("to"))
    if dtype == x.dtype:
        return x
    if dtype == _BOOL:
        return b.map(("unequal", x, 0.0), dtype)
    if dtype in FLOAT_TYPES:
        return b.map(rounded_to(x, dtype), dtype)
    if dtype not in (np.uint8, np.int8):
        raise NoKernel(f"there is no kernel for a cast to {dtype}")
    _require_exact_in_float32(x)
    return b.map(("wrap", x, float(np.iinfo(dtype).min)), dtype)


def _batch_norm(b: Builder, x: Value, *statistics: Value) -> Value:
    is_training = b.get("training_mode") or any(b.node.outputs[1:])
    if is_training or not b.get("spatial", 1):
        raise NoKernel("it is in training mode, or has statistics for each pixel")
    float_type(x)
    return b.batch_norm(x, statistics, b.get("epsilon", 1e-5))


RULES: dict[str, Rule] = {
    **{name: partial(_unary, name) for name in _UNARY},
    **{name: partial(_variadic, name) for name in _VARIADIC},
    **{name: partial(_predicate, name) for name in _PREDICATES},
    "Where": _where,
    "Clip": _clip,
    "Pow": _pow,
    "Cast": _cast,
    "CastLike": _cast,
    "BatchNormalization": _batch_norm,
}
