"""Plans through CUDA, on convsel's own memory."""

import numpy as np
import pytest

import convsel
from convsel import ArgumentError, Tensor
from convsel.runtime.devices.lookup import find_device
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.tuning.bench import Bench
from tests.cases import data, jobs, problem, run_job

PROBLEM = problem("src=2x32x13x21 filters=40x3x3 pad=1,2,1,0", "nhwc")


@pytest.mark.parametrize("dtype", ["f32", "f16", "u8*s8"])
def test_both_executors_give_the_same_bits(dtype):
    gpu, p = find_device("cuda:0"), problem("src=2x32x13x21 filters=40x3x3", "nhwc", dtype)
    tensors = data(p)
    for job in jobs(p, gpu.facts):
        ours, theirs = (run_job(each, job, *tensors) for each in (gpu, gpu.compiler))
        np.testing.assert_array_equal(ours, theirs, job.name)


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
    assert bench.breach(run) is None
    assert bench.seconds(run, 0.001) > 0


def test_a_gpu_that_is_not_there_is_named():
    with pytest.raises(ArgumentError, match="no device cuda:99"):
        find_device("cuda:99")
