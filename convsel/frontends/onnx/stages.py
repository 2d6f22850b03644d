"""A lowered stage that is compiled for a device, and the same bound to one set of sizes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from convsel import engine
from convsel.engine import Device, GraphExecutable
from convsel.frontends.onnx.host.convolution import LayerPiece
from convsel.frontends.onnx.host.pieces import Piece
from convsel.frontends.onnx.lowering import LoweredStage
from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.shape_tensors import ShapeTensor
from convsel.frontends.onnx.tensors import array_for, empty_like, to_host
from convsel.graph.values import Value
from convsel.plan.symbolic import SizeTrace, value_in


class CompiledStage:
    """The device's executable for one stage, and the pieces that the host runs after it.

    It serves all the sizes for which the guards of its `trace` hold.
    """

    def __init__(
        self,
        model: PreparedModel,
        lowered: LoweredStage,
        inputs: Mapping[str, Value],
        trace: SizeTrace,
        device: Device,
        enable_fast_math: bool,
    ) -> None:
        self._model, self.device, self.trace, graph = model, device, trace, lowered.graph
        self.executable: GraphExecutable | None = None
        self.notes: list[str] = []
        if graph.outputs:
            self.executable = engine.compile_graph(
                graph, device, enable_fast_math, model.label, model.threads
            )
            self.notes += self.executable.notes
        self.lowered = replace(lowered, graph=replace(graph, operators=[]))
        aliases = {name: inputs[other] for name, other in lowered.aliases.items()}
        self.known = {**inputs, **graph.outputs, **aliases}
        """The inputs and the device's results."""
        runs = groupby(lowered.host, key=lambda node: node in lowered.layers and node)
        self.pieces = self.pieces_of([list(nodes) for _, nodes in runs])
        self.host_arrays = {
            name: value.array
            for name, value in (lowered.constants | graph.inputs).items()
            if isinstance(value, ShapeTensor)
        }
        """The shape tensors, which are traced, and the constants that the host reads."""
        # Dequantized weights are computed when NumPy asks for them, so the host's are kept.
        for name in {name for piece in self.pieces for name in piece.inputs}:
            if name in lowered.constants and name not in self.host_arrays:
                self.host_arrays[name] = np.asarray(lowered.constants[name].data)

    def pieces_of(self, groups: Sequence[Sequence[Node]]) -> list[Piece | LayerPiece]:
        """Return a piece for each group of the host's nodes."""
        wanted, pieces = set(self.lowered.kept), list[Piece | LayerPiece]()
        for nodes in reversed(groups):
            if nodes[0] in self.lowered.layers:
                pieces.append(LayerPiece(nodes[0], self.device))
            else:
                outputs = [name for node in nodes for name in node.results if name in wanted]
                pieces.append(self._model.host.piece(nodes, outputs, self._model.constants))
            wanted.update(pieces[-1].inputs)
        return pieces[::-1]

    def bind(self, values: list[Any]) -> "Stage":
        """Return the stage for the sizes that gave these values of the trace."""
        return Stage(self, values, self.executable and self.executable.bind(values))


class Stage:
    """A compiled stage at one set of sizes."""

    def __init__(
        self, compiled: CompiledStage, values: list[Any], executable: GraphExecutable | None
    ) -> None:
        self.compiled, self.values, self.executable = compiled, values, executable
        self.lowered, self.pieces, self._device = compiled.lowered, compiled.pieces, compiled.device

    def load_first_piece(self) -> None:
        """Make ONNX Runtime's session now, so that a node that it refuses is found before a run."""
        if self.pieces and isinstance(piece := self.pieces[0], Piece):
            known = self.lowered.constants | self.compiled.known
            piece.load({name: self._sized(known[name]) for name in piece.inputs})

    def expected_results(self) -> dict[str, Value] | None:
        """Describe the next stage's inputs, if inference knows those that the host computes."""
        known = self.compiled.known | self.lowered.inferred
        kept = {name: value for name, value in known.items() if name in self.lowered.kept}
        found = {name: self._sized(value) for name, value in kept.items() if value}
        return found if len(found) == len(kept) else None

    def _sized(self, value: Value) -> Value:
        return Value(value_in(self.values, value.shape), value.dtype)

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
        for piece in (
            self.compiled.pieces_of([[n] for n in self.lowered.host]) if is_timed else self.pieces
        ):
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
        inputs = [
            array_for(data[name] if name in data else self.on_host(name, data), device)
            for name in executable.inputs
        ]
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
        if name in self.compiled.host_arrays:
            return value_in(self.values, self.compiled.host_arrays[name])
        return np.asarray(self.lowered.constants[name].data)
