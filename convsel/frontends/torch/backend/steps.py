"""`Step`: a convolution of an inference graph, with what follows it made part of it."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from convsel.frontends.torch.operators.library import CONVOLUTION
from convsel.frontends.torch.running.settings import Settings
from convsel.problem.infos import ActivationLayerInfo

aten = torch.ops.aten

_ACTIVATIONS: dict[Any, Callable[..., tuple[Any, ...] | None]] = {
    aten.relu.default: lambda: ("RELU",),
    aten.hardtanh.default: lambda min_val=-1, max_val=1: ("LU_BOUNDED_RELU", max_val, min_val),
    aten.clamp.default: lambda min=None, max=None: ("LU_BOUNDED_RELU", max, min),
    aten.leaky_relu.default: lambda negative_slope=0.01: ("LEAKY_RELU", negative_slope),
    aten.sigmoid.default: lambda: ("LOGISTIC",),
    aten.tanh.default: lambda: ("TANH", 1, 1),
    aten.silu.default: lambda: ("SWISH", 1),
    aten.hardswish.default: lambda: ("HARD_SWISH",),
    aten.abs.default: lambda: ("ABS",),
    aten.gelu.default: lambda approximate="none": ("GELU",) if approximate == "none" else None,
    aten.elu.default: lambda alpha=1, *scales: ("ELU", alpha) if set(scales) <= {1} else None,
}
"""From an operator's arguments after the tensor, to those of `ActivationLayerInfo`."""
_NORMS = {
    aten._native_batch_norm_legit_no_training.default: False,
    aten.native_batch_norm.default: True,
    aten.cudnn_batch_norm.default: True,
}
"""Whether each has an argument that says if it is training."""
_ARITHMETIC = {aten.add.Tensor: "add", aten.sub.Tensor: "sub"}
_ARITHMETIC |= {aten.mul.Tensor: "mul", aten.div.Tensor: "div"}


@dataclass(frozen=True)
class Step:
    """The weights, the bias and the operands of the `folds` are nodes of constants."""

    weight: Any
    bias: Any
    settings: Settings
    folds: tuple[tuple[str, tuple[Any, ...]], ...] = ()
    """Each is "batch norm" or a name of `_ARITHMETIC`, with its operands."""
    residual: bool = False
    activation: ActivationLayerInfo | None = None
    activate: Callable[[Any], Any] = field(default=lambda y: y)
    """The same in PyTorch."""

    @property
    def fused(self) -> list[str]:
        """In words."""
        names = [kind if kind == "batch norm" else f"a constant {kind}" for kind, _ in self.folds]
        act = [str(self.activation.function)] if self.activation else []
        return names + ["the residual"] * self.residual + act

    def folded(self, value: Callable[[Any], Any]) -> tuple[Any, Any]:
        """The weights and bias, given the values of the nodes."""
        weight, bias = value(self.weight), value(self.bias)
        if not self.folds:
            return weight, bias
        scale = weight.new_ones(self.settings.out_channels(weight.shape), dtype=torch.float64)
        shift = 0 * scale if bias is None else bias.double()
        for kind, nodes in self.folds:
            operands = [
                each.double().flatten() if torch.is_tensor(each := value(node)) else each
                for node in nodes
            ]
            if kind == "batch norm":
                gain, offset, mean, variance, epsilon = operands
                gain = (variance + epsilon).rsqrt() * (1 if gain is None else gain)
                scale, shift = (
                    scale * gain,
                    (shift - mean) * gain + (0 if offset is None else offset),
                )
            else:
                shift = getattr(shift, kind)(*operands)
                scale = getattr(scale, kind)(*operands) if kind in ("mul", "div") else scale
        if self.settings.output_padding:
            groups = self.settings.groups
            scale = scale.view(groups, -1).repeat_interleave(len(weight) // groups, 0)
        scale = scale.view(*scale.shape, *[1] * (weight.dim() - scale.dim()))
        return (weight * scale).to(weight.dtype), shift.to(weight.dtype)


def step(src: Any, residual: Any) -> Any:
    """Marks a node whose meta["step"] says what it computes. None is left in a finished graph."""
    raise NotImplementedError


def fuse(graph: Any, constants: set[Any]) -> None:
    """Turn each convolution with constant weights into a `step`, in a functional ATen graph."""
    # Of two that are added, the later one takes the other as its residual.
    for node in graph.find_nodes(op="call_function", target=CONVOLUTION)[::-1]:
        if all(each is None or each in constants for each in node.args[1:3]):
            _Fusion(node, constants).rewrite(graph)
    for node in graph.find_nodes(op="call_function", target=aten.permute.default):
        inner, order = node.args
        if inner.target is node.target and _is_identity([inner.args[1][axis] for axis in order]):
            node.replace_all_uses_with(inner.args[0])
    graph.eliminate_dead_code(lambda node: node.target is not step and node.is_impure())


class _Fusion:
    """Follows a convolution's only user for as long as it can be fused, through permutations."""

    def __init__(self, node: Any, constants: set[Any]) -> None:
        self._first, self._constants = node, constants
        self._step = Step(node.args[1], node.args[2], Settings.hashable(node.args[3:-1]))
        self._residual: tuple[Any, list[int]] | None = None
        self._path, self._order = [node], list(range(node.meta["val"].dim()))
        """`order` has the convolution's axis for each of the last node's."""
        while len(self._path[-1].users) == 1 and self._follow(*self._path[-1].users):
            pass

    def rewrite(self, graph: Any) -> None:
        last, value, residual = self._path[-1], self._first.meta["val"], None
        with graph.inserting_before(last):
            if self._residual:
                other, order = self._residual
                residual = _permuted(graph, other, [order.index(a) for a in range(len(order))])
            node = graph.call_function(step, (self._first.args[0], residual))
            node.meta = {"val": value, "step": self._step}
            last.replace_all_uses_with(_permuted(graph, node, self._order))
        for each in reversed(self._path):
            graph.erase_node(each)

    def _follow(self, user: Any) -> bool:
        node, own = self._path[-1], self._step
        if user.target is aten.permute.default:
            self._order = [self._order[axis] for axis in user.args[1]]
            self._path.append(user)
            return True
        is_sum = not own.residual and not own.activation
        if is_sum and (operands := self._norm_operands(user)):
            self._step = replace(own, folds=(*own.folds, ("batch norm", operands)))
            first, *unused = sorted(user.users, key=lambda each: each.args[1])
            self._path += user, *unused, first
            return True
        if user.op != "call_function" or not self._is_laid_out_alike(user.meta.get("val")):
            return False
        others = [each for each in user.args if each is not node]
        if is_sum and user.target in _ARITHMETIC and len(others) == 1 and not user.kwargs:
            kind = _ARITHMETIC[user.target]
            if self._is_per_channel(others[0]) and (kind in ("add", "mul") or user.args[0] is node):
                self._step = replace(own, folds=(*own.folds, (kind, tuple(others))))
            elif kind == "add" and self._is_like_output(others[0].meta["val"]):
                self._step, self._residual = replace(own, residual=True), (others[0], self._order)
            else:
                return False
        elif not own.activation and (activation := _activation_of(user)):
            target, args, kwargs = user.target, user.args[1:], user.kwargs
            self._step = replace(
                own, activation=activation, activate=lambda y: target(y, *args, **kwargs)
            )
        elif user.target not in (aten.clone.default, aten.alias.default, aten.detach.default):
            return False
        self._path.append(user)
        return True

    def _norm_operands(self, user: Any) -> tuple[Any, ...] | None:
        """The gain, offset, mean, variance and epsilon, if it is a batch norm to be folded."""
        if user.target not in _NORMS or (_NORMS[user.target] and user.args[5]):
            return None
        used = [each for each in user.users if each.users]
        if self._order[1] != 1 or [(u.target, u.args[1]) for u in used] != [(operator.getitem, 0)]:
            return None
        if not self._is_laid_out_alike(used[0].meta["val"]):
            return None
        is_known = self._constants.issuperset(user.all_input_nodes[1:])
        return (*user.args[1:5], user.args[-1]) if is_known else None

    def _is_per_channel(self, operand: Any) -> bool:
        if not isinstance(operand, torch.fx.Node):
            return True
        if operand not in self._constants:
            return False
        axes = zip(operand.meta["val"].shape[::-1], self._order[::-1], strict=False)
        return all(size == 1 or axis == 1 for size, axis in axes)

    def _is_like_output(self, value: Any) -> bool:
        own = self._path[-1].meta["val"]
        return (
            torch.is_tensor(value)
            and (value.dtype, value.device, value.dim()) == (own.dtype, own.device, own.dim())
            and all(map(_are_equal, value.shape, own.shape))
        )

    def _is_laid_out_alike(self, value: Any) -> bool:
        """A later view may need the strides that it was traced with."""
        strides = self._path[-1].meta["val"].stride()
        return self._is_like_output(value) and all(
            _are_equal(size, 1) or _are_equal(own, other)
            for size, own, other in zip(value.shape, value.stride(), strides, strict=True)
        )


def _activation_of(node: Any) -> ActivationLayerInfo | None:
    if node.target not in _ACTIVATIONS:
        return None
    if not (found := _ACTIVATIONS[node.target](*node.args[1:], **node.kwargs)):
        return None
    known = all(isinstance(each, int | float) and math.isfinite(each) for each in found[1:])
    return ActivationLayerInfo(*found) if known else None


def _permuted(graph: Any, node: Any, order: list[int]) -> Any:
    if _is_identity(order):
        return node
    permuted = graph.call_function(aten.permute.default, (node, order))
    permuted.meta["val"] = node.meta["val"].permute(order)
    return permuted


def _is_identity(order: list[int]) -> bool:
    return [axis % len(order) for axis in order] == list(range(len(order)))


def _are_equal(first: Any, second: Any) -> bool:
    return bool(statically_known_true(first == second))
