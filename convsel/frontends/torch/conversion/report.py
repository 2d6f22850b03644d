"""`report`: what runs each convolution of a model."""

from dataclasses import replace
from typing import Any

import torch

from convsel.frontends.torch.backend.records import compiled_entry
from convsel.frontends.torch.conversion.modules import (
    has_own_computation,
    is_converted,
    is_convertible,
)
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.operators.calls import refusal
from convsel.frontends.torch.running.convolution import compile_task
from convsel.frontends.torch.running.entries import Entry, Report
from convsel.frontends.torch.running.task import Task


def report(model: Any) -> Report:
    """Say what ran each convolution module of a converted or compiled model.

    Parameters
    ----------
    model : torch.nn.Module
        What `convert` or `torch.compile` returned. A method depends on the input, so the model
        should have been called.

    Returns
    -------
    tuple
        An entry for each convolution module, with its `name`, the `method` and `variant` of its
        last call, the `reason` for those, and what was `fused` into it. The method is None for a
        layer that stayed on PyTorch or has not run. The tuple prints as a line for each entry.

    Raises
    ------
    ArgumentError
        If `model` is not a module.

    Examples
    --------
    >>> import torch, convsel.torch
    >>> model = convsel.torch.convert(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3)))
    >>> print(convsel.torch.report(model))
    0: the method depends on the input, and it has had none yet
    """
    if not isinstance(model, torch.nn.Module):
        raise TorchArgumentError(f"report takes a torch.nn.Module, not {type(model).__name__}")
    return Report(
        _entry(name or type(module).__name__, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.modules.conv._ConvNd)
    )


def _entry(name: str, module: Any) -> Entry:
    if not is_convertible(module):
        kind = f"{type(module).__module__}.{type(module).__name__}"
        return Entry.stayed(name, f"convsel has no stand-in for {kind}")
    compiled = [entry for each in module.parameters() if (entry := compiled_entry(each))]
    if compiled:
        return replace(compiled[0], name=name)
    if not is_converted(module):
        return Entry.stayed(name, "it was neither converted nor reached by the backend")
    latest = module._convsel.latest or refusal(*module.parameters())
    if isinstance(latest, Task):
        executable, latest, *_ = compile_task(latest)
        if executable:
            selection = executable.selection
            return Entry(name, selection.method, selection.variant, selection.reason)
    if latest:
        return Entry.stayed(name, latest)
    if has_own_computation(module):
        return Entry.stayed(name, "its class calls PyTorch's functions itself, or it has not run")
    return Entry(name, None, None, "the method depends on the input, and it has had none yet")
