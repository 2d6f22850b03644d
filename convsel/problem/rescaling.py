"""`Rescaling`: what a graph makes of the integer sums of an 8-bit convolution."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from convsel.problem.infos import NO_ACTIVATION, ActivationLayerInfo


class Rounding(NamedTuple):
    """ONNX's quantization: `value / scale` is rounded to even, and then `zero` is added."""

    scale: float
    zero: int
    low: int
    high: int
    """The bounds of the rounded quotient. They include any clip that came before."""


class ResidualSum(NamedTuple):
    """The terms of `value * gain + residual * residual_gain + shift`."""

    gain: float = 1.0
    residual_gain: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True)
class Rescaling:
    """The steps that follow `sum * scales + shifts`, in order. Each is optional.

    Without a `rounding`, the result is float32 and a residual is added as it is.
    """

    scales: NDArray[Any]
    shifts: NDArray[Any]
    """One for each output channel, as are the scales."""
    first_rounding: Rounding | None = None
    """A quantization before the residual is added. Its result leaves out the zero point."""
    residual: ResidualSum | None = None
    activation: ActivationLayerInfo = NO_ACTIVATION
    rounding: Rounding | None = None
    table: NDArray[Any] | None = None
    """A function of the 8-bit result, indexed by its bits."""
