"""The functions that give the same values for either memory format, and keep their input's."""

import operator
from typing import Any

import torch
from torch.nn import functional

_ARITHMETIC = ["add", "sub", "mul", "div", "neg", "relu", "sigmoid", "tanh", "clamp", "abs"]
_OPERATORS = ["add", "sub", "mul", "truediv"]
_LAYERS = [
    *("relu", "relu6", "leaky_relu", "hardtanh", "hardswish", "hardsigmoid", "silu", "gelu"),
    *("elu", "mish", "prelu", "softplus", "sigmoid", "tanh", "batch_norm", "interpolate"),
    *(f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (2, 3)),
]
_METHODS = [
    *(name + end for name in _ARITHMETIC for end in ("", "_")),
    *(f"__{start}{name}__" for name in _OPERATORS for start in ("", "r", "i")),
]
_FUNCTIONS = {
    *(getattr(torch, name) for name in (*_ARITHMETIC, "cat", "concat", "relu_")),
    *(getattr(functional, name) for name in _LAYERS),
    *(getattr(operator, start + name) for name in _OPERATORS for start in ("", "i")),
    *(getattr(torch.Tensor, name) for name in _METHODS),
}
_DROPOUTS = {functional.dropout, functional.dropout2d, functional.dropout3d}


def is_layout_agnostic(function: Any, args: Any, kwargs: Any) -> bool:
    """Return whether a call is one of those. Its result is then new, or is its first argument.

    Dropout at work is not, as it draws its random numbers in the order of the memory.
    """
    is_listed = function in _FUNCTIONS and kwargs.get("out") is None
    return is_listed or is_idle_dropout(function, args, kwargs)


def is_idle_dropout(function: Any, args: Any, kwargs: Any) -> bool:
    """Return whether a call is a dropout that returns its input."""
    if function not in _DROPOUTS:
        return False
    given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
    return given.get("p") == 0 or not given.get("training", True)
