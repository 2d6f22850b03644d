"""`Call`: what one call of a SciPy function computes."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from convsel.problem.correlation import Correlation
from convsel.problem.separable import Separable

Array = NDArray[Any]
Operand: TypeAlias = Any
"""A NumPy array or a `Placeholder`."""

UNUSUAL = "SciPy will refuse the arguments, or they are of an unusual kind"
TOO_SMALL = "it is so small that SciPy ends before a device would start"
REFUSALS = (TypeError, ValueError, LookupError, ArithmeticError, RuntimeError, AttributeError)

prefers_device: ContextVar[bool] = ContextVar("prefers_device", default=False)
"""Whether a call goes to the device even if SciPy would end it sooner."""


class CorrelationCall(NamedTuple):
    """A correlation of two arrays."""

    correlation: Correlation
    scipy_seconds: float
    """The least that SciPy would take on real values."""
    method: str | None = None
    out: Operand | None = None
    scipy_sums_directly: Callable[[], bool] | None = None
    """Asked if FFT is chosen, which must then be as accurate as direct sums."""


class SeparableCall(NamedTuple):
    """Passes along the axes of one array."""

    filter: Separable
    x: Operand
    weights: Sequence[Operand]
    """Those of each pass; `GpuCall.run_passes` says what placeholders mean."""
    scipy_seconds: float
    out: Operand | None = None
    least_size: int = 0
    """The length that SciPy demands of a filtered axis, if that is more than the taps."""


class ComposedCall(NamedTuple):
    """Other calls of `convsel.scipy`, with arithmetic on whole arrays around them."""

    main: SeparableCall
    """The one that settles where they run."""
    run: Callable[..., Any]
    """Takes the array itself, of whichever library, and by name any others that are on a GPU."""


Call: TypeAlias = CorrelationCall | SeparableCall | ComposedCall


def fill_of(cval: Any) -> float:
    """The value of a constant border. Every NaN is the same object, so it can be part of a key."""
    if isinstance(cval, complex | np.complexfloating | str):
        raise TypeError("cval is not a real number")
    return math.nan if math.isnan(cval) else float(cval)


def known_non_finite(weights: Operand) -> bool:
    """Whether weights are on the host, and one of them is NaN or infinite."""
    return isinstance(weights, np.ndarray) and not np.isfinite(weights).all()
