"""The stable text form of a problem: `key=value` words, with defaults left out (docs/api.md)."""

from collections.abc import Mapping
from typing import Any

from convsel.errors import ArgumentError
from convsel.problem.notations.foreign import foreign_fields

Fields = Mapping[str, Any]

# key: (separator, the fields it sets, their default)
_NUMBERS: dict[str, tuple[str, tuple[str, ...], int | None]] = {
    "src": ("x", ("batch", "in_channels", "height", "width"), None),
    "filters": ("x", ("out_channels", "kernel_h", "kernel_w"), None),
    "stride": ("x", ("stride_h", "stride_w"), 1),
    "pad": (",", ("pad_top", "pad_bottom", "pad_left", "pad_right"), 0),
    "dilation": ("x", ("dilation_h", "dilation_w"), 1),
    "groups": (",", ("groups",), 1),
}
_NAMES = {
    "layout": "data_layout",
    "type": "data_type",
    "weights_type": "weights_type",
    "dst_type": "dst_type",
}
_QUANTIZATIONS = {f"{name}_q": f"{name}_quantization" for name in ("src", "weights", "dst")}
_FLAGS = {"fast_math": "enable_fast_math", "dynamic_weights": "dynamic_weights"}


def format_problem(problem: Fields) -> str:
    """The text of a problem's fields."""
    words = _shape_words(problem)
    for key, field in _QUANTIZATIONS.items():
        if info := problem[field]:
            words.append(f"{key}={_format_values(info.scale)}:{_format_values(info.offset)}")
    act = problem["act_info"]
    if act.function or act.a or act.b:
        parameters = f",{act.a},{act.b}" if act.a or act.b else ""
        words.append(f"act={(act.function or 'none').lower()}{parameters}")
    return " ".join(words + _flag_words(problem))


def timing_key(problem: Fields) -> str:
    """The text without the scales and the activation."""
    return " ".join(_shape_words(problem) + _flag_words(problem))


def _flag_words(problem: Fields) -> list[str]:
    return [key for key, field in _FLAGS.items() if problem[field]]


def _shape_words(problem: Fields) -> list[str]:
    words = []
    for key, (separator, fields, default) in _NUMBERS.items():
        values = [problem[field] for field in fields]
        if any(value != default for value in values):
            words.append(f"{key}={separator.join(map(str, values))}")
    for key, field in _NAMES.items():
        if key == "type" or problem[field] != problem["data_type"]:
            words.append(f"{key}={problem[field].lower()}")
    return words


def parse_fields(text: str) -> dict[str, Any]:
    """The fields that a text in any of the three notations sets, for pydantic to convert."""
    if not isinstance(text, str):
        raise ArgumentError(f"a problem is a ConvProblem or a string, not {type(text).__name__}")
    if foreign := foreign_fields(text):
        return foreign
    fields: dict[str, Any] = {}
    for word in text.lower().split():
        parsed = _parse_word(word)
        if parsed.keys() & fields.keys():
            raise ArgumentError(f"{word!r} repeats a key of the problem string")
        fields |= parsed
    if not {"batch", "out_channels"} <= fields.keys():
        raise ArgumentError("a problem string needs src=NxCxHxW and filters=COUNTxHxW")
    return fields


def _parse_word(word: str) -> dict[str, Any]:
    if word in _FLAGS:
        return {_FLAGS[word]: True}
    key, _, value = word.partition("=")
    if key in _NUMBERS:
        separator, names, _ = _NUMBERS[key]
        if len(parts := value.split(separator)) != len(names):
            raise ArgumentError(f"{word!r} should read {key}={separator.join(names).upper()}")
        return dict(zip(names, parts, strict=True))
    if key in _NAMES:
        return {_NAMES[key]: value}
    if key in _QUANTIZATIONS:
        scale, _, offset = value.partition(":")
        info = {"scale": _parse_values(scale), "offset": _parse_values(offset or "0")}
        return {_QUANTIZATIONS[key]: info}
    if key == "act" and value.count(",") <= 2:
        function, *parameters = value.split(",")
        act = {"function": None if function == "none" else function}
        return {"act_info": act | dict(zip("ab", parameters, strict=False))}
    known = ", ".join([*_NUMBERS, *_NAMES, *_QUANTIZATIONS, "act", *_FLAGS])
    raise ArgumentError(f"cannot read {word[:40]!r} in a problem string; the keys are {known}")


def _format_values(values: float | tuple[float, ...]) -> str:
    return f"[{','.join(map(str, values))}]" if isinstance(values, tuple) else str(values)


def _parse_values(text: str) -> str | list[str]:
    return text[1:-1].split(",") if text.startswith("[") and text.endswith("]") else text
