import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convsel
from convsel import ActivationLayerInfo, ArgumentError, QuantizationInfo, dequantize, quantize
from convsel.methods.common.output_stage import OutputStage
from convsel.reference.requantization import requantized
from tests.cases import problem


def stage(factor, offset=0, act=None):
    p = problem("src=1x1x1x1 filters=1x1x1 type=qasymm8_signed src_q=1:0")
    return OutputStage.of(
        replace(
            p,
            weights_quantization=QuantizationInfo(factor),
            dst_quantization=QuantizationInfo(1.0, offset),
            act_info=act or ActivationLayerInfo(),
        )
    )


def acl_pipeline(total, factor, offset):
    """ACL's steps, in Python's unbounded integers."""
    fraction, power = math.frexp(float(np.float32(factor)))
    multiplier, shift = round(fraction * 2**31), -power
    value = (total * 2 ** max(-shift, 0) * multiplier + 2**30) // 2**31
    if shift > 0:
        value = int(
            math.copysign(math.floor(Fraction(abs(value), 2**shift) + Fraction(1, 2)), value)
        )
    return max(-128, min(127, value + offset))


@given(
    st.floats(-40, 20),
    st.integers(-128, 127),
    st.lists(st.floats(-140, 140), min_size=20, max_size=20),
)
def test_output_stage_equals_acls_integer_pipeline(power, offset, targets):
    factor = 2.0**power
    sums = [max(-(2**31), min(2**31 - 1, round(t / factor))) for t in targets] + [
        0,
        1,
        -1,
        -(2**31),
    ]
    got = stage(factor, offset).apply(np.array(sums)[:, None]).ravel()
    assert got.tolist() == [acl_pipeline(total, factor, offset) for total in sums]


def test_the_two_roundings_are_separate():
    # 5/4 is nearest to 1, but 2.5 rounds up to 3 and 1.5 up to 2; -2.5 rounds up to -2.
    assert stage(0.25).apply(np.array([[5], [-5], [-6]])).ravel().tolist() == [2, -1, -2]


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (("relu",), [10, 10, 13, 110]),
        (("bounded_relu", 6), [10, 10, 13, 16]),
        (("lu_bounded_relu", 6, -4), [6, 8, 13, 16]),
        (("leaky_relu", 0.25), [-15, 9, 13, 110]),
        (("square",), [127, 14, 19, 127]),
    ],
)
def test_activations_clamp_or_look_up(act, expected):
    sums = np.array([[-100], [-2], [3], [100]])
    assert stage(1.0, 10, ActivationLayerInfo(*act)).apply(sums).ravel().tolist() == expected


def test_quantize_rounds_ties_away_from_zero_and_saturates():
    values = np.float32([-np.inf, -1.25, -0.25, 0.25, 0.75, 1.25, 1e9])
    got = quantize(values, QuantizationInfo(0.5, 1), "qasymm8_signed")
    assert got.dtype == np.int8 and got.tolist() == [-128, -2, 0, 2, 3, 4, 127]


def test_per_channel_scales_run_along_the_first_axis():
    info, real = QuantizationInfo([0.5, 2.0]), np.float32([[1, -3], [4, 8]])
    stored = quantize(real, info, "qsymm8_per_channel")
    assert stored.tolist() == [[2, -6], [2, 4]]
    np.testing.assert_array_equal(dequantize(stored, info), real, strict=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: quantize([np.nan], QuantizationInfo(1)), "NaN"),
        (lambda: quantize([1, 2, 3], QuantizationInfo([1, 2])), "2 scales"),
        (lambda: quantize([1], QuantizationInfo(1, -1)), "offset -1"),
        (lambda: quantize([1], QuantizationInfo(1), "f32"), "F32"),
        (lambda: quantize([1], 0.5), "QuantizationInfo"),
        (lambda: dequantize([1.0], QuantizationInfo(1)), "uint8 or int8"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ArgumentError, match=cause):
        call()


@settings(max_examples=300)
@given(
    st.floats(-40, 14),
    st.integers(-128, 127),
    st.sampled_from([None, *convsel.ActivationFunction]),
    st.lists(st.integers(-12, 24).map(lambda n: n / 4), min_size=2, max_size=2),
    st.sampled_from((0.25, 0.013, 1.0)),
)
def test_the_oracles_own_output_stage_agrees_with_the_methods(power, offset, function, ab, scale):
    p = replace(
        convsel.ConvProblem.parse("src=1x1x1x1 filters=2x1x1 type=qasymm8_signed src_q=1"),
        weights_quantization=QuantizationInfo((2.0**power, 2.0 ** round(power))),
        dst_quantization=QuantizationInfo(scale, offset),
        act_info=ActivationLayerInfo(function, *ab),
    )
    spread = np.rint(np.linspace(-300, 300, 2001) * scale / 2.0**power)
    sums = np.clip([*spread, *range(-9, 9), -(2**31), 2**31], -(2**31), 2**31 - 1)[:, None].repeat(
        2, 1
    )
    np.testing.assert_array_equal(requantized(p, sums), OutputStage.of(p).apply(sums))
