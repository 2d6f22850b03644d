"""A model's inference or training step as a call, and the error of what that gives."""

from collections.abc import Callable
from typing import Any

import torch


def call_of(model: Any, x: Any, training: bool, autocast: Any = None) -> Callable[[], list[Any]]:
    """A call that gives the output, and for a step of SGD also the gradients."""
    if not training:
        return torch.no_grad()(lambda: [model(x)])  # type: ignore[no-any-return]
    parameters = list(model.parameters())
    optimizer = torch.optim.SGD(parameters, 1e-4, momentum=0.9, fused=x.is_cuda or None)

    def step() -> list[Any]:
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
            y = model(x)
        (y.float() - 1).square().mean().backward()
        optimizer.step()
        return [y.detach(), *(each.grad for each in parameters)]

    return step


def error_of(found: list[Any], expected: list[Any]) -> float:
    """The norm of the difference, as a share of that of `expected`."""
    own, right = (torch.cat([t.flatten().float() for t in each]) for each in (found, expected))
    return float((own - right).norm() / right.norm())
