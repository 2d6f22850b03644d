"""The shared code of the NumPy versions: layout, padding, groups and the epilogue."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convsel.methods.common.activations import activate
from convsel.methods.common.output_stage import OutputStage
from convsel.methods.common.planner import tensor_buffers
from convsel.plan.plan import Launch, Plan, Program, View
from convsel.plan.steps import Array, Operands
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.axis import Axis
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem


class HostVariant(Variant):
    """A readable NumPy version of a method. It sums integers in float64."""

    kind = "numpy"
    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_numpy."""
        return f"{self.method.lower()}_numpy"

    @abstractmethod
    def all_sums(self, operands: Operands) -> Array:
        """The result before its epilogue, with the channels last."""

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """An empty demand, because NumPy allocates its own memory and has no cost model."""
        return Demand()

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan one call of the NumPy routine."""
        program = Program(type(self).__module__, routine=_Convolution(p, self))
        names = ["src", "dst", "weights", "bias"] + ["residual"] * p.residual
        launch = Launch(program, "sums", {name: View(name) for name in names})
        return Plan(tuple(tensor_buffers(p, 0)), (), (launch,))


class NumpyVariant(HostVariant):
    """A NumPy version of a plain convolution. A subclass handles one 2-D image and one group."""

    @abstractmethod
    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Convolve one group of a padded image (y, x, channel) with its filters.

        The filters are (filter, y, x, channel), and the result is (y, x, filter).
        """

    def all_sums(self, operands: Operands) -> Array:
        """Compute each output plane. The input planes under a 3-D kernel count as more channels."""
        p, plane = operands.problem, plane_problem(operands.problem)
        filters = operands.filters.reshape(
            p.groups, -1, p.kernel_d, p.kernel_h, p.kernel_w, p.group_in_channels
        )
        filters = np.moveaxis(filters, 2, 4).reshape(*filters.shape[:2], p.kernel_h, p.kernel_w, -1)
        shape = (p.out_planes, p.out_height, p.out_width, p.groups, p.group_out_channels)
        sums, start = np.empty(shape, operands.work), np.zeros(1, int)
        for n in range(p.out_planes):
            origin = start + n, start, start
            planes = operands.patches(origin, (plane.height, plane.width), (1, 1))[0]
            for group in range(p.groups):
                image = np.moveaxis(planes[..., group, :], 0, 2).reshape(*planes.shape[1:3], -1)
                sums[n, ..., group, :] = self.sums(plane, image, filters[group])
        return sums.reshape(p.batch, *p.out_sizes, p.out_channels)


def plane_problem(p: ConvProblem) -> ConvProblem:
    """The 2-D problem of one group and one output plane, whose input is already padded."""
    axes = tuple(Axis(a.padded, a.kernel, a.stride, a.dilation) for a in p.axes[-2:])
    channels = p.group_in_channels * p.kernel_d
    return ConvProblem(in_channels=channels, out_channels=p.group_out_channels, axes=axes)


@dataclass(frozen=True)
class _Convolution:
    problem: ConvProblem
    variant: HostVariant

    def __call__(
        self, src: Array, dst: Array, weights: Array, bias: Array, residual: Array | None = None
    ) -> None:
        p = self.problem

        def channels_last(values: Array) -> Array:
            shaped = values.view(p.dst_type.dtype).reshape(p.dst_shape)
            return shaped if p.channels_last else np.moveaxis(shaped, 1, -1)

        work = np.float64 if p.data_type.is_quantized else p.data_type.real.dtype.type
        src = src.view(p.data_type.dtype).reshape(p.src_shape)
        weights = weights.view(p.weights_type.dtype).reshape(p.weights_shape)
        with np.errstate(all="ignore"):
            sums = self.variant.all_sums(Operands(p, src, weights, work))
            if not p.gradient:
                sums = sums + bias.view(p.bias_type.dtype)[: p.out_channels].astype(work)
            if residual is not None:
                sums += channels_last(residual).astype(work)
            channels_last(dst)[...] = _epilogue(p, sums)


def _epilogue(p: ConvProblem, sums: Array) -> Array:
    if not p.data_type.is_quantized:
        return activate(sums, p.act_info)
    saturated: Array = np.clip(sums, -(2**31), 2**31 - 1)
    return saturated if p.dst_type is DataType.S32 else OutputStage.of(p).apply(saturated)


def windows(p: ConvProblem, image: Array) -> Array:
    """A view of every output's window: (out y, out x, kernel y, kernel x, channel)."""
    view = sliding_window_view(image, (p.span_h, p.span_w), axis=(0, 1))
    return np.moveaxis(
        view[:: p.stride_h, :: p.stride_w, :, :: p.dilation_h, :: p.dilation_w], 2, 4
    )


def recompute_non_finite(p: ConvProblem, image: Array, filters: Array, sums: Array) -> Array:
    """Recompute non-finite outputs directly, as a transform spreads NaN and Inf over its tile."""
    view = windows(p, image)
    for y, x in np.argwhere(~np.isfinite(sums).all(axis=2)):
        sums[y, x] = np.tensordot(filters, view[y, x], axes=3)
    return sums
