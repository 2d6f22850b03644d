import pickle
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import convsel
from convsel import (
    ActivationLayerInfo,
    ArgumentError,
    Conv2dInfo,
    ConvProblem,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.axis import Axis
from tests.cases import DATA, problem

X, W = (1, 4, 8, 8), (6, 4, 3, 3)


def quantized(shape, kind="qasymm8", scale=0.1, offset=0):
    return TensorInfo(shape, kind, quantization_info=QuantizationInfo(scale, offset))


def test_arguments_become_the_canonical_fields():
    p = ConvProblem.from_args(
        (2, 3, 9, 11, 4), (6, 3, 2, 2), None, None, PadStrideInfo.explicit(2, 1, 1, 2, 3, 4),
        dilation=Size2D(3, 2), num_groups=2, data_layout="nhwc",
    )  # fmt: skip
    assert str(p) == (
        "src=6x4x9x11 filters=6x3x2 stride=1x2 pad=3,4,1,2 dilation=2x3 groups=2"
        " layout=nhwc type=f32"
    )
    assert p.dst_shape == (6, 12, 6, 6)


@given(st.integers(3, 20), st.integers(1, 3), st.integers(1, 5), st.integers(0, 3))
def test_ceil_gives_acls_size_by_padding_the_end(size, kernel, stride, pad):
    info = PadStrideInfo(stride, stride, pad, pad, "ceil")
    p = ConvProblem.from_args((1, 1, size, size), (1, 1, kernel, kernel), conv_info=info)
    assert p.out_height == p.out_width == -(-(size + 2 * pad - kernel) // stride) + 1
    assert p.pad_top == pad <= p.pad_bottom < pad + stride


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "rounding", "pads"),
    [
        (22, 1, 2, "floor", (2, 2)),
        (8, 2, 1, "floor", (0, 1)),
        (8, 2, 1, "ceil", (1, 2)),
        (8, 4, 1, "floor", (0, 0)),
    ],
)
def test_same_padding(size, stride, dilation, rounding, pads):
    info = PadStrideInfo(stride, stride, round=rounding)
    same = convsel.calculate_same_pad((1, 1, size, size), (1, 1, 3, 3), info, dilation=dilation)
    assert same == PadStrideInfo.explicit(stride, stride, *pads, *pads, rounding)


@pytest.mark.parametrize(
    "p",
    [
        problem("src=0x4x8x9 filters=6x3x1 act=tanh,0.1,-3e-09 fast_math dynamic_weights"),
        problem("src=1x4x8x9 filters=2x3x3 groups=2 act=relu", "nhwc", "u8*s8"),
        problem("src=1x4x8x9 filters=1x3x3", dtype="int8"),
        problem("src=1x4x8x9 filters=2x3x3 type=qasymm8 dst_type=s32"),
    ],
    ids=range(4),
)
def test_strings_and_json_round_trip(p):
    assert ConvProblem.parse(str(p)) == ConvProblem.parse(str(p).upper()) == p
    assert ConvProblem.from_json(p.to_json()) == p


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs src="),
        ("src=1x2x3 filters=1x1x1", "should read"),
        ("src=1x2x3x3 filters=1x1x1 strides=2x2", "strides"),
        ("src=1x2x3x3 filters=1x1x1 groups=1 groups=2", "repeats"),
        ("src=1x2x3xq filters=1x1x1", "width"),
    ],
)
def test_bad_strings_name_the_cause(text, cause):
    with pytest.raises(ArgumentError, match=cause):
        ConvProblem.parse(text)


Q = {"dst_quantization": QuantizationInfo(0.5)}
BAD = [
    (((1, 1, 4, 4), (1, 1, 3, 3)), {"dilation": 2, "conv_info": PadStrideInfo(2, 2)}, "spans 5"),
    (((1, 224, 224, 3), (8, 3, 3, 3)), {}, "data_layout='NHWC'"),
    ((X, (4, 1, 3, 3)), {}, "num_groups=4"),
    ((X, (5, 2, 3, 3)), {"num_groups": 2}, "do not divide out_channels"),
    (((8, 8), W), {}, "src has shape"),
    ((X, (4, 3, 3)), {}, "OIHW"),
    ((X, None), {}, "weights must be"),
    (([[1.0]], W), {}, "not list"),
    (((1, 4, 0, 8), W), {}, "height"),
    (((1, 4, -1, 8), W), {}, "shape"),
    ((X, W, (5,)), {}, r"need \(6,\)"),
    ((X, W, None, (1, 6, 8, 8)), {}, r"\(1, 6, 6, 6\)"),
    ((X, W), {"dilation": 0}, "dilation"),
    ((X, W), {"dilation": (2, 2)}, "Size2D"),
    ((X, W), {"conv_info": PadStrideInfo(2**40)}, "stride_w is .* the limit"),
    ((X, W), {"num_groups": 0}, "num_groups"),
    ((X, W), {"conv_info": "same"}, "conv_info"),
    ((X, W), {"conv_info": Conv2dInfo(), "num_groups": 2}, "beside a Conv2dInfo"),
    ((X, W), {"weights_info": WeightsInfo(kernel_width=5)}, "kernel_width is 5"),
    ((TensorInfo(X), W), {"data_layout": "nhwc"}, "layouts disagree"),
    ((np.zeros(X, "F"), W), {}, r"complex64.*astype\('float32'\)"),
    ((np.zeros(X, "e"), W), {}, r"mixed.*astype\('float16'\)"),
    ((X, W, np.zeros(6, "e")), {}, "biases are F16"),
    (((2**15, 4, 256, 256), W), {}, "the limit is"),
    ((X, W), {"method": "fast"}, "GEMM, DIRECT"),
    ((X, W), {"method": []}, "method is empty"),
    ((X, W), {"max_workspace": -1}, "max_workspace"),
    ((X, W), {"device": 3}, "device must be"),
    ((X, W), Q, "takes no QuantizationInfo"),
    ((problem("src=1x1x4x4 filters=1x1x1"), W), {}, "stands alone"),
    ((quantized(X), W), Q, "mixed"),
    ((np.zeros(X, "B"), quantized(W)), Q, "src is QASYMM8 but has no scale"),
    ((quantized(X), np.zeros(W, "b")), Q, "weights is QASYMM8_SIGNED but has no scale"),
    ((quantized(X), quantized(W)), {}, "dst has no scale"),
    ((quantized(X, offset=256), quantized(W)), Q, "offset 256"),
    ((quantized(X), quantized(W, "qasymm8_signed", offset=128)), Q, "offset 128"),
    ((quantized(X), quantized(W, "qsymm8_per_channel", (0.1,) * 6, 1)), Q, "offset 1"),
    ((quantized(X), quantized(W, "qsymm8_per_channel", (0.1, 0.2))), Q, r"2 scales.*\(6\)"),
    ((quantized(X, scale=(0.1, 0.2)), quantized(W)), Q, "exactly one"),
    ((quantized(X), quantized(W), (6,)), Q, "needs S32"),
    ((quantized((1, 4000, 3, 3)), quantized((1, 4000, 3, 3))), Q, "overflow int32"),
    ((quantized(X), quantized(W), np.full(6, 2**31 - 9, "i")), Q, "overflow int32"),
    (
        (quantized(X), quantized(W), None, TensorInfo((1, 6, 6, 6), "s32")),
        {"act_info": ActivationLayerInfo("relu")},
        "raw sums",
    ),
]


@pytest.mark.parametrize(("arguments", "keywords", "cause"), BAD, ids=[row[2] for row in BAD])
def test_validate_and_configure_refuse_with_the_same_cause(arguments, keywords, cause):
    keywords = {"device": "numpy"} | keywords
    with pytest.raises(ArgumentError, match=cause) as raised:
        convsel.configure(*arguments, **keywords)
    status = convsel.validate(*arguments, **keywords)
    assert not status and status.description == str(raised.value)
    assert isinstance(raised.value, ValueError)


def test_conv2d_info_stands_for_its_members():
    members = {"dilation": Size2D(1, 2), "act_info": ActivationLayerInfo("relu"), "num_groups": 2}
    pads, weights = PadStrideInfo(2, 1, 1, 1), (6, 2, 3, 3)
    whole = ConvProblem.from_args(X, weights, conv_info=Conv2dInfo(pads, **members))
    assert whole == ConvProblem.from_args(X, weights, conv_info=pads, **members)
    assert convsel.validate(whole, device="numpy")


@pytest.mark.parametrize(
    ("layout", "src", "weights", "order"),
    [
        ("nhwc", (1, 9, 9, 16), (1, 3, 3, 16), (3, 1, 2, 0)),
        ("nhwc", (1, 9, 9, 3), (1, 3, 3, 6), (3, 1, 2, 0)),
        ("nchw", (1, 16, 9, 9), (1, 16, 3, 3), (1, 0, 2, 3)),
    ],
)
def test_acls_depthwise_weights_get_the_transposition_that_makes_them_fit(
    layout, src, weights, order
):
    options = {"num_groups": src[-1 if layout == "nhwc" else 1], "data_layout": layout}
    with pytest.raises(ArgumentError, match=re.escape(f"weights.transpose{order}")):
        ConvProblem.from_args(src, weights, **options)
    assert (
        ConvProblem.from_args(src, tuple(weights[i] for i in order), **options).group_in_channels
        == 1
    )


def test_the_flat_fields_are_derived_from_the_axes():
    p = ConvProblem(in_channels=2, out_channels=3, axes=[Axis(9, 3, 2, 1, 0, 1), Axis(8, 2)])
    flat = {"height": 9, "kernel_h": 3, "stride_h": 2, "pad_bottom": 1, "width": 8, "kernel_w": 2}
    assert p == ConvProblem(in_channels=2, out_channels=3, **flat)
    assert {name: getattr(p, name) for name in flat} == flat
    assert (p.depth, p.kernel_d, p.pad_front) == (None, 1, 0)
    assert replace(p, axes=(Axis(8, 2),)).axes == (Axis(1, 1), Axis(8, 2))


def test_replacing_a_flat_field_changes_its_axis_alone():
    p = problem("src=1x2x9x8 filters=3x3x2 stride=2x1")
    assert str(replace(p, width=20)) == str(p).replace("9x8", "9x20")
    volume = p.replace(depth=4, kernel_d=2)
    assert volume.axes == (Axis(4, 2), *p.axes) and volume.data_layout == "NCDHW"
    for change, cause in [
        ({"kernel_d": 2}, "no depth"),
        ({"stride_w": 0}, "stride_w is 0"),
        ({"pad_top": -1}, "pad_top is -1"),
        ({"height": None}, "axes|height"),
        ({"height": "tall"}, "height"),
        ({"axes": ()}, "one, two or three"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            p.replace(**change)


def test_a_problem_that_was_pickled_with_flat_fields_opens():
    p = pickle.loads((DATA / "problem_with_flat_fields.pickle").read_bytes())
    assert p.axes == (Axis(5, 3, 2, 1, 1, 0, 1), Axis(6, 3, 2, 1, 0, 1), Axis(7, 3, 3, 1, 1, 1, 2))
    assert p.dst_shape == (1, 2, 11, 12, 21) and p.act_info == ActivationLayerInfo("tanh", 0, 0)
    assert pickle.loads(pickle.dumps(p)) == p
