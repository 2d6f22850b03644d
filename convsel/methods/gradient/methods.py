"""The weight gradients of GEMM and DIRECT."""

from convsel.methods.gradient.cpu import StagedGradient
from convsel.methods.gradient.gpu import tiled_variants
from convsel.methods.gradient.in_numpy import NumpyDirectGradient, NumpyGemmGradient
from convsel.methods.gradient.narrow import narrow_variants
from convsel.methods.gradient.strips import strip_variants
from convsel.methods.gradient.tensor_cores import tensor_variants
from convsel.methods.method import Method
from convsel.methods.multiply.cpu import register_tiles
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


def _gemm_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyGemmGradient()]
    if facts.kind == "cpu":
        return [StagedGradient(tile) for tile in register_tiles(facts, p.group_out_channels)]
    return [*tensor_variants(p, facts), *narrow_variants(p, facts), *tiled_variants(p, facts)]


def _direct_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    return [NumpyDirectGradient()] if facts.kind == "numpy" else strip_variants(p, facts)


DIRECT_GRADIENT = Method(ConvolutionMethod.DIRECT, _direct_variants)
GEMM_GRADIENT = Method(ConvolutionMethod.GEMM, _gemm_variants)
