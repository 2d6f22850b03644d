"""Operators that only move elements."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import attrgetter

from convsel.errors import ArgumentError
from convsel.frontends.onnx.rules.builder import (
    Builder,
    NoKernel,
    Rule,
    normalize_axis,
    require_elements,
)
from convsel.graph.builder import Span
from convsel.graph.operators.copy import Copy, Region
from convsel.graph.values import Value, broadcast_shapes
from convsel.plan.symbolic import derive, smallest


def _reshape(b: Builder, x: Value, shape: Value | None = None) -> Value:
    sizes = b.parameter("shape", shape) or []
    if not b.get("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if sizes.count(-1) == 1:
        require_elements(x)
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return b.reshape(x, sizes)


def _flatten(b: Builder, x: Value) -> Value:
    axis = b.get("axis", 1)
    return b.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(b: Builder, x: Value, axes: Value | None = None) -> Value:
    dropped = [normalize_axis(axis, x.rank) for axis in b.parameter("axes", axes) or ()]
    kept = [n for axis, n in enumerate(x.shape) if (axis not in dropped if dropped else n != 1)]
    return b.reshape(x, kept)


def _unsqueeze(b: Builder, x: Value, axes: Value | None = None) -> Value:
    added, shape = b.parameter("axes", axes) or [], list(x.shape)
    for axis in sorted(normalize_axis(each, x.rank + len(added)) for each in added):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


def _dropout(b: Builder, x: Value, _: Value | None = None, training: Value | None = None) -> Value:
    if any(b.node.outputs[1:]) or (training and b.contents(training)):
        raise NoKernel("it is in training mode, or gives its mask")
    return x


def _slice(b: Builder, x: Value, *given: Value | None) -> Value:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = map(b.parameter, names, (*given, *[None] * 4))
    count, spans = len(starts or ()), {}
    columns = starts or (), ends or (), axes or range(count), steps or [1] * count
    for start, end, axis, step in zip(*columns, strict=True):
        size = x.shape[axis := normalize_axis(axis, x.rank)]
        indices = derive(_sliced_range, size, start, end, step)
        spans[axis] = Span(derive(attrgetter("start"), indices), derive(len, indices), int(step))
    return b.slice(x, spans)


def _sliced_range(size: int, start: int, end: int, step: int) -> range:
    return range(size)[max(start, -size) : end : step]


def _split(b: Builder, x: Value, split: Value | None = None) -> Sequence[Value]:
    size, count = x.shape[axis := normalize_axis(b.get("axis", 0), x.rank)], len(b.node.outputs)
    even = -(-size // count)
    sizes = b.parameter("split", split) or [*[even] * (count - 1), size - even * (count - 1)]
    if sum(sizes) != size or smallest(*sizes) < 0 or len(sizes) != count:
        raise ArgumentError(f"an axis of {size} cannot be split into {count} parts of {sizes}")
    pairs = zip(accumulate(sizes), sizes, strict=True)
    return [b.slice(x, {axis: Span(end - length, length)}) for end, length in pairs]


def _concat(b: Builder, *xs: Value) -> Value:
    return b.concatenate(xs, normalize_axis(b.get("axis", 1), xs[0].rank))


def _expanded(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    full = broadcast_shapes(x.shape, tuple(shape))
    x, zeros = b.reshape(x, (1,) * (len(full) - x.rank) + x.shape), [0] * len(full)
    region = Region(x, full, zeros, [1] * len(full), zeros)
    return x if full == x.shape else b.add(Copy(regions=(region,), output=Value(full, x.dtype)))


def _tile(b: Builder, x: Value, repeats: Value) -> Value:
    pairs = list(zip(b.parameter("repeats", repeats) or (), x.shape, strict=True))
    spread = b.reshape(x, [size for length in x.shape for size in (1, length)])
    tiled = _expanded(b, spread, [size for pair in pairs for size in pair])
    return b.reshape(tiled, list(map(math.prod, pairs)))


def _depth_to_space(b: Builder, x: Value) -> Value:
    (n, channels, h, w), side = x.shape, b.get("blocksize")
    c = channels // side**2
    if b.get("mode", "DCR") == "DCR":
        moved = b.transpose(b.reshape(x, (n, side, side, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        moved = b.transpose(b.reshape(x, (n, c, side, side, h, w)), (0, 1, 4, 2, 5, 3))
    return b.reshape(moved, (n, c, h * side, w * side))


def _space_to_depth(b: Builder, x: Value) -> Value:
    (n, c, h, w), side = x.shape, b.get("blocksize")
    blocks = b.reshape(x, (n, c, h // side, side, w // side, side))
    order = (0, 3, 5, 1, 2, 4) if b.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return b.reshape(b.transpose(blocks, order), (n, c * side**2, h // side, w // side))


RULES: dict[str, Rule] = {
    "Identity": lambda b, x: x,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda b, x: b.transpose(x, b.get("perm", range(x.rank)[::-1])),
    "Slice": _slice,
    "Split": _split,
    "Concat": _concat,
    "Expand": lambda b, x, shape: _expanded(b, x, b.parameter("shape", shape) or ()),
    "Tile": _tile,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
