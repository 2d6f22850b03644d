"""An NHWC weight gradient whose channels are padded to a multiple of 16 bytes.

Tensor cores load such pieces several times faster than single elements.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner, tensor_buffers
from convsel.methods.common.wrapper import WrapperVariant
from convsel.methods.gradient.methods import GEMM_GRADIENT
from convsel.methods.gradient.tensor_cores import tensor_variants
from convsel.methods.method import Method
from convsel.methods.multiply.panels import PIECE_BYTES
from convsel.plan.compose import Part, join
from convsel.plan.plan import Argument, Buffer, Plan, Program, Role, View
from convsel.plan.sizes import round_up
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.data_types import TYPES
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem


@lru_cache(8)
def _padded_problem(p: ConvProblem) -> ConvProblem:
    piece = PIECE_BYTES // p.data_type.size
    channels, filters = (round_up(each, piece) for each in (p.in_channels, p.out_channels))
    return replace(p, in_channels=channels, out_channels=filters)


def _copies(p: ConvProblem) -> dict[str, int]:
    """The size in bytes of each padded copy, by the name of its tensor."""
    wide = _padded_problem(p).tensor_bytes
    return {n: wide[n] for n in ("src", "weights", "dst") if wide[n] != p.tensor_bytes[n]}


@dataclass(frozen=True)
class ChannelPadded(WrapperVariant):
    """Runs `inner` on padded copies in workspace. A last launch drops the sums of the padding."""

    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_nvidia_f16_64x64x32_widened."""
        return f"{self.inner.name}_widened"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The inner variant's demand, plus the copies."""
        copies, inner = (
            _copies(p),
            self.inner.demand(_padded_problem(p), facts, _inner_budget(p, budget)),
        )
        size = sum(copies.values())
        moved = size + sum(p.tensor_bytes[name] for name in copies)
        work = costs.kernel_work("widened_gpu", byte=moved / facts.compute_units)
        return inner._replace(
            costs=inner.costs + work,
            workspace_bytes=inner.workspace_bytes + size,
            launches=inner.launches + len(copies),
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the copies of the operands, the inner variant, and the copy of the result."""
        wide, copies = _padded_problem(p), _copies(p)
        pairs = zip(tensor_buffers(p, 0), tensor_buffers(wide, 0), strict=True)
        tensors = [original if original.name in copies else other for original, other in pairs]
        links = {each.name: View("wide " * (each.name in copies) + each.name) for each in tensors}
        rows = {
            "src": (math.prod(p.src_shape[:-1]), p.in_channels, wide.in_channels),
            "weights": (p.out_pixels, p.out_channels, wide.out_channels),
            "dst": (p.out_channels * p.taps, wide.in_channels, p.in_channels),
        }
        parts = [
            Part(name, _resized(p, facts, *rows[name]), {"from": View(name), "to": links[name]})
            for name in copies
            if name != "dst"
        ]
        parts += [
            Part("wide", self.inner.plan(wide, facts, _inner_budget(p, budget)), links),
            Part(
                "dst", _resized(p, facts, *rows["dst"]), {"from": links["dst"], "to": View("dst")}
            ),
        ]
        spares = [Buffer(links[name].buffer, size, Role.SCRATCH) for name, size in copies.items()]
        return join(parts, tensors + spares)


def _inner_budget(p: ConvProblem, budget: int) -> int:
    return max(budget - sum(_copies(p).values()), 0)


def _resized(p: ConvProblem, facts: DeviceFacts, rows: int, old: int, new: int) -> Plan:
    size, storage = p.data_type.size, TYPES[p.data_type].storage
    step, piece = (PIECE_BYTES // size, "uint4") if new > old else (1, storage)
    program = Program("lowering/resize_rows.cl", {"STORAGE": storage, "PIECE": piece, "STEP": step})
    arguments: dict[str, Argument] = {"from": View("from"), "to": View("to")}
    arguments |= {"pieces": rows * new // step, "from_length": old, "to_length": new}
    launch = Planner(p, facts).launch_per_item(program, "resize_rows", rows * new // step)
    ends = (
        Buffer("from", rows * old * size, Role.INPUT),
        Buffer("to", rows * new * size, Role.OUTPUT),
    )
    return Plan(ends, (), (replace(launch, arguments=arguments),))


def _variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    yield from GEMM_GRADIENT.variants(p, facts)
    if not (facts.tensor_cores and p.channels_last and p.groups == 1):
        return
    try:
        wide = _padded_problem(p)
    except ValueError:  # a copy would have more elements than kernels can index
        return
    if wide != p:
        yield from map(ChannelPadded, tensor_variants(wide, facts))


PADDED_GEMM_GRADIENT = Method(GEMM_GRADIENT.name, _variants)
"""GEMM's weight gradients, with and without padded channels."""
