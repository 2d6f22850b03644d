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

from convsel.errors import ArgumentError
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DimensionRoundingType
from convsel.problem.problem import ConvProblem
from convsel.workloads.text import read_text
from convsel.workloads.workload import Layer

MAX_ROWS = 20_000
REQUIRED = ("in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w")
OPTIONAL = (
    *("batch", "groups", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "data_layout", "data_type"),
)
_OTHER = ("set", "name", "count", "rounding", "out_h", "out_w")
_ALIASES = {"layout": "data_layout", "type": "data_type", "dtype": "data_type"}
_ALIASES |= dict.fromkeys(("batch_size", "batchsize", "mb"), "batch") | {"group": "groups"}
_TOGETHER = (
    ("stride_h", "stride_w"),
    ("dilation_h", "dilation_w"),
    ("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
_ROWS_ABOVE_HEADER = 50

_Rows = Iterator[tuple[int, list[str]]]
_COUNT = TypeAdapter(dict[str, PositiveInt])


def read_shapes(path: Path) -> list[Layer]:
    """Every row of a file."""
    return read_table(read_text(path), str(path))


def has_header(text: str) -> bool:
    """Whether a text is meant as such a table."""
    return _find_header(text) is not None


def read_table(text: str, source: str) -> list[Layer]:
    """The header may have a title above it and any common separator. A row's name is its `set`."""
    if (found := _find_header(text)) is None:
        raise ArgumentError(f"{source} has no header row with the columns {', '.join(REQUIRED)}")
    names, rows = found
    _check_header(source, names)
    filled = list(islice((row for row in rows if any(row[1]) and row[1] != ["```"]), MAX_ROWS + 1))
    if len(filled) > MAX_ROWS:
        raise ArgumentError(f"{source} has more than the limit of {MAX_ROWS:,} rows")
    if not filled:
        raise ArgumentError(f"{source} has a header but no rows")
    return [_layer(source, names, *row) for row in filled]


def _find_header(text: str) -> tuple[list[str], _Rows] | None:
    for separator in ",;\t|":
        rows = _rows(text, separator)
        for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
            names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]
            if len(set(names) & set(REQUIRED)) > 1:
                return [_ALIASES.get(name, name) for name in names], rows
    return None


def _rows(text: str, separator: str) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        yield reader.line_num, [str(error)]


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


def _layer(source: str, names: list[str], line: int, cells: list[str]) -> Layer:
    try:
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise ArgumentError(f"it has {len(cells)} cells for {len(names)} columns")
        row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        if row.get("set", "").lower() in ("total", "sum"):
            raise ArgumentError("this looks like a row of totals, not a layer; remove it")
        for name in row.keys() & {*REQUIRED, *OPTIONAL, "count", "out_h", "out_w"}:
            # A spreadsheet's 1.02E+03 may have lost digits, so only 1.024E+03 is read.
            found = re.fullmatch(r"\d\.?(\d*)[eE]\+?0?(\d)", row[name])
            if found and len(found[1]) >= int(found[2]):
                row[name] = format(Decimal(row[name]), "f")
            if re.fullmatch(r"[1-9]\d{0,2}\.000", row[name]):
                raise ArgumentError(
                    f"{name} is {row[name]}, which may be thousands; drop the point"
                )
        with argument_errors():
            problem = ConvProblem(**{n: row[n] for n in REQUIRED + OPTIONAL if n in row})
            numbers = _COUNT.validate_python(
                {n: row[n] for n in ("count", "out_h", "out_w") if n in row}
            )
            if DimensionRoundingType(row.get("rounding", "floor")) is DimensionRoundingType.CEIL:
                problem = _rounded_up(problem)
        for name, actual in (("out_h", problem.out_height), ("out_w", problem.out_width)):
            if numbers.get(name, actual) != actual:
                raise ArgumentError(f"{name} is {row[name]}, but the other columns give {actual}")
        name = " ".join(row[key] for key in ("set", "name") if key in row)
        return Layer(name or Path(source).stem, problem, numbers.get("count", 1))
    except ArgumentError as error:
        raise ArgumentError(f"{source}, line {line}: {error}") from None


def _rounded_up(p: ConvProblem) -> ConvProblem:
    return replace(
        p,
        pad_bottom=p.pad_bottom + (p.span_h - p.height - p.pad_top - p.pad_bottom) % p.stride_h,
        pad_right=p.pad_right + (p.span_w - p.width - p.pad_left - p.pad_right) % p.stride_w,
    )
