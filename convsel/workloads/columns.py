"""The columns of a CSV of shapes, and how a row becomes a problem."""

import difflib
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic import PositiveInt, TypeAdapter

from convsel.errors import ArgumentError
from convsel.problem.axis import AXIS_FIELDS, OUTPUT_PAD_FIELDS
from convsel.problem.describe import argument_errors
from convsel.problem.enums import DimensionRoundingType, Gradient
from convsel.problem.problem import ConvProblem
from convsel.workloads.workload import Entry

REQUIRED = ("in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w")
OPTIONAL = (
    *("batch", "groups", "stride_h", "stride_w", "dilation_h", "dilation_w"),
    *("pad_top", "pad_bottom", "pad_left", "pad_right", "data_layout", "data_type"),
)
_OF_DEPTH = AXIS_FIELDS[0]
_NUMBERS = (*REQUIRED, *OPTIONAL, *_OF_DEPTH, *OUTPUT_PAD_FIELDS)
_FLAGS = ("transposed", "residual")
_OUT_SIZES = ("out_d", "out_h", "out_w")
_OTHER = ("set", "name", "count", "rounding", "out_h", "out_w", "transposed", "direction")
_SELDOM = (*_OF_DEPTH, *OUTPUT_PAD_FIELDS, "out_d", "residual", "border", "gradient")
"""Few files have these, so only a near miss counts as a misspelling, not `depthwise` or `order`."""
_ALIASES = {"layout": "data_layout", "type": "data_type", "dtype": "data_type"}
_ALIASES |= dict.fromkeys(("batch_size", "batchsize", "mb"), "batch") | {"group": "groups"}
_ALIASES |= {"padding_mode": "border"}
_ALIASES |= {name.replace("pad", "padding"): name for name in OUTPUT_PAD_FIELDS}
_TOGETHER = (
    ("depth", "kernel_d"),
    ("output_pad_h", "output_pad_w"),
    ("stride_h", "stride_w"),
    ("dilation_h", "dilation_w"),
    ("pad_top", "pad_bottom", "pad_left", "pad_right"),
)
_TYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16", "float64": "f64"}
_DIRECTIONS = {
    "f(wd|orward)(_[bdi]|_training|_inference)?|fprop|none": None,
    "b(wd|ackward)_?d(ata)?|dgrad|input(_gradient)?": Gradient.INPUT,
    "b(wd|ackward)_?w(b|eights?)?|wgrad|wrw|weights?(_gradient)?": Gradient.WEIGHT,
}
_COUNT = TypeAdapter(dict[str, PositiveInt])


def column_names(cells: list[str]) -> list[str]:
    """Normalise a header's cells to the standard column names."""
    names = (re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells)
    return [_ALIASES.get(name, name) for name in names]


def check_header(source: str, names: list[str]) -> None:
    """Refuse columns that are missing, repeated or misspelt."""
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
        near = [known for known in _SELDOM if known[0] == name[0]]
        alike = difflib.get_close_matches(name, near, 1, 0.8) + alike
        if alike and name not in (*_NUMBERS, *_OTHER, *_SELDOM):
            raise ArgumentError(f"{source} has the unknown column {name!r}; is it {alike[0]}?")
        if names.count(name) > 1:
            raise ArgumentError(f"{source} has the column {name} twice")
    for group in (_with_depth(each, names) for each in _TOGETHER):
        if 0 < len(absent := [name for name in group if name not in names]) < len(group):
            raise ArgumentError(f"{source} lacks the column {absent[0]}, of {', '.join(group)}")


def _with_depth(group: tuple[str, ...], names: list[str]) -> tuple[str, ...]:
    """Add the depth's columns to a group that must appear together, if the table is 3-D."""
    kind = group[0].rpartition("_")[0]
    more = [n for n in _OF_DEPTH if kind and n.startswith(f"{kind}_")]
    return (*group, *more) if "depth" in names else group


def entry_of(file_name: str, names: list[str], cells: list[str]) -> Entry:
    """Read one row. An empty cell takes its default."""
    if any(cells[len(names) :]) or any(names[len(cells) :]):
        raise ArgumentError(f"it has {len(cells)} cells for {len(names)} columns")
    row: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    if {row.get(key, "").lower() for key in ("set", "name")} & {"total", "sum"}:
        raise ArgumentError("this looks like a row of totals, not a layer; remove it")
    for name in row.keys() & {*_NUMBERS, "count", *_OUT_SIZES}:
        # A spreadsheet's 1.02E+03 may have lost digits, so only 1.024E+03 is read.
        found = re.fullmatch(r"\d\.?(\d*)[eE]\+?0?(\d)", row[name])
        if found and len(found[1]) >= int(found[2]):
            row[name] = format(Decimal(row[name]), "f")
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", row[name]):
            raise ArgumentError(f"{name} is {row[name]}, which may be thousands; use digits only")
        if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*", row[name]):
            row[name] = row[name].replace(grouped[1], "")
    with argument_errors():
        problem = ConvProblem(**{n: row[n] for n in _NUMBERS if n in row} | _form(row))
        numbers = _COUNT.validate_python({n: row[n] for n in ("count", *_OUT_SIZES) if n in row})
        if DimensionRoundingType(row.get("rounding", "floor")) is DimensionRoundingType.CEIL:
            if problem.transposed:
                raise ArgumentError("a transposed convolution takes no rounding, but an output pad")
            problem = replace(problem, axes=tuple(axis.rounded_up() for axis in problem.axes))
    for name, actual in zip(_OUT_SIZES, (1, *problem.out_sizes)[-3:], strict=True):
        if numbers.get(name, actual) != actual:
            raise ArgumentError(f"{name} is {row[name]}, but the other columns give {actual}")
    name = " ".join(row[key] for key in ("set", "name") if key in row)
    return Entry(name or file_name, problem, numbers.get("count", 1))


def _form(row: dict[str, str]) -> dict[str, Any]:
    """Read a row's type, direction, border and flags."""
    if "depth" in row and "kernel_d" not in row:
        raise ArgumentError("it has a depth, but no kernel_d")
    fields: dict[str, Any] = {name: row[name] for name in (*_FLAGS, "border") if name in row}
    if kind := row.get("data_type"):
        fields["data_type"] = _TYPES.get(kind.lower(), kind)
    for name in sorted(row.keys() & {"direction", "gradient"}):
        text = re.sub(r"[\s-]+", "_", row[name].lower())
        if not (found := [g for form, g in _DIRECTIONS.items() if re.fullmatch(form, text)]):
            raise ArgumentError(
                f"{name} is {row[name]!r:.40}; it may be forward, input_gradient or weight_gradient"
            )
        if fields.setdefault("gradient", found[0]) is not found[0]:
            raise ArgumentError("its direction and its gradient disagree")
    return fields
