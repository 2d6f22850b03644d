"""8-bit models: their epilogues, and dynamic quantization."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import convsel
from convsel.frontends.onnx import placement
from convsel.frontends.onnx.model.reader import read_model
from convsel.graph.target import Target
from convsel.onnx import InferenceSession
from convsel.selection.constraints import Constraints
from tests.cases import jobs, problem, slow
from tests.frontends.onnx.graphs import assert_close, block, expected, feed_of, model_of
from tests.frontends.onnx.quantized_graphs import QuantizedGraph
from tests.methods.test_mobile import mobile_jobs

DYNAMIC = """(float[N,C,H,W] x) => (float y) {
    q, scale, zero = DynamicQuantizeLinear (x)
    sums = ConvInteger <pads = [1,1,1,1], group = GROUPS> (q, w, zero, w_zero)
    real = Cast <to = 1> (sums)
    factor = Mul (scale, w_scale)
    scaled = Mul (real, factor)
    biased = Add (scaled, bias)
    added = Add (biased, x)
    y = Relu (added)
}"""
STATIC = """(uint8[N,C,H,W] x) => (uint8 y) {
    real = DequantizeLinear (x, quarter, zero)
    filters = DequantizeLinear <axis = 0> (w, w_scales, w_zeros)
    c = Conv <pads = [1,1,1,1], group = GROUPS> (real, filters, biases)
    first = QuantizeLinear (c, two, zero)
    again = DequantizeLinear (first, two, zero)
    added = Add (again, real)
    second = QuantizeLinear (added, two, zero)
    last = DequantizeLinear (second, two, zero)
    leaky = LeakyRelu <alpha = 0.25> (last)
    y = QuantizeLinear (leaky, two, zero)
}"""


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def layer(text, channels=16, groups=1, **constants):
    """A residual block with weights of the whole range, and an input for it."""
    rng = np.random.default_rng(0)
    scales, biases = 2.0 ** rng.integers(-11, -8, channels), rng.integers(-9, 9, channels) / 4
    weights = {
        "w": rng.integers(0, 256, (channels, channels // groups, 3, 3), np.uint8),
        "w_zero": np.uint8(131),
        "w_zeros": np.full(channels, 128, np.uint8),
        "w_scale": scales.astype("f")[:, None, None],
        "w_scales": scales.astype("f"),
        "bias": biases.astype("f")[:, None, None],
        "biases": biases.astype("f"),
        "quarter": np.float32(0.25),
        "two": np.float32(2),
        "zero": np.uint8(77),
    }
    x = rng.integers(0, 256, (2, channels, 9, 11), np.uint8)
    if text is DYNAMIC:
        x = x.astype("f") / 7 - 9
        del weights["zero"]
    return model_of(text.replace("GROUPS", str(groups)), **weights, **constants), {"x": x}


def launched(session):
    """The names of the nodes that have a launch of their own, other than a change of layout."""
    return [row.name for row in session.report if not row.fused_into and row.place == "device"]


@pytest.mark.parametrize(("text", "names"), [(DYNAMIC, ["q", "sums"]), (STATIC, ["c"])])
def test_all_that_follows_an_integer_convolution_is_in_its_epilogue(device, text, names):
    model, feed = layer(text)
    session = InferenceSession(model, device=device)
    for size in (9, 5):
        feed["x"] = feed["x"][:, :, :size]
        assert_close(session.run(None, feed), expected(model, feed), 0)
    assert launched(session) == names and not session.report.on_host


@pytest.mark.parametrize(
    ("text", "channels", "groups", "mobile"),
    [
        slow(DYNAMIC, 32, 1, False),
        slow(STATIC, 19, 19, False),
        slow(DYNAMIC, 32, 1, True),
        exhaustive(STATIC, 20, 1, False),
        exhaustive(DYNAMIC, 32, 32, False),
        exhaustive(STATIC, 20, 1, True),
        exhaustive(DYNAMIC, 19, 1, True),
        exhaustive(DYNAMIC, 32, 32, True),
    ],
)
def test_every_kernel_has_the_epilogue(device, monkeypatch, text, channels, groups, mobile):
    model, feed = layer(text, channels, groups)
    for dim, size in zip(
        model.graph.input[0].type.tensor_type.shape.dim, feed["x"].shape, strict=True
    ):
        dim.dim_value = size
    shape = f"src=2x{channels}x9x11 filters={channels}x3x3 pad=1,1,1,1 groups={groups}"
    p, choose = (
        problem(shape, "nhwc" if text is DYNAMIC or groups > 1 else "nchw", "u8*u8"),
        Target.choice,
    )
    # With VNNI, the weights' zero point decides which instruction a depthwise layer takes.
    steps = convsel.QuantizationInfo(p.weights_quantization.scale, 131 if text is DYNAMIC else 128)
    p = replace(p, weights_quantization=steps)
    for job in mobile_jobs(device, p) if mobile else jobs(p, device.facts_for(p.data_type)):

        def choice(target, q, constraints=None, name=job.name):
            if q.data_layout != p.data_layout:
                raise convsel.UnsupportedError("another layout")
            return choose(target, q, Constraints(variant=name))

        monkeypatch.setattr(Target, "choice", choice)
        session = InferenceSession(model, device=device)
        np.testing.assert_array_equal(session.run(None, feed), expected(model, feed), job.name)
        assert job.name in {row.variant for row in session.report}


@pytest.mark.parametrize("text", [DYNAMIC, STATIC])
def test_checking_holds_the_epilogue_to_the_oracle(device, monkeypatch, plant, text):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    model, feed = layer(text)
    assert_close(InferenceSession(model, device=device).run(None, feed), expected(model, feed), 0)
    plant("common/rescale.h", "GROUPS * WHOLE_COUT + 16", "GROUPS * WHOLE_COUT + 15")
    with pytest.raises(convsel.KernelFault, match="do not follow from the exact sums"):
        InferenceSession(model, device=device).run(None, feed)


@pytest.mark.parametrize(
    "values",
    [[0, 0], [1, 2.5], [-3, -0.5], [-1, 254], [-0.5, 254.5], [-1e-30, 1e-32], [-3e30, 1e30]],
)
def test_the_scale_and_zero_point_are_onnx_runtimes(device, values):
    model = model_of(
        "(float[N] x) => (uint8 y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear (x) }"
    )
    session = InferenceSession(model, device=device)
    for count in (2, 70_001):
        feed = {"x": np.linspace(*values, count, dtype="f")}
        assert_close(session.run(None, feed), expected(model, feed), 0)
    assert not session.report.on_host


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_the_largest_sums_are_exact_with_a_zero_point_that_is_fed(device, dtype):
    name, limits = np.dtype(dtype).name, np.iinfo(dtype)
    text = f"""({name}[1,64,8,8] x, {name} zero) => (int32 y) {{
        y = ConvInteger <pads = [1,1,1,1]> (x, w, zero)
    }}"""
    session = InferenceSession(
        model_of(text, w=np.full((8, 64, 3, 3), -128, np.int8)), device=device
    )
    taps = np.outer(*[[2, *[3] * 6, 2]] * 2)
    for value, zero in ((limits.max, limits.min), (limits.min, limits.max), (5, 5)):
        feed = {"x": np.full((1, 64, 8, 8), value, dtype), "zero": np.array(zero, dtype)}
        assert (session.run(None, feed)[0] == taps * 64 * -128 * (value - zero)).all()
    assert not session.report.on_host


def test_shuffled_channels_keep_their_scales(device):
    text = STATIC.replace("LeakyRelu <alpha = 0.25> (last)", "Conv (last, filters)").replace(
        "added = Add (again, real)",
        """split = Reshape (again, halves)
        turned = Transpose <perm = [0,2,1,3,4]> (split)
        added = Reshape (turned, whole)""",
    )
    model, feed = layer(text, halves=np.array([0, 2, 8, 9, 11]), whole=np.array([0, 16, 9, 11]))
    assert_close(InferenceSession(model, device=device).run(None, feed), expected(model, feed), 0)


def test_a_transposed_convolution_is_rescaled_in_each_phase(device):
    text = """(uint8[1,3,4,5] x) => (uint8 y) {
        real = DequantizeLinear (x, half)
        filters = DequantizeLinear <axis = 1> (w, w_scales, w_zeros)
        c = ConvTranspose <strides = [2,3]> (real, filters, bias)
        y = QuantizeLinear (c, eight, zero)
    }"""
    rng, scales = np.random.default_rng(0), {"half": np.float32(0.5), "eight": np.float32(8)}
    w, bias = rng.integers(-9, 9, (3, 5, 3, 2), np.int8), np.arange(5, dtype="f") * 10
    scales |= {"w_scales": np.float32([1, 0.5, 2, 1, 0.25]), "w_zeros": np.int8([0, 1, -2, 0, 3])}
    model = model_of(text, w=w, bias=bias, zero=np.uint8(99), **scales)
    session = InferenceSession(model, device=device)
    feed = {"x": rng.integers(0, 256, (1, 3, 4, 5), np.uint8)}
    assert_close(session.run(None, feed), expected(model, feed), 0)
    assert launched(session) == ["c"]


@pytest.mark.parametrize(("weights", "per_channel"), [("QUInt8", False), ("QInt8", True)])
def test_the_quantizers_dynamic_model_is_wholly_on_the_device(
    device, tmp_path, weights, per_channel
):
    onnx.save(block(), path := tmp_path / "model.onnx")
    kind = quantization.QuantType[weights]
    quantization.quantize_dynamic(
        path, path, None, per_channel, reduce_range=True, weight_type=kind
    )
    session = InferenceSession(path, device=device)
    feed = feed_of(session, N=3)
    assert_close(session.run(None, feed), expected(onnx.load(path), feed), 1e-2)
    assert not session.report.on_host
    assert not {"Cast", "Mul"} & {row.operator for row in session.report if not row.fused_into}


def test_a_cpu_keeps_dynamic_convolutions_and_leaves_dynamic_matrix_products():
    assert not placement.nodes_for_host(read_model(layer(DYNAMIC)[0]))
    text = """(float[1,N,64] x) => (int32 y) {
        q, scale, zero = DynamicQuantizeLinear (x)
        y = MatMulInteger (q, w, zero)
    }"""
    model = read_model(model_of(text, w=np.ones((64, 64), np.int8)))
    assert len(placement.nodes_for_host(model)) == 2


@pytest.mark.parametrize(
    "seed",
    [*range(3), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(3, 60))],
)
def test_random_quantized_graphs_agree_with_onnx_runtime(device, seed):
    graph = QuantizedGraph(seed)
    session = InferenceSession(graph.model(), device=device)
    assert_close(session.run(None, graph.feed), [graph.values[n] for n in graph.outputs], 1e-6)
    assert not {"Conv", "ConvInteger"} & {row.operator for row in session.report.on_host}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_every_entry_of_an_activations_table_is_reached(device, dtype):
    name, zero = np.dtype(dtype).name, dtype(np.iinfo(dtype).min + 99)
    text = f"""({name}[1,32,8,32] x) => ({name} y) {{
        real = DequantizeLinear (x, step, zero)
        filters = DequantizeLinear (w, one)
        c = Conv (real, filters)
        stored = QuantizeLinear (c, step, zero)
        again = DequantizeLinear (stored, step, zero)
        bent = HardSwish (again)
        y = QuantizeLinear (bent, fine, zero)
    }}"""
    identity, scales = np.eye(32, dtype=np.int8)[..., None, None], np.float32([1, 2**-5, 0.0311])
    model = model_of(text, w=identity, zero=zero, one=scales[0], step=scales[1], fine=scales[2])
    feed = {"x": (np.arange(8192) * 37 // 5).astype(dtype).reshape(1, 32, 8, 32)}
    session = InferenceSession(model, device=device)
    np.testing.assert_array_equal(session.run(None, feed), expected(model, feed))
    assert launched(session) == ["c"] and len(np.unique(feed["x"])) == 256


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 83), (np.int8, 19), slow(np.int8, 64)])
def test_bytes_are_pooled_and_padded_as_whole_words(device, dtype, channels):
    name = np.dtype(dtype).name
    text = f"""({name}[2,7,9,{channels}] pixels) => ({name} z) {{
        x = Transpose <perm = [0,3,1,2]> (pixels)
        pooled = MaxPool <kernel_shape = [3,2], strides = [2,1], pads = [1,1,1,0]> (x)
        y = Pad (pooled, pads, fill)
        z = Transpose <perm = [0,2,3,1]> (y)
    }}"""
    model = model_of(
        text, pads=np.array([0, 0, 1, 2, 0, 0, 0, 1]), fill=np.array(201).astype(dtype)
    )
    feed = {"pixels": np.random.default_rng(0).integers(0, 256, (2, 7, 9, channels)).astype(dtype)}
    session = InferenceSession(model, device=device)
    np.testing.assert_array_equal(session.run(None, feed), expected(model, feed))
    assert not session.report.on_host
