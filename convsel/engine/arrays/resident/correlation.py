"""A `Correlation` of arrays that lie on a GPU, where no call is handed to SciPy."""

import math
from typing import Any

import numpy as np

from convsel.engine.arrays.arithmetic import arithmetic_of
from convsel.engine.arrays.choice import unsupported
from convsel.engine.arrays.resident.call import GpuCall
from convsel.engine.arrays.resident.launching import RepeatedLaunch
from convsel.engine.arrays.resident.ways import GpuWay, best_way
from convsel.engine.arrays.targets import unsupported_type
from convsel.engine.checking import is_checking
from convsel.methods.arrays.separable.stage import MOST_IN_A_ROW
from convsel.problem.correlation import Correlation, without_negligible
from convsel.problem.placeholder import Placeholder
from convsel.runtime.device import Device

_WORTH_READING_SECONDS = 1.5e-4
"""Reading a kernel on the host waits for the stream. It may show a longer run to be separable."""
_MOST_ELEMENTS = MOST_IN_A_ROW // 2
"""Of the input with its border. The kernels index it with 32 bits."""


class ResidentCorrelation:
    """Runs a correlation whose arrays are placeholders, or one of them a NumPy array.

    Real weights stay on the GPU, unless the choice of a method or of the arithmetic needs them.
    """

    def __init__(self, c: Correlation, device: Device, method: str | None) -> None:
        self._correlation, self._device, self._method = c, device, method
        is_plain = isinstance(c.w, Placeholder) and c.w.is_whole and not c.geometry.bank
        self._way = None
        if is_plain and c.dtype.kind == "f" and not is_checking(device):
            way = best_way(c, arithmetic_of(c), device, method)
            self._way = way if way.takes_resident_weights else None

    def way(self, gpu: GpuCall) -> GpuWay:
        """The method for the arrays of one call, or for the real part of its weights."""
        way = self._way
        if way is None:
            return self._way_for_values(
                gpu, _with_real_weights(self._with_weights_read(gpu), "real")
            )
        if self._may_factor(way) and not gpu.is_capturing():
            return way.or_factored(self._with_weights_read(gpu))
        return way

    def run(self, gpu: GpuCall, out: Placeholder | None) -> Any:
        """The result, as an array of the call's library."""
        c = self._correlation
        conjugates = isinstance(c.x, Placeholder) and c.x.conjugated
        if c.w.dtype.kind != "c" and not conjugates:
            return self.way(gpu).run(gpu, out)
        c = self._with_weights_read(gpu)
        c = c._replace(w=c.w.conj()) if conjugates else c
        real, imaginary = (
            self._way_for_values(gpu, _with_real_weights(c, part)).run(gpu, None)
            for part in ("real", "imag")
        )
        result = real + 1j * imaginary
        result = result.real - 1j * result.imag if conjugates else result
        if out is None:
            return result
        gpu.sources[out.name][...] = result
        return gpu.sources[out.name]

    def repeated(self, gpu: GpuCall) -> RepeatedLaunch | None:
        """For later calls on arrays like these, if each is only a launch."""
        c, way = self._correlation, self._way
        if way is None or self._may_factor(way) or not (executable := way.single_launch()):
            return None
        if c.x != Placeholder.of(c.x.name, c.x.shape, c.x.dtype):
            return None
        return gpu.repeated(executable, (c.x, c.w), c.geometry.outputs, c.dtype)

    def _may_factor(self, way: GpuWay) -> bool:
        is_long = way.seconds > _WORTH_READING_SECONDS and self._method != "fft"
        return is_long and len(self._correlation.geometry.convolved_axes) > 1

    def _with_weights_read(self, gpu: GpuCall) -> Correlation:
        c = self._correlation
        if not isinstance(c.w, Placeholder):
            return c
        w = gpu.view(c.w).to_host()
        w = w.conj() if c.w.conjugated else w
        return c._replace(w=without_negligible(w) if c.skips_zeros else w)

    def _way_for_values(self, gpu: GpuCall, c: Correlation) -> GpuWay:
        source = gpu.sources[c.x.name] if isinstance(c.x, Placeholder) else c.x
        arithmetic = arithmetic_of(c, source)
        way = best_way(c, arithmetic, self._device, self._method)
        return way if self._method == "fft" else way.or_factored(c)


def resident_route(c: Correlation, device: Device, method: str | None) -> ResidentCorrelation | str:
    """What runs a correlation on a GPU's arrays, or the reason why nothing can."""
    g = c.geometry
    if reason := unsupported(c) or unsupported_type(c.x.dtype, c.w.dtype.newbyteorder("=")):
        return reason
    if c.fill and c.x.dtype.kind == "c":
        return "the real and imaginary parts are not filtered alike"
    padded = math.prod(
        [max(n, o + k - 1) for n, o, k in zip(g.size, g.outputs, g.taps, strict=True)]
    )
    if padded * (1 + (c.x.dtype.kind == "c")) > _MOST_ELEMENTS:
        return f"the arrays are too large for {device.name} to take at once"
    return ResidentCorrelation(c, device, method)


def _with_real_weights(c: Correlation, part: str) -> Correlation:
    """The correlation with the "real" or the "imag" part of the weights."""
    is_real = c.dtype.kind == "c" and c.x.dtype.kind != "c"
    return c._replace(w=getattr(c.w, part), dtype=np.finfo(c.dtype).dtype if is_real else c.dtype)
