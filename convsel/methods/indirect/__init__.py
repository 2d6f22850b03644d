"""INDIRECT: a matrix multiply that reads each window from the input, with no lowered copy."""

from convsel.methods.indirect.cpu import MAX_ROWS, IndirectMultiply
from convsel.methods.indirect.halo import halo_variants
from convsel.methods.indirect.in_numpy import NumpyIndirect
from convsel.methods.indirect.mobile import MobileIndirect
from convsel.methods.indirect.narrow import narrow_variants
from convsel.methods.indirect.patches import patch_variants
from convsel.methods.indirect.shifted import shifted_variants
from convsel.methods.indirect.staged import staged_variants
from convsel.methods.method import Method
from convsel.methods.multiply.cpu import (
    register_tiles,
)
from convsel.methods.multiply.implicit import implicit_variants
from convsel.methods.multiply.mobile_tile import takes_mobile_tile, tile_by_taps
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyIndirect()]
    if facts.kind == "cpu":
        return [IndirectMultiply(t) for t in register_tiles(facts, p.group_out_channels, MAX_ROWS)]
    if takes_mobile_tile(p, facts):
        return [MobileIndirect(tile_by_taps(p, facts))]
    in_place = implicit_variants(p, facts, pointwise=False) + patch_variants(p, facts)
    return [
        *in_place,
        *halo_variants(p, facts),
        *shifted_variants(p, facts),
        *staged_variants(p, facts),
        *narrow_variants(p, facts),
    ]


METHOD = Method(ConvolutionMethod.INDIRECT, _variants)
