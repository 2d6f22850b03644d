"""What a layer costs beside its kernels: start-up, queries, Python per run, growth, transfers."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import convsel
from benchmarks.sides import Case
from convsel import (
    ConvolutionLayer,
    ConvolutionMethod,
    ConvProblem,
    DataLayout,
    PadStrideInfo,
    Size2D,
    Tensor,
)
from convsel.runtime.measuring.measure import seconds_per_call
from convsel.runtime.opencl import launches
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.tuning.bench import Bench
from convsel.tuning.generated import random_layers
from convsel.tuning.timer import InterleavedTimer
from convsel.workloads.shape_files import read_shapes

LAYER = ConvProblem.parse("src=1x64x56x56 filters=64x3x3 pad=1,1,1,1")
"""ResNet-50's first 3x3."""
BLUR = ConvProblem.parse("src=1x1x1024x1024 filters=1x31x31")
NAN_SHARES = (1e-4, 1e-3, 0.01, 0.5, 1.0)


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


def first_calls(together: bool, layout: DataLayout) -> float:
    """Seconds to start the device, and to configure and run each of ResNet-50's layers."""
    shapes = read_shapes(Path(__file__).parent / "shapes/networks.csv")
    problems = [replace(s.problem, data_layout=layout) for s in shapes if s.name == "resnet50"]
    tensors = [[np.ones(s, np.float32) for s in (p.src_shape, p.weights_shape)] for p in problems]
    start = time.perf_counter()
    layers = convsel.configure_all(problems) if together else map(convsel.configure, problems)
    for layer, (x, w) in zip(layers, tensors, strict=True):
        layer.run(x, weights=w)
    return time.perf_counter() - start


def in_new_processes(name: str, count: int) -> list[Any]:
    """A measurement in new processes: the first on an empty cache, the others on its warm one."""
    command = [sys.executable, "-m", "benchmarks.overheads", "--only", name]
    with tempfile.TemporaryDirectory() as cache:
        own = {
            k: v for k, v in os.environ.items() if k not in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")
        }
        own["CONVSEL_CACHE_DIR"] = cache
        return [json.loads(subprocess.check_output(command, env=own)) for _ in range(count)]


def python_per_run() -> float:
    """Seconds in `run` when the launch itself does nothing."""
    with mock.patch.object(launches, "eventless_launch", lambda *arguments: bool):
        run = ready(LAYER)[1]
    return seconds_per_call(run, lambda: None, 0.5, queued=False)


def growth(small: ConvProblem, large: ConvProblem) -> float:
    """The time of one problem over another's, with the two taking turns."""
    (layer, run_small), (_, run_large) = ready(small), ready(large)
    time_of = partial(seconds_per_call, wait=layer.device.sync, span=0.5, queued=False)
    return statistics.median(time_of(run_large) / time_of(run_small) for _ in range(5))


def query_times() -> list[float]:
    """The seconds of a first `explain` of shape tuples, for benchmark and random 2-D layers."""
    files = (Path(__file__).parent / "shapes" / f"{n}.csv" for n in ("networks", "large_kernels"))
    shapes = [layer.problem for path in files for layer in read_shapes(path)]
    layers = chain.from_iterable(random_layers(2000, ConvolutionLayer().device.facts, 1))
    generated = islice((p for p in layers if not (p.depth or p.transposed or p.gradient)), 100)
    problems = [
        replace(p, data_layout=layout)
        for p in shapes
        for layout in (DataLayout.NCHW, DataLayout.NHWC)
    ]

    def query(p: ConvProblem) -> None:
        pads = (p.pad_left, p.pad_right, p.pad_top, p.pad_bottom)
        convsel.explain(
            p.src_shape,
            p.weights_shape,
            PadStrideInfo.explicit(p.stride_w, p.stride_h, *pads),
            dilation=Size2D(p.dilation_w, p.dilation_h),
            num_groups=p.groups,
            data_layout=p.data_layout,
        )

    query(replace(LAYER, batch=2))  # opens the device and reads its profile
    return [timeit.timeit(partial(query, p), number=1) for p in chain(problems, generated)]


def tuning_time() -> float:
    """The seconds of NORMAL tuning, builds included."""
    device = ConvolutionLayer().device
    return timeit.timeit(partial(convsel.explain, LAYER, tune=True, device=device), number=1)


def repair_cost(problem: ConvProblem, method: ConvolutionMethod) -> float:
    """A method's time on finite data, over its time with the test for non-finite values cut out."""
    device = ConvolutionLayer().device
    job = select(problem, device.facts, Constraints(frozenset([method]))).jobs[0]
    timer = InterleavedTimer(bench := Bench(device, problem), 0.004)
    timer.add("with", bench.load(job))
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(Path(__file__).parent.parent / "cl_kernels", Path(folder, "kernels"))
        text, start = (copy / "common/vector.h").read_text(), "saw_non_finite(const realV probe) {"
        assert start in text
        (copy / "common/vector.h").write_text(text.replace(start, f"{start} return false;"))
        with mock.patch.dict(os.environ, CONVSEL_KERNEL_DIR=str(copy)):
            timer.add("without", bench.load(job))
    for _ in range(150):
        timer.time_round()
    return timer.timings()["with"].seconds / timer.timings()["without"].seconds


def nan_cost(problem: ConvProblem, method: ConvolutionMethod) -> dict[float, float]:
    """For each share of NaN in the input, a method's time over its time on clean data."""
    case = Case(replace(problem, data_layout=DataLayout.NCHW))
    layer = convsel.configure(problem, method=method)
    layout, rng = problem.data_layout, np.random.default_rng(0)
    x, w = case.src(layout), case.w.transpose(0, 2, 3, 1) if layout == "NHWC" else case.w
    inputs = {
        share: Tensor.from_numpy(
            np.where(rng.random(x.shape) < share, np.nan, x), data_layout=layout
        )
        for share in (0, *NAN_SHARES)
    }
    dst = layer.run(inputs[0], weights=w)
    time_of = partial(seconds_per_call, wait=layer.device.sync, span=0.02, queued=False)
    turns = [
        {share: time_of(partial(layer.run, src, out=dst)) for share, src in inputs.items()}
        for _ in range(7)
    ]
    return {share: statistics.median(t[share] / t[0] for t in turns) for share in NAN_SHARES}


def nan_costs() -> str:
    """A line for each method that transforms its input."""
    gpu = ConvolutionLayer().device.facts.kind == "gpu"
    layer, blur = replace(LAYER, batch=64 if gpu else 1), replace(BLUR, batch=16 if gpu else 1)
    lines = []
    for method, problem in (
        (ConvolutionMethod.WINOGRAD, layer),
        (ConvolutionMethod.WINOGRAD, replace(layer, data_layout=DataLayout.NHWC)),
        (ConvolutionMethod.FFT, layer),
        (ConvolutionMethod.FFT, blur.replace(kernel_h=63, kernel_w=63)),
    ):
        costs = (f"{n:.2f} at {share:.2%}" for share, n in nan_cost(problem, method).items())
        lines.append(f"time with NaN over without, {method} on {problem}: {', '.join(costs)}")
    return "\n".join(lines)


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
    single: dict[str, Callable[[], object]] = {
        "first-run": first_run,
        "model": partial(first_calls, True, DataLayout.NCHW),
        "model-nhwc": partial(first_calls, True, DataLayout.NHWC),
        "layers": partial(first_calls, False, DataLayout.NCHW),
        "layers-nhwc": partial(first_calls, False, DataLayout.NHWC),
        "tuning": tuning_time,
        "queries": query_times,
        "nan": nan_costs,
    }
    parser.add_argument("--only", choices=single, help="print that one measurement and stop")
    if only := parser.parse_args().only:
        print(single[only]())
        return
    cold, *warm = in_new_processes("first-run", 4)
    print(f"configure and first run: {cold:.2f} s cold, {statistics.median(warm):.3f} s warm")
    for name, way in (("model", "by configure_all"), ("layers", "one by one")):
        cold, again = in_new_processes(name, 2)
        print(f"ResNet-50's layers {way}: {cold:.1f} s cold, {again:.1f} s warm")
    print(f"NORMAL tuning on an empty cache: {in_new_processes('tuning', 1)[0]:.1f} s")
    queries = 1e3 * np.array(in_new_processes("queries", 9))
    for name, times in (("best", queries.min(axis=0)), ("median", np.median(queries, axis=0))):
        print(
            f"first query, the {name} of 9 processes for each of {len(times)} shapes:"
            f" median {np.median(times):.2f} ms, slowest {times.max():.2f} ms"
        )
    print(f"Python per run: {python_per_run() * 1e6:.1f} us")
    gpu = ConvolutionLayer().device.facts.kind == "gpu"
    for method, problem in (
        (
            ConvolutionMethod.WINOGRAD,
            replace(LAYER, batch=64 if gpu else 1, data_layout=DataLayout.NHWC),
        ),
        (ConvolutionMethod.FFT, replace(BLUR, batch=16 if gpu else 1)),
    ):
        print(f"keeping NaN local: {method} takes {repair_cost(problem, method):.3f} times as long")
    print(nan_costs())
    if gpu:
        print(f"map is {streaming_gain():.2f} times as fast as a loop of run")
        return
    batch, image = replace(LAYER, batch=48), LAYER.replace(height=380, width=400)
    print(f"ten times the batch: {growth(batch, replace(batch, batch=480)):.1f} times as long")
    larger = image.replace(height=1216, width=1250)
    print(f"ten times the area: {growth(image, larger):.1f} times as long")


if __name__ == "__main__":
    main()
