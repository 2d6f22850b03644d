"""`InferenceGraph`: a functional ATen graph whose partitions run on convsel's engine."""

import weakref
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any

import torch

from convsel import engine
from convsel.frontends.torch.backend.aten import find_constants
from convsel.frontends.torch.backend.cuda_graphs import Recordings, capture_device, getter_of
from convsel.frontends.torch.backend.fused_partition import FusedPartition
from convsel.frontends.torch.backend.partitioning import (
    PARTITION_RUNNER,
    Partition,
    bypass_dispatcher,
    extract_partitions,
    has_other_work,
)
from convsel.frontends.torch.backend.snapshot import Snapshot
from convsel.frontends.torch.backend.views import simplify_views
from convsel.frontends.torch.running.devices import device_of
from convsel.frontends.torch.running.threads import call_with_threads

_MOST_QUICK_CHANGES = 8
_SETTLING_CALLS = 16
"""Folding and packing the weights takes as long as many calls do. So once the weights have changed
`_MOST_QUICK_CHANGES` times in a row within this many calls, as those of a model in training do,
the partitions run unfused until the weights have stayed the same for this many."""


class _Weights:
    """One set of values of the parameters, and the partitions that are compiled with them.

    `on_release` is called when the storage of one of the parameters is freed.
    """

    def __init__(
        self, partitions: list[Partition], arguments: Sequence[Any], on_release: Callable[..., None]
    ) -> None:
        positions = _parameter_positions(partitions)
        parameters = [arguments[position] for position in positions]
        self.snapshot, self.calls = Snapshot(parameters), 0
        copies = dict(zip(positions, self.snapshot.copies, strict=True))
        self.recordings: Recordings | None = None
        self.partitions = [FusedPartition(each, copies) for each in partitions]
        self._storages = [weakref.ref(each.untyped_storage(), on_release) for each in parameters]
        """These are never read. A weak reference calls its callback only while it is alive."""


class InferenceGraph:
    """The parameters are inputs of the graph, so one graph may serve several modules of a class.

    `static_inputs` are their positions. `compile_rest` is given the graph once the partitions have
    been cut out of it. With `freezing`, parameters that stay where they are count as unchanged.
    Inductor's freezing makes them attributes, which are the first `attribute_count` inputs and
    never change.
    With `cuda_graphs`, a call that has more to do than one partition is replayed as a CUDA graph.
    """

    def __init__(
        self,
        module: Any,
        examples: Sequence[Any],
        static_inputs: Sequence[int],
        attribute_count: int,
        *,
        compile_rest: Callable[[Any, list[Any]], Any],
        freezing: bool,
        torch_threads: int | None,
        cuda_graphs: bool,
    ) -> None:
        graph = module.graph
        simplify_views(graph)
        inputs = graph.find_nodes(op="placeholder")
        constants = find_constants(graph, [inputs[position] for position in static_inputs])
        self._partitions = partitions = extract_partitions(graph, constants)
        graph.eliminate_dead_code()
        positions = _parameter_positions(partitions)
        self._parameters_among = getter_of(positions)
        self._parameters_are_attributes = all(position < attribute_count for position in positions)
        self._on_gpu = any(torch.is_tensor(each) and each.is_cuda for each in examples)
        self._may_run_twice = not any(map(_has_side_effects, graph.nodes))
        self._rest_positions = [
            position for position, node in enumerate(inputs) if node.users or node not in constants
        ]
        for node in constants.intersection(inputs):
            if not node.users:
                graph.erase_node(node)
        if not (has_rest := has_other_work(graph)):
            bypass_dispatcher(graph)
            self._rest = torch.fx.GraphModule(module, graph).forward  # a lazy module's is slower
        module.recompile()
        is_recorded = cuda_graphs and (has_rest or len(partitions) > 1)
        self._capture_device = capture_device(module) if is_recorded else None
        self._static_inputs = {at for at in static_inputs if torch.is_tensor(examples[at])}
        if has_rest:
            self._rest = _call_with_runner(
                lambda number, tensors: partitions[number].run_fake(tensors),
                partial(compile_rest, module, [examples[at] for at in self._rest_positions]),
            )
        self._freezing, self._torch_threads = freezing, torch_threads
        self._weights: dict[tuple[int, ...], _Weights] = {}
        self._quick_changes = 0
        self._frozen: tuple[list[int], _Weights | None] = [], None
        """The identities of the last call's parameters, and their weights if those are frozen."""

    def __call__(self, *arguments: Any) -> Any:
        if weights := self._still_frozen(arguments):
            weights.calls += 1
            return self._run(arguments, weights)
        parameters = self._parameters_among(arguments)
        weights = self._weights.get(key := _key_of(parameters))
        is_frozen = self._freezing and weights is not None and weights.snapshot.is_at(parameters)
        self._frozen = (list(map(id, parameters)), weights) if is_frozen else ([], None)
        if self._is_capturing():
            # A replay cannot ask the host whether the weights have changed, so it must read them.
            return self._run(arguments, weights if is_frozen else None)
        if weights is not None:
            weights.calls += 1
            if is_frozen:
                return self._run(arguments, weights)
            differs = weights.snapshot.start_comparison(parameters)
            # A GPU is given its work before the host waits for its answer.
            if self._on_gpu and self._may_run_twice and self._if_settled(weights):
                results = self._run(arguments, weights)
                if not differs():
                    return results
            elif not differs():
                return self._run(arguments, self._if_settled(weights))
            self._drop(key)
        on_release = partial(_drop_weights, weakref.ref(self), key)
        weights = self._weights[key] = _Weights(self._partitions, arguments, on_release)
        if self._if_settled(weights):
            return self._run(arguments, weights)
        for partition in weights.partitions:
            partition.record_unfused(arguments, "the weights keep changing")
        return self._run(arguments, None)

    def _still_frozen(self, arguments: Sequence[Any]) -> _Weights | None:
        """Return the last call's frozen weights if this call has the same parameters."""
        identities, weights = self._frozen
        if not weights or self._parameters_are_attributes:
            return weights
        parameters = self._parameters_among(arguments)
        is_same = list(map(id, parameters)) == identities and weights.snapshot.is_at(parameters)
        return weights if is_same else None

    def _is_capturing(self) -> bool:
        return self._on_gpu and bool(torch.cuda.is_current_stream_capturing())

    def _if_settled(self, weights: _Weights) -> _Weights | None:
        """Return the weights if they are worth packing."""
        if weights.calls == _SETTLING_CALLS:
            self._quick_changes = 0
        is_settled = self._quick_changes < _MOST_QUICK_CHANGES or weights.calls >= _SETTLING_CALLS
        return weights if is_settled else None

    def _drop(self, key: tuple[int, ...]) -> None:
        weights, self._frozen = self._weights.pop(key, None), ([], None)
        if weights is not None and weights.calls < _SETTLING_CALLS:
            self._quick_changes += 1

    def _run(self, arguments: Sequence[Any], weights: _Weights | None) -> Any:
        """Run the graph, or replay it if that is wanted and the caller is not capturing."""
        place = self._capture_device
        if (
            not (place and weights)
            or self._is_capturing()
            or engine.is_checking(device_of(place, ""))
        ):
            return self._launch(weights, arguments)
        if weights.recordings is None:
            weights.recordings = Recordings(place, self._static_inputs, len(arguments))
        return weights.recordings.run(partial(self._launch, weights), arguments)

    def _launch(self, weights: _Weights | None, arguments: Sequence[Any]) -> Any:
        """Without `weights`, the partitions run unfused on the parameters among the arguments."""

        def run_partition(number: int, inputs: list[Any]) -> list[Any]:
            if weights and (outputs := weights.partitions[number].run(inputs, arguments)):
                return outputs
            partition = self._partitions[number]
            return partition.run_unfused(inputs, [arguments[at] for at in partition.parameters])

        operands = map(arguments.__getitem__, self._rest_positions)
        if self._torch_threads is None:
            return _call_with_runner(run_partition, self._rest, *operands)
        limited = partial(call_with_threads, self._torch_threads, self._rest)
        return _call_with_runner(run_partition, limited, *operands)


def _call_with_runner(
    runner: Callable[[int, list[Any]], list[Any]], call: Callable[..., Any], *arguments: Any
) -> Any:
    """The call has a context of its own, so even an interrupt leaves nothing behind."""
    context = copy_context()
    context.run(PARTITION_RUNNER.set, runner)
    return context.run(call, *arguments)


def _key_of(parameters: Sequence[Any]) -> tuple[int, ...]:
    """Storages outlive both the tensors that wrap them and a move of their memory."""
    storages = map(torch.Tensor.untyped_storage, parameters)
    return *map(id, storages), *map(torch.Tensor.storage_offset, parameters)


def _parameter_positions(partitions: list[Partition]) -> list[int]:
    return sorted({position for each in partitions for position in each.parameters})


def _has_side_effects(node: Any) -> bool:
    """Drawing random numbers is one, and an operator from outside ATen may have any."""
    if node.op != "call_function" or not hasattr(node.target, "namespace"):
        return False
    return node.target.namespace not in ("aten", "prims", "convsel") or bool(node.is_impure())


def _drop_weights(graph: weakref.ref[InferenceGraph], key: tuple[int, ...], storage: Any) -> None:
    if (alive := graph()) is not None:
        alive._drop(key)
