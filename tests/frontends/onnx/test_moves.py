"""Nodes that only move elements take no launch."""

import numpy as np
import onnx
import pytest

from convsel.graph.placing import IN_PLACE
from convsel.onnx import InferenceSession
from tests.cases import slow
from tests.frontends.onnx.graphs import (
    assert_close,
    checked,
    expected,
    feed_of,
    model_of,
    shuffle_units,
)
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


@pytest.mark.mesa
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


def test_a_convolution_with_a_residual_writes_into_a_concatenation(device):
    text = sized(CROSS_STAGE).replace("Add (c, b)", "Add (c, r)")
    text = text.replace("    d = ", "r = Conv (x, w16) d = ")
    assert (
        checked(model_of(text, wide=(32, 16, 1, 1), **WEIGHTS), device)["joined"].detail == IN_PLACE
    )


def test_shuffle_units_copy_only_what_the_next_convolution_reads(device):
    rows = checked(shuffle_units(3, "Conv ({}, dense)"), device)
    copies = {name for name, row in rows.items() if "copy" in row.detail}
    # The first slice starts at channel 20, which is not aligned for a GPU.
    assert copies - {"left0"} == {"left1", "left2", "unit2"}


@pytest.mark.parametrize("last", ["Conv <group = 4> ({}, fourths)", "Neg ({})", "Identity ({})"])
def test_shuffled_channels_reach_readers_that_need_an_order(device, last):
    checked(shuffle_units(3, last), device)


def test_a_shuffle_between_convolutions_is_a_reordering_of_weights(device):
    text = """
    (float[1,16,4,4] x) => (float[1,16,4,4] y) {
        a = Conv (x, w16)
        b = Reshape (a, grouped)
        c = Transpose <perm = [0,2,1,3]> (b)
        d = Reshape (c, flat)
        y = Conv <group = 2> (d, halves)
    }"""
    shapes = {"grouped": np.array([1, 4, 4, 16]), "flat": np.array([1, 16, 4, 4])}
    rows = checked(model_of(text, halves=(16, 8, 1, 1), **shapes, **WEIGHTS), device)
    assert rows["d"].detail == "a view, which moves nothing"


@pytest.mark.mesa
def test_many_slices_of_many_tensors_are_gathered(device):
    nodes = (f"a{i} = Add (x, c{i}) s{i} = Slice (a{i}, start, end, axis)" for i in range(10))
    parts = ", ".join(f"s{i}" for i in range(10))
    body = f"{' '.join(nodes)} y = Concat <axis = 1> ({parts})"
    text = f"(float[3,12,9] x) => (float[3,90,9] y) {{ {body} }}"
    bounds = {"start": np.array([1]), "end": np.array([10]), "axis": np.array([1])}
    checked(model_of(text, **bounds, **{f"c{i}": np.float32(i) for i in range(10)}), device)


@pytest.mark.parametrize("check", ["0", slow("1")])
def test_a_cpus_first_layer_reads_planes_and_writes_pixels(device, monkeypatch, check):
    monkeypatch.setenv("CONVSEL_CHECK", check)
    text = """
    (float[2,3,40,45] x) => (float[2,20,23,32] y) {
        c = Conv <strides = [2,2], pads = [3,3,3,3]> (x, w)
        y = Transpose <perm = [0,2,3,1]> (c)
    }"""
    rows = checked(model_of(text, w=(32, 3, 7, 7)), device)
    if not rows["c"].variant.startswith("direct_cpu"):
        pytest.skip("this device has a faster variant for the layer")
    assert not any("layout" in row.detail for row in rows.values())


QUANTIZED_BRANCHES = """
(uint8[2,5,6,16] pixels) => (uint8[2,5,6,16] z) {
    x = Transpose <perm = [0,3,1,2]> (pixels)
    a = QLinearConv (x, one, zero, w, small, w_zero, four, zero)
    b = QLinearConv (a, four, zero, w, small, w_zero, two, zero)
    real_a = DequantizeLinear (a, four, zero)
    real_b = DequantizeLinear (b, two, zero)
    joined = Concat <axis = 1> (real_a, real_b)
    q = QuantizeLinear (joined, four, zero)
    c = QLinearConv (q, four, zero, wide, small, w_zero, eight, zero)
    REST
    z = Transpose <perm = [0,2,3,1]> (y)
}"""
JOINED_AGAIN = """
    real_c = DequantizeLinear (c, eight, zero)
    again = Concat <axis = 1> (real_a, real_b, real_c)
    r = QuantizeLinear (again, eight, zero)
    y = QLinearConv (r, eight, zero, widest, small, w_zero, eight, zero)"""


@pytest.mark.parametrize("rest", ["y = Identity (c)", slow(JOINED_AGAIN)])
def test_a_quantized_concatenation_joins_bytes_in_place(device, rest):
    rng = np.random.default_rng(0)
    counts = {"w": 16, "wide": 32, "widest": 48}
    weights = {k: rng.integers(120, 137, (16, n, 1, 1), np.uint8) for k, n in counts.items()}
    scales = {"one": 1, "two": 2, "four": 4, "eight": 8, "small": 2**-4}
    weights |= {name: np.float32(scale) for name, scale in scales.items()}
    zeros = {"zero": np.uint8(120), "w_zero": np.uint8(128)}
    model = model_of(QUANTIZED_BRANCHES.replace("REST", rest), **weights, **zeros)
    feed = {"pixels": rng.integers(0, 256, (2, 5, 6, 16), np.uint8)}
    rows = checked(model, device, feed, tolerance=0)
    assert rows["real_a"].fused_into and rows["real_b"].fused_into
    assert device.facts.kind != "cpu" or rows["joined"].detail == IN_PLACE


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


def test_a_reshape_may_end_one_shuffle_and_start_another(device):
    text = """(float[2,6,1] x) => (y) {
        a = Reshape (x, grouped) b = Transpose <perm = [0,2,1,3]> (a) c = Reshape (b, flat)
        d = Transpose <perm = [0,2,1]> (c) y = Reshape (d, last)
    }"""
    shapes = {"grouped": [2, 1, 6, 1], "flat": [2, 6, 1], "last": [2, 6, 1, 1]}
    checked(model_of(text, **{name: np.array(each) for name, each in shapes.items()}), device)
