"""Nearest upsampling before a convolution is done on the small image."""

import numpy as np
import pytest

from convsel.graph import separable_resizing, upsampling
from convsel.onnx import InferenceSession
from tests.cases import slow
from tests.frontends.onnx.graphs import assert_close, checked, expected, feed_of, model_of


def upsampled(rest, scales=(2, 2), sizes="1,32,24,24", mode="nearest", **weights):
    text = f"""(float[{sizes}] x) => (y) {{
        large = Resize <mode = "{mode}"> (x, , scales) {rest}
    }}"""
    return model_of(text, scales=np.array([1, 1, *scales], "f"), b=(32,), **weights)


@pytest.fixture
def always(monkeypatch):
    """The first of the two estimates is that of the restated operators."""
    estimates = iter([0, 1] * 100)
    monkeypatch.setattr(upsampling, "_seconds", lambda *_: next(estimates))


def test_a_kernel_becomes_the_phases_of_a_transposed_one(device):
    model = upsampled("y = Conv <pads = [2,2,2,2]> (large, w, b)", (4, 4), w=(32, 32, 5, 5))
    rows = checked(model, device)
    assert "transposed" in rows["y"].problem
    assert rows["large"].fused_into == "y"


def test_a_1x1_kernel_goes_before_the_upsampling(device):
    rows = checked(upsampled("c = Conv (large, w, b) y = Relu (c)", w=(32, 32, 1, 1)), device)
    assert "src=1x32x24x24" in rows["c"].problem


@pytest.mark.parametrize(
    ("scales", "attributes", "filters"),
    [
        ((2, 2), "pads = [1,1,1,1]", (32, 32, 3, 3)),
        slow((3, 1), "pads = [0,1,2,0]", (32, 32, 3, 2)),
        slow((2, 3), "group = 4", (32, 8, 4, 1)),
        slow((2,), "pads = [3,3]", (32, 32, 7)),
    ],
)
def test_the_phases_give_the_same_result(device, always, scales, attributes, filters):
    sizes = "2,32,5" + ",6" * (len(scales) - 1)
    text = f"c = Conv <{attributes}> (large, w, b) n = Mul (c, gain) y = Relu (n)"
    gain = np.linspace(-1, 2, 32, dtype="f").reshape(32, *[1] * len(scales))
    rows = checked(upsampled(text, scales, sizes, w=filters, gain=gain), device)
    assert "transposed" in rows["c"].problem


@pytest.mark.parametrize("kernel", [1, slow(3)])
def test_an_upsampled_part_of_a_concatenation_is_convolved_alone(device, always, kernel):
    text = f"""skip = Resize <mode = "linear"> (x, , scales)
        joined = Concat <axis = 1> (skip, large, skip)
        c = Conv <pads = {[kernel // 2] * 4}> (joined, w, b)
        y = Relu (c)"""
    model = upsampled(text, sizes="1,32,H,W", w=(32, 96, kernel, kernel))
    session = InferenceSession(model, device=device)
    for height, width in ((5, 6), (9, 4)):
        feed = feed_of(session, H=height, W=width)
        assert_close(session.run(None, feed), expected(model, feed))
    assert "residual" in next(row for row in session.report if row.name == "c").problem


def test_a_part_in_16_bits_is_not_read_by_a_layer_that_stays_in_float32(device, always):
    text = """(float[1,8,6,6] x) => (y) {
        small = Conv (x, w) large = Resize (small, , scales) skip = Resize (x, , scales)
        joined = Concat <axis = 1> (large, skip)
        y = Conv (joined, tiny)
    }"""
    scales, tiny = np.float32([1, 1, 2, 2]), np.full((8, 16, 1, 1), 1e-6, "f")
    model = model_of(text, w=(8, 8, 1, 1), scales=scales, tiny=tiny)
    session = InferenceSession(model, device=device, precision="f16")
    feed = feed_of(session)
    assert_close(session.run(None, feed), expected(model, feed), 3e-3)


@pytest.mark.parametrize(("scales", "mode"), [((1.5, 2), "nearest"), ((2, 2), "linear")])
def test_other_resizing_is_left_alone(device, always, scales, mode):
    model = upsampled("y = Conv (large, w)", scales, "1,32,4,4", mode, w=(32, 32, 1, 1))
    assert "src=1x32x4x4" not in checked(model, device)["y"].problem


@pytest.mark.parametrize(("mode", "scales"), [("linear", (4, 2.5)), slow("nearest", (2, 3))])
def test_a_cpu_enlarges_an_output_one_axis_at_a_time(device, mode, scales, monkeypatch):
    text = f"""(float[N,32,H,W] x) => (y) {{
        c = Conv (x, w) large = Resize <mode = "{mode}"> (c, , scales) y = Sigmoid (large)
    }}"""
    model = model_of(text, scales=np.array([1, 1, *scales], "f"), w=(21, 32, 1, 1))
    split, passes = [], separable_resizing._passes
    monkeypatch.setattr(separable_resizing, "_passes", lambda op: split.append(op) or passes(op))
    session = InferenceSession(model, device=device)
    for sizes in ((2, 12, 20), (2, 17, 14)):
        feed = feed_of(session, **dict(zip("NHW", sizes, strict=True)))
        assert_close(session.run(None, feed), expected(model, feed))
    assert len(split) == (device.facts.kind == "cpu")
