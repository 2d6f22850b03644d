"""Direct sums: cl_kernels/arrays/taps.cl."""

import math
import struct
from enum import IntEnum
from functools import lru_cache
from operator import add

import numpy as np

from convsel.frontends.scipy.programs import shape
from convsel.frontends.scipy.programs.shape import DType, Shape, Triple, Values
from convsel.plan.plan import Argument, Launch, Plan, View
from convsel.plan.sizes import CPU_LINE_BYTES, ceil_div, even_piece, round_up
from convsel.plan.steps import Array
from convsel.problem.device_facts import DeviceFacts

_RUN, _TALL, _CHUNK = 4, 8, 512
"""As in the kernels."""
_WIDEST_BYTES = 8192
"""Of a block's rows. Long ones stream from memory best."""
_PATCH_BYTES = 2**17
"""A block is this much input beside its halo, which a core's own cache holds with it."""
_BLOCKS_PER_CORE = 4

# Seconds of one core of a current CPU, and of a whole GPU.
_VECTOR_TAP, _LINE_MOVED, _ROW = 1e-9, 8e-9, 50e-9
_GPU_TAP = 1e-12
_DENSE_SHARE = 0.55
"""Of a tap's time, where loads are shared."""


class Order(IntEnum):
    """How products are added. IN_ORDER and PAIRED give the bits of SciPy's loops."""

    FUSED = 0
    IN_ORDER = 1
    PAIRED = 2
    DENSE = 3


@lru_cache(64)
def _block(s: Shape, facts: DeviceFacts, real: DType) -> tuple[Triple, Triple]:
    """The outputs of a block, and the input that it holds."""
    outputs, halo = s.elements(s.outputs), s.halo
    if facts.kind != "cpu":
        return outputs, tuple(map(add, outputs, halo))
    lanes = shape.lanes_of(facts, real)
    share = s.images * math.prod(outputs) // (_BLOCKS_PER_CORE * facts.compute_units)
    room = max(min(_PATCH_BYTES // real.itemsize, share), 1)
    width = even_piece(outputs[2], min(_WIDEST_BYTES // real.itemsize, room), _RUN * lanes)
    rows = max(room // width, 1)
    tallest = max(math.isqrt(4 * rows) if halo[0] else rows, 2 * halo[1], 1)
    height = even_piece(outputs[1], tallest, _TALL if halo[1] else 1)
    depth = even_piece(outputs[0], max(rows // height, 2 * halo[0], 1))
    # An odd number of vectors spreads a column of taps over the cache's sets.
    pitch = (round_up(width + halo[2], lanes) // lanes | 1) * lanes
    return (depth, height, width), (depth + halo[0], height + halo[1], pitch)


def _shares_loads(s: Shape) -> bool:
    return s.kernel[1] > 1 and s.outputs[1] >= _TALL and math.prod(s.kernel) <= _CHUNK


def seconds(s: Shape, facts: DeviceFacts, real: DType, taps: int) -> float:
    """An estimate, without what any method spends on reading and writing the arrays."""
    if facts.kind != "cpu":
        return s.images * math.prod(s.elements(s.outputs)) * taps * _GPU_TAP
    (step, extent), lanes = _block(s, facts, real), shape.lanes_of(facts, real)
    dense = taps == math.prod(s.kernel) and _shares_loads(s)
    vectors = step[0] * min(step[1], s.outputs[1]) * step[2] / lanes
    block = vectors * taps * _VECTOR_TAP * (_DENSE_SHARE if dense else 1)
    lines = extent[2] * real.itemsize / CPU_LINE_BYTES
    block += extent[0] * extent[1] * (_ROW + lines * _LINE_MOVED)
    return ceil_div(s.images * s.blocks(step), facts.compute_units) * block


def plan(s: Shape, values: Values, facts: DeviceFacts) -> tuple[Plan, list[Array]]:
    """And the start of its `taps`. Its inputs are the source and both lists of `listed`."""
    (step, extent), cpu = _block(s, facts, values.real), facts.kind == "cpu"
    slots = min(s.images * s.blocks(step), facts.compute_units) if cpu else s.src_images
    patches = {"patches": slots * math.prod(extent) * values.real.itemsize}
    buffers = shape.buffers(("src", "weights", "taps"), ("dst",), patches, facts)
    own = shape.program("taps", facts, values.real)
    arguments: dict[str, Argument] = {each.name: View(each.name) for each in buffers}
    counts = {"stage": slots * math.prod(extent), "correlate": s.images * math.prod(step)}
    launches = [Launch(own, "correlate", arguments, (slots,), shares=True)]
    if not cpu:
        launches = [shape.each(own, name, facts, n, **arguments) for name, n in counts.items()]
    head = shape.job(s, values, step, extent) + struct.pack("=3i", *s.kernel)
    return Plan(buffers, (), tuple(launches)), [np.frombuffer(head, np.int32)]


@lru_cache(8)
def _distances(s: Shape, facts: DeviceFacts, real: DType) -> Array:
    (_, height, pitch), (z, y, x) = _block(s, facts, real)[1], np.indices(s.kernel, sparse=True)
    return np.ravel((z * height + y) * pitch + x * s.channels).astype(np.int32)


def listed(
    s: Shape, facts: DeviceFacts, head: Array, weights: Array, order: Order, skips_zeros: bool
) -> tuple[Array, Array]:
    """The buffers `weights` and `taps`. The order is `correlate`'s if zeros are skipped, and
    otherwise `correlate1d`'s.
    """
    distances, weights = _distances(s, facts, weights.dtype), weights.ravel()
    count = len(distances)
    if order is not Order.FUSED and not skips_zeros:
        middle, sign = count // 2, _symmetry(weights)
        taps = np.roll(np.arange(middle + 1 if sign else count), 1)
        if sign:
            order, signs = Order.PAIRED, np.where(taps == middle, 0, sign)
            weights = np.concatenate([weights[taps], signs])
            distances = np.concatenate([distances[taps], distances[count - 1 - taps]])
        else:
            weights, distances = weights[taps], distances[taps]
        count = len(taps)
    elif skips_zeros and np.count_nonzero(weights) < count:
        (taps,) = weights.nonzero()
        count = len(taps)
        if count:  # a buffer cannot be empty
            weights, distances = weights[taps], distances[taps]
    elif order is Order.FUSED and _shares_loads(s):
        order = Order.DENSE
    return weights, np.concatenate([head, (count, order), distances], dtype=np.int32)


def _symmetry(weights: Array) -> int:
    """1 or -1 if SciPy would take the weights as even or odd, and add mirrored inputs first."""
    middle = len(weights) // 2
    after, before = weights[middle + 1 :], weights[:middle][::-1]
    for sign in (1, -1) if len(weights) % 2 else ():
        if np.all(np.abs(after - sign * before) <= np.finfo(np.float64).eps):
            return sign
    return 0
