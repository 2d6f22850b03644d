"""ACL's selector for Mali GPUs: its table of known configurations and its 14 rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem
from convsel.selection.acl_limits import (
    direct_is_valid,
    fft_is_valid,
    indirect_is_valid,
    winograd_is_valid,
)
from convsel.selection.data import read_data

GEMM, DIRECT, INDIRECT, WINOGRAD, FFT = (
    ConvolutionMethod[name] for name in ("GEMM", "DIRECT", "INDIRECT", "WINOGRAD", "FFT")
)

_FAMILY_A = {"G71", "G72", "MIDGARD", "T600", "T700", "T800", "UNKNOWN"}
_LARGE_FROM_7 = {"G71", "G72", "MIDGARD", "BIFROST"}
_LARGE_WORKLOAD = 16 * 8192

Pads = tuple[int, int, int, int]
"""Left, right, top and bottom."""


@dataclass(frozen=True)
class RuleMatch:
    """A rule that applies."""

    rule: int
    method: ConvolutionMethod
    reason: str


@dataclass(frozen=True)
class _KnownConfig:
    origin: str
    layout: DataLayout
    image: tuple[int, int]
    kernel: tuple[int, int]
    channels: tuple[int, int]
    stride: tuple[int, int]
    pads: Pads
    method: ConvolutionMethod


@dataclass(frozen=True)
class _Table:
    credit: str
    columns: str
    rows: list[_KnownConfig]


@cache
def _known_configs() -> list[_KnownConfig]:
    return read_data("mali_known_configs.json", _Table).rows


def matching_rules(
    p: ConvProblem, target: str, stated_pads: Pads | None = None
) -> Iterator[RuleMatch]:
    """Every rule that applies, in ACL's order; ACL itself takes the first.

    The table compares the pads as the caller wrote them, before CEIL rounding added to them.
    """
    key = (
        p.data_layout,
        (p.height, p.width),
        (p.kernel_h, p.kernel_w),
        (p.group_in_channels, p.out_channels),
        (p.stride_h, p.stride_w),
        stated_pads or (p.pad_left, p.pad_right, p.pad_top, p.pad_bottom),
    )
    for row in _known_configs():
        if key == (row.layout, row.image, row.kernel, row.channels, row.stride, row.pads):
            yield RuleMatch(1, row.method, f"this is a known configuration, from {row.origin}")
    if (p.dilation_h, p.dilation_w) != (1, 1):
        yield RuleMatch(2, GEMM, "the kernel is dilated")
    tall = min(p.height, p.out_height) > 720
    if tall and p.kernel_h == 9 and p.pad_top < 3 and direct_is_valid(p):
        yield RuleMatch(3, DIRECT, "a kernel 9 high on an image over 720 high, as in SRGAN")
    yield from _nchw_rules(p) if p.data_layout is DataLayout.NCHW else _nhwc_rules(p, target)


def _nchw_rules(p: ConvProblem) -> Iterator[RuleMatch]:
    if p.kernel_h > 5 and p.in_channels > p.out_channels and fft_is_valid(p):
        yield RuleMatch(4, FFT, "NCHW, a kernel over 5 high, and more input than output channels")
    if p.in_channels < 16:
        yield RuleMatch(5, GEMM, "NCHW with fewer than 16 input channels")
    if winograd_is_valid(p):
        yield RuleMatch(6, WINOGRAD, "NCHW, and ACL's Winograd takes this kernel")
    yield RuleMatch(7, GEMM, "NCHW, and no earlier rule applies")


def _nhwc_rules(p: ConvProblem, target: str) -> Iterator[RuleMatch]:
    if p.data_type.is_quantized:
        yield RuleMatch(8, GEMM, "NHWC with quantized data")
    few_filters = p.out_channels <= 8
    if winograd_is_valid(p) and p.in_channels >= 8 and (not few_filters or target in _FAMILY_A):
        yield RuleMatch(
            9, WINOGRAD, "NHWC, ACL's Winograd takes this kernel, and channels are enough"
        )
    if direct_is_valid(p):
        yield from _direct_rules(p, target)
    else:
        yield RuleMatch(10, GEMM, "NHWC, and ACL's Direct cannot run it")
    yield RuleMatch(14, GEMM, "NHWC, and no earlier rule applies")


def _direct_rules(p: ConvProblem, target: str) -> Iterator[RuleMatch]:
    large_kernel = min(p.kernel_h, p.kernel_w) >= (7 if target in _LARGE_FROM_7 else 5)
    pixels = p.out_height * p.out_width
    large_workload = p.out_channels * pixels >= _LARGE_WORKLOAD
    deep, few_filters = p.in_channels >= 16, p.out_channels <= 8
    if target in _FAMILY_A:
        if large_kernel and deep and p.in_channels > p.out_channels:
            yield RuleMatch(11, DIRECT, "a large kernel that reduces 16 or more channels")
        return
    if target == "G76":
        if deep and ((large_kernel and large_workload) or few_filters):
            yield RuleMatch(
                12, DIRECT, "16 or more channels, with a large job or at most 8 filters"
            )
        return
    taps = p.kernel_h * p.kernel_w
    by_table = target == "G77" and indirect_is_valid(p) and taps % 2 == 1 and 1 < taps <= 81
    preferred = INDIRECT if by_table else DIRECT
    strided = (p.stride_h, p.stride_w) != (1, 1)
    if large_workload and not deep and strided and p.out_channels < 64:
        yield RuleMatch(13, preferred, "a large strided first layer")
    elif large_workload and deep and (large_kernel or pixels == 1):
        yield RuleMatch(13, preferred, "a large workload with a large kernel or one output pixel")
    elif few_filters:
        yield RuleMatch(13, preferred, "a last layer, with at most 8 filters")
