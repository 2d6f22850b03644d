"""From a request to a choice on a real device, and to the executor of that choice."""

from dataclasses import replace

from convsel.errors import KernelFault
from convsel.layer.request import Request
from convsel.runtime.devices.device import Device
from convsel.runtime.executors.executor import Executor
from convsel.runtime.jobs import make_executor
from convsel.runtime.reports import is_set
from convsel.selection.job import Job
from convsel.selection.result import Selection
from convsel.selection.selector import Choice, select
from convsel.tuning.recall import recall
from convsel.tuning.search import search


def choose(request: Request, device: Device) -> Choice:
    """The selector's choice, with what the store knows once any tuning is done."""
    problem, constraints = request.problem, request.constraints
    if request.tune:
        search(device, problem, constraints, request.tune)
    return select(problem, device.facts, constraints, recall(problem, device.facts))


def build(request: Request, device: Device) -> tuple[Selection, Job, Executor]:
    """Choose and build. If a vendor variant fails to, a portable one runs and says why."""
    choice, constraints = choose(request, device), request.constraints
    job = choice.jobs[0]
    try:
        executor = make_executor(device, job, checked=is_set("CONVSEL_CHECK"))
    except KernelFault:
        if constraints.variant or job.variant.is_portable:
            raise
        note = f"; NVIDIA's variants were left out, as {job.name} did not build on this driver"
    else:
        return choice.selection, job, executor
    portable = replace(request, constraints=replace(constraints, portable=True))
    selection, job, executor = build(portable, device)
    return replace(selection, reason=selection.reason + note), job, executor
