"""The functions that cannot tell a channels-last image from a plain one, and keep its format."""

import operator
from typing import Any

import torch
from torch.nn import functional

FEWEST_FILTERS = 16
"""For which an image is made channels-last. With fewer, a plain one fills the vectors better."""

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
_BLIND = {
    *(getattr(torch, name) for name in (*_ARITHMETIC, "cat", "concat", "relu_")),
    *(getattr(functional, name) for name in _LAYERS),
    *(getattr(operator, start + name) for name in _OPERATORS for start in ("", "i")),
    *(getattr(torch.Tensor, name) for name in _METHODS),
}
_DROPOUTS = {functional.dropout, functional.dropout2d, functional.dropout3d}


def is_blind(function: Any, args: Any, kwargs: Any) -> bool:
    """Its result is new, or is its first argument. Dropout draws in the order of the memory."""
    if function in _DROPOUTS:
        return not (args[2] if len(args) > 2 else kwargs.get("training", True))
    return function in _BLIND and kwargs.get("out") is None
