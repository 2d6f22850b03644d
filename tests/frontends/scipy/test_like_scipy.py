"""Seeded random calls, good and bad, give SciPy's values, shapes, types and errors."""

import random
import warnings

import numpy as np
import pytest
import scipy

from convsel import engine
from convsel.engine.arrays import pieces
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.eager import make_eager

TYPES = [*"ffffdddFDBBbHhIiQq", "?", "e", "g", ">f8", ">i2"]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"]
CALLS = 150


class Draw(random.Random):
    def usually(self, good, *bad):
        return self.choice(bad if self.random() < 0.03 else good)

    def shape(self, rank, sizes):
        return [self.usually(sizes, 0, *sizes) for _ in range(rank)]

    def array(self, shape, dtype=None):
        dtype, rng = (
            np.dtype(dtype or self.choice(TYPES)),
            np.random.default_rng(self.getrandbits(32)),
        )
        values = rng.uniform(-9, 9, shape) * (rng.random(shape) < 0.9)
        if dtype.kind == "c":
            values = values + 9j * rng.random(shape)
        array = np.asarray(np.abs(values) if dtype.kind == "u" else values).astype(dtype)
        return self.choice([array, array, array.T.copy().T, np.flip(array)])

    def operands(self, ranks):
        rank = self.choice(ranks)
        sizes = [(1, 2, 5, 40, 131, 700), (1, 3, 6, 19, 70), (1, 2, 3, 7, 18), (1, 2, 3, 5)][
            rank - 1
        ]
        x = self.array(self.shape(rank, sizes))
        rank = self.usually([rank], rank + 1)
        return x, self.array(
            self.shape(rank, (1, 1, 2, 3, 4, *sizes[:-1])), self.choice([x.dtype, None])
        )

    def mode(self):
        return self.usually(["full", "same", "valid"], "wide", None)

    def of_convolve(self):
        method = self.usually(["auto", "direct", "fft", "fft"], "magic")
        return *self.operands([1, 2, 3, 4]), {"mode": self.mode(), "method": method}

    def of_fftconvolve(self):
        x, w = self.operands([1, 2, 3, 4])
        axes = self.sample(range(-x.ndim, 0), self.randint(1, x.ndim))
        if self.random() < 0.9 and x.ndim == w.ndim:
            own = [
                w.shape[a] if a in axes else self.choice([1, x.shape[a]]) for a in range(-x.ndim, 0)
            ]
            w = self.array(own, w.dtype)
        if self.random() < 0.3:
            x, w = w, x
        return (
            x,
            w,
            {"mode": self.mode(), "axes": self.usually([axes, axes, None], [], [0, 0], 9, 0.5)},
        )

    def of_convolve2d(self):
        boundary = self.usually(["fill", "wrap", "symm"], "circular", "edge")
        fill = self.usually([0, 0, 3, 2.0], 1j, -1, 0.5, [1, 2])
        return *self.operands([2] * 30 + [1]), {
            "mode": self.mode(),
            "boundary": boundary,
            "fillvalue": fill,
        }

    def of_ndimage(self, x):
        output = self.usually([None, None, None, "d", np.float32, np.int16, np.uint8], "?", "F")
        return {
            "mode": self.usually(MODES, "edge"),
            "cval": self.usually([0, 2, -1.5], 1j),
            "output": output,
        }

    def origin(self, taps):
        return self.usually(range(-(taps // 2), (taps + 1) // 2) or [0], taps, -taps)

    def of_window(self):
        x, _ = self.operands([1, 2, 3, 4])
        axes = sorted(self.sample(range(x.ndim), self.randint(1, x.ndim)))
        # SciPy's own reflection goes wrong several lengths beyond an edge.
        w = self.array([self.randint(1, min(7, 2 * x.shape[a] + 1)) for a in axes])
        origin = self.choice([0, [self.origin(taps) for taps in w.shape]])
        return (
            x,
            w,
            self.of_ndimage(x) | {"origin": origin, "axes": self.usually([axes], None, [7])},
        )

    def of_line(self):
        x, _ = self.operands([1, 2, 3, 4])
        w = self.array([self.usually([1, 2, 3, 4, 5, 9, 33], 0)])
        if w.dtype.kind == "f":
            w = self.choice([w, w + w[::-1], w - w[::-1]])
        axis = self.usually(range(-x.ndim, x.ndim), 5)
        return x, w, self.of_ndimage(x) | {"origin": self.origin(len(w)), "axis": axis}


FUNCTIONS = {
    "signal.convolve": Draw.of_convolve,
    "signal.correlate": Draw.of_convolve,
    "signal.fftconvolve": Draw.of_fftconvolve,
    "signal.oaconvolve": Draw.of_fftconvolve,
    "signal.convolve2d": Draw.of_convolve2d,
    "signal.correlate2d": Draw.of_convolve2d,
    "ndimage.convolve": Draw.of_window,
    "ndimage.correlate": Draw.of_window,
    "ndimage.convolve1d": Draw.of_line,
    "ndimage.correlate1d": Draw.of_line,
}


def outcome(function, *args, **keywords):
    with warnings.catch_warnings(action="ignore"):
        try:
            return function(*args, **keywords)
        except Exception as error:
            return error


def compare(name, seed, count):
    """Returns the share of the calls that ran on the device."""
    module, _, own = name.partition(".")
    ours = getattr({"signal": signal, "ndimage": ndimage}[module], own)
    theirs, on_device = getattr(getattr(scipy, module), own), 0
    for number in range(count):
        x, w, keywords = FUNCTIONS[name](Draw(f"{name} {seed} {number}"))
        call = f"{number}: {x.dtype}{x.shape}, {w.dtype}{w.shape}, {keywords}"
        expected, found = (outcome(each, x, w, **keywords) for each in (theirs, ours))
        assert type(found) is type(expected), (call, found, expected)
        if isinstance(expected, Exception):
            continue
        on_device += (way := explain(ours, x, w, **keywords)).on_device
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), call
        if expected.dtype.kind in "biu" or not way.on_device:
            if keywords.get("method") == "fft" and way.on_device:  # whose cast need not wrap
                expected = outcome(theirs, x, w, keywords["mode"], "direct")
            np.testing.assert_array_equal(found, expected, f"{call}, {way}")
            continue
        # SciPy transforms each array in its own precision.
        single = any(each.dtype.char in "efF" for each in (x, w, found))
        scale = 9 * np.abs(w.astype(complex)).sum() + np.abs(expected).max()
        allowed = (2e-6 if single else 1e-14) * scale
        np.testing.assert_allclose(found, expected, 0, allowed, err_msg=f"{call}, {way}")
    return on_device / count


@pytest.mark.parametrize("name", FUNCTIONS)
def test_random_calls_agree_with_scipys(each_shape, name):
    assert compare(name, 0, CALLS) > 0.4


@pytest.mark.parametrize("name", list(FUNCTIONS)[::2])
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_each_method_agrees_with_scipy_in_pieces(each_shape, monkeypatch, name, method):
    make_eager(monkeypatch, method)
    assert compare(name, 1, CALLS // 3) > 0.3
    monkeypatch.setattr(pieces, "MOST_ELEMENTS", 600)
    engine.clear_cache()
    assert compare(name, 2, CALLS // 5) > 0.3
