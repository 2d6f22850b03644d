"""WINOGRAD at stride 2, which a CPU and NumPy have."""

import numpy as np
import pytest

import convsel
from convsel.methods.winograd.strided import strided_tilings
from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import hard_data
from tests.cases import cpu_job, data, problem, run_job, slow

SQUARE = "src=2x19x13x22 filters=37x3x3 stride=2x2 pad=1,2,1,0"
CASES = [
    (SQUARE, "nhwc", "f32"),
    ("src=2x40x14x17 filters=18x4x4 stride=2x2 pad=1,1,1,1 groups=2 act=relu", "nchw", "f32"),
    ("src=1x17x15x12 filters=9x3x3 stride=2x1 pad=1,1,2,2 dilation=1x2", "nchw", "f16"),
    ("src=1x320x9x8 filters=64x3x3 stride=2x2 pad=1,1,1,1", "nhwc", "f32"),
    slow(SQUARE, "nchw", "f64"),
    slow(f"{SQUARE} border=reflect", "nchw", "bf16"),
    slow("src=3x300x1x50 filters=20x1x4 stride=1x2 pad=0,0,3,0", "nhwc", "f32"),
    slow("src=1x5x7x9x8 filters=6x3x3x3 stride=2x2x2 pad=1,1,1,1,1,1", "nhwc", "f32"),
    slow("src=1x16x3x4 filters=5x3x4 stride=2x2", "nchw", "f32"),
]


@pytest.mark.parametrize("taps", [3, 4])
def test_the_transforms_compute_a_strided_correlation(taps):
    [tiling] = strided_tilings((1, taps), (1, 2), 1e-5)
    own, rng = tiling.axes[1], np.random.default_rng(taps)
    x, w = rng.normal(size=own.points), rng.normal(size=taps)
    y = own.output @ ((own.filter @ w) * (own.input @ x))
    np.testing.assert_allclose(y, np.correlate(x, w)[::2], atol=1e-14)
    assert (own.points, tiling.filter_points) == {3: (7, 5), 4: (8, 8)}[taps]


@pytest.mark.opencl
@pytest.mark.parametrize(("text", "layout", "dtype"), CASES)
def test_it_holds_the_contract(device, text, layout, dtype):
    p = problem(text, layout, dtype)
    job = cpu_job(device, p, "winograd")
    assert "s2" in job.name
    for x, w, b in data(p), hard_data(p, "non-finite", 1):
        contract = Contract(p, x, w, b)
        contract.check(run_job(device, job, x, w, b))
        contract.check(
            convsel.configure(p, method="winograd", device="numpy").run(x, weights=w, biases=b)
        )


@pytest.mark.opencl
@pytest.mark.parametrize("kernel", ["3x4", slow("4x3")])
def test_an_infinity_at_any_place_of_a_tile_stays_local(device, kernel):
    p = problem(f"src=64x2x8x8 filters=3x{kernel} stride=2x2")
    x, w, b = data(p)
    x.reshape(64, 2, 64)[np.arange(64), 1, np.arange(64)] = np.inf
    job = cpu_job(device, p, "winograd")
    convsel.testing.assert_close(run_job(device, job, x, w, b), p, x, w, b)


@pytest.mark.parametrize(
    ("text", "dtype", "target", "cause"),
    [
        (SQUARE, "f32", "nvidia-h100", "it needs stride 1, not 2x2, on a GPU"),
        (SQUARE, "int8", "cpu", "it needs stride 1, not 2x2"),
        (f"{SQUARE} weight_gradient", "f32", "cpu", "it needs stride 1, not 2x2"),
        (f"{SQUARE} dilation=2x1", "f32", "cpu", "3 or 4 taps without dilation"),
        ("src=1x8x20x20 filters=8x5x5 stride=2x2", "f32", "cpu", "3 or 4 taps"),
        ("src=1x8x20x20 filters=8x3x3 stride=3x1", "f32", "cpu", "not 3x1"),
    ],
)
def test_what_it_does_not_take_has_a_reason(text, dtype, target, cause):
    with pytest.raises(convsel.UnsupportedError, match=cause):
        convsel.explain(problem(text, "nhwc", dtype), method="winograd", target=target)
