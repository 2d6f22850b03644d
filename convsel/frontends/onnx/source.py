"""`Source`: a model that is read only when something is needed of it that the cache lacks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convsel.errors import ArgumentError
from convsel.frontends.onnx import stored
from convsel.frontends.onnx.model import NO_KERNEL, Lowered, Model, Node
from convsel.graph.values import Array, Value

_OFTEN_FOLDED = ("Shape", "Size", "ConstantOfShape", "Range")
"""They have no kernels, but are constant as a rule once the sizes are known."""


def signature(values: Mapping[str, Value]) -> dict[str, tuple[object, ...]]:
    """Equal for inputs that one plan serves."""
    return {name: (v.shape, v.dtype) for name, v in values.items() if v.data is None}


class Source:
    """The modules that import ONNX are themselves imported late."""

    def __init__(self, model: Any, has_kernels: bool = True) -> None:
        self._given = Path(model).absolute() if isinstance(model, str | os.PathLike) else model
        self._has_kernels = has_kernels
        self._model: Model | None = None
        self._path: Path | None = None
        self._entry: stored.Entry | None = None
        self.without_kernels: dict[int, str] = {}
        """The nodes that are on the host at any size, each with the reason."""
        if isinstance(self._given, Path) and has_kernels and self._given.is_file():
            self._path = stored.path_for(self._given)
            self._entry, self._entry_name = stored.load(self._path), self._path.name
        self.interface = (self._entry or self._read()).interface

    def first_stage(self, inputs: Mapping[str, Value], contents: Mapping[str, Array]) -> Lowered:
        """Of a model that is wholly on the device, the first sizes that are asked for are kept."""
        if not (self._entry and signature(self._entry.inputs) == signature(inputs)):
            model = self._read()
            lowered = self.stage(model.nodes, {**model.constants, **inputs}, contents)
            path, self._path = self._path, None
            if path is None or lowered.host or lowered.later or lowered.assumed:
                return lowered
            files = {file: stored.stamp(file) for file in model.external_files}
            stored.save(path, stored.Entry(model.interface, inputs, lowered, files))
            if not (entry := stored.load(path)) or signature(entry.inputs) != signature(inputs):
                return lowered
            self._entry = entry
            sizes = (n for each in model.interface.inputs for n in each.shape or [None])
            if all(isinstance(size, int) for size in sizes):
                self._model = None  # its weights are in the cache, and no other sizes can come
        return self._entry.lowered

    def stage(
        self, nodes: Sequence[Node], values: Mapping[str, Value], contents: Mapping[str, Array]
    ) -> Lowered:
        """Some nodes, lowered."""
        from convsel.frontends.onnx.translation.lowering import lower

        return lower(self._read(), nodes, values, contents, self._has_kernels)

    def _read(self) -> Model:
        if self._model is None:
            from convsel.frontends.onnx.rules import RULES
            from convsel.frontends.onnx.translation.host import on_host
            from convsel.frontends.onnx.translation.reading import read

            if self._entry and (
                stored.path_for(self._given).name != self._entry_name
                or any(stored.stamp(f) != own for f, own in self._entry.external_files.items())
            ):
                raise ArgumentError(f"{self._given} has changed since this session opened it")
            model = read(self._given)
            for node in model.nodes:
                if node.operator not in (*RULES, *_OFTEN_FOLDED):
                    on_host(node, model)  # refuses what nothing can run
                    self.without_kernels[node.number] = NO_KERNEL
            self._model = model
        return self._model
