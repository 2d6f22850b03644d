"""MatMul of two operands that are both computed."""

import numpy as np
import pytest

from convsel import ArgumentError
from convsel.onnx import InferenceSession
from tests.frontends.onnx.graphs import assert_close, checked, expected, feed_of, model_of

pytestmark = pytest.mark.pocl


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("2,3,13,5", "2,3,5,11"),
        ("2,1,4,9,7", "3,1,7,16"),
        ("17,33", "4,33,6"),
        ("3,1,8", "8,1"),
        ("5,1", "1,3"),
        ("6", "2,6,9"),
        ("2,9,6", "6"),
        ("6", "6"),
    ],
)
def test_operands_broadcast_as_in_numpy(device, left, right):
    text = f"(float[{left}] a, float[{right}] b) => (float y) {{ y = MatMul (a, b) }}"
    assert checked(model_of(text), device)["y"].place == "device"


def test_halves_are_summed_in_floats(device):
    text = "(float16[2,9,300] a, float16[2,300,12] b) => (float16 y) { y = MatMul (a, b) }"
    assert checked(model_of(text), device, tolerance=1e-3)["y"].place == "device"


def test_attention_is_one_stage_at_every_size(device):
    model = model_of("""(float[N,T,3,10] x) => (float y) {
        q = Transpose <perm = [0,2,1,3]> (x)
        k = Transpose <perm = [0,2,3,1]> (x)
        scores = MatMul (q, k)
        odds = Softmax (scores)
        y = MatMul (odds, q)
    }""")
    session = InferenceSession(model, device=device)
    for batch, length in ((2, 19), (3, 25), (2, 9), (1, 1)):
        feed = feed_of(session, N=batch, T=length)
        assert_close(session.run(None, feed), expected(model, feed))
        assert not session.report.on_host and not session.report.notes


def test_a_nan_stays_in_its_row(device):
    text = "(float[9,4] a, float[4,9] b) => (float y) { y = MatMul (a, b) }"
    session = InferenceSession(model_of(text), device=device)
    feed = feed_of(session)
    feed["a"][8, 3] = np.nan
    assert np.isnan(session.run(None, feed)[0]).sum(1).tolist() == [0] * 8 + [9]


def test_operands_that_do_not_fit_are_named(device):
    text = "(float[2,4] a, float[5,2] b) => (float y) { y = MatMul (a, b) }"
    with pytest.raises(ArgumentError, match="cannot be multiplied"):
        InferenceSession(model_of(text), device=device)
