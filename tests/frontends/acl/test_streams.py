import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from convsel import ArgumentError
from convsel.runtime.pipeline import Pipeline


@pytest.fixture(params=["default", "overlapped"])
def streamed(request, opencl_case):
    layer = opencl_case.layer()
    if request.param == "overlapped":  # a CPU has no transfers, so it would not take this path
        own = layer._configuration
        own.pipeline = Pipeline(
            layer.device, own.signature.infos["src"], own.signature.infos["dst"]
        )
    return layer


@pytest.mark.opencl
def test_map_keeps_order_and_a_bounded_number_of_batches(opencl_case, streamed):
    taken, reused = [], np.empty_like(opencl_case.x)

    def batches():
        for factor in range(1, 12):
            taken.append(factor)
            yield np.multiply(opencl_case.x, factor, out=reused)

    outputs = []
    for y in streamed.map(batches(), depth=3):
        assert len(taken) - len(outputs) <= 3
        outputs.append(y)
    assert len(outputs) == 11
    for factor, y in enumerate(outputs, start=1):
        opencl_case.check(y, x=opencl_case.x * factor)


@pytest.mark.opencl
def test_map_gives_the_results_before_a_bad_batch_and_can_be_abandoned(opencl_case, streamed):
    x = opencl_case.x
    stream = streamed.map([x, -x, x[:1]])
    opencl_case.check(next(stream))
    opencl_case.check(next(stream), x=-x)
    with pytest.raises(ArgumentError, match="src has shape"):
        next(stream)
    next(streamed.map([x] * 9))
    opencl_case.check(*streamed.map([x]))


@pytest.mark.parametrize("layers", [1, 2])
def test_each_thread_gets_its_own_answer(opencl_case, layers):
    case = opencl_case
    shared = [case.layer(method="winograd") for _ in range(layers)]

    def work(i):
        case.check(
            shared[i % layers].run(case.x * i, weights=case.w + i), x=case.x * i, w=case.w + i
        )

    with ThreadPoolExecutor(4) as threads:
        assert len(list(threads.map(work, range(60)))) == 60


def test_use_after_fork_is_a_prompt_error():
    script = """
import os, numpy as np, convsel
x = np.ones((1, 1, 4, 4), "f")
layer, tensor = convsel.configure(x, x[:, :, :2, :2]), convsel.Tensor.from_numpy(x)
layer.run()
if os.fork() == 0:
    for use in (layer.run, tensor.numpy, layer.device.sync, lambda: convsel.conv2d(x, x)):
        try:
            use()
        except convsel.DeviceError as error:
            print("spawn" in str(error), flush=True)
    os._exit(0)
os.wait()
"""
    output = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", script], text=True, timeout=120
    )
    assert output.split() == ["True"] * 4
