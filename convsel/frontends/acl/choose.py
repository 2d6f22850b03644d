"""From a request to a choice on a real device, and to the executor of that choice."""

from dataclasses import replace

from convsel.errors import GroupTooLarge, KernelFault, UnsupportedError
from convsel.frontends.acl.request import Request
from convsel.runtime.device import Device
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
    facts = device.facts_for(problem.data_type)
    return select(problem, facts, constraints, recall(problem, facts))


def build(request: Request, device: Device) -> tuple[Selection, Job, Executor]:
    """Choose and build. What the driver then refuses is chosen again, and the reason says so."""
    choice, constraints = choose(request, device), request.constraints
    facts, notes = device.facts, []
    while True:
        job = choice.jobs[0]
        try:
            executor = make_executor(device, job, checked=is_set("CONVSEL_CHECK"))
        except GroupTooLarge as refusal:
            if refusal.largest >= facts.max_group_size:  # a method that does not heed the facts
                raise
            facts = replace(facts, max_group_size=refusal.largest)
            notes.append(f"larger work-groups were left out, as in {job.name} {refusal}")
        except KernelFault:
            if constraints.variant or job.variant.is_portable:
                raise
            constraints = replace(constraints, portable=True)
            whose = "NVIDIA's" if facts.tensor_cores else "the dot-product"
            notes.append(
                f"{whose} variants were left out, as {job.name} did not build on this driver"
            )
        else:
            reason = "; ".join([choice.selection.reason, *notes])
            return replace(choice.selection, reason=reason), job, executor
        try:
            choice = select(request.problem, facts, constraints, recall(request.problem, facts))
        except UnsupportedError as error:
            raise UnsupportedError("; ".join([str(error), *notes])) from None
