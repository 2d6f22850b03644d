"""Compiling a task on the engine, and running it on tensors."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from convsel import engine
from convsel.errors import ArgumentError
from convsel.frontends.torch.errors import TorchArgumentError
from convsel.frontends.torch.running.fallback import run_on_pytorch
from convsel.frontends.torch.running.frozen_weights import packed_weights
from convsel.frontends.torch.running.launch import launch
from convsel.frontends.torch.running.task import Task
from convsel.frontends.torch.running.tensors import allocator_for, dense, strides_of
from convsel.plan.plan import Plan
from convsel.problem.enums import Gradient
from convsel.selection.constraints import Constraints


class CompiledTask(NamedTuple):
    """What the engine's cache holds for a task."""

    executable: engine.ProblemExecutable | None
    refusal: str
    """Why there is no executable, if there is none."""
    output_shape: tuple[int, ...]
    """That of the forward convolution."""
    allocate_result: Callable[[], Any]


def run_task(
    task: Task, first: Any, second: Any, bias: Any = None, for_norm: Sequence[Any] = ()
) -> Any:
    """Return the result of an operator, given its two tensors in the order of its schema.

    A task with `norm_sums` has more tensors `for_norm`: any inputs, then the partial results.
    """
    executable, _, output_shape, allocate_result = compile_task(task)
    if task.gradient:
        _check_gradient(first if task.gradient is Gradient.INPUT else second, output_shape)
    result, last = allocate_result(), task.settings.channels_last
    if executable is None:
        return run_on_pytorch(task, first, second, bias, result)
    inputs, weights = [dense(first, last)], None
    if task.frozen:
        weights = packed_weights(executable, second, last)
    else:
        inputs.append(dense(second, last))
    if task.has_bias:
        inputs.append(dense(bias, False))
    inputs += for_norm[:-1]
    launch(executable, inputs, [*for_norm[-1:], result], executable.seconds, weights=weights)
    return result


def compile_task(task: Task) -> CompiledTask:
    """Choose and build, once. A convolution beyond convsel is left to PyTorch, with a warning."""
    return engine.cached(task, lambda: _compile(task))


def build_together(tasks: Sequence[Task], plans: Sequence[Plan] = ()) -> None:
    """Build one device's tasks and other plans on all cores. `compile_task` names any refusal."""
    device, choices, plans = tasks[0].device(), [], list(plans)
    for task in dict.fromkeys(tasks):
        with suppress(ArgumentError):
            constraints = Constraints(variant=task.variant)
            choice = engine.choose(task.problem(), device, constraints, sizes_vary=True)
            if task.norm_sums:
                plans.append(engine.plan_with_norm_sums(choice.jobs[0], task.norm_sums))
            else:
                choices.append(choice)
    engine.build_together(device, choices, plans)


def _compile(task: Task) -> CompiledTask:
    output = task.output_shape()
    shapes = {None: output, Gradient.INPUT: task.input_shape, Gradient.WEIGHT: task.weight_shape}
    shape = shapes[task.gradient]
    strides = strides_of(shape, task.settings.channels_last)
    allocate = allocator_for(shape, strides, task.dtype, task.place)
    if not task.input_shape[0]:
        return CompiledTask(None, "the batch is empty", output, allocate)
    device = task.device()
    try:
        executable = engine.compile_problem(
            task.problem(),
            device,
            Constraints(variant=task.variant),
            bias_input=task.has_bias,
            sizes_vary=True,
            norm_sums=task.norm_sums,
        )
    except ArgumentError as error:
        if task.norm_sums:  # PyTorch would leave no sums
            raise
        message = f"convsel leaves a convolution of {tuple(task.input_shape)} to PyTorch: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return CompiledTask(None, str(error), output, allocate)
    return CompiledTask(executable, "", output, allocate)


def _check_gradient(grad_output: Any, output_shape: tuple[int, ...]) -> None:
    if grad_output.shape != output_shape:
        raise TorchArgumentError(
            f"grad_output has shape {tuple(grad_output.shape)}, but the output has {output_shape}"
        )
