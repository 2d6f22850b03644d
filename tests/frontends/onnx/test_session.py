import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import convsel
from convsel import ArgumentError, UnsupportedError, engine
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, block, checked, expected, feed_of, model_of

X = np.ones((1, 8, 6, 6), np.float32)


def test_a_block_is_three_launches_and_a_product(device):
    rows = checked(block(1), device)
    assert {name: row.fused_into for name, row in rows.items() if row.fused_into} == dict.fromkeys(
        "nsr", "a"
    )
    assert "residual" in rows["a"].problem and rows["scores"].method
    assert {row.place for row in rows.values()} == {"device"}


def test_symbolic_sizes_are_planned_as_they_come(device):
    session = InferenceSession(model := block(), device=device)
    (x,) = session.get_inputs()
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["N", 8, 6, 6])
    assert {row.place for row in session.report} == {"unplanned"}
    feeds = [feed_of(session, N=batch) for batch in (1, 2, 1, 2)]
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda feed: session.run(["scores", "y"], feed), feeds))
    for feed, own in zip(feeds, results, strict=True):
        assert_close(own[::-1], expected(model, feed))
    assert session.run(None, feed_of(session, N=0))[0].shape == (0, 8, 3, 3)


def test_tensors_stay_on_the_device(device):
    session = InferenceSession(model := block(1), device=device)
    results = session.run(None, {"x": convsel.Tensor.from_numpy(X, device=device)})
    assert_close([each.numpy() for each in results], expected(model, {"x": X}))


def test_a_shape_that_is_an_input_is_heeded_at_every_run(device):
    text = "(float[4,8] x, int64[2] s) => (float[?,?] y) { r = Relu (x) y = Reshape (r, s) }"
    session = InferenceSession(model_of(text), device=device)
    for shape in ((2, 16), (16, 2), (2, 16)):
        assert (
            session.run(None, {"x": np.ones((4, 8), "f"), "s": np.array(shape)})[0].shape == shape
        )


def test_outputs_share_no_memory_with_inputs_constants_or_each_other(device):
    text = """(float[4,8] x) => (float[4,8] a, float[4,8] b, float[32] c, float[8] d) {
        a = Identity (x)
        b = Relu (x)
        c = Reshape (b, flat)
        d = Identity (w)
    }"""
    session = InferenceSession(model := model_of(text, flat=[32], w=(8,)), device=device)
    feed = feed_of(session)
    for result, own in zip(session.run(None, feed), expected(model, feed), strict=True):
        assert_close([result], [own])
        result[...] = 7
    assert_close(session.run(None, feed), expected(model, feed_of(session)))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"z": X}, r"no input 'z'; it has \['x'\]"),
        (None, {"x": X, "z": X}, "no input 'z'"),
        (None, {}, "'x' is missing"),
        (None, {"x": X[:, :4]}, r"shape \(1, 4, 6, 6\), but the model takes \('N', 8, 6, 6\)"),
        (None, {"x": X.astype(float)}, "dtype float64, but the model takes float32"),
        (None, {"x": "cat"}, "must be a NumPy array"),
        (["z"], {"x": X}, "no output 'z'"),
    ],
)
def test_a_wrong_call_is_named(device, names, feed, message):
    with pytest.raises(ArgumentError, match=message):
        InferenceSession(block(), device=device).run(names, feed)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu (lost)", "nothing in it gives 'lost'"),
        ("y = Conv (x, w)", "Conv node 'y'.*do not fit the input"),
        ("y = Add (x, w)", "Add node 'y'.*broadcast"),
        ("y = Concat <axis = 1> (x, w)", "Concat node 'y'.*do not join"),
        ("y = Relu <slope = 1> (x)", "not a valid model.*slope"),
        ("y = com.microsoft.Unheard (x)", "Unheard node 'y' has no kernel"),
    ],
)
def test_a_damaged_graph_is_named(device, nodes, message):
    with pytest.raises(ArgumentError, match=message):
        InferenceSession(
            model_of(f"(float[1,8,6,6] x) => (float y) {{ {nodes} }}", w=(8, 3, 3, 3)),
            device=device,
        )


def test_a_damaged_file_is_named(device, tmp_path):
    (path := tmp_path / "cut.onnx").write_bytes(block().SerializeToString()[:-40])
    with pytest.raises(ArgumentError, match=r"cut\.onnx is truncated"):
        InferenceSession(path, device=device)
    (model := block()).graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ArgumentError, match="tensor 'w' cannot be read"):
        InferenceSession(model, device=device)


def test_a_model_too_large_is_refused_before_it_is_built(device, monkeypatch):
    monkeypatch.setattr(device, "facts", replace(device.facts, memory_bytes=2**20))
    with pytest.raises(UnsupportedError, match=r"too large for .* needs 2,097,152 bytes"):
        InferenceSession(
            model_of("(float[512,512] x) => (float y) { y = Relu (x) }"), device=device
        )


def test_a_session_says_that_it_cannot_be_pickled(device):
    with pytest.raises(TypeError, match="open another"):
        pickle.dumps(InferenceSession(block(), device=device))


def test_the_positional_arguments_are_onnx_runtimes(device, monkeypatch):
    monkeypatch.setenv("CONVSEL_DEVICE", device.name)
    model = block(1)
    session = InferenceSession(
        model.SerializeToString(), onnxruntime.SessionOptions(), ["CPUExecutionProvider"], [{}]
    )
    assert_close(session.run(None, {"x": X}), expected(model, {"x": X}))
    for each in (session, InferenceSession(model, None, ["CPUExecutionProvider"])):
        assert "fast_math" not in each.report.nodes[0].problem
    fast = InferenceSession(model, enable_fast_math=True)
    assert "fast_math" in fast.report.nodes[0].problem


@pytest.mark.parametrize("arguments", [("numpy",), (None, True), (None, False), ("cpu", True)])
def test_device_and_fast_math_by_position_are_refused(arguments):
    with pytest.raises(ArgumentError, match="device and enable_fast_math are keyword-only"):
        InferenceSession(block(), *arguments)


def test_an_array_of_another_library_on_the_host_is_taken(device):
    class Bare:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    session = InferenceSession(model := block(1), device=device)
    x = feed_of(session)["x"].transpose(0, 1, 3, 2)
    assert_close(session.run(None, {"x": Bare(x)}), expected(model, {"x": x}))


def test_a_size_that_has_been_met_is_not_planned_again(device, monkeypatch):
    text = """(float[N,8] x, int64[2] s) => (float y) {
        r = Relu (x)
        a = Atan (r)
        shaped = Reshape (a, s)
        y = Relu (shaped)
    }"""
    compiled, compile_graph = [], engine.compile_graph
    monkeypatch.setattr(engine, "compile_graph", lambda *a: compiled.append(a) or compile_graph(*a))
    session = InferenceSession(model_of(text), device=device)
    session.prepare(dims={"N": 2})
    for shape in ((4, 4), (2, 8), (4, 4), (2, 8)) * 2:
        (y,) = session.run(None, {"x": np.ones((2, 8), "f"), "s": np.array(shape)})
        assert y.shape == shape
    assert len(compiled) == 3


def test_convsel_check_catches_a_bug_in_a_kernel(device, plant, monkeypatch):
    plant("common/epilogue.h", "load_biases(conv->bias + WHOLE_CHANNEL(c));", "1;")
    text = "(float[1,5,5,16] x) => (float y) { y = MatMul (x, w) }"
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    session = InferenceSession(model_of(text, w=(16, 16)), device=device)
    with pytest.raises(convsel.KernelFault, match="wrong result"):
        session.run(None, feed_of(session))


@pytest.mark.parametrize("version", [None, 7])
def test_the_model_is_described_as_onnx_runtime_does(device, version):
    model = block()
    model.producer_name, model.doc_string, model.graph.doc_string = "maker", "whole", "graph"
    model.metadata_props.add(key="character", value="a\nb")
    if version:
        model.model_version = version
    session = InferenceSession(model, device=device)
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), None, session.get_providers())
    for name, value in vars(session.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)


@pytest.mark.parametrize("placement", ["auto", "device"])
def test_an_initializer_that_is_an_input_may_be_fed(device, placement):
    text = """(float[1,8,6,6] x, float[8,8,3,3] w, float[8] b) => (float y) {
        twice = Add (b, b)
        y = Conv (x, w, twice)
    }"""
    model = model_of(text, w=(8, 8, 3, 3), b=(8,))
    session = InferenceSession(model, device=device, placement=placement)
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_overridable_initializers()] == ["w", "b"]
    b, w = np.arange(8, dtype="f"), np.ones((8, 8, 3, 3), "f")
    for more in ({}, {"b": b}, {"b": -b}, {"w": w, "b": b}, {}):
        feed = feed_of(session) | more
        assert_close(session.run(None, feed), expected(model, feed))
    with pytest.raises(ArgumentError, match="'b' has shape"):
        session.run(None, {"x": X, "b": b[:3]})


@pytest.mark.opencl
def test_intra_op_num_threads_limits_the_device(device, monkeypatch):
    built, compile_graph = [], engine.compile_graph
    monkeypatch.setattr(
        engine, "compile_graph", lambda *a: built.append(compile_graph(*a)) or built[-1]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(model := block(40), options, device=device)
    assert_close(session.run(None, feed_of(session)), expected(model, feed_of(session)))
    units = {each.job.facts.compute_units for each in built[0].sections if each.job}
    assert units == {1 if device.facts.kind == "cpu" else device.facts.compute_units}
