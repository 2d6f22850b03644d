"""`report`: what runs each convolution of a model."""

from dataclasses import replace
from typing import Any

import torch

from convsel.errors import ArgumentError
from convsel.frontends.torch.conversion.modules import is_convertible
from convsel.frontends.torch.operators.calls import refusal
from convsel.frontends.torch.running.entries import COMPILED, Entry, Report


def report(model: Any) -> Report:
    """Each convolution module of a converted or compiled model, as it last ran."""
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"report takes a torch.nn.Module, not {type(model).__name__}")
    return Report(
        _entry(name or type(module).__name__, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.modules.conv._ConvNd)
    )


def _entry(name: str, module: Any) -> Entry:
    if not is_convertible(module):
        kind = f"{type(module).__module__}.{type(module).__name__}"
        return Entry.stayed(name, f"convsel has no stand-in for {kind}")
    compiled: list[Entry] = [COMPILED[each] for each in module.parameters() if each in COMPILED]
    if compiled:
        return replace(compiled[0], name=name)
    if not hasattr(module, "_convsel"):
        return Entry.stayed(name, "it was neither converted nor reached by the backend")
    latest = module._convsel.latest or refusal(*module.parameters())
    if not latest:
        return Entry(name, None, None, "the method depends on the input, and it has had none yet")
    return Entry.stayed(name, latest) if isinstance(latest, str) else Entry.of(name, latest)
