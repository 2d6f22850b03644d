"""Polyphase decomposition, which turns a strided large kernel into problems that FFT accepts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from convsel.lowering.phase_classes import PhaseClass, phase_classes, phases_of
from convsel.lowering.subsampling import subsampled_variants
from convsel.methods import fft
from convsel.methods.common import costs
from convsel.methods.common.in_numpy import NumpyVariant
from convsel.methods.common.planner import Planner, tensor_buffers
from convsel.methods.common.wrapper import WrapperVariant
from convsel.methods.method import Method, Variants
from convsel.plan.compose import Part, join
from convsel.plan.plan import VIEW_ALIGNMENT, Argument, Buffer, Plan, Role, View
from convsel.plan.sizes import round_up
from convsel.plan.steps import Array, Operands, Product, TraceStep
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import MethodName
from convsel.problem.problem import ConvProblem
from convsel.problem.stand_ins import Phases

_FEWEST_TAPS = 20
"""With fewer taps in a phase, a direct method is about as fast, so FFT is not considered."""
_WIDEST_VECTOR = 16
_PATH = "lowering/phases.cl"


@dataclass(frozen=True)
class Polyphase(WrapperVariant):
    """Each class of phases is gathered and given to `inner`, and a last launch adds them up."""

    lanes: int

    features = EVERY_FEATURE

    @property
    def name(self) -> str:
        """The variant's name, such as fft_32x48_tall_cpu_by_phases."""
        return f"{self.inner.name}_by_phases"

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the weights' layout, from each class's packing and the periods."""
        inner = [self.inner.packing(each.problem, facts) for each in phase_classes(p, self.lanes)]
        periods = "x".join(str(phases_of(axis)[0].period) for axis in p.axes)
        return f"{'_'.join(dict.fromkeys(inner))}_by_phases_{periods}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the work of all classes, and of the launches that gather and add them."""
        inner = [each.problem for each in phase_classes(p, self.lanes)]
        held, units = self._buffer_bytes(inner), facts.compute_units
        demands = [
            self.inner.demand(each, facts, self._inner_budget(budget, inner)) for each in inner
        ]
        gathered = sum(each.tensor_bytes["src"] for each in inner) / p.real_bytes / units
        outputs = math.prod(p.dst_shape) / units
        src_step, dst_step = (p.in_channels, p.out_channels) if p.channels_last else (1, 1)
        name = f"phases_{self.kind}"
        work: Costs = sum((each.costs for each in demands), ())
        work += costs.kernel_work(
            name,
            gathered=gathered,
            spread=gathered * (p.stride_w * src_step not in (1, 2, 4)),
            added=outputs * len(inner),
            scattered=outputs * (dst_step > 1),
        )
        packed = sum(
            _aligned(each.tensor_bytes["weights"]) + _aligned(demand.packed_bytes)
            for each, demand in zip(inner, demands, strict=True)
        )
        return Demand(
            work + costs.memory_traffic(f"fft_{self.kind}", p, facts),
            packed,
            held + sum(demand.workspace_bytes for demand in demands),
            sum(demand.launches + 1 for demand in demands) + 1,
            any(demand.squeezed for demand in demands) or held > budget // 2,
        )

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The largest bound on loop iterations of any class."""
        inner = [each.problem for each in phase_classes(p, self.lanes)]
        return max(
            self.inner.loop_rounds(q, facts, self._inner_budget(budget, inner)) for q in inner
        )

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan each class in turn. The packed buffer holds its weights, then their packing."""
        classes, packed = phase_classes(p, self.lanes), self.demand(p, facts, budget).packed_bytes
        inner = [each.problem for each in classes]
        common = tensor_buffers(p, packed)
        whole = {buffer.name: View(buffer.name) for buffer in common}
        common.append(Buffer("phases", max(q.tensor_bytes["src"] for q in inner), Role.SCRATCH))
        parts, sums, offset = [], {}, 0
        for number, each in enumerate(classes):
            name, sizes = f"sums_{number}", each.problem.tensor_bytes
            common.append(Buffer(name, sizes["dst"], Role.SCRATCH))
            sums[name], weights = View(name), View("packed", offset)
            plan = self.inner.plan(each.problem, facts, self._inner_budget(budget, inner))
            offset += _aligned(sizes["weights"])
            links = {"src": View("phases"), "dst": View(name), "weights": weights}
            parts += [
                Part(
                    f"gather_{number}",
                    self._gather(p, facts, each),
                    whole | {"packed": weights, "phases": View("phases")},
                ),
                Part(str(number), plan, links | {"packed": View("packed", offset)}),
            ]
            offset += _aligned(plan.buffer("packed").size)
        parts.append(Part("add", self._add(p, facts, inner), whole | sums))
        return join(parts, common)

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the intermediate result of the class that the launch belongs to."""
        if not step.launch.part.isdigit():
            return None
        p, operands = step.operands.problem, step.operands
        phase_class = phase_classes(p, self.lanes)[int(step.launch.part)]
        sizes = [axis.padded for axis in p.axes]
        sizes[-1] += p.stride_w * self.lanes  # rows are gathered in whole vectors
        *places, n = np.indices([*sizes, p.batch], sparse=True)
        images = operands.padded(n, *[np.zeros(1, int), *places][-3:])
        rank, kernel = len(places), [axis.kernel for axis in p.axes]
        images = np.moveaxis(phase_class.gathered_image(p, images), range(rank), range(-rank, 0))
        filters = phase_class.gathered_filters(
            operands.filters.reshape(p.out_channels, *kernel, -1)
        )
        gathered = Operands(phase_class.problem, images, np.moveaxis(filters, -1, 1))
        found = self.inner.product(replace(step, operands=gathered))
        return found and replace(found, name=f"{found.name}_{step.launch.part}")

    def _buffer_bytes(self, inner: list[ConvProblem]) -> int:
        """The bytes of one class's input, and of every class's sums."""
        return max(q.tensor_bytes["src"] for q in inner) + len(inner) * inner[0].tensor_bytes["dst"]

    def _inner_budget(self, budget: int, inner: list[ConvProblem]) -> int:
        """The workspace for one class. The classes share scratch, but may need different sizes."""
        return max(budget - self._buffer_bytes(inner), 0) // len(inner)

    def _defines(self) -> dict[str, int | str]:
        return {"CPU": int(self.kind == "cpu"), "VEC": self.lanes}

    def _gather(self, p: ConvProblem, facts: DeviceFacts, phase_class: PhaseClass) -> Plan:
        q, defines = phase_class.problem, self._defines()
        for letter, phases in zip(
            "DHW", (Phases(0, 1, 1, 1), *phase_class.phases)[-3:], strict=True
        ):
            names = (f"{name}_{letter}" for name in ("FIRST", "PHASES", "TAPS", "PERIOD"))
            defines |= zip(names, phases, strict=True)
        planner = Planner(p, facts, q.tensor_bytes["weights"])
        program = planner.program(_PATH, defines)
        planner.prepare.append(
            planner.launch_per_item(program, "gather_weights", math.prod(q.weights_shape))
        )
        items = math.prod(q.src_shape[:-1] if self.kind == "cpu" else q.src_shape)
        phases_buffer = planner.scratch("phases", q.tensor_bytes["src"])
        sizes = {"planes": q.depth or 1, "height": q.height, "width": q.width}
        launch = planner.launch_spread(
            program, "gather_input", items, phases=phases_buffer, **sizes
        )
        planner.run.append(launch)
        return planner.plan()

    def _add(self, p: ConvProblem, facts: DeviceFacts, inner: list[ConvProblem]) -> Plan:
        planner, size = Planner(p, facts), inner[0].tensor_bytes["dst"]
        sums: dict[str, Argument] = {
            f"sums_{n}": planner.scratch(f"sums_{n}", size * (n < len(inner))) for n in range(8)
        }
        program = planner.program(_PATH, self._defines() | {"CLASSES": len(inner)})
        items = math.prod(inner[0].dst_shape[:-1] if self.kind == "cpu" else p.dst_shape)
        planner.run.append(planner.launch_spread(program, "add_classes", items, **sums))
        return planner.plan()


@dataclass(frozen=True)
class NumpyPolyphase(NumpyVariant):
    """The polyphase decomposition in NumPy."""

    inner: NumpyVariant

    @property
    def method(self) -> MethodName:
        """The inner variant's method."""
        return self.inner.method

    @property
    def name(self) -> str:
        """The variant's name, such as fft_numpy_by_phases."""
        return f"{self.inner.name}_by_phases"

    def sums(self, p: ConvProblem, image: Array, filters: Array) -> Array:
        """Add up the results of all classes."""
        parts = [
            self.inner.sums(
                phase_class.problem,
                phase_class.gathered_image(p, image),
                phase_class.gathered_filters(filters),
            )
            for phase_class in phase_classes(p, 1)
        ]
        return np.asarray(np.sum(parts, axis=0))


def _aligned(size: int) -> int:
    return round_up(size, VIEW_ALIGNMENT)


def _rejection(p: ConvProblem) -> str | None:
    if p.data_type.is_quantized and fft.METHOD.rejection:
        return fft.METHOD.rejection(p)
    if (taps := math.prod(phases_of(axis)[0].taps for axis in p.axes)) < _FEWEST_TAPS:
        return f"it takes a stride by phases from {_FEWEST_TAPS} taps each, and these have {taps}"
    try:
        phase_classes(p, _WIDEST_VECTOR)
    except ValueError:
        return "the phases of the stride would be past the limits on a tensor's size"
    return None


def _lowered(p: ConvProblem, facts: DeviceFacts, inner: Variants | None) -> Iterator[Variant]:
    """Wrap the variants of the largest class. A plane that holds its kernel holds them all."""
    lanes = facts.vector_width if facts.kind == "cpu" else 1
    for variant in inner(phase_classes(p, lanes)[0].problem, facts) if inner else ():
        yield (
            NumpyPolyphase(variant)
            if isinstance(variant, NumpyVariant)
            else Polyphase(variant, lanes)
        )


def _variants(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    yield from _lowered(p, facts, fft.METHOD.variants)
    yield from subsampled_variants(p, facts)


def _unlisted(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    return _lowered(p, facts, fft.METHOD.unlisted)


POLYPHASE_FFT = Method(fft.METHOD.name, _variants, _rejection, _unlisted)
