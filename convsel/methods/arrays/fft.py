"""FFT of arrays: cl_kernels/arrays/fft_cpu.cl and fft_gpu.cl."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.fft_cpu import CpuSchedule
from convsel.methods.arrays.fft_gpu import GpuSchedule
from convsel.methods.arrays.fft_schedule import Schedule
from convsel.methods.arrays.guard import Guard
from convsel.methods.arrays.layers import array_facts, shape_of, takes_layer
from convsel.methods.arrays.shape import ArrayShape, Numerics, lanes_of
from convsel.methods.arrays.tiling import Tiling, tilings
from convsel.methods.arrays.variant import ArrayVariant
from convsel.plan.steps import Array
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_OTHER_PASSES = 4
"""Loading or storing a block, with its twist and transposes, costs about this many stages."""


@dataclass(frozen=True)
class FftArrays(ArrayVariant):
    """Overlap-save in blocks of one extent. The kernels are transformed at each run."""

    tiling: Tiling

    method = ConvolutionMethod.FFT

    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run, which does not depend on `taps`."""
        return self.schedule(s, real, facts).costs()

    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
        schedule = self.schedule(s, numerics.real, facts)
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

    def schedule(self, s: ArrayShape, real: DType, facts: DeviceFacts) -> Schedule:
        """The launches and counts of this variant's tiling for one shape."""
        return (CpuSchedule if self.cpu else GpuSchedule)(s, self.tiling, real, facts)


def fft_variants(s: ArrayShape, real: DType, facts: DeviceFacts) -> list[FftArrays]:
    """One for each tiling whose spectra fit a buffer."""
    most = facts.max_buffer_bytes // (2 * real.itemsize * s.kernels)
    found = tilings(s, lanes_of(facts, real))
    return [FftArrays(facts.kind == "cpu", t) for t in found if math.prod(t.extent) <= most]


def fft_layer_variants(p: ConvProblem, facts: DeviceFacts) -> list[FftArrays]:
    """The one that a layer may ask for, if any can run it. Its blocks need the fewest passes."""
    if not takes_layer(p, facts):
        return []
    s, real, facts = shape_of(p), p.data_type.dtype, array_facts(p, facts)

    def passes(variant: FftArrays) -> int:
        planned = variant.schedule(s, real, facts)
        return (
            (2 * planned.blocks + s.kernels) * planned.size * (len(planned.radices) + _OTHER_PASSES)
        )

    return sorted(fft_variants(s, real, facts), key=passes)[:1]
