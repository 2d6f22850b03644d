"""Reading a CSV of convolution shapes."""

import csv
import difflib
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, TypeAdapter

from convsel.errors import ArgumentError, UnsupportedError
from convsel.problem.axis import axis_fields
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DimensionRoundingType
from convsel.problem.problem import ConvProblem
from convsel.workloads.text import read_text
from convsel.workloads.workload import Entry, Skipped, Workload

MAX_ROWS = 20_000
REQUIRED = ("in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w")
OPTIONAL = (
    *("batch", "groups", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "data_layout", "data_type"),
)
_OTHER = ("set", "name", "count", "rounding", "out_h", "out_w", "transposed", "direction")
_ALIASES = {"layout": "data_layout", "type": "data_type", "dtype": "data_type"}
_ALIASES |= dict.fromkeys(("batch_size", "batchsize", "mb"), "batch") | {"group": "groups"}
_TOGETHER = (
    ("stride_h", "stride_w"),
    ("dilation_h", "dilation_w"),
    ("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
_ROWS_ABOVE_HEADER = 50
_FOREIGN_TYPES = ("bf16", "bfloat16", "f64", "float64")

_Rows = Iterator[tuple[int, list[str] | ArgumentError]]
_COUNT = TypeAdapter(dict[str, PositiveInt])


def read_shapes(path: Path) -> list[Entry]:
    """Every row of a file, or an error for the first that gives no problem."""
    found = read_table(read_text(path), str(path))
    if found.skipped:
        raise ArgumentError(f"{path}, {found.skipped[0].name}: {found.skipped[0].reason}")
    return found.entries


def has_header(text: str) -> bool:
    """Whether a text is meant as such a table."""
    return _find_header(text) is not None


def read_table(text: str, source: str) -> Workload:
    """The header may have a title above it and any common separator. A row's name is its `set`."""
    if (found := _find_header(text)) is None:
        raise ArgumentError(f"{source} has no header row with the columns {', '.join(REQUIRED)}")
    names, rows = found
    _check_header(source, names)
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
            workload.entries.append(_entry(Path(source).stem, names, cells))
        except ArgumentError as error:
            workload.skipped.append(Skipped.of(f"line {line}", error))
    return workload


def _is_filled(cells: list[str] | ArgumentError, names: list[str]) -> bool:
    """Tables that were joined repeat their header, and Markdown draws lines and fences."""
    if isinstance(cells, ArgumentError):
        return True
    drawn = not any(cell.strip("-:=") for cell in cells) or cells == ["```"]
    comment = len(cells) < len(REQUIRED) and "".join(cells).startswith("#")
    return not (drawn or comment or _names(cells) == names)


def _names(cells: list[str]) -> list[str]:
    names = (re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells)
    return [_ALIASES.get(name, name) for name in names]


def _find_header(text: str) -> tuple[list[str], _Rows] | None:
    lines = list(io.StringIO(text))
    for separator in ",;\t|":
        rows = _rows(lines, separator)
        for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
            if isinstance(cells, list) and len(set(names := _names(cells)) & set(REQUIRED)) > 1:
                return names, rows
    return None


def _rows(lines: list[str], separator: str) -> _Rows:
    """A cell may span lines. One that takes in other rows has a quote open, and costs its line."""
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


def _check_header(source: str, names: list[str]) -> None:
    if missing := [name for name in REQUIRED if name not in names]:
        raise ArgumentError(f"{source} lacks the column {missing[0]}")
    for name in filter(None, names):
        # A column of remarks is harmless, but a misspelt one would silently take its default.
        alike = difflib.get_close_matches(name, REQUIRED + OPTIONAL + _OTHER, 1, 0.7)
        alike += [
            known
            for known in OPTIONAL
            if known.startswith(name[:3]) and name.startswith(("pad", "str", "dil"))
        ]
        alike += {"n": ["batch"], "g": ["groups"]}.get(name, [])
        if alike and alike[0] != name:
            raise ArgumentError(f"{source} has the unknown column {name!r}; is it {alike[0]}?")
        if names.count(name) > 1:
            raise ArgumentError(f"{source} has the column {name} twice")
    for group in _TOGETHER:
        if 0 < len(absent := [name for name in group if name not in names]) < len(group):
            raise ArgumentError(f"{source} lacks the column {absent[0]}, of {', '.join(group)}")


def _entry(file_name: str, names: list[str], cells: list[str]) -> Entry:
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        raise ArgumentError(f"it has {len(cells)} cells for {len(names)} columns")
    row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    if {row.get(key, "").lower() for key in ("set", "name")} & {"total", "sum"}:
        raise ArgumentError("this looks like a row of totals, not a layer; remove it")
    _check_form(row)
    for name in row.keys() & {*REQUIRED, *OPTIONAL, "count", "out_h", "out_w"}:
        # A spreadsheet's 1.02E+03 may have lost digits, so only 1.024E+03 is read.
        found = re.fullmatch(r"\d\.?(\d*)[eE]\+?0?(\d)", row[name])
        if found and len(found[1]) >= int(found[2]):
            row[name] = format(Decimal(row[name]), "f")
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", row[name]):
            raise ArgumentError(f"{name} is {row[name]}, which may be thousands; use digits only")
        if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*", row[name]):
            row[name] = row[name].replace(grouped[1], "")
    with argument_errors():
        problem = ConvProblem(**{n: row[n] for n in REQUIRED + OPTIONAL if n in row})
        numbers = _COUNT.validate_python(
            {n: row[n] for n in ("count", "out_h", "out_w") if n in row}
        )
        if DimensionRoundingType(row.get("rounding", "floor")) is DimensionRoundingType.CEIL:
            rounded: Any = axis_fields(tuple(axis.rounded_up() for axis in problem.axes))
            problem = replace(problem, **rounded)
    for name, actual in (("out_h", problem.out_height), ("out_w", problem.out_width)):
        if numbers.get(name, actual) != actual:
            raise ArgumentError(f"{name} is {row[name]}, but the other columns give {actual}")
    name = " ".join(row[key] for key in ("set", "name") if key in row)
    return Entry(name or file_name, problem, numbers.get("count", 1))


def _check_form(row: dict[str, str]) -> None:
    """Ignored as remarks, these columns would turn a row into another convolution."""
    if row.get("transposed", "no").lower() not in ("0", "no", "n", "false"):
        raise UnsupportedError("a transposed convolution is not supported")
    if re.match("b|.*grad|wrw", direction := row.get("direction", "").lower()):
        raise UnsupportedError(f"a backward pass ({direction:.40}) is not supported")
    if (kind := row.get("data_type", "").lower()) in _FOREIGN_TYPES:
        raise UnsupportedError(f"the type {kind} is not supported")
