"""Direct sums: cl_kernels/arrays/taps.cl."""

import math
from enum import IntEnum
from functools import lru_cache
from operator import add

import numpy as np

from convsel.integrations.scipy.programs import shape
from convsel.integrations.scipy.programs.shape import DType, Shape, Triple, Values
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Role, View
from convsel.plan.sizes import ceil_div, even_piece, round_up
from convsel.plan.steps import Array
from convsel.problem.device_facts import DeviceFacts

_RUN = 4
_WIDEST_BYTES = 8192
"""Of a block's rows. Long ones stream from memory best."""
_PATCH_BYTES = 2**17
"""A block is this much input beside its halo, which a core's own cache holds with it."""
_BLOCKS_PER_CORE = 4

# Seconds of one core of a current CPU, and of a whole GPU.
_VECTOR_TAP, _VECTOR_MOVED, _ROW = 0.45e-9, 3e-9, 25e-9
_GPU_TAP = 1e-12


class Order(IntEnum):
    """How products are added. All but the first give the bits of SciPy's loops."""

    FUSED = 0
    IN_ORDER = 1
    PAIRED = 2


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
    height = even_piece(outputs[1], max(math.isqrt(4 * rows) if halo[0] else rows, 2 * halo[1], 1))
    depth = even_piece(outputs[0], max(rows // height, 2 * halo[0], 1))
    # An odd number of vectors spreads a column of taps over the cache's sets.
    pitch = (round_up(width + halo[2], lanes) // lanes | 1) * lanes
    return (depth, height, width), (depth + halo[0], height + halo[1], pitch)


def seconds(s: Shape, facts: DeviceFacts, real: DType, taps: int) -> float:
    """An estimate, without what any method spends on reading and writing the arrays."""
    if facts.kind != "cpu":
        return s.images * math.prod(s.elements(s.outputs)) * taps * _GPU_TAP
    (step, extent), lanes = _block(s, facts, real), shape.lanes_of(facts, real)
    block = math.prod(step) / lanes * taps * _VECTOR_TAP
    block += extent[0] * extent[1] * (_ROW + extent[2] / lanes * _VECTOR_MOVED)
    return ceil_div(s.images * s.blocks(step), facts.compute_units) * block


def plan(s: Shape, values: Values, facts: DeviceFacts) -> Plan:
    """Its inputs are the source and both lists of `listed`."""
    (step, extent), cpu = _block(s, facts, values.real), facts.kind == "cpu"
    blocks, real_bytes = s.images * s.blocks(step), values.real.itemsize
    slots = min(blocks, facts.compute_units) if cpu else s.src_images
    (src, dst), most = shape.ends(s, values), 2 * math.prod(s.kernel)
    buffers = (
        src,
        Buffer("weights", s.kernels * most * real_bytes, Role.INPUT),
        Buffer("taps", 4 * (2 + most), Role.INPUT),
        dst,
        Buffer("patches", slots * math.prod(extent) * real_bytes, Role.SCRATCH),
    )
    own = shape.program("taps", facts, values.real)
    arguments: dict[str, Argument] = {each.name: View(each.name) for each in buffers}
    arguments["given"] = shape.job(s, values, step, extent)
    if cpu:
        launch = Launch(own, "correlate", arguments | {"blocks": blocks}, (slots,), shares=True)
        return Plan(buffers, (), (launch,))
    counts = {"stage": slots * math.prod(extent), "correlate": s.images * math.prod(step)}
    launches = (shape.each(own, name, facts, n, **arguments) for name, n in counts.items())
    return Plan(buffers, (), tuple(launches))


@lru_cache(8)
def _distances(s: Shape, facts: DeviceFacts, real: DType) -> Array:
    (_, height, pitch), (z, y, x) = _block(s, facts, real)[1], np.indices(s.kernel, sparse=True)
    return np.ravel((z * height + y) * pitch + x * s.channels).astype(np.int32)


def listed(
    s: Shape, facts: DeviceFacts, weights: Array, order: Order, skips_zeros: bool, one_axis: bool
) -> tuple[Array, Array]:
    """The buffers `weights` and `taps`. `one_axis` asks for the order of `correlate1d`."""
    distances, weights = _distances(s, facts, weights.dtype), weights.ravel()
    count = len(distances)
    if order is not Order.FUSED and one_axis:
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
    table = np.empty(2 + len(distances), np.int32)
    table[0], table[1], table[2:] = count, order, distances
    return weights, table


def _symmetry(weights: Array) -> int:
    """1 or -1 if SciPy would take the weights as even or odd, and add mirrored inputs first."""
    middle = len(weights) // 2
    after, before = weights[middle + 1 :], weights[:middle][::-1]
    for sign in (1, -1) if len(weights) % 2 else ():
        if np.all(np.abs(after - sign * before) <= np.finfo(np.float64).eps):
            return sign
    return 0
