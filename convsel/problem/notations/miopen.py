"""MIOpenDriver's command lines, as people type them and as MIOpen logs them."""

import re
from dataclasses import replace

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.axis import Axis
from convsel.problem.notations.description import Description, Direction

_NAMED = re.compile(r"MIOpenDriver(?:\.exe)?[\"':]?\s+(conv(?!olution)\w*|CBAInfer\w*)")
_BARE = re.compile(
    r"(?<![\w./-])(?<!-m )(?<!--mode )(conv(?:b?fp\d+|int\d)?)"
    r"(?=\s+(?:-[A-Za-z_]|--[a-z]+_\w+|--batchsize|--forw|--mode)\s+\w)"
)
_LOGGED = re.compile(r"\[LogCmd(Find)?(Convolution|Fusion)\]")


def _table(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


# Each short flag with its long form, for the two commands that convolve.
_SHARED_FLAGS = _table(
    """n:batchsize c:in_channels k:out_channels g:group_count H:in_h W:in_w y:fil_h x:fil_w
    p:pad_h q:pad_w u:conv_stride_h v:conv_stride_w l:dilation_h j:dilation_w z:pad_mode r:pad_val
    I:in_layout f:fil_layout O:out_layout i:iter V:verify t:time w:wall s:search P:printconv"""
)
_CONV_FLAGS = _SHARED_FLAGS | _table(
    """_:spatial_dim !:in_d @:fil_d $:pad_d #:conv_stride_d ^:dilation_d m:mode F:forw b:bias
    %:trans_output_pad_d Y:trans_output_pad_h X:trans_output_pad_w Z:tensor_vect L:vector_length
    U:in_cast_type R:wei_cast_type T:out_cast_type M:math_type S:solution C:verification_cache
    o:dump_output d:in_data e:weights a:in_bias D:dout_data G:gpualloc N:init_output_nan
    &:tuning_policy ~:gpubuffer_check J:use_hip_graph Q:use_hip_graph"""
)
_FUSION_FLAGS = _SHARED_FLAGS | _table(
    "F:fusion_mode m:activMode M:bnMode A:alpha B:beta G:gamma D:dot_graph"
)
_FUSION_WITHOUT_CONVOLUTION = 2
_TYPES = {"": "f32", "fp32": "f32", "fp16": "f16", "bfp16": "bf16", "fp64": "f64", "int8": "s8"}
_PASSES: dict[int, Direction] = {1: "forward", 2: "input_gradient", 4: "weight_gradient"}


def command_start(text: str) -> re.Match[str] | None:
    """Find the start of a convolution command. Group 1 is its name, such as "convfp16"."""
    return _NAMED.search(text) or (None if "MIOpenDriver" in text else _BARE.search(text))


def log_stage(text: str) -> str | None:
    """Classify a line of MIOpen's log: "find" is a search for an algorithm, and "run" a call."""
    found = _LOGGED.search(text)
    return found and ("find" if found[1] else "run")


def read_command(text: str) -> list[Description]:
    """Read each pass that a command asks for with `-F`, the forward one first."""
    if not (start := command_start(text)):
        raise ArgumentError("this line of MIOpen's log is cut short")
    fused = start[1].startswith("CBAInfer")
    flags = _flags(text[start.end() :], _FUSION_FLAGS if fused else _CONV_FLAGS)
    # MIOpen writes these last. Without them, what else is missing would take its default.
    if log_stage(text) and not flags.keys() & ({"dilation_w"} if fused else {"forw", "time"}):
        if fused and flags.get("fusion_mode") == str(_FUSION_WITHOUT_CONVOLUTION):
            return []
        raise ArgumentError("this line of MIOpen's log is cut short")
    if _number(flags, "fusion_mode", 0) == _FUSION_WITHOUT_CONVOLUTION:
        return []
    mode, rank = flags.get("mode", "conv"), _number(flags, "spatial_dim", 2)
    if mode not in ("conv", "trans", "group", "dw"):
        raise ArgumentError(f"--mode is {mode[:40]!r}; it may be conv or trans")
    if rank not in (2, 3):
        raise ArgumentError(f"--spatial_dim is {rank}; it may be 2 or 3")
    if not 0 <= (passes := _number(flags, "forw", 1)) <= 7:
        raise ArgumentError(f"--forw is {passes}; it may be 0 to 7")
    whole = Description(
        _number(flags, "batchsize", 32 if fused else 100),
        _number(flags, "in_channels", 3),
        _number(flags, "out_channels", 32),
        max(_number(flags, "group_count", 1), 1),
        _axes(flags, "dhw"[-rank:]),
        _types(re.sub("^(conv|CBAInfer)", "", start[1]), flags),
        _is_channels_last(flags, rank),
        transposed=mode == "trans",
    )
    return [replace(whole, direction=name) for bit, name in _PASSES.items() if (passes or 7) & bit]


def _flags(text: str, known: dict[str, str]) -> dict[str, str]:
    """Read the flags, up to a closing quote, a comment, a shell operator or other text."""
    flags, rest = {}, re.split(r"\s[#|;&>]|\s\d>", text.replace("\\\n", " "))[0]
    while found := re.match(r"\s+['\"]?(--\w+|-\\?[^\s\d])['\"]?(?=\s|$)", rest):
        flag = found[1].replace("\\", "")
        name = flag[2:] if flag.startswith("--") else known.get(flag[1])
        if name is None or name not in known.values():
            raise ArgumentError(f"cannot read {flag[:40]!r} in a MIOpenDriver line")
        rest = rest[found.end() :]
        if not (value := re.match(r"""\s+(?:"([^"]*)"|'([^']*)'|([^\s"'`,;|*)>\]\\”’]+))""", rest)):  # noqa: RUF001
            raise ArgumentError(
                f"every MIOpenDriver flag takes one value, but the line ends with {flag!r}"
            )
        flags[name], rest = value[value.lastindex or 0], rest[value.end() :]
    # What follows must not be more of the command, in a form that was not understood.
    if re.search(
        r"^\s+(\w\s|\w$|\d|-)|^,\d+\s+-|^\s[^\"'`]*(\s[-\u2010-\u2015]+\w+\s+\d|\$)", rest
    ) or (re.match(r"\s+[$\u2010-\u2015\u2212]\S", rest)):
        raise ArgumentError(f"cannot read {rest.split()[0][:40]!r} in a MIOpenDriver line")
    return flags


def _number(flags: dict[str, str], name: str, default: int) -> int:
    if not re.fullmatch(r"-?\d{1,18}\.?", value := flags.get(name, str(default))):
        raise ArgumentError(f"--{name} is {value[:40]!r}, which is not a whole number")
    return int(value.rstrip("."))


def _axes(flags: dict[str, str], letters: str) -> tuple[Axis, ...]:
    """Read the axes. The driver pads SAME equally on both sides, and not for dilated kernels."""
    defaults = {"in": 32, "fil": 3, "conv_stride": 1, "dilation": 1, "pad": 0}
    axes = []
    for letter in letters:
        axis = Axis(*(_number(flags, f"{key}_{letter}", n) for key, n in defaults.items()))
        extra = _number(flags, f"trans_output_pad_{letter}", 0) * (flags.get("mode") == "trans")
        axes.append(axis._replace(pad_after=axis.pad_before, output_pad=extra))
    if (mode := flags.get("pad_mode", "default")) not in ("default", "conv", "same", "valid"):
        raise ArgumentError(f"--pad_mode is {mode[:40]!r}; it may be default, same or valid")
    dilated = any(a.dilation > 1 for a in axes) and any(a.kernel > 1 for a in axes)
    if mode in ("same", "valid") and not dilated and flags.get("mode") != "trans":
        for i, axis in enumerate(axes):
            total = max(0, axis.kernel - 1 - (axis.size - 1) % max(1, axis.stride))
            pad = total // 2 if mode == "same" else 0
            axes[i] = axis._replace(pad_before=pad, pad_after=pad)
    return tuple(axes)


def _types(suffix: str, flags: dict[str, str]) -> tuple[str, str, str]:
    casts = (flags.get(f"{role}_cast_type", "-1") for role in ("in", "wei", "out"))
    src, weights, dst = (_TYPES.get(n := suffix if cast == "-1" else cast, n) for cast in casts)
    return src, weights, "s32" if dst == "s8" else dst


def _is_channels_last(flags: dict[str, str], rank: int) -> bool:
    first, last = ("NCHW", "NHWC") if rank == 2 else ("NCDHW", "NDHWC")
    layouts = {flags.get(f"{role}_layout", "").upper() or first for role in ("in", "fil", "out")}
    if _number(flags, "tensor_vect", 0) or _number(flags, "vector_length", 1) > 1:
        raise UnsupportedError("a vectorised layout is not supported")
    if layouts not in ({first}, {last}):
        raise UnsupportedError(f"the layout {' with '.join(sorted(layouts)):.80} is not supported")
    return layouts == {last}
