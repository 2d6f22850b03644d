"""Elementwise arithmetic, activations and casts."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from convsel.frontends.onnx.rules.builder import FLOAT, Builder, OnHost, Rule, floats
from convsel.graph.activations import clip, gelu, hard_sigmoid, swish
from convsel.graph.formula import Formula
from convsel.graph.values import Value

_BOOL = np.dtype(np.bool)
_CAST_TYPES: dict[int, np.dtype[Any]] = {
    1: FLOAT,
    2: np.dtype("u1"),
    3: np.dtype("i1"),
    9: _BOOL,
    10: np.dtype("f2"),
}


_Getter = Callable[[str, Any], Any]
_FUNCTIONS = {
    **{name: name.lower() for name in ("Exp", "Log", "Sqrt", "Tanh", "Erf", "Sin", "Cos")},
    **{name: name.lower() for name in ("Floor", "Ceil", "Sigmoid", "Softplus")},
    "Abs": "fabs",
    "Round": "rint",
}
_OF_ONE: dict[str, Callable[[Value, _Getter], Formula]] = {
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
    "Celu": lambda x, get: (
        "multiply",
        ("elu", ("divide", x, get("alpha", 1.0)), 1.0),
        get("alpha", 1.0),
    ),
    "HardSigmoid": lambda x, get: hard_sigmoid(x, get("alpha", 0.2), get("beta", 0.5)),
    "HardSwish": lambda x, get: ("multiply", x, hard_sigmoid(x)),
    "Softsign": lambda x, get: ("divide", x, ("add", ("fabs", x), 1.0)),
    "Mish": lambda x, get: ("multiply", x, ("tanh", ("softplus", x))),
    "ThresholdedRelu": lambda x, get: ("where", ("less", get("alpha", 1.0), x), x, 0.0),
    "Swish": lambda x, get: swish(x, get("alpha", 1.0)),
    "Gelu": lambda x, get: gelu(x, get("approximate", "none")),
    "com.microsoft.Gelu": lambda x, get: gelu(x),
    "com.microsoft.QuickGelu": lambda x, get: swish(x, get("alpha", 1.702)),
}
_OF_MANY = {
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
_TESTS: dict[str, Callable[..., Formula]] = {
    "Less": lambda a, b: ("less", a, b),
    "Greater": lambda a, b: ("less", b, a),
    "LessOrEqual": lambda a, b: ("less_or_equal", a, b),
    "GreaterOrEqual": lambda a, b: ("less_or_equal", b, a),
    "Equal": lambda a, b: ("equal", a, b),
    "And": lambda a, b: ("smaller", a, b),
    "Or": lambda a, b: ("larger", a, b),
    "Xor": lambda a, b: ("unequal", a, b),
    "Not": lambda a: ("equal", a, 0.0),
    "IsNaN": lambda a: ("unequal", a, a),
}


def activation(b: Builder, x: Value, name: str, parameters: list[float]) -> Value:
    """As ONNX Runtime's fused operators state one."""
    if name == "Clip":
        return b.map(clip(x, parameters[0], parameters[1]), x.dtype)
    named = dict(zip(("alpha", "beta"), parameters, strict=False))
    formula = (_FUNCTIONS[name], x) if name in _FUNCTIONS else _OF_ONE[name](x, named.get)
    return b.map(formula, x.dtype)


def _function(name: str, b: Builder, x: Value) -> Value:
    return b.map(
        (_FUNCTIONS[name], x) if name in _FUNCTIONS else _OF_ONE[name](x, b.get), floats(x)
    )


def _fold(name: str, b: Builder, *xs: Value) -> Value:
    dtype = floats(*xs)
    if b.node.opset < 7 and b.node.operator == name and len({x.shape for x in xs}) > 1:
        raise OnHost("it broadcasts as operator sets before 7 did")
    total = reduce(lambda x, y: b.map((_OF_MANY[name], x, y), dtype), xs)
    return b.map(("divide", total, float(len(xs))), dtype) if name == "Mean" else total


def _exact(*values: Value) -> None:
    for value in values:
        if value.dtype.itemsize > 1 and value.dtype not in (np.float32, np.float16):
            raise OnHost(f"there is no kernel for arithmetic on {value.dtype}")


def _test(name: str, b: Builder, *xs: Value) -> Value:
    _exact(*xs)
    return b.map(_TESTS[name](*xs), _BOOL)


def _where(b: Builder, truth: Value, x: Value, y: Value) -> Value:
    _exact(x, y)
    return b.map(("where", truth, x, y), x.dtype)


def _clip(b: Builder, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    _exact(x)
    bounds = low or b.get("min", -math.inf), high or b.get("max", math.inf)
    return b.map(clip(x, *bounds), x.dtype)


def _pow(b: Builder, x: Value, y: Value) -> Value:
    if y.data is not None and y.size == 1 and np.asarray(y.data).item() == 2:
        return b.map(("multiply", x, x), floats(x), y.shape)
    return b.map(("pow", x, y), floats(x))


def _cast(b: Builder, x: Value, like: Value | None = None) -> Value:
    dtype = like.dtype if like else _CAST_TYPES.get(b.get("to"))
    if dtype is None or dtype not in _CAST_TYPES.values():
        raise OnHost("there is no kernel for a cast to this type")
    if dtype == x.dtype:
        return x
    if dtype == _BOOL:
        return b.map(("unequal", x, 0.0), dtype)
    if dtype.kind == "f":
        return b.map(x, dtype)
    _exact(x)
    return b.map(("wrap", x, float(np.iinfo(dtype).min)), dtype)


def _batch_norm(b: Builder, x: Value, *statistics: Value) -> Value:
    if b.get("training_mode") or any(b.node.outputs[1:]) or not b.get("spatial", 1):
        raise OnHost("it is in training mode")
    floats(x)
    return b.batch_norm(x, statistics, b.get("epsilon", 1e-5))


RULES: dict[str, Rule] = {
    **{name: partial(_function, name) for name in (*_FUNCTIONS, *_OF_ONE)},
    **{name: partial(_fold, name) for name in _OF_MANY},
    **{name: partial(_test, name) for name in _TESTS},
    "Where": _where,
    "Clip": _clip,
    "Pow": _pow,
    "Cast": _cast,
    "CastLike": _cast,
    "BatchNormalization": _batch_norm,
}
