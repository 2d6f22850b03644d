"""Progress bars."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

_Item = TypeVar("_Item")

_QUIET_SECONDS = 2.0
_PAUSE_SECONDS = 1.0
"""Builds that are less than this apart, as those of a model's layers are, share one bar."""


@dataclass
class _Wait:
    start: float = 0.0
    end: float = -math.inf
    programs: int = 0


_wait = _Wait()


@cache
def _console() -> Console:
    """Return the console that all bars share, so that several can be shown at once."""
    return Console(stderr=True)


def progress_bar(wanted: bool = True) -> Progress:
    """Make a bar for a terminal or notebook. It has no refresh thread to disturb timings."""
    console = _console()
    shown = wanted and (console.is_terminal or console.is_jupyter)
    return Progress(console=console, transient=True, disable=not shown, auto_refresh=False)


def with_progress(
    items: Iterable[_Item], description: str, total: int, wanted: bool = True
) -> Iterator[_Item]:
    """Yield the items, and show a progress bar meanwhile."""
    with progress_bar(wanted) as bar:
        yield from bar.track(items, total, description=description)


@contextmanager
def build_progress(programs: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each program is built. A bar appears after two seconds."""
    bar, now = progress_bar(), time.monotonic()
    if bar.disable:
        yield lambda: None
        return
    if now - _wait.end > _PAUSE_SECONDS:
        _wait.start, _wait.programs = now, 0
    before, _wait.programs = _wait.programs, _wait.programs + programs
    task = bar.add_task("Building kernels", total=_wait.programs, completed=before)
    timer = threading.Timer(_wait.start + _QUIET_SECONDS - now, bar.start)
    timer.start()
    try:
        yield partial(bar.update, task, advance=1, refresh=True)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
        _wait.end = time.monotonic()
