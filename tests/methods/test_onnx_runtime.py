"""Quantized results beside an independent implementation."""

from dataclasses import replace

import numpy as np
import pytest

import convsel
from benchmarks.onnx_peer import session_for
from convsel import QuantizationInfo
from tests.cases import data, problem

SHAPES = [
    "src=2x8x11x9 filters=12x3x3 stride=2x1 pad=1,2,0,1",
    "src=1x8x9x9 filters=8x3x3 pad=2,2,2,2 dilation=2x2 groups=8",
]


def both(device, p, bias):
    x, w, b = data(p)
    # Without VNNI, ONNX Runtime adds pairs of products in 16 bits, which large weights saturate.
    w = w // 2
    ours = convsel.configure(p, device=device).run(x, weights=w, biases=b if bias else None)
    return ours.astype(int), session_for(p, w, b).run(None, {"x": x})[0].astype(int)


@pytest.mark.parametrize("dtype", ["u8*u8", "int8"])
@pytest.mark.parametrize("text", SHAPES)
def test_within_one_of_qlinearconv(device, text, dtype):
    ours, theirs = both(device, problem(text, dtype=dtype), bias=True)
    assert ours.std() > 10 and np.abs(ours - theirs).max() <= 1


@pytest.mark.parametrize("text", SHAPES)
def test_raw_sums_equal_convinteger(device, text):
    p = replace(
        problem(text, dtype="u8*u8"), dst_type="s32", weights_quantization=QuantizationInfo(1, 70)
    )
    np.testing.assert_array_equal(*both(device, p, bias=False))
