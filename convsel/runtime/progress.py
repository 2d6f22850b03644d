"""The one kind of progress bar."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

_Item = TypeVar("_Item")


def progress_bar(wanted: bool = True) -> Progress:
    """Shown on a terminal or in a notebook. It has no thread, which would disturb timings."""
    console = Console(stderr=True)
    shown = wanted and (console.is_terminal or console.is_jupyter)
    return Progress(console=console, transient=True, disable=not shown, auto_refresh=False)


def with_progress(
    items: Iterable[_Item], description: str, total: int, wanted: bool = True
) -> Iterator[_Item]:
    """The items, with a bar while they are worked on."""
    with progress_bar(wanted) as bar:
        yield from bar.track(items, total, description=description)
