"""A transposed convolution, or an input gradient, as plain ones over the phases of its stride.

Each reads the caller's input and weights and writes the caller's output, so nothing is copied.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from convsel.lowering import transposed_parts as parts
from convsel.methods import indirect
from convsel.methods.common import costs
from convsel.methods.common.in_numpy import HostVariant
from convsel.methods.common.planner import Planner, tensor_buffers
from convsel.methods.method import Method
from convsel.plan.compose import Part, join
from convsel.plan.plan import VIEW_ALIGNMENT, Plan, View
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.steps import Array, Operands, Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, MethodName
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Stacked

Router = Callable[[Method, ConvProblem], Method | str]

_GPU_LANES = 4


@dataclass(frozen=True)
class _OfParts(Variant):
    """Has a variant for each part. The first part has the most work, and gives the name."""

    inner: tuple[Variant, ...]
    stacked: bool
    suffix: str

    features = EVERY_FEATURE

    @property
    def method(self) -> MethodName:
        """The method of the first part."""
        return self.inner[0].method

    @property
    def name(self) -> str:
        """The variant's name, such as direct_cpu_7x48_transposed."""
        return f"{self.inner[0].name}_{self.suffix}{'_stacked' * self.stacked}"

    def pairs(self, p: ConvProblem) -> list[tuple[Variant, ConvProblem]]:
        """Each part's variant and problem. The padding may leave no part at all."""
        return list(zip(self.inner, parts.parts_of(p, self.stacked), strict=False))


@dataclass(frozen=True)
class Transposed(_OfParts):
    """Runs the parts in turn, after a launch that fills the outputs which no part writes."""

    @property
    def kind(self) -> str:
        """The kind of device that the parts are written for."""
        return self.inner[0].kind

    @property
    def family(self) -> object:
        """The first part's family. Stacking the phases counts as another kernel."""
        return self.inner[0].family, self.stacked

    @property
    def is_portable(self) -> bool:
        """Whether all parts are plain OpenCL C."""
        return all(each.is_portable for each in self.inner)

    @property
    def packer(self) -> str:
        """The price that packing the first part's weights is charged at."""
        return self.inner[0].packer

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the first part's layout, with a digest of every part's taps and layout."""
        each = [
            (variant.packing(q, facts), getattr(q, "phases", ())) for variant, q in self.pairs(p)
        ]
        digest = zlib.crc32(repr((each, p.groups)).encode())
        return f"{each[0][0] if each else 'none'}_{self.suffix}_{digest:08x}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work of all parts, and the extra cost of their strided stores."""
        work: Costs = ()
        packed = workspace = launches = squeezed = 0
        alike = _equal_parts(p, self.stacked)
        for number, times in alike:
            q = parts.parts_of(p, self.stacked)[number]
            demand = self.inner[number].demand(q, facts, budget // len(alike))
            work += costs.scaled(
                demand.costs + _strided_store_counts(self.inner[number], q, facts), times
            )
            packed += times * self._aligned_size(demand.packed_bytes, p)
            workspace += demand.workspace_bytes
            launches += times * demand.launches
            squeezed |= demand.squeezed
        if _needs_filling(p):
            filled = p.tensor_bytes["dst"] / facts.compute_units
            work, launches = (
                work + costs.kernel_work(f"placed_{facts.kind}", filled=filled),
                launches + 1,
            )
        return Demand(work, packed, workspace, launches, bool(squeezed), max(len(self.pairs(p)), 1))

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The largest bound on loop iterations of any part."""
        return max(
            (variant.loop_rounds(q, facts, budget) for variant, q in self.pairs(p)), default=1
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan each part in turn. Their packed weights follow one another in one buffer."""
        share = budget // max(len(_equal_parts(p, self.stacked)), 1)
        plans = [variant.plan(q, facts, share) for variant, q in self.pairs(p)]
        if len(plans) == 1 and not _needs_filling(p):
            return plans[0]
        common = tensor_buffers(p, self.demand(p, facts, budget).packed_bytes)
        links = {buffer.name: View(buffer.name) for buffer in common}
        joined, offset = [Part("fill", _fill(p, facts), links)] if _needs_filling(p) else [], 0
        for number, plan in enumerate(plans):
            joined.append(Part(str(number), plan, links | {"packed": View("packed", offset)}))
            offset += self._aligned_size(plan.buffer("packed").size, p)
        return join(joined, common)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the intermediate result of the part that the launch belongs to."""
        if step.launch.part == "fill":
            return None
        pairs = self.pairs(step.operands.problem)
        variant, q = pairs[int(step.launch.part) if len(pairs) > 1 else 0]
        found = variant.product(replace(step, operands=parts.part_operands(q, step.operands)))
        return found and replace(found, name=found.name + f"_{step.launch.part}" * (len(pairs) > 1))

    def _aligned_size(self, size: int, p: ConvProblem) -> int:
        return round_up(size, VIEW_ALIGNMENT) if len(self.inner) > 1 else size


@dataclass(frozen=True)
class NumpyTransposed(_OfParts, HostVariant):
    """Runs the parts in NumPy."""

    def all_sums(self, operands: Operands) -> Array:
        """Compute each part's sums, and interleave them in the output."""
        whole = parts.as_forward(operands.problem)
        sums = np.zeros((whole.batch, *whole.out_sizes, whole.out_channels), operands.work)
        for variant, q in self.pairs(operands.problem):
            assert isinstance(variant, HostVariant)
            found = variant.all_sums(parts.part_operands(q, operands))
            if not isinstance(q, Stacked):
                return found
            parts.place_sums(q, found, sums)
        return sums


def _needs_filling(p: ConvProblem) -> bool:
    return parts.has_gaps(parts.as_forward(p))


def _fill(p: ConvProblem, facts: DeviceFacts) -> Plan:
    whole, cpu = parts.as_forward(p), facts.kind == "cpu"
    planner, lanes = Planner(whole, facts), facts.vector_width if cpu else _GPU_LANES
    program = planner.program("lowering/unreached.cl", {"CPU": int(cpu), "VEC": lanes})
    flags = [[True]] * (not whole.depth) + list(map(parts.reached, whole.axes, whole.out_sizes))
    table = planner.constant("reached", np.concatenate(flags))
    *runs, length = whole.dst_shape
    items = math.prod(runs) * (1 if cpu else ceil_div(length, lanes))
    planner.run.append(planner.launch_spread(program, "fill_unreached", items, reached=table))
    return planner.plan()


def _strided_store_counts(variant: Variant, q: ConvProblem, facts: DeviceFacts) -> Costs:
    """Count what the strided stores of common/store.h add to a part's work."""
    if not (isinstance(q, Stacked) and q.is_placed):
        return ()
    lanes, filters = (
        facts.vector_width if facts.kind == "cpu" else _GPU_LANES,
        q.whole.group_out_channels,
    )
    together = q.channels_last and (q.out_channels == q.whole.out_channels or filters % lanes == 0)
    outputs = q.out_pixels * q.out_channels / facts.compute_units
    if variant.stores_rows and facts.kind == "cpu" and not q.residual:
        stores = outputs / q.out_width * ceil_div(q.out_width, lanes)
        return costs.kernel_work("placed_cpu", spaced=outputs, spaced_start=stores)
    if together and q.out_channels > 1:
        work = {"vector": outputs / min(lanes, q.out_channels)}
    else:
        work = {
            "lane": outputs,
            "tile_lane": outputs * (variant.method is ConvolutionMethod.WINOGRAD),
        }
    if facts.kind == "gpu":
        work |= _shared_sector_counts(variant, q, outputs)
        apart = q.channels_last and not together and variant.method is ConvolutionMethod.DIRECT
        work["apart"] = outputs * apart * min(q.out_channels // q.whole.out_channels, costs.WARP)
    return costs.kernel_work(f"placed_{facts.kind}", **work)


def _shared_sector_counts(variant: Variant, q: Stacked, outputs: float) -> dict[str, float]:
    """Count a GPU's memory sectors that several phases of a row each write in part."""
    whole, size = q.whole, q.dst_type.size
    run = whole.out_channels if q.channels_last else 1
    if run * size % costs.SECTOR_BYTES == 0:
        return {}
    shared = outputs / run * size * min(whole.stride_w, costs.SECTOR_BYTES)
    store_kind = "rows" if variant.stores_rows else "tiles" if variant.is_portable else "fragments"
    far = costs.shared_misses(whole.tensor_bytes["dst"])
    cut = outputs / run * q.channels_last * (q.out_channels == whole.out_channels)
    return {f"shared_{store_kind}": shared, "far": shared * far, "cut": cut, "far_cut": cut * far}


def _shape_of(q: ConvProblem) -> object:
    return q.weights_shape, q.out_sizes, q.taps == 1 and q.axes


@lru_cache(16)
def _equal_parts(p: ConvProblem, stacked: bool) -> list[tuple[int, int]]:
    """For each set of parts that do the same work, its first part and its size."""
    shapes = [_shape_of(q) for q in parts.parts_of(p, stacked)]
    return [(shapes.index(shape), times) for shape, times in Counter(shapes).items()]


def _nearest(first: Variant, options: list[Variant]) -> Variant:
    """The variant of another part that is most like the first's."""
    if first in options:
        return first
    theirs = vars(first).items()
    return max(
        options,
        key=lambda option: (
            type(option) is type(first),
            sum(getattr(option, name, None) == value for name, value in theirs),
        ),
    )


def _offered(method: Method, q: ConvProblem, facts: DeviceFacts, route_to: Router) -> list[Variant]:
    route = route_to(method, q)
    return [] if isinstance(route, str) else route.offered(q, facts)


def _variants(
    method: Method, route_to: Router, stacked: bool, p: ConvProblem, facts: DeviceFacts
) -> Iterator[Variant]:
    """The variants. A part that the method rejects, as WINOGRAD does a 1x1, goes to INDIRECT."""
    problems, options = parts.parts_of(p, stacked) or [_ANY], dict[object, list[Variant]]()
    for number, q in enumerate(problems):
        if (shape := _shape_of(q)) not in options:
            options[shape] = _offered(method, q, facts, route_to)
            if number and not options[shape]:
                options[shape] = _offered(indirect.METHOD, q, facts, route_to)
    if not all(options.values()):
        return
    kind = NumpyTransposed if facts.kind == "numpy" else Transposed
    suffix = "transposed" if parts.as_forward(p).transposed else "adjoint"
    shapes = [_shape_of(q) for q in problems]
    for first in options[shapes[0]]:
        chosen = {shape: _nearest(first, each) for shape, each in options.items()}
        yield kind(tuple(chosen[shape] for shape in shapes), stacked, suffix)


_ANY = ConvProblem(in_channels=1, height=1, width=1, out_channels=1, kernel_h=1, kernel_w=1)
"""A stand-in part that names the variant, when the padding leaves no output that a tap reaches."""


def lowering(method: Method, p: ConvProblem, route_to: Router) -> Method | str:
    """The method as it runs a transposed problem or an input gradient, or why it cannot."""
    whole = parts.as_forward(p)
    phases = parts.phase_count(whole) if whole.transposed else 1
    modes, reason = list[bool](), ""
    for stacked in (False, True):
        try:
            if not stacked and phases > parts.MAX_SEPARATE_PHASES:
                continue
            found = parts.parts_of(p, stacked) or [_ANY]
        except ValueError:
            reason = "the phases of the stride would be past the limits on a tensor's size"
            continue
        if isinstance(route := route_to(method, found[0]), str):
            reason = f"in each phase of the stride, {route}" if phases > 1 else route
        elif not (stacked and modes and all(q.out_channels == whole.out_channels for q in found)):
            modes.append(stacked)

    def variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
        return [each for mode in modes for each in _variants(method, route_to, mode, p, facts)]

    return Method(method.name, variants) if modes else reason
