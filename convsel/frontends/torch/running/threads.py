"""Limiting PyTorch's threads during one call, for the option `torch_threads`."""

from collections.abc import Callable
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
