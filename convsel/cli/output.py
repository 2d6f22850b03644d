"""Prints the commands' output. Names from files are escaped, so they cannot act as markup."""

import json
import sys
from collections.abc import Iterable, Sequence

from pydantic_core import to_jsonable_python
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_NARROWEST = 22
"""A column is not folded to less than this."""


def plain(value: object) -> str:
    """Return a value's text with control characters and unencodable ones escaped."""
    text = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show(value: object) -> None:
    """Print a value's text."""
    print(plain(value))


def show_json(value: object) -> None:
    """Print JSON that any parser reads, so NaN and infinities are strings."""
    print(json.dumps(to_jsonable_python(value, inf_nan_mode="strings", fallback=str), indent=1))


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], optional: Sequence[str] = ()
) -> None:
    """Print a table. In a narrow terminal, wrap wide columns and drop the `optional` ones."""
    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    columns = zip(header, *cells, strict=True)
    widths = {name: max(map(cell_len, (name, *column))) for name, *column in columns}
    console, dropped = Console(), list[str]()
    if console.is_terminal:
        # Folding a cell once keeps a table readable. More is a last resort.
        for name in optional:
            if _width(min(n, max(_NARROWEST, n // 2)) for n in widths.values()) > console.width:
                dropped.append(name)
                del widths[name]
        while _width(widths.values()) > console.width and max(widths.values()) > 1:
            widths[max(widths, key=widths.__getitem__)] -= 1
    table = Table(
        *(Column(name, width=width, overflow="fold") for name, width in widths.items()),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in cells:
        table.add_row(
            *(Text(cell) for name, cell in zip(header, row, strict=True) if name in widths)
        )
    Console(width=_width(widths.values())).print(table)
    if dropped:
        print(f"A wider terminal, a pipe or --json also shows: {', '.join(reversed(dropped))}.")


def _width(columns: Iterable[int]) -> int:
    return sum(each + 3 for each in columns) - 3


def milliseconds(seconds: float | None) -> str:
    """Format a time in milliseconds for a table."""
    return "" if seconds is None else f"{seconds * 1e3:.4g}"
