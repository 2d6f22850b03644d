"""The three operators, on real tensors and on fake ones.

With a forward convolution `y(x, w)`, the sum of `y * dy` is linear in each of `x`, `w` and `dy`.
Each operator is its derivative by one of them, given the other two. So the three are closed under
differentiation.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.running.convolution import run_task
from convsel.frontends.torch.running.settings import Settings
from convsel.frontends.torch.running.task import task_of
from convsel.frontends.torch.running.tensors import check_alike, strides_of
from convsel.problem.enums import Gradient

LIBRARY = torch.library.Library("convsel", "FRAGMENT")

_SETTINGS = (
    "int[] stride, int[] padding, int[] dilation, int[] output_padding, int groups,"
    " bool channels_last, str math, str device, bool frozen"
)
"""The fields of `Settings`, and whether the weights are constants. Exported programs store this."""


def _convolution(x: Any, w: Any, bias: Any, *arguments: Any) -> Any:
    settings = Settings.hashable(arguments[:-1])
    _check_forward(x, w, bias, settings)
    # Packing is cheap on a GPU, and would otherwise have to be ordered across streams and captures.
    frozen = arguments[-1] and w.is_cpu
    return run_task(task_of(None, x, w, bias, settings, frozen), x, w, bias)


def _gradient(which: Gradient, first: Any, second: Any, size: list[int], *arguments: Any) -> Any:
    check_alike(first=first, second=second)
    task = task_of(which, first, second, size, Settings.hashable(arguments[:-1]))
    return run_task(task, first, second)


def _check_forward(x: Any, w: Any, bias: Any, settings: Settings) -> None:
    check_alike(input=x, weight=w, bias=bias)
    if bias is not None and w.dim() > 1 and bias.shape != (settings.out_channels(w.shape),):
        raise TorchArgumentError(
            f"a bias of {tuple(bias.shape)} does not fit {settings.out_channels(w.shape)} filters"
        )


def _fake_convolution(x: Any, w: Any, bias: Any, *settings: Any) -> Any:
    _check_forward(x, w, bias, parsed := Settings(*settings[:-1]))
    return _fake_result(x, w, parsed.output_shape(x.shape, w.shape), *settings)


def _fake_result(first: Any, second: Any, size: Any, *settings: Any) -> Any:
    return first.new_empty_strided(size, strides_of(size, Settings(*settings[:-1]).channels_last))


def define_operator(schema: str, real: Any, fake: Any, tags: Sequence[Any] = ()) -> Any:
    """Add an operator to the namespace `convsel`, for the host and for CUDA, and return it."""
    name = LIBRARY.define(schema, tags=tags)
    for backend in ("CPU", "CUDA"):
        LIBRARY.impl(name, real, backend)
    torch.library.register_fake(f"convsel::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.convsel, name).default


def _define(name: str, tensors: str, real: Any, fake: Any) -> Any:
    schema = f"{name}({tensors}, {_SETTINGS}) -> Tensor"
    return define_operator(schema, real, fake, [torch.Tag.pt2_compliant_tag])


CONVOLUTION = _define(
    "convolution", "Tensor input, Tensor weight, Tensor? bias", _convolution, _fake_convolution
)
INPUT_GRADIENT = _define(
    "input_gradient",
    "Tensor grad_output, Tensor weight, SymInt[] input_size",
    partial(_gradient, Gradient.INPUT),
    _fake_result,
)
WEIGHT_GRADIENT = _define(
    "weight_gradient",
    "Tensor input, Tensor grad_output, SymInt[] weight_size",
    partial(_gradient, Gradient.WEIGHT),
    _fake_result,
)

ROLES = {
    CONVOLUTION: ("x", "w", "y"),
    INPUT_GRADIENT: ("y", "w", "x"),
    WEIGHT_GRADIENT: ("x", "y", "w"),
}
"""For an operator's two tensors and its result, the forward tensor whose shape each has."""
