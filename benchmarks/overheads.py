"""What a layer costs beside its kernels: start-up, Python per run, growth with size, transfers."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest import mock

import pyopencl as cl

import convsel
from benchmarks.sides import Case
from convsel import ConvolutionLayer, ConvProblem, DataLayout, Tensor
from convsel.tuning.measure import seconds_per_call

LAYER = ConvProblem.parse("src=1x64x56x56 filters=64x3x3 pad=1,1,1,1")
"""ResNet-50's first 3x3."""


def ready(problem: ConvProblem) -> tuple[ConvolutionLayer, Callable[[], object]]:
    """A prepared NHWC layer, and a call that runs it on resident tensors."""
    case, layer = Case(problem), convsel.configure(replace(problem, data_layout=DataLayout.NHWC))
    src = Tensor.from_numpy(case.src(DataLayout.NHWC), data_layout="nhwc")
    dst = layer.run(src, weights=case.w.transpose(0, 2, 3, 1))
    return layer, partial(layer.run, src, out=dst)


def first_run() -> float:
    """Seconds for `configure` and the first `run`, once the device is up."""
    case, device = Case(LAYER), ConvolutionLayer().device
    start = time.perf_counter()
    convsel.configure(LAYER, device=device).run(case.x, weights=case.w, biases=case.b)
    return time.perf_counter() - start


def start_up() -> list[float]:
    """`first_run` in new processes: one on an empty cache, and then three on a warm one."""
    command = [sys.executable, "-m", "benchmarks.overheads", "--first-run"]
    with tempfile.TemporaryDirectory() as cache:
        own = {
            k: v for k, v in os.environ.items() if k not in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        own["CONVSEL_CACHE_DIR"] = cache
        return [float(subprocess.check_output(command, env=own)) for _ in range(4)]


def python_per_run() -> float:
    """Seconds in `run` when the launch itself does nothing."""
    layer, run = ready(LAYER)
    assert layer.device.queue is not None
    event = cl.enqueue_marker(layer.device.queue)
    event.wait()
    with mock.patch.object(cl, "enqueue_nd_range_kernel", lambda *arguments: event):
        return seconds_per_call(run, lambda: None, 0.5, queued=False)


def growth(small: ConvProblem, large: ConvProblem) -> float:
    """The time of one problem over another's, with the two taking turns."""
    (layer, run_small), (_, run_large) = ready(small), ready(large)
    time_of = partial(seconds_per_call, wait=layer.device.sync, span=0.5, queued=False)
    return statistics.median(time_of(run_large) / time_of(run_small) for _ in range(5))


def streaming_gain() -> float:
    """The time of a loop of `run` over that of `map`, for 24 host batches of 64."""
    problem = replace(LAYER, batch=64)
    layer, batches = ready(problem)[0], [Case(problem).src(DataLayout.NHWC) for _ in range(4)] * 6
    time_of = partial(seconds_per_call, wait=layer.device.sync, span=0, queued=False)
    loop = time_of(lambda: sum(y.size for y in map(layer.run, batches)))
    return loop / time_of(lambda: sum(y.size for y in layer.map(batches)))


def main() -> None:
    """The command."""
    parser = argparse.ArgumentParser("python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--first-run", action="store_true", help="print that one time and stop")
    if parser.parse_args().first_run:
        print(first_run())
        return
    cold, *warm = start_up()
    print(f"configure and first run: {cold:.2f} s cold, {statistics.median(warm):.3f} s warm")
    print(f"Python per run: {python_per_run() * 1e6:.1f} us")
    batch, image = replace(LAYER, batch=48), replace(LAYER, height=380, width=400)
    print(f"ten times the batch: {growth(batch, replace(batch, batch=480)):.1f} times as long")
    larger = replace(image, height=1216, width=1250)
    print(f"ten times the area: {growth(image, larger):.1f} times as long")
    if ConvolutionLayer().device.facts.kind == "gpu":
        print(f"map is {streaming_gain():.2f} times as fast as a loop of run")


if __name__ == "__main__":
    main()
