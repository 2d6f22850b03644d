"""Keeping PyTorch's OpenMP workers off the cores while a CPU device has work.

After each operator they spin for milliseconds, and so take all cores but one from the kernels that
follow. To stop them and start them again takes about as long. Here they get a parallel region in
which each waits for a semaphore. That takes microseconds, and leaves them ready for the next one.
"""

import ctypes
import operator
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import torch

from convsel.frontends.torch.running.threads import spinning_threads
from convsel.runtime.device import claim_process

_WORTH_A_WAKING = 5e-6
"""Seconds of work for each worker. It takes about that long to wake one."""
_Semaphore = ctypes.c_int64 * 8
"""Twice the size of a `sem_t`."""

_Result = TypeVar("_Result")


class _Calls(NamedTuple):
    open_region: Any
    close_region: Any
    make: Any
    post: Any


def with_workers_asleep(seconds: float, work: Callable[[], _Result]) -> _Result:
    """Call `work`, which is estimated at `seconds`, and leaves nothing running."""
    threads = spinning_threads(seconds)
    if threads < 2 or seconds < threads * _WORTH_A_WAKING or (calls := _calls()) is None:
        return work()
    claim_process()  # a forked child has no workers either, and would wait for them for ever
    calls.make(semaphore := _Semaphore(), 0, 0)
    # Python raises an interrupt only between its own steps, and to use this up is a single one.
    waking = map(
        operator.call, [partial(calls.post, semaphore)] * (threads - 1) + [calls.close_region]
    )
    try:
        calls.open_region(semaphore, threads)
        return work()
    finally:
        _ = [*waking]


@cache
def _calls() -> _Calls | None:
    """GCC's interface, which LLVM's and Intel's OpenMP have too, of the one that PyTorch links to.

    Its caller stays outside the region's function.
    """
    if sys.platform != "linux":
        return None
    openmp, libc = ctypes.CDLL(torch._C.__file__), ctypes.CDLL(None)
    try:
        start = partial(openmp.GOMP_parallel_start, libc.sem_wait)
        return _Calls(start, openmp.GOMP_parallel_end, libc.sem_init, libc.sem_post)
    except AttributeError:
        return None
