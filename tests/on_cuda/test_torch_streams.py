"""PyTorch's CUDA tensors: in place, on streams and in graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

import convsel
from convsel import ArgumentError, DataLayout

SLOW = 200_000_000
"""Cycles that keep a stream busy for a tenth of a second."""


def test_a_result_is_of_the_inputs_kind_and_layout(torch, tensors, close):
    x, w, b = tensors
    for order in (torch.contiguous_format, torch.channels_last):
        y = convsel.conv2d(x.contiguous(memory_format=order), w, b)
        assert y.is_cuda and y.is_contiguous(memory_format=order)
        close(y, x, w, b)
    layer = convsel.configure(x.contiguous(memory_format=torch.channels_last), w.cpu(), b)
    assert layer.problem.data_layout is DataLayout.NHWC
    close(layer.run(), x, w, b)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_residual_is_read_in_place_in_every_type(torch, tensors, dtype):
    x, w, b = (each.to(getattr(torch, dtype)) for each in tensors)
    x = x.contiguous(memory_format=torch.channels_last)
    plain = torch.conv2d(x.double(), w.double(), b.double())
    residual = torch.randn_like(plain, dtype=x.dtype)
    y = convsel.conv2d(x, w, b, residual=residual)
    torch.testing.assert_close(y, (plain + residual).to(x.dtype), rtol=0.01, atol=0.01)


def test_both_gradients_replay_in_a_graph(torch, tensors):
    (x, w, _), graph = tensors, torch.cuda.CUDAGraph()
    x, dy = x.to(memory_format=torch.channels_last), torch.randn(4, 24, 16, 15, device="cuda")
    with torch.cuda.graph(graph):
        dx = convsel.grad.conv2d_input(x.shape, w, dy)
        dw = convsel.grad.conv2d_weight(x, w.shape, dy)
    dy.normal_()
    graph.replay()
    x, w, dy = x.double(), w.double(), dy.double()
    expected = (
        torch.nn.grad.conv2d_input(x.shape, w, dy),
        torch.nn.grad.conv2d_weight(x, w.shape, dy),
    )
    torch.testing.assert_close((dx.double(), dw.double()), expected, rtol=0, atol=3e-3)


def test_a_layer_may_go_during_a_capture(torch, tensors, close, collect_garbage):
    (x, w, b), graph = tensors, torch.cuda.CUDAGraph()
    dropped = convsel.configure(x, w, b, dilation=2)
    dropped.run()
    dropped.device.module.cache_clear()
    collect_garbage()
    with torch.cuda.graph(graph):
        del dropped
        gc.collect()
        y = convsel.conv2d(x, w, b)
    graph.replay()
    close(y, x, w, b)


def test_views_and_overlaps_go_through_scratch(torch, tensors, close):
    x, w, b = tensors
    shifted = torch.randn(x.numel() + 1, device="cuda")[1:].view(x.shape)
    close(
        convsel.conv2d(shifted, w.flip(0), b[:1].expand(24)), shifted, w.flip(0), b[:1].expand(24)
    )
    whole = torch.zeros(4, 24, 16, 30, device="cuda")
    convsel.conv2d(x, w, b, out=whole[..., ::2])
    close(whole[..., ::2], x, w, b)
    assert not whole[..., 1::2].any()
    before = x.clone()
    close(convsel.conv2d(x, w, b, out=x.view(-1)[: 4 * 24 * 240].view(4, 24, 16, 15)), before, w, b)


@pytest.mark.parametrize("named", [False, True])
def test_a_run_follows_its_stream_and_does_not_wait(torch, tensors, close, named):
    (x, w, b), side, other = tensors, torch.cuda.Stream(), torch.cuda.Stream()
    convsel.conv2d(x, w, b, stream=other)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(5 * SLOW)
        late.copy_(x)
        y = convsel.conv2d(late, w, b, stream=other if named else None)
        assert not side.query()
    torch.cuda.synchronize()
    close(y, x, w, b)


def test_threads_on_their_own_streams_share_a_layer(torch, tensors, close):
    x, w, b = tensors
    layer = convsel.configure(x, w, b, method="WINOGRAD")
    torch.cuda.synchronize()

    def work(scale):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLOW)
            return [
                (layer.run(x * scale), convsel.conv2d(x, w * scale, b, method="WINOGRAD"))
                for _ in range(20)
            ]

    with ThreadPoolExecutor(4) as threads:
        results = dict(zip((1, -1, 2, -2), threads.map(work, (1, -1, 2, -2)), strict=True))
    torch.cuda.synchronize()
    for scale, pairs in results.items():
        for y in (each for pair in pairs for each in pair):
            close(y, x * scale, w, b)


@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_replays_with_new_values_and_outlives_its_layers(torch, tensors, close, warm):
    (x, w, b), graph = tensors, torch.cuda.CUDAGraph()
    method, first = "WINOGRAD" if warm else "GEMM", w.clone()
    layers = [convsel.configure(x, each, b, method=method) for each in (first, first.cpu())]
    dropped = convsel.configure(x, w, b)
    dropped.run()
    for layer in layers * warm:
        layer.run()
    with torch.cuda.graph(graph):
        constant = [layer.run() for layer in layers]
        del dropped
        gc.collect()
        changing = convsel.conv2d(x, w, b, method=method)
    close(layers[0].run(), x, first, b)
    del layers
    gc.collect()
    x.normal_()
    w.normal_()
    graph.replay()
    close(changing, x, w, b)
    for y in constant:
        close(y, x, first, b)


def test_a_graph_refuses_host_weights_that_change(torch, tensors):
    x, w, _ = tensors
    host = w.cpu()
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ArgumentError, match="host"):
        convsel.conv2d(x + 1, host)


def test_a_chain_of_layers_waits_for_each_result(torch):
    """Kernels are started before the last has ended."""
    x = torch.randn(8, 64, 28, 28, device="cuda").half().to(memory_format=torch.channels_last)
    shift = torch.eye(64, device="cuda").half().roll(1, 0).view(64, 64, 1, 1)
    y, graph = convsel.conv2d(x, shift), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x
        for _ in range(64):
            y = convsel.conv2d(y, shift)
    for _ in range(20):
        x.normal_()
        graph.replay()
        assert torch.equal(y, x)
