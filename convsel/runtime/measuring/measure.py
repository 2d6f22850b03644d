"""Random test data, and the timing of a call."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convsel.problem.data_types import DataType

PERIOD = 2_000_003
"""Larger arrays repeat after this many values. It is prime, so no two rows or images line up."""


def random_values(
    rng: np.random.Generator, shape: tuple[int, ...], data_type: DataType
) -> NDArray[Any]:
    """Zero-mean floats, or integers over the whole of an 8-bit type."""
    if math.prod(shape) > PERIOD:
        return np.resize(random_values(rng, (PERIOD,), data_type), shape)
    if data_type is DataType.S32:
        return rng.integers(-5000, 5000, shape, np.int32)
    if data_type.is_quantized:
        return rng.integers(0, 256, shape, np.uint8).view(data_type.dtype)
    values: NDArray[Any] = rng.random(shape, data_type.real.dtype)
    return np.asarray(values * 2 - 1, data_type.dtype)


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
