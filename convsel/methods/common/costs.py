"""Counting a variant's work. Every count is that of the busiest compute unit.

The `prices.toml` of each folder says what its counts mean.
"""

from collections import Counter
from functools import lru_cache, partial

from convsel.plan.sizes import CPU_LINE_BYTES
from convsel.plan.variant import Costs
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

MIB = 2**20

# Sizes over which a working set goes from all hits to all misses. OpenCL's own cache size means a
# different level on each runtime, so these are typical of current cores and GPUs instead.
_CORE_CACHE = (MIB // 2, 3 * MIB // 2)
_SHARED_CACHE = (12 * MIB, 40 * MIB)
_SETS, _WAYS = 64, (4, 12)
WARP, LINE_BYTES, SECTOR_BYTES = 32, 128, 32
SIGNAL_BYTES = 1024
"""The shared memory that a `wgmma` kernel needs beside its stages and patches."""
MAX_SHUFFLED_STEP = 8
"""A CPU loads elements up to this far apart as whole vectors; see cl_kernels/common/load.h."""


def kernel_work(name: str, **counts: float) -> Costs:
    """Name some counts of work as those of one kernel, which has its own prices."""
    return ((name, counts),)


def scaled(costs: Costs, factor: float) -> Costs:
    """Multiply every count by `factor`."""
    if factor == 1:
        return costs
    return tuple((name, {kind: n * factor for kind, n in counts.items()}) for name, counts in costs)


def flattened(costs: Costs) -> dict[str, float]:
    """Sum the counts by the names that a profile has for them, such as `gemm_cpu.run`."""
    flat: dict[str, float] = {}
    for name, counts in costs:
        for kind, count in counts.items():
            key = f"{name}.{kind}"
            flat[key] = flat.get(key, 0.0) + count
    return flat


def _ramp(start: float, end: float, value: float) -> float:
    return 0.0 if value <= start else 1.0 if value >= end else (value - start) / (end - start)


core_misses = partial(_ramp, *_CORE_CACHE)
"""The share of a working set, in bytes, that does not stay in a core's own cache."""
shared_misses = partial(_ramp, *_SHARED_CACHE)
"""The share of a working set, in bytes, that comes from main memory."""
streamed_misses = partial(_ramp, 30 * MIB, 44 * MIB)
"""Like `shared_misses`, for a GPU kernel in which only one compute unit reads each line."""


def set_misses(rows: int, pitch: int) -> float:
    """The share of some rows, `pitch` bytes apart, that push each other out of a CPU's L1 cache."""
    if pitch < CPU_LINE_BYTES:  # they share their lines
        return 0.0
    return _set_misses(min(rows, _SETS), pitch % (_SETS * CPU_LINE_BYTES))


@lru_cache(256)
def _set_misses(rows: int, pitch: int) -> float:
    sets = Counter(row * pitch // CPU_LINE_BYTES % _SETS for row in range(rows))
    return sum(count * _ramp(*_WAYS, count) for count in sets.values()) / rows


def memory_traffic(name: str, p: ConvProblem, facts: DeviceFacts, other_bytes: float = 0) -> Costs:
    """The traffic of reading the input and `other_bytes`, and writing the output, once each."""
    sizes, rows = p.tensor_bytes, min(p.height, p.out_height * p.kernel_h)
    read = sizes["src"] // p.height * rows + other_bytes + sizes["dst"] * p.residual
    return _memory_traffic(name, read, sizes["dst"], facts.compute_units, facts.kind == "cpu")


@lru_cache(32)  # most tile sizes of a kernel ask the same
def _memory_traffic(name: str, read: float, written: int, units: int, cpu: bool) -> Costs:
    unit_bytes = (read + written) / units
    beyond_core = (core_misses(unit_bytes) if cpu else 1) / units
    return kernel_work(
        name,
        read=read * beyond_core,
        write=written * beyond_core,
        memory=unit_bytes * shared_misses(read + written),
    )


def exposed_bytes(p: ConvProblem, facts: DeviceFacts, hidden: float) -> float:
    """A GPU's memory traffic that is not hidden behind arithmetic, which hides `hidden` bytes."""
    moved = (
        p.tensor_bytes["src"] / max(1, p.stride_h / p.kernel_h) / max(1, p.stride_w / p.kernel_w)
    )
    moved += p.tensor_bytes["dst"]
    return max(0, moved * (0.4 + 0.6 * shared_misses(moved)) / facts.compute_units - hidden)


def per_compute_unit(count: int, facts: DeviceFacts) -> int:
    """How many of `count` equal jobs the busiest compute unit gets."""
    return -(-count // facts.compute_units)
