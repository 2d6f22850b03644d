import numpy as np
import pytest

import convsel
from convsel import ArgumentError, conv2d
from tests.cases import data, problem


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        (
            {"stride": (2, 1), "padding": (0, 3), "dilation": [1, 2]},
            "stride=2x1 pad=0,0,3,3 dilation=1x2",
        ),
        ({"padding": "same"}, "pad=0,1,1,1"),
        ({"padding": "valid", "groups": 2, "stride": 2}, "groups=2 stride=2x2"),
    ],
)
def test_pytorchs_conventions(keywords, text):
    p = problem(f"src=2x4x9x8 filters=6x2x3 {text}")
    x, w, b = data(p)
    convsel.testing.assert_close(conv2d(x, w, b, **keywords, device="numpy"), p, x, w, b)


def test_a_cached_layer_never_keeps_old_values(device):
    p = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1")
    x, w, b = data(p)
    for bias in (b, None, -b):
        w *= -2
        convsel.testing.assert_close(conv2d(x, w, bias, padding=1, device=device), p, x, w, bias)
    y = conv2d(convsel.Tensor.from_numpy(x, device=device), w, padding=1)
    assert y.device is device
    convsel.testing.assert_close(y, p, x, w)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"stride": 0}, "stride"),
        ({"stride": (1, 2, 3)}, "stride must be"),
        ({"padding": -1}, "negative"),
        ({"padding": "full"}, "'same' and 'valid'"),
        ({"dilation": 0}, "dilation"),
        ({"dilation": -1}, "dilation"),
        ({"groups": 0}, "groups"),
    ],
)
def test_bad_arguments_are_named(keywords, cause):
    x = np.ones((1, 1, 4, 4), "f")
    with pytest.raises(ArgumentError, match=cause):
        conv2d(x, x, **keywords)
