"""Transposed convolutions and input gradients, as plain ones over the phases of the stride."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convsel
from convsel.plan.plan import Role
from convsel.reference.hard_data import hard_data
from tests.cases import check, data, jobs, problem

EVEN = "src=2x6x5x7 filters=16x4x4 stride=2x2 pad=1,1,1,0 transposed output_pad=1x0 residual"
GAPS = "src=2x6x5x7 filters=6x2x2 stride=3x2 pad=1,1,1,0 groups=2 transposed act=relu"
VOLUME = "src=1x4x3x4x5 filters=4x2x1x2 stride=2x1x2 dilation=1x1x3 groups=4 transposed"
UNIT_STRIDE = "src=2x5x9x8 filters=7x3x3 pad=4,0,1,3 input_gradient"


@pytest.mark.parametrize(
    ("text", "layout", "dtype", "only"),
    [
        (EVEN, "nhwc", "f32", "^(?!gemm|direct_rows)"),
        (GAPS, "nchw", "f32", "stacked"),
        (GAPS, "nhwc", "u8*s8", "^(gemm|direct_rows)"),
        (VOLUME, "nhwc", "f64", "^direct"),
        (UNIT_STRIDE, "nchw", "f32", None),
        pytest.param(EVEN, "nchw", "bf16", "^(gemm|direct_rows|winograd)", marks=pytest.mark.slow),
        pytest.param(f"{VOLUME} input_gradient", "nchw", "f16", None, marks=pytest.mark.slow),
        pytest.param(
            "src=2x32x9x8 filters=32x3x3 stride=2x2 pad=1,1,1,1 input_gradient",
            *("nhwc", "f32", "^(indirect|winograd)"),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_kernel_holds_the_contract(device, text, layout, dtype, only):
    p = problem(text, layout, dtype)
    check(device, p, only=only)
    if not p.data_type.is_quantized:
        check(device, p, *hard_data(p, "non-finite", 2)[:3], only=only)


@settings(max_examples=150)
@given(st.data())
def test_the_phases_of_any_geometry_add_up_in_numpy(drawn):
    def sizes(low, high):
        return [drawn.draw(st.integers(low, high)) for _ in range(rank)]

    rank, groups = drawn.draw(st.integers(2, 3)), drawn.draw(st.integers(1, 2))
    words = {"filters=4x": sizes(1, 5), "src=2x2x": sizes(1, 5), "stride=": sizes(1, 4)}
    words |= {"dilation=": sizes(1, 3)}
    form = drawn.draw(
        st.sampled_from(["transposed", "input_gradient", "transposed input_gradient"])
    )
    if "transposed" in form:
        steps = map(max, words["stride="], words["dilation="])
        words["output_pad="] = [drawn.draw(st.integers(0, step - 1)) for step in steps]
    text = " ".join(key + "x".join(map(str, values)) for key, values in words.items())
    pads = ",".join(map(str, sizes(0, 3) + sizes(0, 3)))
    try:
        p = problem(f"{text} pad={pads} groups={groups} {form}", "nhwc" if rank == 2 else "nchw")
    except convsel.ArgumentError as error:
        assert "empty" in str(error) or "spans" in str(error)
    else:
        check(convsel.ConvolutionLayer("numpy").device, p, only="^gemm")


@pytest.mark.parametrize("target", ["cpu", "nvidia-h100"])
def test_the_selector_weighs_both_forms_of_every_method(target):
    p = problem("src=8x64x32x32 filters=64x4x4 stride=2x2 pad=1,1,1,1 transposed", "nhwc")
    candidates = convsel.explain(p, target=target).candidates
    forms = {(each.method, each.variant.endswith("stacked")) for each in candidates}
    assert len(forms) == 2 * len(convsel.ConvolutionMethod)
    assert all(each.estimated_seconds for each in candidates)


def test_nothing_is_copied_or_interleaved_and_every_stage_agrees_with_numpy(device):
    p = problem(EVEN, "nhwc")
    x, w, b, residual = data(p)
    for job in jobs(p, device.facts):
        if not job.name.startswith(("direct", "indirect", "winograd")) or "rows" in job.name:
            continue
        if job.name.startswith(("direct", "indirect_cpu")):
            assert not job.plan.having(Role.SCRATCH)
            assert len(job.plan.run) == (1 if job.name.endswith("stacked") else 4)
        layer = convsel.configure(p, variant=job.name, device=device)
        layer.run(x, weights=w, biases=b, residual=residual)
        trace = layer.trace(x, residual=residual)
        assert trace.first_departure is None, str(trace)


def test_packed_weights_come_back(device):
    x, w, b, _ = data(problem(EVEN, "nhwc"))
    keywords = {"transposed": True, "data_layout": "nhwc", "device": device}
    info = convsel.PadStrideInfo(2, 2, 1, 1)
    layer = convsel.configure(x, w, b, conv_info=info, **keywords)
    packed, weights_info = layer.reshaped_weights()
    again = convsel.configure(x, packed, b, None, info, weights_info, **keywords)
    assert "read the packed weights" in again.selection.reason
    np.testing.assert_array_equal(again.run(), layer.run())
    other = convsel.configure(x, packed, b, None, convsel.PadStrideInfo(), weights_info, **keywords)
    convsel.testing.assert_close(other.run(), other.problem, x, w, b)


@pytest.mark.parametrize(
    ("x", "w", "keywords", "expected"),
    [
        (
            [[1] * 6],
            [[[1] * 3]],
            {"stride": 2, "padding": 1, "output_padding": 1, "dilation": 2},
            [0, 2, 0, 3, 0, 3, 0, 3, 0, 3, 0, 2, 0, 1],
        ),
        ([[1]] * 4, np.arange(1, 9).reshape(4, 2, 1), {"groups": 2}, [4, 6, 12, 14]),
        ([[1, 2]], [[[1, 1]]], {"stride": 3, "output_padding": 2}, [1, 1, 0, 2, 2, 0, 0]),
        ([[1, 2]], [[[1]]], {"stride": 4, "padding": 1}, [0, 0, 0]),
    ],
)
def test_cases_that_other_libraries_have_failed(device, x, w, keywords, expected):
    for each in (device, "numpy"):
        y = convsel.conv_transpose1d(np.array(x, "f"), np.array(w, "f"), device=each, **keywords)
        assert y.ravel().tolist() == expected
