"""What surrounds a method's NumPy version: layout, padding, groups and the epilogue."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convsel.methods.common.activations import activate
from convsel.methods.common.output_stage import OutputStage
from convsel.methods.common.planner import tensor_buffers
from convsel.plan.plan import Launch, Plan, Program, View
from convsel.plan.steps import Array, Operands
from convsel.plan.variant import Demand, Variant
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem


class NumpyVariant(Variant):
    """A method's algorithm, written to be read. Float32 sums floats; float64 sums integers."""

    kind = "numpy"

    @property
    def name(self) -> str:
        """The method's, and the device."""
        return f"{self.method.lower()}_numpy"

    @abstractmethod
    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """From one padded image (y, x, channel) and the filters of one group (filter, y, x,
        channel), that group's sums (y, x, filter).
        """

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """NumPy finds its own memory, and has no prices."""
        return Demand()

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """One call."""
        program = Program(type(self).__module__, routine=_Convolution(p, self))
        arguments = {name: View(name) for name in ("src", "dst", "weights", "bias")}
        return Plan(tuple(tensor_buffers(p, 0)), (), (Launch(program, "sums", arguments),))


@dataclass(frozen=True)
class _Convolution:
    problem: ConvProblem
    variant: NumpyVariant

    def __call__(self, src: Array, dst: Array, weights: Array, bias: Array) -> None:
        p = self.problem
        work: type[np.floating[Any]] = np.float64 if p.data_type.is_quantized else np.float32
        weights = weights.view(p.weights_type.dtype).reshape(p.weights_shape)
        operands = Operands(p, src.view(p.data_type.dtype), weights, work)
        pads = [(axis.pad_before, axis.pad_after) for axis in p.axes]
        images = np.pad(operands.images, [(0, 0), *pads, (0, 0), (0, 0)])
        sums = np.empty((p.batch, *p.out_sizes, p.groups, p.group_out_channels), work)
        with np.errstate(all="ignore"):
            for n, group in np.ndindex(p.batch, p.groups):
                image, filters = images[n, ..., group, :], operands.filters[group]
                sums[n, ..., group, :] = self.variant.sums(p, image, filters)
            biases = bias.view(p.bias_type.dtype)[: p.out_channels].astype(work)
            result = _epilogue(p, sums.reshape(*sums.shape[:-2], -1) + biases)
            if p.data_layout is DataLayout.NCHW:
                result = np.moveaxis(result, -1, 1)
            dst.view(p.dst_type.dtype).reshape(p.dst_shape)[...] = result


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
    """A transform spreads NaN and Inf over its tile or block; dot products keep them local."""
    view = windows(p, image)
    for y, x in np.argwhere(~np.isfinite(sums).all(axis=2)):
        sums[y, x] = np.tensordot(filters, view[y, x], axes=3)
    return sums
