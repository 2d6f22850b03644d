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
_ELEMENTS_PER_FLIP = 1000


class Expected(NamedTuple):
    """An output, with the largest error and the mean error that a result may have."""

    values: Array
    tolerance: float
    mean_tolerance: float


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
    that size, and the tolerances grow with what those do to each output.
    """
    error, rng = _relative_error(network), np.random.default_rng(1)
    disturbed = {
        name: x if _is_whole(x) else np.asarray(x * rng.normal(1, error, x.shape), x.dtype)
        for name, x in inputs.items()
    }
    pairs = zip(reference(inputs), reference(disturbed), strict=True)
    outputs = [_expected(y, moved, error) for y, moved in pairs]
    for name, (y, *tolerances) in zip(network.outputs, outputs, strict=True):
        if (tolerances >= min(_WEAK_CHECK * error, 0.5) * _magnitudes(y)).all():
            warnings.warn(
                f"the output {name!r} is too small or too unsteady on the sample for `run --check`"
                " to prove much; a typical input, given with --sample, may do better",
                stacklevel=1,
            )
    return Sample([inputs[name] for name in network.inputs], outputs)


def _expected(y: Array, moved: Array, error: float) -> Expected:
    """Rounding may move a few integers by one, and floats are no more exact than their type."""
    if _is_whole(y):
        least = 1.0, 1 / min(y.size, _ELEMENTS_PER_FLIP)
    else:
        least = _LEAST_TOLERANCE, _LEAST_TOLERANCE
        error = max(error, float(np.spacing(np.ones((), y.dtype))))
    with np.errstate(invalid="ignore"):
        movement = _magnitudes(y.astype(float) - moved.astype(float))
    tolerances = np.maximum(_MARGIN * np.maximum(error * _magnitudes(y), movement), least)
    return Expected(y, *tolerances.tolist())


def _relative_error(network: Network) -> float:
    """The loosest tolerance among the network's convolutions."""
    problems = [section.job.problem for section in network.sections if section.job]
    errors = [_QUANTIZED_ERROR if p.data_type.is_quantized else p.tolerance for p in problems]
    return max([_FLOAT_ERROR, *errors])


def _is_whole(tensor: Array | Value) -> bool:
    return tensor.dtype.kind in "biu"


def _magnitudes(values: Array) -> Array:
    """The largest magnitude and the mean one. What is not finite counts as zero."""
    sizes = np.nan_to_num(np.abs(values.astype(float)), posinf=0)
    return np.array([sizes.max(), sizes.mean()])
