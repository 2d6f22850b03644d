"""Running a normalization, or its gradients, on channels-last tensors."""

import json
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from convsel import engine
from convsel.frontends.torch.running.devices import device_of
from convsel.frontends.torch.running.launch import launch
from convsel.frontends.torch.running.settings import TYPES
from convsel.frontends.torch.running.tensors import allocator_for, dense, strides_of
from convsel.graph.operators.norm_plans import Norm, backward_plan, forward_plan
from convsel.graph.operators.sweep import Sweep, vector_of
from convsel.plan.plan import Plan

_Layout = tuple[tuple[int, ...], tuple[int, ...], Any]
"""The shape, the strides and the type of a tensor."""

_RUNNING = {"old_mean": "new_mean", "old_variance": "new_variance"}


class NormSettings(NamedTuple):
    """What the operators are told beside their tensors. Their schemas carry it as JSON."""

    norm: Norm
    across_batch: bool
    slab_pixels: int = 0
    """The pixels of each of the partial results, if those are given."""

    def is_masked(self, has_residual: bool) -> bool:
        """Return whether the gradients need a record of the activation's slopes."""
        return has_residual and self.norm.activation != "IDENTITY"


@cache
def norm_settings(text: str) -> NormSettings:
    """Return the settings that `json.dumps` has made a text of."""
    norm, *others = json.loads(text)
    return NormSettings(Norm(*norm), *others)


class NormTask(NamedTuple):
    """The key under which one call is compiled and cached. Its sizes may be symbols."""

    inputs: tuple[str, ...]
    """The names of the tensors that are given, as the plans know them."""
    shape: tuple[int, ...]
    dtype: Any
    place: Any
    settings: NormSettings

    @classmethod
    def of(cls, tensors: dict[str, Any], text: str) -> "NormTask":
        """Return the task for some named tensors, of which any but `src` may be None."""
        x, given = tensors["src"], (name for name, each in tensors.items() if each is not None)
        return cls(tuple(given), x.shape, x.dtype, x.device, norm_settings(text))

    def results(self) -> dict[str, _Layout]:
        """Return the layouts of the operator's results, in order. An unused result is empty."""
        (images, pixels), channels = self.extent(), self.shape[1]
        image = tuple(self.shape), strides_of(self.shape, True), self.dtype
        if "dy" in self.inputs:
            by_image = (channels,) if self.settings.across_batch else (images, channels)
            sums = _contiguous(by_image, torch.float32)
            residual = image if "mask" in self.inputs else _contiguous((0,), self.dtype)
            return {"dx": image, "d_residual": residual, "d_weight": sums, "d_bias": sums}
        vectors = images * pixels * (channels // vector_of(int(channels), self.dtype.itemsize))
        is_masked = self.settings.is_masked("residual" in self.inputs)
        return {
            "dst": image,
            "statistics": _contiguous((images, engine.STATISTICS, channels), torch.float32),
            "mask": _contiguous((vectors if is_masked else 0,), torch.uint8),
        }

    def plan(self) -> Plan:
        """Return its plan."""
        facts = device_of(self.place, "").facts
        sweep = Sweep(*self.extent(), self.shape[1], TYPES[self.dtype].dtype, facts)
        results = (name for name, (shape, *_) in self.results().items() if all(shape))
        updated = (_RUNNING[name] for name in self.inputs if name in _RUNNING)
        make = backward_plan if "dy" in self.inputs else forward_plan
        norm, _, slab_pixels = self.settings
        return make(sweep, norm, self.inputs, [*results, *updated], slab_pixels)

    def extent(self) -> tuple[int, int]:
        """Return the number of images that have statistics of their own, and the pixels of one."""
        batch, pixels = self.shape[0], math.prod(self.shape[2:])
        return (1, batch * pixels) if self.settings.across_batch else (batch, pixels)


def run_norm(tensors: dict[str, Any], text: str) -> tuple[Any, ...]:
    """Return the results for some named tensors. Any running statistics are updated in place."""
    task = NormTask.of(tensors, text)
    executable, allocators = engine.cached(task, lambda: _compile(task))
    inputs = [dense(each, each.dim() > 3) for each in tensors.values() if each is not None]
    results = [allocate() for allocate in allocators]
    updated = [tensors[name] for name in task.inputs if name in _RUNNING]
    launch(executable, inputs, [each for each in results if each.numel()] + updated, 0)
    return tuple(results)


def _compile(task: NormTask) -> tuple[engine.BoundExecutable, list[Callable[[], Any]]]:
    executable = engine.compile_plan(task.plan(), device_of(task.place, ""))
    return executable, [allocator_for(*each, task.place) for each in task.results().values()]


def _contiguous(shape: tuple[int, ...], dtype: Any) -> _Layout:
    return shape, strides_of(shape, False), dtype
