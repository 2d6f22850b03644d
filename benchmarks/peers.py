"""The other libraries, each with its weights prepared as far as it allows.

cuDNN through PyTorch and the FFT libraries would add a bias in a second pass over the output. That
is no part of their convolution, so they are timed without one, while convsel always adds its own.
"""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal
import torch
from numpy.typing import NDArray

from benchmarks.sides import GRAPH_RUNS, Case, Side
from benchmarks.torch_calls import can_prepack, to_numpy, torch_call
from convsel import ConvProblem, DataType

PEER_BYTES = 6 * 2**30
"""A peer that would need more than this on a CPU is left out."""
LARGE_KERNEL_TAPS = 81
"""From this many taps on, FFT libraries take ONNX Runtime's place as the second peer."""
_OVERLAP_ADD_BYTES = 24
"""What `oaconvolve` holds for each output of each pair of channels: padded spectra, and copies."""


def cpu_peers(case: Case) -> Iterator[Side]:
    """PyTorch (oneDNN), and ONNX Runtime or the libraries that filter images."""
    p = case.problem
    if p.data_type.size > 1 and p.data_type is not DataType.F16:
        yield from _torch_cpu(case)
    if p.data_type is DataType.F32 and _suits_fft(p):
        if _spectra_bytes(p) <= PEER_BYTES:
            yield _scipy_fft(case)
        if all(max(axis.pad_before, axis.pad_after) < axis.kernel for axis in p.axes):
            yield from _filters(case)
    elif (p.data_type is DataType.F32 or p.data_type.is_quantized) and _is_plain(p):
        yield _onnx_runtime(case)


def gpu_peers(case: Case) -> Iterator[Side]:
    """cuDNN through PyTorch, and torch.fft, each replayed in a CUDA graph."""
    p = case.problem
    if p.data_type.is_quantized:
        return
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = p.enable_fast_math
    for layout in ("nchw", "nhwc"):
        yield _graphed("cudnn", layout, torch_call(case, layout, "cuda"), case)
    if p.data_type is DataType.F32 and _suits_fft(p):
        x, w = (torch.from_numpy(each).cuda() for each in (case.x, case.w))
        convolve = _fft_conv(p, x, w, _fft_size(p), torch.fft, torch.einsum, torch.roll)
        yield _graphed("torch.fft", "nchw", convolve, case)


@cache
def load_cudnn() -> None:
    """Load cuDNN's libraries if there is a GPU, so that no turn has to wait for that."""
    if torch.cuda.is_available():
        torch.backends.cudnn.benchmark = True
        for dtype in torch.float16, torch.float32:
            torch.conv2d(*torch.ones(2, 8, 8, 3, 3, dtype=dtype, device="cuda")).cpu()


def empty_torch_cache() -> None:
    """Give back the memory that PyTorch has cached on a GPU."""
    torch.cuda.empty_cache()


def _is_plain(p: ConvProblem) -> bool:
    return not (p.depth or p.transposed or p.gradient)


def _suits_fft(p: ConvProblem) -> bool:
    dense = all(axis.stride == axis.dilation == 1 for axis in p.axes)
    return dense and not (p.transposed or p.gradient) and p.taps >= LARGE_KERNEL_TAPS


def _torch_cpu(case: Case) -> Iterator[Side]:
    p = case.problem
    # With large kernels PyTorch may lower a whole image to a matrix.
    if math.prod(p.out_sizes) * p.filter_size * p.groups * 4 > PEER_BYTES:
        return
    for layout in ("nchw", "nhwc"):
        for prepack in (False, True)[: 1 + can_prepack(p, layout)]:
            call = torch_call(case, layout, "cpu", prepack)
            yield Side("pytorch", layout, call, _host_result(call), detail="prepacked" * prepack)


def _host_result(call: Callable[[], Any]) -> Callable[[], NDArray[Any]]:
    return lambda: to_numpy(call())


def _onnx_runtime(case: Case) -> Side:
    from benchmarks.onnx_peer import session_for  # GPU machines need not have ONNX

    session = session_for(case.problem, case.w, case.b, len(os.sched_getaffinity(0)))
    y = np.empty(case.problem.dst_shape, case.problem.dst_type.dtype)
    binding = session.io_binding()
    binding.bind_cpu_input("x", case.x)
    binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

    def call() -> NDArray[Any]:
        session.run_with_iobinding(binding)
        return y

    return Side("onnxruntime", "nchw", call, call)


def _fft_size(p: ConvProblem) -> list[int]:
    """The shortest fast lengths at which no window wraps into the image."""
    return [
        scipy.fft.next_fast_len(
            max(a.size + max(a.pad_before, a.pad_after), a.kernel, a.outputs), real=True
        )
        for a in p.axes
    ]


def _spectra_bytes(p: ConvProblem) -> int:
    planes = p.out_channels * p.group_in_channels + p.in_channels + p.out_channels
    return 4 * math.prod(_fft_size(p)) * planes


def _fft_conv(
    p: ConvProblem, x: Any, w: Any, size: list[int], fft: Any, einsum: Any, roll: Any
) -> Callable[[], Any]:
    """A whole-image FFT convolution in NumPy or PyTorch, with the filters' spectra precomputed."""
    # The round trip pads the filters; the roll takes the place of padding the image.
    shifts, axes = tuple(-axis.pad_before for axis in p.axes), tuple(range(2, w.ndim))
    placed = roll(fft.irfftn(fft.rfftn(w, size), size), shifts, axes)
    gains = fft.rfftn(placed, size).conj() + 0  # PyTorch conjugates lazily until a value is needed
    gains = gains.reshape(p.groups, p.group_out_channels, *gains.shape[1:])

    def call() -> Any:
        spectra = fft.rfftn(x, size)
        spectra = spectra.reshape(p.batch, p.groups, p.group_in_channels, *spectra.shape[2:])
        if p.group_in_channels == 1:
            products = spectra * gains[:, :, 0]
        else:
            products = einsum("ngc...,goc...->ngo...", spectra, gains)
        y = fft.irfftn(products.reshape(p.batch, p.out_channels, *products.shape[3:]), size)
        return y[:, :, *map(slice, p.out_sizes)]

    return call


def _scipy_fft(case: Case) -> Side:
    size = _fft_size(case.problem)
    size = size[1:] if size[0] == 1 else size  # SciPy would spend a pass on the axis of length 1
    convolve = _fft_conv(case.problem, case.x, case.w, size, scipy.fft, np.einsum, np.roll)

    def call() -> Any:
        with scipy.fft.set_workers(-1):
            return convolve()

    return Side("scipy.fft", "nchw", call, lambda: _biased(call(), case))


def _filters(case: Case) -> Iterator[Side]:
    """Those that take one plane and one filter at a time, and cannot prepare the filter."""
    p = case.problem
    full = math.prod(axis.size + axis.kernel - 1 for axis in p.axes)
    if _OVERLAP_ADD_BYTES * full * p.batch * p.out_channels * p.group_in_channels <= PEER_BYTES:
        yield _overlap_add(case)
    if not p.depth and all(axis.outputs <= axis.size for axis in p.axes):
        yield _opencv(case)


def _overlap_add(case: Case) -> Side:
    p, axes = case.problem, tuple(range(4, case.x.ndim + 2))
    x = case.x.reshape(p.batch, p.groups, 1, -1, *case.x.shape[2:])
    w = np.flip(case.w.reshape(1, p.groups, -1, *case.w.shape[1:]), axes).copy()
    kept = [slice(a.kernel - 1 - a.pad_before, a.size + a.pad_after) for a in p.axes]

    def call() -> Any:
        with scipy.fft.set_workers(-1):
            y: Any = scipy.signal.oaconvolve(x, w, axes=axes)
        y = y[..., *kept]
        return y.sum(3) if p.group_in_channels > 1 else y

    def result() -> NDArray[Any]:
        return _biased(call().reshape(p.dst_shape), case)

    return Side("oaconvolve", "nchw", call, result)


def _opencv(case: Case) -> Side:
    """The output's planes are shared between a thread for each core."""
    import cv2  # GPU machines need not have it

    p, pool = case.problem, ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    y = np.empty((p.batch, p.out_channels, p.height, p.width), np.float32)
    anchor, border = (p.pad_left, p.pad_top), cv2.BORDER_CONSTANT

    def filter_plane(place: tuple[int, ...]) -> None:
        image, channel = place
        planes = case.x[image, channel // p.group_out_channels * p.group_in_channels :]
        cv2.filter2D(planes[0], -1, case.w[channel, 0], y[place], anchor, borderType=border)
        for plane, weights in zip(planes[1:], case.w[channel, 1:], strict=False):
            y[place] += cv2.filter2D(plane, -1, weights, anchor=anchor, borderType=border)

    def call() -> Any:
        list(pool.map(filter_plane, np.ndindex(y.shape[:2])))
        return y[:, :, : p.out_height, : p.out_width]

    return Side("opencv", "nchw", call, lambda: _biased(call(), case))


def _biased(y: NDArray[Any], case: Case) -> NDArray[Any]:
    bias = case.b.astype(np.float64).reshape(-1, *[1] * (y.ndim - 2))
    return y + bias if bias.size else y


def _graphed(library: str, layout: str, call: Callable[[], Any], case: Case) -> Side:
    for _ in range(2):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(GRAPH_RUNS):
            call()
    # The result's closure also keeps alive the tensors that the graph reads.
    last = _host_result(lambda: call()[case.checked])

    def result() -> NDArray[Any]:
        return _biased(last(), case)

    return Side(library, layout, graph.replay, result, torch.cuda.synchronize, "", GRAPH_RUNS)
