"""Split-K for a weight gradient's long sums; see cl_kernels/gradient/parts.h."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from convsel.methods.common import costs
from convsel.methods.common.planner import Planner
from convsel.methods.gradient.in_numpy import NumpyGemmGradient
from convsel.plan.plan import Argument, Defines, Launch, Plan, Program
from convsel.plan.sizes import ceil_div, round_up
from convsel.plan.steps import Product, TraceStep, departure
from convsel.plan.variant import EVERY_FEATURE, Costs, Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem

GPU_LANES = 4
_ADDERS = 256
"""The work-items in a work-group of a GPU's `add_parts`, if it allows so many."""
_WAVES = (1, 2, 3, 4, 6, 8)
_MOST_PARTS = 4096


class SplitK(NamedTuple):
    """For each of `blocks` blocks of the weights, sums of `terms` terms in parts of `span`."""

    blocks: int
    terms: int
    span: int

    @property
    def parts(self) -> int:
        """The number of parts that each sum is split into."""
        return ceil_div(self.terms, self.span)

    @property
    def tasks(self) -> int:
        """The number of tasks: one for each part of each block."""
        return self.blocks * self.parts


class Reduction(NamedTuple):
    """The sums that a kernel has to compute, and what limits how they are split."""

    blocks: int
    terms: int
    """The terms in one sum: pixels, or rows or tiles of pixels."""
    slots: int
    """The tasks that the device runs at once."""
    overhead: float
    """The fixed cost of a task, as a number of terms: starting, storing and adding its sums."""
    longest: float
    """The most terms that a task should have."""
    multiple: int = 1
    strict: bool = False
    """Whether accuracy depends on `longest`, which then overrides the limit on parts."""

    def split(self, most_parts: int) -> SplitK:
        """The split into at most `most_parts` parts whose last task ends soonest."""
        least = math.ceil(self.terms / max(self.longest, 1))
        most_parts = max(most_parts, least) if self.strict else most_parts
        before = (least * self.blocks - 1) // self.slots
        part_counts = {
            least,
            *(max((before + n) * self.slots // self.blocks, least) for n in _WAVES),
        }
        spans = (ceil_div(self.terms, min(parts, most_parts)) for parts in sorted(part_counts))
        splits = (SplitK(self.blocks, self.terms, round_up(span, self.multiple)) for span in spans)
        return min(splits, key=self._duration)

    def _duration(self, split: SplitK) -> float:
        overhead = self.overhead * (1 if split.parts > 1 else 0.5)
        return ceil_div(split.tasks, self.slots) * (split.span + overhead)


class GradientVariant(Variant):
    """A launch of `sum_products`, followed by one of `add_parts` if there are several parts."""

    features = EVERY_FEATURE

    @abstractmethod
    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """The sums to compute."""

    @abstractmethod
    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """Count the work of the first launch."""

    @abstractmethod
    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The source file of the kernels, and the defines that it needs beside the problem's."""

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The number of work-items that run one task."""
        return 1

    def lanes(self, facts: DeviceFacts) -> int:
        """The number of lanes in the kernels' vectors."""
        return facts.vector_width if self.kind == "cpu" else GPU_LANES

    def extra_workspace(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The bytes of workspace that it needs beside the partial sums."""
        return 0

    def launch(
        self, planner: Planner, program: Program, split: SplitK, arguments: dict[str, Argument]
    ) -> Launch:
        """The first launch, with a work-group for each task."""
        threads = self.threads(planner.problem, planner.facts)
        return planner.launch_groups(program, "sum_products", split.tasks, threads, **arguments)

    def split(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> SplitK:
        """The best split whose partial sums fit the budget. A single part needs no workspace."""
        room = (budget - self.extra_workspace(p, facts)) // _part_bytes(p)
        return self.reduction(p, facts).split(min(max(room, 1), _MOST_PARTS))

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """Count the first launch, and the writing and reading of the partial sums."""
        split = self.split(p, facts, budget)
        work, workspace = self.work(p, facts, split), self.extra_workspace(p, facts)
        if split.parts == 1:
            return Demand(work, 0, workspace)
        size = split.parts * _part_bytes(p)
        work += costs.kernel_work(
            f"gradient_parts_{self.kind}", byte=size / facts.compute_units, launch=1
        )
        return Demand(work, 0, workspace + size, 2)

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """Plan both launches, which share one program."""
        planner, split, cpu = Planner(p, facts), self.split(p, facts, budget), self.kind == "cpu"
        adders = 1 << min(_ADDERS, facts.max_group_size).bit_length() - 1
        path, defines = self.source(p, facts)
        shape = {"CPU": int(cpu), "VEC": self.lanes(facts), "ADDERS": adders}
        program = planner.program(path, {**shape, **defines})
        partials = planner.scratch("partials", (split.parts > 1) * split.parts * _part_bytes(p))
        arguments: dict[str, Argument] = {
            "partials": partials,
            "parts": split.parts,
            "span": split.span,
        }
        planner.run.append(self.launch(planner, program, split, arguments))
        if split.parts > 1:
            vectors = ceil_div(p.out_channels * p.filter_size, shape["VEC"])
            if cpu:
                planner.run.append(
                    planner.launch_spread(program, "add_parts", vectors, **arguments)
                )
            else:
                ways = _adders_per_vector(vectors, split.parts, adders, facts)
                count = ceil_div(vectors * ways, adders)
                planner.run.append(
                    planner.launch_groups(
                        program, "add_parts", count, adders, **arguments, ways=ways
                    )
                )
        return planner.plan()

    def add_parts_rounds(self, split: SplitK) -> int:
        """A bound on the loop iterations of a work-item of `add_parts`."""
        return split.parts // 4 + _ADDERS

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the partial sums. Only their total is compared with NumPy's."""
        (parts,), p = step.launch.integers("parts"), step.operands.problem
        if step.launch.kernel != "sum_products" or parts == 1:
            return None
        values = step.read("partials").view(p.data_type.real.dtype)
        values = values[: parts * p.out_channels * p.filter_size].reshape(parts, p.out_channels, -1)
        expected = NumpyGemmGradient().all_sums(step.operands)
        expected = expected if p.channels_last else np.moveaxis(expected, -1, 1)
        wrong = departure(values.sum(axis=0), expected.reshape(values.shape[1:]))
        return Product("partials", "part, filter, depth", values, wrong)


def operand_bytes(p: ConvProblem) -> int:
    """The bytes of the input that windows touch, plus those of the output's gradient."""
    rows = min(p.height, p.out_height * p.kernel_h)
    return p.tensor_bytes["src"] // p.height * rows + p.tensor_bytes["weights"]


def _part_bytes(p: ConvProblem) -> int:
    return p.out_channels * p.filter_size * p.real_bytes


def _adders_per_vector(vectors: int, parts: int, adders: int, facts: DeviceFacts) -> int:
    """How many work-items share the parts of one vector: enough to fill the device."""
    ways = 1
    while 4 * ways < parts and 4 * ways < adders and vectors * ways < 1024 * facts.compute_units:
        ways *= 2
    return ways
