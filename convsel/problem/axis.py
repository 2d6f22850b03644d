"""`Axis`: how a kernel slides along one spatial axis."""

from typing import NamedTuple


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

    def rounded_up(self) -> "Axis":
        """With the trailing pad that gives a last, incomplete stride an output, as CEIL asks."""
        slack = self.padded - self.span
        return self._replace(pad_after=self.pad_after + (-slack % self.stride if slack > 0 else 0))


AXIS_FIELDS = (
    ("height", "kernel_h", "stride_h", "dilation_h", "pad_top", "pad_bottom"),
    ("width", "kernel_w", "stride_w", "dilation_w", "pad_left", "pad_right"),
)
"""What a `ConvProblem` calls the members of each of its axes, outermost first."""


def axis_fields(axes: tuple[Axis, ...]) -> dict[str, int]:
    """The fields of a `ConvProblem` with these axes. One axis alone gets a height of 1."""
    whole = (Axis(1, 1),) * (len(AXIS_FIELDS) - len(axes)) + axes
    return {
        name: value
        for names, axis in zip(AXIS_FIELDS, whole, strict=True)
        for name, value in zip(names, axis, strict=True)
    }
