"""How many threads PyTorch has during a call of a model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from convsel.frontends.torch.private_api import openmp


def call_with_threads(
    threads: int | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call a function while PyTorch has at most `threads` in this thread. None is no limit.

    `torch.set_num_threads` would also set the count that every new thread starts with, so this
    asks OpenMP itself. It is no context manager, as Ctrl-C can stop one before it has cleaned up.
    """
    usual = torch.get_num_threads()
    if threads is None or threads >= usual or (library := openmp()) is None:
        return function(*args, **kwargs)
    set_threads = library.omp_set_num_threads
    try:
        set_threads(threads)
        return function(*args, **kwargs)
    finally:
        set_threads(usual)


_LONG_WORK = 5e-3
"""Seconds. Workers spin for about as long after an operator from before the call."""


class _Lent(threading.local):
    threads: tuple[int, int] | None = None
    """PyTorch's few, and its usual number, while this thread is in such a call."""
    awake = False
    """Whether that call has given the usual number anything to do."""


_LENT = _Lent()


class _UsualThreads:
    """A thread that starts during another's call inherits that call's few threads from PyTorch.

    So calls that overlap share the number that the first of them found.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._usual = threading.Lock(), 0, 0

    @contextmanager
    def lent(self, few: int | None) -> Iterator[None]:
        """Let `use_threads` change PyTorch's threads, and give them back at the end."""
        if few is None or _LENT.threads:
            yield
            return
        with self._lock:
            own = torch.get_num_threads()
            self._usual = max(self._usual, own) if self._calls else own
            self._calls += 1
            _LENT.threads, _LENT.awake = (min(few, self._usual), self._usual), False
        try:
            yield
        finally:
            with self._lock:
                use_threads(all_of_them=True)
                self._calls -= 1
                _LENT.threads = None


THREADS = _UsualThreads()


def spinning_threads(seconds: float) -> int:
    """How many of PyTorch's may be in the way of some work. Those that are told to sleep spin next.

    While a call has taken them away, only long work is worth the doubt.
    """
    if _LENT.threads:
        _LENT.awake |= seconds >= _LONG_WORK
        return _LENT.threads[_LENT.awake]
    return int(torch.get_num_threads())


def use_threads(all_of_them: bool) -> None:
    """To wake PyTorch's workers between two convolutions takes longer than a light layer does.

    So it has few of them from each convolution on, and all from each module with a matrix on.
    """
    if _LENT.threads and torch.get_num_threads() != _LENT.threads[all_of_them]:
        torch.set_num_threads(_LENT.threads[all_of_them])


def use_all_threads(*call: object) -> None:
    """The hook of a module with a matrix."""
    if not torch.compiler.is_compiling():
        use_threads(all_of_them=True)
        _LENT.awake = True
