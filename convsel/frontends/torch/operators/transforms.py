"""The operators under autograd, forward-mode differentiation, `vmap` and autocast."""

from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from convsel.frontends.torch import private_api
from convsel.frontends.torch.operators.library import CONVOLUTION, LIBRARY, ROLES
from convsel.frontends.torch.running.settings import Settings
from convsel.frontends.torch.running.tensors import in_format

_OPERATOR_BY_RESULT = {roles[2]: operator for operator, roles in ROLES.items()}


def _derive(role: str, tensors: dict[str, Any], size: Any, settings: tuple[Any, ...]) -> Any:
    """Apply the operator whose result has `role`. Its weights are never taken as frozen."""
    first, second, _ = ROLES[operator := _OPERATOR_BY_RESULT[role]]
    third = None if operator is CONVOLUTION else size
    return operator(tensors[first], tensors[second], third, *settings[:-1], False)


def _along_channels(bias: Any, like: Any) -> Any:
    return bias.reshape(*bias.shape, *[1] * (like.dim() - 1 - bias.dim()))


class Convsel(private_api.SingleLevelFunction):  # type: ignore[misc]
    """One level of derivatives, as PyTorch's own operators have, so `torch.func` can nest them.

    `torch.library.register_autograd` has no forward mode, and would drop tangents.
    """

    @staticmethod
    def forward(ctx: Any, operator: Any, modes: Any, first: Any, second: Any, *rest: Any) -> Any:
        """Run the operator. Outer levels of `torch.func` record it as the caller's `modes` say."""
        ctx.operator, ctx.settings = operator, rest[1:]
        ctx.sizes = first.shape, second.shape
        # Each tensor is needed only for the other's gradient.
        ctx.save_for_backward(
            first if second.requires_grad else None, second if first.requires_grad else None
        )
        ctx.save_for_forward(first, second)
        ctx.set_materialize_grads(False)
        with (
            torch.set_grad_enabled(modes[0]),
            private_api.set_forward_grad_enabled(modes[1]),
            private_api.below_autograd(),
        ):
            result = operator(first, second, *rest)
        ctx.result_size = result.shape
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        """Return each operand's gradient, which one of the other two operators computes."""
        found: list[Any] = [None] * len(ctx.needs_input_grad)
        if gradient is not None:
            roles, needed = ROLES[ctx.operator], ctx.needs_input_grad[2:]
            if private_api.is_tracer_tensor_type(type(gradient)):  # a compiler fuses this copy
                gradient = in_format(gradient, Settings(*ctx.settings[:-1]).channels_last)
            tensors = dict(zip(roles, (*ctx.saved_tensors, gradient), strict=True))
            for at in (0, 1):
                if needed[at]:
                    found[2 + at] = _derive(roles[at], tensors, ctx.sizes[at], ctx.settings)
            if needed[2]:
                found[4] = gradient.sum((0, *range(2, gradient.dim())))
        return tuple(found)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        """Return the result's tangent, which has a term for each operand's tangent."""
        *roles, result = ROLES[ctx.operator]
        tensors, bias = dict(zip(roles, ctx.saved_tensors, strict=True)), tangents[4]
        terms = [
            _derive(result, tensors | {role: tangent}, ctx.result_size, ctx.settings)
            for role, tangent in zip(roles, tangents[2:4], strict=True)
            if tangent is not None
        ]
        if bias is not None:
            terms = terms or [bias.new_zeros(ctx.result_size)]
            terms.append(_along_channels(bias, terms[0]))
        return sum(terms[1:], terms[0])


def call_operator(operator: Any, *arguments: Any) -> Any:
    """Call an operator. If autograd has nothing to record, skip the round trip through Python."""
    if (
        torch.compiler.is_compiling()
        or private_api.is_in_functorch_transform()
        or _is_differentiated(*arguments[:3])
    ):
        return operator(*arguments)
    with private_api.below_autograd():
        return operator(*arguments)


def _autograd(operator: Any, first: Any, second: Any, third: Any, *settings: Any) -> Any:
    if _is_differentiated(first, second, third):
        modes = torch.is_grad_enabled(), private_api.is_forward_grad_enabled()
        return private_api.apply_single_level(
            Convsel, operator, modes, first, second, third, *settings
        )
    with private_api.below_autograd():
        return operator(first, second, third, *settings)


def _is_differentiated(first: Any, second: Any, third: Any) -> bool:
    wanted = first.requires_grad or second.requires_grad or getattr(third, "requires_grad", False)
    if wanted and torch.is_grad_enabled():
        return True
    return private_api.is_in_dual_level() and any(
        forward_ad.unpack_dual(each).tangent is not None
        for each in (first, second, third)
        if isinstance(each, torch.Tensor)
    )


def _vmap(operator: Any, info: Any, axes: Any, *arguments: Any) -> tuple[Any, int]:
    """Fold the mapped axis into the batch if the weights are shared, or else into the groups."""
    *tensors, third = arguments[:3]
    roles, count, settings = ROLES[operator], info.batch_size, Settings(*arguments[3:-1])
    late_bias = operator is CONVOLUTION and third is not None
    as_batch = roles[1] == "w" and axes[1] is None
    places = [0 if as_batch or role == "w" else 1 for role in roles]
    for at in range(1 if as_batch else 2):
        batched, axis = tensors[at], axes[at]
        batched = (
            batched.expand(count, *batched.shape) if axis is None else batched.movedim(axis, 0)
        )
        tensors[at] = batched.movedim(0, places[at]).flatten(places[at], places[at] + 1)
    settings = settings if as_batch else settings._replace(groups=settings.groups * count)
    size = None
    if operator is not CONVOLUTION:
        size = [each * count if at == places[2] else each for at, each in enumerate(third)]
    result = operator(*tensors, size, *settings, as_batch and arguments[-1])
    result = result.unflatten(places[2], (count, -1)).movedim(places[2], 0)
    if late_bias:
        bias = third[None] if axes[2] is None else third.movedim(axes[2], 0)
        result = result + bias.reshape(len(bias), 1, -1, *[1] * (result.dim() - 3))
    return result, 0


def autocast_dtype(tensor: Any) -> Any:
    """Return the type in which an operand of a convolution is used, with or without autocast."""
    kind, dtype = "cuda" if tensor.is_cuda else "cpu", tensor.dtype
    if torch.is_autocast_enabled(kind) and dtype.is_floating_point and dtype is not torch.float64:
        return torch.get_autocast_dtype(kind)
    return dtype


def _autocast(x: Any, w: Any, bias: Any, *settings: Any) -> Any:
    """Cast the operands, as autocast does for PyTorch's convolutions."""
    cast = [None if each is None else each.to(autocast_dtype(each)) for each in (x, w, bias)]
    with private_api.without_autocast():
        return CONVOLUTION(*cast, *settings[:-1], settings[-1] and cast[1] is w)


for _operator in ROLES:
    LIBRARY.impl(_operator, partial(_autograd, _operator), "Autograd")
    torch.library.register_vmap(_operator, partial(_vmap, _operator), lib=LIBRARY)
for _key in ("AutocastCPU", "AutocastCUDA"):
    LIBRARY.impl(CONVOLUTION, _autocast, _key)
