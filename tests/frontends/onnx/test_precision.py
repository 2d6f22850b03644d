from dataclasses import replace

import numpy as np
import onnx
import pytest

import convsel
from convsel.frontends.onnx.exporting import model_export
from convsel.graph.target import Target
from convsel.onnx import InferenceSession
from convsel.problem.device_facts import Dot
from convsel.selection.targets import target_facts
from tests.frontends.onnx.graphs import assert_close, block, expected, feed_of, model_of

TOLERANCES = {"f16": 3e-3, "bf16": 2e-2}
BFLOATS = Dot("BFLOATS", "PLAIN")


def lowered(model, device, feed=None, precision="f16"):
    """The results, and the names of the convolutions in 16 bits, once they agree with float32."""
    session = InferenceSession(model, device=device, precision=precision)
    feed = feed or feed_of(session)
    results = session.run(None, feed)
    assert_close(results, expected(model, feed), TOLERANCES[precision])
    return results, {row.name for row in session.report if f"in {precision}" in row.detail}


@pytest.mark.parametrize("precision", TOLERANCES)
def test_a_model_of_any_size_keeps_its_float32_ends(device, precision):
    session = InferenceSession(model := block(), device=device, precision=precision)
    for batch in (2, 3):
        feed = feed_of(session, N=batch)
        y, scores = session.run(None, feed)
        assert_close([y, scores], expected(model, feed), TOLERANCES[precision])
        assert np.array_equal(y, y.astype(convsel.DataType(precision).dtype))
    for report in (session.report, session.profile(feed, 1)):
        assert report.precision == precision and "2 of the device's 2" in str(report)


def test_it_is_never_the_default(device):
    report = InferenceSession(block(1), device=device).report
    assert report.precision is None and "16" not in "".join(report.notes)
    assert all("type=f32" in row.problem for row in report if row.problem)
    with pytest.raises(convsel.ArgumentError, match="must be 'f16', 'bf16' or 'f32', not 'int8'"):
        InferenceSession(block(1), device=device, precision="int8")


def test_what_lies_between_other_operators_is_not_rounded(device):
    """The squares would overflow F16, and the last output is a whole number that it lacks."""
    text = """(float[1,8,6,6] x, float[1] n) => (float[1,8,6,6] y, float[1] m) {
        c = Conv (x, w)
        squares = Mul (c, c)
        mean = ReduceMean (squares, axes)
        root = Sqrt (mean)
        normal = Div (c, root)
        y = Conv (normal, v)
        m = Add (n, n)
    }"""
    model = model_of(text, w=(8, 8, 1, 1), v=(8, 8, 1, 1), axes=np.array([1]))
    x = np.random.default_rng(0).normal(0, 1000, (1, 8, 6, 6)).astype("f")
    (_, m), names = lowered(model, device, {"x": x, "n": np.float32([2049])})
    assert names == {"c", "y"} and m == 4098


@pytest.mark.parametrize(("scale", "shift"), [(1e6, 0), (1e-8, 0), (1, 1e6)])
def test_a_layer_that_does_not_fit_stays_in_float32(device, scale, shift):
    text = """(float[1,8,6,6] x) => (float[1,8,6,6] y) {
        c = Conv (x, w) d = Conv (c, w) scaled = Mul (d, scale) y = Add (scaled, shift)
    }"""
    model = model_of(text, w=(8, 8, 1, 1), scale=np.float32(scale), shift=np.float32(shift))
    assert lowered(model, device)[1] == {"c"}


def test_tensors_of_both_types_meet_in_copies_products_and_the_host(device):
    text = """(float[1,8,6,6] x) => (float[1,16,6,6] both, float[1,8,6,6] y) {
        c = Conv (x, w)
        both = Concat <axis = 1> (c, x)
        d = Conv (both, v)
        hosted = Asinh (d)
        y = MatMul (hosted, c)
    }"""
    model = model_of(text, w=(8, 8, 1, 1), v=(8, 16, 1, 1))
    x = np.random.default_rng(0).standard_normal((1, 8, 6, 6), "f")
    (both, _), names = lowered(model, device, {"x": x})
    assert names == {"c", "d"} and np.array_equal(both[:, 8:], x)


@pytest.mark.parametrize(
    ("name", "dots", "is_used"),
    [("AMD EPYC", (BFLOATS,), True), ("AMD EPYC", (), False), ("Intel Xeon", (BFLOATS,), False)],
)
def test_bf16_takes_vdpbf16ps_where_the_probe_has_found_it_and_it_is_faster(
    tmp_path, name, dots, is_used
):
    text = "(float[1,256,14,14] x) => (float[1,256,14,14] y) { y = Conv (x, w) }"
    onnx.save(model_of(text, w=(256, 256, 1, 1)), path := tmp_path / "model.onnx")
    target = Target(replace(target_facts("cpu"), name=name, dots=dots))
    planned = model_export(path, {}, {}, target, precision=convsel.DataType.BF16)
    assert any("dotbf16" in each.summary for each in planned.network.sections) == is_used


def test_a_session_runs_on_the_plain_form_of_vdpbf16ps(device, monkeypatch):
    if device.facts.kind != "cpu" or device.facts.vector_width < 8:
        pytest.skip("this is an instruction of x86")
    facts = replace(device.facts, name="AMD", dots=(BFLOATS,))
    monkeypatch.setattr(Target, "facts_for", lambda self, data_type: facts)
    text = """(float[1,96,H,14] x) => (float[1,96,H,14] y) {
        c = Conv (x, w, b) r = Relu (c) d = Conv (r, w, b) y = Add (d, r)
    }"""
    session = InferenceSession(
        model := model_of(text, w=(96, 96, 1, 1), b=(96,)), device=device, precision="bf16"
    )
    for height in (33, 40):
        feed = feed_of(session, H=height)
        assert_close(session.run(None, feed), expected(model, feed), TOLERANCES["bf16"])
    assert ["dotbf16" in row.variant for row in session.report if row.variant] == [True, True]


def test_a_bf16_maximum_is_exact_and_keeps_a_nan_in_its_channel(device):
    text = """(float[1,6,6,37] pixels) => (float[1,2,2,37] z) {
        x = Transpose <perm = [0,3,1,2]> (pixels)
        c = Conv <group = 37> (x, ones)
        y = MaxPool <kernel_shape = [2,2], strides = [3,3]> (c)
        z = Transpose <perm = [0,2,3,1]> (y)
    }"""
    model = model_of(text, ones=np.ones((37, 1, 1, 1), "f"))
    pixels = np.random.default_rng(0).integers(-200, 50, (1, 6, 6, 37)).astype("f")
    pixels[0, 1, 0, 4] = pixels[0, 3, 4, 35] = np.nan
    session = InferenceSession(model, device=device, precision="bf16")
    wanted = pixels.reshape(1, 2, 3, 2, 3, 37)[:, :, :2, :, :2].max((2, 4))
    np.testing.assert_array_equal(session.run(None, {"pixels": pixels})[0], wanted)
    assert "window" in str(session.report)
