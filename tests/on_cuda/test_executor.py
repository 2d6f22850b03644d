"""Plans through CUDA, on convsel's own memory."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import convsel
from convsel import ArgumentError, Tensor
from convsel.runtime.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.tuning.bench import Bench
from convsel.tuning.survey import jobs_of
from tests.cases import data, jobs, problem, run_job

PROBLEM = problem("src=2x32x13x21 filters=40x3x3 pad=1,2,1,0", "nhwc")


def assert_same_bits(gpu, job):
    """Each executor has its own plan of the variant, as only CUDA has tensor maps."""
    ours, theirs = (
        run_job(
            each,
            replace(job, facts=replace(job.facts, platform=each.facts.platform)),
            *data(job.problem),
        )
        for each in (gpu, gpu.compiler)
    )
    np.testing.assert_array_equal(ours, theirs, job.name)


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8*s8"])
def test_both_executors_give_the_same_bits(dtype):
    gpu, p = find_device("cuda:0"), problem("src=2x32x13x21 filters=40x3x3", "nhwc", dtype)
    for job in jobs(p, gpu.compiler.facts):
        assert_same_bits(gpu, job)


@pytest.mark.parametrize("src", ["1x64x7x7", "7x64x61x59"])
def test_work_groups_in_pairs_give_the_same_bits(src):
    gpu, p = find_device("cuda:0"), problem(f"src={src} filters=384x1x1", "nhwc", "f16")
    paired = [job for job in jobs(p, gpu.facts, every_tile=True) if job.plan.run[0].paired]
    assert paired
    for job in paired[::3]:
        assert_same_bits(gpu, job)


@pytest.mark.parametrize("captured", [False, True])
def test_constant_weights_may_need_scratch_to_be_packed(torch, close, captured):
    x, w = torch.randn(1, 1, 200, 200, device="cuda"), torch.randn(2, 1, 190, 190) / 200
    layer, graph = convsel.configure(x, w, method="FFT"), torch.cuda.CUDAGraph()
    plan = jobs_of(layer.problem, layer.device.facts)[layer.selection.variant].plan
    assert "planes" in plan.prepare[0].listed_arguments
    with torch.cuda.graph(graph) if captured else nullcontext():
        y = layer.run()
    if captured:
        graph.replay()
    close(y, x, w)


@pytest.mark.parametrize("method", ["INDIRECT", "WINOGRAD"])
def test_host_arrays_and_tensors_run_through_cuda(method):
    x, w, b = data(PROBLEM)
    layer = convsel.configure(PROBLEM, method=method, device="cuda:0")
    convsel.testing.assert_close(layer.run(x, weights=w, biases=b), PROBLEM, x, w, b)
    src, other = (Tensor.from_numpy(each, data_layout="nhwc", device="cuda:0") for each in (x, -w))
    convsel.testing.assert_close(layer.run(src, weights=other).numpy(), PROBLEM, x, -w, b)
    assert layer.trace(x).first_departure is None
    assert layer.reshaped_weights()[0].any()


def test_a_layer_follows_its_first_input_to_cuda():
    x, w, b = data(PROBLEM)
    layer = convsel.configure(PROBLEM)
    before = layer.run(x, weights=w, biases=b)
    src = Tensor.from_numpy(x, data_layout="nhwc", device="cuda:0")
    np.testing.assert_array_equal(layer.run(src).numpy(), before)
    assert layer.device is src.device
    with pytest.raises(ArgumentError, match="pass device='cuda:0'"):
        convsel.configure(PROBLEM, device=src.device.compiler).run(src, weights=w, biases=b)


def test_a_variant_is_checked_and_timed_in_a_graph():
    gpu, p = find_device("cuda:0"), problem("src=2x32x13x21 filters=40x3x3 dynamic_weights", "nhwc")
    bench = Bench(gpu, p)
    run = bench.load(select(p, gpu.facts, Constraints()).jobs[0])
    assert bench.violation(run) is None
    assert bench.seconds(run, 0.001) > 0


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(ArgumentError, match="no device cuda:99"):
        find_device("cuda:99")
