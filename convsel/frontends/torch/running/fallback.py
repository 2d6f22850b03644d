"""The operators on PyTorch's own kernels, for a task that convsel cannot run."""

from typing import Any

import torch

from convsel.frontends.torch.running.task import Task
from convsel.problem.enums import Gradient


def run_on_pytorch(task: Task, first: Any, second: Any, bias: Any, result: Any) -> Any:
    """Fill `result` from an operator's two tensors, and return it."""
    if not (first.numel() or (task.gradient is None and result.numel())):
        return result.zero_()
    if task.gradient is Gradient.INPUT:
        x, w, dy = result, second, first
    else:
        x, w, dy = first, result if task.gradient else second, second
    s, rank = task.settings, len(task.settings.stride)
    before, after = s.padding[:rank], s.padding[rank:]
    # PyTorch pads both ends of an axis alike, so any more at the far end is added to the input.
    more = [n for low, high in zip(before, after, strict=True) for n in (high - low, 0)][::-1]
    x = torch.constant_pad_nd(x, more) if any(more) else x
    output_padding = s.output_padding or [0] * rank
    geometry = s.stride, before, s.dilation, bool(s.output_padding), output_padding, s.groups
    if task.gradient is None:
        return result.copy_(torch.convolution(x, w, bias, *geometry))
    wanted = [task.gradient is Gradient.INPUT, task.gradient is Gradient.WEIGHT, False]
    dx, dw, _ = torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, wanted)
    return result.copy_(dw if wanted[1] else dx[tuple(map(slice, task.input_shape))])
