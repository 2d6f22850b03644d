"""Kinds of input on which other convolution libraries have failed."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel.reference.activations import activate
from convsel.runtime.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from tests.cases import LAYOUTS, METHODS, check, check_methods, data, problem, results

GEOMETRIES = [
    "src=1x3x60x58 filters=4x3x3 pad=1,2,3,4",
    "src=1x64x8x8 filters=8x1x1 stride=2x2",
    "src=1x64x8x8 filters=8x1x1 pad=1,1,1,1",
    "src=1x4x5x5 filters=4x3x3 dilation=2x2 pad=2,2,2,2 groups=4",
    "src=1x3x28x28 filters=5x14x14 stride=14x14",
]


def test_ones_sum_to_the_window_size(device):
    ones = np.ones((1, 1, 4, 4), "f")
    for method in METHODS:
        y = convsel.configure(ones, ones[:, :, :2, :2], method=method, device=device).run()
        np.testing.assert_allclose(y, np.full((1, 1, 3, 3), 4), atol=4 * 2e-5)


def test_windows_that_are_all_padding_give_the_bias(device):
    p = problem("src=1x3x8x8 filters=4x3x3 pad=100,100,100,100")
    x, w, b = data(p)
    for variant, y in results(device, p, x, w, b):
        assert y.shape == (1, 4, 206, 206)
        np.testing.assert_allclose(y[0, :, 0, 205], b, atol=2e-5, err_msg=variant)
        convsel.testing.assert_close(y, p, x, w, b)


@pytest.mark.parametrize(("text", "layout"), list(zip(GEOMETRIES, itertools.cycle(LAYOUTS))))
def test_no_shortcut_skips_a_check(device, text, layout):
    assert len(check_methods(device, problem(text, layout))) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("text", GEOMETRIES)
def test_no_kernel_skips_a_check(device, text, layout):
    check(device, problem(text, layout))


@pytest.mark.slow
@pytest.mark.parametrize(("src", "dst"), list(itertools.product(range(1, 10), repeat=2)))
def test_every_pair_of_few_channels(device, src, dst):
    p = problem(f"src=1x{src}x7x9 filters={dst}x3x3 pad=1,1,1,1", LAYOUTS[(src + dst) % 2])
    check(device, p, only=device.facts.kind == "cpu" and "cpu")


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_batch_gives_an_empty_result(device, method):
    x, w = np.zeros((0, 1, 4, 4), "f"), np.ones((1, 1, 2, 2), "f")
    layer = convsel.configure(x, w, method=method, device=device)
    assert layer.run().shape == (0, 1, 3, 3)
    assert layer.run(convsel.Tensor.from_numpy(x, device=device)).numpy().shape == (0, 1, 3, 3)


@pytest.mark.parametrize("name", [None, "numpy"])
def test_one_nan_reaches_exactly_its_windows(device, name):
    device = convsel.ConvolutionLayer(name or device).device
    p = problem("src=1x1x1x1000 filters=1x1x200")
    x, w, _ = data(p)
    x[..., 100] = np.nan
    for variant, y in results(device, p, x, w, only="fft|direct"):
        assert np.flatnonzero(np.isnan(y)).tolist() == list(range(101)), variant
        convsel.testing.assert_close(y, p, x, w)


@pytest.mark.mesa
@pytest.mark.parametrize(("text", "layout"), [
    ("src=2x19x13x21 filters=37x3x3 pad=1,2,1,0", "nchw"),
    ("src=3x64x9x10 filters=128x3x3 pad=1,1,1,1", "nhwc"),
])  # fmt: skip
def test_non_finite_values_stay_local_in_every_kernel(device, text, layout):
    p = problem(text, layout)
    x, w, b = data(p)
    x.flat[[0, 2500, x.size - 1]] = np.inf, np.nan, -np.inf
    b[5] = np.inf
    check(device, p, x, w, b, only="^(?!direct)")


@pytest.mark.parametrize("function", convsel.ActivationFunction)
def test_every_activation_is_fused_and_keeps_nan(device, function):
    p = problem(f"src=1x1x9x17 filters=1x2x2 act={function},1.5,-0.75")
    x, w, b = data(p)
    x *= np.geomspace(1e-3, 200, x.size, dtype="f").reshape(x.shape)
    x[0, 0, 4, 4] = np.nan
    method = METHODS[list(convsel.ActivationFunction).index(function) % len(METHODS)]
    y = convsel.configure(p, method=method, device=device).run(x, weights=w, biases=b)
    assert np.isnan(y[0, 0, 3:5, 3:5]).all()
    convsel.testing.assert_close(y, p, x, w, b)


@pytest.mark.parametrize("function", ["logistic", "swish", "gelu"])
def test_fitted_activations_are_close_over_the_whole_range(device, function):
    sizes = np.r_[np.geomspace(1e-30, 1e30, 4000), np.linspace(0, 110, 60000), np.inf]
    x = np.float32([sizes, -sizes])[None, None]
    act = convsel.ActivationLayerInfo(function, 1)
    y = convsel.conv2d(x, np.ones((1, 1, 1, 1), "f"), act_info=act, method="direct", device=device)
    with np.errstate(all="ignore"):
        right, moved = (activate(np.float64(x) * factor, act) for factor in (1, 1 + 2e-6))
        allowed = abs(moved - right) + 1e-6 * abs(right) + np.finfo("f").tiny
        assert np.all((abs(y - right) <= allowed) | ~np.isfinite(right))
    np.testing.assert_array_equal(y[..., -1], right[..., -1])


@pytest.mark.slow
@pytest.mark.parametrize("function", convsel.ActivationFunction)
def test_every_activation_in_every_method(device, function):
    p = problem(f"src=1x16x9x17 filters=16x3x3 act={function},1.5,-0.75", "nhwc")
    assert check_methods(device, p) == METHODS


def test_a_lowered_matrix_past_2_to_the_31_needs_only_bounded_workspace():
    p = convsel.ConvProblem.from_args((1, 64, 1167, 1167), (64, 64, 5, 5), dilation=2)
    for facts in (find_device(None).facts, *map(target_facts, ("nvidia-h100", "mali-g76"))):
        for method in METHODS:
            limits = Constraints(frozenset([method]))
            (job, *_) = select(p, facts, replace(limits, max_workspace=2**28)).jobs
            assert job.plan.workspace_bytes <= 2**28, job.name
            # Left free, a method may copy the input where that is far faster, and then says so.
            choice = select(p, facts, limits)
            size = choice.jobs[0].plan.workspace_bytes
            assert size <= p.tensor_bytes["src"], job.name
            assert size < 2**28 or "MiB of workspace" in choice.selection.reason


@pytest.mark.slow
def test_a_lowered_matrix_past_2_to_the_31_runs(device):
    x, w, _ = data(problem("src=1x64x1167x1167 filters=64x5x5 dilation=2x2"))
    y = convsel.configure(x, w, dilation=2, method="gemm", device=device).run()
    corner = problem("src=1x64x20x20 filters=64x5x5 dilation=2x2")
    convsel.testing.assert_close(y[..., -12:, -12:], corner, x[..., -20:, -20:], w)
