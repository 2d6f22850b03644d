"""From a task to its kernel."""

import warnings
from contextlib import suppress
from functools import lru_cache

from convsel.errors import ArgumentError
from convsel.frontends.acl.choose import build, choose
from convsel.frontends.acl.request import Request
from convsel.frontends.torch.running.kernels import (
    InPlace,
    Kernel,
    OnPyTorch,
    Task,
    ThroughLayer,
)
from convsel.frontends.torch.running.settings import TYPES
from convsel.frontends.torch.running.sites import (
    device_of,
)
from convsel.problem.describe import argument_errors
from convsel.problem.enums import Gradient
from convsel.problem.infos import NO_ACTIVATION
from convsel.problem.problem import ConvProblem
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.executors.addressed import takes_addresses
from convsel.runtime.opencl.builds import build_ahead
from convsel.runtime.reports import is_set
from convsel.selection.result import Selection

_KERNELS_KEPT = 4096


@lru_cache(_KERNELS_KEPT)
def kernel_for(task: Task) -> Kernel:
    """Choose and build. What is a convolution, but not one for convsel, is left with a warning."""
    task.settings.output_shape(task.x, task.w)
    if not task.x[0]:
        return OnPyTorch(task, "the batch is empty")
    device = device_of(task.place, task.settings.device)
    try:
        problem = _problem_of(task)
        selection, job, _ = build(Request.of(problem, None, {}), device)
    except ArgumentError as error:
        message = f"convsel leaves a convolution of {tuple(task.x)} to PyTorch: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return OnPyTorch(task, str(error))
    is_there = isinstance(device, CudaDevice) == (task.place.type == "cuda")
    if is_there and takes_addresses(device, job.plan) and not is_set("CONVSEL_CHECK"):
        return InPlace(task, device, selection, job)
    return ThroughLayer(task, device, selection, problem)


@lru_cache(_KERNELS_KEPT)
def selection_for(task: Task) -> Selection:
    """Return the selector's choice, and build nothing."""
    device = device_of(task.place, task.settings.device)
    return choose(Request.of(_problem_of(task), None, {}), device).selection


def build_together(tasks: list[Task]) -> None:
    """Build the programs of one device's tasks on all cores. `kernel_for` names any refusal."""
    device, plans = device_of(tasks[0].place, tasks[0].settings.device), []
    for task in dict.fromkeys(tasks):
        with suppress(ArgumentError):
            plans.append(choose(Request.of(_problem_of(task), None, {}), device).jobs[0].plan)
    build_ahead(device, plans)


def _problem_of(task: Task) -> ConvProblem:
    if task.dtype not in TYPES:
        raise ArgumentError(f"convsel has no {task.dtype}")
    with argument_errors():
        forward = task.settings.problem(
            task.x,
            task.w,
            task.dtype,
            enable_fast_math=task.fast,
            dynamic_weights=not task.frozen,
            act_info=task.activation or NO_ACTIVATION,
            residual=task.residual,
        )
    if task.gradient is None:
        return forward
    return (
        forward.input_gradient() if task.gradient is Gradient.INPUT else forward.weight_gradient()
    )
