"""A GPU's direct sums of arrays, in sliding windows: cl_kernels/arrays/columns.cl."""

import math
import struct
from dataclasses import dataclass, replace

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.shape import (
    STORED_TYPES,
    ArrayShape,
    Numerics,
    launch_each,
    packed_job,
    program_of,
    source_defines,
)
from convsel.methods.arrays.variant import ArrayVariant
from convsel.methods.common.costs import kernel_work
from convsel.plan.plan import Argument, Buffer, Plan, Program, Role, View
from convsel.plan.sizes import Rounds, ceil_div
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod

_TALL = 8
"""As in the kernel."""
_PRODUCTS_PER_ROUND = 2**38
"""Of one launch, which cannot be interrupted."""


@dataclass(frozen=True)
class ColumnArrays(ArrayVariant):
    """Shares each load among the outputs of a column. Its sums follow no particular order."""

    method = ConvolutionMethod.DIRECT

    @staticmethod
    def takes(s: ArrayShape) -> bool:
        """Along y, the kernel reflects a border only once."""
        return s.zero_padded or s.kernel[1] <= s.size[1]

    def array_costs(self, s: ArrayShape, real: DType, facts: DeviceFacts, taps: int) -> Costs:
        """The work of a run, in which weights of zero take their time too."""
        columns = _items(s) * s.kernel[0] * s.kernel[2] * real.itemsize / facts.compute_units
        return kernel_work("column_arrays_gpu", column=columns, tap=columns * s.kernel[1])

    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
        program = _program(facts, numerics.real, numerics.src)
        arguments: dict[str, Argument] = {name: View(name) for name in ("src", "weights", "dst")}
        arguments["job"] = packed_job(s, numerics, s.outputs, s.outputs)
        arguments["taps"] = struct.pack("=3i", *s.kernel)
        arguments["skips_zeros"] = int(numerics.skips_zeros)
        rounds = Rounds.within(_PRODUCTS_PER_ROUND, _items(s), _TALL * math.prod(s.kernel))
        launches = [
            launch_each(
                program,
                "correlate_columns",
                facts,
                count,
                **arguments,
                first=first,
                end=first + count,
            )
            for first, count in rounds.spans()
        ]
        return ArrayPlan.of(launches, lambda w: [w], ("weights",), ("dst",), {}, rounds.number > 1)


def with_resident_weights(
    plan: Plan, facts: DeviceFacts, numerics: Numerics, given: DType, count: int, flipped: bool
) -> Plan:
    """The plan with its second input, the weights, as the caller has them on the GPU."""
    if given == numerics.real and not (flipped or numerics.skips_zeros):
        return plan
    src, weights, *others = plan.buffers
    convert = launch_each(
        _program(facts, numerics.real, numerics.src),
        "convert_weights",
        facts,
        count,
        given=View("given"),
        converted=View(weights.name),
        type=STORED_TYPES[given],
        count=count,
        flipped=int(flipped),
        skips_zeros=int(numerics.skips_zeros),
    )
    converted = Buffer(weights.name, count * numerics.real.itemsize, Role.SCRATCH)
    buffers = src, Buffer("given", count * given.itemsize, Role.INPUT), *others, converted
    return replace(plan, buffers=buffers, run=(convert, *plan.run))


def _program(facts: DeviceFacts, real: DType, src: DType) -> Program:
    return program_of("columns", facts, real, **source_defines(src))


def _items(s: ArrayShape) -> int:
    depth, height, width = s.elements(s.outputs)
    return s.images * depth * ceil_div(height, _TALL) * width
