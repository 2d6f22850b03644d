"""`Task`: the key under which one call of an operator is compiled and cached."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from convsel import engine
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.running.devices import device_of, is_fast
from convsel.frontends.torch.running.settings import TYPES, Settings
from convsel.problem.describe import argument_errors
from convsel.problem.enums import Gradient
from convsel.problem.problem import ConvProblem


class Task(NamedTuple):
    """An operator's arguments without their values. It is far quicker to make than its problem."""

    input_shape: Sequence[int]
    weight_shape: Sequence[int]
    """The shapes are those of the forward convolution, for a gradient too."""
    dtype: Any
    place: Any
    """The `torch.device` of the tensors."""
    settings: Settings
    fast_math: bool
    has_bias: bool = False
    frozen: bool = False
    gradient: Gradient | None = None
    norm_sums: engine.NormSums | None = None
    variant: str | None = None
    """With `norm_sums`, the variant whose partial results the norm was compiled for."""

    def device(self) -> engine.Device:
        """Return the device that runs it."""
        return device_of(self.place, self.settings.device)

    def output_shape(self) -> tuple[int, ...]:
        """Return the shape of the forward output, or raise if the arguments do not fit."""
        return self.settings.output_shape(self.input_shape, self.weight_shape)

    def problem(self) -> ConvProblem:
        """Return its problem, or raise `ArgumentError` if convsel has none for it."""
        if self.dtype not in TYPES:
            raise TorchArgumentError(f"convsel has no {self.dtype}")
        with argument_errors():
            forward = self.settings.problem(
                self.input_shape,
                self.weight_shape,
                self.dtype,
                enable_fast_math=self.fast_math,
                dynamic_weights=not self.frozen,
            )
        if self.gradient is Gradient.INPUT:
            return forward.input_gradient()
        return forward.weight_gradient() if self.gradient else forward


def task_of(
    gradient: Gradient | None,
    first: Any,
    second: Any,
    third: Any,
    settings: Settings,
    frozen: bool = False,
) -> Task:
    """Return the task for an operator's first three arguments. The third is a bias or a shape."""
    if gradient is None:
        x, w = first.shape, second.shape
    elif gradient is Gradient.INPUT:
        x, w = tuple(third), second.shape
    else:
        x, w = first.shape, tuple(third)
    fast_math, has_bias = is_fast(settings.math, first), gradient is None and third is not None
    return Task(x, w, first.dtype, first.device, settings, fast_math, has_bias, frozen, gradient)
