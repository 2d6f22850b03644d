"""Formulas of elementwise work: a value, a number, or a function's name and its arguments.

The functions are OpenCL's own, and those of cl_kernels/network/formulas.h.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from convsel.graph.values import Value

Formula: TypeAlias = Value | float | tuple[Any, ...]

_MAX_OPERANDS = 8
_MAX_PARTS = 200
"""A value that is read twice is written out twice, so a formula could double at every operator."""


def parts(formula: Formula) -> Iterator[Formula]:
    """Yield the formula and everything in it, the outer parts before the inner ones."""
    yield formula
    for argument in formula[1:] if isinstance(formula, tuple) else ():
        yield from parts(argument)


def operands(formula: Formula) -> tuple[Value, ...]:
    """Return the values that a formula reads, each once."""
    return tuple({each: None for each in parts(formula) if isinstance(each, Value)})


def substituted(formula: Formula, old: Formula, new: Formula) -> Formula:
    """Return the formula with `new` wherever `old` was."""
    if formula == old:
        return new
    if not isinstance(formula, tuple):
        return formula
    return formula[0], *(substituted(each, old, new) for each in formula[1:])


def fits_one_kernel(formula: Formula) -> bool:
    """Return whether a formula that fusion has joined is still small enough."""
    return len(operands(formula)) <= _MAX_OPERANDS and len(list(parts(formula))) <= _MAX_PARTS


def rounded_to(formula: Formula, dtype: np.dtype[Any]) -> Formula:
    """Round to a floating-point type, as a cast must even once it is inside a longer formula."""
    function = {"float16": "round_to_half", "bfloat16": "round_to_bfloat16"}.get(dtype.name)
    return (function, formula) if function else formula


def source(formula: Formula) -> tuple[str, list[float]]:
    """Return the formula in OpenCL C, and its numbers, which are passed as arguments."""
    names, numbers = {v: f"x{i}" for i, v in enumerate(operands(formula), 1)}, list[float]()

    def text(part: Formula) -> str:
        if isinstance(part, Value):
            return names[part]
        if isinstance(part, tuple):
            match part:
                case "tanh", ("softplus", inner):
                    return f"tanh_of_softplus({text(inner)})"
            return f"{part[0]}({', '.join(map(text, part[1:]))})"
        numbers.append(part)
        return f"K({len(numbers) - 1})"

    return text(formula), numbers
