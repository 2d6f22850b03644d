import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from convsel.frontends.onnx.exporting import model_export
from convsel.graph.target import Target
from convsel.onnx import InferenceSession
from convsel.selection.targets import target_facts
from tests.frontends.onnx.graphs import assert_close, block, checked, expected, feed_of, model_of

NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "three": 3, "six": 6, "root": 2**0.5}
CONSTANTS = {name: np.float32(value) for name, value in NUMBERS.items()}


@pytest.fixture
def plan(tmp_path, cache):
    """Plans a model for a GPU, which builds nothing."""

    def planned(model):
        onnx.save(model, path := tmp_path / "model.onnx")
        return model_export(path, {}, {}, Target(target_facts("mali-g76"))).network

    return planned


def after_conv(nodes, **more):
    text = f"(float[1,8,6,6] x) => (float[1,8,6,6] y) {{ c = Conv (x, w) {nodes} }}"
    return model_of(text, w=(8, 8, 1, 1), **CONSTANTS, **more)


@pytest.mark.parametrize(
    ("nodes", "function", "a"),
    [
        ("y = Clip (c, zero, six)", "LU_BOUNDED_RELU", 6),
        ("y = LeakyRelu <alpha = 0.25> (c)", "LEAKY_RELU", 0.25),
        ("s = Sigmoid (c) y = Mul (s, c)", "SWISH", 1),
        ("y = HardSwish (c)", "HARD_SWISH", 0),
        (
            "a = Add (c, three) k = Clip (a, zero, six) m = Mul (c, k) y = Div (m, six)",
            "HARD_SWISH",
            0,
        ),
        (
            "d = Div (c, root) e = Erf (d) a = Add (e, one) m = Mul (c, a) y = Mul (m, half)",
            "GELU",
            0,
        ),
    ],
)
def test_an_activation_is_found_however_it_is_spelt(plan, nodes, function, a):
    (conv,) = [each for each in plan(after_conv(nodes)).sections if "layout" not in each.summary]
    assert (conv.problem.act_info.function, conv.problem.act_info.a) == (function, a)


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Relu (c) y = Add (r, c)",
        "m = Mul (c, by_width) y = Relu (m)",
        "d = Conv (x, w) m = Mul (d, by_channel) s = Sub (m, three) a = Add (c, s) y = Mul (a, x)",
        "a = Add (c, three) k = Clip (a, zero, three) m = Mul (c, k) y = Div (m, six)",
    ],
)
def test_what_only_looks_fusable_is_computed_as_written(device, nodes):
    checked(after_conv(nodes, by_width=(6,), by_channel=(8, 1, 1)), device)


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_a_pad_goes_into_the_convolution(device, mode):
    nodes = f'p = Pad <mode = "{mode}"> (x, pads) y = Conv (p, w)'
    text = f"(float[1,8,6,6] x) => (float[1,8,5,7] y) {{ {nodes} }}"
    rows = checked(model_of(text, w=(8, 8, 3, 3), pads=[0, 0, 1, 2, 0, 0, 0, 1]), device)
    assert rows["p"].fused_into == "y"


def test_a_channels_last_model_changes_no_layout(plan):
    text = """(float[1,28,28,64] x) => (float[1,14,14,64] y) {
        t = Transpose <perm = [0,3,1,2]> (x)
        c = Conv <pads = [1,1,1,1], group = 64> (t, w)
        p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (c)
        u = Transpose <perm = [0,2,3,1]> (p)
        m = MatMul (u, matrix)
        y = Add (m, b)
    }"""
    network = plan(model_of(text, w=(64, 1, 3, 3), matrix=(64, 64), b=(64,)))
    assert [each.nodes for each in network.sections] == [(1,), (2,), (4, 5)]


def test_a_chain_of_any_length_takes_the_memory_of_a_short_one(plan):
    def scratch(count):
        nodes = " ".join(f"x{i + 1} = Conv (x{i}, w)" for i in range(count))
        text = f"(float[1,8,6,6] x0) => (float[1,8,6,6] x{count}) {{ {nodes} }}"
        return plan(model_of(text, w=(8, 8, 1, 1))).plan.workspace_bytes

    assert scratch(20) == scratch(4)


def test_joins_and_shuffles_are_right_in_any_layout(device):
    text = """(float[1,8,6,6] x) => (float[1,2,24,24] y, float[1,16,36] z) {
        c = Conv (x, w)
        p = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (c)
        a, b = Split <axis = 1, num_outputs = 2> (p)
        j = Concat <axis = 1> (b, x, a)
        f = Reshape (j, flat)
        z = Softmax <axis = 1> (f)
        r = Resize <mode = "linear"> (p, , twice)
        y = DepthToSpace <blocksize = 2, mode = "CRD"> (r)
    }"""
    twice = np.array([1, 1, 2, 2], "f")
    checked(model_of(text, w=(8, 8, 1, 1), flat=[0, 0, -1], twice=twice), device)


def test_a_long_mean_keeps_its_digits(device):
    text = "(float[3,300001] x) => (float[3,1] y) { y = ReduceMean <axes = [1]> (x) }"
    x = np.repeat(np.array([[0.1], [0.2], [0.3]], "f"), 300001, 1)
    assert_close(
        InferenceSession(model_of(text, 13), device=device).run(None, {"x": x}), [x[:, :1]], 1e-5
    )


def test_halves_and_a_transposed_convolution_of_one_axis(device):
    text = """(float16[1,8,9] x) => (float16[1,8,18] y) {
        c = ConvTranspose <strides = [2], pads = [1,1], group = 2> (x, w, b)
        m = Mul (c, gain)
        y = InstanceNormalization (m, b, b)
    }"""
    model = model_of(text, dtype=np.float16, w=(8, 4, 4), b=(8,), gain=(8, 1))
    assert {row.place for row in checked(model, device, tolerance=4e-3).values()} == {"device"}


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_an_8_bit_model_is_multiplied_in_integers(device, tmp_path, form):
    model = block(1)
    del model.graph.node[1]
    model.graph.node[1].input[0] = "a"
    onnx.save(model, path := tmp_path / "model.onnx")
    feed = feed_of(InferenceSession(block()), N=1)
    quantization.quantize_static(
        path,
        path,
        Samples(feed),
        quantization.QuantFormat[form],
        per_channel=True,
        reduce_range=True,  # without VNNI, ONNX Runtime's own sums would saturate
        activation_type=quantization.QuantType.QUInt8,
    )
    session = InferenceSession(onnx.load(path), device=device)
    assert_close(session.run(None, feed), expected(onnx.load(path), feed), 2 / 128)
    problems = [row.problem for row in session.report if row.problem]
    assert len(problems) == 2 and all("qasymm8" in p and "s32" not in p for p in problems)
    assert not session.report.on_host


def scaled_convolution(kind, nodes, w, factor):
    text = f"({kind}[1,2,1,4] x) => ({kind}[1,2,1,4] y) {{ c = Conv (x, w) {nodes} }}"
    dtype = np.float16 if kind == "float16" else np.float32
    w, k = np.array(w, dtype).reshape(2, 2, 1, 1), np.array(factor, dtype).reshape(-1, 1, 1)
    return model_of(text, w=w, k=k), w, k


@pytest.mark.parametrize(
    ("kind", "w", "x", "factor"),
    [
        ("float16", [0.03, 0.02, 0.01, 0.05], 6e4, 1e-6),
        ("float16", [0.03, 0.02, 0.01, 0.05], 6e4, [1, 1e-6]),
        ("float16", [1000, 1e-3, 1000, 1e-3], [0, 6e4], 1e-4),
        ("float16", [300, 200, 100, 500], 1e-3, 1000),
        ("float", [1e-30] * 4, 1e30, 1e-20),
        ("float", [1e30] * 4, 1e-30, 1e20),
    ],
)
def test_a_factor_that_the_weights_cannot_hold_is_not_folded(device, kind, w, x, factor):
    model, w, k = scaled_convolution(kind, "y = Mul (c, k)", w, factor)
    x = np.broadcast_to(np.array(x, w.dtype).reshape(-1, 1, 1), (1, 2, 1, 4))
    (y,) = InferenceSession(model, device=device).run(None, {"x": x})
    exact = np.einsum("oi,nihw->nohw", w[..., 0, 0].astype(float), x.astype(float)) * k
    np.testing.assert_allclose(y, exact, 2e-3)


@pytest.mark.parametrize("nodes", ["s = Div (c, k)", "s = Mul (c, k)", "s = Add (c, k)"])
@pytest.mark.parametrize("factor", [[0, 2], [np.inf, 2], [np.nan, 1e-39]])
def test_a_constant_that_is_not_finite_is_not_folded(device, nodes, factor):
    model, *_ = scaled_convolution("float", f"{nodes} y = Tanh (s)", [1, -2, 0, 3], factor)
    feed = {"x": np.arange(1, 9, dtype="f").reshape(1, 2, 1, 4)}
    (y,) = InferenceSession(model, device=device).run(None, feed)
    np.testing.assert_allclose(y, expected(model, feed)[0], 0, 1e-6)


def test_no_factor_is_folded_before_a_step_function(device):
    nodes = "q = Div (c, k) t = Transpose (q) y = Floor (t)"
    model, *_ = scaled_convolution("float", nodes, [1, 0, 0, 1], [41, 47])
    x = np.outer([41, 47], [1, 2, 4, 8]).astype("f").reshape(1, 2, 1, 4)
    checked(model, device, {"x": x}, tolerance=0)


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_an_ordinary_factor_is_folded(plan, kind):
    model, *_ = scaled_convolution(kind, "y = Mul (c, k)", [0.5, 0.01, -0.2, 0.1], [0, 0.3])
    assert [each.nodes for each in plan(model).sections if each.problem] == [(0, 1)]


def test_a_pad_that_wraps_more_than_once_stays_before_the_convolution(device):
    text = '(float[1,2,3] x) => (float y) { p = Pad <mode = "wrap"> (x, pads) y = Conv (p, w) }'
    w, x = np.ones((1, 2, 3), "f"), np.arange(6, dtype="f").reshape(1, 2, 3) ** 2
    session = InferenceSession(
        model_of(text, w=w * np.float32([1, 2, 4]), pads=[0, 0, 4, 0, 0, 5]), device=device
    )
    # ONNX Runtime 1.30 gets such a pad wrong.
    padded = np.pad(x[0].sum(0), (4, 5), "wrap")
    assert_close(
        session.run(None, {"x": x}), [np.correlate(padded, np.float32([1, 2, 4]))[None, None]]
    )
    assert session.report.nodes[0].detail == "window"
