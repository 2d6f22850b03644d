"""The operators that Inductor's graphs call in place of the convolution and its two gradients.

By then the operands have been checked and the derivatives taken. To pass all the settings through
autograd once more would take longer than a GPU needs for most layers.
"""

import hashlib
import json
from collections import defaultdict
from functools import cache
from operator import getitem
from pathlib import Path
from typing import Any

import torch

from convsel.frontends.torch.backend.norm_operators import (
    NORM_GRADIENTS,
    operands_of,
)
from convsel.frontends.torch.backend.norm_sums import fuse_norm_sums
from convsel.frontends.torch.operators.library import (
    CONVOLUTION,
    INPUT_GRADIENT,
    WEIGHT_GRADIENT,
    define_operator,
)
from convsel.frontends.torch.private_api import inductor_pass_base, is_known
from convsel.frontends.torch.running.convolution import build_together, run_task
from convsel.frontends.torch.running.normalization import NormTask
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
    schema = f"{name}(Tensor first, Tensor second, {third}, str settings) -> Tensor"
    return define_operator(schema, real, fake)


_GRADIENTS = {CONVOLUTION: None, INPUT_GRADIENT: Gradient.INPUT, WEIGHT_GRADIENT: Gradient.WEIGHT}
_COMPILED = {operator: _define(operator, gradient) for operator, gradient in _GRADIENTS.items()}


def _take_in_addition(gradients: Any) -> None:
    """A result with two readers has a gradient of two terms, which the kernels add as they load."""
    total, traced = gradients.args[0], gradients.meta.get("eager_input_vals")
    if total.target is not torch.ops.aten.add.Tensor or total.kwargs or len(total.users) > 1:
        return
    if traced and all(_is_result_like(term, total.meta["val"]) for term in total.args):
        gradients.args = (*total.args, *gradients.args[2:])
        gradients.meta["eager_input_vals"] = (traced[0][0], traced[0][0], *traced[0][2:]), {}
        total.graph.erase_node(total)


def _is_result_like(term: Any, like: Any) -> bool:
    """Whether one of convsel's operators gives a term. Inductor fuses the addition of any other."""
    if not isinstance(term, torch.fx.Node):
        return False
    producer, value = term.args[0] if term.target is getitem else term, term.meta["val"]
    if getattr(producer.target, "namespace", "") != "convsel" or value.dim() != like.dim():
        return False
    pairs = zip((*value.shape, *value.stride()), (*like.shape, *like.stride()), strict=True)
    return value.dtype is like.dtype and all(is_known(found == wanted) for found, wanted in pairs)


def _norm_task(node: Any) -> NormTask:
    tensors = dict(torch.fx.map_arg(operands_of(node), lambda each: each.meta["val"]))
    text = tensors.pop("settings")
    return NormTask.of(tensors, text)


class CompiledCalls(inductor_pass_base()):  # type: ignore[misc]
    """Inductor's last pass over a forward or a backward graph."""

    def __call__(self, graph: Any) -> None:
        """Replace the operators, and build together the kernels of those with fixed sizes."""
        tasks, norms = defaultdict(list), defaultdict(list)
        for node in graph.find_nodes(op="call_function", target=NORM_GRADIENTS):
            _take_in_addition(node)
        fuse_norm_sums(graph)
        for norm in map(_norm_task, filter(operands_of, graph.nodes)):
            if all(type(size) is int for size in norm.shape):
                norms[norm.place, ""].append(norm.plan())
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
        for device, on_that_device in tasks.items():
            build_together(on_that_device, norms[device])

    def uuid(self) -> bytes:
        """Return the key by which Inductor's cache knows this version of the pass."""
        return _package_digest()


@cache
def _package_digest() -> bytes:
    """A cached graph names variants and their sizes, which any file of convsel may change."""
    files = sorted(Path(__file__).parents[3].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()
