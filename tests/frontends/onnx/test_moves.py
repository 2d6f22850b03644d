"""Nodes that only move elements take no launch."""

import numpy as np
import onnx
import pytest

from convsel.graph.placing import IN_PLACE
from convsel.onnx import InferenceSession
from tests.cases import slow
from tests.frontends.onnx.graphs import assert_close, checked, expected, feed_of, model_of
from tests.frontends.onnx.random_graphs import RandomGraph

WEIGHTS = {"w16": (16, 16, 1, 1), "w32": (16, 32, 1, 1), "w48": (16, 48, 1, 1)}
CROSS_STAGE = """
(float[N,H,W,16] pixels) => (float[N,H,W,16] z) {
    x = Transpose <perm = [0,3,1,2]> (pixels)
    first = Conv (x, wide)
    a, b = Split <axis = 1, num_outputs = 2> (first)
    c = Conv (b, w16)
    d = Add (c, b)
    joined = Concat <axis = 1> (a, b, d)
    y = Conv (joined, w48)
    z = Transpose <perm = [0,2,3,1]> (y)
}"""


def sized(text):
    return text.replace("N,", "2,").replace("H,W", "6,7")


def test_a_split_and_a_concatenation_are_ranges_of_one_tensor(device):
    rows = checked(model_of(sized(CROSS_STAGE), wide=(32, 16, 1, 1), **WEIGHTS), device)
    assert rows["a"].detail == rows["joined"].detail == IN_PLACE


def test_the_ranges_follow_a_new_size(device):
    model = model_of(CROSS_STAGE, wide=(32, 16, 1, 1), **WEIGHTS)
    session = InferenceSession(model, device=device)
    for sizes in ((2, 6, 7), (3, 9, 5), (1, 4, 4)):
        feed = feed_of(session, **dict(zip("NHW", sizes, strict=True)))
        assert_close(session.run(None, feed), expected(model, feed))
        assert {row.name: row.detail for row in session.report}["joined"] == IN_PLACE


def test_a_checked_run_finds_each_convolutions_range(device, monkeypatch):
    monkeypatch.setenv("CONVSEL_CHECK", "1")
    rows = checked(model_of(sized(CROSS_STAGE), wide=(32, 16, 1, 1), **WEIGHTS), device)
    assert rows["joined"].detail == IN_PLACE


def test_a_dense_block_grows_in_one_tensor(device):
    text = """
    (float[N,H,W,16] pixels) => (float[N,H,W,16] z) {
        x = Transpose <perm = [0,3,1,2]> (pixels)
        a = Conv (x, w16)
        b = MaxPool <kernel_shape = [3,3], pads = [1,1,1,1]> (a)
        two = Concat <axis = 1> (a, b)
        c = Conv (two, w32)
        three = Concat <axis = 1> (a, b, c)
        d = Conv (three, w48)
        e = Mul (d, c)
        four = Concat <axis = 1> (a, b, c, e)
        y = Conv (four, w64)
        z = Transpose <perm = [0,2,3,1]> (y)
    }"""
    rows = checked(model_of(sized(text), w64=(16, 64, 1, 1), **WEIGHTS), device)
    assert {rows[name].detail for name in ("two", "three", "four")} == {IN_PLACE}


def test_what_cannot_be_in_two_places_is_copied(device):
    text = """
    (float[2,3,8] x) => (float[2,9,8] y, float[2,3,16] z, float[2,3,8] b) {
        a = Relu (x)
        b = Neg (x)
        y = Concat <axis = 1> (a, x, a)
        z = Concat <axis = 2> (b, a)
    }"""
    rows = checked(model_of(text), device)
    assert rows["y"].detail == rows["z"].detail == "copy"


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 6))])
def test_a_random_graph_of_branches_is_right(device, seed):
    check_branches(device, seed)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(6, 120))
def test_many_random_graphs_of_branches_are_right(device, seed):
    check_branches(device, seed)


def check_branches(device, seed):
    kinds = (*("join", "part", "pointwise") * 2, "shuffle", "upsample", "convolution")
    graph = RandomGraph(seed, 9, (*kinds, "pool", "arithmetic", "activation", "move"))
    model = graph.model()
    results = InferenceSession(model, device=device).run(None, graph.feed)
    for name, got in zip(graph.outputs, results, strict=True):
        wanted, message = graph.values[name], f"{name}:\n{onnx.printer.to_text(model)}"
        tolerance = 1e-4 * max(1, np.abs(wanted).max())
        np.testing.assert_allclose(got, wanted, 0, tolerance, err_msg=message, strict=True)
