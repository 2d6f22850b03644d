"""Keeping PyTorch's OpenMP workers off the cores while a CPU device has work.

After each operator the workers spin for milliseconds, and so take all cores but one from the
kernels that follow. Stopping and restarting them takes about as long. So they are given a parallel
region in which each waits for a semaphore, which takes microseconds to enter and to leave.
"""

import ctypes
import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import torch

from convsel import engine
from convsel.frontends.torch.private_api import openmp

_WAKING_SECONDS = 5e-6
"""The time that it takes to wake one worker. Shorter work leaves them spinning."""
_Semaphore = ctypes.c_int64 * 8
"""Twice the size of a `sem_t`."""

_Result = TypeVar("_Result")


class _CFunctions(NamedTuple):
    open_region: Any
    close_region: Any
    sem_init: Any
    sem_post: Any


def with_workers_asleep(seconds: float, work: Callable[[], _Result]) -> _Result:
    """Call `work`, which is estimated at `seconds` and leaves nothing running when it returns."""
    threads = torch.get_num_threads()
    if threads < 2 or seconds < threads * _WAKING_SECONDS or (c := _c_functions()) is None:
        return work()
    engine.claim_process()  # a forked child has no workers, and would wait for them for ever
    c.sem_init(semaphore := _Semaphore(), 0, 0)
    # Python raises KeyboardInterrupt only between bytecodes, and one bytecode exhausts this map.
    waking = map(operator.call, [partial(c.sem_post, semaphore)] * (threads - 1) + [c.close_region])
    try:
        c.open_region(semaphore, threads)
        return work()
    finally:
        _ = [*waking]


@cache
def _c_functions() -> _CFunctions | None:
    """In GCC's interface, which LLVM and Intel also provide, only the workers run the region."""
    if sys.platform != "linux" or not hasattr(library := openmp(), "GOMP_parallel_start"):
        return None
    libc = ctypes.CDLL(None)
    start = partial(library.GOMP_parallel_start, libc.sem_wait)
    return _CFunctions(start, library.GOMP_parallel_end, libc.sem_init, libc.sem_post)
