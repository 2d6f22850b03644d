"""A 16-bit NCHW weight gradient on channels-last copies of its operands.

Tensor cores gather NCHW halves one at a time, and Hopper's fastest kernels cannot read them at all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from convsel.lowering.channel_padding import PADDED_GEMM_GRADIENT
from convsel.methods.common import costs
from convsel.methods.common.planner import tensor_buffers
from convsel.methods.common.wrapper import WrapperVariant
from convsel.methods.method import Method
from convsel.plan.compose import Part, join
from convsel.plan.plan import Argument, Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import ceil_div
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import DataLayout
from convsel.problem.problem import ConvProblem

_SIDE, _THREADS = 64, 256
"""As in cl_kernels/lowering/transpose_halves.cl."""
_PIECES = {8: "uint4", 4: "uint2", 2: "uint", 1: "ushort"}
_HALF_BYTES = 2


class _Matrices(NamedTuple):
    """A tensor as a number of matrices that are to be transposed."""

    number: int
    rows: int
    columns: int

    @property
    def nbytes(self) -> int:
        return math.prod(self) * _HALF_BYTES

    @property
    def squares(self) -> int:
        return self.number * ceil_div(self.rows, _SIDE) * ceil_div(self.columns, _SIDE)

    def plan(self) -> Plan:
        defines: dict[str, int | str] = {}
        for name, size in ("READ", self.columns), ("WRITE", self.rows):
            length = min(size & -size, max(_PIECES))
            defines |= {name: _PIECES[length], f"{name}_LENGTH": length}
        arguments: dict[str, Argument] = {"from": View("from"), "to": View("to")}
        arguments |= {"rows": self.rows, "columns": self.columns}
        program = Program("lowering/transpose_halves.cl", defines)
        launch = Launch(program, "transpose_halves", arguments, (self.squares,), _THREADS)
        ends = Buffer("from", self.nbytes, Role.INPUT), Buffer("to", self.nbytes, Role.OUTPUT)
        return Plan(ends, (), (launch,))


@lru_cache(8)
def _channels_last(p: ConvProblem) -> ConvProblem:
    return replace(p, data_layout=DataLayout.NHWC.of_rank(len(p.axes)))


def _copies(p: ConvProblem) -> dict[str, _Matrices]:
    """The tensors that the two layouts hold differently, by their names."""
    tensors = {
        "src": _Matrices(p.batch, p.in_channels, math.prod(axis.size for axis in p.axes)),
        "weights": _Matrices(p.batch, p.out_channels, math.prod(p.out_sizes)),
        "dst": _Matrices(p.out_channels, p.taps, p.group_in_channels),
    }
    return {name: each for name, each in tensors.items() if min(each.rows, each.columns) > 1}


@dataclass(frozen=True)
class ChannelsLast(WrapperVariant):
    """Runs `inner` on transposed copies in workspace. A last launch transposes its result."""

    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as gemm_gradient_wgmma_bf16_128x128x64_channels_last."""
        return f"{self.inner.name}_channels_last"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The inner variant's demand, plus the copies. Even a part of a square takes time."""
        copies = _copies(p).values()
        size = sum(each.nbytes for each in copies)
        inner = self.inner.demand(_channels_last(p), facts, max(budget - size, 0))
        moved = sum(max(2 * each.nbytes, each.squares * _SIDE**2) for each in copies)
        return inner._replace(
            costs=inner.costs + costs.kernel_work("widened_gpu", byte=moved / facts.compute_units),
            workspace_bytes=inner.workspace_bytes + size,
            launches=inner.launches + len(copies),
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the copies of the operands, the inner variant, and the copy of the result."""
        copies = _copies(p)
        left = max(budget - sum(each.nbytes for each in copies.values()), 0)
        inner = self.inner.plan(_channels_last(p), facts, left)
        tensors = [inner.buffer(each.name) for each in tensor_buffers(p, 0)]
        links = {each.name: View("last " * (each.name in copies) + each.name) for each in tensors}
        spares = [Buffer(links[n].buffer, each.nbytes, Role.SCRATCH) for n, each in copies.items()]
        parts = [
            Part(name, each.plan(), {"from": View(name), "to": links[name]})
            for name, each in copies.items()
            if name != "dst"
        ]
        parts.append(Part("last", inner, links))
        if "dst" in copies:
            ends = {"from": links["dst"], "to": View("dst")}
            parts.append(Part("dst", copies["dst"].plan(), ends))
        return join(parts, tensors + spares)


def _variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    yield from PADDED_GEMM_GRADIENT.variants(p, facts)
    is_offered = facts.tensor_cores and facts.max_group_size >= _THREADS
    if is_offered and not p.channels_last and p.data_type.size == _HALF_BYTES:
        inner = PADDED_GEMM_GRADIENT.offered(_channels_last(p), facts)
        yield from (ChannelsLast(each) for each in inner if not each.is_portable)


GEMM_GRADIENT_WITH_COPIES = Method(PADDED_GEMM_GRADIENT.name, _variants)
"""GEMM's weight gradients, on the operands themselves and on any copies that may be faster."""
