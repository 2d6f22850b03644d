"""From the shapes and attributes of an ONNX convolution to a problem."""

from collections.abc import Mapping, Sequence
from typing import Any

from convsel.errors import ArgumentError
from convsel.plan.symbolic import largest
from convsel.problem.axis import Axis
from convsel.problem.notations.description import Description
from convsel.problem.problem import ConvProblem
from convsel.workloads.workload import described_problem


def problem_of(
    x: Sequence[int],
    w: Sequence[int],
    attributes: Mapping[str, Any],
    transposed: bool = False,
    **more: Any,
) -> ConvProblem:
    """Return the problem for an input and weights of these shapes.

    `more` are further fields of the problem. The weights and output default to its `data_type`.
    """
    if "data_type" in more:
        more = dict.fromkeys(("weights_type", "dst_type"), more["data_type"]) | more
    return described_problem(description_of(x, w, attributes, transposed), **more)


def description_of(
    x: Sequence[int], w: Sequence[int], attributes: Mapping[str, Any], transposed: bool = False
) -> Description:
    """Return the geometry for an input and weights of these shapes, which are channels first."""
    rank, groups = len(x) - 2, attributes.get("group")
    groups = 1 if groups is None else groups
    if rank < 1 or len(w) != len(x) or x[1] != (w[0] if transposed else w[1] * groups):
        raise ArgumentError(
            f"weights {tuple(w)} in {groups} groups do not fit the input {tuple(x)}"
        )

    def listed(name: str, default: Sequence[int]) -> list[int]:
        values = attributes.get(name)
        if values is not None and len(values) not in (0, len(default)):
            raise ArgumentError(f"{name} has {len(values)} values, but needs {len(default)}")
        return list(map(int, default if values is None or not len(values) else values))

    if (kernel := listed("kernel_shape", w[2:])) != list(w[2:]):
        raise ArgumentError(f"kernel_shape is {kernel}, but the weights have {list(w[2:])}")
    pads, mode = listed("pads", [0] * 2 * rank), attributes.get("auto_pad") or "NOTSET"
    mode = mode.decode(errors="replace") if isinstance(mode, bytes) else mode
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ArgumentError(f"auto_pad is {mode!r}, which ONNX does not define")
    strides, dilations = listed("strides", [1] * rank), listed("dilations", [1] * rank)
    extra = listed("output_padding", [0] * rank) if transposed else [0] * rank
    axes = list(map(Axis, x[2:], kernel, strides, dilations, pads[:rank], pads[rank:], extra))
    stated = attributes.get("output_shape") if transposed else None
    wanted = [] if stated is None else list(map(int, stated))[-rank:]
    if len(wanted) == rank:
        totals = [_unpadded_outputs(axis) - size for axis, size in zip(axes, wanted, strict=True)]
        axes = [_with_padding(axis, total, mode) for axis, total in zip(axes, totals, strict=True)]
    elif mode != "NOTSET":
        axes = [
            _with_padding(axis, _automatic_padding(axis, mode, transposed), mode) for axis in axes
        ]
    filters = w[1] * groups if transposed else w[0]
    return Description(x[0], x[1], filters, groups, tuple(axes), transposed=transposed)


def _unpadded_outputs(axis: Axis) -> int:
    return axis._replace(pad_before=0, pad_after=0).transposed_outputs


def _automatic_padding(axis: Axis, mode: str, transposed: bool) -> int:
    """Return the sum of the two pads. As in ONNX Runtime, it is never negative."""
    if mode == "VALID":
        return 0
    if transposed:
        return largest(0, _unpadded_outputs(axis) - axis.size * axis.stride)
    return largest(0, axis.span - 1 - (axis.size - 1) % max(axis.stride, 1))


def _with_padding(axis: Axis, total: int, mode: str) -> Axis:
    """A negative total comes from an `output_shape` that is too long, which grows at its end."""
    before = largest(0, (total + (mode != "SAME_UPPER")) // 2)
    return axis._replace(pad_before=before, pad_after=total - before)
