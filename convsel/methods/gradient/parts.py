"""Cutting a weight gradient's long sums into parts; see cl_kernels/gradient/parts.h."""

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
    """Sums of `terms` in parts of `span`, for each of some `blocks` of the weights."""

    blocks: int

    terms: int

    span: int

    @property
    def parts(self) -> int:
        """How many there are."""

        return ceil_div(self.terms, self.span)

    @property
    def tasks(self) -> int:
        """One for each part of each block."""

        return self.blocks * self.parts


class Reduction(NamedTuple):
    """What a kernel has to add up, and how it likes that to be cut."""

    blocks: int

    terms: int

    """Of one sum: pixels, or rows or tiles of them."""

    slots: int

    """The tasks that the device runs at once."""

    overhead: float

    """The terms that take as long as it does to start a task, store its sums and add them."""

    longest: float

    """The most terms that a task should have."""

    multiple: int = 1

    strict: bool = False

    """Whether accuracy depends on `longest`, which then comes before the limit on parts."""

    def split(self, most_parts: int) -> SplitK:
        """The cut whose last task ends soonest."""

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
    """A launch of `sum_products`, and one of `add_parts` if there are several."""

    features = EVERY_FEATURE

    @abstractmethod
    def reduction(self, p: ConvProblem, facts: DeviceFacts) -> Reduction:
        """What there is to cut."""

    @abstractmethod
    def work(self, p: ConvProblem, facts: DeviceFacts, split: SplitK) -> Costs:
        """That of the first launch."""

    @abstractmethod
    def source(self, p: ConvProblem, facts: DeviceFacts) -> tuple[str, Defines]:
        """The file of the kernels, and their own defines."""

    def threads(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The work-items of a task."""

        return 1

    def lanes(self, facts: DeviceFacts) -> int:
        """Those of the kernels' vectors."""

        return facts.vector_width if self.kind == "cpu" else GPU_LANES

    def extra_workspace(self, p: ConvProblem, facts: DeviceFacts) -> int:
        """The bytes that it needs beside the parts."""

        return 0

    def launch(
        self, planner: Planner, program: Program, split: SplitK, arguments: dict[str, Argument]
    ) -> Launch:
        """A work-group for each task."""

        threads = self.threads(planner.problem, planner.facts)

        return planner.launch_groups(program, "sum_products", split.tasks, threads, **arguments)

    def split(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> SplitK:
        """The best whose parts fit. A single one needs no room."""

        room = (budget - self.extra_workspace(p, facts)) // _part_bytes(p)

        return self.reduction(p, facts).split(min(max(room, 1), _MOST_PARTS))

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The first launch's work, and the parts' way to memory and back."""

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
        """Both launches are of one program."""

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
        """The rounds of loops in a work-item of `add_parts`."""

        return split.parts // 4 + _ADDERS

    def product(self, step: TraceStep) -> Product | None:
        """The parts, which depart from NumPy if their sum does."""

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
    """Those of the input that windows touch, and of the output's gradient."""

    rows = min(p.height, p.out_height * p.kernel_h)

    return p.tensor_bytes["src"] // p.height * rows + p.tensor_bytes["weights"]


def _part_bytes(p: ConvProblem) -> int:

    return p.out_channels * p.filter_size * p.real_bytes


def _adders_per_vector(vectors: int, parts: int, adders: int, facts: DeviceFacts) -> int:
    """The work-items that share one vector's parts: more, until they fill the device."""

    ways = 1

    while 4 * ways < parts and 4 * ways < adders and vectors * ways < 1024 * facts.compute_units:
        ways *= 2

    return ways
