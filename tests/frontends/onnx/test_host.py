"""The nodes that run on ONNX Runtime."""

import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnx_ir
import pytest

from convsel import ArgumentError, UnsupportedError
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, block, checked, expected, feed_of, model_of
from tests.interrupts import interrupted_after


@pytest.fixture(params=["kernels", "numpy"])
def any_device(request, device):
    return device if request.param == "kernels" else "numpy"


def pieces_of(rows):
    return {name: row.piece for name, row in rows.items() if row.place == "host"}


def test_the_numpy_device_runs_the_whole_model_in_one_piece():
    rows = checked(block(1), "numpy")
    assert all("NumPy device" in row.detail and row.piece == 1 for row in rows.values())


def test_an_lstm_heeds_its_sequence_lengths(any_device):
    text = """(float[5,2,3] x, int32[2] lengths) => (float[5,1,2,4] y, float[1,2,4] last) {
        r = Relu (x)
        y, last = LSTM <hidden_size = 4> (r, w, u, , lengths)
    }"""
    x = np.random.default_rng(0).random((5, 2, 3), np.float32)
    feed = {"x": x, "lengths": np.array([5, 2], np.int32)}
    checked(model_of(text, w=(1, 16, 3), u=(1, 16, 4)), any_device, feed)


def test_max_pool_gives_the_indices_of_its_maxima(any_device):
    text = """(float[1,1,3,4] x) => (float[1,1,2,3] y, int64[1,1,2,3] indices) {
        y, indices = MaxPool <kernel_shape = [2,2]> (x)
    }"""
    feed = {"x": np.arange(12, dtype="f").reshape(1, 1, 3, 4)}
    (indices,) = InferenceSession(model_of(text), device=any_device).run(["indices"], feed)
    assert indices.ravel().tolist() == [5, 6, 7, 9, 10, 11]


def test_indices_that_nothing_reads_leave_the_pool_on_the_device(device):
    text = "(float[1,1,3,4] x) => (float y) { y, unused = MaxPool <kernel_shape = [2,2]> (x) }"
    assert checked(model_of(text), device)["y"].place == "device"


@pytest.mark.parametrize("node", ["BatchNormalization (x, g, b, b, g)", "Softmax (x)"])
@pytest.mark.parametrize("kind", ["float", "double"])
def test_old_operator_sets_keep_their_meaning_in_a_branch(any_device, node, kind):
    text = f"""({kind}[2,3,4] x, bool which) => ({kind}[2,3,4] y) {{
        y = If (which) <then_branch = t () => ({kind}[2,3,4] a) {{ a = {node} }},
                        else_branch = e () => ({kind}[2,3,4] a) {{ a = Neg (x) }}>
    }}"""
    dtype = np.dtype(kind[0])
    model = model_of(text, 11, dtype, g=np.arange(1, 4, dtype=dtype), b=(3,))
    x = np.random.default_rng(0).random((2, 3, 4)).astype(dtype)
    for which in (True, False):
        checked(model, any_device, {"x": x, "which": np.array(which)})


def test_batch_norm_in_training_mode_uses_the_batch_though_its_statistics_are_unread(any_device):
    text = """(float[4,3,5] x) => (float[4,3,5] y) {
        y, mean, variance = BatchNormalization <training_mode = 1> (x, g, b, b, g)
    }"""
    checked(model_of(text, g=np.arange(1, 4, dtype="f"), b=(3,)), any_device)


def test_stft_takes_a_signal_of_rank_two(any_device):
    text = "(float[1,64] x) => (float y) { t = Tanh (x) y = STFT (t, step, window) }"
    checked(model_of(text, 17, step=np.array(4), window=np.hanning(16).astype("f")), any_device)


def test_sizes_may_depend_on_the_data(device):
    model = model_of("""(float[4,8] x) => (float[?] y) {
        r = Relu (x)
        places = NonZero (r)
        rows = Transpose (places)
        picked = GatherND (r, rows)
        y = Relu (picked)
    }""")
    session = InferenceSession(model, device=device)
    for shift in (1, -9, 0):
        feed = {"x": feed_of(session)["x"] + shift}
        assert_close(session.run(None, feed), expected(model, feed))
    assert [row.piece for row in session.report] == [None, 1, 1, 1, None]


def test_the_host_is_called_as_seldom_as_the_graph_allows(device):
    text = """(float[4,8] x) => (float[4,8] y) {
        a = Atan (x)
        r = Relu (x)
        b = Atan (r)
        turned = Transpose (b)
        product = Einsum <equation = "ij,jk"> (turned, a)
        size = Shape (product)
        top = ArgMax (product)
        more = Add (top, top)
        spread = Expand (more, size)
        real = Cast <to = 1> (spread)
        between = Relu (product)
        shaped = Reshape (between, size)
        c = Atan (shaped)
        d = Einsum <equation = "ij,jk"> (a, c)
        y = Einsum <equation = "ij,jk"> (d, real)
    }"""
    first = ("a", "b", "turned", "product", "size", "top", "more", "spread", "real")
    rows = checked(model_of(text), device)
    assert pieces_of(rows) == dict.fromkeys(first, 1) | dict.fromkeys("cdy", 2)


def test_a_branch_that_the_shapes_decide_runs_on_the_device(device):
    text = """(float[N,8] x) => (float[N,8] y) {
        size = Size (x)
        is_small = Less (size, limit)
        y = If (is_small) <
            then_branch = t () => (float[1,8] a) { a = Add (x, w) },
            else_branch = e () => (float[1,8] a) { a = Constant <value_float = 2.0> () }
        >
    }"""
    session = InferenceSession(model := model_of(text, w=(8,), limit=np.array(20)), device=device)
    assert session.run(None, feed_of(session, N=3)) == [2]
    feed = feed_of(session, N=2)
    assert_close(
        session.run(None, feed),
        [feed["x"] + onnx.numpy_helper.to_array(model.graph.initializer[0])],
    )
    assert not session.report.on_host and session.report.nodes[-1].detail == "elementwise"


def test_sequences_and_strings_pass_between_pieces(any_device):
    text = """(float[4,8] x, string[2] words) => (seq(float[?,8]) all, string[2] same) {
        parts = SplitToSequence (x)
        first = SequenceAt (parts, zero)
        r = Relu (first)
        all = SequenceInsert (parts, r)
        same = Identity (words)
    }"""
    model, words = model_of(text, zero=np.array(0)), np.array(["a", "b"], object)
    feed = {"x": np.linspace(-1, 1, 32, dtype="f").reshape(4, 8), "words": words}
    parts, same = InferenceSession(model, device=any_device).run(None, feed)
    assert_close(parts, expected(model, feed)[0])
    assert same.tolist() == ["a", "b"]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4"])
def test_types_that_numpy_lacks_go_in_and_out(any_device, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    number = int(onnx_ir.DataType.from_numpy(dtype))
    kind = onnx.TensorProto.DataType.Name(number).lower()
    nodes = f"a = Cast <to = 1> (x) b = Neg (a) y = Cast <to = {number}> (b)"
    text = f"({kind}[3] x) => ({kind}[3] y) {{ {nodes} }}"
    session = InferenceSession(model_of(text, 21), device=any_device)
    (y,) = session.run(None, {"x": np.array([1, -2, 6], dtype)})
    assert y.dtype == dtype and y.astype(float).tolist() == [-1, 2, -6]


def test_a_convolution_in_float64_runs_though_onnx_runtime_lacks_it(any_device):
    text = "(double[1,2,5] x) => (double y) { n = Neg (x) c = Conv (n, w) y = Neg (c) }"
    w, x = np.full((1, 2, 1), 1 + 2.0**-40), np.arange(10.0).reshape(1, 2, 5)
    (y,) = InferenceSession(model_of(text, w=w), device=any_device).run(None, {"x": x})
    np.testing.assert_allclose(y, (x * w).sum(1, keepdims=True), 1e-14)


def test_a_model_may_be_newer_than_onnx_runtime(any_device):
    text = "(float[4] x) => (float[4] y) { y = Atan (x) }"
    session = InferenceSession(model_of(text, onnx.defs.onnx_opset_version()), device=any_device)
    assert_close(session.run(None, {"x": np.ones(4, "f")}), [np.full(4, np.pi / 4, "f")])


def test_random_numbers_are_not_folded(any_device):
    text = "(float[64] x) => (float[64] y) { r = RandomUniform <shape = [64]> () y = Add (x, r) }"
    session, feed = InferenceSession(model_of(text), device=any_device), {"x": np.zeros(64, "f")}
    assert not np.array_equal(session.run(None, feed), session.run(None, feed))


def test_an_unknown_operator_is_refused_before_the_sizes_are_known(any_device):
    text = "(float[N] x) => (float y) { r = Relu (x) y = com.microsoft.Unheard (r) }"
    with pytest.raises(UnsupportedError, match="Unheard node 'y' has no kernel"):
        InferenceSession(model_of(text), device=any_device)


def test_a_node_that_fails_on_its_data_is_named(any_device):
    text = "(int64[2] i) => (float y) { j = Abs (i) picked = Gather (w, j) y = Atan (picked) }"
    session = InferenceSession(model_of(text, w=(4,)), device=any_device)
    with pytest.raises(ArgumentError, match=r"Gather node 'picked' failed.*out of data bounds"):
        session.run(None, {"i": np.array([0, 9])})


def test_a_profile_times_each_node_on_the_host(device):
    text = "(float[4,8] x) => (float y) { r = Relu (x) a = Atan (r) y = Atan (a) }"
    session = InferenceSession(model_of(text), device=device)
    assert all(row.seconds > 0 for row in session.profile(feed_of(session), 1))


def test_ctrl_c_ends_a_long_loop_and_the_session_still_works(any_device):
    text = """(float[4] x, int64 count) => (float[4] y) {
        y = Loop (count, , x) <body = b (int64 i, bool go, float[4] a) => (bool on, float[4] n) {
            on = Identity (go)
            n = Neg (a)
        }>
    }"""
    session, x = InferenceSession(model_of(text), device=any_device), np.ones(4, "f")
    session.run(None, {"x": x, "count": np.array(1)})
    start = time.monotonic()
    with pytest.raises(KeyboardInterrupt), interrupted_after(0.3):
        session.run(None, {"x": x, "count": np.array(10**12)})
    assert time.monotonic() - start < 2.3
    assert "convsel-onnxruntime" not in [thread.name for thread in threading.enumerate()]
    assert_close(session.run(None, {"x": x, "count": np.array(3)}), [-x])


def test_a_resize_on_the_host_takes_its_sizes_from_an_input():
    text = "(float[1,N] x, int64[2] sizes) => (float y) { y = Resize (x, , , sizes) }"
    session = InferenceSession(model := model_of(text), device="numpy")
    for size in (20, 7):
        feed = {"x": np.arange(size, dtype="f")[None], "sizes": np.array([1, 6])}
        assert_close(session.run(None, feed), expected(model, feed))


def test_a_loop_that_makes_no_iteration_keeps_the_shape_of_its_output(any_device):
    text = """(float[2,3] x, int64 count) => (float[?,2,3] y) {
        y = Loop (count, "") <body = b (int64 i, bool go) => (bool on, float[2,3] n) {
            on = Identity (go)
            n = Neg (x)
        }>
    }"""
    for count in (0, 2):
        checked(model_of(text), any_device, {"x": np.ones((2, 3), "f"), "count": np.array(count)})
