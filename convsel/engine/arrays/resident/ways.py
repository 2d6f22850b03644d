"""The methods of a correlation with real weights, on arrays that lie on a GPU."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from convsel.engine.arrays.arithmetic import Arithmetic, summation_as_scipy
from convsel.engine.arrays.estimates import Approach, best_variant
from convsel.engine.arrays.factoring import factored_route, separable_of
from convsel.engine.arrays.layouts import layout_of
from convsel.engine.arrays.resident.call import GpuCall, as_reals
from convsel.engine.arrays.running import breach_of
from convsel.engine.arrays.separable import SeparableRoute, route_with
from convsel.engine.arrays.targets import planning_facts
from convsel.engine.checking import Verifier, is_checking
from convsel.engine.plans import BoundExecutable, compile_plan
from convsel.errors import UnsupportedError
from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.direct import DirectArrays
from convsel.methods.arrays.given_weights import GivenWeights, with_given_weights
from convsel.methods.arrays.separable.planning import PassArithmetic
from convsel.methods.arrays.separable.stage import Summation
from convsel.methods.arrays.shape import Numerics
from convsel.plan.plan import Plan
from convsel.plan.steps import Array
from convsel.problem.correlation import Correlation, Geometry, SumOrder
from convsel.problem.placeholder import Placeholder
from convsel.runtime.cache import cached
from convsel.runtime.cuda.array import CudaArray, unless_dense
from convsel.runtime.device import Device

_NOT_OVERFLOWED = np.zeros(1, np.int32)


class GpuWay(ABC):
    """One method for a correlation. Its weights are a NumPy array or a placeholder."""

    approach: Approach
    seconds: float
    takes_resident_weights = True

    def __init__(self, c: Correlation, arithmetic: Arithmetic, device: Device) -> None:
        self.correlation, self.arithmetic, self.device = c, arithmetic, device
        src, dst = (np.finfo(t).dtype if t.kind == "c" else t for t in (c.x.dtype, c.dtype))
        src = np.dtype(np.uint8) if src.kind == "b" else src.newbyteorder("=")
        rules = c.border, float(c.fill.real), arithmetic.order, c.skips_zeros
        self._numerics = Numerics(arithmetic.direct, src, dst, *rules)

    @abstractmethod
    def run(self, gpu: GpuCall, out: Placeholder | None) -> Any:
        """The result, as an array of the call's library."""

    @abstractmethod
    def single_launch(self) -> BoundExecutable | None:
        """The plan for weights on the GPU, if a run is no more than launching it."""

    def or_factored(self, c: Correlation) -> "GpuWay":
        """Passes, if the weights that `c` has on the host are an outer product and that pays."""
        factored = factored_route(c, self.arithmetic, self.device)
        if factored is None or factored.passes.device_seconds >= self.seconds:
            return self
        return _Passes(c, self.arithmetic, factored.passes, factored.factors)

    def _for_resident_weights(self, plan: Plan) -> Plan:
        w = self.correlation.w
        assert isinstance(w, Placeholder)
        flipped = any(kept.step < 0 for kept in w.kept if len(kept) > 1)
        given, numerics = [GivenWeights(w.dtype, w.size, flipped)], self._numerics
        return with_given_weights(
            plan, self.approach.facts, numerics.real, given, numerics.skips_zeros
        )


class _Passes(GpuWay):
    """A pass for each convolved axis. Without `factors` there is one, with weights on the GPU."""

    def __init__(
        self,
        c: Correlation,
        arithmetic: Arithmetic,
        route: SeparableRoute,
        factors: Sequence[Array],
    ) -> None:
        super().__init__(c, arithmetic, route.device)
        self._route, self._factors, self.seconds = route, factors, route.device_seconds
        method = "separable" if len(factors) > 1 else "direct"
        self.approach = Approach(method, arithmetic.direct, planning_facts(route.device))

    def run(self, gpu: GpuCall, out: Placeholder | None) -> Any:
        c = self.correlation
        if not isinstance(c.w, Placeholder):
            return gpu.run_passes(self._route, gpu.view(c.x), self._factors, out)
        y = gpu.target(c.geometry.outputs, c.dtype, out)
        gpu.launch(self._resident, [gpu.view(c.x), gpu.whole(c.w)], [y])
        return gpu.result(y, out)

    def single_launch(self) -> BoundExecutable:
        return self._resident

    @cached_property
    def _resident(self) -> BoundExecutable:
        return compile_plan(self._for_resident_weights(self._route.planner.plan()), self.device)


class _Variant(GpuWay):
    """Direct sums over all the axes at once, or FFT."""

    def __init__(self, c: Correlation, arithmetic: Arithmetic, device: Device, method: str) -> None:
        super().__init__(c, arithmetic, device)
        g, real = c.geometry, (method == "fft" and arithmetic.fft) or arithmetic.direct
        if c.x.dtype.kind == "c":
            g = Geometry((*g.size, 2), (*g.kernel, 1), (*g.before, 0), (*g.outputs, 2), g.bank)
        self.approach = Approach(
            method, real, planning_facts(device), from_list=arithmetic.from_list
        )
        self._numerics = self._numerics._replace(real=real)
        self._geometry, self._layout = g, layout_of(g, method, False, c.zero_padded)
        taps = math.prod(g.taps) * (method == "direct")
        self.seconds, self._variant = best_variant(self._layout.shape, self.approach, taps)
        self.takes_resident_weights = not isinstance(self._variant, DirectArrays)

    def run(self, gpu: GpuCall, out: Placeholder | None) -> Any:
        c, layout, is_fft = self.correlation, self._layout, self.approach.method == "fft"
        x, y = as_reals(gpu.view(c.x)), gpu.target(c.geometry.outputs, c.dtype, out)
        if is_fft and out is not None:  # it may be the input, which direct sums may yet need
            gpu.sources[out.name][...] = self.run(gpu, None)
            return gpu.sources[out.name]
        if isinstance(c.w, Placeholder):
            executable, operands = self._resident, [gpu.whole(c.w)]
        else:
            w = c.w.reshape(self._geometry.kernel)
            arrays, executable = self._built(x, w)
            tables = arrays.operands(np.asarray(layout.arranged(w), self.approach.real, order="C"))
            operands = [*map(gpu.upload, tables[: 1 if is_fft else None])]
        flags = [gpu.upload(_NOT_OVERFLOWED)] if is_fft else []
        inputs = [self._arranged(x, layout.stretched), *operands]
        gpu.launch(executable, inputs, [self._arranged(as_reals(y)), *flags])
        if (
            is_fft and flags[0].to_host()[0]
        ):  # direct sums keep NaN and huge values to their windows
            c = c._replace(w=gpu.view(c.w).to_host()) if isinstance(c.w, Placeholder) else c
            return best_way(c, self.arithmetic._replace(fft=None), self.device, None).run(gpu, out)
        return gpu.result(y, out)

    def single_launch(self) -> BoundExecutable | None:
        return None if self.approach.method == "fft" or self._layout.order else self._resident

    def _arranged(self, array: CudaArray, stretched: tuple[int, ...] | None = None) -> CudaArray:
        """A view as the layout has it."""
        if not (self._layout.order or stretched):
            return array
        steps = [step * (n > 1) for step, n in zip(array.steps, array.shape, strict=True)]
        axes = self._layout.order or range(len(steps))
        shape, strides = (
            tuple([each[a] for a in axes]) for each in (stretched or array.shape, steps)
        )
        return replace(array, shape=shape, strides=unless_dense(shape, strides))

    def _plans(self) -> tuple[ArrayPlan, Plan]:
        """The second has the tables of FFT as constants."""
        assert self._variant
        arrays = self._variant.array_plan(self._layout.shape, self._numerics, self.approach.facts)
        return (
            arrays,
            arrays.with_constant_tables() if self.approach.method == "fft" else arrays.plan,
        )

    @cached_property
    def _resident(self) -> BoundExecutable:
        return compile_plan(self._for_resident_weights(self._plans()[1]), self.device)

    def _built(self, x: CudaArray, w: Array) -> tuple[ArrayPlan, BoundExecutable]:
        def build(verify: Verifier | None = None) -> tuple[ArrayPlan, BoundExecutable]:
            arrays, plan = self._plans()
            return arrays, compile_plan(plan, self.device, verify)

        if not is_checking(self.device):
            return cached(
                (_Variant, self.device, self.approach, self._layout.shape, self._numerics), build
            )
        c = self.correlation._replace(
            x=x.to_host(), w=w, geometry=self._geometry, dtype=self._numerics.dst
        )
        return build(partial(breach_of, c, self.approach, self._layout))


def best_way(
    c: Correlation, arithmetic: Arithmetic | str, device: Device, method: str | None
) -> GpuWay:
    """The way with the least estimate, among those of `method` if one is accurate enough."""
    if isinstance(arithmetic, str):
        raise UnsupportedError(f"this call cannot run on arrays that are on a GPU: {arithmetic}")
    ways = [_single_pass(c, arithmetic, device) or _Variant(c, arithmetic, device, "direct")]
    if arithmetic.fft is not None and not arithmetic.guarded and math.prod(c.geometry.taps) > 1:
        ways.append(_Variant(c, arithmetic, device, "fft"))
    ways = [way for way in ways if way.seconds < math.inf]
    if not ways:
        raise UnsupportedError(f"the kernel is too large for {device.name}")
    return min(ways, key=lambda way: (way.approach.method != method, way.seconds))


def _single_pass(c: Correlation, arithmetic: Arithmetic, device: Device) -> GpuWay | None:
    if c.geometry.bank or len(c.geometry.convolved_axes) != 1:
        return None
    weights = [] if isinstance(c.w, Placeholder) else [c.w.ravel()]
    if arithmetic.order is SumOrder.CORRELATE:
        return None
    if arithmetic.order is SumOrder.CORRELATE_1D:
        summation = summation_as_scipy(weights[0])
    else:
        summation = Summation.SPARSE if c.skips_zeros else Summation.ANY_ORDER
    f = separable_of(c, c.x.dtype.newbyteorder("="), [c.fill.real])
    route = route_with(f, PassArithmetic(arithmetic.direct, (summation,), False), device)
    return None if isinstance(route, str) else _Passes(c, arithmetic, route, weights)
