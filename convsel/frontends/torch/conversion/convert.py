"""`convert`."""

from typing import Any

import torch

from convsel.errors import ArgumentError
from convsel.frontends.torch.conversion.calls import Intercepted, WholeCall
from convsel.frontends.torch.conversion.copying import copy_of
from convsel.frontends.torch.conversion.layers import Layers
from convsel.frontends.torch.conversion.modules import CLASSES, OnConvsel, is_convertible
from convsel.frontends.torch.running.threads import use_all_threads
from convsel.runtime.lookup import DeviceLike, find_device


def convert(
    model: Any,
    *,
    device: DeviceLike = None,
    enable_fast_math: bool = False,
    channels_last: bool = True,
    torch_threads: int | None = 1,
    trainable: bool = False,
) -> Any:
    """A copy of a model, with the same `state_dict`, whose convolution modules run on convsel.

    Its parameters are frozen unless it is `trainable`. CUDA tensors are convolved where they are,
    and host tensors on `device`. `channels_last` lets images be in that faster format while the
    model cannot tell. On a CPU device, a frozen model leaves PyTorch `torch_threads` for the light
    layers in between; None is all.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"convert takes a torch.nn.Module, not {type(model).__name__}")
    if torch_threads is not None and torch_threads < 1:
        raise ArgumentError(f"torch_threads must be positive or None, not {torch_threads}")
    own, converted = find_device(device), copy_of(model)
    if not trainable:
        converted.requires_grad_(False)
    others = []
    for module in converted.modules():
        if not is_convertible(module):
            others.append(module)
            continue
        module._convsel = Layers(None if device is None else own, enable_fast_math, trainable)
        if type(module) in CLASSES and "forward" not in vars(module):
            module.__class__ = CLASSES[type(module)]
        elif not isinstance(module, OnConvsel):
            module.forward = Intercepted(module)
    if converted in others and len(others) < len(list(converted.modules())):
        threads = torch_threads if own.facts.kind == "cpu" and not trainable else None
        converted.forward = WholeCall(converted, channels_last, threads)
        for module in others if threads else ():
            has_matrix = any(each.dim() > 1 for each in module.parameters(recurse=False))
            if has_matrix and use_all_threads not in module._forward_pre_hooks.values():
                module.register_forward_pre_hook(use_all_threads)
    return converted
