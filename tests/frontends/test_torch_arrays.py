"""PyTorch's host tensors as operands and results."""

import ml_dtypes
import numpy as np
import pytest

import convsel
from convsel import ArgumentError, DataLayout
from convsel.runtime.tensors import dlpack

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def tensors(torch):
    torch.manual_seed(0)
    return torch.randn(2, 3, 7, 6), torch.randn(4, 3, 3, 3), torch.randn(4)


def close(y, expected):
    assert type(y) is type(expected) and y.dtype == expected.dtype
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)


def test_a_torch_input_gives_a_torch_result(torch, tensors):
    close(convsel.conv2d(*tensors, padding=1), torch.conv2d(*tensors, padding=1))
    x, w, b = tensors
    assert isinstance(convsel.conv2d(x.numpy(), w, b, padding=1), np.ndarray)


def test_channels_last_strides_are_nhwc(torch, tensors):
    x, w, b = tensors
    last, expected = x.contiguous(memory_format=torch.channels_last), torch.conv2d(x, w, b)
    layer = convsel.configure(last, w.numpy(), b)
    assert layer.problem.data_layout is DataLayout.NHWC
    for y in (layer.run(), layer.run(x, weights=w), convsel.conv2d(last, w, b)):
        assert y.is_contiguous(memory_format=torch.channels_last)
        close(y, expected)
    close(torch.from_numpy(layer.run(x.numpy())), expected)
    out = torch.empty_like(expected)
    assert convsel.conv2d(last, w, b, out=out) is out
    close(out, expected)


def test_a_stated_layout_is_that_of_the_shape(torch, tensors):
    x, w, b = tensors
    y = convsel.conv2d(x.permute(0, 2, 3, 1), w.permute(0, 2, 3, 1), b, data_layout="nhwc")
    close(y.permute(0, 3, 1, 2), torch.conv2d(x, w, b))


def test_views_are_read_and_written_by_their_strides(torch, tensors):
    _, w, b = tensors
    x = torch.randn(3, 1, 15, 7)[1:, :, 1::2, 1:].expand(2, 3, 7, 6)
    whole = torch.zeros(2, 4, 7, 12)
    convsel.conv2d(x, torch._neg_view(w), b, padding=1, out=whole[..., ::2])
    close(whole[..., ::2], torch.conv2d(x, -w, b, padding=1))
    assert not whole[..., 1::2].any()


def test_an_empty_batch_gives_an_empty_result(torch, tensors):
    x, w, b = tensors
    assert convsel.conv2d(x[:0], w, b, padding=1).shape == (0, 4, 7, 6)


def test_a_gradient_is_never_dropped(torch, tensors):
    x, w, b = tensors
    with pytest.raises(ArgumentError, match=r"w requires a gradient.*detach"):
        convsel.conv2d(x, torch.nn.Parameter(w), b, padding=1)
    with torch.no_grad():
        close(
            convsel.conv2d(x, torch.nn.Parameter(w), b, padding=1), torch.conv2d(x, w, b, padding=1)
        )


def test_what_cannot_be_used_is_named(torch, tensors):
    x, w, b = tensors
    for message, changes in {
        "out is broadcast": {"out": torch.zeros(1, 4, 7, 6).expand(2, 4, 7, 6)},
        "x has a type that is not supported": {"x": x.to(torch.float8_e5m2)},
        "x has dtype int64": {"x": x.long()},
        "x cannot be read through DLPack": {"x": x.to_sparse()},
        "stream must be a CUDA stream": {"stream": "default"},
    }.items():
        with pytest.raises(ArgumentError, match=message):
            convsel.conv2d(**{"x": x, "w": w, "bias": b, "padding": 1} | changes)


def test_bfloat16_passes_both_ways(torch):
    values = torch.tensor([[1.5, -2.0, 3e38]], dtype=torch.bfloat16).T
    array, _ = dlpack.import_from("x", values)
    assert array.dtype == ml_dtypes.bfloat16
    assert torch.equal(torch.from_dlpack(dlpack.export(array, (dlpack.HOST, 0), None)), values)


def test_autograd_notices_that_an_output_was_overwritten(torch, tensors):
    x, w, b = tensors
    saved, factor = torch.ones(2, 4, 5, 4), torch.ones(1, requires_grad=True)
    layer = convsel.configure(x, w, b, saved)
    for overwrite in (lambda: convsel.conv2d(x, w, b, out=saved), layer.run):
        loss = (saved * factor).sum()
        overwrite()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        close(convsel.conv2d(x, w, b, out=torch.empty(2, 4, 5, 4)), torch.conv2d(x, w, b))


def test_a_layer_follows_tensors_whose_memory_moves(torch, tensors):
    x, w, b = tensors
    layer = convsel.configure(x, w, b, y := torch.empty(2, 4, 5, 4))
    for each in (x, w, b, y):
        each.share_memory_()
        each += 1
    layer.run()
    close(y, torch.conv2d(x, w, b))
    x.set_(torch.ones_like(x))
    close(layer.run(), torch.conv2d(x, w, b))
    x.untyped_storage().resize_(0)
    with pytest.raises(ArgumentError, match="no memory"):
        layer.run()
