"""Compiling a graph for a device."""

import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from convsel.engine.building import build, build_or_choose_again
from convsel.engine.checking import FusedCheck, check_type, is_checking
from convsel.engine.plans import BoundExecutable
from convsel.engine.problems import packing_of
from convsel.graph.assemble import STAGING, Network, assemble
from convsel.graph.blocks.sequences import join_sequences
from convsel.graph.graph import Graph
from convsel.graph.operators.base import Operator
from convsel.graph.target import Target
from convsel.graph.values import Value
from convsel.plan.plan import WEIGHTS, Launch, Role, buffers_given
from convsel.plan.symbolic import example_values, value_in
from convsel.plan.template import PlanTemplate
from convsel.runtime.device import Device
from convsel.runtime.dispatch import build_plan
from convsel.runtime.executable import Array, Executable, PackedWeights
from convsel.runtime.guarded import POISONS, GuardedPlan, self_contained
from convsel.runtime.host import raw_bytes


@dataclass(frozen=True)
class _SharedWeights:
    """The memory of one convolution's weights, by the names of its own plan's buffers."""

    memory: dict[str, Any]


_in_use: WeakValueDictionary[Hashable, _SharedWeights] = WeakValueDictionary()
"""Packed weights by their contents, so that all the input sizes of a model share one copy."""


class GraphExecutable(BoundExecutable):
    """A graph's kernels and packed weights. It holds nothing of the graph itself.

    `inputs` and `outputs` are the graph's, in the order that a run takes them. `sections` says what
    each part of the plan does, and `notes` says what the driver refused.
    """

    def __init__(
        self, network: Network, template: PlanTemplate, executable: Executable, notes: list[str]
    ) -> None:
        super().__init__(executable, executable.new_weights())
        self.sections, self._template, self._seconds = network.sections, template, network.seconds
        self._by_sections = PlanTemplate(network.plan)
        self._operands = [
            {name: (value.shape, value.dtype) for name, value in named.items()}
            for named in (network.inputs, network.outputs)
        ]
        self._take_sizes(example_values())
        self.notes = [f"{note[0].upper()}{note[1:]}." for note in notes]
        self._timing_lock = threading.Lock()
        for name, values in network.constants.items():
            self._weights.load(name, values())
        preparing, read = _by_section(self.plan.prepare), buffers_given(self.plan.run)
        self._shared = [
            self._load_section(network, number, preparing[str(number)], read)
            for number in range(len(self.sections))
        ]
        self._weights.release(STAGING)
        executable.launch((), self._weights)  # on CUDA this waits for the loads

    def bind(self, values: list[Any]) -> "GraphExecutable":
        """Return the executable for other sizes of a graph that was compiled in a `SizeTrace`.

        `values` are from that trace's `replay`. This builds no program and packs no weight.
        """
        other = copy(self)
        vars(other).pop("_section_by_section", None)
        other.plan = self._template.at(values)
        other._executable = self._executable.resized(other.plan)
        other._take_sizes(values)
        return other

    def _take_sizes(self, values: list[Any]) -> None:
        self.inputs, self.outputs = (
            {name: Value(value_in(values, shape), dtype) for name, (shape, dtype) in named.items()}
            for named in self._operands
        )
        self.seconds: float = value_in(values, self._seconds)
        self._values = values

    def time_sections(self, inputs: Sequence[Array]) -> list[float]:
        """Run once with a wait after each section, and return each one's seconds."""
        seconds = [0.0] * len(self.sections)
        with self._timing_lock:
            if isinstance(self._weights, GuardedPlan):
                for launch, elapsed in self._weights.steps(inputs, POISONS[0], prepare=False):
                    seconds[int(launch.section)] += elapsed
                return seconds
            executable, memory = self._section_by_section
            for buffer, values in zip(self._executable.inputs, inputs, strict=True):
                memory.load(buffer.name, values)
            self.device.sync()
            plan = executable.plan
            for section, numbers in _by_section(plan.run, len(plan.prepare)).items():
                start = time.perf_counter()
                executable.launch(numbers, memory)
                self.device.sync()
                seconds[int(section)] = time.perf_counter() - start
        return seconds

    @cached_property
    def _section_by_section(self) -> tuple[Executable, PackedWeights]:
        executable = build_plan(self.device, self_contained(self._by_sections.at(self._values)))
        memory, read = executable.new_weights(), buffers_given(self.plan.run)
        for name in read & {each.name for each in self.plan.having(*WEIGHTS)}:
            memory.share(name, self._weights.memory(name))
        return executable, memory

    def _load_section(
        self, network: Network, number: int, preparing: list[int], read: set[str]
    ) -> _SharedWeights | None:
        """Load and pack one section's parameters, unless another executable has the same."""
        job, names, weights = self.sections[number].job, network.buffers[number], self._weights
        values = {name: make() for name, make in network.parameters[number].items()}
        key, kept = None, list[str]()
        if "weights" in values and not isinstance(weights, GuardedPlan):
            prepared = [each.name for each in job.plan.having(Role.PREPARED)] if job else []
            kept = [name for name in ("weights", *prepared) if names[name] in read]
            digest = hashlib.sha256(raw_bytes(values["weights"]).data).digest()
            packing = job and (
                packing_of(job) if prepared == ["packed"] else (job.problem, job.name)
            )
            key = self.device, packing, digest, *kept
        if shared := _in_use.get(key):
            del values["weights"]
            for name, memory in shared.memory.items():
                weights.share(names[name], memory)
        for name, each in values.items():
            weights.load(names[name], each)
        if preparing and not shared:
            self._executable.launch(preparing, weights)
        if key and not shared:
            memory = {name: weights.memory(names[name]) for name in kept}
            shared = _in_use[key] = _SharedWeights(memory)
        return shared


def compile_graph(
    graph: Graph,
    device: Device,
    enable_fast_math: bool = False,
    name: Callable[[Operator], str] = lambda operator: type(operator).__name__,
    threads: int | None = None,
) -> GraphExecutable:
    """Choose a fused graph's layouts and variants, build them, and pack its weights.

    `name` is what errors call an operator. While a `SizeTrace` is recording, the graph's sizes may
    be symbolic. The result is then for the example's sizes, and can `bind` others. `threads`
    lowers the limit on a CPU's threads.
    """

    def build_network(network: Network) -> tuple[PlanTemplate, Executable]:
        checks = {
            str(number): check_type(job)(
                job,
                network.buffers[number],
                network.parameters[number],
                section.places,
                section.has_planar_src,
            )
            for number, section in enumerate(network.sections)
            if (job := section.job)
        }
        fused = {
            str(n): FusedCheck(verify, network.buffers[n], network.sections[n].places)
            for n, verify in network.verifiers.items()
        }
        # Each section is checked as a launch of its own.
        joins = not is_checking(device)
        template = PlanTemplate(
            join_sequences(network.plan, device.facts) if joins else network.plan
        )
        return template, build(device, template.at(example_values()), checks=checks | fused)

    def vendor_variants(network: Network) -> list[str]:
        return sorted({each.summary for each in network.sections if not each.is_portable})

    target = Target(device.facts.with_thread_limit(threads), enable_fast_math, device)
    network, built, notes = build_or_choose_again(
        target, lambda target: assemble(graph, target, name), build_network, vendor_variants
    )
    return GraphExecutable(network, *built, notes)


def _by_section(launches: Iterable[Launch], first: int = 0) -> dict[str, list[int]]:
    numbers = defaultdict[str, list[int]](list)
    for number, launch in enumerate(launches, first):
        numbers[launch.section].append(number)
    return numbers
