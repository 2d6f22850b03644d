"""A session compiles a model once, and then only binds each new size."""

import gc
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper

from convsel import ArgumentError
from convsel.frontends.onnx.planner import Planner
from convsel.frontends.onnx.stages import CompiledStage
from convsel.onnx import InferenceSession
from convsel.runtime.opencl.executable import OpenCLWeights
from convsel.runtime.opencl.launches import Launcher
from tests.frontends.onnx.graphs import assert_close, expected, model_of
from tests.frontends.onnx.random_graphs import RandomGraph

DETECTOR = """
(float[N,3,H,W] x) => (float[N,2,H2,W2] y, float[N,T,8] tokens) {
    a = Conv <strides = [2,2], auto_pad = "SAME_UPPER"> (x, stem)
    r = Relu (a)
    p = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (r)
    d = Conv <group = 8, pads = [1,1,1,1]> (p, depthwise)
    g = GlobalAveragePool (d)
    e = Mul (d, g)
    shape = Shape (r)
    u = Resize <mode = "linear"> (e, , , shape)
    c = Concat <axis = 1> (u, r)
    y = ConvTranspose <strides = [2,2]> (c, up)
    leading = Slice (shape, zero, two)
    flat_shape = Concat <axis = 0> (leading, minus_one)
    flat = Reshape (u, flat_shape)
    moved = Transpose <perm = [0,2,1]> (flat)
    summed = CumSum (moved, axis)
    product = MatMul (summed, matrix)
    tokens = Softmax (product)
}"""
WEIGHTS = {
    "stem": (8, 3, 3, 3),
    "depthwise": (8, 1, 3, 3),
    "up": (16, 2, 2, 2),
    "matrix": np.eye(8, dtype="f") / 1000,
    "zero": [0],
    "two": [2],
    "minus_one": [-1],
    "axis": 2,
}
SIZES = [(2, 3, 90, 101), (3, 3, 97, 88), (5, 3, 120, 120), (2, 3, 101, 90)]


def feed_for(shape):
    return {"x": np.random.default_rng(0).standard_normal(shape).astype("f")}


@pytest.fixture
def counts(monkeypatch):
    """How often a stage is compiled, kernels are made, and weights are loaded."""
    found = dict.fromkeys(("_compile", "build", "load"), 0)

    def count(owner, name):
        real = getattr(owner, name)

        def counting(*arguments, **keywords):
            found[name] += 1
            return real(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counting)

    for pair in zip((Planner, Launcher, OpenCLWeights), found, strict=True):
        count(*pair)
    return found


def test_a_new_size_builds_no_program_and_packs_no_weight(device, counts):
    model = model_of(DETECTOR, **WEIGHTS)
    session, first = InferenceSession(model, device=device), None
    for shape in SIZES * 2:
        assert_close(session.run(None, feed_for(shape)), expected(model, feed_for(shape)), 1e-4)
        first = first or dict(counts)
    assert counts["_compile"] >= 2 and not session.report.notes
    if device.facts.kind == "cpu":  # a GPU's vectors depend on the alignment of each size
        assert counts == first


def test_a_result_does_not_depend_on_the_sizes_that_ran_before(device):
    model, results = model_of(DETECTOR, **WEIGHTS), []
    for order in (SIZES, SIZES[::-1]):
        session = InferenceSession(model, device=device)
        results.append({shape: session.run(None, feed_for(shape)) for shape in order})
    for shape in SIZES:
        for pair in zip(results[0][shape], results[1][shape], strict=True):
            np.testing.assert_array_equal(*pair)


def test_a_session_still_works_after_a_size_that_it_cannot_take(device):
    text = "(float[1,3,H,W] x) => (float[1,4,A,B] y) { y = Conv (x, w) }"
    model = model_of(text, w=(4, 3, 5, 5))
    session = InferenceSession(model, device=device)
    session.run(None, feed_for((1, 3, 40, 40)))
    with pytest.raises(ArgumentError, match="kernel spans 5 in width"):
        session.run(None, feed_for((1, 3, 40, 4)))
    with pytest.raises(ArgumentError, match="limit"):
        session.prepare(dims={"H": 10**5, "W": 10**5})
    feed = feed_for((1, 3, 41, 47))
    assert_close(session.run(None, feed), expected(model, feed))


def test_each_size_is_profiled_with_its_own_plan(device):
    session = InferenceSession(model_of(DETECTOR, **WEIGHTS), device=device)
    for shape in SIZES[:3]:
        assert all(row.seconds for row in session.profile(feed_for(shape), 1) if row.method)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 30))]
)
def test_a_random_graph_is_right_at_other_sizes(device, seed):
    graph = RandomGraph(1000 + seed)
    shape = graph.feed["x"].shape
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None] * len(shape))
    model = graph._model(graph.nodes, [x], graph.outputs, graph.constants)
    session = InferenceSession(model, device=device)
    feeds = [graph.feed]
    for _ in range(6):
        changes = graph.rng.integers(-1, 4, len(shape)) * (graph.rng.random(len(shape)) < 0.6)
        changes[1] = 0
        feeds.append({"x": graph.quarters(np.maximum(shape + changes, 1))})
    for feed in feeds:
        try:
            wanted = expected(model, feed)
        except Exception:
            continue
        if all(each.size and np.isfinite(each).all() for each in wanted):
            assert_close(session.run(None, feed), wanted, 2e-4)
            assert not session.report.notes


def test_a_fed_parameter_that_the_caller_overwrites_does_not_change_later_sizes():
    model = model_of("(float[1,1,H,W] x, float[4] s) => (float[1,1,A,B] y) { y = Resize (x, , s) }")
    session, scales = InferenceSession(model), np.array([1, 1, 2, 2], "f")
    session.run(None, {**feed_for((1, 1, 8, 8)), "s": scales})
    feed = {**feed_for((1, 1, 10, 10)), "s": scales.copy()}
    scales[2:] = 3
    assert_close(session.run(None, feed), expected(model, feed))


def test_a_later_stage_is_compiled_again_with_a_tensor_that_an_earlier_one_shaped():
    model = model_of(
        """
        (float[H,W] x) => (float[H,B] y) {
            shape = Shape (x)
            twos = ConstantOfShape <value = float[1] {2.0}> (shape)
            summed = CumSum (x, axis)
            y = Concat <axis = 1> (summed, twos)
        }""",
        axis=1,
    )
    session = InferenceSession(model)
    for shape in (20, 20), (3, 2), (5, 6), (30, 30), (9, 31):
        assert_close(session.run(None, feed_for(shape)), expected(model, feed_for(shape)))


def test_the_masks_of_earlier_sizes_are_not_all_kept(monkeypatch):
    model = model_of(
        """
        (float[T,T] x) => (float[T,T] y) {
            shape = Shape (x)
            ones = ConstantOfShape <value = float[1] {1.0}> (shape)
            mask = Trilu (ones)
            y = Add (x, mask)
        }"""
    )
    session, bound, bind = InferenceSession(model), weakref.WeakSet(), CompiledStage.bind

    def binding(compiled, values):
        bound.add(stage := bind(compiled, values))
        return stage

    monkeypatch.setattr(CompiledStage, "bind", binding)
    for size in range(1000, 1016):
        session.run(None, feed_for((size, size)))
    gc.collect()
    assert 1 <= len(bound) <= 4
