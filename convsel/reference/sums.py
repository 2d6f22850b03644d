"""The oracle's sums, tap by tap, on float64 operands that have their channels first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.problem.data_types import DataType
from convsel.problem.enums import Border
from convsel.problem.problem import ConvProblem

_MANY_TAPS = 400
_MANY_FLOPS = 5e8
_RUN = 2048
"""The most products that one BLAS call adds in a row, as its rounding grows with their number."""


def _padded(p: ConvProblem, image: NDArray[Any]) -> NDArray[Any]:
    if p.border in (Border.ZEROS, Border.REPLICATE):
        pads = [(0, 0), (0, 0), *((a.pad_before, a.pad_after) for a in p.axes)]
        return np.pad(image, pads, "constant" if p.border is Border.ZEROS else "edge")
    for number, axis in enumerate(p.axes, start=2):
        forth = np.arange(axis.size)
        back = {Border.CIRCULAR: forth[:0], Border.SYMMETRIC: forth, Border.REFLECT: forth[1:-1]}
        period = np.concatenate([forth, back[p.border][::-1]])
        places = np.arange(-axis.pad_before, axis.size + axis.pad_after)
        image = image.take(period.take(places % len(period)), number)
    return image


def _windows(p: ConvProblem) -> Sequence[int]:
    """The number of kernel positions along each axis: the outputs, or if transposed the inputs."""
    return [axis.size for axis in p.axes] if p.transposed else p.out_sizes


def _under_tap(p: ConvProblem, tap: Sequence[int]) -> tuple[slice, ...]:
    """What one tap of the kernel sees of the padded tensor that it slides over."""
    return tuple(
        slice(k * a.dilation, k * a.dilation + (count - 1) * a.stride + 1, a.stride)
        for k, a, count in zip(tap, p.axes, _windows(p), strict=True)
    )


def _in_groups(p: ConvProblem, values: NDArray[Any]) -> NDArray[Any]:
    """Reshape to (image, group, channel, position)."""
    places = math.prod(values.shape[2:])
    return values.reshape(len(values), p.groups, values.shape[1] // p.groups, places)


def _zeros(p: ConvProblem, shape: Sequence[int]) -> NDArray[Any]:
    """Zeros to sum into. For F64 they are long doubles, which round less than what they judge."""
    return np.zeros(shape, np.longdouble if p.data_type is DataType.F64 else np.float64)


def gathered(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """Sum each output's window: a convolution, or the input gradient of a transposed one."""
    image, filters = _padded(p, image), filters.reshape(p.groups, -1, *filters.shape[1:])
    finite = np.isfinite(image).all() and np.isfinite(filters).all()
    slow = p.taps > _MANY_TAPS and p.flops > _MANY_FLOPS
    add_up = _by_spectra if slow and finite and not p.data_type.is_quantized else _by_taps
    channels = p.groups * filters.shape[1]
    return add_up(p, image, filters).reshape(p.batch, channels, *_windows(p))


def spread(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """Scatter each input over its window: a transposed convolution, or an input gradient."""
    sizes = p.out_sizes if p.transposed else [axis.size for axis in p.axes]
    padded = [a.pad_before + size + a.pad_after for a, size in zip(p.axes, sizes, strict=True)]
    sums = _zeros(p, (p.batch, p.groups * filters.shape[1], *padded))
    image, filters = _in_groups(p, image), filters.reshape(p.groups, -1, *filters.shape[1:])
    for tap in np.ndindex(filters.shape[3:]):
        window = sums[:, :, *_under_tap(p, tap)]
        window += (filters[..., *tap].swapaxes(1, 2).copy() @ image).reshape(window.shape)
    kept = (slice(a.pad_before, a.pad_before + size) for a, size in zip(p.axes, sizes, strict=True))
    return sums[:, :, *kept].astype(np.float64)


def weight_gradient(p: ConvProblem, x: NDArray[Any], dy: NDArray[Any]) -> NDArray[np.float64]:
    """Each tap's view of the tensor that it slides over, times the other tensor."""
    slid, other = (
        (_padded(p, dy), _in_groups(p, x)) if p.transposed else (_padded(p, x), _in_groups(p, dy))
    )
    kernel = [axis.kernel for axis in p.axes]
    sums = _zeros(p, (*other.shape[1:3], slid.shape[1] // p.groups, *kernel))
    for tap in np.ndindex(*kernel):
        seen = _in_groups(p, slid[:, :, *_under_tap(p, tap)])
        for start in range(0, seen.shape[3], _RUN):
            run = np.s_[..., start : start + _RUN]
            sums[..., *tap] += (other[run] @ seen[run].swapaxes(2, 3)).sum(axis=0, dtype=sums.dtype)
    return sums.reshape(-1, *sums.shape[2:]).astype(np.float64)


def _by_taps(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    sums = _zeros(p, (p.batch, *filters.shape[:2], math.prod(_windows(p))))
    product = np.multiply if filters.shape[2] == 1 else np.matmul
    for tap in np.ndindex(filters.shape[3:]):
        seen = _in_groups(p, image[:, :, *_under_tap(p, tap)])
        sums += product(np.ascontiguousarray(filters[..., *tap]), seen)
    return sums.astype(np.float64, copy=False)


def _by_spectra(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """Like `_by_taps`, by FFT. It is accurate to about 1e-15 of the data's scale."""
    size = [scipy.fft.next_fast_len(length, real=True) for length in image.shape[2:]]
    axes = range(-len(size), 0)
    spectra = np.fft.rfftn(image, size, axes)
    sums, channels = np.empty((p.batch, *filters.shape[:2], *_windows(p))), filters.shape[2]
    dilated = np.zeros((channels, *(a.span for a in p.axes)))
    for group, index in np.ndindex(filters.shape[:2]):
        dilated[:, *(slice(None, None, a.dilation) for a in p.axes)] = filters[group, index]
        inputs = spectra[:, group * channels :][:, :channels]
        products = (inputs * np.fft.rfftn(dilated, size, axes).conj()).sum(axis=1)
        whole = np.fft.irfftn(products, size, axes)
        sums[:, group, index] = whole[:, *_under_tap(p, [0] * len(size))]
    return sums
