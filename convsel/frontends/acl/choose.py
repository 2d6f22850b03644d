"""The engine's choice for a request, as the PyTorch operators take it."""

from convsel.engine import Device, ProblemExecutable, compile_problem
from convsel.frontends.acl.request import Request
from convsel.selection.job import Job
from convsel.selection.result import Selection

choose = Request.choose


def build(request: Request, device: Device) -> tuple[Selection, Job, ProblemExecutable]:
    """Choose and build."""
    executable = compile_problem(request.problem, device, request.constraints)
    return executable.selection, executable.job, executable
