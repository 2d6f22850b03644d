"""Random layers to fit profiles on, and the same layer in each data type."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from convsel.problem.axis import Axis
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import with_scales


def with_data_type(problem: ConvProblem, dtype: str) -> ConvProblem:
    """The problem in a floating-point type, or in 8 bits with scales that suit random sums."""
    problem = replace(
        problem, src_quantization=None, weights_quantization=None, dst_quantization=None
    )
    if dtype != "int8":
        kind = DataType(dtype)
        return replace(problem, data_type=kind, weights_type=kind, dst_type=kind)
    unsigned, per_channel = DataType.QASYMM8, DataType.QSYMM8_PER_CHANNEL
    return with_scales(
        replace(problem, data_type=unsigned, weights_type=per_channel, dst_type=unsigned)
    )


def random_layers(seed: int, facts: DeviceFacts, count: int = 4) -> Iterator[list[ConvProblem]]:
    """Layers of every kind, each at up to `count` image sizes, which share their kernels."""
    rng, forms = random.Random(seed), random.Random(f"forms {seed}")
    shapes = random.Random(f"shapes {seed}")
    while True:
        layer = _of_rarer_shape(shapes, _in_any_form(forms, _random_layer(rng, facts)))
        sizes = (_resized(rng, layer, facts) for _ in range(12 * count))
        if fitting := [each for each in dict.fromkeys(sizes) if each][:count]:
            yield fitting


def _spread(rng: random.Random, low: float, high: float) -> int:
    return round(low * math.pow(high / low, rng.random()))


def _random_layer(rng: random.Random, facts: DeviceFacts) -> ConvProblem:
    def channels(most: int) -> int:
        unit = rng.choice((1, 8, 16, 16, 32, 32, 64, 64))
        return max(1, round(_spread(rng, 16, most) / unit)) * unit

    src, dst, groups = channels(700), channels(700), 1
    kernel, stride, dilation = (3, 3), rng.choice((1, 1, 1, 1, 2)), 1
    large = 2 * _spread(rng, 2, 30) + 1
    match rng.choices(range(8), weights=(4, 5, 2, 2, 3, 3, 2, 1))[0]:
        case 0:
            src, dst, kernel = channels(2500), channels(2500), (1, 1)
        case 1:
            dilation = rng.choice((1, 1, 1, 1, 2, 5)) if stride == 1 else 1
        case 2:
            kernel = rng.choice(((5, 5), (7, 7), (2, 2), (1, 3), (3, 1), (1, 7), (7, 1), (1, 5)))
        case 3:
            side = rng.choice((3, 3, 4, 5, 7, 11))
            src, dst, kernel = rng.randint(1, 4), channels(128), (side, side)
            stride = rng.choice((1, 2, 2, min(side, 4)))
        case 4:
            side = rng.choice((3, 3, 3, 5, 7, 7, min(large, 33)))
            dst, groups, kernel = src, src, (side, side)
        case 5:
            src, kernel, stride = rng.choice((1, 1, 3, _spread(rng, 1, 80))), (large, large), 1
            dst, groups = rng.choice(
                ((src, src), (_spread(rng, 1, 48), 1), (_spread(rng, 1, 48), 1))
            )
        case 6:
            src, kernel, stride = _spread(rng, 1, 24), (1, _spread(rng, 5, 3000)), 1
            dst, groups = rng.choice(((src, src), (_spread(rng, 1, 24), 1)))
        case _:
            groups = rng.choice((2, 8, 32))
            src = dst = groups * rng.choice((2, 4, 8, 16, 32))
    pad_h, pad_w = (dilation * (side - 1) // 2 for side in kernel)
    layer = ConvProblem(
        in_channels=src,
        height=kernel[0] * dilation,
        width=kernel[1] * dilation,
        out_channels=dst,
        kernel_h=kernel[0],
        kernel_w=kernel[1],
        stride_h=stride,
        stride_w=stride,
        pad_top=pad_h,
        pad_bottom=pad_h,
        pad_left=pad_w,
        pad_right=pad_w,
        dilation_h=dilation,
        dilation_w=dilation,
        groups=groups,
        data_layout=rng.choice([DataLayout.NCHW] + [DataLayout.NHWC] * (1 + (facts.kind == "gpu"))),
        enable_fast_math=rng.random() < (0.3 if facts.kind == "gpu" else 0.1),
        dynamic_weights=rng.random() < 0.06,
    )
    weights = (5, 2.5, 0.8, 1) if facts.kind == "gpu" else (8, 0.5, 1, 0.5)
    return with_data_type(layer, rng.choices(("f32", "f16", "int8", "bf16"), weights)[0])


def _in_any_form(rng: random.Random, layer: ConvProblem) -> ConvProblem:
    """Turn about a third of the float layers into gradients, transposed, 3-D or a rarer type."""
    few = layer.group_in_channels * layer.out_channels <= 8 and not layer.data_type.is_quantized
    if few and 7 <= layer.kernel_h <= 21 and rng.random() < 0.5:  # as a point-spread function is
        side, pad = layer.kernel_h, layer.pad_top
        return replace(layer, axes=(Axis(3 * side, side, 1, 1, pad, pad), *layer.axes))
    if layer.data_type.is_quantized or layer.taps > 121:
        return layer
    match rng.choices(range(7), weights=(24, 3, 3, 2, 2, 1, 1))[0]:
        case 1:
            return replace(layer.input_gradient(), dynamic_weights=True)
        case 2:
            return layer.weight_gradient()
        case 3:
            stride = rng.choice((2, 2, 2, 3, 4))
            side, rows = (
                rng.choice((stride, 2 * stride, stride + 1)),
                layer.kernel_h > 1 or layer.taps == 1,
            )
            axis = Axis(side, side, stride, 1, (side - stride) // 2, (side - stride) // 2)
            axes = (axis if rows else Axis(1, 1), axis)
            return replace(layer, transposed=True, axes=axes)
        case 4 if layer.taps <= 49:
            return replace(layer, axes=(Axis(rng.choice((4, 8, 16)), 3, 1, 1, 1, 1), *layer.axes))
        case 5 | 6 as case:
            return with_data_type(layer, "bf16" if case == 5 else "f64")
    return layer


def _of_rarer_shape(rng: random.Random, layer: ConvProblem) -> ConvProblem:
    """Some dense layers get small groups, and some first layers cut their image into patches."""
    plain = not (layer.gradient or layer.transposed or layer.data_type.is_quantized)
    if not plain or layer.groups > 1 or not 1 < layer.taps <= 121 or rng.random() > 0.25:
        return layer
    if layer.in_channels <= 4 and not layer.depth:
        side = rng.choice((3, 8, 14, 16))
        return replace(layer, axes=(Axis(side, side, side),) * 2)
    groups, each = rng.choice((3, 8, 13, 32)), rng.choice((1, 2, 3, 4, 4, 6, 8, 16))
    filters = rng.choice((max(each, 2), max(each, 2), 3))
    return replace(layer, groups=groups, in_channels=groups * each, out_channels=groups * filters)


def _resized(rng: random.Random, layer: ConvProblem, facts: DeviceFacts) -> ConvProblem | None:
    gpu = facts.kind == "gpu"
    side = max(_spread(rng, 5, 2500), layer.kernel_h // 2, layer.stride_h)
    if not gpu and side > 100 and side % 4 == 0:  # such rows meet in the same sets of a cache
        side = 2 ** round(math.log2(side))
    signal = layer.kernel_h == 1 and layer.kernel_w > 7
    height, width = (1, max(side * side, layer.kernel_w)) if signal else (side, side)
    batch = _spread(rng, 1, 128) if gpu else rng.choice((1, 1, 1, 2)) * (8 if layer.gradient else 1)
    spread = layer.stride_h * layer.stride_w if layer.transposed else 1
    pixels = batch * (layer.depth or 1) * height * width
    elements = pixels * max(layer.in_channels, layer.out_channels * spread)
    if not (4e5 if gpu else 1e4) < elements < (6e7 if gpu else 5e6):
        return None
    problem = layer.replace(batch=batch, height=height, width=width)
    # FFT makes large kernels quick, and slower variants are seldom tried for them.
    most = (2e11 if gpu else 2e9) * (4 * layer.kernel_d if layer.taps > 100 else 1)
    return problem if problem.flops < most else None
