"""`Axis`: how a kernel slides along one spatial axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    """The input's size, and the kernel's with its steps and the two pads."""

    size: int
    kernel: int
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    @property
    def span(self) -> int:
        """The stretch of input that one window covers."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        """The size with both pads."""
        return self.size + self.pad_before + self.pad_after

    @property
    def outputs(self) -> int:
        """The windows that fit; not positive if none does."""
        return (self.padded - self.span) // self.stride + 1

    def transposed_outputs(self, output_pad: int) -> int:
        """The size of the output where each input is spread over a window, less the pads."""
        pads = self.pad_before + self.pad_after
        return (self.size - 1) * self.stride + self.span + output_pad - pads

    def padded_to_same(self, ceil: bool = False) -> "Axis":
        """With pads that give an output for each stride. An odd total has the extra after."""
        steps = -((1 - self.size) // self.stride) if ceil else (self.size - 1) // self.stride
        total = max(0, steps * self.stride + self.span - self.size)
        return self._replace(pad_before=total // 2, pad_after=total - total // 2)

    def rounded_up(self) -> "Axis":
        """With the trailing pad that gives a last, incomplete stride an output, as CEIL asks."""
        slack = self.padded - self.span
        return self._replace(pad_after=self.pad_after + (-slack % self.stride if slack > 0 else 0))


AXIS_FIELDS = (
    ("depth", "kernel_d", "stride_d", "dilation_d", "pad_front", "pad_back"),
    ("height", "kernel_h", "stride_h", "dilation_h", "pad_top", "pad_bottom"),
    ("width", "kernel_w", "stride_w", "dilation_w", "pad_left", "pad_right"),
)
"""What a `ConvProblem` calls the members of each of its axes, outermost first."""
OUTPUT_PAD_FIELDS = ("output_pad_d", "output_pad_h", "output_pad_w")


def axis_fields(axes: tuple[Axis, ...]) -> dict[str, Any]:
    """The fields of a `ConvProblem` with these axes. One axis alone gets a height of 1."""
    whole = (Axis(1, 1),) * (2 - len(axes)) + axes
    return {
        name: value
        for names, axis in zip(AXIS_FIELDS[-len(whole) :], whole, strict=True)
        for name, value in zip(names, axis, strict=True)
    }


def output_pad_fields(pads: Sequence[int]) -> dict[str, Any]:
    """Likewise for the output padding of each axis."""
    return dict(zip(OUTPUT_PAD_FIELDS[-len(pads) :], pads, strict=True))
