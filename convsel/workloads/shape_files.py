"""Reads a CSV of convolution shapes."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from convsel.errors import ArgumentError
from convsel.workloads.columns import REQUIRED, check_header, column_names, entry_of
from convsel.workloads.text import read_text
from convsel.workloads.workload import Entry, Skipped, Workload

MAX_ROWS = 20_000
_ROWS_ABOVE_HEADER = 50

_Rows = Iterator[tuple[int, list[str] | ArgumentError]]


def read_shapes(path: Path) -> list[Entry]:
    """Read every row of a file, and raise an error for the first one that is invalid."""
    found = read_table(read_text(path), str(path))
    if found.skipped:
        raise ArgumentError(f"{path}, {found.skipped[0].name}: {found.skipped[0].reason}")
    return found.entries


def has_header(text: str) -> bool:
    """Whether a text has the header row of a table of shapes."""
    return _find_header(text) is not None


def read_table(text: str, source: str) -> Workload:
    """Read a table. It may have any common separator, and a title above its header."""
    if (found := _find_header(text)) is None:
        raise ArgumentError(f"{source} has no header row with the columns {', '.join(REQUIRED)}")
    names, rows = found
    check_header(source, names)
    filled = list(islice((row for row in rows if _is_filled(row[1], names)), MAX_ROWS + 1))
    if len(filled) > MAX_ROWS:
        raise ArgumentError(f"{source} has more than the limit of {MAX_ROWS:,} rows")
    if not filled:
        raise ArgumentError(f"{source} has a header but no rows")
    workload = Workload()
    for line, cells in filled:
        try:
            if isinstance(cells, ArgumentError):
                raise cells
            workload.entries.append(entry_of(Path(source).stem, names, cells))
        except ArgumentError as error:
            workload.skipped.append(Skipped.of(f"line {line}", error))
    return workload


def _is_filled(cells: list[str] | ArgumentError, names: list[str]) -> bool:
    """Whether a row holds data, and is not a comment, a repeated header or a Markdown rule."""
    if isinstance(cells, ArgumentError):
        return True
    drawn = not any(cell.strip("-:=") for cell in cells) or cells == ["```"]
    comment = len(cells) < len(REQUIRED) and "".join(cells).startswith("#")
    return not (drawn or comment or column_names(cells) == names)


def _find_header(text: str) -> tuple[list[str], _Rows] | None:
    lines = list(io.StringIO(text))
    for separator in ",;\t|":
        rows = _rows(lines, separator)
        for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
            if (
                isinstance(cells, list)
                and len(set(names := column_names(cells)) & set(REQUIRED)) > 1
            ):
                return names, rows
    return None


def _rows(lines: list[str], separator: str) -> _Rows:
    """Yield each row's line number and cells, or an error for a row that cannot be split.

    A quoted cell may span lines. If it swallows other data rows, its quote was never closed: that
    line is reported, and reading resumes at the next.
    """
    start, end = 0, len(lines)
    while start < end:
        # The line past the end is reached only from within a quote.
        ahead = (lines[i] if i < end else "\n" for i in range(start, end + 1))
        reader = csv.reader(ahead, delimiter=separator, skipinitialspace=True)
        try:
            cells = next(reader)
            taken = (line for cell in cells if "\n" in cell for line in cell.split("\n"))
            if start + reader.line_num > end or any(
                sum(part.strip().isdecimal() for part in line.split(separator)) >= len(REQUIRED) - 1
                for line in taken
            ):
                raise csv.Error
        except csv.Error as error:
            cause = "a quote opens here and is not closed" if reader.line_num > 1 else str(error)
            yield start + 1, ArgumentError(cause)
            start += 1
        else:
            yield start + 1, [cell.strip() for cell in cells]
            start += reader.line_num
