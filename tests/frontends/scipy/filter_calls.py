"""Seeded random calls of the separable and FIR filters, good and bad, and how to judge them."""

import inspect
from operator import attrgetter

import numpy as np
import scipy

import convsel
from tests.frontends.scipy import test_like_scipy as convolutions

EXTENSIONS = ["constant", "symmetric", "reflect", "edge", "wrap", "smooth", "line"]
EXTENSIONS += ["antisymmetric", "antireflect"]
SIZES = [(1, 2, 9, 131, 700, 5000), (1, 3, 19, 70, 300), (1, 2, 3, 7, 18, 45), (1, 2, 3, 5, 9)]
RESAMPLES_INTEGERS = scipy.signal.resample_poly([5, 5, 5], 1, 2).any()
"""SciPy 1.13 rounds its filter to integers too, and so gives zeros."""
HAS_AXES = "axes" in inspect.signature(scipy.ndimage.laplace).parameters


class Draw(convolutions.Draw):
    """Each method gives the arguments of one function by name."""

    types = convolutions.TYPES

    def data(self, ranks=(1, 2, 2, 3, 3, 4)):
        rank = self.choice(ranks)
        return self.array(self.shape(rank, SIZES[rank - 1]), self.choice(self.types))

    def taps(self, lengths=(1, 2, 3, 8, 21, 150)):
        return self.array([self.usually(lengths, 0)], self.usually("ffddi", "F", "D"))

    def axis(self, x):
        return self.usually(range(-x.ndim, x.ndim), 5, None)

    def axes(self, x):
        axes = self.sample(range(-x.ndim, 0), self.randint(1, x.ndim))
        return self.usually([None, axes], [0, 0], [7])

    def each(self, count, values, *bad):
        """One value for all the axes, or one for each."""
        own = [self.usually(values, *bad) for _ in range(self.usually([count], count + 1))]
        return self.choice([own, own[0]])

    def border(self, x, count=None):
        given = {"input": x} | self.of_ndimage(x)
        if count:
            given["mode"] = self.each(count, convolutions.MODES, "edge")
        return given

    def along_axes(self, has_axes=True):
        x = self.data()
        axes = self.axes(x) if has_axes else None
        count = len(axes) if axes else x.ndim
        return self.border(x, count) | ({"axes": axes} if axes else {}), count

    def gaussian_filter(self):
        given, count = self.along_axes()
        given["radius"] = self.choice([None, self.each(count, [0, 1, 6], -1, 1.5)])
        sigma = self.each(count, [0, 0.3, 1, np.float32(2.3), 7.5, 20], "wide")
        return given | {"sigma": sigma, "order": self.each(count, [0, 0, 0, 1, 2, 3], -1)}

    def gaussian_filter1d(self):
        x, sigma = self.data(), self.usually([0.3, 1, 4.5, 40], 0, [1, 2])
        more = {"axis": self.axis(x), "order": self.choice([0, 0, 1, 2]), "truncate": 2.5}
        return self.border(x) | more | {"sigma": sigma}

    def gaussian_laplace(self):
        given, count = self.along_axes(HAS_AXES)
        more = self.usually([{}, {"truncate": 2}, {"radius": 3}], {"order": 1})
        return given | more | {"sigma": self.each(count, [0, 0.7, 1, 3], None)}

    gaussian_gradient_magnitude = gaussian_laplace

    def uniform_filter(self):
        given, count = self.along_axes()
        origin = self.each(count, [0, 0, 0, -1], 9)
        return given | {"size": self.each(count, [1, 2, 3, 5, 14, 70], 0, 2.5), "origin": origin}

    def uniform_filter1d(self):
        x, size = self.data(), self.usually([1, 2, 3, 13, 51, 203], 0, 3.0)
        return self.border(x) | {
            "size": size,
            "axis": self.axis(x),
            "origin": self.origin(int(size)),
        }

    def sobel(self):
        x = self.data()
        return self.border(x, x.ndim) | {"axis": self.axis(x)}

    prewitt = sobel

    def laplace(self):
        return self.along_axes(HAS_AXES)[0]

    def line(self, least=2):
        """SciPy's extensions read outside a single value, or divide by zero."""
        while True:
            x = self.data()
            axis = self.randrange(-x.ndim, x.ndim)
            if x.shape[axis] >= least:
                return {"x": x, "axis": self.usually([axis], 5)}

    def factors(self):
        return {name: self.usually([1, 1, 2, 3, 7, 16], 0) for name in ("up", "down")}

    def upfirdn(self):
        border = {"mode": self.usually(EXTENSIONS, "mirror"), "cval": self.choice([0, 0, 1.5])}
        return self.line() | self.factors() | border | {"h": self.taps()}

    def resample_poly(self):
        padtype = self.usually([*EXTENSIONS, "mean", "median", "minimum", "maximum"], "mirror")
        window = self.usually([("kaiser", 5.0), "hann", self.taps(), [1.0, 2.0, 1.0]], "pane")
        more = {"window": window, "padtype": padtype, "cval": self.usually([None], 2.0)}
        given = self.line() | self.factors() | more
        if given["x"].dtype.kind in "biu" and not RESAMPLES_INTEGERS:
            given["x"] = given["x"].astype(float)
        return given

    def decimate(self):
        ftype = self.usually(["fir", "fir", scipy.signal.dlti([1, 2, 1], 4)], "iir", "other")
        more = {"n": self.choice([None, 5, 30]), "zero_phase": self.random() < 0.5}
        return self.line() | more | {"q": self.usually([2, 3, 10], 1, 0, 2.0), "ftype": ftype}

    def savgol_filter(self):
        window = self.usually([3, 4, 7, 31], 0)
        mode = self.usually(
            ["interp", "interp", "mirror", "constant", "nearest", "wrap"], "reflect"
        )
        design = {"polyorder": self.usually([0, 1, 2], 40), "deriv": self.choice([0, 0, 1, 2])}
        return (
            self.line(3) | design | {"window_length": window, "delta": 0.5, "mode": mode, "cval": 2}
        )

    def sepfir2d(self):
        """SciPy reads outside an image that is not much longer than a filter."""
        x = self.array(self.shape(2, (19, 70, 300)), self.choice(self.types))
        hrow, hcol = (
            self.array([self.usually([1, 3, 9], 2)], self.usually([x.dtype], "d")) for _ in "rc"
        )
        return {"input": x, "hrow": hrow, "hcol": self.choice([hcol, hcol.tolist()])}

    def coefficients(self, lengths):
        return {
            "b": self.taps(lengths),
            "a": self.usually([1, [2.0], np.float32([3]), np.array([0.7])], [1, 0.5]),
        }

    def lfilter(self):
        given = self.line(1) | self.coefficients((1, 2, 3, 8, 21, 150))
        if self.random() < 0.5 and given["axis"] != 5:
            shape = [self.usually([n, 1], n + 1) for n in given["x"].shape]
            shape[given["axis"]] = max(len(given["b"]) - 1, 0)
            given["zi"] = self.array(shape, self.usually("fd", "D"))
        return given

    def filtfilt(self):
        padtype = self.usually(["odd", "odd", "even", "constant", None], "wrap")
        more = {"padtype": padtype, "padlen": self.choice([None, None, 0, 1, 5])}
        return self.line(9) | self.coefficients((2, 3, 8, 21)) | more

    def convolution(self, name):
        """The functions of two arrays, in the same form."""
        x, w, keywords = convolutions.FUNCTIONS[name](self)
        x = x if x.dtype.char in self.types else x.real.astype("f")
        names = inspect.signature(attrgetter(name)(scipy)).parameters
        return dict(zip(names, (x, w), strict=False)) | keywords


NDIMAGE = ["gaussian_filter", "gaussian_filter1d", "gaussian_laplace", "uniform_filter"]
NDIMAGE += ["gaussian_gradient_magnitude", "uniform_filter1d", "sobel", "prewitt", "laplace"]
SIGNAL = [
    "upfirdn",
    "resample_poly",
    "decimate",
    "savgol_filter",
    "sepfir2d",
    "lfilter",
    "filtfilt",
]
FILTERS = [f"ndimage.{name}" for name in NDIMAGE] + [f"signal.{name}" for name in SIGNAL]
EVERY_FUNCTION = [*FILTERS, *convolutions.FUNCTIONS]


def draw_call(name, seed, types=Draw.types):
    """The arguments of a call, and the name of the one that is filtered."""
    draw = Draw(f"{name} {seed}")
    draw.types = types
    given = getattr(draw, name.partition(".")[2])() if name in FILTERS else draw.convolution(name)
    return given, next(key for key in ("input", "x", "in1") if key in given)


def ours(name):
    return attrgetter(name)(convsel.scipy)


def by_scipy(name, given):
    """SciPy's result, or its error. Integers wrap as its direct sums do."""
    function = attrgetter(name)(scipy)
    if name == "signal.sepfir2d":
        return convolutions.outcome(function, *given.values())
    found = convolutions.outcome(function, **given)
    if given.get("method") == "fft" and getattr(found, "dtype", np.dtype("f")).kind in "iu":
        return convolutions.outcome(function, **given | {"method": "direct"})
    return found


def describe(name, seed, given):
    shown = {k: f"{v.dtype}{v.shape}" if isinstance(v, np.ndarray) else v for k, v in given.items()}
    return f"{name} {seed}: {shown}"


def assert_same(found, expected, given, call):
    """The same error, or the same shape and type, equal integers and close floats."""
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, given, call)
        return
    assert type(found) is type(expected), (call, found, expected)
    if isinstance(expected, Exception):
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), call
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, call)
        return
    arrays = [found, *(each for each in given.values() if isinstance(each, np.ndarray | np.number))]
    single = any(each.dtype.char in "efF" for each in arrays)
    scale = np.abs(expected).max(initial=0) + 9
    scale += 9 * sum(
        np.abs(given[k].astype(complex)).sum() for k in ("in2", "weights") if k in given
    )
    np.testing.assert_allclose(
        found, expected, 0, (1e-5 if single else 1e-13) * scale, err_msg=call
    )
