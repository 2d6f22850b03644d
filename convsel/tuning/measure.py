"""Timing plans on random data."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.config.enums import DataType
from convsel.config.infos import TensorInfo
from convsel.config.problem import ConvProblem
from convsel.methods.plan import Plan
from convsel.runtime import arrays
from convsel.runtime.device import Device
from convsel.runtime.executor import Executor, make_executor

_PERIOD = 2_000_003
"""Larger arrays repeat after this many values. It is prime, so no two rows or images line up."""
_HOPELESS = 4.0
"""A variant that takes this many times the best so far is not timed again."""


def random_values(
    rng: np.random.Generator, shape: tuple[int, ...], data_type: DataType
) -> NDArray[Any]:
    """Zero-mean floats, or integers over the whole of an 8-bit type."""
    if math.prod(shape) > _PERIOD:
        return np.resize(random_values(rng, (_PERIOD,), data_type), shape)
    if data_type is DataType.S32:
        return rng.integers(-5000, 5000, shape, np.int32)
    if data_type.is_quantized:
        return rng.integers(0, 256, shape, np.uint8).view(data_type.dtype)
    return (rng.random(shape, np.float32) * 2 - 1).astype(data_type.dtype, copy=False)


def seconds_per_call(
    call: Callable[[], object], wait: Callable[[], object], span: float, queued: bool
) -> float:
    """The wall time of a call, sampled for about `span` seconds after one that is not counted.

    `queued` calls go back to back with one wait at the end, as on a GPU. Otherwise each is waited
    for, and the median leaves out those that the system interrupted.
    """

    def burst(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    count = max(1, int(span / burst(1)))
    return burst(count) if queued else statistics.median(burst(1) for _ in range(count))


def time_plans(
    device: Device, problem: ConvProblem, plans: Sequence[Plan], rounds: int = 3, span: float = 0.01
) -> Mapping[str, float]:
    """The seconds of each variant in its best round. They take turns, so drift hits all alike."""
    rng, queued = np.random.default_rng(0), device.facts.kind == "gpu"

    def resident(shape: tuple[int, ...], data_type: DataType) -> arrays.AnyArray:
        array = arrays.empty(TensorInfo(shape, data_type), device)
        arrays.copy_into(array, random_values(rng, shape, data_type))
        return array

    src = resident(problem.src_shape, problem.data_type)
    weights = resident(problem.weights_shape, problem.weights_type)
    dst = arrays.empty(TensorInfo(problem.dst_shape, problem.dst_type), device)

    def run(executor: Executor) -> None:
        if problem.dynamic_weights:
            executor.load_weights(weights)
        executor.run(src, dst)

    calls: dict[str, Callable[[], None]] = {}
    times: dict[str, list[float]] = {}
    for plan in plans:
        executor = make_executor(device, problem, plan)
        executor.load_weights(weights)
        call = calls[plan.variant] = partial(run, executor)
        call()
        device.sync()
        times[plan.variant] = [seconds_per_call(call, device.sync, span, queued)]
        best = min(samples[0] for samples in times.values())
        calls = {name: call for name, call in calls.items() if times[name][0] < _HOPELESS * best}
    for _ in range(rounds - 1):
        for name, again in calls.items():
            times[name].append(seconds_per_call(again, device.sync, span, queued))
    return {name: min(samples) for name, samples in times.items()}
