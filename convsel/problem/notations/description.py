"""`Description`: a convolution of any rank, form and type, as another program states it."""

from dataclasses import dataclass
from typing import Any, Literal

from convsel.errors import UnsupportedError
from convsel.problem.axis import Axis, axis_fields, output_pad_fields

Direction = Literal["forward", "input_gradient", "weight_gradient"]

_TYPES = {name: name.upper() for name in ("f32", "f16", "bf16", "f64", "s32")}
_TYPES |= {"u8": "QASYMM8", "s8": "QASYMM8_SIGNED"}
_BYTES = ("u8", "s8")
_GRADIENTS = {"input_gradient": "INPUT", "weight_gradient": "WEIGHT"}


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
    """Of a transposed convolution, for each axis. A negative trailing pad adds to it."""
    direction: Direction = "forward"

    def fields(self) -> dict[str, Any]:
        """The arguments of `ConvProblem`. A 1-D convolution becomes one of height 1."""
        src, weights, dst = self.types
        foreign = next((each for each in self.types if each not in _TYPES), None)
        quantized = src in _BYTES and weights in _BYTES and dst in (src, "s32")
        for refused, what in (
            (len(self.axes) > 3, f"a {len(self.axes)}-D convolution"),
            (foreign, f"the type {foreign}"),
            (
                not (quantized or src == weights == dst != "s32"),
                f"the mix of types {src} by {weights} to {dst}",
            ),
            (quantized and self.direction != "forward", "a backward pass of 8-bit data"),
        ):
            if refused:
                raise UnsupportedError(f"{what} is not supported")
        return {
            "batch": self.batch,
            "in_channels": self.in_channels,
            "out_channels": self.out_channels,
            "groups": self.groups,
            **(self._transposed_fields() if self.transposed else axis_fields(self.axes)),
            "gradient": _GRADIENTS.get(self.direction),
            "data_layout": "NHWC" if self.channels_last else "NCHW",
            "data_type": _TYPES[src],
            "weights_type": _TYPES[weights],
            "dst_type": _TYPES[dst],
        }

    def _transposed_fields(self) -> dict[str, Any]:
        """An output pad that is past convsel's range is set off against the trailing pad."""
        axes, extras = [], []
        for axis, extra in zip(self.axes, self.output_pads, strict=True):
            after, most = axis.pad_after, max(axis.stride, axis.dilation, 1)
            if after < 0 or extra >= most:
                after, extra = max(after - extra, 0), max(extra - after, 0)
            if axis.pad_before < 0 or extra >= most:
                raise UnsupportedError(
                    "a transposed convolution whose output starts before its first window, or ends"
                    " a stride or more past its last, is not supported"
                )
            axes.append(axis._replace(pad_after=after))
            extras.append(extra)
        return {**axis_fields(tuple(axes)), **output_pad_fields(extras), "transposed": True}
