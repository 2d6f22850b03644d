"""The limits of ACL's own kernels, which its rules go by. convsel's kernels accept more."""

from convsel.problem.data_types import DataType
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem

_WINOGRAD_KERNELS = {size for k in (3, 5, 7) for size in ((k, k), (k, 1), (1, k))}


def winograd_is_valid(p: ConvProblem) -> bool:
    """Whether ACL's Winograd accepts it. This also rules out groups, on which ACL fails later."""
    kernel = (p.kernel_h, p.kernel_w)
    needs_fast_math = p.data_type is DataType.F16 or kernel in ((5, 5), (7, 7))
    return (
        _transformable(p, needs_fast_math)
        and kernel in _WINOGRAD_KERNELS
        and (7 not in kernel or p.data_layout is DataLayout.NHWC)
        and max(p.pad_left, p.pad_right) <= p.kernel_w // 2
        and max(p.pad_top, p.pad_bottom) <= p.kernel_h // 2
    )


def fft_is_valid(p: ConvProblem) -> bool:
    """Whether ACL's FFT accepts it, with the checks of stride and groups that ACL leaves out."""
    pads = {p.pad_left, p.pad_right, p.pad_top, p.pad_bottom}
    return (
        _transformable(p, needs_fast_math=p.data_type is DataType.F16)
        and p.kernel_h == p.kernel_w
        and pads == {p.kernel_h // 2}
        and (p.out_height, p.out_width) == (p.height, p.width)
    )


def direct_is_valid(p: ConvProblem) -> bool:
    """Whether ACL's Direct accepts it."""
    if not _has_plain_weights(p):
        return False
    if p.data_layout is DataLayout.NHWC:
        return True
    sizes = (1, 3, 5, 9) if p.data_type.is_quantized else (1, 3, 5)
    size = p.kernel_w
    return p.kernel_h == size and size in sizes and p.stride_w <= (3 if size == 1 else 2)


def indirect_is_valid(p: ConvProblem) -> bool:
    """Whether ACL's Indirect accepts it."""
    nhwc = p.data_layout is DataLayout.NHWC
    return nhwc and not p.data_type.is_quantized and _has_plain_weights(p)


def _transformable(p: ConvProblem, needs_fast_math: bool) -> bool:
    return (
        not p.data_type.is_quantized
        and (p.enable_fast_math or not needs_fast_math)
        and (p.stride_h, p.stride_w, p.groups) == (1, 1, 1)
    )


def _has_plain_weights(p: ConvProblem) -> bool:
    return p.weights_type is p.data_type and p.groups == 1
