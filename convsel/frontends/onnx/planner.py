"""`Planner`: finding the stage for some inputs. It is compiled once, and bound to each size."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from convsel import engine
from convsel.engine import Device
from convsel.errors import ArgumentError, DeviceError, UnsupportedError
from convsel.frontends.onnx.lowering import OPAQUE
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.rules.builder import MAX_ASSUMED_ELEMENTS, ContentsNeeded
from convsel.frontends.onnx.stages import CompiledStage, Stage
from convsel.frontends.onnx.tensors import shape_and_type, to_host
from convsel.graph.resizing import input_shape
from convsel.graph.values import Array, Value
from convsel.plan.symbolic import SizeTrace, derive, guarded

_SIZES_KEPT = 32
"""How many sizes of each stage stay bound. Most hold only launch arguments and small tables."""
_BYTES_PER_SIZE = 1 << 20
"""A size with larger shape tensors, such as an attention mask, counts as several."""
_COMPILED_KEPT = 16
"""How many compilations of each stage are kept. They share weights where their variants agree."""

Signature = tuple[tuple[str, tuple[int, ...], np.dtype[Any]], ...]
"""The name, shape and dtype of each input of a stage."""


class _Inputs(NamedTuple):
    """What a stage's trace starts from."""

    shapes: Mapping[str, tuple[int, ...]]
    contents: Callable[[str], Array]

    def shape(self, name: str) -> tuple[int, ...]:
        return self.shapes[name]

    def raw(self, name: str) -> bytes:
        return self.contents(name).tobytes()


def _places(stage: Stage) -> int:
    held = sum(each.nbytes for each in stage.values if type(each) is np.ndarray)
    return min(1 + held // _BYTES_PER_SIZE, _SIZES_KEPT)


class Planner:
    """Finds the stages of one model on one device, and plans those that it has not met."""

    def __init__(self, model: PreparedModel, device: Device, enable_fast_math: bool) -> None:
        self._model, self._device, self._enable_fast_math = model, device, enable_fast_math
        self._bound = defaultdict[int, engine.Cache](partial(engine.Cache, _SIZES_KEPT, _places))
        self._compiled = defaultdict[int, deque[tuple[Hashable, CompiledStage]]](
            partial(deque, maxlen=_COMPILED_KEPT)
        )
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
            stage = self._bound[depth].get(
                key, partial(self._plan, depth, previous, signature, data)
            )
            if not stage.lowered.assumed <= self._decisive[depth]:
                # Planning has found that further contents matter, so later runs use another key.
                self._decisive[depth] |= stage.lowered.assumed
                key = previous, signature, self._contents(depth, data)
                self._bound[depth].get(key, lambda: stage)
            self._latest[depth] = key, stage
        return stage

    def _contents(self, depth: int, data: Mapping[str, Any]) -> Hashable:
        decisive = self._decisive[depth]
        small = self._small_inputs({name: data[name] for name in decisive if name in data})
        return decisive, *(array.tobytes() for array in small.values())

    def _small_inputs(self, data: Mapping[str, Any]) -> dict[str, Any]:
        """Copy the inputs that a plan may build in, as the caller may overwrite its arrays."""
        return {
            name: np.array(to_host(data[name]))
            for name, shape, dtype in self.signature(data)
            if dtype != OPAQUE and Value(shape, dtype).size <= MAX_ASSUMED_ELEMENTS
        }

    def _plan(
        self, depth: int, previous: Stage | None, signature: Signature, data: Mapping[str, Any]
    ) -> Stage:
        """Bind a compiled stage whose guards hold for these inputs, or else compile one."""
        shapes = {name: shape for name, shape, _ in signature}
        inputs = _Inputs(shapes, lambda name: to_host(data[name]))
        kind = previous and previous.compiled, *((n, len(s), t) for n, s, t in signature)
        compiled = self._compiled[depth]
        for entry in reversed(compiled):
            before = previous and previous.values
            if entry[0] == kind and (values := entry[1].trace.replay(inputs, before)):
                compiled.remove(entry)
                compiled.append(entry)
                return entry[1].bind(values)
        compile_stage = partial(
            self._compile, previous, signature, inputs, self._small_inputs(data)
        )
        try:
            stage = compile_stage(symbolic=True)
        except (ContentsNeeded, DeviceError):
            raise
        except Exception:
            # With plain sizes, a fault of the model or of its inputs is raised again, more clearly.
            stage = compile_stage(symbolic=False)
            stage.compiled.notes.append("A part of the model is planned anew for each size.")
        if not engine.is_checking(self._device):  # the checks are made for one size
            compiled.append((kind, stage.compiled))
        return stage

    def _compile(
        self,
        previous: Stage | None,
        signature: Signature,
        inputs: _Inputs,
        contents: Mapping[str, Array],
        symbolic: bool,
    ) -> Stage:
        before = previous.compiled if previous else None
        trace = SizeTrace(inputs, before.trace if before else None, previous and previous.values)
        with trace.recording() as values:
            described = {
                name: Value(self._shape(trace, before, name, len(shape), symbolic), dtype)
                for name, shape, dtype in signature
            }
            lowered = self._model.lower(before.lowered if before else None, described, contents)
            for name in lowered.assumed:
                guarded(derive(_Inputs.raw, trace.inputs, name))
            compiled = CompiledStage(
                self._model, lowered, described, trace, self._device, self._enable_fast_math
            )
        stage = Stage(compiled, values, compiled.executable)
        stage.load_first_piece()
        return stage

    def _shape(
        self, trace: SizeTrace, before: CompiledStage | None, name: str, rank: int, symbolic: bool
    ) -> tuple[int, ...]:
        """Return an input's shape. A size is symbolic unless it is known never to change."""
        if before and name in before.known:
            shape = before.known[name].shape
            return shape if symbolic else guarded(shape)
        inferred = before.lowered.inferred.get(name) if before else None
        if inferred and inferred.rank != rank:
            inferred = None
        declared = next((each.shape for each in self._model.inputs if each.name == name), None)
        if not rank:  # which a sequence or strings have here too
            return ()
        is_fixed = not symbolic or bool(inferred and before and not before.trace.has_symbols)
        traced = derive(_Inputs.shape, trace.inputs, name)
        if inferred and not is_fixed:
            sizes = tuple(derive(getitem, traced, axis) for axis in range(rank))
            for size, expected in zip(sizes, inferred.shape, strict=True):
                trace.set_nominal(size, expected)
            return sizes
        is_open = [not (is_fixed or isinstance(size, int)) for size in declared or [None] * rank]
        return input_shape(trace, traced, is_open, self._device.facts)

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
            if (following := stages[-1].expected_results()) is None:
                break
            values = following
        return stages
