"""From a request to a choice on a real device, and to the executor of that choice."""

from dataclasses import replace

from convsel.config.errors import BuildError
from convsel.methods.plan import Plan
from convsel.request import Request
from convsel.runtime.device import Device
from convsel.runtime.executor import Executor, make_executor
from convsel.selection.result import Selection
from convsel.selection.selector import Choice, select
from convsel.tuning.measure import time_plans

_TUNED_PER_METHOD = 4


def choose(request: Request, device: Device) -> Choice:
    """The selector's choice, or with `tune=True` the fastest of each method's best variants."""
    choice = select(request.problem, device.facts, request.constraints)
    if not request.tune or not request.problem.batch:
        return choice
    methods = [plan.method for plan in choice.plans]
    leading = [
        plan
        for rank, plan in enumerate(choice.plans)
        if methods[:rank].count(plan.method) < _TUNED_PER_METHOD
    ]
    measured = time_plans(device, request.problem, leading)
    return select(request.problem, device.facts, request.constraints, measured)


def build(request: Request, device: Device) -> tuple[Selection, Plan, Executor]:
    """Choose and build. If a vendor variant fails to, a portable one runs and says why."""
    try:
        choice = choose(request, device)
        return (
            choice.selection,
            choice.plans[0],
            make_executor(device, request.problem, choice.plans[0]),
        )
    except BuildError as error:
        constraints = request.constraints
        if constraints.variant or constraints.portable or not error.path.startswith("nvidia/"):
            raise
        note = f"; NVIDIA's variants were left out, as {error.path} did not build on this driver"
    selection, plan, executor = build(
        replace(request, constraints=replace(constraints, portable=True)), device
    )
    return replace(selection, reason=selection.reason + note), plan, executor
