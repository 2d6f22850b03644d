import dataclasses
import inspect
import json
import pickle

import numpy as np
import pytest
from pydantic import ValidationError

import convsel
from convsel import (
    ActivationFunction,
    ActivationLayerInfo,
    Conv2dInfo,
    DataLayout,
    PadStrideInfo,
    QuantizationInfo,
    Size2D,
    TensorInfo,
    WeightsInfo,
)
from convsel.problem.problem_string import migrate_stored

CONFIGS = [
    PadStrideInfo(2, 3, 1, 0, "ceil"),
    PadStrideInfo.explicit(1, 2, 3, 4, 5, 6),
    WeightsInfo(False, 3, 5, 8),
    Size2D(2, 3),
    ActivationLayerInfo("lu_bounded_relu", 6, -1),
    QuantizationInfo(0.5, 3),
    QuantizationInfo([0.5, 0.25]),
    TensorInfo((1, 2, 3, 4), "qasymm8", "nhwc", QuantizationInfo(0.1), False),
    Conv2dInfo(PadStrideInfo(2, 2), Size2D(1, 2), ActivationLayerInfo("relu"), True, 2),
]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: type(config).__name__)
def test_configs_are_frozen_hashable_closed_and_round_trip(config):
    kind, field = type(config), dataclasses.fields(config)[0].name
    for copy in (
        kind.from_json(config.to_json()),
        pickle.loads(pickle.dumps(config)),
        dataclasses.replace(config),
    ):
        assert copy == config and hash(copy) == hash(config)
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(config, field, 1)
    with pytest.raises(ValidationError, match="colour"):
        kind(**vars(config), colour=1)


def test_pad_stride_info_takes_x_before_y_and_equal_paddings_are_equal():
    info = PadStrideInfo(1, 2, 3, 4)
    assert (info.stride_x, info.stride_y, info.pad_left, info.pad_bottom) == (1, 2, 3, 4)
    assert info == PadStrideInfo.explicit(1, 2, 3, 3, 4, 4)
    assert info == PadStrideInfo(1, 2, pad_x=3, pad_top=4, pad_bottom=4)
    assert list(inspect.signature(PadStrideInfo).parameters)[2:5] == ["pad_x", "pad_y", "round"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PadStrideInfo(0), "stride_x"),
        (lambda: PadStrideInfo(1, 0), "stride_y"),
        (lambda: PadStrideInfo(1, 1, -1), "pad_x"),
        (lambda: PadStrideInfo(pad_bottom=-1), "pad_bottom"),
        (lambda: PadStrideInfo(1, 1, 1, pad_left=1), "not both"),
        (lambda: PadStrideInfo(1, stride_x=1), "twice"),
        (lambda: PadStrideInfo(1, 1, 0, 1, 0, 1), "explicit"),
        (lambda: Conv2dInfo(num_groups=0), "num_groups"),
        (lambda: Conv2dInfo(dilation=0), "dilation"),
        (lambda: Conv2dInfo(dilation=(1, 2)), "Size2D"),
        (lambda: QuantizationInfo(0), "positive"),
        (lambda: QuantizationInfo([0.1, -1]), "positive"),
        (lambda: QuantizationInfo(float("nan")), "positive"),
        (lambda: ActivationLayerInfo("relu7"), "RELU"),
    ],
)
def test_bad_fields_are_named(make, cause):
    with pytest.raises(ValidationError, match=cause):
        make()


def test_enums_take_names_in_any_case():
    assert DataLayout("nHwC") is DataLayout.NHWC
    assert ActivationLayerInfo("Hard_Swish").function is ActivationFunction.HARD_SWISH
    assert len(ActivationFunction) == 16
    with pytest.raises(convsel.ArgumentError, match="NCHW, NHWC"):
        DataLayout("chwn")


def test_numpy_numbers_are_taken():
    assert PadStrideInfo(np.int64(2), np.int32(2), np.uint8(1)) == PadStrideInfo(2, 2, 1)
    assert QuantizationInfo(np.array([0.5, 2], "f"), np.int8(0)) == QuantizationInfo((0.5, 2.0))
    assert Conv2dInfo(dilation=np.int64(2)).dilation == Size2D(2, 2)


SUMS = np.array([-3.0, -0.5, 0.25, 2.0, 7.0], np.float32)
PLAIN_FUNCTIONS = {
    "tanh": np.tanh(SUMS),
    "tanh,2": 2 * np.tanh(SUMS),
    "leaky_relu": np.where(SUMS < 0, 0.01 * SUMS, SUMS),
    "elu": np.where(SUMS < 0, np.expm1(SUMS), SUMS),
    "linear": SUMS,
    "linear,3": 3 * SUMS,
    "swish": SUMS / (1 + np.exp(-SUMS)),
    "lu_bounded_relu,6": np.clip(SUMS, 0, 6),
    "tanh,0,0": 0 * SUMS,
}


@pytest.mark.parametrize("text", PLAIN_FUNCTIONS)
def test_an_activation_without_its_parameters_is_the_plain_function(text):
    words = text.split(",")
    fields = dict(zip(("function", "a", "b"), words, strict=False))
    act = ActivationLayerInfo(*words)
    parsed = convsel.ConvProblem.parse(f"src=1x1x1x5 filters=1x1x1 act={text}")
    assert act == ActivationLayerInfo.from_json(json.dumps(fields)) == parsed.act_info
    assert convsel.ConvProblem.parse(str(parsed)) == parsed
    assert convsel.ConvProblem.from_json(parsed.to_json()) == parsed
    y = convsel.conv1d(SUMS[None, None], np.ones((1, 1, 1), "f"), act_info=act, device="numpy")
    np.testing.assert_allclose(y[0, 0], PLAIN_FUNCTIONS[text], rtol=1e-6)


@pytest.mark.parametrize("function", ["bounded_relu", "lu_bounded_relu"])
def test_a_bound_has_no_default(function):
    with pytest.raises(ValueError, match="needs its upper bound"):
        ActivationLayerInfo(function, b=-1)
    with pytest.raises(convsel.ArgumentError, match="needs its upper bound"):
        convsel.ConvProblem.parse(f"src=1x1x1x5 filters=1x1x1 act={function}")


@pytest.mark.parametrize("function", ActivationFunction)
def test_a_stored_string_without_parameters_still_means_zeros(function):
    stored = f"src=1x1x1x5 filters=1x1x1 layout=nchw type=f32 act={function.lower()} fast_math"
    p = convsel.ConvProblem.parse(migrate_stored(stored))
    assert p.act_info == ActivationLayerInfo(function, 0, 0)
    assert migrate_stored(str(p)) == str(p)
