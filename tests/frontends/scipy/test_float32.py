import numpy as np
import pytest
import scipy.signal

import convsel
from convsel import signal

SHAPES = [
    ((20,), (5,)),
    ((4,), (11,)),
    ((1,), (1,)),
    ((9, 8), (4, 3)),
    ((2, 3), (8, 9)),
    ((7, 2), (3, 6)),
]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_results_are_scipys(shapes, mode, name):
    a, b = (np.random.default_rng(0).standard_normal(shape) for shape in shapes)
    if (shapes, mode) == (SHAPES[-1], "valid"):
        with pytest.raises(ValueError, match="at least as large"):
            getattr(signal, name)(a, b, mode)
        return
    for method in ("direct", "fft"):
        y = getattr(signal, name)(a, b, mode, method, device="numpy")
        expected = getattr(scipy.signal, name)(a, b, mode).astype("f")
        np.testing.assert_allclose(y, expected, atol=1e-5, strict=True)


def test_new_kernels_lists_and_nan_on_a_device(device):
    x = np.random.default_rng(0).standard_normal(1000)
    x[100] = np.nan
    for taps in ([1] * 200, list(range(200))):
        y = signal.convolve(x, taps, "same", device=device)
        expected = np.convolve(x, taps, "same")
        np.testing.assert_allclose(y, expected, atol=2e-5 * np.nanmax(np.abs(expected)))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_kernel_that_is_not_finite_spoils_only_what_it_meets(mode):
    image, kernel = np.ones((6, 7)), np.ones((3, 4))
    kernel[0, 1], kernel[2, 3] = np.nan, np.inf
    truth = np.zeros((8, 10))
    for (y, x), tap in np.ndenumerate(kernel):
        truth[y : y + 6, x : x + 7] += tap
    part = {"full": np.s_[:, :], "same": np.s_[1:7, 1:8], "valid": np.s_[2:6, 3:7]}[mode]
    np.testing.assert_array_equal(signal.convolve(image, kernel, mode, device="numpy"), truth[part])


def test_the_choice_follows_the_size(device):
    image = np.ones((700, 700), "f")
    assert signal.choose_conv_method(image, image[:2, :2], device=device) == "direct"
    assert signal.choose_conv_method(image, image[:61, :61], "same", device=device) == "fft"
    method, times = signal.choose_conv_method([1, 2], [3], measure=True, device="numpy")
    assert times[method] == min(times.values()) and times.keys() == {"fft", "direct"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1j], [1]), "real"),
        (([], [1]), "empty"),
        (([[1]], [1]), "dimensionality"),
        ((np.ones((1, 1, 1)), [1]), "1-D or 2-D"),
        (([1], [1], "wide"), "mode"),
        (([1], [1], "full", "magic"), "method"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(convsel.ArgumentError, match=cause):
        signal.convolve(*arguments)
