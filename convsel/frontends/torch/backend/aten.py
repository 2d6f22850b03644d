"""The ATen operators that have a counterpart in convsel's graphs."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from convsel.frontends.torch.backend.norm_operators import NORMALIZE
from convsel.frontends.torch.backend.resampling import UPSAMPLE
from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.private_api import example_size
from convsel.frontends.torch.running.settings import Settings
from convsel.graph.activations import clip, gelu, hard_sigmoid, hard_swish, mish, swish
from convsel.graph.formula import Formula

aten = torch.ops.aten

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
"""The graph's elementwise kernels compute in float32, so float64 is left out."""


def _scaled(x: Formula, factor: float) -> Formula:
    return x if factor == 1 else ("multiply", x, factor)


def _clamp(x: Formula, min: Formula | None = None, max: Formula | None = None) -> Formula:
    return clip(x, -math.inf if min is None else min, math.inf if max is None else max)


def _elu(x: Formula, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Formula:
    if input_scale == 1:
        return _scaled(("elu", x, alpha), scale)
    negative = "multiply", ("expm1", ("multiply", x, input_scale)), alpha
    return _scaled(("where", ("less", 0.0, x), x, negative), scale)


FORMULAS: dict[Any, Callable[..., Formula]] = {
    aten.add.Tensor: lambda x, y, alpha=1: ("add", x, _scaled(y, alpha)),
    aten.sub.Tensor: lambda x, y, alpha=1: ("subtract", x, _scaled(y, alpha)),
    aten.mul.Tensor: lambda x, y: ("multiply", x, y),
    aten.div.Tensor: lambda x, y: ("divide", x, y),
    aten.neg.default: lambda x: ("multiply", x, -1.0),
    aten.abs.default: lambda x: ("fabs", x),
    aten.relu.default: lambda x: ("larger", x, 0.0),
    aten.clamp.default: _clamp,
    aten.clamp_min.default: _clamp,
    aten.hardtanh.default: lambda x, min_val=-1.0, max_val=1.0: clip(x, min_val, max_val),
    aten.leaky_relu.default: lambda x, negative_slope=0.01: ("leaky_relu", x, negative_slope),
    aten._prelu_kernel.default: lambda x, weight: ("leaky_relu", x, weight),
    aten.sigmoid.default: lambda x: ("sigmoid", x),
    aten.tanh.default: lambda x: ("tanh", x),
    aten.silu.default: swish,
    aten.hardsigmoid.default: hard_sigmoid,
    aten.hardswish.default: hard_swish,
    aten.mish.default: mish,
    aten.gelu.default: gelu,
    aten.elu.default: _elu,
}
"""The formula of each elementwise operator. The parameters have the names of ATen's schemas."""

BATCH_NORMS = {
    aten._native_batch_norm_legit_no_training.default: False,
    aten.native_batch_norm.default: True,
    aten.cudnn_batch_norm.default: True,
}
"""The forms of batch norm, and whether each has an argument that says if it is training."""

MAXIMUM_POOLS = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}
AVERAGE_POOLS = {aten.avg_pool2d.default: 2, aten.avg_pool3d.default: 3}
"""The number of axes along which each pools."""

PADS = {
    aten.constant_pad_nd.default: "constant",
    **{getattr(aten, f"reflection_pad{rank}d").default: "reflect" for rank in (1, 2, 3)},
    **{getattr(aten, f"replication_pad{rank}d").default: "edge" for rank in (1, 2, 3)},
}
"""The mode of each, as `numpy.pad` names it."""

RESHAPES = (
    *(aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default),
    *(aten.squeeze.dim, aten.squeeze.dims),
)
VIEWS = (
    aten.permute.default,
    aten.alias.default,
    aten.detach.default,
    aten.slice.Tensor,
    *RESHAPES,
)
"""Operators whose result shares the memory of their input."""
STARTERS = (CONVOLUTION, NORMALIZE, UPSAMPLE)
"""The operators that are worth a partition of their own. Each sets the format of its result."""

_WITH_MORE_RESULTS = (*BATCH_NORMS, *MAXIMUM_POOLS, NORMALIZE)
_OTHERS = (
    *VIEWS,
    *MAXIMUM_POOLS,
    *AVERAGE_POOLS,
    *PADS,
    aten.clone.default,
    aten.cat.default,
    aten.mean.dim,
    UPSAMPLE,
)
_LONGEST_WINDOW = 64

_STEP_FUNCTIONS = {
    *(aten.floor, aten.ceil, aten.round, aten.trunc, aten.frac, aten.sign, aten.floor_divide),
    *(aten.remainder, aten.fmod, aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge),
}
"""Operators whose result can jump when the last bit of an operand changes."""


def find_exact_products(graph: Any) -> set[Any]:
    """Return the products and quotients that reach a step function before any convolution.

    With whole numbers, `conv(x) / 9 == 1` is exact. It is not once the weights are divided by 9,
    and fusion cannot see beyond its partition, so these are left to PyTorch.
    """
    sensitive = set[Any]()
    for node in reversed(graph.nodes):
        if isinstance(node.meta.get("val"), torch.SymInt):
            continue
        if _is_step_function(node) or (node in sensitive and node.target is not CONVOLUTION):
            sensitive.update(node.all_input_nodes)
    scaling = aten.mul.Tensor, aten.div.Tensor, aten.mean.dim, *AVERAGE_POOLS
    return {node for node in sensitive if node.target in scaling}


def find_constants(graph: Any, parameters: list[Any]) -> set[Any]:
    """Return the parameters of fixed sizes, and all the nodes that follow from them alone."""
    constants = {node for node in parameters if _has_fixed_size(node.meta.get("val"))}
    for node in graph.nodes:
        is_aten = getattr(node.target, "namespace", "") == "aten"
        is_pure = is_aten and torch.Tag.nondeterministic_seeded not in node.target.tags
        can_fold = is_pure or node.target in (operator.getitem, UPSAMPLE)
        if can_fold and constants >= {*node.all_input_nodes}:
            value = node.meta.get("val")
            if all(map(_has_fixed_size, value if isinstance(value, tuple | list) else [value])):
                constants.add(node)
    return constants


def is_importable(node: Any, constants: set[Any]) -> bool:
    """Return whether a node of a functional ATen graph can be translated into a convsel graph."""
    if node.target is operator.getitem:
        return node.args[0].target in _WITH_MORE_RESULTS and is_importable(node.args[0], constants)
    if node.op != "call_function" or node in constants:
        return False
    if node.target in _WITH_MORE_RESULTS and any(user.args[1:] != (0,) for user in node.users):
        return False
    if node.target is CONVOLUTION:
        return _has_kernels(node.meta["val"]) and _has_constant_parameters(node, constants)
    if node.target is NORMALIZE:
        return node.args[0] not in constants and constants >= {*filter(None, node.args[2:4])}
    if node.target in BATCH_NORMS:
        is_training = BATCH_NORMS[node.target] and node.args[5]
        return not is_training and _has_constant_parameters(node, constants)
    if node.target not in FORMULAS and node.target not in _OTHERS:
        return False
    output = tensor_of(node)
    operands_fit = _has_kernels(output) and all(
        _has_kernels(value := each.meta.get("val"))
        and (each in constants or (value.dtype, value.device) == (output.dtype, output.device))
        for each in node.all_input_nodes
    )
    return operands_fit and (node.target in FORMULAS or _has_usual_arguments(node, output))


def tensor_of(node: Any) -> Any:
    """Return the traced value of a node, or the first if it has several."""
    value = node.meta.get("val")
    return value[0] if isinstance(value, tuple | list) else value


def arguments_of(node: Any) -> dict[str, Any]:
    """Return all the arguments of an operator's node, by the names in its schema."""
    normalized = node.normalized_arguments(None, normalize_to_only_use_kwargs=True)
    return dict(normalized.kwargs)


def _has_usual_arguments(node: Any, output: Any) -> bool:
    """Whether a view, a pool, a pad, a mean or a concatenation is one that the graph has."""
    values = [each.meta["val"] for each in node.all_input_nodes]
    if not all(example_size(each.numel()) and each.dim() for each in (*values, output)):
        return False
    given, x = arguments_of(node), values[0]
    if node.target is aten.slice.Tensor:
        return type(x.shape[given["dim"]]) is int
    if node.target is aten.cat.default:
        return all(each.dtype is output.dtype for each in values)
    if node.target is aten.mean.dim:
        return x.dim() > 2 and sorted(a % x.dim() for a in given["dim"] or ()) == [
            *range(2, x.dim())
        ]
    if node.target in PADS:
        return _is_border(node, *node.args[1:], **node.kwargs)
    if "kernel_size" in given:
        return max(given["kernel_size"]) <= _LONGEST_WINDOW and not given.get("divisor_override")
    return True


def _is_border(node: Any, pads: list[int], value: float = 0) -> bool:
    """Whether only convolutions read a pad. Inductor fuses any other into its reader."""
    is_spatial = len(pads) <= 2 * (node.meta["val"].dim() - 2)
    readers = (
        user.target is CONVOLUTION and not Settings(*user.args[3:-1]).output_padding
        for user in node.users
    )
    return is_spatial and min(pads, default=0) >= 0 and value == 0 and all(readers)


def memory_order(tensor: Any) -> tuple[int, ...]:
    """Return the axes of a traced tensor as they lie in memory, outermost first."""
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    keys = [(example_size(stride) or 0, example_size(size) or 0) for stride, size in pairs]
    return tuple(sorted(range(tensor.dim()), key=keys.__getitem__, reverse=True))


def _is_step_function(node: Any) -> bool:
    if node.target is aten._to_copy.default:
        return not node.meta["val"].is_floating_point()
    packet = getattr(node.target, "overloadpacket", None)
    return packet in _STEP_FUNCTIONS or node.target is aten.div.Tensor_mode


def _has_constant_parameters(node: Any, constants: set[Any]) -> bool:
    parameters = (each for each in node.args[1:] if isinstance(each, torch.fx.Node))
    return node.args[0] not in constants and constants.issuperset(parameters)


def _has_kernels(value: Any) -> bool:
    return (
        torch.is_tensor(value)
        and value.dtype in _TYPES
        and value.layout is torch.strided
        and None not in map(example_size, (*value.shape, *value.stride()))
    )


def _has_fixed_size(value: Any) -> bool:
    return (
        torch.is_tensor(value)
        and value.layout is torch.strided
        and (value.is_cpu or value.is_cuda)
        and not (value.is_conj() or value.is_neg())
        and all(type(size) is int for size in (*value.shape, *value.stride()))
    )
