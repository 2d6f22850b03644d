from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel import ActivationLayerInfo, QuantizationInfo, Tensor, TensorInfo
from tests.cases import METHODS, check, data, problem, results

pytestmark = pytest.mark.mesa

DENSE = "src=2x48x7x9 filters=20x3x3 pad=1,2,1,0"
DEPTHWISE = "src=1x20x19x21 filters=20x17x17 pad=8,8,8,8 groups=20"


def test_f16_in_every_kernel(device):
    check(device, problem(DENSE, "nhwc", "f16"))


@pytest.mark.parametrize("method", METHODS)
def test_f16_sums_in_f32_and_rounds_once(device, method):
    x = np.resize(np.float16([2000, -2000, 2000]), (1, 8, 9, 10))
    w = np.full((1, 8, 3, 3), 0.01, "e")
    layer = convsel.configure(x, w, method=method, device=device)
    y = layer.run()
    assert y.dtype == np.float16 and np.isfinite(y).all()
    convsel.testing.assert_close(y, layer.problem, x, w)
    w = np.zeros_like(w)
    w[0, :2, 1, 1] = 1
    assert np.isposinf(layer.run(np.full_like(x, 60000), weights=w)).all()


@pytest.mark.parametrize(
    ("text", "layout", "dtype", "only"),
    [
        (DENSE + " act=relu", "nhwc", "u8*s8", ""),
        (DENSE + " act=hard_swish groups=2", "nchw", "s8*u8", ""),
        (DEPTHWISE + " act=lu_bounded_relu,6,-3", "nhwc", "s8*s8", "depthwise|rows"),
    ],
)
def test_8_bit_is_exact_in_every_kernel(device, text, layout, dtype, only):
    p = problem(text, layout, dtype)
    assert len(np.unique(convsel.testing.reference(p, *data(p)))) > 40
    check(device, p, only=only)


def test_raw_sums_are_exact_past_float_precision(device):
    p = problem(
        "src=1x512x3x4 filters=3x3x3 type=qasymm8 dst_type=s32 src_q=1:0 weights_q=1:0", "nhwc"
    )
    x, w, b = data(p)
    x, w = x | 0xF1, w | 0xF1
    assert convsel.testing.reference(p, x, w, b).min() > 2**27
    check(device, p, x, w, b)


def test_every_size_of_factor_requantizes_exactly(device):
    scales = tuple(np.geomspace(1e-11, 1e5, 64).tolist() + [2.0**-k for k in range(-3, 13)])
    p = problem("src=1x16x16x16 filters=80x1x1", "nhwc", "s8*s8")
    p = replace(
        p,
        src_quantization=QuantizationInfo(1.0),
        weights_quantization=QuantizationInfo(scales),
        dst_quantization=QuantizationInfo(1.0, -3),
    )
    x, w = np.zeros(p.src_shape, "b"), np.ones(p.weights_shape, "b")
    x[..., 0] = np.arange(-128, 128).reshape(16, 16)
    b = np.clip(np.resize([37.5, -90.5, 0.5], 80) / scales, -2e9, 2e9).astype("i")
    check(device, p, x, w, b, only="gemm")
    p = replace(p, batch=300)
    check(device, p, data(p)[0], data(p)[1], b, only="gemm")


def test_a_device_bias_saturates_the_sum(device):
    p = problem(
        "src=1x512x3x4 filters=3x3x3 type=qasymm8 dst_type=s32 src_q=1:0 weights_q=1:0", "nhwc"
    )
    x, w, _ = data(p)
    ((_, y),) = results(device, p, x, w, np.full(3, 2**31 - 5, "i"), only="gemm")[:1]
    assert (y == 2**31 - 1).all()


def test_quantized_tensors_carry_their_scales_through_a_layer(device):
    p = replace(problem(DENSE, "nhwc", "u8*s8"), act_info=ActivationLayerInfo("relu"))
    x, w, b = data(p)
    src, weights = (
        Tensor.from_numpy(values, data_layout="nhwc", quantization_info=info, device=device)
        for values, info in ((x, p.src_quantization), (w, p.weights_quantization))
    )
    dst = TensorInfo(p.dst_shape, "qasymm8", "nhwc", p.dst_quantization)
    pads = convsel.PadStrideInfo.explicit(1, 1, 1, 0, 1, 2)
    layer = convsel.configure(src, weights, b, dst, pads, act_info=p.act_info)
    y = layer.run()
    assert layer.problem == p and y.info == dst
    convsel.testing.assert_close(y, p, src, weights, b)
    other = Tensor.from_numpy(
        x, data_layout="nhwc", quantization_info=QuantizationInfo(2), device=device
    )
    with pytest.raises(convsel.ArgumentError, match="another quantization"):
        layer.run(other)


@pytest.mark.parametrize(("method", "name"), [("winograd", "numpy"), ("fft", None)])
def test_transforms_in_floats_reject_quantized_data(method, name):
    with pytest.raises(convsel.UnsupportedError, match="no quantized data"):
        convsel.configure(problem(DENSE, dtype="int8"), method=method, device=name)
