"""Very long sums, and inputs that are full of NaN and infinities."""

import numpy as np
import pytest

import convsel
from tests.cases import check, data, problem, results


def test_a_sum_of_nine_million_products_holds_the_contract(device):
    x, w = (np.full((1, 1, 3000, 3000), value, "f") for value in (0.1, 1 / 9e6))
    if not convsel.validate(x, w, method="direct", device=device):
        assert device.facts.max_loop_rounds
        return
    y = convsel.configure(x, w, method="direct", device=device).run()
    assert y.item() == pytest.approx(9e6 * x.item(0) * w.item(0), rel=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "layout", "only"),
    [
        ("src=1x3000000x1x2 filters=1x1x1", "nhwc", "^(gemm|indirect|direct)"),
        ("src=1x1x1800x1801 filters=1x1800x1800", "nchw", "^direct"),
        ("src=1x100000x3x3 filters=1x3x3", "nchw", "^(winograd|fft)"),
    ],
)
def test_rounding_does_not_pile_up_in_any_kernel(device, text, layout, only):
    p = problem(text, layout)
    x, w = np.full(p.src_shape, 0.1, "f"), np.full(p.weights_shape, 1 / p.filter_size, "f")
    for variant, y in results(device, p, x, w, only=only):
        exact = p.filter_size * x.item(0) * w.item(0)
        np.testing.assert_allclose(y, exact, 2e-5, err_msg=variant)


@pytest.mark.parametrize("share", [0.002, 0.05, 1])
@pytest.mark.parametrize("values", [[np.nan], [np.inf], [np.nan, np.inf, -np.inf]], ids=len)
@pytest.mark.parametrize(
    ("text", "only"),
    [
        ("src=2x19x13x21 filters=37x3x3 pad=1,2,1,0", "^(winograd|fft)"),
        ("src=1x1x150x170 filters=1x11x9 pad=5,5,4,4", "^fft"),
    ],
)
def test_any_share_of_non_finite_inputs_stays_local(device, text, only, values, share):
    p, rng = problem(text), np.random.default_rng(0)
    x, w, b = data(p)
    spoilt = rng.random(x.shape) < share
    x[spoilt] = rng.choice(values, spoilt.sum())
    check(device, p, x, w, b, only=only)
