"""`Axis`, the geometry of a convolution along one spatial axis, and its flat field names."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Axis(NamedTuple):
    """How a kernel slides along one spatial axis of the input."""

    size: int
    """The size of the input."""
    kernel: int
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    output_pad: int = 0
    """The outputs that a transposed convolution adds at the end of the axis."""

    @property
    def span(self) -> int:
        """The number of inputs that one window covers, including the gaps of its dilation."""
        return self.dilation * (self.kernel - 1) + 1

    @property
    def padded(self) -> int:
        """The size of the input with both pads."""
        return self.size + self.pad_before + self.pad_after

    @property
    def outputs(self) -> int:
        """The output size of a convolution. It is not positive if no window fits."""
        return (self.padded - self.span) // self.stride + 1

    @property
    def transposed_outputs(self) -> int:
        """The output size of a transposed convolution, whose pads crop the output."""
        pads = self.pad_before + self.pad_after
        return (self.size - 1) * self.stride + self.span + self.output_pad - pads

    def padded_to_same(self, ceil: bool = False) -> "Axis":
        """The axis with SAME padding. If the total is odd, the extra goes after the input."""
        steps = -((1 - self.size) // self.stride) if ceil else (self.size - 1) // self.stride
        total = max(0, steps * self.stride + self.span - self.size)
        return self._replace(pad_before=total // 2, pad_after=total - total // 2)

    def rounded_up(self) -> "Axis":
        """The axis with the trailing pad that gives a last, incomplete stride an output (CEIL)."""
        slack = self.padded - self.span
        return self._replace(pad_after=self.pad_after + (-slack % self.stride if slack > 0 else 0))


UNIT_AXIS = Axis(1, 1)
"""The height of a 1-D convolution, and the depth of a 2-D one."""

AXIS_FIELDS = (
    ("depth", "kernel_d", "stride_d", "dilation_d", "pad_front", "pad_back", "output_pad_d"),
    ("height", "kernel_h", "stride_h", "dilation_h", "pad_top", "pad_bottom", "output_pad_h"),
    ("width", "kernel_w", "stride_w", "dilation_w", "pad_left", "pad_right", "output_pad_w"),
)
"""The flat name of each member of each axis, as users, JSON and CSV files spell it."""
OUTPUT_PAD_FIELDS = tuple(names[-1] for names in AXIS_FIELDS)
NO_DEPTH: dict[str, Any] = dict(zip(AXIS_FIELDS[0], UNIT_AXIS, strict=True)) | {"depth": None}
"""The flat fields of the depth axis in a problem that has none."""
FLAT_DEFAULTS: dict[str, Any] = NO_DEPTH | {
    name: value
    for names in AXIS_FIELDS
    for name, value in zip(names[2:], UNIT_AXIS[2:], strict=True)
}
"""The default of each flat field, except the four that every problem must state."""


def flatten_axes(axes: Sequence[Axis]) -> dict[str, Any]:
    """Spell out the two or three axes of a problem under their flat names."""
    fields = NO_DEPTH.copy()
    for names, axis in zip(AXIS_FIELDS[-len(axes) :], axes, strict=True):
        fields.update(zip(names, axis, strict=True))
    return fields


def gather_axes(fields: Mapping[str, Any]) -> tuple[Axis, ...]:
    """Build axes from flat fields. This is the inverse of `flatten_axes`, with defaults."""
    fields = {**FLAT_DEFAULTS, **fields}
    if fields["depth"] is None:
        for name, default in NO_DEPTH.items():
            if fields[name] != default:
                raise ValueError(f"{name} is {fields[name]}, but the problem has no depth")
    try:
        present = AXIS_FIELDS[fields["depth"] is None :]
        return tuple([Axis._make([fields[name] for name in names]) for names in present])
    except KeyError as missing:
        raise ValueError(f"{missing.args[0]} is missing") from None
