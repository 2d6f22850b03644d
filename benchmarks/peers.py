"""The other libraries, each with its weights prepared as far as it allows.

cuDNN through PyTorch and the FFT libraries would add a bias in a second pass over the output. That
is no part of their convolution, so they are timed without one, while convsel always adds its own.
"""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray

from benchmarks.sides import Case, Side
from convsel import ConvProblem, DataType

PEER_BYTES = 6 * 2**30
"""A peer that would need more than this on a CPU is left out."""
LARGE_KERNEL_TAPS = 81
"""From this many taps on, FFT libraries take ONNX Runtime's place as the second peer."""
_GRAPH_RUNS = 10


def cpu_peers(case: Case) -> Iterator[Side]:
    """PyTorch (oneDNN), and ONNX Runtime or scipy.fft."""
    p = case.problem
    if p.data_type is DataType.F32:
        yield from _torch_cpu(case)
    if p.data_type is DataType.F32 and _suits_fft(p):
        if _spectra_bytes(p) <= PEER_BYTES:
            yield _scipy_fft(case)
    elif p.data_type is not DataType.F16:
        yield _onnx_runtime(case)


def gpu_peers(case: Case) -> Iterator[Side]:
    """cuDNN through PyTorch, and torch.fft, each replayed in a CUDA graph."""
    p = case.problem
    if p.data_type.is_quantized:
        return
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = p.enable_fast_math
    for layout in ("nchw", "nhwc"):
        yield _graphed("cudnn", layout, _torch_conv(case, layout, "cuda"), case.b)
    if p.data_type is DataType.F32 and _suits_fft(p):
        x, w = (torch.from_numpy(each).cuda() for each in (case.x, case.w))
        convolve = _fft_conv(p, x, w, _fft_size(p), torch.fft, torch.einsum, torch.roll)
        yield _graphed("torch.fft", "nchw", convolve, case.b)


def _suits_fft(p: ConvProblem) -> bool:
    plain = (p.stride_h, p.stride_w, p.dilation_h, p.dilation_w) == (1, 1, 1, 1)
    return plain and p.kernel_h * p.kernel_w >= LARGE_KERNEL_TAPS


def _torch_conv(case: Case, layout: str, device: str, prepack: bool = False) -> Callable[[], Any]:
    p = case.problem
    order = torch.channels_last if layout == "nhwc" else torch.contiguous_format
    x, w = (torch.from_numpy(each).to(device, memory_format=order) for each in (case.x, case.w))
    b = torch.from_numpy(case.b) if device == "cpu" else None
    pad, stride = [p.pad_top, p.pad_left], [p.stride_h, p.stride_w]
    uneven = (p.pad_top, p.pad_left) != (p.pad_bottom, p.pad_right)
    pad = [0, 0] if uneven else pad
    dilation, pads = (
        [p.dilation_h, p.dilation_w],
        (p.pad_left, p.pad_right, p.pad_top, p.pad_bottom),
    )

    def padded() -> Any:
        return torch.nn.functional.pad(x, pads) if uneven else x

    if not prepack:
        return lambda: torch.nn.functional.conv2d(padded(), w, b, stride, pad, dilation, p.groups)
    # These are the calls of PyTorch's own inference passes; conv2d reorders the weights each time.
    geometry = (pad, stride, dilation, p.groups)
    if layout == "nhwc":
        w = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, list(padded().shape))
        convolve = torch.ops.mkldnn._convolution_pointwise.default
        return lambda: convolve(padded(), w, b, *geometry, "none", [], "")
    w = torch._C._nn.mkldnn_reorder_conv2d_weight(w.to_mkldnn(), *geometry)
    return lambda: torch.mkldnn_convolution(padded(), w, b, *geometry)


def _torch_cpu(case: Case) -> Iterator[Side]:
    p = case.problem
    # With large kernels PyTorch may lower a whole image to a matrix.
    if p.out_height * p.out_width * p.filter_size * p.groups * 4 > PEER_BYTES:
        return
    for layout in ("nchw", "nhwc"):
        for prepack in (False, True):
            call = _torch_conv(case, layout, "cpu", prepack)
            yield Side("pytorch", layout, call, _host_result(call), detail="prepacked" * prepack)


def _host_result(call: Callable[[], Any]) -> Callable[[], NDArray[Any]]:
    return lambda: np.asarray(call().cpu().numpy())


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
        scipy.fft.next_fast_len(max(size + max(pads), span, outputs), real=True)
        for size, pads, span, outputs in (
            (p.height, (p.pad_top, p.pad_bottom), p.kernel_h, p.out_height),
            (p.width, (p.pad_left, p.pad_right), p.kernel_w, p.out_width),
        )
    ]


def _spectra_bytes(p: ConvProblem) -> int:
    height, width = _fft_size(p)
    return (
        4 * height * width * (p.out_channels * p.group_in_channels + p.in_channels + p.out_channels)
    )


def _fft_conv(
    p: ConvProblem, x: Any, w: Any, size: list[int], fft: Any, einsum: Any, roll: Any
) -> Callable[[], Any]:
    """A whole-image FFT convolution in NumPy or PyTorch, with the filters' spectra precomputed."""
    # The round trip pads the filters; the roll takes the place of padding the image.
    placed = roll(fft.irfftn(fft.rfftn(w, size), size), (-p.pad_top, -p.pad_left), (2, 3))
    gains = fft.rfftn(placed, size).conj() + 0  # PyTorch conjugates lazily until a value is needed
    gains = gains.reshape(p.groups, p.group_out_channels, *gains.shape[1:])

    def call() -> Any:
        spectra = fft.rfftn(x, size)
        spectra = spectra.reshape(p.batch, p.groups, p.group_in_channels, *spectra.shape[2:])
        if p.group_in_channels == 1:
            products = spectra * gains[:, :, 0]
        else:
            products = einsum("ngchw,gochw->ngohw", spectra, gains)
        y = fft.irfftn(products.reshape(p.batch, p.out_channels, *products.shape[3:]), size)
        return y[:, :, : p.out_height, : p.out_width]

    return call


def _scipy_fft(case: Case) -> Side:
    size = _fft_size(case.problem)
    size = size[1:] if size[0] == 1 else size  # SciPy would spend a pass on the axis of length 1
    convolve = _fft_conv(case.problem, case.x, case.w, size, scipy.fft, np.einsum, np.roll)

    def call() -> Any:
        with scipy.fft.set_workers(-1):
            return convolve()

    return Side("scipy.fft", "nchw", call, lambda: call() + case.b[:, None, None])


def _graphed(library: str, layout: str, call: Callable[[], Any], bias: NDArray[Any]) -> Side:
    for _ in range(2):
        call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(_GRAPH_RUNS):
            call()
    # The result's closure also keeps alive the tensors that the graph reads.
    last = _host_result(lambda: call()[-1:])

    def result() -> NDArray[Any]:
        return np.asarray(last() + bias[:, None, None])

    return Side(library, layout, graph.replay, result, torch.cuda.synchronize, "", _GRAPH_RUNS)
