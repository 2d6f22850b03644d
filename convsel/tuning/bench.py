"""`Bench`: one problem's random tensors on a device, on which its jobs are run and checked."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from convsel.problem.data_types import DataType
from convsel.problem.enums import Feature, Gradient
from convsel.problem.infos import TensorInfo
from convsel.problem.problem import ConvProblem
from convsel.problem.quantization import is_rectified, with_scales
from convsel.reference.accuracy import Contract
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.graphs import Graph
from convsel.runtime.device import Device
from convsel.runtime.jobs import build_job, feed
from convsel.runtime.measuring.measure import PERIOD, random_values, seconds_per_call
from convsel.runtime.tensors import arrays
from convsel.selection.job import Job

Run = Callable[[], None]

_RECTIFIED_MEAN = 24
"""A typical 8-bit value after a ReLU, where calibration has made the largest 255."""
_CHECKED_FLOPS = 1e9
_CHECKED_OUTPUTS = 2**19
"""Above either limit the oracle would be too slow, so only the first and last rows are checked."""
_GRAPH_CALLS, _LONG_FLOPS = 10, 2e10
"""A CUDA graph holds this many runs to hide its start, unless a run has more flops than this."""


@dataclass(frozen=True)
class _CheckedRegion:
    """Some output rows of some images, and the contract that they must hold."""

    images: slice
    rows: tuple[slice, ...]
    contract: Contract


class Bench:
    """Runs and checks jobs on random tensors, which stay on the device as they do in a network."""

    def __init__(self, device: Device, problem: ConvProblem) -> None:
        self.device, self.problem = device, with_scales(problem)
        p, rng = problem, np.random.default_rng(0)
        self._x = random_values(rng, (min(PERIOD, math.prod(p.src_shape)),), p.data_type)
        if is_rectified(p):  # a variant's speed may depend on large values being rare
            steps = np.minimum(rng.exponential(_RECTIFIED_MEAN, self._x.size), 255)
            self._x = (np.floor(steps) + np.iinfo(self._x.dtype).min).astype(self._x.dtype)
        self._w = random_values(rng, (min(PERIOD, math.prod(p.weights_shape)),), p.weights_type)
        self._biases = random_values(rng, p.bias_shape, p.bias_type)
        self._src = self._resident(self._x, p.src_shape, p.data_type)
        self._weights = self._resident(self._w, p.weights_shape, p.weights_type)
        self._residual = [self._resident(self._x, p.dst_shape, p.dst_type)] if p.residual else []
        self._dst = arrays.empty(TensorInfo(p.dst_shape, p.dst_type), device)
        self._graphs: WeakKeyDictionary[Run, tuple[Graph, int]] = WeakKeyDictionary()

    def load(self, job: Job) -> Run:
        """Build a job and run it once. Returns a function that starts another run."""
        p = self.problem
        executable = build_job(self.device, replace(job, problem=p), p.dynamic_weights)
        weights = executable.new_weights()
        inputs = feed(weights, p, self._src, self._weights, self._biases, *self._residual)
        executable.prepare(weights)

        def run() -> None:
            executable.run(inputs, (self._dst,), weights, record_event=False)

        run()
        self.device.sync()
        return run

    def violation(self, run: Run) -> str | None:
        """Run into an output full of garbage, and say how the result is wrong, if it is."""
        p = self.problem
        garbage = np.full(4096, 0xFF, np.uint8).view(p.dst_type.dtype)
        self._dst = self._resident(garbage, p.dst_shape, p.dst_type)
        self._graphs.clear()
        run()
        for band in self._checked_regions:
            if violation := band.contract.violation(
                arrays.to_host(self._dst[band.images])[band.rows]
            ):
                return violation
        return None

    def seconds(self, run: Run, span: float) -> float:
        """The time of one run, sampled for about `span` seconds. CUDA replays a graph."""
        if isinstance(self.device, CudaDevice):
            if run not in self._graphs:
                calls = _GRAPH_CALLS if self.problem.flops < _LONG_FLOPS else 2
                self._graphs[run] = Graph(self.device, run, calls), calls
            graph, calls = self._graphs[run]
            return seconds_per_call(graph.replay, self.device.sync, span, True) / calls
        return seconds_per_call(run, self.device.sync, span, self.device.facts.kind == "gpu")

    def _resident(
        self, values: NDArray[Any], shape: tuple[int, ...], data_type: DataType
    ) -> arrays.AnyArray:
        return arrays.repeating(values, TensorInfo(shape, data_type), self.device)

    @cached_property
    def _checked_regions(self) -> list[_CheckedRegion]:
        p = self.problem
        share = min(_CHECKED_FLOPS / p.flops, _CHECKED_OUTPUTS / math.prod(p.dst_shape))
        if share >= 1 or p.gradient is Gradient.WEIGHT:
            return [self._images(0, p.batch)]
        if p.features - {Feature.DOUBLES} or p.transposed or p.gradient or p.residual:
            return [self._images(image, 1) for image in sorted({0, p.batch - 1})]
        rows = min(p.out_height, math.ceil(share * p.batch * p.out_height / 2))
        last = self._band(slice(p.batch - 1, p.batch), p.out_height - rows, rows)
        return [self._band(slice(0, 1), 0, rows), last]

    def _images(self, first: int, count: int) -> _CheckedRegion:
        p = replace(self.problem, batch=count)

        def values(shape: tuple[int, ...]) -> NDArray[Any]:
            return np.resize(np.roll(self._x, -first * math.prod(shape[1:])), shape)

        w, residual = (
            np.resize(self._w, p.weights_shape),
            values(p.dst_shape) if p.residual else None,
        )
        contract = Contract(p, values(p.src_shape), w, self._biases, residual)
        return _CheckedRegion(slice(first, first + p.dst_shape[0]), (), contract)

    def _band(self, images: slice, first: int, count: int) -> _CheckedRegion:
        p, batch = self.problem, images.stop - images.start
        axis = 1 if p.channels_last else 2
        size = math.prod(p.src_shape[1:])
        x = np.resize(np.roll(self._x, -images.start * size), (batch, *p.src_shape[1:]))
        top, height = first * p.stride_h - p.pad_top, (count - 1) * p.stride_h + p.span_h
        rows = np.arange(top, top + height)
        x = x.take(rows, axis, mode="clip")
        zero = p.src_quantization.offsets[0] if p.src_quantization else 0
        np.moveaxis(x, axis, 0)[(rows < 0) | (rows >= p.height)] = zero
        part = p.replace(batch=batch, height=height, pad_top=0, pad_bottom=0)
        contract = Contract(part, x, np.resize(self._w, p.weights_shape), self._biases)
        return _CheckedRegion(
            images, (slice(None),) * axis + (slice(first, first + count),), contract
        )
