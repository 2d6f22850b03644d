"""A strided large kernel, run at stride 1 and then subsampled.

Polyphase decomposition does less work, but its up to 13 launches take most of a small problem's
time on a GPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from convsel.methods import fft
from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.common.wrapper import WrapperVariant
from convsel.plan.compose import Part, join
from convsel.plan.plan import Argument, Buffer, Defines, Plan, Program, Role, View
from convsel.plan.steps import Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.data_types import TYPES
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

_MOST_DENSE_BYTES = 2**26
"""For a larger output at stride 1, the launches of phases no longer matter."""


@lru_cache(8)
def _dense(p: ConvProblem) -> ConvProblem:
    return replace(p, axes=tuple(axis._replace(stride=1) for axis in p.axes))


@dataclass(frozen=True)
class Subsampled(WrapperVariant):
    """`inner` writes every output to workspace, and a last launch copies those of the stride."""

    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as fft_24x24_tall_gpu_thinned."""
        return f"{self.inner.name}_thinned"

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the inner variant's weight layout."""
        return self.inner.packing(_dense(p), facts)

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The inner variant's demand, plus the subsampling copy."""
        inner = self.inner.demand(_dense(p), facts, _inner_budget(p, budget))
        copied = math.prod(p.dst_shape) / facts.compute_units
        return inner._replace(
            costs=inner.costs + costs.kernel_work("phases_gpu", gathered=copied, spread=copied),
            workspace_bytes=inner.workspace_bytes + _dense(p).tensor_bytes["dst"],
            launches=inner.launches + 1,
        )

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The inner variant's bound on loop iterations."""
        return self.inner.loop_rounds(_dense(p), facts, _inner_budget(p, budget))

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan the inner variant with its output in workspace, and then the subsampling copy."""
        inner = self.inner.plan(_dense(p), facts, _inner_budget(p, budget))
        copy = _copy(p, facts)
        kept = [each for each in inner.buffers if each.role not in (Role.OUTPUT, Role.SCRATCH)]
        links = {each.name: View(each.name) for each in kept} | {"dst": View("dense")}
        ends = {each.name: View(each.name) for each in copy.buffers}
        parts = Part("dense", inner, links), Part("thin", copy, ends)
        return join(parts, [*kept, *copy.buffers])

    def product(self, step: TraceStep) -> Product | None:
        """The inner variant's intermediate result, for a trace."""
        operands = replace(step.operands, problem=_dense(step.operands.problem))
        return self.inner.product(replace(step, operands=operands))


def _inner_budget(p: ConvProblem, budget: int) -> int:
    return max(budget - _dense(p).tensor_bytes["dst"], 0)


def _copy(p: ConvProblem, facts: DeviceFacts) -> Plan:
    dense, count = _dense(p), math.prod(p.dst_shape)
    strides = (1, *(axis.stride for axis in p.axes))[-3:]
    defines: Defines = {
        "STORAGE": TYPES[p.dst_type].storage,
        "INNER": p.out_channels if p.channels_last else 1,
        **dict(zip(("SD", "SH", "SW"), strides, strict=True)),
    }
    arguments: dict[str, Argument] = {"dense": View("dense"), "dst": View("dst"), "count": count}
    for prefix, problem in (("", p), ("dense_", dense)):
        names = (prefix + name for name in ("depth", "height", "width"))
        arguments |= zip(names, (1, *problem.out_sizes)[-3:], strict=True)
    launch = Planner(p, facts).launch_per_item(Program("lowering/thin.cl", defines), "thin", count)
    buffers = (
        Buffer("dense", dense.tensor_bytes["dst"], Role.SCRATCH),
        Buffer("dst", p.tensor_bytes["dst"], Role.OUTPUT),
    )
    return Plan(buffers, (), (replace(launch, arguments=arguments),))


def subsampled_variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    """FFT's variants for a small problem on a GPU. A residual rules them out, as it is strided."""
    dense_bytes = p.tensor_bytes["dst"] * math.prod(axis.stride for axis in p.axes)
    if facts.kind == "gpu" and not p.residual and dense_bytes <= _MOST_DENSE_BYTES:
        yield from map(Subsampled, fft.METHOD.variants(_dense(p), facts))
