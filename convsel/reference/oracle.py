"""The oracle: a float64 convolution that shares no code with any method."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.problem.infos import QuantizationInfo
from convsel.problem.problem import ConvProblem
from convsel.reference.activations import activate
from convsel.reference.requantization import requantized

_MANY_TAPS = 400
_MANY_FLOPS = 5e8


def exact_sums(
    problem: ConvProblem, x: NDArray[Any], w: NDArray[Any], b: NDArray[Any] | None
) -> NDArray[np.float64]:
    """Every output before its activation or requantization, in the problem's layout."""
    p = problem
    rank = len(p.axes)
    leading = x.shape[: -rank - 1]
    if x.shape != leading + p.src_shape[1:] or math.prod(leading) != p.batch:
        raise ArgumentError(f"x has shape {x.shape}, but the problem's is {p.src_shape}")
    if w.shape != p.weights_shape:
        raise ArgumentError(f"w has shape {w.shape}, but the problem's is {p.weights_shape}")
    if b is not None and b.shape != (p.out_channels,):
        raise ArgumentError(f"b has shape {b.shape}, but the problem's is ({p.out_channels},)")
    image = _less_offsets(x.reshape(p.src_shape), p.src_quantization)
    filters = _less_offsets(w, p.weights_quantization)
    if p.data_layout is DataLayout.NHWC:
        image, filters = np.moveaxis(image, -1, 1), np.moveaxis(filters, -1, 1)
    image = np.pad(image, [(0, 0), (0, 0), *((a.pad_before, a.pad_after) for a in p.axes)])
    filters = filters.reshape(p.groups, p.group_out_channels, *filters.shape[1:])
    finite = np.isfinite(image).all() and np.isfinite(filters).all()
    slow = p.taps > _MANY_TAPS and p.flops > _MANY_FLOPS
    add_up = _by_spectra if slow and finite and not p.data_type.is_quantized else _by_taps
    with np.errstate(all="ignore"):
        result = add_up(p, image, filters).reshape(p.batch, p.out_channels, *p.out_sizes)
        if b is not None:
            result += b.reshape(-1, *[1] * rank)
    if p.data_layout is DataLayout.NHWC:
        result = np.moveaxis(result, 1, -1)
    return result.reshape(leading + p.dst_shape[1:])


def _less_offsets(values: NDArray[Any], info: QuantizationInfo | None) -> NDArray[np.float64]:
    return np.asarray((values.astype(np.float64).T - (info.offsets if info else 0)).T)


def _under_tap(p: ConvProblem, tap: Sequence[int]) -> tuple[slice, ...]:
    """The padded input that one tap of the kernel sees, over all outputs."""
    return tuple(
        slice(k * a.dilation, k * a.dilation + (a.outputs - 1) * a.stride + 1, a.stride)
        for k, a in zip(tap, p.axes, strict=True)
    )


def _by_taps(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    pixels = math.prod(p.out_sizes)
    sums = np.zeros((p.batch, p.groups, p.group_out_channels, pixels))
    product = np.multiply if p.group_in_channels == 1 else np.matmul
    for tap in np.ndindex(filters.shape[3:]):
        seen = image[:, :, *_under_tap(p, tap)]
        seen = seen.reshape(p.batch, p.groups, p.group_in_channels, pixels)
        sums += product(np.ascontiguousarray(filters[..., *tap]), seen)
    return sums


def _by_spectra(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """The same to about 1e-15 of the data's scale, in seconds where the taps would take minutes."""
    size = [scipy.fft.next_fast_len(length, real=True) for length in image.shape[2:]]
    axes = range(-len(size), 0)
    spectra = np.fft.rfftn(image, size, axes)
    sums = np.empty((p.batch, p.groups, p.group_out_channels, *p.out_sizes))
    dilated = np.zeros((p.group_in_channels, *(a.span for a in p.axes)))
    for group, own in np.ndindex(p.groups, p.group_out_channels):
        dilated[:, *(slice(None, None, a.dilation) for a in p.axes)] = filters[group, own]
        inputs = spectra[:, group * p.group_in_channels :][:, : p.group_in_channels]
        products = (inputs * np.fft.rfftn(dilated, size, axes).conj()).sum(axis=1)
        whole = np.fft.irfftn(products, size, axes)
        sums[:, group, own] = whole[:, *_under_tap(p, [0] * len(size))]
    return sums


def expected_output(
    problem: ConvProblem, x: NDArray[Any], w: NDArray[Any], b: NDArray[Any] | None
) -> NDArray[Any]:
    """The right answer: float64 for floating-point data, and the stored integers otherwise."""
    problem.check_runnable()
    sums: NDArray[Any] = exact_sums(problem, x, w, b)
    if not problem.data_type.is_quantized:
        return activate(sums, problem.act_info)
    sums = np.clip(sums, -(2**31), 2**31 - 1)
    if problem.dst_type is not DataType.S32:
        channel = -1 if problem.data_layout is DataLayout.NHWC else -len(problem.axes) - 1
        stored = requantized(problem, np.moveaxis(sums, channel, -1))
        sums = np.moveaxis(stored, -1, channel)
    return sums.astype(problem.dst_type.dtype)
