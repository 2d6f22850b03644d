"""The oracle: a float64 convolution that shares no code with any method."""

import math
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from convsel.errors import ArgumentError
from convsel.problem.enums import DataLayout, DataType
from convsel.problem.problem import ConvProblem
from convsel.problem.type_rules import check_runnable
from convsel.reference.activations import activate
from convsel.reference.quantization import OutputStage, offsets_of

_MANY_TAPS = 400
_MANY_FLOPS = 5e8


def exact_sums(
    problem: ConvProblem, x: NDArray[Any], w: NDArray[Any], b: NDArray[Any] | None
) -> NDArray[np.float64]:
    """Every output before its activation or requantization, in the problem's layout."""
    p = problem
    if x.shape[-3:] != p.src_shape[1:] or math.prod(x.shape[:-3]) != p.batch:
        raise ArgumentError(f"x has shape {x.shape}, but the problem's is {p.src_shape}")
    if w.shape != p.weights_shape:
        raise ArgumentError(f"w has shape {w.shape}, but the problem's is {p.weights_shape}")
    if b is not None and b.shape != (p.out_channels,):
        raise ArgumentError(f"b has shape {b.shape}, but the problem's is ({p.out_channels},)")
    image = x.reshape(p.src_shape).astype(np.float64) - offsets_of(p.src_quantization)
    filters = w.astype(np.float64) - offsets_of(p.weights_quantization).reshape(-1, 1, 1, 1)
    if p.data_layout is DataLayout.NHWC:
        image, filters = np.moveaxis(image, 3, 1), np.moveaxis(filters, 3, 1)
    image = np.pad(image, [(0, 0), (0, 0), (p.pad_top, p.pad_bottom), (p.pad_left, p.pad_right)])
    filters = filters.reshape(p.groups, p.group_out_channels, *filters.shape[1:])
    finite = np.isfinite(image).all() and np.isfinite(filters).all()
    slow = p.kernel_h * p.kernel_w > _MANY_TAPS and p.flops > _MANY_FLOPS
    add_up = _by_spectra if slow and finite and not p.data_type.is_quantized else _by_taps
    with np.errstate(all="ignore"):
        result = add_up(p, image, filters).reshape(
            p.batch, p.out_channels, p.out_height, p.out_width
        )
        if b is not None:
            result += b.reshape(-1, 1, 1)
    if p.data_layout is DataLayout.NHWC:
        result = np.moveaxis(result, 1, 3)
    return result.reshape(x.shape[:-3] + p.dst_shape[1:])


def _by_taps(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    pixels = p.out_height * p.out_width
    sums = np.zeros((p.batch, p.groups, p.group_out_channels, pixels))
    product = np.multiply if p.group_in_channels == 1 else np.matmul
    for ky, kx in np.ndindex(p.kernel_h, p.kernel_w):
        seen = image[:, :, ky * p.dilation_h :: p.stride_h, kx * p.dilation_w :: p.stride_w]
        seen = seen[:, :, : p.out_height, : p.out_width]
        seen = seen.reshape(p.batch, p.groups, p.group_in_channels, pixels)
        sums += product(np.ascontiguousarray(filters[..., ky, kx]), seen)
    return sums


def _by_spectra(p: ConvProblem, image: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """The same to about 1e-15 of the data's scale, in seconds where the taps would take minutes."""
    size = [scipy.fft.next_fast_len(length, real=True) for length in image.shape[2:]]
    spectra = np.fft.rfft2(image, size)
    sums = np.empty((p.batch, p.groups, p.group_out_channels, p.out_height, p.out_width))
    dilated = np.zeros((p.group_in_channels, p.span_h, p.span_w))
    for group, own in np.ndindex(p.groups, p.group_out_channels):
        dilated[:, :: p.dilation_h, :: p.dilation_w] = filters[group, own]
        inputs = spectra[:, group * p.group_in_channels :][:, : p.group_in_channels]
        whole = np.fft.irfft2((inputs * np.fft.rfft2(dilated, size).conj()).sum(axis=1), size)
        sums[:, group, own] = whole[:, :: p.stride_h, :: p.stride_w][
            :, : p.out_height, : p.out_width
        ]
    return sums


def expected_output(
    problem: ConvProblem, x: NDArray[Any], w: NDArray[Any], b: NDArray[Any] | None
) -> NDArray[Any]:
    """The right answer: float64 for floating-point data, and the stored integers otherwise."""
    check_runnable(problem)
    sums = exact_sums(problem, x, w, b)
    if not problem.data_type.is_quantized:
        return activate(sums, problem.act_info)
    sums = np.clip(sums, -(2**31), 2**31 - 1)
    if problem.dst_type is not DataType.S32:
        channel = -1 if problem.data_layout is DataLayout.NHWC else -3
        stored = OutputStage.of(problem).apply(np.moveaxis(sums, channel, -1))
        sums = np.moveaxis(stored, -1, channel)
    return sums.astype(problem.dst_type.dtype)
