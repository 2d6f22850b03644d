"""How a `ConvProblem`'s arguments are completed and checked, and the limits on its size."""

from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import ArgsKwargs

from convsel.problem.axis import (
    AXIS_FIELDS,
    NO_DEPTH,
    OUTPUT_PAD_FIELDS,
    UNIT_AXIS,
    Axis,
    flatten_axes,
    gather_axes,
)
from convsel.problem.enums import ActivationFunction, Border, DataLayout, Gradient

MAX_ELEMENTS = 2**31 - 2**16
"""Kernels index with 32-bit integers; the margin covers tiles that overhang a tensor."""
MAX_STEP = 2**20

FAMILY_DEFAULTS: dict[str, object] = {
    **NO_DEPTH,
    **dict.fromkeys(OUTPUT_PAD_FIELDS, 0),
    "transposed": False,
    "gradient": None,
    "border": Border.ZEROS,
    "residual": False,
}
"""The flat fields that a plain 2-D problem leaves at their defaults, and omits from its JSON."""

FLAT_NAMES = frozenset(name for names in AXIS_FIELDS for name in names)
_INTEGERS = TypeAdapter(dict[str, int | None])


def complete_arguments(data: Any) -> Any:
    """Fold the flat spatial arguments into `axes`, and fill in what other arguments imply.

    A flat argument overrides its member of `axes`, which is how `dataclasses.replace` changes one.
    """
    given = data.kwargs if isinstance(data, ArgsKwargs) and not data.args else data
    if not isinstance(given, dict):
        return data
    fields = dict(given)
    axes = fields.get("axes")
    if axes is not None:
        if not isinstance(axes, tuple | list) or not 1 <= len(axes) <= 3:
            raise ValueError(f"axes must hold one, two or three axes, not {axes!r:.60}")
        axes = (UNIT_AXIS, *axes) if len(axes) == 1 else axes
    if axes is None or not FLAT_NAMES.isdisjoint(given):
        flat = {name: fields.pop(name) for name in given if name in FLAT_NAMES}
        axes = gather_axes((flatten_axes(axes) if axes else {}) | _INTEGERS.validate_python(flat))
    fields["axes"] = axes
    if len(axes) == 3:
        fields["data_layout"] = DataLayout(fields.get("data_layout", "NCHW")).of_rank(3)
    if "data_type" in fields:
        return dict.fromkeys(("weights_type", "dst_type"), fields["data_type"]) | fields
    return fields


def check_form(fields: Mapping[str, Any]) -> None:
    """Refuse invalid combinations of rank, layout, transposition, gradient and epilogue."""
    if len(fields["axes"]) < 3 and "D" in fields["data_layout"]:
        raise ValueError(f"data_layout is {fields['data_layout']}, but the problem is not 3-D")
    gradient, border = fields["gradient"], fields["border"]
    if not fields["transposed"] and any(axis.output_pad for axis in fields["axes"]):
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


def check_axis(axis: Axis, names: tuple[str, ...], transposed: bool, may_crop: bool) -> None:
    """Refuse an axis that is out of range or has no output. `names` are its flat field names."""
    if min(axis) < 0 or 0 in axis[:4]:
        for member, name, value in zip(Axis._fields, names, axis, strict=True):
            if "pad" not in member and value < 1:
                raise ValueError(f"{name} is {value}, but must be positive")
            if value < 0 and not may_crop:
                raise ValueError(f"{name} is {value}, but padding cannot be negative")
    size, _, stride, dilation, *_ = names
    for name, step in ((stride, axis.stride), (dilation, axis.dilation)):
        if step > MAX_STEP:
            raise ValueError(f"{name} is {step}; the limit is {MAX_STEP}")
    span, padded = axis.span, axis.padded
    if not transposed and span > padded:
        raise ValueError(
            f"the kernel spans {span} in {size}, but the padded input has only {padded}"
        )
    if transposed:
        if axis.output_pad >= max(axis.stride, axis.dilation):
            raise ValueError(
                f"output_padding is {axis.output_pad} in {size}, but must be below the stride"
                f" ({axis.stride}) or the dilation ({axis.dilation})"
            )
        pads = axis.pad_before + axis.pad_after
        padded = axis.transposed_outputs + pads
        if pads >= padded:
            raise ValueError(
                f"the output is empty: padding takes {pads} in {size}, and there are only {padded}"
            )
    if padded > MAX_ELEMENTS // 2:
        raise ValueError(f"the padded {size} is {padded}; the limit is {MAX_ELEMENTS // 2}")
