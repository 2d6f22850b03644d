"""Which calls run on the device, and what they build."""

import inspect

import numpy as np
import pytest
import scipy

import convsel
from convsel.frontends.scipy.engine import route
from convsel.scipy import explain, ndimage, signal

IMAGE, VOLUME = (600, 800), (64, 64, 64)
USUAL = [
    (signal.convolve, (10**6,), (301,), {}),
    (signal.correlate, IMAGE, (200, 300), {}),
    (signal.fftconvolve, (*IMAGE, 3), (5, 5, 1), {"mode": "same"}),
    (signal.fftconvolve, (1, 50_000), (16, 101), {"axes": -1}),
    (signal.oaconvolve, VOLUME, (15, 15, 15), {}),
    (signal.convolve2d, IMAGE, (5, 5), {"boundary": "symm"}),
    (signal.correlate2d, (200, 300), (11, 11), {"mode": "valid"}),
    (ndimage.convolve, VOLUME, (3, 3, 3), {}),
    (ndimage.correlate, IMAGE, (7, 7), {"mode": "wrap"}),
    (ndimage.convolve1d, IMAGE, (31,), {"axis": 0}),
    (ndimage.correlate1d, VOLUME, (9,), {"axis": 1}),
]
# SciPy transforms each array before it broadcasts them, and is the quicker on complex values.
EVERY_PAIR = (signal.fftconvolve, (4, 1, 100, 100), (1, 5, 9, 9), {"axes": (2, 3)})
REALS = ["float32", "float64", "int16"]


@pytest.mark.parametrize(
    ("function", "first", "second", "keywords", "dtype"),
    [(*call, dtype) for call in USUAL for dtype in [*REALS, "complex64"]]
    + [(*EVERY_PAIR, dtype) for dtype in REALS],
)
def test_the_usual_calls_run_on_the_device(device, function, first, second, keywords, dtype):
    rng = np.random.default_rng(0)
    x, w = (rng.uniform(-9, 9, shape).astype(dtype) for shape in (first, second))
    way = explain(function, x, w, **keywords)
    assert way.device == device.name and way.method in str(way)
    if dtype == "float32":
        theirs = getattr(getattr(scipy, function.__module__.rpartition(".")[2]), function.__name__)
        assert explain(theirs, x, w, **keywords) == way
        expected, found = theirs(x, w, **keywords), function(x, w, **keywords)
        np.testing.assert_allclose(found, expected, 0, 2e-5 * expected.max(), strict=True)
        np.testing.assert_array_equal(function(x, w, **keywords), found)


@pytest.mark.parametrize(
    ("x", "w", "keywords", "cause"),
    [
        (np.ones((9, 9)), np.ones((3, 3)), {}, "small"),
        (np.ones(IMAGE, "g"), np.ones((3, 3)), {}, "float128"),
        (np.ones(IMAGE, object), np.ones((3, 3)), {}, "object"),
        (np.ones((20,) * 4), np.ones((3,) * 4), {}, "more than 3 axes"),
        (np.ones(IMAGE), np.ones((3, 3)), {"device": "numpy"}, "numpy"),
    ],
)
def test_what_is_handed_to_scipy_says_why(device, x, w, keywords, cause):
    way = explain(signal.convolve, x, w, **keywords)
    assert not way.on_device and cause in way.reason and str(way).startswith("SciPy")


def test_new_sizes_types_and_borders_need_no_new_program(eager, monkeypatch):
    programs, prepare = set(), route.compile_plan

    def noting(plan, device):
        programs.update(repr(launch.program) for launch in plan.run)
        return prepare(plan, device)

    monkeypatch.setattr(route, "compile_plan", noting)
    route._prepared.cache_clear()
    route._executor.cache_clear()
    for side, rank in zip(range(3, 60, 4), [1, 2, 3] * 5, strict=True):
        x, w = np.ones((70,) * rank, "f"), np.ones((side,) * rank, "f")
        signal.convolve(x, w, method="fft")
        ndimage.convolve1d(x.astype("B"), np.ones(side), output="f", mode="wrap")
    assert len(programs) == 2


def test_the_choice_of_method_is_that_of_convolve(device):
    image = np.ones(IMAGE)
    assert signal.choose_conv_method(image, image[:3, :3]) == "direct"
    assert signal.choose_conv_method(image, image[:61, :61]) == "fft"
    method, times = signal.choose_conv_method(image, image[:5, :5], measure=True)
    assert times[method] == min(times.values()) and times.keys() == {"fft", "direct"}


@pytest.mark.parametrize("module", ["signal", "ndimage"])
def test_each_function_has_scipys_arguments_and_the_rest_is_scipy(module):
    ours, theirs = getattr(convsel.scipy, module), getattr(scipy, module)
    for name in ours.__all__:
        own, other = (inspect.signature(getattr(m, name)).parameters for m in (ours, theirs))
        assert [(p.name, p.default, p.kind) for p in own.values()][: len(other)] == [
            (p.name, p.default, p.kind) for p in other.values()
        ]
    rest = next(name for name in theirs.__all__ if name not in ours.__all__)
    assert getattr(ours, rest) is getattr(theirs, rest)


def test_a_wrong_device_or_function_is_named_at_any_size():
    with pytest.raises(convsel.ArgumentError, match="no device matches"):
        signal.convolve([1], [1], device="abacus")
    with pytest.raises(convsel.ArgumentError, match="not one of"):
        explain(np.convolve, [1], [1])
