"""What SciPy's functions get from the engine: CONVSEL_CHECK, and Ctrl-C."""

import time

import numpy as np
import pytest

import convsel
from convsel.scipy import ndimage, signal
from tests.frontends.scipy.eager import make_eager
from tests.frontends.scipy.test_like_scipy import FUNCTIONS, compare
from tests.interrupts import interrupted_after


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_right_results_pass_the_check(each_shape, monkeypatch, method):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    make_eager(monkeypatch, method)
    for name in list(FUNCTIONS)[::2]:
        assert compare(name, 3, 12) > 0.2
    x, w = np.ones((40, 50), "f"), np.eye(9, dtype="f")
    x[3, 4], x[20, 20], x[30, 40] = np.nan, np.inf, 3e38
    for function in (signal.fftconvolve, signal.convolve2d, ndimage.convolve):
        assert np.isnan(function(x, w)).any()


BUGS = {
    "a border": ("loads.h", "return clamp(i, 0, size - 1);", "return clamp(i, 1, size - 1);", 3),
    "the guard": ("direct.cl", "return ALL(least >= threshold);", "return true;", 21),
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_the_check_catches_a_planted_bug(eager, plant, monkeypatch, bug):
    file, old, new, side = BUGS[bug]
    plant(f"arrays/{file}", old, new)
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    rng = np.random.default_rng(0)
    x, w = rng.random((300, 300)), rng.random((side, side))  # a box would be separable
    x[150, 150] = 1e12
    with pytest.raises(convsel.KernelFault, match="outputs are wrong"):
        ndimage.convolve(x, w, mode="nearest")


@pytest.mark.parametrize("how", ["direct sums", "a guarded FFT that fails"])
def test_a_long_call_ends_soon_after_an_interrupt(device, how):
    rng, side = np.random.default_rng(0), 701 if device.facts.kind == "cpu" else 1601
    x, w = rng.random((3000, 3000)), rng.random((side, side))
    x[::500, ::500] = np.nan

    def call(x, w):
        if how == "direct sums":
            return signal.convolve(x, w, "same", "direct")
        return signal.convolve2d(x, w, "same")

    call(x[:300, :300], w[:41, :41])  # builds the programs
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt), interrupted_after(0.7):
        call(x, w)
    device.sync()
    assert time.perf_counter() - start < 0.7 + 2
