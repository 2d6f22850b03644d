"""Kinds of input on which convolution libraries have failed."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

from convsel.engine.arrays import pieces
from convsel.scipy import explain, ndimage, signal

pytestmark = pytest.mark.pocl


def on_device(function, *args, **keywords):
    assert (way := explain(function, *args, **keywords)).on_device, way
    return function(*args, **keywords)


def random(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


@pytest.mark.parametrize(
    ("boundary", "expected"), [("wrap", [44, 40]), ("symm", [46, 42]), ("fill", [10, 13])]
)
def test_a_kernel_may_be_larger_than_the_image(each_shape, boundary, expected):
    found = on_device(signal.convolve2d, [[1, 2]], [range(1, 8)], "same", boundary)
    assert found.tolist() == [expected]


def test_the_origin_moves_the_two_functions_opposite_ways(each_shape):
    x, w, keywords = np.arange(6), [1, 10, 100, 1000], {"mode": "constant", "origin": 1}
    for function in (ndimage.correlate, ndimage.correlate1d):
        assert on_device(function, x, w, **keywords).tolist() == [0, 1000, 2100, 3210, 4321, 5432]
    for function in (ndimage.convolve, ndimage.convolve1d):
        assert on_device(function, x, w, **keywords).tolist() == [123, 1234, 2345, 3450, 4500, 5000]
        for origin in (-3, 2):
            with pytest.raises(ValueError, match="origin"):
                function(x, w, origin=origin)


def test_even_sizes_are_centred_as_each_function_does(each_shape):
    ones = np.ones((4, 4), int)
    assert on_device(signal.correlate, ones, ones, "same")[0].tolist() == [4, 6, 8, 6]
    assert on_device(signal.correlate2d, ones, ones, "same")[0].tolist() == [9, 12, 9, 6]


def test_correlation_conjugates_the_second_array(each_shape):
    assert on_device(signal.correlate, [1j], [2j]).tolist() == [2]


def test_counts_by_fft_are_exact(device):
    mask, window = (random(400, 500) > 0).astype(np.uint8), np.ones((41, 41), np.int64)
    assert explain(signal.convolve, mask, window, method="fft").method == "fft"
    sums = np.pad(mask.astype(np.int64), ((41, 40),) * 2).cumsum(0).cumsum(1)
    expected = sums[41:, 41:] - sums[:-41, 41:] - sums[41:, :-41] + sums[:-41, :-41]
    for method in "fft", "auto":
        assert_array_equal(signal.convolve(mask, window, method=method), expected, strict=True)


def test_integers_too_large_for_fft_stay_exact(eager):
    x, w = ((random(n) * 2**20).astype(np.int64) for n in (30_000, 500))
    assert explain(signal.convolve, x, w, method="fft").method == "direct"
    assert_array_equal(signal.convolve(x, w, method="fft"), np.convolve(x, w), strict=True)
    assert "2^53" in explain(signal.convolve, x << 10, w).reason
    assert_array_equal(signal.convolve(x << 10, w), np.convolve(x << 10, w), strict=True)


@pytest.mark.parametrize("name", ["convolve", "convolve1d"])
def test_a_blur_of_bytes_is_truncated_where_scipys_is(each_shape, name):
    flat_areas = np.arange(256, dtype=np.uint8).repeat(60).reshape(16, -1).repeat(12, axis=0)
    for taps in (5, 6, 7):
        w = np.full((taps,) * (1 if "1d" in name else 2), 1.0)
        expected = getattr(scipy.ndimage, name)(flat_areas, w / w.size)
        assert_array_equal(getattr(ndimage, name)(flat_areas, w / w.size), expected, strict=True)


def test_a_local_variance_does_not_cancel(device):
    image, box = 30000 + random(300, 300), np.full((15, 15), 1 / 225)

    def variance(convolve):
        return convolve(image**2, box) - convolve(image, box) ** 2

    found = variance(lambda x, w: on_device(ndimage.convolve, x, w))
    assert found.min() > 0.5
    assert_allclose(found, variance(scipy.ndimage.convolve), atol=1e-4)


def dot_products(x, w):
    full = np.zeros(np.add(x.shape, w.shape) - 1, np.result_type(x, w))
    with np.errstate(invalid="ignore"):
        for place, weight in np.ndenumerate(w):
            full[*map(slice, place, np.add(place, x.shape))] += weight * x
    return full


@pytest.mark.parametrize("size", [(9, 12), (200, 300)], ids=["by SciPy", "by the device"])
@pytest.mark.parametrize("spoilt", ["input", "kernel", "both"])
def test_values_that_are_not_finite_stay_local_under_fft(device, size, spoilt):
    x, w = random(*size), random(5, 6)
    w[2, 2] = 0
    if spoilt != "kernel":
        x[0, 0], x[7, 3], x[8, 5], x[-1, -1] = np.nan, np.inf, -np.inf, np.inf
    if spoilt != "input":
        w[0, 1], w[4, 4] = np.inf, np.nan
    expected = dot_products(x, w)
    for function in (signal.fftconvolve, signal.oaconvolve, signal.convolve):
        assert_allclose(function(x, w), expected, atol=1e-12)
    assert_allclose(signal.convolve(x, w, method="fft"), expected, atol=1e-12)
    found = signal.convolve(x.astype(complex), w, method="fft")
    assert_array_equal(np.isfinite(found), np.isfinite(expected))


@pytest.mark.parametrize("side", [3, 25])
def test_a_zero_weight_hides_a_nan_as_in_ndimage(each_shape, side):
    x, w = random(120, 130), random(side, side)
    x[0, 3], x[60, 70], w[0, 0], w[1, 2] = np.nan, np.inf, 0, 1e-20
    assert_allclose(on_device(ndimage.correlate, x, w), scipy.ndimage.correlate(x, w), atol=1e-12)


def test_a_transform_does_not_overflow(each_shape):
    x, w = np.full(3000, 1e37, "f"), np.full(200, 1e-3, "f")
    assert_allclose(signal.convolve(x, w, method="fft"), np.convolve(x, w), rtol=2e-5)


def test_a_long_direct_sum_keeps_its_digits(eager):
    x = np.full((900, 900), 0.1, "f")
    assert_allclose(on_device(signal.convolve, x, x, "valid", "direct"), [[8100]], rtol=2e-5)


@pytest.mark.parametrize("layout", ["itself", "strided", "swapped bytes", "a view of the input"])
def test_any_array_may_be_the_output(device, layout):
    x, w = random(200, 300), random(5, 5)
    expected = scipy.ndimage.convolve(x, w)
    out = {
        "itself": x,
        "strided": np.empty((200, 600))[:, ::2],
        "swapped bytes": np.empty(x.shape, ">f8"),
        "a view of the input": x[::-1],
    }[layout]
    assert on_device(ndimage.convolve, x, w, out) is out
    assert_allclose(out, expected, atol=1e-12)


def test_kernels_of_every_size_and_shape_of_tile(each_shape):
    x = random(37, 75).astype("f")
    for rows, columns in itertools.product(range(1, 13), (1, 4)):
        w = random(rows, columns).astype("f")
        found = on_device(signal.convolve, x, w, "same", "direct")
        assert_allclose(found, scipy.signal.convolve2d(x, w, "same"), atol=1e-5)


@pytest.mark.parametrize("second", [(21, 21), (600, 700)], ids=["a filter", "itself"])
def test_large_arrays_run_in_pieces_of_bounded_memory(eager, monkeypatch, second):
    monkeypatch.setattr(pieces, "MOST_ELEMENTS", 2**17 if second[0] < 100 else 2**19)
    x = random(600, 700)
    w = x[: second[0], : second[1]]
    assert explain(signal.correlate, x, w, method="fft").pieces > 3
    expected = scipy.signal.correlate(x, w)
    signal.correlate(x, w, method="fft")
    tracemalloc.start()
    found, peak = signal.correlate(x, w, method="fft"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(found, expected, atol=1e-13 * expected.max())
    assert peak < found.nbytes + 3 * 8 * pieces.MOST_ELEMENTS


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_one_plan_takes_ever_larger_arrays_that_must_be_copied(eager, method):
    """A GPU copies every array, and a CPU those that start between two vectors."""
    for length in (100, 5000, 400_000):
        x, w = random(length + 1)[1:], random(9)
        assert_allclose(
            on_device(signal.convolve, x, w, "full", method), np.convolve(x, w), 0, 1e-12
        )
