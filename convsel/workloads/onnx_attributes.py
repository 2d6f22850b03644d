"""From the shapes and attributes of an ONNX convolution to a problem."""

from collections.abc import Mapping, Sequence
from typing import Any

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.describe import argument_errors
from convsel.problem.problem import ConvProblem


def problem_of(
    x: Sequence[int], w: Sequence[int], attributes: Mapping[str, Any], **more: Any
) -> ConvProblem:
    """A 1-D convolution becomes one of height 1. `more` are further fields of the problem."""
    axes, groups = len(x) - 2, attributes.get("group")
    groups = 1 if groups is None else groups
    if axes > 2:
        raise UnsupportedError(f"a {axes}-D convolution is not supported")
    if axes < 1 or len(w) != len(x) or w[1] * groups != x[1]:
        raise ArgumentError(
            f"weights {tuple(w)} in {groups} groups do not fit the input {tuple(x)}"
        )

    def listed(name: str, default: Sequence[int]) -> list[int]:
        values = attributes.get(name)
        if values is not None and len(values) not in (0, len(default)):
            raise ArgumentError(f"{name} has {len(values)} values, but needs {len(default)}")
        return list(map(int, default if values is None or not len(values) else values))

    if (kernel := listed("kernel_shape", w[2:])) != list(w[2:]):
        raise ArgumentError(f"kernel_shape is {kernel}, but the weights have {list(w[2:])}")
    strides, dilations = listed("strides", [1] * axes), listed("dilations", [1] * axes)
    pads, mode = listed("pads", [0] * 2 * axes), attributes.get("auto_pad") or "NOTSET"
    mode = mode.decode(errors="replace") if isinstance(mode, bytes) else mode
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ArgumentError(f"auto_pad is {mode!r}, which ONNX does not define")
    for i in range(axes if mode != "NOTSET" else 0):
        reach = (kernel[i] - 1) * dilations[i] - (x[2 + i] - 1) % max(strides[i], 1)
        total = 0 if mode == "VALID" else max(0, reach)
        pads[i] = (total + (mode == "SAME_LOWER")) // 2
        pads[axes + i] = total - pads[i]
    fields: dict[str, Any] = {
        "batch": x[0],
        "in_channels": x[1],
        "out_channels": w[0],
        "groups": groups,
    }
    for names, values, filler in (
        (("height", "width"), x[2:], 1),
        (("kernel_h", "kernel_w"), kernel, 1),
        (("stride_h", "stride_w"), strides, 1),
        (("dilation_h", "dilation_w"), dilations, 1),
        (("pad_top", "pad_left"), pads[:axes], 0),
        (("pad_bottom", "pad_right"), pads[axes:], 0),
    ):
        fields |= zip(names, [filler, *values][-2:], strict=True)
    with argument_errors():
        return ConvProblem(**fields, **more)
