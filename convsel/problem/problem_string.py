"""The stable text form of a problem: `key=value` words, with defaults left out (docs/api.md)."""

import re
from collections.abc import Mapping
from typing import Any

from convsel.errors import ArgumentError
from convsel.problem.axis import AXIS_FIELDS, OUTPUT_PAD_FIELDS
from convsel.problem.infos import ACTIVATION_DEFAULTS
from convsel.problem.notations.foreign import foreign_fields

Fields = Mapping[str, Any]

# key: (separator, the fields it sets, their default)
_NUMBERS: dict[str, tuple[str, tuple[str, ...], int | None]] = {
    "src": ("x", ("batch", "in_channels", "depth", "height", "width"), None),
    "filters": ("x", ("out_channels", "kernel_d", "kernel_h", "kernel_w"), None),
    "stride": ("x", ("stride_d", "stride_h", "stride_w"), 1),
    "pad": (",", ("pad_front", "pad_back", "pad_top", "pad_bottom", "pad_left", "pad_right"), 0),
    "dilation": ("x", ("dilation_d", "dilation_h", "dilation_w"), 1),
    "groups": (",", ("groups",), 1),
    "output_pad": ("x", OUTPUT_PAD_FIELDS, 0),
}
_OF_DEPTH = AXIS_FIELDS[0]
_PLANE_NUMBERS = {
    key: (separator, tuple(name for name in names if name not in _OF_DEPTH), default)
    for key, (separator, names, default) in _NUMBERS.items()
}
_NAMES = {
    "layout": "data_layout",
    "type": "data_type",
    "weights_type": "weights_type",
    "dst_type": "dst_type",
}
_QUANTIZATIONS = {f"{name}_q": f"{name}_quantization" for name in ("src", "weights", "dst")}
_FLAGS = {
    "fast_math": "enable_fast_math",
    "dynamic_weights": "dynamic_weights",
    "residual": "residual",
}
_GRADIENTS = {"input_gradient": "INPUT", "weight_gradient": "WEIGHT"}


def format_problem(problem: Fields) -> str:
    """Write a problem's flat fields as a problem string."""
    words = _shape_words(problem)
    for key, field in _QUANTIZATIONS.items():
        if info := problem[field]:
            words.append(f"{key}={_format_values(info.scale)}:{_format_values(info.offset)}")
    act = problem["act_info"]
    if act.function or act.a or act.b:
        stated = act.a or act.b or act.function in ACTIVATION_DEFAULTS
        parameters = f",{act.a},{act.b}" if stated else ""
        words.append(f"act={(act.function or 'none').lower()}{parameters}")
    return " ".join(words + _flag_words(problem))


def migrate_stored(text: str) -> str:
    """Restate a problem string that convsel itself stored, so that it keeps its meaning.

    Earlier releases left out an activation's `a` and `b` when both were 0. They are now written
    for every function that uses them, so a bare function in a stored string still means zeros.
    """

    def with_zeros(word: re.Match[str]) -> str:
        return word[0] + ",0.0,0.0" * (word[1].upper() in ACTIVATION_DEFAULTS)

    return re.sub(r"\bact=(\w+)(?!\S)", with_zeros, text)


def timing_key(problem: Fields) -> str:
    """Write the problem string without the scales and the activation."""
    return " ".join(_shape_words(problem) + _flag_words(problem))


def _flag_words(problem: Fields) -> list[str]:
    words = [key for key, field in _FLAGS.items() if problem[field]]
    return words + [key for key, value in _GRADIENTS.items() if problem["gradient"] == value]


def _shape_words(problem: Fields) -> list[str]:
    words = []
    numbers = _PLANE_NUMBERS if problem["depth"] is None else _NUMBERS
    for key, (separator, fields, default) in numbers.items():
        words += ["transposed"] * (key == "output_pad" and problem["transposed"])
        values = [problem[field] for field in fields]
        if any(value != default for value in values):
            words.append(f"{key}={separator.join(map(str, values))}")
    if problem["border"] != "ZEROS":
        words.append(f"border={problem['border'].lower()}")
    for key, field in _NAMES.items():
        if key == "type" or problem[field] != problem["data_type"]:
            words.append(f"{key}={problem[field].lower()}")
    return words


def parse_fields(text: str) -> dict[str, Any]:
    """Read any of the three notations into arguments of `ConvProblem`, which converts them."""
    if not isinstance(text, str):
        raise ArgumentError(f"a problem is a ConvProblem or a string, not {type(text).__name__}")
    if foreign := foreign_fields(text):
        return foreign
    fields: dict[str, Any] = {}
    words = text.lower().split()
    is_volume = any(word.startswith("src=") and word.count("x") == 4 for word in words)
    for word in words:
        parsed = _parse_word(word, is_volume)
        if parsed.keys() & fields.keys():
            raise ArgumentError(f"{word!r} repeats a key of the problem string")
        fields |= parsed
    if not {"batch", "out_channels"} <= fields.keys():
        raise ArgumentError("a problem string needs src=NxCxHxW and filters=COUNTxHxW")
    return fields


def _parse_word(word: str, is_volume: bool) -> dict[str, Any]:
    if word in _FLAGS or word == "transposed":
        return {_FLAGS.get(word, word): True}
    if word in _GRADIENTS:
        return {"gradient": _GRADIENTS[word]}
    key, _, value = word.partition("=")
    if key in _NUMBERS:
        separator, names, _ = (_NUMBERS if is_volume else _PLANE_NUMBERS)[key]
        if len(parts := value.split(separator)) != len(names):
            raise ArgumentError(f"{word!r} should read {key}={separator.join(names).upper()}")
        return dict(zip(names, parts, strict=True))
    if key in _NAMES or key == "border":
        return {_NAMES.get(key, key): value}
    if key in _QUANTIZATIONS:
        scale, _, offset = value.partition(":")
        info = {"scale": _parse_values(scale), "offset": _parse_values(offset or "0")}
        return {_QUANTIZATIONS[key]: info}
    if key == "act" and value.count(",") <= 2:
        function, *parameters = value.split(",")
        act = {"function": None if function == "none" else function}
        return {"act_info": act | dict(zip("ab", parameters, strict=False))}
    keys = [*_NUMBERS, "transposed", "border", *_NAMES, *_QUANTIZATIONS, "act", *_FLAGS]
    known = ", ".join([*keys, *_GRADIENTS])
    raise ArgumentError(f"cannot read {word[:40]!r} in a problem string; the keys are {known}")


def _format_values(values: float | tuple[float, ...]) -> str:
    return f"[{','.join(map(str, values))}]" if isinstance(values, tuple) else str(values)


def _parse_values(text: str) -> str | list[str]:
    return text[1:-1].split(",") if text.startswith("[") and text.endswith("]") else text
