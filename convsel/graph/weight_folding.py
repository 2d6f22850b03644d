"""Whether a scale and a bias can be folded into a convolution without changing its result."""

from typing import Any

import numpy as np

from convsel.graph.operators.convolution import Convolution
from convsel.graph.values import Array

_MEAN_ERROR_IN_EPSILONS = 4
"""Trained float16 filters have a few weights that scaling makes subnormal, which does no harm.

Folding is refused once those raise a filter's mean relative error above this many epsilons.
"""


def can_fold(conv: Convolution, scales: Array | None, bias: Array) -> bool:
    """Whether the weights times `scales`, and `bias`, fit the types that they are stored in."""
    if not (np.abs(bias) <= float(float_limits(conv.problem.bias_type.dtype).max)).all():
        return False
    if scales is None:
        return True
    if conv.weights.data is None or not _are_normal_floats(scales):
        return False
    dtype, filters = conv.problem.weights_type.dtype, conv.weights_by_filter()
    limits = float_limits(dtype)
    tiny, epsilon, largest = float(limits.smallest_normal), float(limits.eps), float(limits.max)
    magnitudes = np.abs(filters.astype(np.float32, copy=False))
    with np.errstate(all="ignore"):
        scaled = magnitudes * np.abs(scales).astype(np.float32)[:, None]
    if not scaled.max() <= largest:
        return False
    underflows = (scaled < tiny) & (magnitudes >= tiny)
    for row in np.flatnonzero(underflows.any(axis=1) & (scales != 0)):
        exact = magnitudes[row, underflows[row]].astype(float) * abs(scales[row])
        errors = np.abs(scaled[row, underflows[row]].astype(dtype).astype(float) - exact)
        is_accurate = (errors / exact).sum() <= _MEAN_ERROR_IN_EPSILONS * epsilon * filters.shape[1]
        # A filter that training has switched off vanishes beside its bias, whatever the input.
        if not (is_accurate or errors.sum() * largest <= epsilon * abs(bias[row])):
            return False
    return True


def _are_normal_floats(scales: Array) -> bool:
    """The weights are scaled in float32. A scale of 0 is exact too."""
    limits, sizes = np.finfo(np.float32), np.abs(scales[scales != 0])
    return bool(((sizes >= float(limits.smallest_normal)) & (sizes <= float(limits.max))).all())


def float_limits(dtype: np.dtype[Any]) -> Any:
    """Return `numpy.finfo`, for bfloat16 too."""
    if dtype.kind == "f":
        return np.finfo(dtype)
    import ml_dtypes  # It is slow to import, and has been imported if a bfloat16 array exists.

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
