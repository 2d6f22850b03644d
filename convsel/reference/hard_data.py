"""Data on which convolutions go wrong, made again from a kind and a seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import offsets_of, weight_offsets

KINDS = ("random", "integers", "impulses", "offset", "constant", "outliers", "non-finite", "scales")

Array = NDArray[Any]


def hard_data(p: ConvProblem, kind: str, seed: int) -> tuple[Array, ...]:
    """An input, weights, biases and any residual, all within what the accuracy contract covers."""
    if kind not in KINDS:
        raise ArgumentError(f"the data is {kind!r}; choose from {', '.join(KINDS)}")
    rng = np.random.default_rng(seed)
    x, w, b = (rng.uniform(-1, 1, s) for s in (p.src_shape, p.weights_shape, p.bias_shape))
    few = rng.integers(0, max(x.size, 1), 3 * bool(x.size))
    large = 100.0 if p.data_type is DataType.F16 else 1e4
    residual_scale: Array | float = 1.0
    match kind:
        case "scales":
            x, w, b, residual_scale = _scaled_apart(p, rng, x, w, b)
        case "integers":
            x, w, b = (np.rint(3 * each) for each in (x, w, b))
        case "impulses":
            x[...] = 0
            x.flat[[0, -1, *few] if x.size else []] = 1
        case "offset":
            x += large**0.5
        case "constant":
            x[...], w[...] = rng.uniform(0.5, 1, 2)
        case "outliers":
            x.flat[few] *= large
        case "non-finite" if not p.data_type.is_quantized:
            x.flat[few] = rng.choice([np.nan, np.inf, -np.inf], len(few))
            b[:1] = rng.choice([*b[:1], *b[:1], np.nan, np.inf])
        case "non-finite":  # the nearest that 8 bits have: only the ends of their range
            x, w = 2 * np.sign(x), 2 * np.sign(w)
    if not p.data_type.is_quantized:
        dtype = p.data_type.dtype
        residuals = (
            [np.rint(rng.uniform(-3, 3, p.dst_shape)) * residual_scale] if p.residual else []
        )
        return tuple(each.astype(dtype) for each in (x, w, b, *residuals))
    gain = 1 if kind == "integers" else 128
    return (
        _stored(gain * x, p.data_type, offsets_of(p.src_quantization)),
        _stored(gain * w, p.weights_type, weight_offsets(p)),
        (b * gain**2).astype(np.int32),
    )


def _scaled_apart(
    p: ConvProblem, rng: np.random.Generator, x: Array, w: Array, b: Array
) -> tuple[Array, Array, Array, Array | float]:
    """Give neighbouring images and groups very different scales. Also returns the residual's.

    The biases take their group's smallest scale, so that they hide no error in a quiet image.
    """
    exponents = (-20, 0, 20)
    if p.data_type.is_quantized or p.data_type is DataType.F16:
        exponents = (-6, -3, 0) if p.data_type.is_quantized else (-10, -3, 4)
    # A weight gradient sums over the batch, so there only the groups differ.
    turns = np.add.outer(np.arange(p.batch) * (p.gradient is not Gradient.WEIGHT), range(p.groups))
    inputs = 2.0 ** rng.permutation(exponents)[turns % 3]
    weights = 2.0 ** (rng.choice(exponents, p.groups) // 4)

    def activation_factors(scales: Array, shape: tuple[int, ...]) -> Array:
        channels = shape[-1 if p.channels_last else 1]
        factors = np.repeat(scales, channels // p.groups, axis=1)
        factors = factors.reshape(*factors.shape, *[1] * (len(shape) - 2))
        return np.moveaxis(factors, 1, -1) if p.channels_last else factors

    x = x * activation_factors(inputs, x.shape)
    if p.gradient is Gradient.WEIGHT:
        return x, w * activation_factors(weights[None], w.shape), b, 1.0
    w = w * np.repeat(weights, len(w) // p.groups).reshape(-1, *[1] * (w.ndim - 1))
    b = b * np.repeat(inputs.min(axis=0, initial=1) * weights, len(b) // p.groups)
    return x, w, b, activation_factors(inputs * weights, p.dst_shape)


def _stored(steps: Array, data_type: DataType, offsets: Array) -> Array:
    limits = np.iinfo(data_type.dtype)
    values = np.rint(steps) + offsets
    return np.asarray(np.clip(values, limits.min, limits.max).astype(data_type.dtype))
