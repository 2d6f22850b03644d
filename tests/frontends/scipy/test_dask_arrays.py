"""Dask arrays stay lazy, and get the values that the whole array would."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy

import convsel
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.filter_calls import (
    EVERY_FUNCTION,
    assert_same,
    by_scipy,
    describe,
    draw_call,
    ours,
)
from tests.frontends.scipy.test_like_scipy import MODES, outcome

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", EVERY_FUNCTION)
def test_random_calls_on_random_chunks_agree_with_scipys(name):
    agreed = 0
    for seed in range(12):
        given, data = draw_call(name, seed, "fdhF")
        x, rng = given[data], np.random.default_rng(seed)
        if not x.size:
            continue
        lazy = da.from_array(x, [int(rng.integers(n // 3 + 1, n + 1)) for n in x.shape])
        found = outcome(ours(name), **given | {data: lazy})
        if isinstance(found, convsel.UnsupportedError):
            continue
        if not isinstance(found, Exception):
            shapes = [each.shape for each in (found if isinstance(found, tuple) else [found])]
            (found,) = dask.compute(found, scheduler="sync")
            assert shapes == [each.shape for each in (found if len(shapes) > 1 else [found])]
            agreed += 1
        assert_same(found, by_scipy(name, given), given, describe(name, seed, given))
    assert agreed >= 3


@pytest.mark.parametrize("mode", [*MODES[:5], ("wrap", "constant")])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_every_border_gives_the_bits_of_the_whole_array(device, dtype, mode):
    x = (255 * RNG.random((300, 310))).astype(dtype)
    lazy = da.from_array(x, ((3, 150, 140, 7), (100, 5, 205)))  # some are thinner than the halo
    found = ndimage.gaussian_filter(lazy, 3, mode=mode, cval=7)
    assert isinstance(found, da.Array) and found.npartitions == 4
    np.testing.assert_array_equal(
        found, ndimage.gaussian_filter(x, 3, mode=mode, cval=7), strict=True
    )


def test_nothing_is_computed_until_it_is_asked_for(device):
    def fail(block):
        raise AssertionError("a block was computed")

    huge = da.zeros((10**5, 10**5), chunks=10**4).map_blocks(fail, meta=np.empty((0, 0)))
    assert signal.resample_poly(ndimage.sobel(huge), 2, 3).shape == (66667, 10**5)
    assert explain(ndimage.sobel, huge).pieces == 100
    with pytest.raises(RuntimeError, match="boundary mode not supported"):
        ndimage.sobel(huge, mode="edge")
    with pytest.raises(convsel.ArgumentError, match="must be a dtype"):
        ndimage.sobel(huge, output=huge)


def test_calls_that_differ_only_in_an_argument_stay_apart_in_one_graph():
    x = RNG.random((40, 50))
    lazy = da.from_array(x, 20)
    found = ndimage.sobel(lazy, mode="constant") - ndimage.sobel(lazy, mode="nearest")
    expected = scipy.ndimage.sobel(x, mode="constant") - scipy.ndimage.sobel(x, mode="nearest")
    np.testing.assert_allclose(found, expected, atol=1e-14)


def test_arguments_are_taken_as_they_are_at_the_call():
    x, kernel, sigma = RNG.random((40, 50)), RNG.random((3, 3)), [1, 2]
    found = ndimage.gaussian_filter(ndimage.convolve(da.from_array(x, 20), kernel), sigma)
    expected = scipy.ndimage.gaussian_filter(scipy.ndimage.convolve(x, kernel), sigma)
    kernel[:], sigma[0] = 0, 9
    np.testing.assert_allclose(found, expected, atol=1e-14)


def test_a_filter_of_one_tap_takes_its_empty_state():
    x = RNG.random((4, 50))
    y, state = signal.lfilter([2.0], 1, da.from_array(x, 20), zi=np.zeros((4, 0)))
    assert np.array_equal(y.compute(), 2 * x) and state.shape == (4, 0)


def test_a_recursive_filter_gets_whole_lines():
    x = RNG.random((20, 300))
    found = signal.decimate(da.from_array(x, (5, 50)), 3)
    assert found.numblocks[1] == 1
    np.testing.assert_allclose(found, scipy.signal.decimate(x, 3), atol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_an_array_several_times_a_workers_memory(device):
    from distributed import Client, LocalCluster

    limit, period, shape = 2**30, 64, (2**15, 2**15)
    tile = RNG.random((period, period), np.float32)
    filtered_tile = scipy.ndimage.gaussian_filter(tile, 1, mode="wrap")

    def tiled(block):
        return np.tile(tile, [n // period for n in block.shape])

    def error(block):
        tiles = block.reshape(-1, period, block.shape[1] // period, period)
        return np.abs(tiles - filtered_tile[:, None]).max().reshape(1, 1)

    x = da.zeros(shape, dtype="f", chunks=(128, -1)).map_blocks(tiled, dtype="f")
    errors = ndimage.gaussian_filter(x, 1, mode="wrap").map_blocks(error, chunks=(1, 1), dtype="f")
    assert x.nbytes == 4 * limit
    settings = {"memory_limit": limit, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        workers = set(client.scheduler_info()["workers"])
        assert errors.max().compute() < 2e-7
        assert set(client.scheduler_info()["workers"]) == workers, "the worker was restarted"
