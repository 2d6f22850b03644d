"""The programs in a simulator that reports stray accesses and data races."""

import pytest

from tests.methods.test_oclgrind import simulate

SCRIPT = """
import sys
from dataclasses import replace
import numpy as np, scipy.ndimage, convsel
from convsel.engine.arrays import choice
from convsel.problem.correlation import Accuracy, Correlation, Geometry
from convsel.problem.enums import Border

device = convsel.ConvolutionLayer("oclgrind").device
device.facts = replace(device.facts, kind=sys.argv[1], compute_units=2, vector_width=4)
rng = np.random.default_rng(0)
for size, kernel, dtype, mode, border in [
    ((11, 21), (3, 4), "f", "constant", Border.ZEROS),
    ((230,), (9,), "f", "wrap", Border.CIRCULAR),
    ((90, 2), (65, 1), "f", "constant", Border.ZEROS),
    ((9, 17), (3, 1), "f", "nearest", Border.REPLICATE),
    ((3, 5, 6, 3), (2, 2, 3, 1), "B", "reflect", Border.SYMMETRIC),
]:
    x, w = rng.integers(0, 9, size).astype(dtype), rng.integers(1, 3, kernel).astype(dtype)
    geometry = Geometry(size, kernel, tuple(n // 2 for n in kernel), size)
    accuracy = Accuracy.SIGNAL if kernel == (3, 1) else Accuracy.WINDOW
    x.flat[: x.size // 3] = 0  # so that some of FFT's outputs are repaired
    c = Correlation(x, w, geometry, x.dtype, border, accuracy=accuracy)
    found = choice.choose_route(c, device, np.inf, sys.argv[2]).run(c)
    np.testing.assert_allclose(found, scipy.ndimage.correlate(x, w, mode=mode), atol=1e-3)
print("checked")
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpu", "cpu"])
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_no_stray_access_and_no_race(kind, method):
    # Optimised, the CPU's transforms of several stages come out wrong in Oclgrind alone.
    # Inlining the CPU's functions that return structs leaves an intrinsic that it lacks.
    options = "-cl-opt-disable -Dalways_inline=" * (kind == "cpu")
    simulate(SCRIPT, kind, method, OCLGRIND_BUILD_OPTIONS=options)


PASSES = """
import sys
from dataclasses import replace
import numpy as np, convsel
from convsel.frontends.scipy.reading.calls import prefers_device
from convsel.scipy import explain, ndimage, signal

device = convsel.ConvolutionLayer("oclgrind").device
device.facts = replace(device.facts, kind=sys.argv[1], compute_units=2, vector_width=4)
prefers_device.set(True)
x = np.random.default_rng(0).random((5, 3, 19), np.float32)
for function, *arguments in [
    (ndimage.gaussian_laplace, x, 0.8, None, "wrap"),
    (ndimage.uniform_filter, x, (1, 5, 14), None, "constant", 2),
    (ndimage.gaussian_filter1d, x[0].ravel(), 18),
    (signal.upfirdn, x[0, 0, :9], x[0], 3, 2, 1, "line"),
    (signal.savgol_filter, x, 5, 2, 0, 1, 0),
]:
    assert explain(function, *arguments, device=device, enable_fast_math=True).on_device
    found = function(*arguments, device=device, enable_fast_math=True)
    np.testing.assert_allclose(found, function(*arguments, device="numpy"), atol=1e-4)
print("checked")
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_passes_have_no_stray_access_and_no_race(kind):
    simulate(PASSES, kind, OCLGRIND_BUILD_OPTIONS="-cl-opt-disable -Dalways_inline=")
