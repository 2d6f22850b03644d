"""The Gaussian, uniform, derivative and FIR filters on NumPy arrays."""

from functools import partial

import numpy as np
import pytest
import scipy

import convsel
from convsel.methods.arrays.separable import cpu, stage
from convsel.methods.arrays.separable.cpu import CpuKernels
from convsel.methods.arrays.separable.gpu import GpuKernels
from convsel.problem.enums import Border
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.filter_calls import (
    FILTERS,
    assert_same,
    by_scipy,
    describe,
    draw_call,
    ours,
)
from tests.frontends.scipy.test_like_scipy import MODES, outcome

RNG = np.random.default_rng(0)
TAPS = RNG.random(21)
NON_NEGATIVE = [
    partial(ndimage.gaussian_filter, sigma=2.5),
    partial(ndimage.uniform_filter, size=21),
    partial(signal.sepfir2d, hrow=TAPS, hcol=TAPS),
    partial(signal.lfilter, TAPS, 1),
    partial(signal.filtfilt, TAPS[:11], 1, padtype="even"),
]


def compare(name, seeds):
    """Returns the share of SciPy's results that a device gave."""
    on_device = []
    for seed in seeds:
        given, _ = draw_call(name, seed)
        expected = by_scipy(name, given)
        assert_same(outcome(ours(name), **given), expected, given, describe(name, seed, given))
        if not isinstance(expected, Exception):
            on_device.append(explain(ours(name), **given).on_device)
    return np.mean(on_device)


@pytest.mark.lowest_versions
@pytest.mark.pocl
@pytest.mark.parametrize("name", FILTERS)
def test_random_calls_agree_with_scipys(eager, name):
    assert compare(name, range(40)) > 0.5


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_odd_padding_wraps_in_the_inputs_type_as_scipys_does(eager, dtype):
    limits = np.iinfo(dtype)
    x = RNG.integers(limits.min, limits.max, (3, 200), dtype)
    x[1], x[2] = limits.max, np.arange(200) % 7
    assert explain(signal.filtfilt, TAPS, 1, x).on_device
    expected = scipy.signal.filtfilt(TAPS, 1, x)
    np.testing.assert_allclose(signal.filtfilt(TAPS, 1, x), expected, atol=1e-11 * limits.max)


@pytest.mark.parametrize("name", FILTERS)
def test_slabs_strips_and_threads_change_nothing(eager, monkeypatch, name):
    for kernels in CpuKernels, GpuKernels:
        monkeypatch.setattr(kernels, "slab_bytes", 500)
    monkeypatch.setattr(cpu, "_PRODUCTS_PER_LAUNCH", 2**10)
    for limit in "_RING_BYTES", "_ROW_BYTES", "_WORK_PER_CORE":
        monkeypatch.setattr(cpu, limit, 1)
    assert compare(name, range(40, 70)) > 0.5


@pytest.mark.parametrize("name", FILTERS)
def test_checking_passes_right_results(eager, monkeypatch, name):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    assert compare(name, range(70, 76)) > 0


def test_checking_finds_a_wrong_result(eager, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    numbers = stage._BORDER_NUMBERS
    monkeypatch.setitem(numbers, Border.SYMMETRIC, numbers[Border.REFLECT])
    with pytest.raises(convsel.KernelFault, match="outputs are wrong"):
        ndimage.gaussian_filter(RNG.random((20, 30)), 1)


@pytest.mark.parametrize("name", FILTERS)
def test_usual_calls_run_on_the_device(device, name):
    x = RNG.random((600, 800), np.float32)
    arguments = {
        "upfirdn": (TAPS, x, 3, 2),
        "resample_poly": (x, 3, 2),
        "decimate": (x, 4, None, "fir"),
        "savgol_filter": (x, 11, 3),
        "sepfir2d": (x.astype("d"), TAPS, TAPS),
        "lfilter": (TAPS, 1, x),
        "filtfilt": (TAPS, 1, x),
    }.get(name.partition(".")[2], (x, 5) if "gauss" in name or "uniform" in name else (x,))
    way = explain(ours(name), *arguments)
    assert (way.device, way.method) == (device.name, "separable")


@pytest.mark.parametrize("dtype", "BbHhiq")
@pytest.mark.parametrize("mode", MODES[:5])
def test_integers_equal_scipys_on_flat_and_noisy_data(device, dtype, mode):
    x = RNG.integers(0, 120, (30, 40, 50)).astype(dtype)
    x[:, :20] = 100  # whose sums are within a rounding of a whole number
    for name, *more in ("gaussian_filter", 1.3), ("uniform_filter", 7), ("sobel",), ("laplace",):
        assert explain(getattr(ndimage, name), x, *more, mode=mode, cval=3).on_device
        found, expected = (
            getattr(m, name)(x, *more, mode=mode, cval=3) for m in (ndimage, scipy.ndimage)
        )
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("function", NON_NEGATIVE)
@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_a_value_reaches_only_the_windows_that_hold_it(eager, function, outlier):
    x = RNG.random((90, 200))
    x[:, 100:] = 0
    before = function(x)
    x[45, 50] = outlier
    after, outside = function(x), np.ones(x.shape, bool)
    outside[35:56, 40:71] = False
    np.testing.assert_array_equal(after[outside], before[outside])
    assert not after[45, 50] < 1e20 and before.min() == 0 and not before[:, 121:].any()


def test_float32_is_summed_in_doubles_unless_math_is_fast(eager):
    x = (1e6 + RNG.random((40, 50, 60))).astype("f")
    for name, *more in ("sobel",), ("laplace",), ("gaussian_filter1d", 2, 0, 1):
        exact = getattr(scipy.ndimage, name)(x.astype("d"), *more)
        np.testing.assert_allclose(getattr(ndimage, name)(x, *more), exact, 2e-7, 1e-8)
    assert explain(ndimage.sobel, x, enable_fast_math=True).arithmetic == np.float32


def test_the_output_may_be_the_input_or_a_view(eager):
    x = RNG.random((70, 90))
    expected = scipy.ndimage.gaussian_filter(x, 2)
    view = np.zeros((90, 140), ">f8")[:, ::2].T
    for output in view, x:
        assert ndimage.gaussian_filter(x, 2, output=output) is output
        np.testing.assert_allclose(output, expected, 1e-14)


@pytest.mark.parametrize("shape", [(9, 8), (400, 500)])
def test_a_sum_of_terms_may_overwrite_its_input_at_any_size(device, shape):
    for name, *more in ("laplace",), ("gaussian_laplace", 1), ("gaussian_gradient_magnitude", 1):
        x = RNG.random(shape)
        expected = getattr(scipy.ndimage, name)(x, *more)
        assert getattr(ndimage, name)(x, *more, x) is x
        np.testing.assert_allclose(x, expected, atol=1e-14)


def test_scipy_is_given_an_iterator_whole(eager):
    x = RNG.random((20, 30)) > 0.5
    found, expected = (m.uniform_filter(x, iter([2, 3])) for m in (ndimage, scipy.ndimage))
    np.testing.assert_array_equal(found, expected)


def test_a_border_of_nan_marks_the_edges(eager):
    x, keywords = RNG.random((30, 40), np.float32), {"mode": "constant", "cval": np.nan}
    assert explain(ndimage.gaussian_filter, x, 1, **keywords).on_device
    found, expected = (m.gaussian_filter(x, 1, **keywords) for m in (ndimage, scipy.ndimage))
    np.testing.assert_allclose(found, expected, 2e-7)


@pytest.mark.slow
def test_tensors_on_the_host_give_tensors(device):
    import torch

    x, out = torch.rand(300, 400), torch.empty(300, 400)
    found = signal.filtfilt(torch.ones(5), 5, x), signal.convolve(x, torch.ones(3, 3), "same")
    assert [(type(each), each.shape) for each in found] == [(torch.Tensor, x.shape)] * 2
    assert ndimage.sobel(x, output=out) is out
    np.testing.assert_allclose(out, scipy.ndimage.sobel(x.numpy()), atol=1e-6)


@pytest.mark.lowest_versions
@pytest.mark.parametrize("sigma", [0.4, 1, np.float32(2.3), np.int64(3), 17.77])
@pytest.mark.parametrize("order", range(5))
def test_the_gaussians_weights_are_scipys(eager, sigma, order):
    impulse = np.eye(201)[100]
    expected = scipy.ndimage.gaussian_filter1d(impulse, sigma, order=order)
    found = ndimage.gaussian_filter1d(impulse, sigma, order=order)
    np.testing.assert_allclose(found, expected, 0, 1e-14 * np.abs(expected).max())
    found = ndimage.gaussian_filter1d(impulse.astype("B"), sigma, order=order, output="d")
    np.testing.assert_array_equal(found, expected)


def test_a_repeated_call_follows_new_values_and_equal_arguments_of_another_type(device):
    for limit in 100, 2**31 - 1, 100:
        x = RNG.integers(0, limit, (300, 300), np.int32)
        for array in x, x.T, x.astype("B"), x.astype("B")[::-1]:
            expected = scipy.ndimage.sobel(array, 1)
            np.testing.assert_array_equal(ndimage.sobel(array, 1), expected, strict=True)
    with pytest.raises(TypeError):
        ndimage.sobel(array, 1.0)
