"""`Description`: a convolution of any rank, form and type, as another program states it."""

from dataclasses import dataclass
from typing import Any, Literal

from convsel.errors import UnsupportedError
from convsel.problem.axis import Axis, axis_fields

Direction = Literal["forward", "input_gradient", "weight_gradient"]

_TYPES = {"f32": "F32", "f16": "F16", "u8": "QASYMM8", "s8": "QASYMM8_SIGNED", "s32": "S32"}
_BYTES = ("u8", "s8")


@dataclass(frozen=True)
class Description:
    """The parsers read all of this. `fields` alone knows how much of it convsel can do."""

    batch: int
    in_channels: int
    out_channels: int
    groups: int
    axes: tuple[Axis, ...]
    types: tuple[str, str, str] = ("f32", "f32", "f32")
    """Of the input, the weights and the output, in oneDNN's spelling."""
    channels_last: bool = False
    transposed: bool = False
    output_pads: tuple[int, ...] = ()
    """Of a transposed convolution, for each axis."""
    direction: Direction = "forward"

    def fields(self) -> dict[str, Any]:
        """The arguments of `ConvProblem`. A 1-D convolution becomes one of height 1."""
        src, weights, dst = self.types
        foreign = next((each for each in self.types if each not in _TYPES), None)
        quantized = src in _BYTES and weights in _BYTES and dst in (src, "s32")
        for refused, what in (
            (self.transposed, "a transposed convolution"),
            (self.direction != "forward", f"a backward pass ({self.direction.replace('_', ' ')})"),
            (len(self.axes) > 2, f"a {len(self.axes)}-D convolution"),
            (foreign, f"the type {foreign}"),
            (
                not (quantized or src == weights == dst != "s32"),
                f"the mix of types {src} by {weights} to {dst}",
            ),
        ):
            if refused:
                raise UnsupportedError(f"{what} is not supported")
        return {
            "batch": self.batch,
            "in_channels": self.in_channels,
            "out_channels": self.out_channels,
            "groups": self.groups,
            **axis_fields(self.axes),
            "data_layout": "NHWC" if self.channels_last else "NCHW",
            "data_type": _TYPES[src],
            "weights_type": _TYPES[weights],
            "dst_type": _TYPES[dst],
        }
