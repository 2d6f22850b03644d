"""`Piece`: nodes that one call of ONNX Runtime computes, for inputs of any size."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.onnx_runtime import RuntimeSession, make_model, parse_type
from convsel.frontends.onnx.model.structure import Node, external_reads
from convsel.graph.values import Array, Value

_InputType = str | tuple[np.dtype[Any], int]
"""A tensor's dtype and rank, or ONNX Runtime's name for any other type."""
_MAX_EMBEDDED_BYTES = 2**30
"""A serialized model must stay under 2 GiB, so a piece is fed the constants beyond this."""


class Host:
    """The pieces of one model. There are only as many as its structure allows, so all are kept.

    `opaque_types` has ONNX Runtime's name for the type of each value that is not a tensor of
    numbers: sequences, optional values and strings. A piece adds those of its outputs.
    """

    def __init__(self, opaque_types: Mapping[str, str], threads: int) -> None:
        self.opaque_types, self._threads = dict(opaque_types), threads
        self._pieces: dict[object, Piece] = {}

    def opaque_type(self, name: str) -> Any:
        """Return the `onnx.TypeProto` of a value that is not a tensor of numbers."""
        return parse_type(self.opaque_types.get(name, ""))

    def piece(
        self, nodes: Sequence[Node], outputs: Iterable[str], constants: Mapping[str, Value]
    ) -> "Piece":
        """Return the piece that computes `outputs`. It holds those `constants` that it reads."""
        key = tuple(nodes), tuple(outputs)
        if key not in self._pieces:
            self._pieces[key] = Piece(*key, constants, self.opaque_types, self._threads)
        return self._pieces[key]

    def evaluate(self, nodes: Sequence[Node], feed: Mapping[str, Array]) -> dict[str, Array]:
        """Return all the results of a few small nodes, such as those that compute a shape."""
        key = tuple(nodes)
        if key not in self._pieces:
            results = tuple(name for node in nodes for name in node.results)
            self._pieces[key] = Piece(key, results, {}, {}, threads=1)
        return self._pieces[key].run(feed)


class Piece:
    """`inputs` are the names that `run` must be given."""

    def __init__(
        self,
        nodes: tuple[Node, ...],
        outputs: tuple[str, ...],
        constants: Mapping[str, Value],
        opaque_types: dict[str, str],
        threads: int,
        profile: Path | None = None,
    ) -> None:
        self.nodes, self.outputs = nodes, outputs
        self._opaque_types, self._threads, self._profile = opaque_types, threads, profile
        self._sessions: dict[object, RuntimeSession] = {}
        self._embedded: dict[str, Array] = {}
        reads, room = external_reads(nodes), _MAX_EMBEDDED_BYTES
        for name in reads:
            if name in constants and constants[name].nbytes <= room:
                self._embedded[name] = np.asarray(constants[name].data)
                room -= constants[name].nbytes
        self.inputs = [name for name in reads if name not in self._embedded]

    def session_for(self, inputs: Mapping[str, Any]) -> RuntimeSession:
        """Return the session for the types and ranks of some arrays, or of some `Value`s."""
        types = tuple(
            self._opaque_types.get(name) or (inputs[name].dtype, len(inputs[name].shape))
            for name in self.inputs
        )
        if types not in self._sessions:
            try:
                session = self._load(types, with_ranks=True)
            except ArgumentError:
                # ONNX's inference takes a Resize's sizes to be empty if only their rank is known.
                session = self._load(types, with_ranks=False)
            for name, kind in session.output_types.items():
                if not kind.startswith("tensor") or kind == "tensor(string)":
                    self._opaque_types[name] = kind
            self._sessions[types] = session
        return self._sessions[types]

    def _load(self, types: Sequence[_InputType], with_ranks: bool) -> RuntimeSession:
        protos = {n: _type_proto(t, with_ranks) for n, t in zip(self.inputs, types, strict=True)}
        model = make_model(self.nodes, protos, self._embedded, self.outputs)
        return RuntimeSession(model, self.nodes, self._threads, self._profile)

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name."""
        return self.session_for(feed).run({name: feed[name] for name in self.inputs})


def _type_proto(kind: _InputType, with_rank: bool) -> Any:
    if isinstance(kind, str):
        return parse_type(kind)
    dtype, rank = kind
    shape = [None] * rank if with_rank else None
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
