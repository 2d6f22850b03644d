"""What a CPU leaves to ONNX Runtime although there are kernels for it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import convsel
from convsel import ArgumentError
from convsel.frontends.onnx import placement
from convsel.frontends.onnx.model.reader import read_model
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import (
    BLOCK,
    BLOCK_WEIGHTS,
    assert_close,
    checked,
    expected,
    feed_of,
    model_of,
)
from tests.frontends.onnx.test_values import check_random_graph

ENCODER_AND_DECODER = """(int64[1,N] ids) => (float[1,64,?] y) {
    embedded = Gather (table, ids)
    turned = Transpose <perm = [0,2,1]> (embedded)
    small = Conv (turned, pointwise)
    encoded = Relu (small)
    summed = CumSum (encoded, axis)
    size = Shape (summed)
    same = Reshape (summed, size)
    long = ConvTranspose <strides = [16]> (same, up)
    wide = Conv (long, taps)
    y = Tanh (wide)
}"""
WEIGHTS = {"table": (9, 8), "pointwise": (8, 8, 1), "up": (8, 128, 16), "taps": (64, 128, 15)}


@pytest.fixture(autouse=True)
def by_cost(monkeypatch, device):
    monkeypatch.delenv("CONVSEL_PLACEMENT")
    if device.facts.kind != "cpu":
        pytest.skip("only a CPU divides a model by cost")


def block(batch="N"):
    """A small convolution, after a node that has no kernel."""
    text = BLOCK.replace("[N", f"[{batch}").replace(
        "a = Conv <pads = [1,1,1,1]> (x,", "t = Atan (x) a = Conv <pads = [1,1,1,1]> (t,"
    )
    return model_of(text, **BLOCK_WEIGHTS)


def places(session):
    return {row.name: row.place for row in session.report}


def test_a_model_that_would_not_gain_runs_wholly_on_onnx_runtime(device, monkeypatch):
    monkeypatch.delattr(convsel.engine, "compile_graph")
    session = InferenceSession(model := block(), device=device)
    assert set(places(session).values()) == {"host"}
    assert "whole model runs on ONNX Runtime" in str(session.report)
    session.prepare(dims={"N": 2})
    for batch in (1, 3):
        feed = feed_of(session, N=batch)
        assert_close(session.run(["scores", "y"], feed)[::-1], expected(model, feed))
    assert all(row.seconds > 0 for row in session.profile(feed, 1))


def test_only_the_part_that_gains_is_on_the_device_whatever_the_sizes(device):
    model = model_of(ENCODER_AND_DECODER, axis=np.array(2), **WEIGHTS)
    session = InferenceSession(model, device=device)
    for length in (2, 40, 5):
        feed = {"ids": np.arange(length)[None] % 9}
        assert_close(session.run(None, feed), expected(model, feed))
        on_host = {row.name: row.piece for row in session.report.on_host}
        assert on_host == dict.fromkeys(["embedded", "turned", "small", "encoded", "summed"], 1)
    assert "would not speed up" in session.report.nodes[2].detail


def test_a_convolutional_model_stays_on_the_device(device):
    text = "(float[1,64,H,W] x) => (float y) { c = Conv (x, w) y = Relu (c) }"
    feed = {"x": np.ones((1, 64, 5, 5), "f")}
    rows = checked(model_of(text, w=(64, 64, 3, 3)), device, feed)
    assert {row.place for row in rows.values()} == {"device"}


def test_the_keyword_a_gpu_and_tensor_inputs_keep_a_model_on_the_device(device, monkeypatch):
    model = model_of("(float[N,8] x) => (float y) { y = Relu (x) }")
    assert not InferenceSession(model, device=device, placement="device").report.on_host
    session, x = InferenceSession(model, device=device), -np.ones((2, 8), "f")
    assert session.report.on_host
    (y,) = session.run(None, {"x": convsel.Tensor.from_numpy(x, device=device)})
    assert not y.numpy().any()
    monkeypatch.setattr(device, "facts", replace(device.facts, kind="gpu"))
    assert not InferenceSession(model, device=device).report.on_host
    with pytest.raises(ArgumentError, match="placement must be 'auto' or 'device'"):
        InferenceSession(model, placement="host")


def test_what_onnx_runtime_refuses_runs_on_the_kernels(device):
    text = """(float[1,1,8] x) => (float y) {
        s = Sign (x)
        y = Conv <auto_pad = "SAME_UPPER", dilations = [2]> (s, w)
    }"""
    session = InferenceSession(model_of(text, w=np.ones((1, 1, 3), "f")), device=device)
    (y,) = session.run(None, {"x": np.ones((1, 1, 8), "f")})
    assert y.ravel().tolist() == [2, 2, 3, 3, 3, 3, 2, 2]


def test_optimizations_that_change_results_stay_off(device):
    text = """(float[1,1,4,4] x) => (float y) {
        padded = Pad (x, pads)
        y = MaxPool <kernel_shape = [3,3]> (padded)
    }"""
    model = model_of(text, pads=np.array([0, 0, 1, 1] * 2))
    assert checked(model, device, {"x": -np.ones((1, 1, 4, 4), "f")})["y"].place == "host"


def test_a_wrong_input_is_named_and_the_session_still_works(device):
    session = InferenceSession(model := block(), device=device)
    x = feed_of(session, N=2)["x"]
    for feed, message in (
        ({}, "'x' is missing"),
        ({"x": x, "z": x}, "no input 'z'"),
        ({"x": x[:, :4]}, "but the model takes"),
        ({"x": x.astype(float)}, "has dtype float64"),
    ):
        with pytest.raises(ArgumentError, match=message):
            session.run(None, feed)
    for given in (x.tolist(), x.astype(">f4"), np.asfortranarray(x)):
        assert_close(session.run(None, {"x": given}), expected(model, {"x": x}))


@pytest.mark.parametrize("where", ["auto", "device"])
def test_a_run_can_be_terminated(device, where):
    session = InferenceSession(model := block(1), device=device, placement=where)
    feed, options = feed_of(session), onnxruntime.RunOptions()
    assert_close(session.run(None, feed, options), expected(model, feed))
    options.terminate = True
    with pytest.raises(ArgumentError, match="terminate is set"):
        session.run(None, feed, run_options=options)


def test_an_output_may_be_an_input_or_a_constant(device):
    text = "(float[4] x) => (float[4] x, float[20000] w, float[4] y) { y = Relu (x) }"
    session = InferenceSession(model := model_of(text, w=(20000,)), device=device)
    feed = feed_of(session)
    for _ in range(2):
        results = session.run(None, feed)
        assert_close(results, expected(model, feed_of(session)))
        for each in results:
            each[...] = 7


def test_random_graphs_agree_with_onnx_runtime_unoptimized(device):
    for seed in range(8):
        check_random_graph(seed, device)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_agree_wherever_they_are_divided(device, monkeypatch, seed):
    def every_other_region(estimate, node, positions):
        return 1 if (estimate.regions[node] + seed) % 2 else -1

    monkeypatch.setattr(placement._Estimate, "_saving", every_other_region)
    check_random_graph(seed, device)


def test_matrix_products_stay_on_a_cpu_that_multiplies_bf16_in_pairs():
    text = "(float[1,4096,512] x) => (float[1,4096,512] y) { y = MatMul (x, w) }"
    model = read_model(model_of(text, w=(512, 512)))
    assert placement.nodes_for_host(model) and not placement.nodes_for_host(model, in_pairs=True)
