"""`Piece`: nodes that one call of ONNX Runtime computes, for inputs of any size."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from convsel import engine
from convsel.errors import ArgumentError
from convsel.frontends.onnx.host.onnx_runtime import RuntimeSession, load_nodes, parse_type
from convsel.frontends.onnx.model.structure import Node, external_reads
from convsel.graph.values import Array, Value

_InputType = str | tuple[np.dtype[Any], tuple[int | None, ...]]
"""A tensor's dtype and shape, or ONNX Runtime's name for any other type."""
_T = TypeVar("_T")
_SESSIONS_KEPT = 4
"""For each piece. Each session has a copy of the piece's weights."""
_MIN_PARALLEL_BYTES = 2**21
"""A piece that reads less runs on one thread.

A CPU device's threads still spin after a launch, so waking others can take a millisecond.
"""
_MAX_EMBEDDED_BYTES = 2**30
"""A serialized model must stay under 2 GiB, so a piece is fed the constants beyond this."""


class Host:
    """The pieces of one model. There are only as many as its structure allows, so all are kept.

    `opaque_types` has ONNX Runtime's name for the type of each value that is not a tensor of
    numbers: sequences, optional values and strings. A piece adds those of its outputs.
    """

    def __init__(
        self, opaque_types: Mapping[str, str], threads: int, optimize: bool = False
    ) -> None:
        self.opaque_types, self._threads, self._optimize = dict(opaque_types), threads, optimize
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
            self._pieces[key] = Piece(
                *key, constants, self.opaque_types, self._threads, optimize=self._optimize
            )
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
        optimize: bool = False,
    ) -> None:
        self.nodes, self.outputs, self._optimize = nodes, outputs, optimize
        self._opaque_types, self._threads, self._profile = opaque_types, threads, profile
        self._sessions = engine.Cache(_SESSIONS_KEPT)
        self._needs_sizes = False
        self._embedded: dict[str, Array] = {}
        reads, room = external_reads(nodes), _MAX_EMBEDDED_BYTES
        for name in reads:
            if name in constants and constants[name].nbytes <= room:
                self._embedded[name] = np.asarray(constants[name].data)
                room -= constants[name].nbytes
        self._embedded_bytes = _MAX_EMBEDDED_BYTES - room
        self.inputs = [name for name in reads if name not in self._embedded]

    def load(self, inputs: Mapping[str, Any]) -> None:
        """Have ONNX Runtime load the nodes for some arrays, or for the `Value`s describing them."""
        self._with_session(inputs, lambda session: None)

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name."""
        given = {name: feed[name] for name in self.inputs}
        return self._with_session(given, lambda session: session.run(given))

    def _with_session(self, inputs: Mapping[str, Any], use: Callable[[RuntimeSession], _T]) -> _T:
        """One session serves inputs of all sizes, unless ONNX Runtime fails without knowing them.

        It does so for a Resize whose sizes are an input, and for some bodies of Scan.
        """
        if not self._needs_sizes:
            with suppress(ArgumentError):
                return use(self.session_for(inputs, with_sizes=False))
        result = use(self.session_for(inputs, with_sizes=True))
        self._needs_sizes = True
        return result

    def session_for(self, inputs: Mapping[str, Any], with_sizes: bool) -> RuntimeSession:
        """Return the session for the types of some inputs, and for their ranks or their sizes."""

        def type_of(name: str) -> _InputType:
            if name in self._opaque_types:
                return self._opaque_types[name]
            shape = inputs[name].shape
            return inputs[name].dtype, shape if with_sizes else (None,) * len(shape)

        types = tuple(map(type_of, self.inputs))
        size = self._embedded_bytes + sum(getattr(inputs[n], "nbytes", 0) for n in self.inputs)
        threads = self._threads if size >= _MIN_PARALLEL_BYTES else 1
        return self._sessions.get((types, threads), partial(self._new_session, types, threads))

    def _new_session(self, types: Sequence[_InputType], threads: int) -> RuntimeSession:
        protos = dict(zip(self.inputs, map(_type_proto, types), strict=True))
        options = {"threads": threads, "profile": self._profile, "optimize": self._optimize}
        session = load_nodes(self.nodes, protos, self._embedded, self.outputs, **options)
        for name, kind in session.output_types.items():
            if not kind.startswith("tensor") or kind == "tensor(string)":
                self._opaque_types[name] = kind
        return session


def _type_proto(kind: _InputType) -> Any:
    if isinstance(kind, str):
        return parse_type(kind)
    dtype, shape = kind
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
