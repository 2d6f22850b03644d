"""WINOGRAD: fewer multiplications, by transforming tiles of the input and the filters."""

import numpy as np

from convsel.methods.method import Method
from convsel.methods.multiply.cpu import (
    register_tiles,
)
from convsel.methods.multiply.group_tile import portable_tiles
from convsel.methods.multiply.panels import (
    SPLIT,
)
from convsel.methods.multiply.tensor_cores import (
    supports_async_copy,
)
from convsel.methods.multiply.warpgroups import tensor_tiles
from convsel.methods.winograd.cpu import LINE_DEPTH, FusedWinograd
from convsel.methods.winograd.exact import exact_variants
from convsel.methods.winograd.exact_tiling import exact_tilings
from convsel.methods.winograd.gpu import StagedWinograd
from convsel.methods.winograd.in_numpy import NumpyWinograd
from convsel.methods.winograd.mobile import mobile_winograd_variants
from convsel.methods.winograd.strided import is_strided, strided_tilings, takes_strides
from convsel.methods.winograd.tiling import Tiling, tilings
from convsel.methods.winograd.toom_cook import POINT_COUNTS
from convsel.methods.winograd.weight_gradient import gradient_variants
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, Gradient
from convsel.problem.problem import ConvProblem


def _rejection(p: ConvProblem) -> str | None:
    if is_strided(p) and (p.data_type.is_quantized or p.gradient is Gradient.WEIGHT):
        return f"it needs stride 1, not {p.stride_h}x{p.stride_w}"
    if not takes_strides(p):
        return (
            f"it needs stride 1, not {p.stride_h}x{p.stride_w}; stride 2 is for an axis of 3 or 4"
            " taps without dilation"
        )
    if not 1 < max(p.kernel_h, p.kernel_w) < max(POINT_COUNTS):
        return f"it takes kernels from 1x2 to 7x7, not {p.kernel_h}x{p.kernel_w}"
    if p.data_type.is_quantized:
        cause = f"a {p.kernel_h}x{p.kernel_w} kernel's transforms of quantized data"
        return None if exact_tilings(p) else f"{cause} are not exact in 16 bits"
    if not _tilings(p):
        cause = f"a {p.kernel_h}x{p.kernel_w} kernel cannot hold the default accuracy"
        return (
            f"{cause} in F64"
            if p.real_bytes > 4
            else f"{cause} in F32; it needs enable_fast_math=True"
        )
    return None


def _no_variant_reason(p: ConvProblem) -> str | None:
    if p.data_type.is_quantized:
        return (
            "its transforms in floats are not exact, and those in integers are only for a CPU with"
            " AVX2 and no VNNI, or with AVX-512 in NHWC, so here it takes no quantized data"
        )
    if is_strided(p):
        return f"it needs stride 1, not {p.stride_h}x{p.stride_w}, on a GPU"
    return None


def _tilings(p: ConvProblem, long_lines: bool = False) -> list[Tiling]:
    finer = np.finfo(np.float32).eps / np.finfo(p.data_type.real.dtype).eps
    kernel, tolerance = (p.kernel_h, p.kernel_w), p.tolerance * float(finer)
    if is_strided(p):
        return strided_tilings(kernel, (p.stride_h, p.stride_w), tolerance)
    return tilings(kernel, tolerance, long_lines)


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if p.data_type.is_quantized:
        return exact_variants(p, facts)
    if facts.kind == "numpy":
        return [NumpyWinograd(tiling) for tiling in _tilings(p)]
    if facts.kind == "cpu":
        tiles = register_tiles(facts, p.group_out_channels)
        cpu_tilings = _tilings(p, long_lines=p.kernel_d * p.group_in_channels <= LINE_DEPTH)
        return [FusedWinograd(tiling, tile) for tiling in cpu_tilings for tile in tiles]
    if is_strided(p):
        return []
    if facts.is_mobile or facts.has_few_registers:
        return mobile_winograd_variants(p, facts, _tilings(p))
    offered = portable_tiles(p, facts)
    if supports_async_copy(p, SPLIT):
        offered += tensor_tiles(p, facts, SPLIT, p.kernel_d * p.group_in_channels)
    return [StagedWinograd(tiling, tile) for tiling in _tilings(p) for tile in offered]


def _gradient_variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    return gradient_variants(p, facts, _tilings(p))


METHOD = Method(
    ConvolutionMethod.WINOGRAD,
    _variants,
    _rejection,
    error_scope="tile",
    no_variant_reason=_no_variant_reason,
    weight_gradient=Method(ConvolutionMethod.WINOGRAD, _gradient_variants, _rejection),
)
