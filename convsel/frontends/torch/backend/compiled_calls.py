"""The operators that Inductor's graphs call in place of the convolution and its two gradients.

By then the operands have been checked and the derivatives taken. To pass all the settings through
autograd once more would take longer than a GPU needs for most layers.
"""

import hashlib
import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import torch

from convsel.frontends.torch.operators.library import (
    CONVOLUTION,
    INPUT_GRADIENT,
    LIBRARY,
    WEIGHT_GRADIENT,
)
from convsel.frontends.torch.private_api import inductor_pass_base
from convsel.frontends.torch.running.convolution import build_together, run_task
from convsel.frontends.torch.running.settings import Settings
from convsel.frontends.torch.running.task import task_of
from convsel.problem.enums import Gradient


@cache
def _settings_of(text: str) -> Settings:
    return Settings.hashable(json.loads(text))


def _define(operator: Any, gradient: Gradient | None) -> Any:
    def real(first: Any, second: Any, third: Any, text: str) -> Any:
        task = task_of(gradient, first, second, third, _settings_of(text))
        return run_task(task, first, second, None if gradient else third)

    def fake(first: Any, second: Any, third: Any, text: str) -> Any:
        return operator(first, second, third, *_settings_of(text), False)

    name = f"compiled_{operator.overloadpacket.__name__}"
    third = "SymInt[] size" if gradient else "Tensor? bias"
    LIBRARY.define(f"{name}(Tensor first, Tensor second, {third}, str settings) -> Tensor")
    for backend in ("CPU", "CUDA"):
        LIBRARY.impl(name, real, backend)
    torch.library.register_fake(f"convsel::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.convsel, name).default


_GRADIENTS = {CONVOLUTION: None, INPUT_GRADIENT: Gradient.INPUT, WEIGHT_GRADIENT: Gradient.WEIGHT}
_COMPILED = {operator: _define(operator, gradient) for operator, gradient in _GRADIENTS.items()}


class CompiledCalls(inductor_pass_base()):  # type: ignore[misc]
    """Inductor's last pass over a forward or a backward graph."""

    def __call__(self, graph: Any) -> None:
        """Replace the operators, and build together the kernels of those with fixed sizes."""
        tasks = defaultdict(list)
        for node in graph.nodes:
            if node.target not in _COMPILED or node.args[-1]:  # frozen weights are packed once
                continue
            operands, text = node.args[:3], json.dumps(node.args[3:-1])
            first, second, third = torch.fx.map_arg(operands, lambda each: each.meta["val"])
            task = task_of(_GRADIENTS[node.target], first, second, third, _settings_of(text))
            sizes = (*task.input_shape, *task.weight_shape)
            if all(type(size) is int for size in sizes) and sizes[0]:
                tasks[task.place, task.settings.device].append(task)
            node.target, node.args = _COMPILED[node.target], (*operands, text)
            if traced := node.meta.get("eager_input_vals"):  # Inductor keeps to their strides
                node.meta["eager_input_vals"] = (*traced[0][:3], text), {}
        for on_one_device in tasks.values():
            build_together(on_one_device)

    def uuid(self) -> bytes:
        """Return the key by which Inductor's cache knows this version of the pass."""
        return hashlib.sha256(Path(__file__).read_bytes()).digest()
