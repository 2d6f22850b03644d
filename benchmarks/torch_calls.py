"""Each form of convolution as a call of PyTorch, on tensors that are ready in a layout."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.sides import Case
from convsel import ArgumentError, ConvProblem, DataType
from convsel.problem.enums import Border, Gradient


def to_numpy(tensor: Any) -> NDArray[Any]:
    """Return a result as a NumPy array of doubles."""
    return np.asarray(tensor.cpu().double().numpy())


def can_prepack(p: ConvProblem, layout: str) -> bool:
    """Whether PyTorch has a call on weights that it has reordered beforehand, on a CPU."""
    known = layout == "nhwc" or not (p.transposed or p.depth)
    return known and not p.gradient and p.data_type is not DataType.F64


def torch_call(case: Case, layout: str, device: str, prepack: bool = False) -> Callable[[], Any]:
    """Return the call to time. On a GPU it has no bias, which PyTorch adds in a separate pass."""
    p, rank = case.problem, len(case.problem.axes)
    last = torch.channels_last_3d if p.depth else torch.channels_last
    order = last if layout == "nhwc" else torch.contiguous_format
    x, w = (_tensor(each).to(device, memory_format=order) for each in (case.x, case.w))
    b = _tensor(case.b) if device == "cpu" else None
    stride, dilation = [axis.stride for axis in p.axes], [axis.dilation for axis in p.axes]
    uneven = any(axis.pad_before != axis.pad_after for axis in p.axes)
    pad = [0 if uneven else axis.pad_before for axis in p.axes]
    pads = [each for axis in p.axes[::-1] for each in (axis.pad_before, axis.pad_after)]
    if (
        p.border is not Border.ZEROS
        or p.residual
        or (p.transposed and p.gradient)
        or (uneven and (p.transposed or p.gradient))
    ):
        raise ArgumentError(f"PyTorch has no one call for {p}")

    if p.gradient:
        function = getattr(torch.nn.grad, f"conv{rank}d_{p.gradient.lower()}")
        operands = (p.dst_shape, w, x) if p.gradient is Gradient.INPUT else (x, p.dst_shape, w)
        return lambda: function(*operands, stride, pad, dilation, p.groups)

    def padded() -> Any:
        return torch.nn.functional.pad(x, pads) if uneven else x

    extra, mkldnn = list(p.output_pads), torch.ops.mkldnn
    if not prepack:
        geometry = (stride, pad, dilation, p.transposed, extra, p.groups)
        return lambda: torch.convolution(padded(), w, b, *geometry)
    # These are the calls of PyTorch's own inference passes; others reorder the weights each time.
    steps = (pad, *[extra] * p.transposed, stride, dilation, p.groups)
    if layout == "nchw":
        w = torch._C._nn.mkldnn_reorder_conv2d_weight(w.to_mkldnn(), *steps)
        return lambda: torch.mkldnn_convolution(padded(), w, b, *steps)
    name = "convolution_transpose" if p.transposed else "convolution"
    w = getattr(mkldnn, f"_reorder_{name}_weight")(w, *steps, list(padded().shape))
    convolve = getattr(mkldnn, f"_{name}_pointwise").default
    return lambda: convolve(padded(), w, b, *steps, "none", [], "")


def _tensor(values: NDArray[Any]) -> Any:
    if values.dtype == DataType.BF16.dtype:
        return torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(values)
