"""The launches of gather.cl, which copies many ranges of one axis at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convsel.graph.operators.launching import element_type, launch, pack_struct, vector_width
from convsel.graph.target import Target
from convsel.plan.plan import Buffer, Launch, Role, View
from convsel.plan.sizes import ceil_div

_SOURCES = 8
"""As in gather.cl."""
_CPU_ROWS = 16
"""The rows that a CPU takes at once. More spread the cost of a piece, and fewer stay in cache."""


class Rows(NamedTuple):
    """A buffer that has a tensor's rows from element `start` on, `pitch` elements apart."""

    buffer: str
    start: int
    pitch: int


class Run(NamedTuple):
    """`length` indices of the axis, from `start` in source number `source` to `destination`."""

    source: int
    start: int
    destination: int
    length: int


def gather(
    sources: Sequence[Rows],
    dst: Rows,
    runs: Sequence[Run],
    sizes: tuple[int, int],
    dtype: np.dtype[np.generic],
    target: Target,
) -> tuple[list[Launch], list[Buffer]]:
    """Return the launches and their tables. `sizes` are those outside the axis and inside it."""
    (rows, inner), launches, tables = sizes, [], []
    offsets = [n for each in (*sources, dst) for n in each[1:]]
    if along_axis := inner == 1:
        offsets += (n for run in runs for n in run[1:])
    columns = max(run.length for run in runs) if along_axis else inner
    vector, step = vector_width(columns, target, offsets), _CPU_ROWS if target.loops else 1
    defines: dict[str, int | str] = {"VEC": vector, "ROWS": step}
    defines["TYPE"] = "FLOAT32" if dtype == np.int32 else element_type(dtype)  # it keeps the bits
    for first in range(0, len(sources), _SOURCES):
        launched = [run for run in runs if first <= run.source < first + _SOURCES]
        pieces = [piece for run in launched for piece in _pieces(run, vector, along_axis)]
        table = np.array(pieces, np.int32).tobytes()
        tables.append(Buffer(f"pieces{first}", len(table), Role.CONSTANT, table))
        given = sources[first : first + _SOURCES]
        tensors = [*given, *[given[0]] * (_SOURCES - len(given)), dst]
        items = ceil_div(rows, step) * len(pieces) * ceil_div(inner, vector)
        integers = [items, rows, len(pieces), inner]
        integers += [each.start for each in tensors] + [each.pitch for each in tensors]
        arguments = {
            "dst": View(dst.buffer),
            **{
                f"src{i}": View(given[i].buffer) if i < len(given) else None
                for i in range(_SOURCES)
            },
            "pieces": View(tables[-1].name),
            "g": pack_struct(integers, []),
        }
        launches.append(launch("gather", defines, items, target, **arguments))
    return launches, tables


def _pieces(run: Run, vector: int, along_axis: bool) -> list[tuple[int, int, int, bool]]:
    """Cut a run into vectors, the last of which may overlap, or else into single indices."""
    is_wide = not along_axis or run.length >= vector
    width = vector if along_axis and is_wide else 1
    offsets = (min(i, run.length - width) for i in range(0, run.length, width))
    return [(run.source % _SOURCES, run.start + i, run.destination + i, is_wide) for i in offsets]
