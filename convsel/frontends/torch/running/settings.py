"""`Settings`: all that an operator is told beside its tensors, and the shapes that follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from convsel.frontends.torch.errors import TorchArgumentError
from convsel.problem.axis import Axis
from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem

TYPES = {
    torch.float32: DataType.F32,
    torch.float16: DataType.F16,
    torch.bfloat16: DataType.BF16,
    torch.float64: DataType.F64,
}


class Settings(NamedTuple):
    """The operators' arguments after their tensors. A gradient has its forward convolution's."""

    stride: Sequence[int]
    padding: Sequence[int]
    """The padding before each axis, followed by the padding after each."""
    dilation: Sequence[int]
    output_padding: Sequence[int]
    """Empty unless it is transposed."""
    groups: int
    channels_last: bool
    """The format of the result. Operands in another are copied."""
    math: str
    """Either "fast", or which of PyTorch's TF32 settings to follow: "conv" or "matmul"."""
    device: str
    """Where host tensors are convolved; empty for the default."""

    @classmethod
    def hashable(cls, values: Sequence[Any]) -> "Settings":
        """Return the settings with tuples in place of the lists that the dispatcher passes."""
        stride, padding, dilation, output_padding, *rest = values
        return cls(tuple(stride), tuple(padding), tuple(dilation), tuple(output_padding), *rest)

    def axes(self, x: Sequence[int], w: Sequence[int]) -> tuple[Axis, ...]:
        """Return the spatial axes, given the shapes of the input and the weights."""
        pads = self.padding[: len(self.stride)], self.padding[len(self.stride) :]
        extra = self.output_padding or (0,) * len(self.stride)
        return tuple(map(Axis, x[2:], w[2:], self.stride, self.dilation, *pads, extra))

    def out_channels(self, w: Sequence[int]) -> int:
        """Return the number of output channels, over all groups."""
        return w[1] * self.groups if self.output_padding else w[0]

    def output_shape(self, x: Sequence[int], w: Sequence[int]) -> tuple[int, ...]:
        """Check that the shapes fit, and return the forward output's. Sizes may be symbols."""
        self._check(x, w)
        axes = self.axes(x, w)
        if self.output_padding:
            sizes = [axis.transposed_outputs for axis in axes]
        else:
            sizes = [axis.outputs for axis in axes]
        for axis, size in zip(axes, sizes, strict=True):
            if size < 1 and self.output_padding:
                raise TorchArgumentError(
                    f"padding {tuple(self.padding)} leaves no output of {tuple(x)}"
                )
            if size < 1:
                raise TorchArgumentError(
                    f"the kernel spans {axis.span}, but the padded input has only {axis.padded}"
                )
        return (x[0], self.out_channels(w), *sizes)

    def problem(self, x: Sequence[int], w: Sequence[int], dtype: Any, **fields: Any) -> ConvProblem:
        """Return the forward problem, with any other `fields` of it."""
        return ConvProblem(
            batch=x[0],
            in_channels=x[1],
            out_channels=self.out_channels(w),
            groups=self.groups,
            data_layout=DataLayout.NHWC if self.channels_last else DataLayout.NCHW,
            data_type=TYPES[dtype],
            transposed=bool(self.output_padding),
            **{"axes": self.axes(x, w), **fields},
        )

    def _check(self, x: Sequence[int], w: Sequence[int]) -> None:
        rank = len(self.stride)
        counts = len(x) - 2, len(w) - 2, len(self.dilation), len(self.output_padding) or rank
        if not 1 <= rank <= 3 or set(counts) != {rank} or len(self.padding) != 2 * rank:
            raise TorchArgumentError(
                f"an input of {tuple(x)} and weights of {tuple(w)} do not fit a convolution along"
                f" {rank} axes with {self}"
            )
        if min(*self.stride, *self.dilation, self.groups) < 1:
            raise TorchArgumentError(f"stride, dilation and groups must be positive in {self}")
        if min(*self.padding, *self.output_padding) < 0:
            raise TorchArgumentError(f"padding cannot be negative in {self}")
        for extra, *steps in zip(self.output_padding, self.stride, self.dilation, strict=False):
            if extra >= max(steps):
                raise TorchArgumentError(
                    f"output_padding {extra} must be below the stride or dilation"
                )
        if x[1] != (w[0] if self.output_padding else w[1] * self.groups) or w[0] % self.groups:
            raise TorchArgumentError(
                f"weights of {tuple(w)} in {self.groups} groups do not fit an input of {x[1]}"
                " channels"
            )
