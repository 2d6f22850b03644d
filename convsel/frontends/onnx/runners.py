"""The two ways in which a session runs a model: in stages, or wholly on ONNX Runtime."""

import copy
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from convsel import engine
from convsel.engine import Device, Tensor, TensorView
from convsel.errors import ArgumentError
from convsel.frontends.onnx.feeds import checked_feed
from convsel.frontends.onnx.host.onnx_runtime import HostError, load_nodes, parse_type
from convsel.frontends.onnx.model.structure import Model, Node, NodeArg, external_reads, live_nodes
from convsel.frontends.onnx.planner import Planner
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.report import Report, host_report, report_of
from convsel.frontends.onnx.stages import Stage
from convsel.frontends.onnx.tensors import copy_like, to_host
from convsel.graph.values import Value


class StagedRunner:
    """Runs a model as stages, in which the device and the host take turns."""

    def __init__(self, model: PreparedModel, device: Device, enable_fast_math: bool) -> None:
        self._model, self._device = model, device
        self._planner = Planner(model, device, enable_fast_math)
        self._latest: list[Stage] = []
        self.leaves_kernels_unused = bool(model.for_host)

    def report(self) -> Report:
        """Describe the stages that were last run or prepared."""
        return report_of(self._model, self._device.name, self._latest, {})

    def prepare(self, inputs: Mapping[str, Value]) -> None:
        """Plan and build as far as the shapes of the inputs allow."""
        self._latest = self._planner.plan_ahead(inputs)

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> list[Any]:
        """Return some outputs, each in memory of its own."""
        data = checked_feed(self._model.inputs, feed, self._device)
        example = _device_input(data)
        stages = self._run(data, example, options)

        def result(name: str) -> Any:
            for stage in stages:
                if name in stage.lowered.graph.outputs:
                    return engine.unwrap(data[name])
            # What the device has not just made may be an input or a constant.
            found = stages[-1].on_host(name, data)
            if not isinstance(found, np.ndarray):
                return copy.deepcopy(found)
            return engine.unwrap(copy_like(example, found, self._device))

        return list(map(result, names))

    def profile(self, feed: Mapping[str, Any], rounds: int) -> Report:
        """Return the report with each node's median time."""
        given, samples = checked_feed(self._model.inputs, feed, self._device), []
        for _ in range(rounds):
            samples.append(defaultdict[int, float](float))
            stages = self._run(dict(given), None, None, samples[-1])
        medians = {node: statistics.median(each[node] for each in samples) for node in samples[-1]}
        return report_of(self._model, self._device.name, stages, medians)

    def _run(
        self,
        data: dict[str, Any],
        example: Any,
        options: Any,
        seconds: dict[int, float] | None = None,
    ) -> list[Stage]:
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            _check_not_terminated(options)
            signature = self._planner.signature(data)
            stages.append(self._planner.next_stage(stages, signature, data))
            # `Tensor` inputs give `Tensor` outputs only if the whole model is on the device.
            if isinstance(example, Tensor) and (stages[-1].pieces or stages[-1].lowered.later):
                example = None
            stages[-1].run(data, example, seconds)
        self._latest = stages
        return stages


class HostRunner:
    """Runs a whole model in one call of ONNX Runtime, with nothing to plan for a size."""

    leaves_kernels_unused = True

    def __init__(
        self,
        model: Model,
        device: Device,
        threads: int,
        reasons: Mapping[Node, str],
        optimize: bool,
    ) -> None:
        self._model, self._device, self._threads, self._reasons = model, device, threads, reasons
        self._dtypes = {each.name: each.dtype for each in model.inputs}
        nodes = live_nodes(model.nodes, model.output_names)
        computed = {name for node in nodes for name in node.results}
        self._passed_on = set(model.output_names) - computed
        constants = {
            name: np.asarray(model.constants[name].data)
            for name in (*external_reads(nodes), *self._passed_on)
            if name in model.constants
        }
        inputs = {each.name: _declared_type(each) for each in model.inputs}
        outputs = list(dict.fromkeys(model.output_names))
        self._session = load_nodes(
            nodes or model.nodes, inputs, constants, outputs, threads=threads, optimize=optimize
        )

    def report(self) -> Report:
        """Say that every node is on the host, and why."""
        return host_report(self._device.name, self._reasons)

    def prepare(self, inputs: Mapping[str, Value]) -> None:
        """Do nothing, since ONNX Runtime's session serves all sizes."""

    def run(self, names: Sequence[str], feed: Mapping[str, Any], options: Any) -> list[Any]:
        """Return some outputs. To save time, plain arrays are left for ONNX Runtime to check."""
        for name, x in feed.items():
            if type(x) is not np.ndarray or x.dtype is not self._dtypes.get(name):
                checked = checked_feed(self._model.inputs, feed, self._device)
                feed = {name: to_host(x) for name, x in checked.items()}
                break
        try:
            results = self._session.run(feed, options)
        except HostError:
            checked_feed(self._model.inputs, feed, self._device)
            _check_not_terminated(options)
            raise
        for name in self._passed_on:
            results[name] = copy.deepcopy(results[name])
        return [results[name] for name in names]

    def profile(self, feed: Mapping[str, Any], rounds: int) -> Report:
        """Return the report with each node's median time when it runs on its own."""
        model = PreparedModel(self._model, self._threads, self._reasons)
        timed = StagedRunner(model, self._device, False).profile(feed, rounds)
        return replace(timed, notes=self.report().notes)


Runner: TypeAlias = StagedRunner | HostRunner


def _declared_type(declared: NodeArg) -> Any:
    """Symbols are left out, since ONNX Runtime would take two sizes of one name to be equal."""
    if declared.dtype is None:
        return parse_type(declared.type)
    shape = declared.shape and [n if isinstance(n, int) else None for n in declared.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(declared.dtype), shape)


def _check_not_terminated(options: Any) -> None:
    if options and options.terminate:
        raise ArgumentError("the run has ended because run_options.terminate is set") from None


def _device_input(data: Mapping[str, Any]) -> Any:
    """Return the first input that is in a device's memory. The outputs will be of its kind."""
    for each in data.values():
        if isinstance(each, (Tensor, TensorView)):
            return each
    return None
