"""Which calls run on the device, and what they build."""

import inspect

import numpy as np
import pytest
import scipy

import convsel
from convsel.engine.arrays import running
from convsel.scipy import explain, ndimage, signal
from tests.frontends.scipy.eager import own_functions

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


def test_new_sizes_types_and_borders_need_no_new_program(device, eager, monkeypatch):
    programs, prepare = set(), running.compile_plan

    def noting(plan, device):
        programs.update(repr(launch.program) for launch in plan.run)
        return prepare(plan, device)

    monkeypatch.setattr(running, "compile_plan", noting)
    for side, rank in zip(range(3, 60, 4), [1, 2, 3] * 5, strict=True):
        x, w = np.ones((70,) * rank, "f"), np.random.default_rng(0).random((side,) * rank, "f")
        signal.convolve(x, w, method="fft")
        signal.convolve(x.astype("B"), w[..., :1], "valid", "direct")
        ndimage.convolve1d(x, np.ones(side), mode="wrap", enable_fast_math=True)
    assert len(programs) == (2 if device.facts.kind == "cpu" else 3)  # a GPU has two direct ones


def test_the_choice_of_method_is_that_of_convolve(device):
    image = np.random.default_rng(0).random(IMAGE)
    assert signal.choose_conv_method(image, image[:3, :3]) == "direct"
    assert signal.choose_conv_method(image, image[:61, :61]) == "fft"
    method, times = signal.choose_conv_method(image, image[:5, :5], measure=True)
    assert times[method] == min(times.values()) and times.keys() == {"fft", "direct"}


@pytest.mark.parametrize("module", ["signal", "ndimage"])
def test_each_function_has_scipys_arguments_and_the_rest_is_scipy(module):
    ours, theirs = getattr(convsel.scipy, module), getattr(scipy, module)
    for name in own_functions(ours):
        if name == "sepfir2d":  # which is compiled, and has no signature
            continue
        own, other = (dict(inspect.signature(getattr(m, name)).parameters) for m in (ours, theirs))
        assert ("kwargs" in own) == (other.pop("kwargs", None) is not None)
        own.pop("kwargs", None)
        assert [(p.name, p.default, p.kind) for p in own.values()][: len(other)] == [
            (p.name, p.default, p.kind) for p in other.values()
        ]
        assert list(own)[len(other) :] == ["device", "enable_fast_math"]
    imported = {}
    exec(f"from convsel.scipy.{module} import *", imported)
    assert imported.keys() - {"__builtins__"} == set(theirs.__all__) == set(dir(ours))
    replaced = {name for name in theirs.__all__ if imported[name] is not getattr(theirs, name)}
    assert replaced - {"windows"} == set(own_functions(ours))


def test_windows_can_be_imported_as_from_scipy():
    from convsel.scipy.signal.windows import hann

    assert hann is scipy.signal.windows.hann is signal.windows.hann


@pytest.mark.parametrize("name", convsel.signal.__all__)
def test_convsel_signal_has_the_same_functions(name):
    assert getattr(convsel.signal, name) is getattr(signal, name)


def test_the_chosen_method_is_as_accurate_as_scipys_choice(device):
    x, w = np.ones(10**6, "f"), np.ones(401, "f")
    assert explain(signal.convolve, x, w, "same").guarded
    assert signal.choose_conv_method(x, w, "same") == "direct"
    assert signal.choose_conv_method(x, w, "same", enable_fast_math=True) == "fft"


def test_fast_math_allows_float_sums_and_plain_fft(device):
    x, w = np.ones(IMAGE, "f"), 1 + np.eye(31 if device.facts.kind == "cpu" else 301, dtype="f")
    for function, arithmetic in (ndimage.convolve, "float64"), (signal.convolve2d, "float32"):
        way, fast = explain(function, x, w), explain(function, x, w, enable_fast_math=True)
        assert (way.method, way.guarded, way.arithmetic) == ("fft", True, arithmetic)
        assert (fast.method, fast.guarded, fast.arithmetic) == ("fft", False, "float32")
        found = function(x, w, enable_fast_math=True)
        np.testing.assert_allclose(found, function(x, w), atol=2e-5 * w.size)


def test_a_wrong_device_or_function_is_named_at_any_size():
    with pytest.raises(convsel.ArgumentError, match="no device matches"):
        signal.convolve([1], [1], device="abacus")
    with pytest.raises(convsel.ArgumentError, match="not one of"):
        explain(np.convolve, [1], [1])
