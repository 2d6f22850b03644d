"""Reads oneDNN's verbose log. Columns are found by their content, as versions differ in order."""

import re
from dataclasses import replace

from convsel.errors import ArgumentError
from convsel.problem.notations import descriptors
from convsel.problem.notations.description import Description, Direction

PREFIX = r"(?:mkldnn|dnnl|onednn)_verbose,"

_START = re.compile(rf"{PREFIX}|\b(?=(?:de)?convolution,[^,]*,(?:for|back)ward_)")
_TENSOR = re.compile(r"\b(?:diff_)?(src_fused|src|wei|dst)[_:](?!fused)(\w+):\w*:\w*:(\w*)")
_KINDS = ("convolution", "deconvolution")
_DIRECTIONS: dict[str, Direction] = {
    "backward_data": "input_gradient",
    "backward_weights": "weight_gradient",
}


def log_columns(text: str) -> list[str] | None:
    """The columns of a verbose line, or None if it is not one."""
    found = _START.search(text)
    return (
        [column.strip(" \t\n\"'") for column in text[found.end() :].split(",")] if found else None
    )


def log_stage(columns: list[str]) -> str | None:
    """Return "create" or "run" for a convolution's line, even a truncated one, and else None."""
    stage = next((each for each in columns if each.startswith(("exec", "create"))), "exec")
    cut = len(columns[-1]) > 2 and any(kind.startswith(columns[-1]) for kind in _KINDS)
    # A part of another primitive is no layer of its own, nor is a kernel that was passed over.
    if re.search("_nested|:dispatch|:check", stage) or {"error", "warn", "info"} & set(columns):
        return None
    if not cut and set(_KINDS).isdisjoint(columns):
        return None
    return "create" if stage.startswith("create") else "run"


def problem_columns(columns: list[str]) -> tuple[str, ...]:
    """Return the columns from the primitive to the descriptor, which identify the layer."""
    first = next((i for i, each in enumerate(columns) if each in _KINDS), None)
    if first is None and not log_stage(columns):
        raise ArgumentError("this line of oneDNN's log is not a convolution")
    last = next((i for i, each in enumerate(columns) if descriptors.is_descriptor(each)), None)
    # The time follows the descriptor, so a line that ends with it may have lost some keys.
    if (
        first is None
        or last is None
        or last <= first
        or (last == len(columns) - 1 and not re.search(r"pw\d+$", columns[last]))
    ):
        raise ArgumentError("this line of oneDNN's log is cut short, and has no whole descriptor")
    return tuple(columns[first : last + 1])


def read_columns(columns: tuple[str, ...]) -> list[Description]:
    """Read the convolution in `problem_columns`, and a depthwise one that is fused to it."""
    text = " ".join(columns[1:-1])
    tensors = {role: (kind, order) for role, kind, order in _TENSOR.findall(text)}
    if "src" in tensors:
        src, order = tensors["src"]
        dst = tensors.get("src_fused") or tensors.get("dst") or (src,)
        types = src, tensors.get("wei", (src,))[0], dst[0]
    else:
        old = re.search(r"\bf(?:diff_)?src:(\w+)", text)
        order, types = old[1] if old else "", _unstated_types(text)
    first = replace(
        descriptors.read_descriptor(columns[-1], transposed=columns[0] == "deconvolution"),
        types=types,
        channels_last=order in descriptors.CHANNELS_LAST,
        direction=next((_DIRECTIONS[each] for each in columns if each in _DIRECTIONS), "forward"),
    )
    return descriptors.with_fused_depthwise(first, text)


def _unstated_types(text: str) -> tuple[str, str, str]:
    """MKL-DNN 0.x logs no types, but its kernels' names and its weights' layouts imply them."""
    if "bf16" in text:
        return "bf16", "bf16", "bf16"
    if re.search(r"int8|igemm|[su]8[su]8|4i16o4i|2i8o4i", text):
        src = "s8" if re.search(r"(?<![su]8)s8s8", text) else "u8"
        return src, "s8", src
    return ("s16", "s16", "s32") if "8i16o2i" in text else ("f32", "f32", "f32")
