"""What CUDA's documentation asks of streams, pools, captures and frees."""

import gc
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel import Tensor
from convsel.plan.compose import sliced
from convsel.runtime.cuda import memory
from convsel.runtime.cuda.driver import PER_THREAD_STREAM
from convsel.runtime.lookup import find_device
from tests.cases import data, jobs, problem, run_job

SECOND = 2_000_000_000
"""Cycles that keep a stream busy for about that long."""


def test_a_thread_waits_for_weights_that_another_packs_on_its_own_stream(torch, tensors, close):
    x, w, b = tensors
    layer = convsel.configure(x, w, b, method="WINOGRAD")
    layer.run(weights=w * 0, stream=PER_THREAD_STREAM)
    results = [torch.empty_like(layer.run()) for _ in range(2)]
    layer.device.sync()

    def pack():
        layer.run(out=results[0], stream=PER_THREAD_STREAM)
        layer.run(weights=w * 0, out=results[0], stream=PER_THREAD_STREAM)
        with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
            torch.cuda._sleep(SECOND // 4)
            layer.run(weights=w, out=results[0])

    def read():
        with torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)):
            layer.run(out=results[1])

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(pack).result()
        second.submit(read).result()
        torch.cuda.synchronize()
    for y in results:
        close(y, x, w, b)


def test_frozen_parameters_are_captured_without_dlpack(torch, tensors, close, monkeypatch):
    x, graph = tensors[0], torch.cuda.CUDAGraph()
    w, b = (torch.nn.Parameter(each, requires_grad=False) for each in tensors[1:])
    with monkeypatch.context() as patch, torch.cuda.graph(graph):
        patch.delattr(convsel.runtime.tensors.dlpack, "import_from")
        y = convsel.conv2d(x, w, b)
    w.normal_()
    graph.replay()
    close(y, x, w, b)


def test_a_subclass_is_captured(torch, tensors, close):
    (x, w, b), graph = tensors, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = convsel.conv2d(x, w.as_subclass(type("Tagged", (torch.Tensor,), {})), b)
    graph.replay()
    close(y, x, w, b)


def test_a_device_without_pools_runs(monkeypatch):
    gpu, p = find_device("cuda:0"), problem("src=2x32x13x21 filters=40x3x3", "nhwc")
    attribute = memory.api().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED
    real = memory.call
    with monkeypatch.context() as patch:
        patch.setattr(memory, "call", lambda *given: given[1] is not attribute and real(*given))
        pool = memory.make_pool(0)
    assert pool is None
    monkeypatch.setattr(gpu, "pool", pool)
    x, w, b = data(p)
    src = Tensor.from_numpy(x, data_layout="nhwc", device=gpu)
    y = convsel.conv2d(src, w, b, method="WINOGRAD", data_layout="nhwc")
    convsel.testing.assert_close(y.numpy(), p, x, w, b)


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_free_does_not_spoil_another_threads_capture(torch, tensors, close, non_blocking):
    import cupy

    (x, w, b), side = tensors, torch.cuda.Stream()
    dropped = [
        convsel.configure(x, w, b, dilation=2),
        Tensor.from_numpy(np.ones(9, "f"), device="cuda:0"),
    ]
    dropped[0].run()
    layer, values, stream = (
        convsel.configure(x, w, b),
        cupy.zeros(4),
        cupy.cuda.Stream(non_blocking=non_blocking),
    )
    with torch.cuda.stream(side):
        y = layer.run()
    values += 1
    torch.cuda.synchronize()

    def other_thread():
        dropped.clear()
        gc.collect()
        with torch.cuda.stream(side):
            layer.run(out=y)

    with stream, ThreadPoolExecutor(1) as thread:
        stream.begin_capture()
        values += 1
        thread.submit(other_thread).result()
        values += 1
        graph = stream.end_capture()
        graph.launch()
    torch.cuda.synchronize()
    assert values.tolist() == [3] * 4
    close(y, x, w, b)


@pytest.mark.parametrize("size", [2**10, 2**27])
def test_an_exported_tensor_outlives_its_consumers_work(torch, size):
    ones, side = np.ones(size, np.float32), torch.cuda.Stream()
    zeros, copied = ones * 0, torch.empty(size, device="cuda")
    with torch.cuda.stream(side):
        shared = torch.from_dlpack(Tensor.from_numpy(ones, device="cuda:0"))
        torch.cuda._sleep(SECOND)
        copied.copy_(shared)
        del shared
    gc.collect()
    others = [Tensor.from_numpy(zeros, device="cuda:0") for _ in range(2)]
    torch.cuda.synchronize()
    assert others and bool((copied == 1).all())
    others[0].device.sync()
    assert not memory._exported


def test_a_run_of_minutes_ends_soon_after_an_interrupt(torch):
    x, w = (
        torch.randn(8, 1, 8000, 8000, device="cuda"),
        torch.randn(1, 1, 1501, 1501, device="cuda"),
    )
    layer = convsel.configure(x, w, method="direct")
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    start = time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        layer.run()
    torch.cuda.synchronize()
    assert time.monotonic() - start < 2.5


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_launches_in_slices_give_the_same_bits(dtype):
    gpu, p = find_device("cuda:0"), problem("src=3x64x29x31 filters=256x3x3", "nhwc", dtype)
    tensors = data(p)
    for job in jobs(p, gpu.facts):
        cut = replace(job)
        cut.plan = sliced(job.plan, 3.0, 3.0 * len(job.plan.run))
        whole, pieces = (run_job(gpu, each, *tensors) for each in (job, cut))
        np.testing.assert_array_equal(pieces, whole, job.name)
