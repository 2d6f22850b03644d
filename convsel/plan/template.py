"""`PlanTemplate`: a plan whose sizes and arguments are symbolic, and the plan for each size."""

from dataclasses import replace
from itertools import count
from operator import getitem
from typing import Any

from convsel.plan.plan import WEIGHTS, Argument, Buffer, Launch, Plan, View
from convsel.plan.symbolic import Traced, derive, example, guarded, is_traced, value_in


class PlanTemplate:
    """It must be made while its trace is recording. All its plans have the same programs."""

    def __init__(self, plan: Plan) -> None:
        launches = tuple(map(_with_fixed_program, plan.run))
        self._plan = replace(plan, prepare=tuple(map(_with_fixed_program, plan.prepare)))
        self._run = [
            (launch, [(n, v) for n, v in launch.arguments.items() if isinstance(v, Traced)])
            for launch in launches
        ]
        self._open_buffers = [
            (number, buffer)
            for number, buffer in enumerate(plan.buffers)
            if is_traced(buffer.size, buffer.data)
        ]

    def at(self, values: list[Any]) -> Plan:
        """Return the plan for the values of a trace."""
        buffers, run = list(self._plan.buffers), []
        for number, buffer in self._open_buffers:
            size, data = value_in(values, buffer.size), value_in(values, buffer.data)
            buffers[number] = Buffer(buffer.name, size, buffer.role, data, buffer.padding)
        for launch, traced in self._run:
            arguments = dict(launch.arguments)
            for name, value in traced:
                arguments[name] = value_in(values, value)
            groups = tuple([value_in(values, each) for each in launch.groups])
            run.append(launch.resized(arguments, groups, value_in(values, launch.items)))
        return self._plan.resized(tuple(buffers), tuple(run), value_in(values, self._plan.paced))


def _with_fixed_program(launch: Launch) -> Launch:
    """A view needs its size only where it has an offset, which is then part of the structure."""

    def fixed(value: Argument) -> Argument:
        if not isinstance(value, View):
            return value
        return View(value.buffer, value.offset, guarded(value.size) if value.offset else None)

    defines = {name: guarded(value) for name, value in launch.program.defines.items()}
    return replace(
        launch,
        program=replace(launch.program, defines=defines),
        arguments={name: fixed(value) for name, value in launch.arguments.items()},
    )


def derive_plan(plan: Any) -> Plan:
    """Turn a traced plan, which is made anew for each size, into a plan with symbolic numbers.

    That is valid wherever the new plan has the same programs, launches and weights.
    """
    if not isinstance(plan, Traced):
        concrete: Plan = plan
        return concrete
    guarded(derive(_structure, plan))
    first, listed = example(plan), derive(_numbers, plan)
    numbers = (derive(getitem, listed, i) for i in count())
    buffers = []
    for buffer in first.buffers:
        if buffer.role not in WEIGHTS:
            size, data = next(numbers), next(numbers)
            buffer = replace(buffer, size=size, data=buffer.data and data)
        buffers.append(buffer)
    run = []
    for launch in first.run:
        arguments = {
            name: View(value.buffer, value.offset, value.size if value.offset else None)
            if isinstance(value, View)
            else value
            if value is None
            else next(numbers)
            for name, value in launch.arguments.items()
        }
        groups = tuple([next(numbers) for _ in launch.groups])
        run.append(launch.resized(arguments, groups, next(numbers)))
    return Plan(
        tuple(buffers), tuple(map(_with_fixed_program, first.prepare)), tuple(run), first.paced
    )


def _structure(plan: Plan) -> object:
    """All of a plan's run that is not among its `_numbers`. Buffers go by their positions."""
    positions = {buffer.name: number for number, buffer in enumerate(plan.buffers)}

    def kind_of(value: Argument) -> object:
        if isinstance(value, View):
            return positions[value.buffer], value.offset, value.offset and value.size
        return value is None

    buffers = [b if b.role in WEIGHTS else (b.role, b.data is None) for b in plan.buffers]
    launches = [
        (each.program, each.kernel, len(each.groups), each.group_size, each.slices, each.paired)
        for each in plan.run
    ]
    arguments = [[*map(kind_of, each.arguments.values())] for each in plan.run]
    return buffers, launches, arguments, plan.paced


def _numbers(plan: Plan) -> list[Any]:
    """The sizes, tables, arguments and grids that another size may change."""
    numbers: list[Any] = []
    for buffer in plan.buffers:
        if buffer.role not in WEIGHTS:
            numbers += int(buffer.size), buffer.data
    for launch in plan.run:
        numbers += [v for v in launch.arguments.values() if not (v is None or isinstance(v, View))]
        numbers += *launch.groups, launch.items
    return numbers
