"""What Dynamo's graph says of its values."""

from typing import Any

import torch

from convsel.frontends.torch.operators.calls import refusal
from convsel.frontends.torch.private_api import example_size, is_alias_of
from convsel.problem.checks import MAX_ELEMENTS

GPU_TYPES = {"cuda"}
"""Where convsel's norms and pools run. Their kernels are written for a GPU."""


def example_value(node: Any) -> Any:
    """Return the fake value that Dynamo has traced with."""
    return node.meta.get("example_value", node.meta.get("val"))


def aliases(node: Any, source: Any) -> bool:
    """Return whether two nodes' values are tensors that share their memory."""
    result, operand = example_value(node), example_value(source)
    return torch.is_tensor(result) and torch.is_tensor(operand) and is_alias_of(result, operand)


def function_of(node: Any) -> Any:
    """Return the function or the method of a tensor that a node calls."""
    return getattr(torch.Tensor, node.target, None) if node.op == "call_method" else node.target


def is_size_query(node: Any) -> bool:
    """Return whether a node only asks for a tensor's sizes."""
    return node.op == "call_method" and node.target in ("size", "dim", "numel")


def has_gpu_kernels(x: Any) -> bool:
    """Return whether convsel's norms and pools can take a traced batch of images or volumes."""
    if refusal(x) or x.dtype is torch.float64 or x.device.type not in GPU_TYPES:
        return False
    return x.dim() in (4, 5) and bool(example_size(x.numel())) and bool(x.numel() <= MAX_ELEMENTS)
