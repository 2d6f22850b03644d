"""`Stage`: a lowered stage that is compiled for a device, and the finding of the right one."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from convsel.engine import compile_graph
from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.feeds import describe
from convsel.frontends.onnx.host.convolution import LayerPiece
from convsel.frontends.onnx.host.pieces import Piece
from convsel.frontends.onnx.lowering import OPAQUE, LoweredStage
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.rules.builder import ContentsNeeded
from convsel.graph.values import Value
from convsel.problem.describe import data_type_of
from convsel.problem.infos import TensorInfo
from convsel.runtime.device import Device
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.tensors.arrays import aligned, clean
from convsel.runtime.tensors.tensor import Tensor, array_on

_PLANS_KEPT = 4
"""For each stage. Each holds its own packed weights."""


class Stage:
    """The device's executable for one stage, and the pieces that the host runs after it."""

    def __init__(
        self, model: PreparedModel, lowered: LoweredStage, device: Device, enable_fast_math: bool
    ) -> None:
        self._model, self._device, self.executable = model, device, None
        if lowered.graph.outputs and isinstance(device, OpenCLDevice):
            self.executable = compile_graph(lowered.graph, device, enable_fast_math, model.label)
        self.lowered = replace(lowered, graph=replace(lowered.graph, operators=[]))
        runs = groupby(lowered.host, key=lambda node: node in lowered.layers and node)
        self.pieces = self._pieces([list(nodes) for _, nodes in runs])
        # Dequantized weights are computed when they are asked for, which is done once here.
        self._constants = {
            name: np.asarray(lowered.constants[name].data)
            for name in (*model.output_names, *(n for piece in self.pieces for n in piece.inputs))
            if name in lowered.constants
        }

    def _pieces(self, groups: Sequence[Sequence[Node]]) -> list[Piece | LayerPiece]:
        wanted, pieces = set(self.lowered.kept), list[Piece | LayerPiece]()
        for nodes in reversed(groups):
            if nodes[0] in self.lowered.layers:
                pieces.append(LayerPiece(nodes[0], self._device))
            else:
                outputs = [name for node in nodes for name in node.results if name in wanted]
                pieces.append(self._model.host.piece(nodes, outputs, self._model.constants))
            wanted.update(pieces[-1].inputs)
        return pieces[::-1]

    def load_first_piece(self, inputs: Mapping[str, Value]) -> None:
        """Make ONNX Runtime's session now, so that a node that it refuses is found before a run."""
        if self.pieces and isinstance(piece := self.pieces[0], Piece):
            piece.session_for(self.lowered.constants | self.values_after_device(inputs))

    def values_after_device(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return the shapes and types of the inputs and of the device's results."""
        aliases = {name: inputs[other] for name, other in self.lowered.aliases.items()}
        return {**inputs, **self.lowered.graph.outputs, **aliases}

    def run(self, data: dict[str, Any], seconds: dict[int, float] | None = None) -> None:
        """Replace `data` with what is still needed afterwards. `seconds` gains each node's time."""
        if self.executable:
            self._run_on_device(data, seconds)
        data |= {name: data[other] for name, other in self.lowered.aliases.items()}
        if seconds is None:
            for piece in self.pieces:
                data |= piece.run({name: self.on_host(name, data) for name in piece.inputs})
        else:
            for piece in self._pieces([[node] for node in self.lowered.host]):
                feed = {name: self.on_host(name, data) for name in piece.inputs}
                start = time.perf_counter()
                data |= piece.run(feed)
                seconds[piece.nodes[0].number] = time.perf_counter() - start
        for name in data.keys() - self.lowered.kept:
            del data[name]

    def _run_on_device(self, data: dict[str, Any], seconds: dict[int, float] | None) -> None:
        assert self.executable
        inputs = [data[name] for name in self.executable.inputs]
        is_last = not (self.pieces or self.lowered.later)
        resident = is_last and any(isinstance(x, Tensor) for x in inputs)
        results = {name: self._empty(v, resident) for name, v in self.executable.outputs.items()}
        self.executable.run(self._arrays(inputs), self._arrays(results.values()), False)
        data |= results
        if seconds is not None:
            times = self.executable.time_sections(self._arrays(inputs))
            for section, section_seconds in zip(self.executable.sections, times, strict=True):
                for number in section.nodes[:1]:
                    seconds[number] = seconds.get(number, 0) + section_seconds

    def on_host(self, name: str, data: Mapping[str, Any]) -> Any:
        """Return a result or a constant in host memory."""
        if name not in data:
            is_ready = name in self._constants
            return (
                self._constants[name] if is_ready else np.asarray(self.lowered.constants[name].data)
            )
        return data[name].numpy() if isinstance(data[name], Tensor) else data[name]

    def _arrays(self, tensors: Iterable[Any]) -> list[Any]:
        return [
            clean(x)
            if not isinstance(x, Tensor)
            else array_on(x, self._device)
            if x.device is self._device
            else x.numpy()
            for x in tensors
        ]

    def _empty(self, value: Value, resident: bool) -> Any:
        if resident and value.dtype != np.bool:
            info = TensorInfo(value.shape, data_type_of("an output", value.dtype))
            return Tensor(info, self._device)
        return aligned(value.shape, value.dtype)


class Planner:
    """Finds the stages of one model on one device, and plans those that it has not met."""

    def __init__(self, model: PreparedModel, device: Device, enable_fast_math: bool) -> None:
        self._model, self._device, self._fast = model, device, enable_fast_math
        self._planned = defaultdict[int, deque[tuple[Stage | None, object, Stage]]](
            partial(deque, maxlen=_PLANS_KEPT)
        )

    def describe(self, data: Mapping[str, Any]) -> dict[str, Value]:
        """Return the shape and type of each value."""
        opaque = self._model.host.opaque_types
        return {n: Value((), OPAQUE) if n in opaque else describe(x) for n, x in data.items()}

    def next_stage(
        self, before: list[Stage], values: Mapping[str, Value], data: Mapping[str, Any]
    ) -> Stage:
        """Return the stage after those, for some values, of which `data` has any that exist."""
        planned = self._planned[len(before)]
        key = {name: (v.shape, v.dtype) for name, v in values.items()}
        parent = before[-1] if before else None
        for each in planned:
            assumed = each[2].lowered.assumed.items()
            if each[:2] == (parent, key) and all(
                name in data and each[2].on_host(name, data).tobytes() == own.tobytes()
                for name, own in assumed
            ):
                planned.remove(each)
                planned.append(each)
                return each[2]
        contents = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in data.items()}
        lowered = self._model.lower(parent and parent.lowered, values, contents)
        stage = Stage(self._model, lowered, self._device, self._fast)
        stage.load_first_piece(values)
        planned.append((parent, key, stage))
        return stage

    def plan_ahead(self, values: Mapping[str, Value]) -> list[Stage]:
        """Return the stages that can be planned from the shapes of the inputs alone."""
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            try:
                stages.append(self.next_stage(stages, values, {}))
            except ContentsNeeded:
                break
            except ArgumentError as error:
                # A later stage was given inferred shapes, and only a run shows the true ones.
                if not stages or isinstance(error, UnsupportedError):
                    raise
                break
            lowered = stages[-1].lowered
            known = stages[-1].values_after_device(values) | lowered.inferred
            values = {n: replace(v) for n, v in known.items() if v and n in lowered.kept}
            if None in lowered.inferred.values():
                break
        return stages
