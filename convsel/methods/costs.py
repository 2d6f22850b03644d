"""Counting the work in a plan. Every count is that of the busiest compute unit."""

from collections.abc import Mapping

from convsel.config.device_facts import DeviceFacts
from convsel.config.problem import ConvProblem
from convsel.methods.plan import ceil_div

Costs = dict[str, float]

MIB = 2**20

# Sizes over which a working set goes from all hits to all misses. OpenCL's own cache size means a
# different level on each runtime, so these are typical of current cores and GPUs instead.
_CORE_CACHE = (MIB // 2, 3 * MIB // 2)
_SHARED_CACHE = (12 * MIB, 40 * MIB)


def family(name: str, **counts: float) -> Costs:
    """Counts that belong to one kernel, and so have prices of their own."""
    return {f"{name}.{kind}": count for kind, count in counts.items()}


def total(*parts: Mapping[str, float]) -> Costs:
    """The sum of several counts."""
    result: Costs = {}
    for part in parts:
        for kind, count in part.items():
            result[kind] = result.get(kind, 0.0) + count
    return result


def core_misses(working_set: float) -> float:
    """The share of a working set, in bytes, that does not stay in a core's own cache."""
    return _ramp(working_set, *_CORE_CACHE)


def shared_misses(working_set: float) -> float:
    """The share of a working set, in bytes, that comes from main memory."""
    return _ramp(working_set, *_SHARED_CACHE)


def tensor_bytes(p: ConvProblem) -> tuple[int, int]:
    """The bytes of input that are read, and of output."""
    rows = min(p.height, p.out_height * p.kernel_h)
    src = p.batch * p.in_channels * rows * p.width * p.data_type.dtype.itemsize
    return src, p.out_pixels * p.out_channels * p.dst_type.dtype.itemsize


def streaming(name: str, p: ConvProblem, facts: DeviceFacts, other_bytes: float = 0) -> Costs:
    """The traffic of reading the input and `other_bytes`, and writing the output, once each."""
    src, dst = tensor_bytes(p)
    everything = src + dst + other_bytes
    each = 1 / facts.compute_units
    beyond_core = each * (core_misses(everything * each) if facts.kind == "cpu" else 1)
    return family(
        name,
        read=(src + other_bytes) * beyond_core,
        write=dst * beyond_core,
        memory=everything * each * shared_misses(everything),
    )


def per_unit(count: int, facts: DeviceFacts) -> int:
    """How many of `count` equal jobs the busiest compute unit gets."""
    return ceil_div(count, facts.compute_units)


def _ramp(value: float, start: float, end: float) -> float:
    return min(1.0, max(0.0, (value - start) / (end - start)))
