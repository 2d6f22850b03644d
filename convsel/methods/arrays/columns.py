"""A GPU's direct sums of arrays, in sliding windows: cl_kernels/arrays/columns.cl."""

import math
import struct
from dataclasses import dataclass

from convsel.methods.arrays.array_plan import ArrayPlan
from convsel.methods.arrays.shape import (
    ArrayShape,
    Numerics,
    launch_each,
    packed_job,
    program_of,
    source_defines,
)
from convsel.methods.arrays.variant import ArrayVariant
from convsel.methods.common.costs import kernel_work
from convsel.plan.plan import Argument, View
from convsel.plan.sizes import Rounds, ceil_div
from convsel.plan.variant import Costs
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod

_SUM_BYTES = 64
"""Of a work-item's outputs. More would share more loads, but leave too few registers."""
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
        columns = _items(s, real) * s.kernel[0] * s.kernel[2] / facts.compute_units
        return kernel_work("column_arrays_gpu", column=columns, tap=columns * s.kernel[1])

    def array_plan(self, s: ArrayShape, numerics: Numerics, facts: DeviceFacts) -> ArrayPlan:
        """The launches for arrays of one shape and type."""
        real = numerics.real
        defines = source_defines(numerics.src)
        program = program_of("columns", facts, real, TALL=_tall(real), **defines)
        arguments: dict[str, Argument] = {name: View(name) for name in ("src", "weights", "dst")}
        arguments["job"] = packed_job(s, numerics, s.outputs, s.outputs)
        arguments["taps"] = struct.pack("=3i", *s.kernel)
        arguments["skips_zeros"] = int(numerics.skips_zeros)
        rounds = Rounds.within(
            _PRODUCTS_PER_ROUND, _items(s, real), _tall(real) * math.prod(s.kernel)
        )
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


def _tall(real: DType) -> int:
    return _SUM_BYTES // real.itemsize


def _items(s: ArrayShape, real: DType) -> int:
    depth, height, width = s.elements(s.outputs)
    return s.images * depth * ceil_div(height, _tall(real)) * width
