"""The one kind of progress bar."""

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
"""Builds that are less than this apart are one wait to the user, as a model's layers are."""


@dataclass
class _Wait:
    start: float = 0.0
    end: float = -math.inf
    programs: int = 0


_wait = _Wait()


@cache
def _console() -> Console:
    """One for all bars, so that they can be shown together."""
    return Console(stderr=True)


def progress_bar(wanted: bool = True) -> Progress:
    """Shown on a terminal or in a notebook. It has no thread, which would disturb timings."""
    console = _console()
    shown = wanted and (console.is_terminal or console.is_jupyter)
    return Progress(console=console, transient=True, disable=not shown, auto_refresh=False)


def with_progress(
    items: Iterable[_Item], description: str, total: int, wanted: bool = True
) -> Iterator[_Item]:
    """The items, with a bar while they are worked on."""
    with progress_bar(wanted) as bar:
        yield from bar.track(items, total, description=description)


@contextmanager
def build_progress(programs: int) -> Iterator[Callable[[], None]]:
    """Gives what to call after each program. A bar appears once the wait has grown long."""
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
