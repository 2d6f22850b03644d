"""Random calls on a GPU's arrays, for the simulated library and for the real ones."""

from operator import attrgetter

import numpy as np
import scipy

import convsel
from tests.frontends.scipy.filter_calls import assert_same, by_scipy, describe, draw_call, ours
from tests.frontends.scipy.test_like_scipy import outcome


def compare_on_gpu(name, seeds, types, to_gpu, to_host):
    """Returns the share of SciPy's results that the GPU gave too. It refuses the others."""
    valid = ran = 0
    for seed in seeds:
        given, data = draw_call(name, seed, types)
        moved = {
            key: to_gpu(value)
            for key, value in given.items()
            if isinstance(value, np.ndarray) and value.dtype.char in types and value.dtype.isnative
            if key == data or seed % 3
        }
        if data not in moved:
            continue
        expected, found = by_scipy(name, given), outcome(ours(name), **given | moved)
        valid += not isinstance(expected, Exception)
        if isinstance(found, convsel.UnsupportedError):
            continue
        if not isinstance(found, Exception):
            results = found if isinstance(found, tuple) else [found]
            assert all(type(each) is type(moved[data]) for each in results)
            found = tuple(map(to_host, found)) if isinstance(found, tuple) else to_host(found)
            ran += 1
        assert_same(found, expected, given, describe(name, seed, given))
    return ran / valid


def compare_repeated_calls(to_gpu, to_host):
    """Each takes another way the first, second and third time, and has new values every time."""
    rng = np.random.default_rng(0)
    for _ in range(4):
        x, w = rng.random((20, 30, 40), np.float32), rng.random((3, 4, 5), np.float32)
        for name, arrays, *more in [
            ("ndimage.gaussian_laplace", [x], 1.5),
            ("ndimage.convolve", [x, w]),
            ("ndimage.correlate1d", [x, w[0, 0]], 1),
            ("signal.fftconvolve", [w, x]),
            ("signal.correlate", [w, x]),
            ("signal.upfirdn", [w.ravel(), x], 7, 2),
            ("signal.upfirdn", [(9 * w[0, 0]).astype("h"), x], 1, 2),
            ("signal.lfilter", [w[0, 0], 1 + w[0, 1, :1], x]),
            ("signal.sepfir2d", [x[0], w[0, 0], w[0, 1, :3]]),
        ]:
            found = ours(name)(*map(to_gpu, arrays), *more)
            expected = attrgetter(name)(scipy)(*arrays, *more)
            np.testing.assert_allclose(to_host(found), expected, atol=1e-4, strict=True)
