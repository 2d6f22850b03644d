"""Ctrl-C from a timer."""

import gc
import signal
import time
import traceback
import weakref
from contextlib import contextmanager

import pytest


@contextmanager
def interrupted_after(seconds, cpu_time=False):
    """Raise KeyboardInterrupt in the block after so many seconds, of the clock or of CPU time.

    Python discards an exception that is raised in a callback of the garbage collector or of a
    weak reference. So the collector is paused, and in a weak reference's callback the interrupt
    is put off.
    """
    if cpu_time:
        timer, number = signal.ITIMER_VIRTUAL, signal.SIGVTALRM
    else:
        timer, number = signal.ITIMER_REAL, signal.SIGALRM

    def interrupt(number, frame):
        if any(each.f_globals is vars(weakref) for each, _ in traceback.walk_stack(frame)):
            signal.setitimer(timer, 1e-4)
        else:
            raise KeyboardInterrupt

    previous = signal.signal(number, interrupt)
    gc.disable()
    try:
        signal.setitimer(timer, seconds)
        yield
    finally:
        signal.setitimer(timer, 0)
        gc.enable()
        signal.signal(number, previous)


def repeat_until_interrupted(call, seconds, cpu_time=False):
    """Call again and again until the interrupt comes, and fail if it has been lost."""
    end = time.monotonic() + seconds + 30
    with pytest.raises(KeyboardInterrupt), interrupted_after(seconds, cpu_time):
        while time.monotonic() < end:
            call()
