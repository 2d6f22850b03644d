"""A model as stages: the device's work up to where it needs the host, and so on.

A model that is wholly on the device has one. A stage is planned for the sizes that reach it, so
those may depend on the data.
"""

import time
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convsel.frontends.onnx.model import Interface, Lowered, NotYetKnown
from convsel.frontends.onnx.source import Source, signature
from convsel.graph.assemble import assemble
from convsel.graph.loading import Loaded
from convsel.graph.operators.base import Operator
from convsel.graph.operators.convolution import Convolution
from convsel.graph.target import Target
from convsel.graph.values import Array, Value
from convsel.problem.describe import data_type_of
from convsel.problem.infos import TensorInfo
from convsel.runtime.device import Device
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.tensors.arrays import aligned, clean
from convsel.runtime.tensors.tensor import Tensor, array_on

_PLANS_KEPT = 4
"""For each stage. Each holds its own packed weights."""


def step_label(interface: Interface, step: Operator) -> str:
    """What errors call a step."""
    return interface.label(step.nodes[0]) if step.nodes else "an output"


class Stage:
    """A `Lowered` on a device. It lets go of the graph, and so of the host's weights."""

    def __init__(
        self, lowered: Lowered, interface: Interface, device: Device, target: Target
    ) -> None:
        self.device, self.loaded = device, None
        if lowered.graph.outputs and isinstance(device, OpenCLDevice):
            plan_for = partial(assemble, lowered.graph, name=partial(step_label, interface))
            self.loaded = Loaded(plan_for, device, target)
        self.lowered = replace(lowered, graph=replace(lowered.graph, operators=[]))

    def run(self, data: dict[str, Any], seconds: dict[int, float] | None = None) -> None:
        """Replace `data` with what is still needed afterwards. `seconds` gains each node's time."""
        own = self.lowered
        if self.loaded:
            inputs = [data[name] for name in self.loaded.inputs]
            resident = not (own.host or own.later) and any(isinstance(x, Tensor) for x in inputs)
            results = {name: self._empty(v, resident) for name, v in self.loaded.outputs.items()}
            self.loaded.executor.run(
                self.arrays(inputs), self.arrays(list(results.values())), False
            )
            data |= results
            if seconds is not None:
                times = self.loaded.seconds(self.arrays(inputs))
                for section, own_time in zip(self.loaded.sections, times, strict=True):
                    for number in section.nodes[:1]:
                        seconds[number] = seconds.get(number, 0) + own_time
        data |= {name: data[other] for name, other in own.renamed.items()}
        for host, _ in own.host:
            start = time.perf_counter()
            operands = {name: self.value_of(name, data) for name in host.node.reads}
            data |= host.run(operands)
            if seconds is not None:
                seconds[host.node.number] = time.perf_counter() - start
        for name in data.keys() - own.needed:
            del data[name]

    def value_of(self, name: str, data: Mapping[str, Any]) -> Any:
        """A result or a constant, on the host."""
        found = data[name] if name in data else np.asarray(self.lowered.constants[name].data)
        return found.numpy() if isinstance(found, Tensor) else found

    def arrays(self, tensors: list[Any]) -> list[Any]:
        """As the executor takes them."""
        return [
            clean(x)
            if not isinstance(x, Tensor)
            else array_on(x, self.device)
            if x.device is self.device
            else x.numpy()
            for x in tensors
        ]

    def _empty(self, value: Value, resident: bool) -> Any:
        if resident and value.dtype != np.bool:
            return Tensor(
                TensorInfo(value.shape, data_type_of("an output", value.dtype)), self.device
            )
        return aligned(value.shape, value.dtype)


class Stages:
    """The stages that have been planned."""

    def __init__(self, source: Source, device: Device, enable_fast_math: bool) -> None:
        self._source, self._device, self._fast = source, device, enable_fast_math
        self._planned = defaultdict[int, deque[tuple[Stage | None, object, Stage]]](
            partial(deque, maxlen=_PLANS_KEPT)
        )

    def following(
        self, before: list[Stage], values: Mapping[str, Value], data: Mapping[str, Any]
    ) -> Stage:
        """The stage after those, for some values, of which `data` has any that exist by now."""
        planned, key = self._planned[len(before)], signature(values)
        parent = before[-1] if before else None
        for each in planned:
            assumed = each[2].lowered.assumed.items()
            if each[:2] == (parent, key) and all(
                name in data and each[2].value_of(name, data).tobytes() == own.tobytes()
                for name, own in assumed
            ):
                planned.remove(each)
                planned.append(each)
                return each[2]
        contents: dict[str, Array] = {
            name: x.numpy() if isinstance(x, Tensor) else x for name, x in data.items()
        }
        if parent:
            own = parent.lowered
            lowered = self._source.stage(own.later, {**own.constants, **values}, contents)
        else:
            lowered = self._source.first_stage(values, contents)
        for step in lowered.graph.operators:
            if isinstance(step, Convolution):
                self._device.facts_for(step.problem.data_type)
        target = Target(self._device.facts, self._fast, self._device)
        planned.append((parent, key, Stage(lowered, self._source.interface, self._device, target)))
        return planned[-1][2]

    def ahead(self, values: Mapping[str, Value]) -> list[Stage]:
        """The stages that can be planned from the shapes of the inputs alone."""
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            try:
                stages.append(self.following(stages, values, {}))
            except NotYetKnown:
                break
            own = stages[-1].lowered
            known = {**values, **own.graph.outputs}
            known |= {name: values[other] for name, other in own.renamed.items()}
            for host, _ in own.host if own.later else ():
                if (results := host.infer({**own.constants, **known})) is None:
                    return stages
                known |= results
            values = {name: replace(v) for name, v in known.items() if name in own.needed}
        return stages
