"""A strided large kernel, through FFT on the phases of its stride."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convsel
from convsel.engine.trace import trace
from convsel.selection.profiles import PROFILES
from tests.cases import check, data, jobs, problem

CASES = {
    "four classes": ("src=2x2x31x45 filters=3x11x9 stride=2x2 pad=5,4,0,3 act=relu", "nchw", "f32"),
    "one class": ("src=1x2x40x37 filters=2x12x10 stride=3x2 dilation=1x3 groups=2", "nhwc", "f16"),
    "a signal": ("src=1x1x1x900 filters=2x1x101 stride=1x4 pad=0,0,50,50", "nchw", "f32"),
}


@pytest.mark.parametrize("case", CASES)
def test_phases_hold_the_contract(device, case):
    check(device, problem(*CASES[case]), only="by_phases")


@pytest.mark.parametrize("case", ["four classes", "one class"])
def test_a_gpu_may_thin_out_the_result_of_stride_1(device, case):
    p = problem(*CASES[case])
    x, w, b = data(p)
    x.flat[700] = np.nan
    check(device, p, x, w, b, only="thinned")
    for job in (each for each in jobs(p, device.facts) if "thinned" in each.name):
        assert trace(device, job, *data(p)).first_departure is None


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "dtype"), [("nchw", "bf16"), ("nhwc", "f64")])
def test_phases_of_a_volume_with_a_border_and_a_residual(device, layout, dtype):
    text = "src=1x2x12x15x19 filters=2x6x6x9 stride=2x2x2 pad=1,2,3,2,1,0 border=symmetric residual"
    p = problem(text, layout, dtype)
    check(device, p, only="by_phases")
    check(convsel.ConvolutionLayer("numpy").device, p, only="by_phases")
    job = next(each for each in jobs(p, device.facts) if "by_phases" in each.name)
    assert trace(device, job, *data(p)).first_departure is None


def test_a_nan_reaches_only_the_windows_that_hold_it(device):
    p = problem(*CASES["four classes"])
    x, w, b = data(p)
    x[0, 1, 12, 19], x[1, 0, 29, 8] = np.nan, np.inf
    check(device, p, x, w, b, only="by_phases")


@settings(max_examples=60)
@given(st.data())
def test_any_stride_and_dilation_in_numpy(drawn):
    def pair(low, high):
        return [drawn.draw(st.integers(low, high)) for _ in range(2)]

    stride, dilation, pads, extra = pair(1, 4), pair(1, 4), pair(0, 9), pair(0, 12)
    stride[1] += stride == [1, 1]
    kernel = [5 * s + more for s, more in zip(stride, pair(0, 4), strict=True)]
    size = [d * (k - 1) + 1 + n for d, k, n in zip(dilation, kernel, extra, strict=True)]
    text = "src=2x4x{}x{} filters=2x{}x{} stride={}x{} dilation={}x{} pad={},0,1,{} groups=2"
    p = problem(text.format(*size, *kernel, *stride, *dilation, *pads))
    check(convsel.ConvolutionLayer("numpy").device, p, only="by_phases")


def test_phases_are_traced_and_their_packed_weights_come_back(device):
    p = problem(*CASES["four classes"])
    x, w, b = data(p)
    pads = convsel.PadStrideInfo.explicit(2, 2, 0, 3, 5, 4)
    options = {"conv_info": pads, "act_info": p.act_info, "device": device}
    variant = next(job.name for job in jobs(p, device.facts) if "by_phases" in job.name)
    layer = convsel.configure(x, w, b, variant=variant, **options)
    found = layer.trace()
    assert found.first_departure is None and {"packed_3", "inputs_0", "dst"} <= set(found.buffers)
    packed, info = layer.reshaped_weights()
    again = convsel.configure(x, packed, b, weights_info=info, **options)
    assert again.selection.variant == layer.selection.variant
    np.testing.assert_array_equal(again.run(), layer.run())


@pytest.mark.parametrize("target", PROFILES)
@pytest.mark.parametrize("stride", [2, 3, 8])
def test_a_stride_is_never_much_slower_than_none(target, stride):
    plain = problem("src=1x1x2048x2048 filters=1x101x101")
    own, dense = (
        convsel.explain(p, target=target).candidates[0]
        for p in (replace(plain, stride_h=stride, stride_w=stride), plain)
    )
    assert own.seconds < 2.5 * dense.seconds
