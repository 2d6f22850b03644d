"""FFT: cl_kernels/arrays/fft_cpu.cl and fft_gpu.cl."""

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np

from convsel.integrations.scipy.programs import shape
from convsel.integrations.scipy.programs.shape import DType, Shape, Triple, Values
from convsel.integrations.scipy.programs.tilings import Tiling, best_tiling
from convsel.methods.fft.planes import frequencies, radices, roots_of_unity
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Role, View
from convsel.plan.sizes import Rounds, ceil_div
from convsel.problem.device_facts import DeviceFacts

_CPU_ROUND_BYTES, _GPU_ROUND_BYTES = 2**24, 2**27
_ACROSS_PLANES, _ALONG_ROWS, _STORE_ROWS = (2, 4), 3, 6


def plan(s: Shape, values: Values, facts: DeviceFacts) -> Plan:
    """Its inputs are the source and the kernels, and its outputs `dst` and the flag `spoilt`."""
    real, tiling = values.real, best_tiling(s, facts, values.real)
    assert tiling and s.channels == 1
    kernels = Shape(s.kernel, (1, 1, 1), (0, 0, 0), s.kernel, 1, *[s.kernels] * 3)
    jobs = (
        shape.job(kernels, Values(real, real, real), s.kernel, tiling.extent),
        shape.job(s, values, tiling.step, tiling.extent),
    )
    launches, scratch = (_on_cpu if facts.kind == "cpu" else _on_gpu)(s, tiling, jobs, facts, real)
    scratch["gains"] = s.kernels * math.prod(tiling.extent)
    src, dst = shape.ends(s, values)
    roots = _roots(tiling.extent, tiling.folded * shape.lanes_of(facts, real), real)
    buffers = (
        src,
        Buffer("kernels", s.kernels * math.prod(s.kernel) * real.itemsize, Role.INPUT),
        dst,
        Buffer("spoilt", 4, Role.OUTPUT),
        Buffer("roots", len(roots), Role.CONSTANT, roots),
        *(Buffer(name, 2 * real.itemsize * n, Role.SCRATCH) for name, n in scratch.items()),
    )
    return Plan(buffers, (), tuple(launches))


@lru_cache(16)
def _roots(extent: Triple, folded_lanes: int, real: DType) -> bytes:
    parts = [roots_of_unity(length) for length in extent]
    if folded_lanes:
        _, height, width = extent
        angles = -2 * np.pi / (height * width) * frequencies(height)
        coarse = np.exp(1j * np.outer(np.arange(0, width, folded_lanes), angles))
        fine = np.outer(angles, np.arange(folded_lanes))
        parts += [coarse.view(np.float64).ravel(), np.hstack([np.cos(fine), np.sin(fine)]).ravel()]
    return np.concatenate(parts).astype(real).tobytes()


def _axes(extent: Triple) -> Iterator[tuple[int, int]]:
    """Each one's length, and the first of its roots."""
    return zip(extent, accumulate(extent, initial=0), strict=False)


def _on_cpu(
    s: Shape, tiling: Tiling, jobs: tuple[bytes, bytes], facts: DeviceFacts, real: DType
) -> tuple[list[Launch], dict[str, int]]:
    """The launches, and the complex values of their scratch."""
    own, lanes = shape.program("fft_cpu", facts, real), shape.lanes_of(facts, real)
    (depth, height, width), units = tiling.extent, facts.compute_units
    block = depth * (width // lanes * (height + 1) | 1) * lanes
    axes = [
        value
        for size, first_root in _axes(tiling.extent)
        for value in (size, sum(r << 4 * i for i, r in enumerate(radices(size))), first_root)
    ]
    launches, slots = [], 1
    for packing, given, total, shared in (
        (True, jobs[0], s.kernels, tiling.shared_kernels),
        (False, jobs[1], tiling.pairs, tiling.shared),
    ):
        columns = (s.kernel[2] if packing else width, tiling.step[2])
        strips = [ceil_div(width if tiling.folded else count, lanes) for count in columns]
        common: dict[str, Argument] = {"src": View("kernels" if packing else "src")}
        common |= {n: View(n) for n in ("dst", "spoilt", "blocks", "lines", "gains", "roots")}
        transform = struct.pack("=3i3i3i4i", *axes, tiling.folded, packing, *strips)
        common |= {"given": given, "transform": transform}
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
                arguments = common | span | {"first": first, "pairs": pairs}
                launches.append(Launch(own, "run_passes", arguments, (cores,), shares=True))
    return launches, {"blocks": slots * block, "lines": units * width * lanes}


def _on_gpu(
    s: Shape, tiling: Tiling, jobs: tuple[bytes, bytes], facts: DeviceFacts, real: DType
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

    def on_pairs(kernel: str, job: bytes, first: int, pairs: int, **ends: Argument) -> Launch:
        ends |= {"given": job, "first": first, "pairs": pairs}
        return shape.each(own, kernel, facts, pairs * size, **ends)

    launches = [
        on_pairs(
            "load_pairs", jobs[0], 0, s.kernels, src=View("kernels"), blocks=gains, spoilt=spoilt
        ),
        *transform(gains, s.kernels, False),
    ]
    room = min(_GPU_ROUND_BYTES, facts.max_buffer_bytes)
    rounds = Rounds.within(room, tiling.pairs, 2 * real.itemsize * size)
    for first, pairs in rounds.spans():
        span = jobs[1], first, pairs
        launches += [
            on_pairs("load_pairs", *span, src=View("src"), blocks=blocks, spoilt=None),
            *transform(blocks, pairs, False),
            on_pairs("multiply", *span, blocks=blocks, gains=gains),
            *transform(blocks, pairs, True),
            on_pairs("store_pairs", *span, blocks=blocks, dst=View("dst"), spoilt=spoilt),
        ]
    return launches, {"blocks": rounds.capacity * size}
