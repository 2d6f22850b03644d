"""From the arguments of `torch.nn.functional`'s convolutions to those of the operator."""

from typing import Any, NamedTuple

import torch
from torch.overrides import handle_torch_function, has_torch_function_variadic

from convsel.errors import ArgumentError
from convsel.frontends.torch.operators import transforms  # noqa: F401 - it registers them
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.running.settings import TYPES

FUNCTIONS = {
    torch.conv1d: (1, False),
    torch.conv2d: (2, False),
    torch.conv3d: (3, False),
    torch.conv_transpose1d: (1, True),
    torch.conv_transpose2d: (2, True),
    torch.conv_transpose3d: (3, True),
}
"""The spatial axes of each, and whether it is transposed."""


class Call(NamedTuple):
    """The arguments of one of those functions. Only a transposed one has `output_padding`."""

    rank: int
    input: Any
    weight: Any
    bias: Any = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    output_padding: Any = None


def call_of(form: tuple[int, bool], args: Any, kwargs: Any) -> Call:
    """The arguments as they were given to a function of that `form`."""
    rank, transposed = form
    if not transposed:
        return Call(rank, *args, **kwargs)
    names = "input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"
    return Call(rank, **{"output_padding": 0, **dict(zip(names, args, strict=False)), **kwargs})


def on_pytorch(call: Call) -> Any:
    """What PyTorch's own function gives."""
    rank, x, w, bias, stride, padding, dilation, groups, extra = call
    if extra is None:
        plain = (torch.conv1d, torch.conv2d, torch.conv3d)[rank - 1]
        return plain(x, w, bias, stride, padding, dilation, groups)
    transposed = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)[rank - 1]
    return transposed(x, w, bias, stride, padding, extra, groups, dilation)


def refusal(*tensors: Any) -> str:
    """Why convsel cannot take some tensors, if it cannot."""
    for tensor in tensors:
        if tensor.dtype not in TYPES:
            return f"convsel has no {tensor.dtype}"
        if not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
            return f"convsel cannot use memory on {tensor.device}"
        if tensor.layout is not torch.strided or tensor.is_nested:
            return "convsel takes only plain strided tensors"
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and _is_virtual(type(tensor)):
            return f"a {type(tensor).__name__} computes in its own way"
    return ""


def _is_virtual(kind: Any) -> bool:
    if kind.__module__.startswith("torch._subclasses"):  # what compilers trace with
        return False
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_channels_last(tensor: Any) -> bool:
    """Whether PyTorch takes a tensor's strides for that format, and gives its results the same."""
    strides, shape = tensor.stride(), tensor.shape
    if len(strides) < 4 or not strides[1] or strides[1] > strides[-1]:
        return False
    least = strides[1] * shape[1]
    for axis in range(len(strides) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[0] >= least and least != strides[1])


def settings_of(call: Call, channels_last: bool, math: str, device: str) -> tuple[Any, ...]:
    """The fields of `Settings`. With `channels_last` the result is so whatever the operands are."""
    rank, x, w, _, stride, padding, dilation, groups, extra = call
    stride, dilation = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    if not isinstance(padding, str):
        pads = 2 * _per_axis("padding", padding, rank)
    elif padding == "valid" and extra is None:
        pads = (0,) * (2 * rank)
    elif padding == "same" and extra is None and max(stride) == 1:
        totals = [step * (int(size) - 1) for step, size in zip(dilation, w.shape[2:], strict=False)]
        pads = (*[each // 2 for each in totals], *[each - each // 2 for each in totals])
    else:
        raise ArgumentError(
            f"padding is {padding!r}; the names are 'valid' and, without a stride, 'same', and a"
            " transposed convolution takes neither"
        )
    extra = () if extra is None else _per_axis("output_padding", extra, rank)
    last = channels_last or (rank > 1 and (is_channels_last(x) or is_channels_last(w)))
    return stride, pads, dilation, extra, groups, last, math, device


def _per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name} is {value}, but the convolution has {rank} axes")
    return values if len(values) == rank else values * rank


def convolve(
    *fields: Any,
    channels_last: bool = False,
    math: str = "conv",
    device: str = "",
    frozen: bool = False,
) -> Any:
    """A `Call`, by its fields, on convsel. `torch.fx` records it as one node."""
    call = Call(*fields)
    x, w, bias = call.input, call.weight, call.bias
    if has_torch_function_variadic(x, w, bias):
        options = {"channels_last": channels_last, "math": math, "device": device, "frozen": frozen}
        return handle_torch_function(convolve, (x, w, bias), *fields, **options)
    if unbatched := x.dim() == call.rank + 1:
        call = Call(call.rank, x.unsqueeze(0), *call[2:])
    y = CONVOLUTION(call.input, w, bias, *settings_of(call, channels_last, math, device), frozen)
    return y.squeeze(0) if unbatched else y
