"""The operators for a normalization with its residual and activation, and for its gradients.

Only the backend puts them in a graph, once it has checked their operands.
"""

from typing import Any

import torch

from convsel.frontends.torch.operators.library import define_operator
from convsel.frontends.torch.running.normalization import NormTask, norm_settings, run_norm
from convsel.frontends.torch.running.tensors import in_format

_OPERANDS = "Tensor src, Tensor? residual, Tensor? weight, Tensor? bias, Tensor? partials"
_NAMES: dict[Any, list[str]] = {}


def named_tensors(operator: Any, arguments: Any) -> dict[str, Any]:
    """Return an operator's tensors by their names, given all its arguments."""
    return dict(zip(_NAMES[operator], arguments[:-1], strict=True))


def _define(name: str, tensors: str, results: int) -> Any:
    def real(*arguments: Any) -> tuple[Any, ...]:
        return run_norm(named_tensors(operator, arguments), arguments[-1])

    def fake(*arguments: Any) -> tuple[Any, ...]:
        task = NormTask.of(named_tensors(operator, arguments), arguments[-1])
        return tuple(
            torch.empty_strided(shape, strides, dtype=dtype, device=task.place)
            for shape, strides, dtype in task.results().values()
        )

    schema = f"{name}({tensors}, str settings) -> ({', '.join(['Tensor'] * results)})"
    operator = define_operator(schema, real, fake)
    _NAMES[operator] = [each.split()[1] for each in tensors.split(", ")]
    return operator


NORMALIZE = _define("normalize", _OPERANDS, 3)
NORMALIZE_AND_TRACK = _define(
    "normalize_and_track", f"{_OPERANDS}, Tensor(a!) old_mean, Tensor(b!) old_variance", 3
)
NORM_GRADIENTS = _define(
    "norm_gradients",
    "Tensor dy, Tensor? dy2, Tensor src, Tensor statistics, Tensor? mask, Tensor? partials",
    4,
)


def operands_of(node: Any) -> dict[str, Any]:
    """Return by name the operands and the settings of a norm's node. Any other node has none."""
    if node.target in (NORMALIZE, NORM_GRADIENTS):
        return {**named_tensors(node.target, node.args), "settings": node.args[-1]}
    if node.args and node.args[0] is NORMALIZE_AND_TRACK:  # wrapped, as it writes to its operands
        return {name: node.kwargs.get(name) for name in (*_NAMES[NORMALIZE], "settings")}
    return {}


def set_operands(node: Any, **operands: Any) -> None:
    """Change some of `operands_of` a node, and the examples whose strides Inductor keeps to."""
    values = torch.fx.map_arg(operands, lambda each: each.meta["val"])

    def changed(args: Any, kwargs: Any, new: Any) -> tuple[Any, Any]:
        if node.target not in _NAMES:
            return args, {**kwargs, **new}
        return tuple(map(new.get, (*_NAMES[node.target], "settings"), args)), kwargs

    node.args, node.kwargs = changed(node.args, node.kwargs, operands)
    if traced := node.meta.get("eager_input_vals"):
        node.meta["eager_input_vals"] = changed(traced[0], traced[1], values)


def normalize(
    x: Any, residual: Any, weight: Any, bias: Any, running: tuple[Any, ...], settings: str
) -> Any:
    """Normalize, add a residual and activate. The result is channels-last, and differentiable.

    `running` has a batch norm's running mean and variance, or is empty.
    """
    x, residual = (None if each is None else in_format(each, True) for each in (x, residual))
    weight, bias = (None if each is None else each.float() for each in (weight, bias))
    return _Normalize.apply(x, residual, weight, bias, running, settings)


class _Normalize(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, residual: Any, weight: Any, bias: Any, *rest: Any) -> Any:
        running, ctx.settings = rest
        operator = NORMALIZE_AND_TRACK if running else NORMALIZE
        y, statistics, mask = operator(x, residual, weight, bias, None, *running, ctx.settings)
        ctx.is_masked = norm_settings(ctx.settings).is_masked(residual is not None)
        ctx.save_for_backward(x, statistics, mask if ctx.is_masked else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Any) -> tuple[Any, ...]:
        dy = in_format(dy, True)
        dx, d_residual, *by_image = NORM_GRADIENTS(dy, None, *ctx.saved_tensors, None, ctx.settings)
        across_batch = norm_settings(ctx.settings).across_batch
        sums = (each if across_batch else each.sum(0) for each in by_image)
        found = dx, d_residual if ctx.is_masked else dy, *sums, None, None
        pairs = zip(found, ctx.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in pairs)
