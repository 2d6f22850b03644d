"""The inputs that `run --check` computes, and the outputs that it holds the results to."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from convsel.graph.assemble import Network
from convsel.graph.values import Array, Value

_FLOAT_ERROR, _QUANTIZED_ERROR = 2e-5, 1e-2
"""The relative error of a step of a network at the least, and of one that rounds to 8 bits."""
_MARGIN = 5
"""How many times the expected error is allowed. A faulty kernel is off by far more."""
_WEAK_CHECK = 500
"""A tolerance of this many times the expected error would let real faults through."""
_LEAST_TOLERANCE = 1e-6
"""ONNX Runtime approximates Sigmoid and Tanh to about a tenth of this, however small the result."""
_ELEMENTS_PER_OUTLIER = 1000
"""Rounding may flip a comparison, so one integer output in this many may differ."""


class Expected(NamedTuple):
    """An output. All but `outliers` of a result's elements must be within `tolerance` of it."""

    values: Array
    tolerance: float
    outliers: int = 0


class Sample(NamedTuple):
    """Inputs and their outputs, in the network's order."""

    inputs: Sequence[Array]
    outputs: Sequence[Expected]


def random_inputs(inputs: Mapping[str, Value]) -> dict[str, Array]:
    """Return seeded data. Bytes take their whole range, and other integers are 0 or 1."""
    rng = np.random.default_rng(0)

    def values(like: Value) -> Array:
        if like.dtype in (np.uint8, np.int8):
            return rng.integers(0, 256, like.shape)
        return rng.integers(0, 2, like.shape) if _is_whole(like) else rng.normal(size=like.shape)

    return {name: np.asarray(values(each)).astype(each.dtype) for name, each in inputs.items()}


def network_sample(
    network: Network,
    inputs: Mapping[str, Array],
    reference: Callable[[Mapping[str, Array]], Sequence[Array]],
) -> Sample:
    """Compute the right outputs with `reference`, and find how far a result may be from them.

    A network may amplify rounding errors, so the reference also runs on inputs that have errors of
    that size, and the tolerance grows with what those do to each output.
    """
    error, rng = _relative_error(network), np.random.default_rng(1)
    disturbed = {
        name: x if _is_whole(x) else np.asarray(x * rng.normal(1, error, x.shape), x.dtype)
        for name, x in inputs.items()
    }
    outputs = []
    for name, y, moved in zip(
        network.outputs, reference(inputs), reference(disturbed), strict=True
    ):
        exact = y.astype(float)
        with np.errstate(invalid="ignore"):
            largest, movement = _largest(exact), _largest(exact - moved.astype(float))
        if _is_whole(y):
            steps = 0 if y.dtype == bool else max(1, _MARGIN * error * largest)
            outputs.append(Expected(y, steps, -(-y.size // _ELEMENTS_PER_OUTLIER) * (y.size > 1)))
        else:
            spacing = float(np.spacing(np.ones((), y.dtype)))
            tolerance = _MARGIN * max(max(error, spacing) * largest, movement)
            outputs.append(Expected(y, max(tolerance, _LEAST_TOLERANCE)))
        if outputs[-1].tolerance >= min(_WEAK_CHECK * error, 0.5) * largest:
            warnings.warn(
                f"the output {name!r} is too small or too unsteady on the sample for `run --check`"
                " to prove much; give a typical input with --sample",
                stacklevel=1,
            )
    return Sample([inputs[name] for name in network.inputs], outputs)


def _relative_error(network: Network) -> float:
    """The loosest tolerance among the network's convolutions."""
    problems = [section.job.problem for section in network.sections if section.job]
    errors = [_QUANTIZED_ERROR if p.data_type.is_quantized else p.tolerance for p in problems]
    return max([_FLOAT_ERROR, *errors])


def _is_whole(tensor: Array | Value) -> bool:
    return tensor.dtype.kind in "biu"


def _largest(values: Array) -> float:
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))
