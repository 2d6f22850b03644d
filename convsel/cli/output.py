"""What commands print. A name from a file is text, never markup or a control sequence."""

import json
from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic_core import to_jsonable_python
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

_Item = TypeVar("_Item")


def plain(value: object) -> str:
    """A value's text, with control characters other than line ends spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def show(value: object) -> None:
    """Print a value's text."""
    print(plain(value))


def show_json(value: object) -> None:
    """Print JSON that any parser reads, so NaN and infinities are strings."""
    print(json.dumps(to_jsonable_python(value, inf_nan_mode="strings", fallback=str), indent=1))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with a line for each row, or on a narrow terminal a block."""
    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(header, *cells, strict=True)]
    console, needed = Console(), sum(widths) + 3 * len(widths)
    if console.is_terminal and needed > console.width:
        for first, *others in cells:
            details = (
                f"{name}: {cell}" for name, cell in zip(header[1:], others, strict=True) if cell
            )
            console.print(Text(first or "-", "bold"), Padding.indent(Text(", ".join(details)), 2))
        return
    columns = (
        Column(name, width=width, no_wrap=True) for name, width in zip(header, widths, strict=True)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in cells:
        table.add_row(*map(Text, row))
    Console(width=needed).print(table)


def with_progress(items: Sequence[_Item], description: str) -> Iterable[_Item]:
    """The items, with a bar on a terminal."""
    console = Console(stderr=True)
    shown = console.is_terminal
    return track(
        items, description, console=console, transient=True, disable=not shown, auto_refresh=False
    )


def milliseconds(seconds: float | None) -> str:
    """A time for a table."""
    return "" if seconds is None else f"{seconds * 1e3:.4g}"
