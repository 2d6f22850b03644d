"""What makes a `ConvProblem`'s fields one convolution, and the limits on its size."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import ArgsKwargs

from convsel.problem.axis import AXIS_FIELDS, OUTPUT_PAD_FIELDS, Axis
from convsel.problem.enums import ActivationFunction, Border, DataLayout, Gradient

MAX_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32-bit integers; the margin covers tiles that overhang a tensor."""
MAX_STEP = 2**20

_DEPTH_DEFAULTS = dict(zip(AXIS_FIELDS[0], (None, 1, 1, 1, 0, 0), strict=True)) | {
    "output_pad_d": 0
}
FAMILY_DEFAULTS: dict[str, object] = {
    **_DEPTH_DEFAULTS,
    **dict.fromkeys(OUTPUT_PAD_FIELDS, 0),
    "transposed": False,
    "gradient": None,
    "border": Border.ZEROS,
    "residual": False,
}
"""The fields that a plain 2-D problem has no use for."""


def implied_fields(data: Any) -> Any:
    """Weights and output have the input's type by default, and a volume's layout has a depth."""
    fields = data.kwargs if isinstance(data, ArgsKwargs) and not data.args else data
    if not isinstance(fields, dict):
        return data
    if fields.get("depth") is not None:
        fields = fields | {"data_layout": DataLayout(fields.get("data_layout", "NCHW")).of_rank(3)}
    if "data_type" in fields:
        return dict.fromkeys(("weights_type", "dst_type"), fields["data_type"]) | fields
    return fields


def check_form(fields: Mapping[str, Any]) -> None:
    """Refuse parts of the family that do not go together."""
    if fields["depth"] is None:
        if stray := [name for name, plain in _DEPTH_DEFAULTS.items() if fields[name] != plain]:
            raise ValueError(f"{stray[0]} is {fields[stray[0]]}, but the problem has no depth")
        if "D" in fields["data_layout"]:
            raise ValueError(f"data_layout is {fields['data_layout']}, but the problem is not 3-D")
    gradient, border = fields["gradient"], fields["border"]
    if not fields["transposed"] and any(fields[name] for name in OUTPUT_PAD_FIELDS):
        raise ValueError("output_padding is for a transposed convolution; pass transposed=True")
    if border is not Border.ZEROS and (fields["transposed"] or gradient is Gradient.INPUT):
        form = "a transposed convolution" if fields["transposed"] else "an input gradient"
        raise ValueError(f"padding_mode is {border.lower()!r}, but {form} takes only 'zeros'")
    if fields["data_type"].is_quantized and (gradient or fields["residual"]):
        what = "a gradient" if gradient else "a residual"
        raise ValueError(f"{what} needs a floating-point type, not {fields['data_type']}")
    activated = fields["act_info"].function not in (None, ActivationFunction.IDENTITY)
    if gradient and (activated or fields["residual"]):
        raise ValueError("a gradient is that of the sums, so it takes no activation or residual")


def check_axis(axis: Axis, names: tuple[str, ...], output_pad: int | None) -> None:
    """Refuse an axis with no output. Only that of a transposed problem has an `output_pad`."""
    size, _, stride, dilation, *_ = names
    for name, step in ((stride, axis.stride), (dilation, axis.dilation)):
        if step > MAX_STEP:
            raise ValueError(f"{name} is {step}; the limit is {MAX_STEP}")
    span, padded = axis.span, axis.padded
    if output_pad is None and span > padded:
        raise ValueError(
            f"the kernel spans {span} in {size}, but the padded input has only {padded}"
        )
    if output_pad is not None:
        if output_pad >= max(axis.stride, axis.dilation):
            raise ValueError(
                f"output_padding is {output_pad} in {size}, but must be below the stride"
                f" ({axis.stride}) or the dilation ({axis.dilation})"
            )
        pads = axis.pad_before + axis.pad_after
        padded = axis.transposed_outputs(output_pad) + pads
        if pads >= padded:
            raise ValueError(
                f"the output is empty: padding takes {pads} in {size}, and there are only {padded}"
            )
    if padded > MAX_ELEMENTS // 2:
        raise ValueError(f"the padded {size} is {padded}; the limit is {MAX_ELEMENTS // 2}")
