"""`scipy.signal`'s convolutions for real 1-D and 2-D arrays. They compute and return float32."""

import math
import timeit
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convsel.errors import ArgumentError
from convsel.layer.cache import shared_layer
from convsel.layer.queries import get_convolution_method
from convsel.problem.describe import argument_errors
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem
from convsel.runtime.devices.lookup import DeviceLike, find_device

Floats = NDArray[np.float32]

_METHODS = {
    "auto": None,
    "fft": ConvolutionMethod.FFT,
    "direct": (ConvolutionMethod.GEMM, ConvolutionMethod.DIRECT, ConvolutionMethod.INDIRECT),
}


def convolve(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Floats:
    """`scipy.signal.convolve`, computed and returned in float32 whatever the inputs' type."""
    if method not in _METHODS:
        raise ArgumentError(f"method is {method!r}; it may be 'auto', 'direct' or 'fft'")
    first, second = _operands(in1, in2)
    problem, image, kernel = _arranged(first, second, mode)
    layer = shared_layer(problem, find_device(device), _METHODS[method])
    taps = kernel[::-1, ::-1]
    finite = np.isfinite(taps)
    y: Floats = layer.run(image[None, None], weights=np.where(finite, taps, 0)[None, None])
    # A tap that is not finite must meet only the image: times the padding's zeros it is NaN.
    for row, column in np.argwhere(~finite):
        _add_shifted(
            y[0, 0], image, taps[row, column], problem.pad_top - row, problem.pad_left - column
        )
    return y.reshape(problem.dst_shape[-first.ndim :])


def correlate(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    method: str = "auto",
    *,
    device: DeviceLike = None,
) -> Floats:
    """`scipy.signal.correlate`, computed and returned in float32 whatever the inputs' type."""
    first, second = _operands(in1, in2)
    return convolve(first, np.flip(second), mode, method, device=device)


def choose_conv_method(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    measure: bool = False,
    *,
    device: DeviceLike = None,
) -> str | tuple[str, dict[str, float]]:
    """ "fft" or "direct", as `convolve` would choose; with `measure`, the faster and both times."""
    first, second = _operands(in1, in2)
    if not measure:
        chosen = get_convolution_method(_arranged(first, second, mode)[0], device=device)
        return "fft" if chosen is ConvolutionMethod.FFT else "direct"
    times = {
        name: min(
            timeit.repeat(
                partial(convolve, first, second, mode, name, device=device), number=1, repeat=4
            )
        )
        for name in ("fft", "direct")
    }
    return min(times, key=times.__getitem__), times


def _add_shifted(y: Floats, image: Floats, tap: float, top: int, left: int) -> None:
    target = y[max(top, 0) :, max(left, 0) :]
    source = image[max(-top, 0) :, max(-left, 0) :][: len(target), : target.shape[1]]
    with np.errstate(invalid="ignore"):
        target[: len(source), : source.shape[1]] += tap * source


def _operands(in1: ArrayLike, in2: ArrayLike) -> tuple[Floats, Floats]:
    arrays = np.asarray(in1), np.asarray(in2)
    for name, array in zip(("in1", "in2"), arrays, strict=True):
        if array.dtype.kind not in "fiub":
            raise ArgumentError(f"{name} has dtype {array.dtype}, but only real arrays are taken")
        if array.ndim not in (1, 2) or not array.size:
            raise ArgumentError(
                f"{name} has shape {array.shape}, but must be 1-D or 2-D, not empty"
            )
    if arrays[0].ndim != arrays[1].ndim:
        raise ArgumentError("in1 and in2 should have the same dimensionality")
    return arrays[0].astype(np.float32, copy=False), arrays[1].astype(np.float32, copy=False)


def _arranged(first: Floats, second: Floats, mode: str) -> tuple[ConvProblem, Floats, Floats]:
    """Convolution commutes, so the smaller array is the kernel."""
    image, kernel = np.atleast_2d(first), np.atleast_2d(second)
    parts = _parts_of_full(image.shape, kernel.shape, mode)
    if kernel.size > image.size:
        image, kernel = kernel, image
    pads: list[int] = []
    crop = []
    for (start, count), size, taps in zip(parts, image.shape, kernel.shape, strict=True):
        before, after = taps - 1 - start, start + count - size
        pads += max(before, 0), max(after, 0)
        crop.append(slice(max(-before, 0), size + min(after, 0)))
    image = image[tuple(crop)]
    names = (
        "height",
        "width",
        "kernel_h",
        "kernel_w",
        "pad_top",
        "pad_bottom",
        "pad_left",
        "pad_right",
    )
    fields: dict[str, Any] = dict(zip(names, (*image.shape, *kernel.shape, *pads), strict=True))
    with argument_errors():
        return (
            ConvProblem(in_channels=1, out_channels=1, dynamic_weights=True, **fields),
            image,
            kernel,
        )


def _parts_of_full(
    first: tuple[int, ...], second: tuple[int, ...], mode: str
) -> list[tuple[int, int]]:
    """For each axis, the start and length of the part of the full result that a mode keeps."""
    sizes = list(zip(first, second, strict=True))
    if mode == "full":
        return [(0, a + b - 1) for a, b in sizes]
    if mode == "same":
        return [((b - 1) // 2, a) for a, b in sizes]
    if mode != "valid":
        raise ArgumentError(f"mode is {mode!r}; it may be 'full', 'same' or 'valid'")
    if math.prod(a - b for a, b in sizes) < 0:
        raise ArgumentError(
            "for 'valid' mode, one array must be at least as large as the other in every dimension"
        )
    return [(min(a, b) - 1, abs(a - b) + 1) for a, b in sizes]
