"""The limit on the threads that a CPU device uses."""

import os
from numbers import Integral

from convsel.errors import ArgumentError
from convsel.runtime.cache import clear_cache

_limit: int | None = None


def set_num_threads(n: int) -> None:
    """Limit the threads among which a CPU device divides its work.

    The limit holds for layers, sessions and compiled models that are made afterwards, and for every
    later call of the functions that keep no state, such as `conv2d`. It takes the place of
    `CONVSEL_NUM_THREADS` and `OMP_NUM_THREADS`, and has no effect on a GPU.

    Parameters
    ----------
    n : int
        The most threads to use. A device never uses more than it has cores.

    Raises
    ------
    ArgumentError
        If `n` is not a positive whole number.

    Examples
    --------
    >>> import convsel
    >>> before = convsel.get_num_threads()
    >>> convsel.set_num_threads(1)
    >>> convsel.get_num_threads()
    1
    >>> convsel.set_num_threads(before)
    """
    global _limit
    if not isinstance(n, Integral) or isinstance(n, bool) or n < 1:
        raise ArgumentError(f"the number of threads must be a positive whole number, not {n!r:.40}")
    if n != _limit:
        _limit = int(n)
        clear_cache()


def get_num_threads() -> int:
    """Return the most threads among which a CPU device divides its work.

    Returns
    -------
    int
        The value that `set_num_threads` was given, else `CONVSEL_NUM_THREADS`, else
        `OMP_NUM_THREADS`, else the number of cores that this process may use.

    Raises
    ------
    ArgumentError
        If `CONVSEL_NUM_THREADS` is not a positive whole number.

    Examples
    --------
    >>> import convsel
    >>> convsel.get_num_threads() >= 1
    True
    """
    return thread_limit() or available_cores()


def thread_limit() -> int | None:
    """The limit that the user has set, if any."""
    if _limit is not None:
        return _limit
    if text := os.environ.get("CONVSEL_NUM_THREADS", "").strip():
        if not text.isdecimal() or not int(text):
            raise ArgumentError(
                f"CONVSEL_NUM_THREADS must be a positive whole number, not {text!r}"
            )
        return int(text)
    # OpenMP takes a list, whose first number is for the outermost level. Catching the ValueError
    # of `int` would lose a KeyboardInterrupt that arrives while its message is being formatted.
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(first) or None) if first.isdecimal() else None


def available_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
