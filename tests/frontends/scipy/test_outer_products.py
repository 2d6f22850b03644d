"""A kernel that is an outer product runs as a pass along each axis."""

from functools import reduce

import numpy as np
import pytest
import scipy

from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.test_like_scipy import MODES

RNG = np.random.default_rng(0)
IMAGE, VOLUME = RNG.standard_normal((300, 400)), RNG.standard_normal((50, 60, 70))


def outer(*sides):
    return reduce(np.multiply.outer, [RNG.standard_normal(side) for side in sides])


def gaussian(side, dtype):
    y, x = np.indices((side, side)) - side // 2
    return np.exp(-(x * x + y * y) / side).astype(dtype)


@pytest.mark.parametrize("mode", MODES[:5])
@pytest.mark.parametrize(("x", "w"), [(IMAGE, outer(9, 12)), (VOLUME, outer(5, 4, 7))])
def test_ndimage_takes_it_in_every_border(device, x, w, mode):
    keywords = {"mode": mode, "cval": 2.5, "origin": 1}
    way = explain(ndimage.convolve, x, w, **keywords)
    assert way.method == "separable" and "outer product" in str(way)
    found, expected = (m.convolve(x, w, **keywords) for m in (ndimage, scipy.ndimage))
    np.testing.assert_allclose(found, expected, 0, 1e-12)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate", "fftconvolve", "convolve2d"])
def test_signal_takes_it_in_every_mode(device, name, mode):
    w, keywords = outer(11, 8), {"boundary": "symm"} if name == "convolve2d" else {}
    assert explain(getattr(signal, name), IMAGE, w, mode, **keywords).method == "separable"
    found, expected = (getattr(m, name)(IMAGE, w, mode, **keywords) for m in (signal, scipy.signal))
    np.testing.assert_allclose(found, expected, 0, 1e-12, strict=True)


@pytest.mark.parametrize(
    ("data", "w", "is_separable"),
    [
        ("d", gaussian(15, "d"), True),
        ("f", gaussian(15, "f"), True),
        ("d", gaussian(15, "f"), False),  # the result would show the kernel's rounding
        ("f", outer(15, 15).astype("f"), False),  # and so would one that cancels
        ("d", gaussian(15, "d") + 1e-12 * np.eye(15), False),
    ],
)
def test_only_rounding_that_the_result_would_not_show_is_allowed(device, data, w, is_separable):
    assert (explain(ndimage.correlate, IMAGE.astype(data), w).method == "separable") == is_separable


def test_integers_stay_exact_and_zeros_still_hide_nan(device):
    w = np.outer(3 * np.arange(-7, 8), np.arange(2, 32, 2))
    whole, holed = (100 * IMAGE).astype(np.int32), IMAGE.copy()
    holed[100, 100] = np.nan
    for x in whole, holed.round():
        assert explain(ndimage.correlate, x, w).method == "separable"
        np.testing.assert_allclose(ndimage.correlate(x, w), scipy.ndimage.correlate(x, w), 0, 1e-9)


def test_a_method_that_is_asked_for_is_kept(device):
    assert explain(signal.convolve, IMAGE, outer(9, 9), method="fft").method == "fft"
    assert signal.choose_conv_method(IMAGE, outer(9, 9)) == "direct"
