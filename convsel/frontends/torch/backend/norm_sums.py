"""Letting a convolution of a training graph leave the sums of the norm that reads its result.

In the forward graph those are the norm's moments. In the backward graph an input gradient leaves
the sums of the norm's gradients. Either saves the norm's first pass over the tensor.
"""

import json
from functools import cache
from operator import getitem
from typing import Any, NamedTuple

import torch

from convsel import engine
from convsel.errors import ArgumentError, KernelFault
from convsel.frontends.torch.backend.norm_operators import operands_of, set_operands
from convsel.frontends.torch.operators.library import CONVOLUTION, INPUT_GRADIENT, define_operator
from convsel.frontends.torch.running.convolution import build_together, compile_task, run_task
from convsel.frontends.torch.running.normalization import NormTask, norm_settings
from convsel.frontends.torch.running.settings import Settings
from convsel.frontends.torch.running.task import Task, task_of
from convsel.frontends.torch.running.tensors import dense, strides_of
from convsel.plan.sizes import ceil_div
from convsel.problem.enums import Gradient


class _Fusion(NamedTuple):
    """What the operator is told beside its tensors. Its schema carries this as JSON."""

    settings: Any
    norm: str
    variant: str
    shape: list[int]
    """That of the convolution's result."""
    images: int
    slabs: int


@cache
def _parsed(text: str) -> tuple[_Fusion, Settings, engine.NormSums]:
    fusion = _Fusion(*json.loads(text))
    norm = norm_settings(fusion.norm).norm
    sums = engine.NormSums(fusion.images, norm.activation, norm.argument())
    return fusion, Settings.hashable(fusion.settings), sums


def _task_of(first: Any, second: Any, bias: Any, norm_src: Any, _: Any, text: str) -> Task:
    fusion, settings, sums = _parsed(text)
    gradient, third = (None, bias) if norm_src is None else (Gradient.INPUT, fusion.shape)
    task = task_of(gradient, first, second, third, settings)
    return task._replace(norm_sums=sums, variant=fusion.variant)


def _new_partials(like: Any, text: str) -> Any:
    fusion = _parsed(text)[0]
    return like.new_empty((fusion.images, fusion.shape[1], 2 * fusion.slabs), dtype=torch.float32)


def _real(*arguments: Any) -> tuple[Any, Any]:
    first, second, bias, norm_src, statistics, text = arguments
    inputs = () if norm_src is None else (dense(norm_src, True), dense(statistics, False))
    partials = _new_partials(first, text)
    return run_task(_task_of(*arguments), first, second, bias, (*inputs, partials)), partials


def _fake(first: Any, *arguments: Any) -> tuple[Any, Any]:
    shape = _parsed(text := arguments[-1])[0].shape
    return first.new_empty_strided(shape, strides_of(shape, True)), _new_partials(first, text)


_WITH_NORM_SUMS = define_operator(
    "convolution_with_norm_sums(Tensor first, Tensor second, Tensor? bias, Tensor? norm_src,"
    " Tensor? statistics, str settings) -> (Tensor, Tensor)",
    _real,
    _fake,
)


class _Candidate(NamedTuple):
    """A norm's node and that of the convolution before it, with the settings that fuse them."""

    norm: Any
    writer: Any
    settings: str
    slab_pixels: int

    def arguments(self) -> tuple[Any, ...]:
        """The fused operator's. They are looked up anew, as another fusion may replace one."""
        operands, (first, second, bias) = operands_of(self.norm), self.writer.args[:3]
        if "dy" in operands:
            return first, second, None, operands["src"], operands["statistics"], self.settings
        return first, second, bias, None, None, self.settings

    def values(self) -> Any:
        return torch.fx.map_arg(self.arguments(), lambda each: each.meta["val"])


def fuse_norm_sums(graph: Any) -> None:
    """Replace each convolution that can leave a norm's sums, unless the driver refuses that."""
    found = filter(None, map(_candidate_of, filter(operands_of, graph.nodes)))
    candidates = {each.writer: each for each in found}.values()  # one norm for each convolution
    tasks = [_task_of(*each.values()) for each in candidates]
    for place in dict.fromkeys(task.place for task in tasks):
        build_together([task for task in tasks if task.place == place])
    for candidate, task in zip(candidates, tasks, strict=True):
        try:
            compile_task(task)
        except KernelFault:
            continue
        _fuse(candidate)


def _candidate_of(norm: Any) -> _Candidate | None:
    operands = operands_of(norm)
    is_backward = "dy" in operands
    writer = operands["dy" if is_backward else "src"]
    if writer.target is not (INPUT_GRADIENT if is_backward else CONVOLUTION) or writer.args[-1]:
        return None
    is_late = is_backward and any(operands[name] > writer for name in ("src", "statistics"))
    if is_late or operands.get("dy2") or operands.get("mask"):
        return None
    if not (found := _fusion_of(writer, is_backward, operands["settings"])):
        return None
    fusion, pixels = found
    return _Candidate(norm, writer, json.dumps(fusion), pixels)


def _fuse(candidate: _Candidate) -> None:
    (norm, writer, _, pixels), values = candidate, candidate.values()
    with norm.graph.inserting_before(writer), values[0].fake_mode:
        both = norm.graph.call_function(_WITH_NORM_SUMS, candidate.arguments())
        both.meta["val"], results = _fake(*values), []
        if traced := writer.meta.get("eager_input_vals"):  # Inductor keeps to their strides
            both.meta["eager_input_vals"] = (*traced[0][:2], *values[2:]), {}
        for index, value in enumerate(both.meta["val"]):
            results.append(norm.graph.call_function(getitem, (both, index)))
            results[-1].meta["val"] = value
    writer.replace_all_uses_with(results[0])
    norm.graph.erase_node(writer)
    settings = norm_settings(operands_of(norm)["settings"])._replace(slab_pixels=pixels)
    set_operands(norm, partials=results[1], settings=json.dumps(settings))


def _fusion_of(writer: Any, is_backward: bool, norm: str) -> tuple[_Fusion, int] | None:
    """The variant is fixed from here on. That rules out float32, as TF32 may be switched later."""
    result, settings = writer.meta["val"], Settings.hashable(writer.args[3:-1])
    first, second, third = torch.fx.map_arg(writer.args[:3], lambda each: each.meta["val"])
    sizes = (*result.shape, *first.shape, *second.shape)
    if result.dtype.itemsize != 2 or not all(type(size) is int and size for size in sizes):
        return None
    task = task_of(Gradient.INPUT if is_backward else None, first, second, third, settings)
    try:
        choice = engine.choose(task.problem(), task.device(), sizes_vary=True)
    except ArgumentError:
        return None
    images, pixels = NormTask.of({"src": result}, norm).extent()
    if not (found := engine.job_for_norm_sums(choice, images)):
        return None
    job, slab = found
    return _Fusion(settings, norm, job.name, [*result.shape], images, ceil_div(pixels, slab)), slab
