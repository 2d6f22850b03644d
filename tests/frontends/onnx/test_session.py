import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

import convsel
from convsel import ArgumentError, UnsupportedError
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, block, checked, expected, feed_of, model_of

pytestmark = pytest.mark.opencl

X = np.ones((1, 8, 6, 6), np.float32)


def test_a_block_is_three_launches_and_a_product(device):
    rows = checked(block(1), device)
    assert {name: row.fused_into for name, row in rows.items() if row.fused_into} == dict.fromkeys(
        "nsr", "a"
    )
    assert "residual" in rows["a"].problem and rows["scores"].method
    assert {row.place for row in rows.values()} == {"device"}


def test_symbolic_sizes_are_planned_as_they_come(device):
    session = InferenceSession(model := block(), device)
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
    session = InferenceSession(model := block(1), device)
    results = session.run(None, {"x": convsel.Tensor.from_numpy(X, device=device)})
    assert_close([each.numpy() for each in results], expected(model, {"x": X}))


def test_the_numpy_device_says_that_all_is_on_the_host():
    rows = checked(
        model_of("(float[2,4] x) => (float[2,4] y) { a = Relu(x) y = Tanh(a) }"), "numpy"
    )
    assert all("NumPy device" in row.detail for row in rows.values())


def test_other_operators_run_on_the_host_and_may_decide_sizes(device):
    model = model_of("""(float[4,8] x) => (float[?] y) {
        r = Relu (x)
        places = NonZero (r)
        rows = Transpose (places)
        picked = GatherND (r, rows)
        y = Relu (picked)
    }""")
    session = InferenceSession(model, device)
    assert [row.name for row in session.report.on_host] == ["places", "picked"]
    for shift in (0, 1, -9):
        feed = {"x": feed_of(session)["x"] + shift}
        assert_close(session.run(None, feed), expected(model, feed))
    session.run(None, feed_of(session))
    assert [row.place for row in session.report] == ["device", "host", "host", "host", "device"]


def test_a_branch_reads_values_from_outside(device):
    text = """(float[4,8] x, bool which) => (float[4,8] y) {
        r = Relu (x)
        y = If (which) <then_branch = t () => (float[4,8] a) { a = Add (r, w) },
                        else_branch = e () => (float[4,8] b) { b = Neg (r) }>
    }"""
    for which in (True, False):
        checked(
            model_of(text, w=(8,)),
            device,
            {"x": X.ravel()[:32].reshape(4, 8), "which": np.array(which)},
        )


def test_a_shape_that_is_an_input_is_heeded_at_every_run(device):
    text = "(float[4,8] x, int64[2] s) => (float[?,?] y) { r = Relu (x) y = Reshape (r, s) }"
    session = InferenceSession(model_of(text), device)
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
    session = InferenceSession(model := model_of(text, flat=[32], w=(8,)), device)
    feed = feed_of(session)
    for result, own in zip(session.run(None, feed), expected(model, feed), strict=True):
        assert_close([result], [own])
        result[...] = 7
    assert_close(session.run(None, feed), expected(model, feed_of(session)))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (None, {"z": X}, r"no input 'z'; it has \['x'\]"),
        (None, {}, "'x' is missing"),
        (None, {"x": X[:, :4]}, r"shape \(1, 4, 6, 6\), but the model takes \('N', 8, 6, 6\)"),
        (None, {"x": X.astype(float)}, "dtype float64, but the model takes float32"),
        (None, {"x": "cat"}, "must be a NumPy array"),
        (["z"], {"x": X}, "no output 'z'"),
    ],
)
def test_a_wrong_call_is_named(device, names, feed, message):
    with pytest.raises(ArgumentError, match=message):
        InferenceSession(block(), device).run(names, feed)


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
            model_of(f"(float[1,8,6,6] x) => (float y) {{ {nodes} }}", w=(8, 3, 3, 3)), device
        )


def test_a_damaged_file_is_named(device, tmp_path):
    (path := tmp_path / "cut.onnx").write_bytes(block().SerializeToString()[:-40])
    with pytest.raises(ArgumentError, match=r"cut\.onnx is truncated"):
        InferenceSession(path, device)
    (model := block()).graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ArgumentError, match="tensor 'w' cannot be read"):
        InferenceSession(model, device)


def test_a_model_too_large_is_refused_before_it_is_built(device, monkeypatch):
    monkeypatch.setattr(device, "facts", replace(device.facts, memory_bytes=2**20))
    with pytest.raises(UnsupportedError, match=r"too large for .* needs 2,097,152 bytes"):
        InferenceSession(model_of("(float[512,512] x) => (float y) { y = Relu (x) }"), device)


def test_a_session_says_that_it_cannot_be_pickled(device):
    with pytest.raises(TypeError, match="open another"):
        pickle.dumps(InferenceSession(block(), device))


def saved_with_external_data(folder, model):
    path = folder / "model.onnx"
    (folder / "weights").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=64)
    return path


def test_the_cache_follows_the_external_data_and_survives_damage(device, tmp_path, cache):
    feed = {"x": X}
    for factor in (1, 2):
        model = block(1)
        w = onnx.numpy_helper.to_array(model.graph.initializer[0]) * factor
        model.graph.initializer[0].raw_data = w.tobytes()
        wanted, path = expected(model, feed), saved_with_external_data(tmp_path, model)
        assert_close(InferenceSession(path, device).run(None, feed), wanted)
    (entry,) = (cache / "networks").iterdir()
    entry.write_bytes(entry.read_bytes().replace(w.tobytes()[:8], bytes(8)))
    assert_close(InferenceSession(path, device).run(None, feed), wanted)
    (tmp_path / "weights").unlink()
    with pytest.raises(ArgumentError, match="cannot be read"):
        InferenceSession(path, device)


def test_another_process_runs_a_known_model_without_importing_onnx(device, tmp_path, cache):
    text = "(float[1,80] x) => (float[1,80] y) { y = MatMul (x, w) }"
    onnx.save(model := model_of(text, w=(80, 80)), path := tmp_path / "model.onnx")
    InferenceSession(path, device)
    script = (
        "import sys, numpy, convsel.onnx\n"
        "session = convsel.onnx.InferenceSession(sys.argv[1])\n"
        "(y,) = session.run(None, {'x': numpy.ones((1, 80), 'f')})\n"
        "print('onnx' in sys.modules, y.sum())"
    )
    imported, total = subprocess.check_output(
        [sys.executable, "-c", script, path], text=True
    ).split()
    assert imported == "False"
    assert float(total) == pytest.approx(
        expected(model, {"x": np.ones((1, 80), "f")})[0].sum(), 1e-4
    )
