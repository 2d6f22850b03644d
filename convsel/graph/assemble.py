"""Planning each operator of a graph, and joining those plans into one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from operator import gt
from types import MappingProxyType
from typing import NamedTuple

from convsel.errors import UnsupportedError
from convsel.graph.blocks.formation import form_blocks
from convsel.graph.graph import Graph
from convsel.graph.layouts import choose_layouts
from convsel.graph.memory import assign_buffers
from convsel.graph.norm_fusion import fuse_norms
from convsel.graph.operators.base import LayoutChoice, Member, Operator, Reader
from convsel.graph.operators.elementwise import Elementwise
from convsel.graph.operators.views import Alias
from convsel.graph.placing import Step, Tensor, share_memory
from convsel.graph.separable_resizing import separate_output_resizes
from convsel.graph.target import Target
from convsel.graph.upsampling import absorb_upsampling
from convsel.graph.values import Array, Order, Value
from convsel.plan.compose import Part, join
from convsel.plan.places import Place
from convsel.plan.plan import Buffer, Plan, Role, View, buffers_given
from convsel.plan.symbolic import derive, example, largest
from convsel.problem.checks import MAX_ELEMENTS
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.selection.job import Job
from convsel.selection.result import Selection

STAGING = "weights to pack"
LAYOUT_CHANGE = "change of layout"
_PACED_SECONDS = 0.5
"""A run that may take longer waits between its launches, so that it can be interrupted."""


class Section(NamedTuple):
    """What one part of a network's plan does, and for which of the model's nodes."""

    nodes: tuple[int, ...]
    summary: str
    problem: ConvProblem | None = None
    selection: Selection | None = None
    job: Job | None = None
    places: Mapping[str, Place] = MappingProxyType({})
    """Where its own plan's operands are within their buffers, for the example's sizes."""
    members: tuple[Member, ...] = ()
    has_planar_src: bool = False
    is_portable: bool = True
    """Whether its kernels are plain OpenCL C."""

    @property
    def convolutions(self) -> tuple[Member, ...]:
        """Each convolution that it computes."""
        if self.problem and self.selection and self.nodes:
            return (Member(self.nodes[0], self.problem, self.selection),)
        return self.members


@dataclass(frozen=True)
class Network:
    """A plan whose parts are named by their numbers. Its inputs and outputs are C arrays.

    Parts share the buffer of weights that are read only to be packed. So each part is prepared
    when its own `parameters` have been loaded, before those of the next.
    """

    plan: Plan
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    sections: tuple[Section, ...]
    constants: Mapping[str, Callable[[], Array]]
    """The values of the buffers that belong to no one section."""
    parameters: tuple[Mapping[str, Callable[[], Array]], ...]
    """For each section, the values of some of its own plan's buffers."""
    buffers: tuple[Mapping[str, str], ...]
    """For each section, the joined plan's name for each of its buffers other than scratch."""
    seconds: float
    """A rough estimate of a run's time."""
    verifiers: Mapping[int, Callable[[Reader], str | None]] = field(default_factory=dict)
    """Those of the sections that have one, by number."""


@dataclass
class _Assembly:
    """The operators that are planned so far. Each lists its inputs' memory, then its output's."""

    target: Target
    buffers: list[Buffer] = field(default_factory=list)
    stored: dict[Value, dict[Order, Tensor]] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    constants: dict[str, Callable[[], Array]] = field(default_factory=dict)

    def dedicate_buffer(self, tensor: Tensor, role: Role) -> Tensor:
        tensor.buffer = f"{role} {len(self.buffers)}"
        self.buffers.append(Buffer(tensor.buffer, tensor.size, role))
        return tensor

    def add(self, operator: Operator, layout: LayoutChoice) -> None:
        pairs = zip(operator.inputs, layout.inputs, strict=True)
        tensors = [self.tensor(value, order, operator.nodes) for value, order in pairs]
        if planned := operator.plan(layout, self.target):
            for value in operator.side_outputs:
                tensors.append(Tensor(value.nbytes))
                self.stored[value] = {value.planar: tensors[-1]}
            tensors.append(Tensor(operator.output.nbytes))
            self.steps.append(Step(planned, tensors, operator.nodes))
        self.stored[operator.output] = {layout.output: tensors[-1]}

    def tensor(self, value: Value, order: Order, nodes: tuple[int, ...]) -> Tensor:
        """Return the memory that has a value in an order, adding a copy if none has."""
        copies = self.stored.setdefault(value, {})
        if order not in copies and value.data is not None:
            copies[order] = self.dedicate_buffer(Tensor(value.nbytes), Role.PARAMETER)
            self.constants[copies[order].buffer] = partial(value.data_in_order, order)
        elif order not in copies:
            copies[order] = self.copy(value, order, nodes, LAYOUT_CHANGE)
        return copies[order]

    def copy(self, value: Value, order: Order, nodes: tuple[int, ...], summary: str) -> Tensor:
        first, source = next(iter(self.stored[value].items()))
        planned = Elementwise(formula=value, output=value).plan(
            LayoutChoice((first,), order), self.target
        )
        result = Tensor(value.nbytes)
        self.steps.append(Step(replace(planned, summary=summary), [source, result], nodes))
        return result


def assemble(graph: Graph, target: Target, name: Callable[[Operator], str]) -> Network:
    """Choose layouts and variants, and share the memory. `name` is what errors call an operator."""
    for operator in graph.operators:
        if (
            size := largest(*(each.size for each in (*operator.inputs, operator.output)))
        ) > MAX_ELEMENTS:
            raise UnsupportedError(
                f"{name(operator)} has a tensor of {size:,} elements; the limit is {MAX_ELEMENTS:,}"
            )
    for rewrite in (absorb_upsampling, separate_output_resizes, form_blocks, fuse_norms):
        graph = rewrite(graph, target)
    producers = {operator.output: operator.nodes for operator in graph.operators}
    ends = [
        Alias(src=value, output=replace(value), nodes=producers.get(value, ()))
        for value in graph.outputs.values()
    ]
    whole, assembly = replace(graph, operators=[*graph.operators, *ends]), _Assembly(target)
    for value in graph.inputs.values():
        assembly.stored[value] = {
            value.planar: assembly.dedicate_buffer(Tensor(value.nbytes), Role.INPUT)
        }
    for operator, layout in zip(whole.operators, choose_layouts(whole, target, name), strict=True):
        assembly.add(operator, layout)
    for end in ends:
        (tensor,) = assembly.stored[end.output].values()
        if tensor.buffer:
            tensor = assembly.copy(end.output, end.output.planar, end.nodes, "copy")
        assembly.dedicate_buffer(tensor, Role.OUTPUT)
    network = _join_plans(graph, assembly)
    derive(_check_room, target.facts, *(buffer.size for buffer in network.plan.buffers))
    return network


def _join_plans(graph: Graph, assembly: _Assembly) -> Network:
    steps = share_memory(assembly.steps)
    uses = [step.tensors for step in steps]
    slot_of, slots = assign_buffers(
        uses, {t: t.size for copies in uses for t in copies if not t.buffer}
    )
    buffers = assembly.buffers + [Buffer(f"slot {i}", n, Role.SCRATCH) for i, n in enumerate(slots)]
    parts, sections, staged, names = [], [], 0, []
    for number, (planned, tensors, nodes, places) in enumerate(steps):
        operands = [each.name for each in planned.plan.operands]
        links = {
            name: View(tensor.buffer or f"slot {slot_of[tensor]}")
            for name, tensor in zip(operands, tensors, strict=True)
        }
        if "weights" in planned.parameters.keys() - buffers_given(planned.plan.run):
            links["weights"], staged = (
                View(STAGING),
                max(staged, planned.plan.buffer("weights").size),
            )
        kept = (each.name for each in planned.plan.buffers if each.role is not Role.SCRATCH)
        names.append({n: links[n].buffer if n in links else f"{number}.{n}" for n in kept})
        parts.append(Part(str(number), planned.plan, links))
        chosen = planned.problem, planned.selection, planned.job
        at = dict(zip(operands, map(example, places), strict=False))
        traits = planned.members, planned.has_planar_src, planned.is_portable
        sections.append(Section(nodes, planned.summary, *chosen, at, *traits))
    buffers += [Buffer(STAGING, staged, Role.PARAMETER)] * bool(staged)
    plan = join(parts, buffers)
    moved = [
        each.size
        for planned, tensors, *_ in steps
        if planned.plan.run and not planned.seconds
        for each in tensors
    ]
    convolutions = [planned.seconds for planned, *_ in steps]
    seconds = derive(_total_seconds, assembly.target, moved, convolutions)
    return Network(
        replace(plan, paced=plan.paced or derive(gt, seconds, _PACED_SECONDS)),
        graph.inputs,
        graph.outputs,
        tuple(sections),
        assembly.constants,
        tuple(planned.parameters for planned, *_ in steps),
        tuple(names),
        seconds,
        {n: verify for n, step in enumerate(steps) if (verify := step.planned.verify)},
    )


def _total_seconds(target: Target, moved_bytes: list[int], convolutions: list[float]) -> float:
    return target.pass_seconds(sum(moved_bytes)) + sum(convolutions)


def _check_room(facts: DeviceFacts, *sizes: int) -> None:
    if max(sizes, default=0) > facts.max_buffer_bytes:
        raise UnsupportedError(
            f"the model is too large for {facts.name}: a tensor needs {max(sizes):,} bytes, and a"
            f" buffer there holds at most {facts.max_buffer_bytes:,}"
        )
    if sum(sizes) > facts.memory_bytes:
        raise UnsupportedError(
            f"the model is too large for {facts.name}: it needs {sum(sizes):,} bytes, and the"
            f" device has {facts.memory_bytes:,}"
        )
