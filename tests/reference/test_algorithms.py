import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import convsel
from convsel.methods.winograd.toom_cook import LINE_POINTS, POINT_COUNTS, transforms
from tests.cases import LAYOUTS, check, problem


@pytest.mark.parametrize(
    ("points", "taps"), [(n, k) for n in (*POINT_COUNTS, LINE_POINTS) for k in range(2, n)]
)
def test_winograd_matrices_give_a_correlation(points, taps):
    rng, t = np.random.default_rng(0), transforms(points, taps)
    x, w = rng.standard_normal(points), rng.standard_normal(taps)
    np.testing.assert_allclose(
        t.output @ ((t.filter @ w) * (t.input @ x)), np.correlate(x, w), atol=1e-12
    )


@st.composite
def problems(draw):
    def pair(low, high):
        return [draw(st.integers(low, high)) for _ in range(2)]

    groups, (src, dst), kernel, dilation = (
        draw(st.integers(1, 3)),
        pair(1, 4),
        pair(1, 7),
        pair(1, 2),
    )
    stride = draw(st.sampled_from(["1x1", "1x1", "2x3"]))
    h, w = (extra + d * (k - 1) for extra, d, k in zip(pair(1, 20), dilation, kernel, strict=True))
    text = (
        f"src={draw(st.integers(1, 2))}x{src * groups}x{h}x{w} stride={stride} groups={groups}"
        f" filters={dst * groups}x{kernel[0]}x{kernel[1]} dilation={dilation[0]}x{dilation[1]}"
        f" pad={','.join(map(str, pair(0, 4) + pair(0, 4)))}"
        f" act={draw(st.sampled_from(convsel.ActivationFunction))},1.5,-0.5"
    )
    return problem(
        text, draw(st.sampled_from(LAYOUTS)), draw(st.sampled_from(["f32", "f16", "s8*u8"]))
    )


@settings(max_examples=60)
@given(problems())
def test_every_numpy_version_holds_the_contract(p):
    check(convsel.ConvolutionLayer("numpy").device, p)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw", [0, 1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (2, 3, 4))]
)
def test_every_kernel_holds_the_contract_on_random_problems(device, draw):
    @seed(draw)
    @settings(max_examples=8)
    @given(problems())
    def holds(p):
        check(device, p)

    holds()
