"""FFT: cl_kernels/arrays/fft_cpu.cl and fft_gpu.cl."""

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np

from convsel.frontends.scipy.programs import shape
from convsel.frontends.scipy.programs.shape import DType, Shape, Triple, Values
from convsel.frontends.scipy.programs.tilings import Tiling, best_tiling
from convsel.methods.fft.planes import frequencies, radices, roots_of_unity
from convsel.plan.plan import Argument, Launch, Plan, View
from convsel.plan.sizes import Rounds, ceil_div
from convsel.plan.steps import Array
from convsel.problem.device_facts import DeviceFacts

_CPU_ROUND_BYTES, _GPU_ROUND_BYTES = 2**24, 2**27
_ACROSS_PLANES, _ALONG_ROWS, _STORE_ROWS = (2, 4), 3, 6


def plan(s: Shape, values: Values, facts: DeviceFacts) -> tuple[Plan, list[Array]]:
    """And the tables that are its last inputs, after the source and the `spread` kernels.

    Its outputs are `dst` and the flag `spoilt`.
    """
    real, tiling = values.real, best_tiling(s, facts, values.real)
    assert tiling
    kernels = Shape(s.spans, (1, 1, 1), (0, 0, 0), s.spans, 1, s.kernels, s.kernels, s.kernels)
    jobs = [
        shape.job(kernels, Values(real, real, real), s.spans, tiling.extent),
        shape.job(s, values, tiling.step, tiling.extent),
    ]
    if facts.kind == "cpu":
        lanes = shape.lanes_of(facts, real)
        jobs[0] += _transform(tiling, s.spans[2], lanes)
        jobs[1] += _transform(tiling, tiling.extent[2], lanes)
    launches, scratch = (_on_cpu if facts.kind == "cpu" else _on_gpu)(s, tiling, facts, real)
    scratch["gains"] = s.kernels * math.prod(tiling.extent)
    scratch = {name: 2 * real.itemsize * count for name, count in scratch.items()}
    buffers = shape.buffers(("src", "kernels", "jobs", "roots"), ("dst", "spoilt"), scratch, facts)
    roots = _roots(tiling.extent, tiling.folded * shape.lanes_of(facts, real), real)
    return Plan(buffers, (), tuple(launches)), [
        np.frombuffer(b"".join(jobs), np.uint8).copy(),
        roots,
    ]


def spread(s: Shape, weights: Array) -> Array:
    """The kernels with zeros between their columns, where the other channels lie."""
    if s.channels == 1:
        return weights
    wide = np.zeros((s.kernels, *s.spans), weights.dtype)
    wide[..., :: s.channels] = weights.reshape(s.kernels, *s.kernel)
    return wide


@lru_cache(16)
def _roots(extent: Triple, folded_lanes: int, real: DType) -> Array:
    parts = [roots_of_unity(length) for length in extent]
    if folded_lanes:
        _, height, width = extent
        angles = -2 * np.pi / (height * width) * frequencies(height)
        coarse = np.exp(1j * np.outer(np.arange(0, width, folded_lanes), angles))
        fine = np.outer(angles, np.arange(folded_lanes))
        parts += [coarse.view(np.float64).ravel(), np.hstack([np.cos(fine), np.sin(fine)]).ravel()]
    return np.concatenate(parts).astype(real)


def _axes(extent: Triple) -> Iterator[tuple[int, int]]:
    """Each one's length, and the first of its roots."""
    return zip(extent, accumulate(extent, initial=0), strict=False)


def _transform(tiling: Tiling, columns: int, lanes: int) -> bytes:
    """The kernel's `Transform`, for a source that has values in the first `columns` of a block."""
    axes = [
        value
        for size, first_root in _axes(tiling.extent)
        for value in (size, sum(r << 4 * i for i, r in enumerate(radices(size))), first_root)
    ]
    held = [tiling.extent[2]] * 2 if tiling.folded else [columns, tiling.step[2]]
    return struct.pack("=12i", *axes, tiling.folded, *(ceil_div(count, lanes) for count in held))


def _on_cpu(
    s: Shape, tiling: Tiling, facts: DeviceFacts, real: DType
) -> tuple[list[Launch], dict[str, int]]:
    """The launches, and the complex values of their scratch."""
    own, lanes = shape.program("fft_cpu", facts, real), shape.lanes_of(facts, real)
    (depth, height, width), units = tiling.extent, facts.compute_units
    block = depth * (width // lanes * (height + 1) | 1) * lanes
    launches, slots = [], 1
    for packing, total, shared in (
        (1, s.kernels, tiling.shared_kernels),
        (0, tiling.pairs, tiling.shared),
    ):
        common: dict[str, Argument] = {"src": View("kernels" if packing else "src")}
        common |= {n: View(n) for n in ("dst", "spoilt", "blocks", "lines", "gains", "roots")}
        common |= {"tasks": View("jobs"), "packing": packing}
        last = _ALONG_ROWS if packing else _STORE_ROWS
        passes, rounds = [(0, last)], Rounds(total, total)
        if shared:
            passes = [(n, n) for n in range(last + 1) if depth > 1 or n not in _ACROSS_PLANES]
            rounds = Rounds.within(_CPU_ROUND_BYTES, total, 2 * real.itemsize * block)
        cores = units if shared else min(units, total)
        slots = max(slots, rounds.capacity if shared else cores)
        for first, pairs in rounds.spans():
            for first_pass, last_pass in passes:
                span = {"first_pass": first_pass, "last_pass": last_pass}
                arguments = common | span | {"first": first, "pairs": pairs * shared}
                launches.append(Launch(own, "run_passes", arguments, (cores,), shares=True))
    return launches, {"blocks": slots * block, "lines": units * width * lanes}


def _on_gpu(
    s: Shape, tiling: Tiling, facts: DeviceFacts, real: DType
) -> tuple[list[Launch], dict[str, int]]:
    own, size = shape.program("fft_gpu", facts, real), math.prod(tiling.extent)
    blocks, gains, spoilt = View("blocks"), View("gains"), View("spoilt")
    stages = [
        {"radix": radix, "length": math.prod(radices(length)[i:]), "size": length}
        | {"step": math.prod(tiling.extent[axis + 1 :]), "first_root": first_root}
        for axis, (length, first_root) in enumerate(_axes(tiling.extent))
        for i, radix in enumerate(radices(length))
    ]

    def transform(values: View, pairs: int, inverse: bool) -> Iterator[Launch]:
        for stage in reversed(stages) if inverse else stages:
            count = pairs * size // stage["radix"]
            ends: dict[str, Argument] = {"blocks": values, "roots": View("roots")}
            ends |= {"butterflies": count, **stage, "inverse": int(inverse)}
            yield shape.each(own, "transform", facts, count, **ends)

    def on_pairs(kernel: str, first: int, pairs: int, **ends: Argument) -> Launch:
        ends |= {"given": View("jobs"), "first": first, "pairs": pairs}
        return shape.each(own, kernel, facts, pairs * size, **ends)

    launches = [
        on_pairs("load_pairs", 0, s.kernels, src=View("kernels"), blocks=gains, spoilt=spoilt),
        *transform(gains, s.kernels, False),
    ]
    room = min(_GPU_ROUND_BYTES, facts.max_buffer_bytes)
    rounds = Rounds.within(room, tiling.pairs, 2 * real.itemsize * size)
    for first, pairs in rounds.spans():
        span = first, pairs
        launches += [
            on_pairs("load_pairs", *span, src=View("src"), blocks=blocks, spoilt=None),
            *transform(blocks, pairs, False),
            on_pairs("multiply", *span, blocks=blocks, gains=gains),
            *transform(blocks, pairs, True),
            on_pairs("store_pairs", *span, blocks=blocks, dst=View("dst"), spoilt=spoilt),
        ]
    return launches, {"blocks": rounds.capacity * size}
