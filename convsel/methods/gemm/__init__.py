"""GEMM: lower the windows to a matrix (im2col), and multiply it by the weights."""

from convsel.methods.gemm.cpu import PointwiseGemm, StagedGemm
from convsel.methods.gemm.cpu_dots import dot_variants
from convsel.methods.gemm.gpu import LoweredGemm
from convsel.methods.gemm.in_numpy import NumpyGemm
from convsel.methods.gemm.mobile import MobileGemm
from convsel.methods.gemm.planar import planar_variants
from convsel.methods.gemm.tensor_planar import tensor_planar_variants
from convsel.methods.gradient.methods import GEMM_GRADIENT
from convsel.methods.method import Method
from convsel.methods.multiply.cpu import (
    register_tiles,
)
from convsel.methods.multiply.group_tile import portable_tiles
from convsel.methods.multiply.implicit import implicit_variants
from convsel.methods.multiply.mobile_tile import mobile_tile, takes_mobile_tile
from convsel.methods.multiply.windows import is_pointwise
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyGemm()]
    if facts.kind == "cpu":
        floats = p.channels_last and p.data_type is p.data_type.real
        family = PointwiseGemm if floats and is_pointwise(p) else StagedGemm
        return [
            *map(family, register_tiles(facts, p.group_out_channels)),
            *planar_variants(p, facts),
            *dot_variants(p, facts),
        ]
    if takes_mobile_tile(p, facts):
        return [MobileGemm(mobile_tile(p, facts))]
    planar = tensor_planar_variants(p, facts)
    if is_pointwise(p):
        return [*implicit_variants(p, facts, pointwise=True), *planar]
    return [*map(LoweredGemm, portable_tiles(p, facts)), *planar]


METHOD = Method(ConvolutionMethod.GEMM, _variants, weight_gradient=GEMM_GRADIENT)
