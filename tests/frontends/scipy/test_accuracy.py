"""Each output is about as accurate as SciPy's, and no signal reaches another's result."""

from dataclasses import replace

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

from convsel.engine.arrays import targets
from convsel.methods.arrays.guard import ALLOWED_ROUNDINGS
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.eager import make_eager

pytestmark = pytest.mark.pocl
FLOAT_MAX = np.finfo("f").max


def patch_of(rng, shape):
    """A random box, of up to half of each axis."""
    starts = rng.integers(0, shape)
    return tuple(map(slice, starts, starts + rng.integers(1, np.add(shape, 3) // 2)))


def hard_input(rng, kind, shape):
    x = rng.standard_normal(shape) if rng.random() < 0.5 else rng.random(shape)
    if kind == "hot pixels":
        x.flat[rng.integers(x.size, size=3)] = 10 ** rng.uniform(1, 14, 3)
    elif kind == "fill values":
        x[patch_of(rng, shape)] = rng.choice([-9999, 9.96921e36, -FLOAT_MAX, np.nan, np.inf])
    elif kind == "mask":
        x = 1.0 * (rng.random(shape) < 10 ** rng.uniform(-4, -1))
    elif kind == "silence":
        x[patch_of(rng, shape)] *= rng.choice([0, 1e-2, 1e-4, 1e-9])
    elif kind == "offset":
        x = 101325 + 0.05 * x
    elif kind == "decay":
        x *= np.logspace(0, -rng.uniform(1, 25), x.size).reshape(shape)
    elif kind == "tone":
        x = 1e-3 * x + np.cos(np.indices(shape).sum(0) * np.pi / rng.choice([1, 2, 4, 3.7]))
        x[patch_of(rng, shape)] *= 1e-3
    elif kind == "tiny":
        x *= 1e-30
    return x


def hard_kernel(rng, shape):
    distances = np.square(np.moveaxis(np.indices(shape), 0, -1) / shape - 0.5).sum(-1)
    noise = rng.random(shape)
    kernels = np.ones(shape), noise, noise - noise.mean(), np.exp(-60 * distances), distances < 0.1
    w = kernels[rng.integers(len(kernels))] * 1.0
    return w / np.abs(w).sum() / 2


def draw_call(rng, name):
    """The shapes of both arrays, and the keywords."""
    mode = {"mode": str(rng.choice(["full", "same", "valid"]))}
    border = {"mode": str(rng.choice(["reflect", "constant", "nearest", "mirror", "wrap"]))}
    image, side = tuple(rng.integers(60, 150, 2)), tuple(rng.integers(2, 22, 2))
    if name == "signal.convolve":
        return (rng.integers(5000, 40_000),), (rng.integers(8, 300),), mode
    if name == "signal.correlate2d":
        return image, side, mode | {"boundary": str(rng.choice(["fill", "wrap", "symm"]))}
    if name == "ndimage.convolve1d":
        size = [(900, 3), (5, 2000), (300, 40)][rng.integers(3)]
        return size, (rng.integers(8, 150),), border | {"axis": int(np.argmax(size))}
    shapes = (image, side), ((*image, 3), (*side, 1)), ((20, 30, 40), (4, 5, 6))
    return *shapes[rng.integers(3)], border


KINDS = ["hot pixels", "fill values", "mask", "silence", "offset", "decay", "tone", "tiny", "plain"]
NAMES = ["signal.convolve", "signal.correlate2d", "ndimage.convolve1d", "ndimage.correlate"]


def check_windows(monkeypatch, name, dtype):
    make_eager(monkeypatch, "fft")
    module, _, own = name.partition(".")
    ours = getattr({"signal": signal, "ndimage": ndimage}[module], own)
    theirs = getattr(getattr(scipy, module), own)
    for seed, kind in enumerate(KINDS * 3):
        rng = np.random.default_rng([seed, NAMES.index(name)])
        size, taps, keywords = draw_call(rng, name)
        x, w = hard_input(rng, kind, size).astype(dtype), hard_kernel(rng, taps).astype(dtype)
        assert explain(ours, x, w, **keywords).guarded
        found, x, w = ours(x, w, **keywords), x.astype("d"), w.astype("d")
        expected, windows = theirs(x, w, **keywords), theirs(np.abs(x), np.abs(w), **keywords)
        call, finite = f"{seed}: {kind}, {size}, {taps}, {keywords}", np.isfinite(expected)
        assert_array_equal(found[~finite], expected[~finite], call)
        found, expected, windows = found[finite], expected[finite], windows[finite]
        epsilon = np.finfo("d" if module == "ndimage" else dtype).eps
        # Twice the bound, since in doubles SciPy's own sums err about as much.
        allowed = ALLOWED_ROUNDINGS * (1 + (epsilon < 1e-10)) * epsilon * windows
        allowed += np.finfo(dtype).eps * np.abs(expected) + (windows > 0) * np.finfo(dtype).tiny
        assert (np.abs(found - expected) <= allowed).all(), call
        assert min(np.nanmin(x), w.min()) < 0 or (found >= 0).all(), call


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_where_scipy_sums_directly_an_error_is_bounded_by_its_window(
    each_shape, monkeypatch, name, dtype
):
    check_windows(monkeypatch, name, dtype)


@pytest.mark.parametrize("taps", [(500,), (60, 60), (70, 70)], ids=str)
def test_rounding_does_not_pile_up_in_a_direct_sum(each_shape, taps):
    for value in np.linspace(0.1, 0.2, 7, dtype="f"):
        x, w = np.full(np.add(taps, (500 if len(taps) == 1 else 20)), value), np.ones(taps, "f")
        found = signal.convolve(x, w, "valid", "direct")
        assert_allclose(found, float(value) * w.size, ALLOWED_ROUNDINGS * np.finfo("f").eps)


@pytest.mark.slow
@pytest.mark.parametrize("width", [4, 16])
def test_other_vector_widths_keep_the_bound(eager, device, monkeypatch, width):
    facts = replace(targets.device_views(device.facts)[0], vector_width=width, vector_registers=32)
    monkeypatch.setattr(targets, "device_views", lambda _: [facts])
    for name in NAMES[:2]:
        check_windows(monkeypatch, name, "float32")


def test_a_hot_pixel_stays_in_its_window(device):
    x, w = np.random.default_rng(0).random((512, 512), "f"), np.full((15, 15), 1 / 225, "f")
    x[200, 300] = 1e12
    assert_allclose(ndimage.convolve(x, w), scipy.ndimage.convolve(x, w), rtol=2e-7)


def test_a_mask_reaches_exactly_its_windows(device):
    mask = np.zeros((512, 512))
    mask[100, 100] = 1
    assert np.count_nonzero(signal.convolve2d(mask, np.ones((31, 31)), "same")) == 961


def test_a_normalized_convolution_is_the_mean_or_nan(device):
    x, w = np.random.default_rng(0).normal(20.5, 0.01, (512, 512)), np.ones((21, 21))
    valid = np.indices(x.shape)[1] < 256
    with np.errstate(invalid="ignore"):
        mean = ndimage.convolve(x * valid, w) / ndimage.convolve(valid * 1.0, w)
    assert np.isnan(mean[:, 266:]).all()
    assert_allclose(mean[:, :266], 20.5, atol=0.02)


def test_ndimage_sums_floats_in_doubles(device):
    x = np.random.default_rng(0).normal(101325, 0.05, (200, 200)).astype("f")
    for side in (3, 31):
        w = np.full((side, side), -1 / side**2)
        w[side // 2, side // 2] += 1
        assert_allclose(ndimage.convolve(x, w), scipy.ndimage.convolve(x, w), 2e-7, 1e-8)


@pytest.mark.parametrize("size", [(40, 40), (400, 500)], ids=["by SciPy", "by the device"])
def test_huge_fill_values_stay_in_their_windows_under_fft(device, size):
    rng = np.random.default_rng(0)
    x, w = rng.random(size, "f"), rng.random((21, 21), "f") / 21**2
    x[3, 4] = x[5, 9] = x[-1, -1] = -FLOAT_MAX
    found, expected = signal.fftconvolve(x, w), scipy.signal.convolve2d(x.astype("d"), w)
    reached = expected < 0
    assert_allclose(found[~reached], expected[~reached], 0, 2e-5)
    assert_allclose(found[reached], expected[reached], 0, 2e-5 * -expected.min())


@pytest.mark.parametrize(("dtype", "loud", "quiet"), [("f", 1e5, 4.05e-4), ("d", 1.7e18, 20.5)])
def test_a_loud_column_leaves_a_quiet_one_alone(device, dtype, loud, quiet):
    table, taps = np.tile(np.array([loud, quiet], dtype), (20_000, 1)), np.hanning(501)
    found = signal.fftconvolve(table, (taps / taps.sum()).astype(dtype)[:, None], "same", axes=0)
    assert_allclose(found[250:-250], table[250:-250], rtol=20 * np.finfo(dtype).eps)


INDEPENDENT = [
    ((3000, 2), (101, 1), 1),
    ((400, 40), (51, 1), 1),
    ((5, 300), (1, 51), 0),
    ((3, 20, 20), (1, 9, 9), 0),
    ((50, 60, 3), (9, 9, 1), 2),
    ((30, 30, 20), (9, 9, 1), 2),
    ((30, 3, 40), (9, 1, 9), 1),
    ((3, 12, 12, 12, 2), (1, 3, 4, 5, 1), 4),
]


@pytest.mark.parametrize(("size", "taps", "axis"), INDEPENDENT, ids=str)
@pytest.mark.parametrize(
    "function", [signal.fftconvolve, ndimage.convolve], ids=["plain", "guarded"]
)
def test_no_value_reaches_another_signal(each_shape, monkeypatch, function, size, taps, axis):
    make_eager(monkeypatch, "fft")
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal(size), rng.standard_normal(taps)
    assert explain(function, x, w).method == "fft"
    before = function(x, w)
    for factor in (1e12, np.nan, 1e307):
        changed = x.copy()
        np.moveaxis(changed, axis, 0)[0] *= factor
        assert_array_equal(*(np.delete(y, 0, axis) for y in (function(changed, w), before)))


def test_no_kernel_of_a_bank_reaches_another(each_shape, monkeypatch):
    make_eager(monkeypatch, "fft")
    rng = np.random.default_rng(0)
    x, bank = rng.random((1, 900), "f"), rng.random((3, 65), "f")
    before = signal.fftconvolve(x, bank, axes=1)
    bank[0] *= 1e30
    assert_array_equal(signal.fftconvolve(x, bank, axes=1)[1:], before[1:])
