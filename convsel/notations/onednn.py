"""oneDNN's notation: a benchdnn descriptor, or a line of its verbose log."""

import re
from typing import Any

from convsel.errors import ArgumentError, UnsupportedError

_KEY = r"g|mb|ic|oc|[iokspd][dhw]"
_DESCRIPTOR = re.compile(rf"((?:(?:{_KEY})-?\d{{1,18}}_?)+)(?:n.*)?")
_LOG = re.compile(r"(?:mkldnn|dnnl|onednn)_verbose,")
_TENSOR = re.compile(r"\b(src|wei|dst)[_:](\w+):\w*:\w*:(\w*)|\bf(src):(\w+)")
_CHANNELS_LAST = ("acb", "acdb", "nwc", "nhwc")
_TYPES = {"f32": "F32", "f16": "F16", "u8": "QASYMM8", "s8": "QASYMM8_SIGNED", "s32": "S32"}


def is_descriptor(text: str) -> bool:
    """Whether a text starts as a descriptor does, after any of benchdnn's `--` options."""
    return bool(re.match(rf"(?:(?:\S*benchdnn|--\S+)\s+)*(?:{_KEY})-?\d", text.strip()))


def is_whole_descriptor(text: str) -> bool:
    """Whether it also has channel counts, unlike the words of other text that start like one."""
    return is_descriptor(text) and bool(re.search(r"[\d_\s]oc\d|ic\d+_?(?:oc|i[dhw])\d", text))


def log_columns(text: str) -> list[str] | None:
    """The columns of a verbose line, or None if it is not one. Versions differ in their order."""
    found = _LOG.search(text)
    return [column.strip() for column in text[found.end() :].split(",")] if found else None


def descriptor_name(text: str) -> str:
    """The name at the end of a descriptor, if it has one."""
    found = re.search(r"\d_?n(.*)", text)
    return found[1].strip().strip('"') if found else ""


def descriptor_fields(text: str) -> dict[str, Any]:
    """The fields of a descriptor's problem."""
    options, rest = re.findall(r"(?:^|\s)(--[\w-]+)=?(\S*)", text), text.strip()
    rest = re.sub(r"^(?:(?:\S*benchdnn|--\S+)\s+)*", "", rest)
    if not (whole := _DESCRIPTOR.fullmatch(rest)):
        start = _DESCRIPTOR.match(rest)
        raise ArgumentError(
            f"cannot read {rest[start.end() if start else 0 :][:40]!r} in a oneDNN descriptor"
        )
    values = {key: int(number) for key, number in re.findall(rf"({_KEY})(-?\d+)", whole[1])}
    for option, value in options:
        if option == "--mb" and value.isdecimal():
            values |= {"mb": int(value)} if int(value) else {}
        elif option not in ("--conv", "--reset") and not (
            option == "--dir" and value.startswith("FWD")
        ):
            raise ArgumentError(
                f"of benchdnn's options only --mb=N is read, not {option}={value:.40}"
            )
    if negative := [key for key, value in values.items() if value < 0]:
        raise ArgumentError(f"{negative[0]} is negative in a oneDNN descriptor")
    axes = {key[1] for key in values if re.fullmatch("[iokspd][dhw]", key)}
    if "d" in axes:
        raise UnsupportedError("a 3-D convolution is not supported")
    if missing := [key for key in ("ic", "oc") if key not in values]:
        raise ArgumentError(f"a oneDNN descriptor needs {missing[0]}")
    fields = {"batch": values.get("mb", 2), "groups": values.get("g", 1)}
    fields |= {"in_channels": values["ic"], "out_channels": values["oc"]}
    rows = (1, 1, 1, 1, 0, 0) if axes == {"w"} else _axis(values, "h")
    columns = _axis(values, "w") if "w" in axes else rows
    names: tuple[str, ...] = (
        "height",
        "kernel_h",
        "stride_h",
        "dilation_h",
        "pad_top",
        "pad_bottom",
    )
    names += ("width", "kernel_w", "stride_w", "dilation_w", "pad_left", "pad_right")
    return fields | dict(zip(names, rows + columns, strict=True))


def log_fields(columns: list[str]) -> dict[str, Any]:
    """The fields of the forward convolution on a verbose line."""
    if "deconvolution" in columns:
        raise UnsupportedError("a transposed convolution (deconvolution) is not supported")
    if "convolution" not in columns:
        raise ArgumentError("this line of oneDNN's log is not a convolution")
    if backward := next((each for each in columns if each.startswith("backward")), None):
        raise UnsupportedError(f"a backward pass ({backward}) is not supported")
    descriptor = next((each for each in columns if is_descriptor(each) and "ic" in each), None)
    # The time follows the descriptor, so a line that ends with it may have lost some digits.
    if descriptor is None or (descriptor == columns[-1] and not re.search(r"pw\d+$", descriptor)):
        raise ArgumentError("this line of oneDNN's log is cut short, and has no whole descriptor")
    fields = descriptor_fields(descriptor)
    for role, kind, order, old_role, old_order in _TENSOR.findall(" ".join(columns)):
        if "src" in (role, old_role) and (order or old_order) in _CHANNELS_LAST:
            fields["data_layout"] = "NHWC"
        if role and kind not in _TYPES:
            raise UnsupportedError(f"the type {kind} is not supported")
        if role:
            name = {"src": "data_type", "wei": "weights_type", "dst": "dst_type"}[role]
            fields[name] = _TYPES[kind]
    return fields


def _axis(values: dict[str, int], axis: str) -> tuple[int, ...]:
    """The size, kernel, stride, dilation and both pads."""
    if missing := [key + axis for key in "ik" if key + axis not in values]:
        raise ArgumentError(f"a oneDNN descriptor needs {missing[0]}")
    size, kernel, stride = values[f"i{axis}"], values[f"k{axis}"], values.get(f"s{axis}", 1)
    dilation, pad = values.get(f"d{axis}", 0) + 1, values.get(f"p{axis}")
    if not values.get(f"o{axis}"):
        return size, kernel, stride, dilation, pad or 0, pad or 0
    total = (values[f"o{axis}"] - 1) * stride + (kernel - 1) * dilation + 1 - size
    pad = int(total / 2) if pad is None else pad
    # The trailing pad is never written, and any of `stride` values gives this output.
    least = total - pad
    if pad < 0 or least + stride <= 0:
        raise ArgumentError(f"o{axis} is smaller than the input gives without any padding")
    return size, kernel, stride, dilation, pad, pad if 0 <= pad - least < stride else max(least, 0)
