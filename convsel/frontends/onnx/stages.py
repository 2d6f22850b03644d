"""`Stage`: a lowered stage that is compiled for a device. `Planner` finds the right one."""

import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from convsel import engine
from convsel.engine import Device, GraphExecutable
from convsel.errors import ArgumentError, UnsupportedError
from convsel.frontends.onnx.host.convolution import LayerPiece
from convsel.frontends.onnx.host.pieces import Piece
from convsel.frontends.onnx.lowering import OPAQUE, LoweredStage
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.rules.builder import MAX_ASSUMED_ELEMENTS, ContentsNeeded
from convsel.frontends.onnx.tensors import array_for, empty_like, shape_and_type, to_host
from convsel.graph.values import Value

_SIZES_KEPT = 16
"""How many plans each stage keeps. They share their packed weights where the variants agree."""

Signature = tuple[tuple[str, tuple[int, ...], np.dtype[Any]], ...]
"""The name, shape and dtype of each input of a stage."""


class Stage:
    """The device's executable for one stage, and the pieces that the host runs after it."""

    def __init__(
        self, model: PreparedModel, lowered: LoweredStage, device: Device, enable_fast_math: bool
    ) -> None:
        self._model, self._device, graph = model, device, lowered.graph
        self.executable: GraphExecutable | None = None
        if graph.outputs:
            self.executable = engine.compile_graph(graph, device, enable_fast_math, model.label)
        self.lowered = replace(lowered, graph=replace(graph, operators=[]))
        runs = groupby(lowered.host, key=lambda node: node in lowered.layers and node)
        self.pieces = self._pieces([list(nodes) for _, nodes in runs])
        # Dequantized weights are computed when NumPy asks for them, so the host's are kept.
        self._host_constants = {
            name: np.asarray(lowered.constants[name].data)
            for piece in self.pieces
            for name in piece.inputs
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
            piece.load(self.lowered.constants | self.values_after_device(inputs))

    def values_after_device(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Return the shapes and types of the inputs and of the device's results."""
        aliases = {name: inputs[other] for name, other in self.lowered.aliases.items()}
        return {**inputs, **self.lowered.graph.outputs, **aliases}

    def run(
        self, data: dict[str, Any], example: Any, seconds: dict[int, float] | None = None
    ) -> None:
        """Replace `data` with what is still needed afterwards. `seconds` gains each node's time.

        The device's results are tensors of the same kind as `example`, or NumPy's for None.
        """
        if self.executable:
            self._run_on_device(self.executable, data, example, seconds)
        for name, other in self.lowered.aliases.items():
            data[name] = data[other]
        is_timed = seconds is not None
        for piece in self._pieces([[n] for n in self.lowered.host]) if is_timed else self.pieces:
            feed = {name: self.on_host(name, data) for name in piece.inputs}
            start = time.perf_counter()
            data |= piece.run(feed)
            if seconds is not None:
                seconds[piece.nodes[0].number] = time.perf_counter() - start
        for name in data.keys() - self.lowered.kept:
            del data[name]

    def _run_on_device(
        self,
        executable: GraphExecutable,
        data: dict[str, Any],
        example: Any,
        seconds: dict[int, float] | None,
    ) -> None:
        device = self._device
        inputs = [array_for(data[name], device) for name in executable.inputs]
        outputs = []
        for name, value in executable.outputs.items():
            data[name] = result = empty_like(example, value, device)
            outputs.append(result if example is None else array_for(result, device))
        executable.run(inputs, outputs, False)
        if seconds is not None:
            times = executable.time_sections(inputs)
            for section, section_seconds in zip(executable.sections, times, strict=True):
                for number in section.nodes[:1]:
                    seconds[number] = seconds.get(number, 0) + section_seconds

    def on_host(self, name: str, data: Mapping[str, Any]) -> Any:
        """Return a result or a constant in host memory."""
        if name in data:
            return to_host(data[name])
        if name in self._host_constants:
            return self._host_constants[name]
        return np.asarray(self.lowered.constants[name].data)


class Planner:
    """Finds the stages of one model on one device, and plans those that it has not met."""

    def __init__(self, model: PreparedModel, device: Device, enable_fast_math: bool) -> None:
        self._model, self._device, self._enable_fast_math = model, device, enable_fast_math
        self._caches = defaultdict[int, engine.Cache](partial(engine.Cache, _SIZES_KEPT))
        self._latest: dict[int, tuple[Hashable, Stage]] = {}
        """The plan that each stage used last, which is found without the lock."""
        self._lock = threading.Lock()
        self._decisive = defaultdict[int, frozenset[str]](frozenset)
        """For each stage, the inputs whose contents a plan has built in, as a Reshape's shape."""

    def signature(self, data: Mapping[str, Any]) -> Signature:
        """Describe the values that reach a stage."""
        opaque = self._model.host.opaque_types
        return tuple(
            (name, (), OPAQUE) if name in opaque else (name, *shape_and_type(data[name]))
            for name in sorted(data)
        )

    def next_stage(
        self, before: Sequence[Stage], signature: Signature, data: Mapping[str, Any]
    ) -> Stage:
        """Return the stage that follows some others. `data` has its inputs, if they exist yet."""
        depth, previous = len(before), before[-1] if before else None
        key = previous, signature, self._decisive[depth] and self._contents(depth, data)
        latest_key, stage = self._latest.get(depth, (None, None))
        if stage and key == latest_key:
            return stage
        if self._device is not engine.NUMPY:
            engine.claim_process()  # It refuses a forked process, where the lock may be stuck.
        with self._lock:
            key = previous, signature, self._decisive[depth] and self._contents(depth, data)
            stage = self._caches[depth].get(key, partial(self._plan, previous, signature, data))
            if not stage.lowered.assumed <= self._decisive[depth]:
                # Planning has found that further contents matter, so later runs use another key.
                self._decisive[depth] |= stage.lowered.assumed
                key = previous, signature, self._contents(depth, data)
                self._caches[depth].get(key, lambda: stage)
            self._latest[depth] = key, stage
        return stage

    def _contents(self, depth: int, data: Mapping[str, Any]) -> Hashable:
        decisive = self._decisive[depth]
        small = self._small_inputs({name: data[name] for name in decisive if name in data})
        return decisive, *(array.tobytes() for array in small.values())

    def _small_inputs(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: to_host(data[name])
            for name, shape, dtype in self.signature(data)
            if dtype != OPAQUE and Value(shape, dtype).size <= MAX_ASSUMED_ELEMENTS
        }

    def _plan(self, previous: Stage | None, signature: Signature, data: Mapping[str, Any]) -> Stage:
        inputs = {name: Value(shape, dtype) for name, shape, dtype in signature}
        before = previous.lowered if previous else None
        lowered = self._model.lower(before, inputs, self._small_inputs(data))
        stage = Stage(self._model, lowered, self._device, self._enable_fast_math)
        stage.load_first_piece(inputs)
        return stage

    def plan_ahead(self, values: Mapping[str, Value]) -> list[Stage]:
        """Return the stages that can be planned from the shapes of the inputs alone."""
        stages: list[Stage] = []
        while not stages or stages[-1].lowered.later:
            try:
                stages.append(self.next_stage(stages, self.signature(values), {}))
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
