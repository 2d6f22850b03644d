"""oneDNN's problem descriptors, such as `mb1_ic4oc6_ih8kh3`, which its log and benchdnn share."""

import re
from dataclasses import replace

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.axis import Axis
from convsel.problem.notations.description import Description

KEY = r"(?:g|mb|ic|oc|[iokspd][dhw])"
CHANNELS_LAST = ("axb", "acb", "acdb", "acdeb", "nxc", "nwc", "nhwc", "ndhwc")
"""oneDNN's tags for that layout."""

_DESCRIPTOR = re.compile(rf"((?:{KEY}-?\d{{1,18}}_?)+)(?:n(.*))?")
_DEFAULTS = {"i": 0, "o": 0, "k": 0, "s": 1, "d": 0, "p": 0}


def is_descriptor(word: str) -> bool:
    """Whether a word looks like a descriptor, even a truncated or misspelt one."""
    channels = re.search(r"(?<![a-z])ic\d", word) and re.search(r"[\d_](oc|i[dhw])\d|^oc\d", word)
    return bool(channels or re.match(rf"(?:g|mb|ic)\d+_?{KEY}\d", word))


def descriptor_name(word: str) -> str:
    """Return the name at the end of a descriptor, or the empty string."""
    found = _DESCRIPTOR.fullmatch(word)
    return (found[2] or "").strip('"') if found else ""


def repeat_count(word: str) -> int:
    """How often the layer occurs in its network, which a name such as `"block*4"` states."""
    found = re.search(r"\*([1-9]\d{0,8})$", descriptor_name(word))
    return int(found[1]) if found else 1


def read_descriptor(word: str, transposed: bool = False) -> Description:
    """Read a descriptor's sizes. The types, layout and direction are stated outside it."""
    if not (whole := _DESCRIPTOR.fullmatch(word)):
        start = _DESCRIPTOR.match(word)
        raise ArgumentError(
            f"cannot read {word[start.end() if start else 0 :][:40]!r} in a oneDNN descriptor"
        )
    values = {key: int(number) for key, number in re.findall(rf"({KEY})(-?\d+)", whole[1])}
    if negative := [key for key, value in values.items() if value < 0]:
        raise ArgumentError(f"{negative[0]} is negative in a oneDNN descriptor")
    if missing := [key for key in ("ic", "oc") if key not in values]:
        raise ArgumentError(f"a oneDNN descriptor needs {missing[0]}")
    used = "".join(
        axis for axis in "dhw" if any(values.get(k + axis, n) != n for k, n in _DEFAULTS.items())
    )
    # An outer axis that stands alone is copied to those within it.
    letters = {"d": "ddd", "h": "hh", "": "hh", "dh": "dhw", "dw": "dhw"}.get(used, used)
    axes = tuple(_axis(values, letter, transposed) for letter in letters)
    batch, groups = values.get("mb", 2), values.get("g", 1)
    return Description(batch, values["ic"], values["oc"], groups, axes, transposed=transposed)


def with_fused_depthwise(first: Description, post_ops: str) -> list[Description]:
    """Return the convolution, and the depthwise one that a post-op such as `dw:k3s2p1` adds."""
    found = re.search(r"\bdw[:_]k(\d{1,9})s([1-9]\d{0,8})p(\d{1,9})(?::([a-z]+\d+))?", post_ops)
    plain = first.direction == "forward" and not first.transposed
    if not (found and plain and all(axis.stride for axis in first.axes)):
        return [first]
    kernel, stride, pad = map(int, found.groups()[:3])
    axes = (Axis(axis.outputs, kernel, stride, 1, pad) for axis in first.axes)
    _, weights, between = first.types
    second = replace(
        first,
        in_channels=first.out_channels,
        groups=first.out_channels,
        axes=tuple(_ending_at(axis, -(-axis.size // stride)) for axis in axes),
        types=(between, weights, found[4] or between),
    )
    return [first, second]


def _axis(values: dict[str, int], letter: str, transposed: bool) -> Axis:
    if missing := [key + letter for key in "ik" if key + letter not in values]:
        raise ArgumentError(f"a oneDNN descriptor needs {missing[0]}")
    stated = {key: values.get(key + letter, default) for key, default in _DEFAULTS.items()}
    axis = Axis(stated["i"], stated["k"], stated["s"], stated["d"] + 1, stated["p"], stated["p"])
    if not stated["o"]:
        return axis
    small, large = (stated["i"], stated["o"]) if transposed else (stated["o"], stated["i"])
    total = (small - 1) * axis.stride + axis.span - large
    axis = axis._replace(pad_before=values.get(f"p{letter}", int(total / 2)))
    if transposed:
        # oneDNN takes the output padding off the trailing pad. Most others state even pads.
        after = total - axis.pad_before
        extra = axis.pad_before - after if 0 < axis.pad_before - after < axis.stride else 0
        return axis._replace(pad_after=after + extra, output_pad=extra)
    if axis.pad_before < 0 or total - axis.pad_before + axis.stride <= 0 < axis.stride:
        raise UnsupportedError(
            f"o{letter} is smaller than the input gives without any padding, and cropping is not"
            " supported"
        )
    return _ending_at(axis, stated["o"])


def _ending_at(axis: Axis, outputs: int) -> Axis:
    """Set the trailing pad so that the axis has this many outputs.

    Several pads would do. The one equal to the leading pad is preferred, and then the smallest.
    """
    least = (outputs - 1) * axis.stride + axis.span - axis.size - axis.pad_before
    even = 0 <= axis.pad_before - least < axis.stride
    return axis._replace(pad_after=axis.pad_before if even else max(least, 0))
