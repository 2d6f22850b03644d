"""`Tiling`: Winograd's transforms on both axes, and the weights that they make."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from convsel.methods.common.planner import PACKING_DEFINES, Planner
from convsel.methods.gradient.in_numpy import output_gradient
from convsel.methods.multiply.panels import (
    PanelFormat,
    compared_panels,
)
from convsel.methods.winograd.toom_cook import LINE_POINTS, POINT_COUNTS, Transforms, transforms
from convsel.plan.sizes import round_up
from convsel.plan.steps import Array, Operands, Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_ERROR_PER_AMPLIFICATION = 1.2e-6
"""The F32 error for each unit of amplification: over twice the worst measured on random data."""
_LINE_TAPS = 5, 6, 7
"""The kernel lengths that use `LINE_POINTS`. Shorter ones gain little from them."""


@dataclass(frozen=True)
class Tiling:
    """A tiling with `axis_points` points on each axis, or one point on an axis of one tap."""

    axis_points: int
    kernel: tuple[int, ...]
    strides: tuple[int, ...] = (1, 1)

    @cached_property
    def axes(self) -> tuple[Transforms, ...]:
        """The transforms of each axis."""
        return tuple(_all_transforms()[self.axis_points, taps] for taps in self.kernel)

    @property
    def unrolled(self) -> tuple[Transforms, ...]:
        """The transforms whose input and output matrices a kernel is given."""
        return self.axes

    @cached_property
    def filters(self) -> tuple[Array, ...]:
        """The matrix of each axis that makes the packed weights."""
        return tuple(axis.filter for axis in self.axes)

    @cached_property
    def points(self) -> int:
        """The products of one tile and filter."""
        return math.prod(axis.points for axis in self.axes)

    @cached_property
    def filter_points(self) -> int:
        """The packed weights of one filter and channel."""
        return math.prod(map(len, self.filters))

    @cached_property
    def error(self) -> float:
        """The relative error that it may have in F32."""
        return math.prod((axis.amplification for axis in self.axes), start=_ERROR_PER_AMPLIFICATION)

    @cached_property
    def name(self) -> str:
        """`f4x3` for F(4, 3) on both axes. If they differ, the height's name comes first."""
        per_axis = zip(self.axes, self.kernel, self.strides, strict=True)
        names = (f"f{t.outputs}x{taps}" + f"s{step}" * (step > 1) for t, taps, step in per_axis)
        return "_".join(dict.fromkeys(names))

    @cached_property
    def defines(self) -> dict[str, int | str]:
        """The defines that the kernel's source needs for this."""
        return self.matrices("LITERAL({:.17e})")

    def matrices(self, literal: str) -> dict[str, int | str]:
        """The points and the matrices as defines, with each entry in a format."""
        defines: dict[str, int | str] = {}
        for axis, whole, t, filters in zip(
            "HW", self.axes, self.unrolled, self.filters, strict=True
        ):
            defines[f"POINTS_{axis}"] = whole.points
            for name, matrix in (("INPUT", t.input), ("FILTER", filters), ("OUTPUT", t.output)):
                defines[f"{name}_{axis}"] = ", ".join(map(literal.format, matrix.flat))
        return defines

    def tiles(self, p: ConvProblem, outputs: tuple[int, ...] | None = None) -> int:
        """The tiles in the whole batch, as in cl_kernels/winograd/transforms.h.

        `outputs` is a batch and output size to use in place of the problem's.
        """
        *planes, height, width = outputs or p.out_extent
        count = math.prod(planes)
        for size, axis, transform in zip((height, width), p.axes[-2:], self.axes, strict=True):
            whole, rest = divmod(size, transform.outputs * axis.dilation)
            count *= whole * axis.dilation + min(rest, axis.dilation)
        return count

    def transformed_filters(self, operands: Operands, channels: int) -> Array:
        """The transforms as (group, point, channel, filter), with `channels` in each plane."""
        rows, columns = self.filters
        p, filters = operands.problem, operands.filters
        planes = filters.reshape(*filters.shape[:2], p.kernel_d, p.kernel_h, *filters.shape[3:])
        values = np.einsum("iy,gozyxc,jx->gijzco", rows, planes, columns, optimize=True)
        values = np.pad(values, [(0, 0)] * 4 + [(0, channels - p.group_in_channels), (0, 0)])
        return np.asarray(values.reshape(p.groups, self.filter_points, -1, p.group_out_channels))

    def transformed_inputs(self, operands: Operands, first: int, count: int) -> Array:
        """The transforms of some input tiles, as (group, point, tile, channel)."""
        p, (rows, columns) = operands.problem, self.axes
        ys, xs = (
            np.flatnonzero(
                np.arange(axis.outputs) % (transform.outputs * axis.dilation) < axis.dilation
            )
            for axis, transform in zip(p.axes[-2:], self.axes, strict=True)
        )
        n, y, x = np.unravel_index(first + np.arange(count), (p.out_planes, len(ys), len(xs)))
        size, spacing = (rows.points, columns.points), (p.dilation_h, p.dilation_w)
        tiles = operands.patches((n, ys[y] * p.stride_h, xs[x] * p.stride_w), size, spacing)
        values = np.einsum("iy,tzyxgc,jx->gijtzc", rows.input, tiles, columns.input, optimize=True)
        return np.asarray(values.reshape(p.groups, self.points, count, -1))

    def transformed_gradients(self, operands: Operands) -> Array:
        """The transforms of the output's gradient, as (group, point, filter, tile)."""
        p, (rows, columns) = operands.problem, self.axes
        ys, xs = (
            np.flatnonzero(
                np.arange(axis.outputs) % (transform.outputs * axis.dilation) < axis.dilation
            )[:, None]
            + axis.dilation * np.arange(transform.outputs)
            for axis, transform in zip(p.axes[-2:], self.axes, strict=True)
        )
        values = np.pad(output_gradient(operands), [(0, 0), (0, 1), (0, 1), (0, 0), (0, 0)])
        tiles = values.take(ys, axis=1, mode="clip").take(xs, axis=3, mode="clip")
        points = np.einsum(
            "yi,naybxgf,xj->gijfnab", rows.output, tiles, columns.output, optimize=True
        )
        return np.asarray(points.reshape(p.groups, self.points, p.group_out_channels, -1))


@cache
def _all_transforms() -> dict[tuple[int, int], Transforms]:
    """Derive all transforms at once, so that no later query waits for the exact arithmetic."""
    sizes = [(n, taps) for n in POINT_COUNTS for taps in range(1, n)]
    sizes += [(LINE_POINTS, taps) for taps in (1, *_LINE_TAPS)]
    return {size: transforms(*size) for size in sizes}


@cache
def tilings(kernel: tuple[int, ...], tolerance: float, long_lines: bool) -> list[Tiling]:
    """A kernel's tilings whose error is within a tolerance. `long_lines` allows `LINE_POINTS`."""
    found = [Tiling(points, kernel) for points in POINT_COUNTS if points > max(kernel)]
    if long_lines and min(kernel) == 1 and max(kernel) in _LINE_TAPS:
        found.append(Tiling(LINE_POINTS, kernel))
    return [tiling for tiling in found if tiling.error <= tolerance]


@dataclass(frozen=True)
class WinogradVariant(Variant):
    """A variant that reads the filters' transforms from panels; see cl_kernels/winograd/pack.cl."""

    tiling: Tiling

    features = EVERY_FEATURE
    method = ConvolutionMethod.WINOGRAD
    packer = "winograd"

    @abstractmethod
    def panel(self, p: ConvProblem) -> tuple[int, int, PanelFormat]:
        """A panel's width, depth and format."""

    def plane_channels(self, p: ConvProblem) -> int:
        """The channels of one kernel plane: PLANE_CIN in cl_kernels/winograd/stacked.h."""
        return p.group_in_channels

    def depth(self, p: ConvProblem) -> int:
        """The channels of all the kernel's planes, which the multiply goes over."""
        return p.kernel_d * self.plane_channels(p)

    def defines(self, p: ConvProblem) -> dict[str, int | str]:
        """The defines that the kernel's source needs for this."""
        return self.tiling.defines | {"PLANE_CIN": self.plane_channels(p)}

    def packed_bytes(self, p: ConvProblem) -> int:
        """The size of all the panels, in bytes."""
        width, depth, format = self.panel(p)
        filters = p.groups * round_up(p.group_out_channels, width)
        return self.tiling.filter_points * filters * depth * format.weight_bytes

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, from the tiling, the format and the sizes."""
        width, depth, format = self.panel(p)
        panels = f"{format.name}_{width}x{depth}_of_{p.group_out_channels}"
        panels += f"_planes_{self.plane_channels(p)}" * (p.kernel_d > 1)
        return f"winograd_{self.tiling.name}_{panels}"

    def planner(self, p: ConvProblem, facts: DeviceFacts) -> Planner:
        """A planner that already has the launch which packs the weights."""
        planner, (width, depth, format) = Planner(p, facts, self.packed_bytes(p)), self.panel(p)
        defines = PACKING_DEFINES | self.defines(p) | format.defines
        program = planner.program("winograd/pack.cl", defines | {"NR": width, "PACK_DEPTH": depth})
        count = p.groups * round_up(p.group_out_channels, width) * depth
        planner.prepare.append(planner.launch_per_item(program, "pack_weights", count))
        return planner

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the packed weights, after the launch that packs them."""
        if step.launch.kernel != "pack_weights":
            return None
        channels = self.plane_channels(step.operands.problem)
        expected = self.tiling.transformed_filters(step.operands, channels)
        return compared_panels(step, "group, point, panel, channel, filter", expected)
