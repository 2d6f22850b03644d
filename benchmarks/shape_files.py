"""Reading a CSV of convolution shapes."""

import csv
import difflib
import io
from pathlib import Path
from typing import Any

import charset_normalizer
from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from convsel import ArgumentError, ConvProblem
from convsel.config.describe import argument_errors

MAX_FILE_BYTES = 2**20
REQUIRED = ("in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w")
OPTIONAL = (
    *("batch", "groups", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
_OTHER = ("set", "count", "rounding", "out_h", "out_w")


@dataclass(frozen=True)
class Shape:
    """One row: a problem, the network that it is from, and how often it occurs there."""

    set: str
    count: PositiveInt
    problem: ConvProblem


def read_shapes(path: Path) -> list[Shape]:
    """Every row of a file. The header may have a title above it and any common separator."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ArgumentError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    text = str(charset_normalizer.from_path(path).best() or "")
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True
        )
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        for index, (_, cells) in enumerate(rows):
            names = [cell.lower().replace(" ", "_") for cell in cells]
            if len(set(names) & set(REQUIRED)) > 1:
                _check_header(path, names)
                shapes = [_shape(path, names, *row) for row in rows[index + 1 :] if any(row[1])]
                if not shapes:
                    raise ArgumentError(f"{path} has a header but no rows")
                return shapes
    raise ArgumentError(f"{path} has no header row with the columns {', '.join(REQUIRED)}")


def _check_header(path: Path, names: list[str]) -> None:
    if missing := [name for name in REQUIRED if name not in names]:
        raise ArgumentError(f"{path} lacks the column {missing[0]}")
    for name in filter(None, names):
        # A column of remarks is harmless, but a misspelt one would silently take its default.
        alike = difflib.get_close_matches(name, REQUIRED + OPTIONAL + _OTHER, 1)
        if alike and alike[0] != name:
            raise ArgumentError(f"{path} has the unknown column {name!r}; is it {alike[0]}?")
        if names.count(name) > 1:
            raise ArgumentError(f"{path} has the column {name} twice")


def _shape(path: Path, names: list[str], line: int, cells: list[str]) -> Shape:
    try:
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            raise ArgumentError(f"it has {len(cells)} cells for {len(names)} columns")
        row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        if row.get("rounding", "floor").lower() != "floor":
            raise ArgumentError("only FLOOR rounding is read; give the pads that CEIL amounts to")
        with argument_errors():
            fields = {name: row[name] for name in REQUIRED + OPTIONAL if name in row}
            problem = ConvProblem(**fields)
        if not problem.batch:
            raise ArgumentError("batch is 0, which leaves nothing to time")
        for name, actual in (("out_h", problem.out_height), ("out_w", problem.out_width)):
            if row.get(name, str(actual)) != str(actual):
                raise ArgumentError(f"{name} is {row[name]}, but the other columns give {actual}")
        if row.get("set", "").lower() in ("total", "sum"):
            raise ArgumentError("this looks like a row of totals, not a layer; remove it")
        with argument_errors():
            return Shape(row.get("set", path.stem), count=row.get("count", 1), problem=problem)
    except ArgumentError as error:
        raise ArgumentError(f"{path}, line {line}: {error}") from None
