"""MIOpenDriver's command lines."""

import re
from typing import Any

from convsel.errors import ArgumentError, UnsupportedError

_COMMAND = re.compile(
    r"(?:MIOpenDriver(?:\.exe)?[\"']?\s+(\w+)|^\s*(conv(?:b?fp\d+|int\d)?)(?=\s+--?\w))(.*)", re.S
)

# The long flag: the short one, the fields that it sets, and its default.
_NUMBERS = {
    "batchsize": ("n", ("batch",), 100),
    "in_channels": ("c", ("in_channels",), 3),
    "out_channels": ("k", ("out_channels",), 32),
    "in_h": ("H", ("height",), 32),
    "in_w": ("W", ("width",), 32),
    "fil_h": ("y", ("kernel_h",), 3),
    "fil_w": ("x", ("kernel_w",), 3),
    "pad_h": ("p", ("pad_top", "pad_bottom"), 0),
    "pad_w": ("q", ("pad_left", "pad_right"), 0),
    "conv_stride_h": ("u", ("stride_h",), 1),
    "conv_stride_w": ("v", ("stride_w",), 1),
    "dilation_h": ("l", ("dilation_h",), 1),
    "dilation_w": ("j", ("dilation_w",), 1),
    "group_count": ("g", ("groups",), 1),
}
_LONG = {short: long for long, (short, _, _) in _NUMBERS.items()} | {
    "m": "mode",
    "z": "pad_mode",
    "F": "forw",
    "I": "in_layout",
    "f": "fil_layout",
    "O": "out_layout",
    "_": "spatial_dim",
    "Z": "tensor_vect",
    "L": "vector_length",
}
_HARMLESS = re.compile(
    r"[btiVwsSPoCG]|bias|time|iter|verify|wall|search|solution|printconv|dump_output"
    r"|verification_cache|gpualloc|(?:in|fil|pad|conv_stride|dilation)_d|trans_output_pad_[dhw]"
)
_TYPES: dict[str, dict[str, str]] = {
    "conv": {},
    "convfp16": {"data_type": "F16"},
    "convint8": {"data_type": "QASYMM8_SIGNED", "dst_type": "S32"},
}


def command_name(text: str) -> str | None:
    """The driver's first argument, such as "convfp16", or None if this is no such line."""
    found = _COMMAND.search(text)
    return (found[1] or found[2]) if found else None


def command_fields(text: str) -> dict[str, Any]:
    """The fields of the forward convolution on a line."""
    found = _COMMAND.search(text)
    assert found
    base, flags = found[1] or found[2], _flags(found[3].replace("\\\n", " ").split())
    if base not in _TYPES:
        what = (
            f"the type {base[4:]}"
            if base.startswith("conv")
            else f"the fused or other operation {base}"
        )
        raise UnsupportedError(f"{what} is not supported")

    def number(name: str, default: int) -> int:
        if not re.fullmatch(r"-?\d{1,18}", value := flags.get(name, str(default))):
            raise ArgumentError(f"--{name} is {value[:40]!r}, which is not a whole number")
        return int(value)

    layouts = {flags.get(f"{name}_layout", "NCHW") for name in ("in", "fil", "out")}
    for refused, what in (
        (flags.get("mode", "conv") == "trans", "a transposed convolution"),
        (flags.get("mode", "conv") not in ("conv", "group", "dw"), f"mode {flags.get('mode')}"),
        (number("spatial_dim", 2) != 2, f"a {number('spatial_dim', 2)}-D convolution"),
        (number("forw", 0) and number("forw", 0) % 2 == 0, "a backward pass"),
        (number("tensor_vect", 0) or number("vector_length", 1) > 1, "a vectorised layout"),
        (layouts not in ({"NCHW"}, {"NHWC"}), f"the layout {' with '.join(sorted(layouts))}"),
    ):
        if refused:
            raise UnsupportedError(f"{what} is not supported")
    fields = {
        field: number(long, default)
        for long, (_, own, default) in _NUMBERS.items()
        for field in own
    }
    _apply_pad_mode(fields, flags.get("pad_mode", "default"))
    return {**fields, **_TYPES[base], "data_layout": layouts.pop()}


def _flags(words: list[str]) -> dict[str, str]:
    if len(words) % 2:
        raise ArgumentError(
            f"every MIOpenDriver flag takes one value, but the line ends with {words[-1][:40]!r}"
        )
    flags = {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        name = flag[2:] if flag.startswith("--") else _LONG.get(flag[1:], flag[1:])
        if not flag.startswith("-") or not (name in _LONG.values() or _HARMLESS.fullmatch(name)):
            raise ArgumentError(f"cannot read {flag[:40]!r} in a MIOpenDriver line")
        flags[name] = value
    return flags


def _apply_pad_mode(fields: dict[str, int], mode: str) -> None:
    """The driver's SAME is even on both sides, and it ignores the mode for a dilated kernel."""
    if mode not in ("default", "same", "valid"):
        raise ArgumentError(f"--pad_mode is {mode[:40]!r}; it may be default, same or valid")
    dilated = max(fields["dilation_h"], fields["dilation_w"]) > 1
    if mode == "default" or (dilated and max(fields["kernel_h"], fields["kernel_w"]) > 1):
        return
    for axis, size in (("h", "height"), ("w", "width")):
        stride = max(1, fields[f"stride_{axis}"])
        total = max(0, fields[f"kernel_{axis}"] - (fields[size] % stride or stride))
        fields |= dict.fromkeys(_NUMBERS[f"pad_{axis}"][1], total // 2 if mode == "same" else 0)
