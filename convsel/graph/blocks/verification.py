"""Holding a block to the oracle, for CONVSEL_CHECK=1.

The tensors between its stages never reach memory. So the stages are computed one after another in
doubles, with a bound on the error that grows by each one's tolerance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convsel.graph.blocks.chain import Chain
from convsel.graph.blocks.stages import Stage
from convsel.graph.builder import FLOAT
from convsel.graph.operators.base import Reader
from convsel.graph.operators.convolution import Convolution
from convsel.graph.prologue import Prologue
from convsel.graph.values import Array, Shape, Value
from convsel.graph.weight_folding import float_limits
from convsel.problem.axis import Axis
from convsel.problem.data_types import TYPES
from convsel.problem.enums import ActivationFunction
from convsel.problem.infos import ActivationLayerInfo
from convsel.reference.activations import activate
from convsel.reference.oracle import exact_sums

_STEEPEST_SLOPE = 1.5
"""Of hard swish. Only a leaky ReLU can be steeper."""
_SMALLEST, _LARGEST = 1e-30, 1e34
"""The magnitudes between which accuracy is promised."""


@dataclass(frozen=True)
class Verifier:
    """Judges the results of a block at one size."""

    chain: Chain
    is_planar: bool
    summed_tiles: tuple[int, int]
    """The tiles of an image in the channel sums that it reads, and in those that it writes."""
    sized: Callable[[Any], Any]
    """Gives the numbers that symbolic sizes stand for."""

    @np.errstate(all="ignore")
    def violation(self, read: Reader) -> str | None:
        """Say what is wrong with the results, if anything is."""
        first, last, error = self.chain.stages[0].src, self.chain.stages[-1].output, 0.0
        if self.chain.takes_means:
            x = self._means(read, "src", first, self.summed_tiles[0])
        elif self.is_planar:
            x = read("src", self.sized(first.shape), first.dtype).astype(float)
        else:
            x = self._image(read, "src", first)
        # The tolerance is relative to the largest sum that a stage's inputs could give.
        tolerance, limits = TYPES[self.chain.data_type].tolerance, float_limits(last.dtype)
        smallest = max(_SMALLEST, float(limits.smallest_subnormal))
        for stage in self.chain.stages:
            y, gain, offset = self._before_activation(read, stage, x)
            if (size := _largest(x) * gain + offset) > _LARGEST:
                return None
            x, slope = activate(y, stage.activation), _steepest_slope(stage.activation)
            error = slope * (gain * error + tolerance * size + smallest)
        dst = self._image(read, "dst", last)
        pairs = {"outputs": (dst, x)}
        if self.chain.sums_channels:
            exact = dst.mean(tuple(range(2, dst.ndim)), keepdims=True)
            pairs["channel sums"] = self._means(read, "sums", last, self.summed_tiles[1]), exact
        for name, (got, expected) in pairs.items():
            in_range = abs(expected) + error < float(limits.max)
            if wrong := np.count_nonzero(in_range & ~(abs(got - expected) <= error)):
                return f"{wrong:,} of a block's {got.size:,} {name} are off by over {error:.3g}"
        return None

    def _image(self, read: Reader, name: str, value: Value) -> Array:
        batch, channels, *sizes = self.sized(value.shape)
        return np.moveaxis(read(name, (batch, *sizes, channels), value.dtype), -1, 1).astype(float)

    def _means(self, read: Reader, name: str, summed: Value, tiles: int) -> Array:
        batch, channels, *sizes = self.sized(summed.shape)
        sums = read(name, (batch, self.sized(tiles), channels), FLOAT).sum(1, dtype=float)
        return np.asarray(sums.reshape(batch, channels, *[1] * len(sizes)) / math.prod(sizes))

    def _before_activation(
        self, read: Reader, stage: Stage, x: Array
    ) -> tuple[Array, float, float]:
        """Return a stage's result, and the gain and offset that bound it by its largest input."""
        if isinstance(conv := stage.operator, Convolution):
            residual = self._image(read, "residual", stage.residual) if stage.residual else None
            filters = conv.weights_by_filter().astype(float)
            if conv.filter_scales is not None:
                filters *= conv.filter_scales[:, None]
            y = exact_sums(
                conv.problem, x, filters.reshape(conv.weights.shape), conv.bias, residual
            )
            return y, _largest(np.abs(filters).sum(1)), _largest(conv.bias) + _largest(residual)
        if stage.axes:
            axes, shape = self.sized((stage.axes, stage.output.shape))
            return _pooled(x, axes, shape, stage.kind == "maximum"), 1.0, 0.0
        centre, scale, shift = (
            self._image(read, name, term) if term else np.array(float(name == "scale"))
            for name, term in zip(Prologue._fields, stage.prologue.terms, strict=False)
        )
        gain = _largest(scale)
        return (x - centre) * scale + shift, gain, gain * _largest(centre) + _largest(shift)


def _steepest_slope(activation: ActivationLayerInfo) -> float:
    is_leaky = activation.function is ActivationFunction.LEAKY_RELU
    return max(_STEEPEST_SLOPE, abs(activation.a) * is_leaky)


def _pooled(x: Array, axes: tuple[Axis, ...], shape: Shape, is_maximum: bool) -> Array:
    for number, axis in zip(range(x.ndim - 1, 1, -1), axes[::-1], strict=False):
        pads = [(0, 0)] * x.ndim
        pads[number] = axis.pad_before, axis.span
        padded = np.pad(x, pads, constant_values=-np.inf if is_maximum else 0)
        windows = sliding_window_view(padded, axis.span, number)[..., :: axis.dilation]
        windows = windows.take(np.arange(shape[number]) * axis.stride, number)
        x = windows.max(-1) if is_maximum else windows.mean(-1)
    return x


def _largest(values: Array | None) -> float:
    """The largest finite magnitude."""
    if values is None:
        return 0.0
    return float(np.max(np.abs(values), where=np.isfinite(values), initial=0))
