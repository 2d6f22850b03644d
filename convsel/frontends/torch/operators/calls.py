"""From the arguments of `torch.nn.functional`'s convolutions to those of the operator."""

from typing import Any, NamedTuple

import torch
from torch.overrides import handle_torch_function, has_torch_function_variadic

from convsel.frontends.torch.errors import TorchArgumentError, TorchArgumentTypeError
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.operators.transforms import autocast_dtype, call_operator
from convsel.frontends.torch.private_api import (
    convolution_memory_format,
    is_in_functorch_transform,
    is_tracer_tensor_type,
)
from convsel.frontends.torch.running.settings import TYPES, Settings
from convsel.frontends.torch.running.tensors import in_format

FUNCTIONS = {
    torch.conv1d: (1, False),
    torch.conv2d: (2, False),
    torch.conv3d: (3, False),
    torch.conv_transpose1d: (1, True),
    torch.conv_transpose2d: (2, True),
    torch.conv_transpose3d: (3, True),
}
"""The number of spatial axes of each function, and whether it is transposed."""

_NOT_INTEGERS = (float, str, type(None))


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
    """Bind the arguments that were given to a function, whose value in `FUNCTIONS` is `form`."""
    rank, transposed = form
    if not transposed:
        return Call(rank, *args, **kwargs)
    names = "input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"
    return Call(rank, **{"output_padding": 0, **dict(zip(names, args, strict=False)), **kwargs})


def on_pytorch(call: Call) -> Any:
    """Run a call with PyTorch's own function."""
    rank, x, w, bias, stride, padding, dilation, groups, output_padding = call
    if output_padding is None:
        plain = (torch.conv1d, torch.conv2d, torch.conv3d)[rank - 1]
        return plain(x, w, bias, stride, padding, dilation, groups)
    transposed = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)[rank - 1]
    return transposed(x, w, bias, stride, padding, output_padding, groups, dilation)


def convolve(
    *fields: Any,
    channels_last: bool = False,
    math: str = "conv",
    device: str = "",
    frozen: bool = False,
    arranges: bool = False,
) -> Any:
    """Run a `Call`, given by its fields, on convsel. `torch.fx` records this as one node.

    With `arranges`, any copy of an operand to the result's format is made before the operator,
    where a compiler can fuse it and the backward pass can use it too.
    """
    call = Call(*fields)
    x, w, bias = call.input, call.weight, call.bias
    if has_torch_function_variadic(x, w, bias):
        options = {"channels_last": channels_last, "math": math, "device": device, "frozen": frozen}
        return handle_torch_function(convolve, (x, w, bias), *fields, **options, arranges=arranges)
    if unbatched := x.dim() == call.rank + 1:
        call = Call(call.rank, x.unsqueeze(0), *call[2:])
    settings = settings_of(call, channels_last, math, device)
    x = call.input
    if arranges and not is_in_functorch_transform():  # `vmap` has no memory formats
        x, w = in_format(x, settings.channels_last), in_format(w, settings.channels_last)
    y = call_operator(CONVOLUTION, x, w, bias, *settings, frozen)
    return y.squeeze(0) if unbatched else y


def refusal(*tensors: Any) -> str:
    """Return why convsel cannot take some tensors, or an empty string if it can."""
    for tensor in tensors:
        if tensor.dtype not in TYPES:
            return f"convsel has no {tensor.dtype}"
        if not (tensor.is_cpu or (tensor.is_cuda and not torch.version.hip)):
            return f"convsel cannot use memory on {tensor.device}"
        if tensor.layout is not torch.strided or tensor.is_nested:
            return "convsel takes only plain strided tensors"
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) and _has_dispatch(type(tensor)):
            return f"a {type(tensor).__name__} computes in its own way"
    return ""


def _has_dispatch(kind: Any) -> bool:
    overrides = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return overrides and not is_tracer_tensor_type(kind)


def is_channels_last(tensor: Any) -> bool:
    """Return whether PyTorch reads a tensor's strides as channels-last. It need not be dense."""
    strides, shape = tensor.stride(), tensor.shape
    if len(strides) < 4 or not strides[1] or strides[1] > strides[-1]:
        return False
    least = strides[1] * shape[1]
    for axis in range(len(strides) - 1, 1, -1):
        if strides[axis] < least:
            return False
        least = strides[axis] * shape[axis]
    return bool(strides[0] >= least and least != strides[1])


def settings_of(call: Call, channels_last: bool, math: str, device: str) -> Settings:
    """Return the operator's settings for a call whose input has a batch.

    With `channels_last` the result has that format. Otherwise it has the format of PyTorch's.
    """
    rank, _, w, _, stride, padding, dilation, groups, extra = call
    stride, dilation = _per_axis("stride", stride, rank), _per_axis("dilation", dilation, rank)
    if not isinstance(padding, str):
        pads = 2 * _per_axis("padding", padding, rank)
    elif padding == "valid" and extra is None:
        pads = (0,) * (2 * rank)
    elif padding == "same" and extra is None and max(stride) == 1:
        totals = [step * (int(size) - 1) for step, size in zip(dilation, w.shape[2:], strict=False)]
        pads = (*[each // 2 for each in totals], *[each - each // 2 for each in totals])
    else:
        raise TorchArgumentError(
            f"padding is {padding!r}; the names are 'valid' and, without a stride, 'same', and a"
            " transposed convolution takes neither"
        )
    extra = () if extra is None else _per_axis("output_padding", extra, rank)
    geometry = stride, pads, dilation, extra, groups
    return Settings(*geometry, channels_last or _gives_channels_last(call, *geometry), math, device)


def _gives_channels_last(
    call: Call, stride: Any, pads: Any, dilation: Any, extra: Any, groups: int
) -> bool:
    """Some of PyTorch's kernels keep that format of an operand, and others do not."""
    x, w, rank = call.input, call.weight, call.rank
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return rank > 1 and (is_channels_last(x) or is_channels_last(w))
    if torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
        x, w = _like_cast(x), _like_cast(w)
    if rank == 1:  # PyTorch adds a height, and ignores the format of the input
        if w.dim() != 3 or w.stride(1) > w.stride(2) or not is_channels_last(w := w.unsqueeze(2)):
            return False
        x, stride, dilation = x.unsqueeze(2), (1, *stride), (1, *dilation)
        pads, extra = (0, *pads[1:]), extra and (0, *extra)
    elif is_channels_last(x) or is_channels_last(w):
        library = torch.backends.cudnn if x.is_cuda else torch.backends.mkldnn
        if rank == 2 and x.dtype is not torch.float64 and library.enabled:
            return True  # the usual case, in which every kernel keeps it
        pads = pads[rank:]
    else:
        return False
    geometry = stride, pads, dilation, bool(extra), extra or (0,) * len(stride), groups
    try:
        return convolution_memory_format(x, w, *geometry) is not torch.contiguous_format
    except RuntimeError:  # the operator names what is wrong with the arguments
        return False


def _like_cast(tensor: Any) -> Any:
    """Return a tensor with the type and strides that autocast gives an operand."""
    dtype = autocast_dtype(tensor)
    return tensor if dtype is tensor.dtype else torch.empty_like(tensor, dtype=dtype)


def _per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    if type(value) is int:
        return (value,) * rank
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    for each in values:
        if isinstance(each, _NOT_INTEGERS):
            raise TorchArgumentTypeError(f"{name} must be an integer or integers, not {value!r}")
    if len(values) not in (1, rank):
        raise TorchArgumentError(f"{name} is {value}, but the convolution has {rank} axes")
    return values if len(values) == rank else values * rank
