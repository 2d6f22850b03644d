"""Plain convolutions to which other forms are lowered. Their pads may be negative, to crop."""

from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

from pydantic import SkipValidation
from pydantic.dataclasses import dataclass

from convsel.problem.axis import Axis
from convsel.problem.checks import MAX_ELEMENTS
from convsel.problem.infos import CLOSED, QuantizationInfo
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class Cropped(ConvProblem):
    """A problem whose pads may be negative, which leaves out input at that end of the axis."""

    _may_crop: ClassVar[bool] = True


class Phases(NamedTuple):
    """Consecutive phases of a transposed axis: `number` of them, starting with phase `first`.

    Each uses `taps` of the kernel's taps, which are `period` apart.
    """

    first: int
    number: int
    taps: int
    period: int


@dataclass(frozen=True, kw_only=True, config=CLOSED)
class Stacked(Cropped):
    """Some phases of a transposed problem, as more filters; see cl_kernels/common/transposed.h.

    Its kernels are given the tensors of the `whole` problem.
    """

    whole: SkipValidation[ConvProblem]
    phases: SkipValidation[tuple[Phases, ...]]
    origin: tuple[int, ...]
    """The position of its first output in the whole output. It may be negative."""

    @classmethod
    def of(cls, whole: ConvProblem, phases: Sequence[Phases]) -> "Stacked | None":
        """Build the problem for these phases, or return None if the pads crop all their outputs."""
        axes, origin, stack = [], [], 1
        for axis, outputs, phase in zip(whole.axes, whole.out_sizes, phases, strict=True):
            start = phase.first * axis.dilation - axis.pad_before
            first = -((start + (phase.number - 1) * axis.dilation) // axis.stride)
            if (count := (outputs - 1 - start) // axis.stride + 1 - first) < 1:
                return None
            dilation = axis.dilation * phase.period // axis.stride
            before = (phase.taps - 1) * dilation - first
            axes.append(Axis(axis.size, phase.taps, 1, dilation, before, first + count - axis.size))
            origin.append(start + first * axis.stride)
            stack *= phase.number
        plain: dict[str, Any] = _plain_fields(whole) | {
            "axes": axes,
            "out_channels": whole.out_channels * stack,
        }
        if info := whole.weights_quantization:
            each = (_stacked(values, whole, stack) for values in (info.scales, info.offsets))
            plain["weights_quantization"] = QuantizationInfo(*each)
        return cls(**plain, whole=whole, phases=tuple(phases), origin=tuple(origin))

    @cached_property
    def is_placed(self) -> bool:
        """Whether its outputs are interleaved with those of other phases."""
        return self.whole.is_strided


@lru_cache(16)
def adjoint(p: ConvProblem) -> ConvProblem:
    """The convolution, with the same weights, from a problem's output back to its input.

    It is transposed if the problem is not, and the other way round.
    """
    plain: dict[str, Any] = _plain_fields(p) | {
        "in_channels": p.out_channels,
        "out_channels": p.in_channels,
    }
    sized = zip(p.axes, p.out_sizes, strict=True)
    if p.transposed:
        axes = [
            a._replace(size=n, pad_after=a.pad_after - a.output_pad, output_pad=0) for a, n in sized
        ]
        return Cropped(**plain, axes=tuple(axes))
    axes = [a._replace(size=n, output_pad=(a.padded - a.span) % a.stride) for a, n in sized]
    return ConvProblem(**plain, axes=tuple(axes), transposed=True)


@lru_cache(16)
def along_depth(p: ConvProblem) -> ConvProblem:
    """A 3-D problem that only slides through the depth as a 2-D one, each plane being a row.

    Any other is returned as it is.
    """
    depth, *plane = p.axes
    slides = any(axis != Axis(axis.size, 1, 1, axis.dilation) for axis in plane)
    if (
        not p.depth
        or slides
        or type(p) is not ConvProblem
        or p.height * p.width > MAX_ELEMENTS // 2
    ):
        return p
    axes = depth._replace(output_pad=0), Axis(p.height * p.width, 1)
    return ConvProblem(**_plain_fields(p) | {"axes": axes, "data_layout": p.data_layout.of_rank(2)})


def _plain_fields(p: ConvProblem) -> dict[str, Any]:
    """The fields that a stand-in takes over unchanged."""
    names = (field.name for field in fields(p))
    return {n: getattr(p, n) for n in names if n not in ("axes", "transposed", "gradient")}


def _stacked(values: tuple[Any, ...], p: ConvProblem, stack: int) -> tuple[Any, ...]:
    """Repeat each group's per-filter values once for each phase."""
    if len(values) < p.out_channels:
        return values
    each = p.group_out_channels
    return tuple(value for g in range(p.groups) for value in values[g * each :][:each] * stack)
