"""Random calls on a GPU's arrays, for the simulated library and for the real ones."""

import numpy as np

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
