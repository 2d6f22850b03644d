"""Finding the norms of Dynamo's graph that use their input's own statistics, and what follows them.

A norm, the residual that is added to it and their activation become one call of `normalize`.
"""

import inspect
import json
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from convsel.frontends.torch.backend.examples import (
    aliases,
    example_value,
    function_of,
    has_gpu_kernels,
)
from convsel.frontends.torch.backend.layout_agnostic import is_idle_dropout
from convsel.frontends.torch.backend.norm_operators import normalize
from convsel.frontends.torch.backend.resampling import can_replace
from convsel.frontends.torch.operators.calls import refusal
from convsel.frontends.torch.running.normalization import NormSettings
from convsel.graph.operators.norm_plans import PIECEWISE_LINEAR, Norm

_Activation = tuple[str, float, float]
_ACTIVATIONS: dict[Any, Callable[..., _Activation]] = {
    **dict.fromkeys(
        (functional.relu, torch.relu, torch.relu_, torch.Tensor.relu, torch.Tensor.relu_),
        lambda inplace=False: ("RELU", 0, 0),
    ),
    functional.relu6: lambda inplace=False: ("LU_BOUNDED_RELU", 6, 0),
    functional.hardtanh: lambda min_val=-1, max_val=1, inplace=False: (
        "LU_BOUNDED_RELU",
        max_val,
        min_val,
    ),
    functional.leaky_relu: lambda negative_slope=0.01, inplace=False: (
        "LEAKY_RELU",
        negative_slope,
        0,
    ),
    functional.silu: lambda inplace=False: ("SWISH", 1, 0),
    functional.hardswish: lambda inplace=False: ("HARD_SWISH", 0, 0),
}
"""Each takes the arguments after the input, and gives the kernels' name and its two numbers."""
_ADDITIONS = (operator.add, operator.iadd, torch.add, torch.Tensor.add, torch.Tensor.add_)


class _NormCall(NamedTuple):
    x: Any
    weight: Any
    bias: Any
    running: tuple[Any, ...]
    settings: NormSettings


def route_norms(graph: Any, training: bool) -> None:
    """Change a graph. Running statistics are updated by the kernels only in `training`."""
    for node in list(graph.nodes):
        call = _norm_call(node)
        if call is None or (call.running and not training):
            continue
        chain, residual, activation = _followers(node)
        if not _is_undisturbed(chain, call):
            chain, residual, activation = [node], None, None
        if not can_replace(chain[-1], call.x):
            continue
        settings = call.settings
        if activation:
            settings = settings._replace(norm=Norm(*settings.norm[:3], *activation))
        last = chain.pop()
        last.op, last.target, last.kwargs = "call_function", normalize, {}
        last.args = call.x, residual, call.weight, call.bias, call.running, json.dumps(settings)
        for each in reversed(chain):
            graph.erase_node(each)


def _norm_call(node: Any) -> _NormCall | None:
    """Return a node's arguments if it is a norm that the kernels can compute."""
    if node.target not in (functional.batch_norm, functional.instance_norm, functional.group_norm):
        return None
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    given, across_batch = bound.arguments, node.target is functional.batch_norm
    x = example_value(given["input"])
    running = tuple(filter(None, (given.get("running_mean"), given.get("running_var"))))
    numbers = given.get("num_groups", 1), given["eps"], given["momentum"] if running else 0
    uses_own = given.get("training", given.get("use_input_stats", True)) is True
    if not (uses_own and has_gpu_kernels(x) and all(type(n) in (int, float) for n in numbers)):
        return None
    vectors = [example_value(each) for each in (given["weight"], given["bias"]) if each]
    statistics = list(map(example_value, running))
    if any(refusal(each) or each.dim() != 1 for each in vectors + statistics) or not all(
        across_batch and each.dtype is torch.float32 and each.is_contiguous() for each in statistics
    ):
        return None
    channels = int(x.shape[1])
    size = channels // given.get("num_groups", channels)
    settings = NormSettings(Norm(size, *numbers[1:]), across_batch)
    return _NormCall(given["input"], given["weight"], given["bias"], running, settings)


def _followers(norm: Any) -> tuple[list[Any], Any, _Activation | None]:
    """Return the nodes that can be computed with a norm, their residual and their activation."""
    chain, residual = [norm], None
    if (user := _only_user(norm)) and (residual := _residual_of(user, norm)):
        chain.append(user)
    nodes, activation = _activation_after(chain[-1])
    if activation and residual and activation[0] not in PIECEWISE_LINEAR:
        return chain, residual, None
    chain += nodes
    while (user := _only_user(chain[-1])) and is_idle_dropout(user.target, user.args, user.kwargs):
        chain.append(user)
    return chain, residual, activation


def _only_user(node: Any) -> Any:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _residual_of(node: Any, norm: Any) -> Any:
    """Return the other term, if a node adds one like the norm's result and does not change it."""
    if function_of(node) not in _ADDITIONS or node.kwargs or len(node.all_input_nodes) != 2:
        return None
    other = node.args[node.args[0] is norm]
    value, y = example_value(other), example_value(norm)
    if not torch.is_tensor(value) or refusal(value) or aliases(node, other):
        return None
    dtypes = {value.dtype, y.dtype, example_value(norm.all_input_nodes[0]).dtype}
    return other if len(dtypes) == 1 and value.shape == y.shape else None


def _activation_after(node: Any) -> tuple[list[Any], _Activation | None]:
    users = list(node.users)
    if len(users) == 1 and function_of(user := users[0]) in _ACTIVATIONS:
        if user.all_input_nodes == [node] and user.args:
            return users, _ACTIVATIONS[function_of(user)](*user.args[1:], **user.kwargs)
    elif len(users) == 2 and function_of(users[0]) in (torch.sigmoid, torch.Tensor.sigmoid):
        gate, product = users
        is_product = product.target is operator.mul and set(product.args) == {node, gate}
        if is_product and _only_user(gate) is product:
            return users, ("SWISH", 1, 0)
    return [], None


def _is_undisturbed(chain: list[Any], call: _NormCall) -> bool:
    """The call will be where its last node is. Nothing in between may touch what the norm reads.

    Nor may a node without a tensor for its result come between, as it may switch gradients off.
    """
    operands = list(filter(None, (call.x, call.weight, call.bias, *call.running)))
    residuals = [each for node in chain[1:] for each in node.all_input_nodes if each not in chain]
    node, watched = chain[0], operands
    while (node := node.next) is not chain[-1].next:
        if node in chain:
            watched = operands + residuals
        elif node.op.startswith("call") and (
            not torch.is_tensor(example_value(node))
            or any(aliases(each, other) for each in node.all_input_nodes for other in watched)
        ):
            return False
    return True
