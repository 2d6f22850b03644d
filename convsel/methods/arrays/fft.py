"""FFT of arrays: cl_kernels/arrays/fft_cpu.cl and fft_gpu.cl."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.arrays.fft_cpu import CpuSchedule
from convsel.methods.arrays.fft_gpu import GpuSchedule
from convsel.methods.arrays.fft_schedule import Schedule
from convsel.methods.arrays.guard import Guard
from convsel.methods.arrays.shape import ArrayShape, Numerics, lanes_of
from convsel.methods.arrays.tiling import Tiling, tilings
from convsel.methods.arrays.variant import ArrayPlan, ArrayVariant
from convsel.plan.steps import Array
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod


@dataclass(frozen=True)
class FftArrays(ArrayVariant):
    """Overlap-save in blocks of one extent. The kernels are transformed at each run."""

    tiling: Tiling

    method = ConvolutionMethod.FFT

    @property
    def name(self) -> str:
        """Such as fft_arrays_128x64_cpu."""
        extent = "x".join([str(length) for length in self.tiling.extent if length > 1])
        return f"fft_arrays_{extent}_{'cpu' if self.cpu else 'gpu'}"

    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run, which does not depend on `taps`."""
        return self._schedule(s, real, facts).costs()

    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
        schedule = self._schedule(s, numerics.real, facts)
        launches, scratch = schedule.launches(numerics.guarded)
        tables = [np.frombuffer(schedule.jobs(numerics), np.uint8).copy(), schedule.roots()]
        names, guard = ["kernels", "jobs", "roots"], None
        if numerics.guarded:
            size = math.prod(self.tiling.extent)
            guard = Guard(s, numerics, facts, schedule.step, size, schedule.slots)
            names += guard.OPERANDS
            launches += guard.launches
            scratch |= guard.scratch

        def operands(weights: Array) -> list[Array]:
            return [weights, *tables, *(guard.operands(weights) if guard else ())]

        paced = bool(guard and guard.paced)
        return ArrayPlan.of(launches, operands, names, ("dst", "overflowed"), scratch, paced)

    def _schedule(self, s: ArrayShape, real: DType, facts: DeviceFacts) -> Schedule:
        return (CpuSchedule if self.cpu else GpuSchedule)(s, self.tiling, real, facts)


def fft_variants(s: ArrayShape, real: DType, facts: DeviceFacts) -> list[FftArrays]:
    """One for each tiling whose spectra fit a buffer."""
    most = facts.max_buffer_bytes // (2 * real.itemsize * s.kernels)
    found = tilings(s, lanes_of(facts, real))
    return [FftArrays(facts.kind == "cpu", t) for t in found if math.prod(t.extent) <= most]
