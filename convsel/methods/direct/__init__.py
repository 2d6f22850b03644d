"""DIRECT: slide the filters over the input, with no workspace.

The dense kernel takes every problem. The others take over where there are too few output channels
per group to fill a vector.
"""

from convsel.methods.direct.banded import banded_variants
from convsel.methods.direct.columns import column_variants
from convsel.methods.direct.dense import dense_variants
from convsel.methods.direct.depthwise import depthwise_variants
from convsel.methods.direct.depthwise_dots import dot_depthwise_variants
from convsel.methods.direct.grouped import grouped_variants
from convsel.methods.direct.in_numpy import NumpyDirect
from convsel.methods.direct.mobile import mobile_direct_variants
from convsel.methods.direct.planes import planes_variants
from convsel.methods.direct.rows import rows_variants
from convsel.methods.direct.strips import strip_variants
from convsel.methods.gradient.methods import DIRECT_GRADIENT
from convsel.methods.method import Method
from convsel.methods.multiply.mobile_tile import takes_mobile_tile
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyDirect()]
    if takes_mobile_tile(p, facts):
        return mobile_direct_variants(p, facts)
    if facts.has_few_registers and p.groups == p.in_channels == p.out_channels > 1:
        return [*mobile_direct_variants(p, facts), *rows_variants(p, facts)]
    depthwise = [
        *depthwise_variants(p, facts),
        *dot_depthwise_variants(p, facts),
        *strip_variants(p, facts),
        *column_variants(p, facts),
        *banded_variants(p, facts),
    ]
    # Beside the depthwise kernel, a CPU's dense one would use one lane of each vector.
    dense = [] if depthwise and facts.kind == "cpu" else dense_variants(p, facts)
    return [
        *depthwise,
        *grouped_variants(p, facts),
        *planes_variants(p, facts),
        *rows_variants(p, facts),
        *dense,
    ]


METHOD = Method(ConvolutionMethod.DIRECT, _variants, weight_gradient=DIRECT_GRADIENT)
