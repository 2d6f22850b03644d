import math

import numpy as np
import pytest

import convsel
from convsel import AccuracyError, ActivationFunction
from convsel.reference import sums
from convsel.testing import assert_close, reference
from tests.cases import data, problem

FORMULAS = {
    "LOGISTIC": lambda x: 1 / (1 + math.exp(-x)),
    "TANH": lambda x: 2 * math.tanh(-0.5 * x),
    "RELU": lambda x: max(0, x),
    "BOUNDED_RELU": lambda x: min(2, max(0, x)),
    "LU_BOUNDED_RELU": lambda x: min(2, max(-0.5, x)),
    "LEAKY_RELU": lambda x: x if x >= 0 else 2 * x,
    "SOFT_RELU": lambda x: math.log(1 + math.exp(x)),
    "ELU": lambda x: x if x >= 0 else 2 * (math.exp(x) - 1),
    "ABS": abs,
    "SQUARE": lambda x: x * x,
    "SQRT": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "LINEAR": lambda x: 2 * x - 0.5,
    "IDENTITY": lambda x: x,
    "HARD_SWISH": lambda x: x * min(max(x + 3, 0), 6) / 6,
    "SWISH": lambda x: x / (1 + math.exp(-2 * x)),
    "GELU": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}


def test_oracle_equals_the_definition_in_both_layouts():
    text = "src=2x4x6x7 filters=6x2x3 stride=2x1 pad=1,2,0,3 dilation=1x2 groups=2"
    p = problem(text)
    x, w, b = data(p)
    expected = np.zeros(p.dst_shape) + b[:, None, None]
    for n, o, y, z, c, i, j in np.ndindex(*p.dst_shape, 2, 2, 3):
        row, column = 2 * y - 1 + i, z + 2 * j
        if 0 <= row < 6 and column < 7:
            expected[n, o, y, z] += float(x[n, o // 3 * 2 + c, row, column]) * float(w[o, c, i, j])
    np.testing.assert_allclose(reference(p, x, w, b), expected, atol=1e-13)
    last = reference(problem(text, "nhwc"), np.moveaxis(x, 1, 3), np.moveaxis(w, 1, 3), b)
    np.testing.assert_allclose(np.moveaxis(last, 3, 1), expected, atol=1e-13)


def test_swish_keeps_the_smallest_doubles():
    p = problem("src=1x1x1x1 filters=1x1x1 type=f64 act=swish,1,0")
    y = reference(p, np.full(p.src_shape, -712.0), np.ones(p.weights_shape))
    assert y.item() == pytest.approx(-math.exp(math.log(712) - 712), rel=1e-12, abs=0)


def test_the_oracles_way_for_huge_kernels_agrees_with_its_plain_one(monkeypatch):
    p = problem("src=2x4x16x17 filters=6x2x3 stride=2x1 pad=1,2,0,3 dilation=1x2 groups=2")
    plain = reference(p, *data(p))
    monkeypatch.setattr(sums, "_MANY_TAPS", 0)
    monkeypatch.setattr(sums, "_MANY_FLOPS", 0)
    monkeypatch.delattr(sums, "_by_taps")
    np.testing.assert_allclose(reference(p, *data(p)), plain, rtol=0, atol=1e-13)


@pytest.mark.parametrize("function", ActivationFunction)
def test_activations_follow_acls_formulas(function):
    x = np.linspace(-5, 5, 41, dtype="f").reshape(1, 1, 1, -1)
    p = problem(f"src=1x1x1x41 filters=1x1x1 act={function},2,-0.5")
    expected = [FORMULAS[function](float(value)) for value in x.flat]
    np.testing.assert_allclose(
        reference(p, x, np.ones((1, 1, 1, 1), "f")).ravel(), expected, atol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [("", 2e-5), ("fast_math", 2e-3), ("type=f16", 2e-3), ("type=f16 fast_math", 1e-2)],
)
def test_one_element_past_the_tolerance_fails(options, tolerance):
    p = problem(f"src=1x8x12x12 filters=8x3x3 {options}")
    x, w, b = data(p)
    y = reference(p, x, w, b)
    scale = np.abs(y).max()
    y[0, 3, 4, 5] += 0.9 * tolerance * scale
    assert_close(y, p, x, w, b)
    y[0, 3, 4, 5] += 0.6 * tolerance * scale
    with pytest.raises(AccuracyError, match=r"1 of 800 .* \(0, 3, 4, 5\)"):
        assert_close(y, p, x, w, b)


def test_scale_is_the_l1_norm_only_for_data_with_a_mean():
    p = problem("src=1x1x1x400 filters=1x1x400")
    w = np.resize(np.float32([1, -1]), p.weights_shape)
    off = np.full(p.dst_shape, 100 * 2e-5)
    assert_close(off, p, np.ones(p.src_shape, "f"), w)
    with pytest.raises(AccuracyError):
        assert_close(off, p, np.resize(np.float32([1, 1, -1, -1]), p.src_shape), w)


@pytest.mark.parametrize(
    ("right", "wrong"), [(1, np.nan), (np.nan, 0), (np.inf, np.nan), (1, np.inf)]
)
def test_non_finite_values_are_not_excused(right, wrong):
    p = problem("src=1x1x1x1 filters=1x1x1 act=relu")
    x, w = np.full(p.src_shape, right, "f"), np.ones(p.weights_shape, "f")
    assert_close(x, p, x, w)
    with pytest.raises(AssertionError):
        assert_close(np.full_like(x, wrong), p, x, w)


def test_quantized_results_must_be_equal_and_shapes_must_match():
    p = problem("src=1x2x5x5 filters=2x3x3", dtype="u8*u8")
    x, w, b = data(p)
    y = reference(p, x, w, b)
    with pytest.raises(AccuracyError, match="must be equal"):
        assert_close(y ^ np.eye(3, dtype="B"), p, x, w, b)
    with pytest.raises(AccuracyError, match="shape"):
        assert_close(y[0], p, x, w, b)
    with pytest.raises(convsel.ArgumentError, match="w has shape"):
        reference(p, x, w[:1])
