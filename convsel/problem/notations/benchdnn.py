"""Reads benchdnn's commands and input files, whose options apply to the descriptors after them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

from convsel.errors import ArgumentError
from convsel.problem.notations import descriptors
from convsel.problem.notations.description import Description, Direction

Options = Mapping[str, str | None]

_WORD = r"""(?<![\w-])--[a-z][\w-]*(?:=\S*)?|\w[\w-]*(?:(?<=n)"[^"]*"?|(?<=\d)\.\d)?"""
_NAMED = rf"""(?:{descriptors.KEY}\d+_?)+n(?:\\?"[^"]*"?|[^\s,"'`]*)"""
_DRIVERS = re.compile(
    "(de)?conv|binary|[blg]norm|brgemm|concat|eltwise|graph|ip|lrn|matmul|pool|prelu|reduction"
    "|reorder|resampling|rnn|sdpa|self|shuffle|softmax|sum|zeropad"
)
_READ = ("mb", "dir", "dt", "cfg", "stag", "match", "attr-post-ops")
_DIRECTIONS: dict[str, Direction] = {
    **dict.fromkeys(("FWD_B", "FWD_D", "FWD_I"), "forward"),
    "BWD_D": "input_gradient",
    **dict.fromkeys(("BWD_W", "BWD_WB"), "weight_gradient"),
}
_TYPE = r"bf16|f8_e\dm\d|f4_e\dm\d|[fsu]\d\d?"


def uncommented(line: str) -> str:
    """Remove a line's comment. A `#` before a number, as in "rank #0:", does not start one."""
    return re.split(r"(?:^|\s)#(?!\d+[\s:\]])", line, maxsplit=1)[0]


def words(line: str) -> Iterator[str]:
    """Yield the options and descriptors on a line, and skip everything else."""
    seen = False
    for word in re.findall(f"{_NAMED}|{_WORD}", uncommented(line)):
        if word.startswith("--"):
            yield word.replace('"', "").replace("'", "")
        # After a descriptor, a stray `sh2` is a piece that a space has cut off.
        elif descriptors.is_descriptor(word) or (seen and re.match(rf"{descriptors.KEY}\d", word)):
            seen = True
            yield word.replace("\\", "")


def is_driver(word: str) -> bool:
    """Whether a word names the primitive to test, such as `--conv`."""
    return word.startswith("--") and bool(_DRIVERS.fullmatch(word[2:]))


def with_option(options: Options, word: str) -> Options:
    """Return the options updated by one more. Options that affect no problem are ignored."""
    name, equals, value = word[2:].partition("=")
    if is_driver(word):
        return {**options, "driver": name}
    if name == "reset":
        return {"driver": options.get("driver")}
    return {**options, name: value if equals else None} if name in _READ else options


def read_problems(descriptor: str, options: Options) -> list[Description]:
    """Read a descriptor. Options may list values, and each combination gives one problem."""
    driver = options.get("driver") or "conv"
    if driver not in ("conv", "deconv") or not _matches(descriptor, options.get("match") or ""):
        return []
    sizes = descriptors.read_descriptor(descriptor, transposed=driver == "deconv")
    kinds = "cfg" if options.get("cfg") and not options.get("dt") else "dt"
    combinations = product(
        [int(n) or sizes.batch for n in _values(options, "mb", "0", r"\d{1,18}")],
        map(_types, _values(options, kinds, "f32", rf"((?:{_TYPE}):?){{1,4}}(_[a-z_]+)?")),
        [tag in descriptors.CHANNELS_LAST for tag in _values(options, "stag", "any", r"\w+")],
        [_DIRECTIONS[d.upper()] for d in _values(options, "dir", "FWD_B", "|".join(_DIRECTIONS))],
    )
    found = (
        each
        for batch, types, last, direction in dict.fromkeys(combinations)
        for post_ops in (options.get("attr-post-ops") or "").split(",")
        for each in descriptors.with_fused_depthwise(
            replace(sizes, batch=batch, types=types, channels_last=last, direction=direction),
            post_ops,
        )
    )
    return list(dict.fromkeys(found))


def read_command(text: str) -> list[Description]:
    """Read the problems of one whole benchdnn command."""
    options: Options = {}
    found = []
    for word in words(text):
        if word.startswith("--"):
            options = with_option(options, word)
        else:
            found += read_problems(word, options)
    return found


def _values(options: Options, name: str, default: str, form: str) -> list[str]:
    if (text := options.get(name, "")) is None:
        raise ArgumentError(f"benchdnn's --{name} takes its value after an equals sign")
    values = [each or default for each in text.split(",")]
    if not all(re.fullmatch(form, each, re.IGNORECASE) for each in values):
        raise ArgumentError(f"cannot read benchdnn's --{name}={text:.40}")
    return values


def _types(text: str) -> tuple[str, str, str]:
    """Read the three types from `--dt=u8:s8:u8`, from the older `--cfg=u8s8u8s32`, or from one."""
    found = re.findall(_TYPE, text.lower())
    if len(found) == 2:
        raise ArgumentError(f"benchdnn takes one type or three, not {text:.40}")
    src, weights, dst = (found * 3)[:3]
    return src, weights, dst


def _matches(descriptor: str, pattern: str) -> bool:
    try:
        return bool(re.search(pattern, descriptor))
    except re.error as error:
        raise ArgumentError(f"cannot read benchdnn's --match={pattern:.40}: {error}") from None
