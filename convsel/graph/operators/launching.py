"""Launches of the kernels in cl_kernels/network/."""

import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from convsel.graph.target import Target
from convsel.graph.values import Value
from convsel.plan.plan import Argument, Buffer, Defines, Launch, Program, Role
from convsel.plan.sizes import ceil_div
from convsel.plan.symbolic import derive, is_traced, smallest

ELEMENT_TYPES = {
    np.dtype(np.float32): "FLOAT32",
    np.dtype(np.float16): "FLOAT16",
    np.dtype(np.uint8): "UINT8",
    np.dtype(np.bool): "UINT8",
    np.dtype(np.int8): "INT8",
    np.dtype(np.int32): "INT32",
}
"""What the kernels call the types that they read. They do not write int32."""

_GROUP_SIZE = 128
_MIN_ITEMS_PER_CORE = 256
"""Fewer items than this are finished sooner than another thread wakes up."""


def element_type(dtype: np.dtype[Any]) -> str:
    """The kernels' name for a type. bfloat16 is known by name, as its package is slow to import."""
    return "BFLOAT16" if dtype.name == "bfloat16" else ELEMENT_TYPES[dtype]


def vector_width(
    columns: int, target: Target, offsets: Iterable[int] = (), itemsize: int = 4
) -> int:
    """Return the vector width for rows of some length, whose elements have `itemsize` bytes.

    A GPU needs aligned vectors, so `offsets` has every offset and stride that a row can start at.
    """
    if target.loops:
        return next(each for each in (target.facts.vector_width, 4, 1) if each <= columns)
    sizes, widths = (columns, *offsets), (8, 4, 1) if itemsize == 2 else (4, 1)
    return next(width for width in widths if width == 1 or not any(n % width for n in sizes))


def launch(
    kernel: str, defines: Defines, items: int, target: Target, /, **arguments: Argument
) -> Launch:
    """Return a launch of `items` work items of the kernel that is named after its file."""
    program = Program(f"network/{kernel}.cl", {"CPU": int(target.loops), **defines})
    if target.loops:
        cores = smallest(target.facts.compute_units, ceil_div(items, _MIN_ITEMS_PER_CORE))
        return Launch(program, kernel, arguments, (cores,), shares=True)
    size = min(_GROUP_SIZE, target.facts.max_group_size)
    return Launch(program, kernel, arguments, (ceil_div(items, size),), size, items)


def pack_struct(integers: Sequence[int], floats: Sequence[float]) -> bytes:
    """Pack a kernel's struct argument: its 32-bit integers, then its floats."""
    with np.errstate(over="ignore"):
        rounded = [each if is_traced(each) else float(np.float32(each)) for each in floats]
    packed: bytes = derive(struct.pack, f"={len(integers)}i{len(floats)}f", *integers, *rounded)
    return packed


def operand_buffers(inputs: Sequence[Value], output: Value) -> tuple[Buffer, ...]:
    """Return the buffers src1, src2, ... and dst."""
    sources = (Buffer(f"src{i}", each.nbytes, Role.INPUT) for i, each in enumerate(inputs, 1))
    return *sources, Buffer("dst", output.nbytes, Role.OUTPUT)
