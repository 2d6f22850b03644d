"""WINOGRAD of 8-bit data, which is exact however large the values are."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel import QuantizationInfo
from convsel.engine.trace import trace
from convsel.methods.winograd.exact_tiling import exact_tilings
from convsel.methods.winograd.toom_cook import whole_transforms
from convsel.problem.device_facts import Dot
from convsel.reference.accuracy import Contract
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import data, dot_jobs, problem, run_job, slow

AVX2 = replace(
    target_facts("cpu"), vector_width=8, vector_registers=16, dots=(Dot("PAIRS", "INTRINSIC"),)
)


def winograd_jobs(device, p):
    own = [job for job in dot_jobs(device, p, "PAIRS", 8, True) if job.method == "WINOGRAD"]
    assert own
    if p.channels_last and device.facts.vector_width == 16:
        own += [job for job in dot_jobs(device, p, "PAIRS", 16) if job.method == "WINOGRAD"]
    return own


@pytest.mark.parametrize(("points", "taps"), [(4, 1), (4, 2), (4, 3), (6, 2), (6, 3), (6, 5)])
def test_the_transforms_are_integers_that_give_a_multiple_of_the_sums(points, taps):
    t, rng = whole_transforms(points, taps), np.random.default_rng(0)
    x, w = rng.integers(-255, 256, t.points), rng.integers(-255, 256, taps)
    assert all(np.array_equal(each, np.rint(each)) for each in (t.input, t.filter, t.output))
    assert np.array_equal(t.output @ (t.filter @ w * (t.input @ x)), t.scale * np.correlate(x, w))


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [
        ("src=2x19x9x21 filters=14x3x3 pad=1,2,1,0 act=relu", "nchw", "s8*u8"),
        ("src=2x19x9x21 filters=21x3x3 pad=1,2,1,0", "nhwc", "int8"),
        slow("src=1x40x70x70 filters=16x3x3 pad=1,1,1,1 act=logistic", "nhwc", "s8*s8"),
        slow("src=1x6x11x13 filters=10x2x3 dilation=2x2 pad=3,1,2,2 groups=2", "nchw", "u8*u8"),
        slow("src=1x20x4x5x9 filters=8x3x3x3 pad=1,1,1,1,1,1 border=reflect", "nhwc", "u8*s8"),
        slow("src=2x33x1x50 filters=16x1x5 pad=0,0,2,2 border=circular", "nchw", "s8*s8"),
        slow("src=1x18x5x7 filters=8x4x4 stride=2x2 transposed", "nhwc", "u8*s8"),
    ],
)
def test_each_tiling_gives_the_oracles_bits(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    tensors = data(p)
    for job in winograd_jobs(device, p):
        Contract(p, *tensors).check(run_job(device, job, *tensors))
    assert not trace(device, job, *tensors).first_departure


@pytest.mark.parametrize("offset", [0, slow(255), slow(128)])
def test_the_largest_sums_and_points_are_exact(device, offset):
    """Constant data fills a sum's bits, and the signs of a transform's row fill a point's."""
    p = problem("src=38x240x6x6 filters=16x3x3", "nhwc", "u8*u8")
    steps = QuantizationInfo(1.0, offset)
    p = replace(
        p, dst_type="s32", dst_quantization=None, src_quantization=steps, weights_quantization=steps
    )
    t = whole_transforms(6, 3)
    x, w, b = data(p)
    x[:36] = 255 * (np.einsum("iy,jx->ijyx", t.input, t.input).reshape(36, 6, 6, 1) > 0)
    x[36], x[37] = 0, 255
    w[:9] = 255 * (np.einsum("iy,jx->ijyx", t.filter[2:5], t.filter[2:5]).reshape(9, 3, 3, 1) > 0)
    w[9], w[10] = 0, 255
    contract = Contract(p, x, w, b)
    assert abs(contract.expected).max() > 2**25  # past what one chunk holds
    for job in winograd_jobs(device, p):
        contract.check(run_job(device, job, x, w, b))


def test_a_query_needs_no_scales():
    p = problem("src=1x96x30x30 filters=80x3x3 type=qasymm8", "nhwc")
    assert select(p, AVX2, Constraints()).selection.method == "WINOGRAD"


def test_only_tilings_whose_points_fit_in_16_bits_are_offered():
    def names(kernel):
        return [t.name for t in exact_tilings(problem(f"src=1x8x9x9 {kernel}", "nhwc", "int8"))]

    assert names("filters=8x3x3") == ["f2x3", "f4x3"]
    assert names("filters=8x1x5") == ["f1x1_f2x5"]
    assert names("filters=8x5x5") == []
    with pytest.raises(convsel.UnsupportedError, match="not exact in 16 bits"):
        select(problem("src=1x8x9x9 filters=8x5x5", "nhwc", "int8"), AVX2, only_winograd())


def only_winograd():
    return Constraints(methods=frozenset({convsel.ConvolutionMethod.WINOGRAD}))


def test_it_is_chosen_beside_vnni_with_avx_512():
    facts = replace(target_facts("cpu"), dots=(Dot("BYTES", "INTRINSIC"), *AVX2.dots))
    p = problem("src=1x96x30x30 filters=80x3x3", "nhwc", "int8")
    assert select(p, facts, Constraints()).selection.variant.startswith("winograd_f4x3_dot2_")


def test_it_is_chosen_without_vnni_and_refused_with_the_cause_elsewhere():
    p = problem("src=1x96x30x30 filters=80x3x3", "nhwc", "int8")
    assert select(p, AVX2, Constraints()).selection.variant.startswith("winograd_f4x3_dot2x")
    assert "dot" not in select(p, AVX2, Constraints(portable=True)).selection.variant
    vnni = replace(AVX2, dots=(Dot("BYTES", "INTRINSIC"), *AVX2.dots))
    for facts in (vnni, target_facts("nvidia-h100")):
        with pytest.raises(convsel.UnsupportedError, match="only for a CPU with AVX2 and no VNNI"):
            select(p, facts, only_winograd())
