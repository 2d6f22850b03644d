"""`convert`, and the modules that it puts in a model."""

import copy
from typing import Any

import torch

from convsel.errors import ArgumentError
from convsel.integrations.torch.calls import Intercepted, WholeCall, use_threads
from convsel.integrations.torch.layers import Layers
from convsel.runtime.devices.lookup import DeviceLike, find_device


def convert(
    model: Any,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
    channels_last: bool = True,
    torch_threads: int | None = 1,
) -> Any:
    """A copy of a model whose Conv1d and Conv2d run on convsel, with its parameters frozen.

    The copy has the same `state_dict`. Its tensors stay on the CPU, whatever the OpenCL `device`.
    `channels_last` lets those within a call be in that faster format. On a CPU device, PyTorch gets
    `torch_threads` for the light layers in between; None is all.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"convert takes a torch.nn.Module, not {type(model).__name__}")
    if torch_threads is not None and torch_threads < 1:
        raise ArgumentError(f"torch_threads must be positive or None, not {torch_threads}")
    converted, own = _copy(model).requires_grad_(False), find_device(device)
    others = []
    for module in converted.modules():
        if not isinstance(module, torch.nn.Conv1d | torch.nn.Conv2d):
            others.append(module)
            continue
        module._convsel = Layers(None if device is None else own, enable_fast_math)
        if type(module) in _CLASSES:
            module.__class__ = _CLASSES[type(module)]
        elif not isinstance(module, _OnConvsel) and not isinstance(module.forward, Intercepted):
            module.forward = Intercepted(module)
    if converted in others and len(others) < len(list(converted.modules())):
        threads = torch_threads if own.facts.kind == "cpu" else None
        converted.forward = WholeCall(converted, channels_last, threads)
        for module in others:
            if any(each.dim() > 1 for each in module.parameters(recurse=False)):
                module.register_forward_pre_hook(_use_all_threads)
    return converted


def _copy(model: Any) -> Any:
    memo: dict[int, Any] = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise ArgumentError(
                f"{name or 'the model'} is TorchScript; convert it before scripting"
            )
        # The old weight_norm leaves a computed weight on the module, which deepcopy refuses.
        computed = (v for v in vars(module).values() if torch.is_tensor(v) and not v.is_leaf)
        memo |= {id(tensor): tensor.detach().clone() for tensor in computed}
    return copy.deepcopy(model, memo)


def _use_all_threads(*call: object) -> None:
    use_threads(all_of_them=True)


class _OnConvsel:
    """Takes the place of the one method through which PyTorch's convolutions compute."""

    def _conv_forward(self: Any, x: Any, weight: Any, bias: Any) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            x = torch.nn.functional.pad(x, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return self._convsel.convolve(
            x, weight, bias, self.stride, padding, self.dilation, self.groups
        )


class ConvselConv1d(_OnConvsel, torch.nn.Conv1d):  # type: ignore[misc]
    """`torch.nn.Conv1d` on convsel."""


class ConvselConv2d(_OnConvsel, torch.nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d` on convsel."""


_CLASSES = {torch.nn.Conv1d: ConvselConv1d, torch.nn.Conv2d: ConvselConv2d}
