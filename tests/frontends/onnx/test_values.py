"""Corners of ONNX's operators, in which the device must give ONNX Runtime's values."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, checked, expected, model_of
from tests.frontends.onnx.random_graphs import RandomGraph


def on_device(text, device, x, opset=19, **weights):
    """The one output, once it is known that no node ran on the host."""
    session = InferenceSession(model_of(text, opset, **weights), device=device)
    (y,) = session.run(None, {"x": x})
    assert not session.report.on_host
    return y


@pytest.mark.parametrize("declared", [-1, None, "height"])
def test_a_shape_is_that_of_the_input_that_is_fed(device, declared):
    text = """(float[1,1,7,4] x) => (float[1,1,9,4] y) {
        r = Relu (x)
        shape = Shape (r)
        height = Gather (shape, two)
        count = Cast <to = 1> (height)
        total = ReduceSum (r, axes)
        y = Div (total, count)
    }"""
    model = model_of(text, two=np.array(2), axes=[2])
    shape = [1, 1, declared, 4]
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", 1, shape))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [1, 1, 3, 4]))
    for each in (device, "numpy"):
        (y,) = InferenceSession(model, device=each).run(None, {"x": np.ones((1, 1, 5, 4), "f")})
        assert y.tolist() == [[[[1] * 4]]]


@pytest.mark.parametrize(
    ("kind", "rounded"), [(10, [2048, np.inf, 0, -2052]), (16, [2048, 99840, 2**-30, -2048])]
)
@pytest.mark.pocl
@pytest.mark.mesa
def test_a_cast_there_and_back_rounds(device, kind, rounded):
    text = f"(float[4] x) => (float[4] y) {{ h = Cast <to = {kind}> (x) y = Cast <to = 1> (h) }}"
    assert on_device(text, device, np.array([2049, 1e5, 2**-30, -2051], "f")).tolist() == rounded


@pytest.mark.pocl
@pytest.mark.mesa
def test_mish_is_accurate_over_the_whole_range(device):
    x = np.array([*np.linspace(-80, 40, 1001), 100, 3e38, np.inf, np.nan], "f")
    y = on_device("(float[1005] x) => (float[1005] y) { y = Mish (x) }", device, x)
    with np.errstate(invalid="ignore"):
        exact = x * np.tanh(np.logaddexp(x.astype(float), 0))
    np.testing.assert_allclose(y, exact, rtol=1e-6)


@pytest.mark.parametrize("mode", ["round_prefer_ceil", "round_prefer_floor", "floor", "ceil"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "half_pixel_symmetric"])
def test_nearest_resize_breaks_ties_as_onnx_runtime_does(device, mode, transform):
    attributes = f'nearest_mode = "{mode}", coordinate_transformation_mode = "{transform}"'
    text = f"(float[?] x, int64[1] n) => (float[?] y) {{ y = Resize <{attributes}> (x, , , n) }}"
    session = InferenceSession(model := model_of(text), device=device)
    for size, count in ((20, 6), (14, 19), (7, 2), (7, 38), (3, 11), (19, 41), (18, 39), (11, 29)):
        feed = {"x": np.arange(size, dtype="f"), "n": np.array([count])}
        assert_close(session.run(None, feed), expected(model, feed), 0)


@pytest.mark.parametrize(
    ("x_scale", "bias", "y_scale", "steps"),
    [(1, 0.4, 0.05, [8, 28, 48, 68]), (1, 0, 2, [0, 0, 1, 2]), (1, 0, 3.3, [0, 0, 1, 1])],
)
def test_a_quantized_convolution_rounds_once(device, x_scale, bias, y_scale, steps):
    text = """(uint8[1,1,1,4] x) => (uint8[1,1,1,4] y) {
        real = DequantizeLinear (x, x_scale)
        w = DequantizeLinear (stored, x_scale)
        c = Conv (real, w, bias)
        y = QuantizeLinear (c, y_scale)
    }"""
    weights = {"x_scale": np.float32(x_scale), "y_scale": np.float32(y_scale)}
    weights |= {"stored": np.ones((1, 1, 1, 1), np.uint8), "bias": np.array([bias], "f")}
    x = np.arange(4, dtype=np.uint8).reshape(1, 1, 1, 4)
    assert on_device(text, device, x, **weights).ravel().tolist() == steps


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("auto_pad", ["", "NOTSET", "VALID"])
def test_ceil_mode_keeps_the_last_window(device, operator, auto_pad):
    attributes = f'kernel_shape = [2,2], strides = [2,2], ceil_mode = 1, auto_pad = "{auto_pad}"'
    text = f"(float[1,1,5,5] x) => (float[1,1,3,3] y) {{ y = {operator} <{attributes}> (x) }}"
    assert checked(model_of(text), device)["y"].place == "device"


def test_celu_takes_a_negative_alpha(device):
    text = "(float[2] x) => (float[2] y) { y = Celu <alpha = -1.0> (x) }"
    y = on_device(text, device, np.array([2, -1], "f"))
    np.testing.assert_allclose(y, [2, 1 - np.e], 1e-6)


def test_clip_without_a_bound_stops_at_the_last_finite_value(device):
    text = "(float[3] x) => (float[3] y) { y = Clip (x, low) }"
    x = np.array([-1, 1, np.inf], "f")
    assert on_device(text, device, x, low=np.float32(0)).tolist() == [0, 1, np.finfo("f").max]


def test_qlinear_softmax_goes_along_the_last_axis_in_any_operator_set(device):
    text = """(uint8[2,3,4] x) => (uint8[2,3,4] y) {
        y = com.microsoft.QLinearSoftmax <opset = 11> (x, scale, zero, step, zero)
    }"""
    weights = {"scale": np.float32(0.1), "step": np.float32(1 / 256), "zero": np.uint8(0)}
    x = np.random.default_rng(0).integers(0, 30, (2, 3, 4), np.uint8)
    (wanted,) = expected(model_of(text, **weights), {"x": x})
    assert np.abs(on_device(text, device, x, **weights).astype(int) - wanted).max() <= 1


def test_a_model_in_bfloat16_runs_on_the_device(device):
    text = """(bfloat16[1,2,4,4] x) => (bfloat16[1,2,2,2] y) {
        c = Conv (x, w)
        r = Relu (c)
        y = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
    }"""
    x, w = np.arange(-16, 16).reshape(1, 2, 4, 4), np.array([1, 2, -1, 1]).reshape(2, 2, 1, 1)
    y = on_device(text, device, x.astype(ml_dtypes.bfloat16), 22, w=w.astype(ml_dtypes.bfloat16))
    (wanted,) = expected(
        model_of(text.replace("bfloat16", "float"), w=w.astype("f")), {"x": x.astype("f")}
    )
    assert y.dtype == ml_dtypes.bfloat16 and y.astype("f").tolist() == wanted.tolist()


def check_division(device):
    text = "(float[N] x, float[N] d) => (float[N] q, float[N] y) { q = Div (x, d) y = Floor (q) }"
    rng = np.random.default_rng(0)
    whole, divisors = rng.integers(-4000, 4000, (2, 20_000))
    special = np.array([0.0, -0.0, 1, 3e38, 1e-30, np.inf, np.nan])
    x = np.concatenate([whole * divisors, rng.standard_normal(20_000), special.repeat(7)]).astype(
        "f"
    )
    d = np.concatenate([divisors, rng.standard_normal(20_000), np.tile(special, 7)]).astype("f")
    quotients, floors = InferenceSession(model_of(text), device=device).run(None, {"x": x, "d": d})
    with np.errstate(all="ignore"):
        normal = ~(np.abs(x / d) < 1e-37) | (x == 0)
        np.testing.assert_array_equal(quotients[normal], (x / d)[normal])
        np.testing.assert_array_equal(floors[normal], np.floor(x / d)[normal])


@pytest.mark.pocl
@pytest.mark.mesa
def test_a_quotient_is_rounded_correctly(device):
    check_division(device)


@pytest.mark.parametrize("units", [-2, 2])
def test_a_gpu_whose_division_is_inexact_still_gives_exact_quotients(
    device, plant, monkeypatch, units
):
    inexact = f"a / b * (1.0f + {units} * FLT_EPSILON)"
    plant(
        "network/elements.h", "rough = a / b;", f"rough = fabs(a / b) < 1e30f ? {inexact} : a / b;"
    )
    monkeypatch.setattr(device, "facts", replace(device.facts, kind="gpu"))
    check_division(device)


@pytest.mark.pocl
@pytest.mark.mesa
def test_roots_and_powers_of_whole_numbers_are_exact(device):
    text = "(float[N] x) => (float[N] y) { cube = Pow (x, three) s = Mul (x, cube) y = Sqrt (s) }"
    x = np.arange(64, dtype="f")
    assert on_device(text, device, x, three=np.float32(3)).tolist() == (x * x).tolist()


def check_random_graph(seed, device):
    graph = RandomGraph(seed)
    model = graph.model()
    results = InferenceSession(model, device=device).run(None, graph.feed)
    for name, got in zip(graph.outputs, results, strict=True):
        wanted = graph.values[name]
        tolerance = 1e-4 * max(1, np.abs(wanted).max())
        message = f"{name} of seed {seed}:\n{onnx.printer.to_text(model)}"
        np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=message, strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_agree_with_onnx_runtime(device, seed):
    check_random_graph(seed, device)
    check_random_graph(seed, "numpy")


@pytest.mark.slow
def test_more_random_graphs_agree_with_onnx_runtime(device):
    for seed in range(8, 40):
        check_random_graph(seed, device)
