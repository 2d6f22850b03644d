"""`Description`: a convolution of any rank, form and type, as another program states it."""

from dataclasses import dataclass
from typing import Any, Literal

from convsel.errors import UnsupportedError
from convsel.problem.axis import Axis

Direction = Literal["forward", "input_gradient", "weight_gradient"]

_TYPES = {name: name.upper() for name in ("f32", "f16", "bf16", "f64", "s32")}
_TYPES |= {"u8": "QASYMM8", "s8": "QASYMM8_SIGNED"}
_BYTES = ("u8", "s8")
_GRADIENTS = {"input_gradient": "INPUT", "weight_gradient": "WEIGHT"}


@dataclass(frozen=True)
class Description:
    """A convolution as a parser read it, which convsel may or may not support."""

    batch: int
    in_channels: int
    out_channels: int
    groups: int
    axes: tuple[Axis, ...]
    types: tuple[str, str, str] = ("f32", "f32", "f32")
    """Of the input, the weights and the output, in oneDNN's spelling."""
    channels_last: bool = False
    transposed: bool = False
    """If it is, a negative trailing pad counts as more output padding."""
    direction: Direction = "forward"

    def fields(self) -> dict[str, Any]:
        """Return the arguments of `ConvProblem`, or raise `UnsupportedError`."""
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
            "axes": tuple(map(_within_range, self.axes)) if self.transposed else self.axes,
            "transposed": self.transposed,
            "gradient": _GRADIENTS.get(self.direction),
            "data_layout": "NHWC" if self.channels_last else "NCHW",
            "data_type": _TYPES[src],
            "weights_type": _TYPES[weights],
            "dst_type": _TYPES[dst],
        }


def _within_range(axis: Axis) -> Axis:
    """Trade a transposed axis's output padding against its trailing pad until both are valid."""
    after, extra, limit = axis.pad_after, axis.output_pad, max(axis.stride, axis.dilation, 1)
    if after < 0 or extra >= limit:
        after, extra = max(after - extra, 0), max(extra - after, 0)
    if axis.pad_before < 0 or extra >= limit:
        raise UnsupportedError(
            "a transposed convolution whose output starts before its first window, or ends"
            " a stride or more past its last, is not supported"
        )
    return axis._replace(pad_after=after, output_pad=extra)
