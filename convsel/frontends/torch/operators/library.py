"""The three operators, on real tensors and on fake ones.

With a forward convolution `y(x, w)`, the sum of `y * dy` is linear in each of `x`, `w` and `dy`.
Each operator is its derivative by one of them, given the other two. So the three are closed under
differentiation.
"""

from typing import Any

import torch

from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.running.choice import kernel_for
from convsel.frontends.torch.running.frozen import run_forward
from convsel.frontends.torch.running.kernels import Task
from convsel.frontends.torch.running.settings import Settings, check_alike, strides_of
from convsel.frontends.torch.running.sites import is_fast
from convsel.problem.enums import Gradient

LIBRARY = torch.library.Library("convsel", "FRAGMENT")

_SETTINGS = (
    "int[] stride, int[] padding, int[] dilation, int[] output_padding, int groups,"
    " bool channels_last, str math, str device, bool frozen"
)


def _convolution(x: Any, w: Any, bias: Any, *settings: Any) -> Any:
    _check_forward(x, w, bias, own := Settings.hashable(settings[:-1]))
    frozen = settings[-1] and w.is_cpu
    task = Task(x.shape, w.shape, x.dtype, x.device, own, is_fast(own.math, x), frozen)
    return run_forward(kernel_for(task), x, w, bias)


def _input_gradient(dy: Any, w: Any, size: list[int], *settings: Any) -> Any:
    return _gradient(Gradient.INPUT, tuple(size), w.shape, dy, dy, w, settings)


def _weight_gradient(x: Any, dy: Any, size: list[int], *settings: Any) -> Any:
    return _gradient(Gradient.WEIGHT, x.shape, tuple(size), dy, x, dy, settings)


def _gradient(which: Gradient, x: Any, w: Any, dy: Any, src: Any, other: Any, settings: Any) -> Any:
    own = Settings.hashable(settings[:-1])
    check_alike(first=src, second=other)
    kernel = kernel_for(Task(x, w, dy.dtype, dy.device, own, is_fast(own.math, dy), False, which))
    if dy.shape != kernel.forward_shape:
        raise TorchArgumentError(
            f"grad_output has shape {tuple(dy.shape)}, but the output has {kernel.forward_shape}"
        )
    return kernel.run(src, other, None)


def _check_forward(x: Any, w: Any, bias: Any, settings: Settings) -> None:
    check_alike(input=x, weight=w, bias=bias)
    if bias is not None and w.dim() > 1 and bias.shape != (settings.out_channels(w.shape),):
        raise TorchArgumentError(
            f"a bias of {tuple(bias.shape)} does not fit {settings.out_channels(w.shape)} filters"
        )


def _fake_convolution(x: Any, w: Any, bias: Any, *settings: Any) -> Any:
    _check_forward(x, w, bias, own := Settings(*settings[:-1]))
    return _fake_result(x, w, own.output_shape(x.shape, w.shape), *settings)


def _fake_result(first: Any, second: Any, size: Any, *settings: Any) -> Any:
    return first.new_empty_strided(size, strides_of(size, Settings(*settings[:-1]).channels_last))


def _define(name: str, tensors: str, real: Any, fake: Any) -> Any:
    LIBRARY.define(f"{name}({tensors}, {_SETTINGS}) -> Tensor", tags=torch.Tag.pt2_compliant_tag)
    for backend in ("CPU", "CUDA"):
        LIBRARY.impl(name, real, backend)
    torch.library.register_fake(f"convsel::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.convsel, name).default


CONVOLUTION = _define(
    "convolution", "Tensor input, Tensor weight, Tensor? bias", _convolution, _fake_convolution
)
INPUT_GRADIENT = _define(
    "input_gradient",
    "Tensor grad_output, Tensor weight, SymInt[] input_size",
    _input_gradient,
    _fake_result,
)
WEIGHT_GRADIENT = _define(
    "weight_gradient",
    "Tensor input, Tensor grad_output, SymInt[] weight_size",
    _weight_gradient,
    _fake_result,
)

ROLES = {
    CONVOLUTION: ("x", "w", "y"),
    INPUT_GRADIENT: ("y", "w", "x"),
    WEIGHT_GRADIENT: ("x", "y", "w"),
}
"""Whose shapes an operator's two tensors and its result have."""
