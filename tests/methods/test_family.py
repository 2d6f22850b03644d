"""3-D, borders, the residual, BF16 and F64 in every kernel. Each case combines several."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import convsel
from convsel.reference.hard_data import hard_data
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from tests.cases import LAYOUTS, check, data, jobs, problem, results

VOLUME = "src=2x5x4x9x11 filters=20x3x3x3 pad=1,2,1,1,1,0 border=reflect residual act=relu"
DEPTHWISE = "src=2x5x5x9x21 filters=5x2x3x3 stride=2x1x1 dilation=2x1x1 pad=1,2,1,1,1,0 groups=5"
FAR_BORDER = "src=2x6x3x37 filters=7x3x3 pad=9,1,12,80 residual act=gelu"
STRIDED = "src=1x16x5x6x7 filters=24x2x3x2 stride=2x2x3 pad=0,1,1,1,4,0"
CASES = [
    (VOLUME, "nhwc", "f64"),
    (VOLUME, "nchw", "bf16"),
    (DEPTHWISE, "nhwc", "f32"),
    (f"{FAR_BORDER} border=symmetric", "nchw", "f64"),
    (f"{STRIDED} border=circular", "nhwc", "u8*s8"),
]
MORE_CASES = [
    (VOLUME, "nchw", "f64"),
    (VOLUME, "nhwc", "f32"),
    (DEPTHWISE, "nchw", "f16"),
    (f"{DEPTHWISE} border=replicate residual", "nhwc", "bf16"),
    (f"{FAR_BORDER} border=circular", "nhwc", "f16"),
    (STRIDED, "nchw", "f32"),
    (f"{STRIDED} border=symmetric residual fast_math", "nhwc", "f32"),
    ("src=3x32x3x4x5 filters=40x1x1x1 residual", "nchw", "f32"),
    ("src=3x32x3x4x5 filters=40x1x1x1 residual", "nhwc", "f16"),
]


@pytest.mark.parametrize(
    ("text", "layout", "dtype"),
    [*CASES, *(pytest.param(*case, marks=pytest.mark.slow) for case in MORE_CASES)],
)
def test_every_kernel_and_numpy_version_holds_the_contract(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    for each in (device, convsel.ConvolutionLayer("numpy").device):
        check(each, p)
        if not p.data_type.is_quantized:
            check(each, p, *hard_data(p, "non-finite", 1)[:3])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f64"])
@pytest.mark.parametrize("target", ["cpu", "nvidia-h100"])
def test_a_volume_is_offered_every_method(target, dtype, layout):
    selection = convsel.explain(problem(VOLUME, layout, dtype), target=target)
    assert {each.method for each in selection.candidates} == set(convsel.ConvolutionMethod)
    assert all(each.estimated_seconds for each in selection.candidates)


@pytest.mark.parametrize(("text", "layout", "dtype"), CASES[:2])
def test_every_stage_agrees_with_numpy(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    x, w, b, residual = data(p)
    for job in jobs(p, device.facts):
        layer = convsel.configure(p, variant=job.name, device=device)
        layer.run(x, weights=w, biases=b, residual=residual)
        trace = layer.trace(x, residual=residual)
        assert trace.first_departure is None, str(trace)


def test_winograd_takes_a_kernel_that_lies_along_the_depth(device):
    p = problem("src=2x5x7x3x4 filters=6x3x1x1 pad=1,2,0,0,0,0 border=reflect residual", "nhwc")
    for each in (device, convsel.ConvolutionLayer("numpy").device):
        check(each, p, only="^winograd.*along_depth")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("zeros", "0000000123000000"),
        ("reflect", "2321232123212321"),
        ("symmetric", "1123321123321123"),
        ("replicate", "1111111123333333"),
        ("circular", "3123123123123123"),
    ],
)
def test_a_pad_may_be_many_times_the_image(device, mode, expected):
    x, w = np.array([[[1, 2, 3]]], "f"), np.ones((1, 1, 1), "f")
    for each in (device, "numpy"):
        y = convsel.conv1d(x, w, padding=7, padding_mode=mode, device=each)
        assert "".join(f"{value:.0f}" for value in y[0, 0, :16]) == expected


def test_bf16_is_summed_in_floats_and_rounded_once_to_even(device):
    p = problem("src=1x1600x1x4 filters=1x1x1", "nhwc", "bf16")
    x, w = np.ones(p.src_shape, ml_dtypes.bfloat16), np.ones(p.weights_shape, ml_dtypes.bfloat16)
    x[0, 0, 1:, 0] = 5, 13, np.nan  # 1604 and 1612 lie halfway between two values
    for variant, y in results(device, p, x, w, only="^(gemm|direct)"):
        np.testing.assert_array_equal(y.ravel().astype("f"), [1600, 1600, 1616, np.nan], variant)


def test_a_device_without_doubles_names_the_cast(device):
    facts = replace(device.facts, doubles=False)
    with pytest.raises(convsel.UnsupportedError, match=r"no doubles.*astype\('float32'\)"):
        eligible_jobs(problem(VOLUME, dtype="f64"), facts, Constraints())
