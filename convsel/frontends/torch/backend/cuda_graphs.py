"""Replaying an inference graph, with its partitions and Inductor's kernels, as one CUDA graph."""

import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from operator import itemgetter
from typing import Any

import torch

from convsel import engine
from convsel.frontends.torch.private_api import current_cuda_stream, is_cuda_graph_safe
from convsel.frontends.torch.running.devices import precision_settings
from convsel.frontends.torch.running.tensors import memory_of

_MOST_RECORDINGS = 32
"""Each keeps a copy of its inputs and outputs. Any further sizes run without a CUDA graph."""


def capture_device(module: Any) -> Any:
    """Return the one GPU that a graph uses, or None if the graph cannot be captured."""
    values = (node.meta.get("val") for node in module.graph.nodes)
    devices = {each.device for each in values if torch.is_tensor(each)}
    has_branches = any(True for _ in module.children())
    if len(devices) != 1 or has_branches or not is_cuda_graph_safe(module):
        return None
    (device,) = devices
    return device if device.type == "cuda" else None


def getter_of(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a quick way to pick arguments. A small model's time goes to its many parameters."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda arguments: [arguments[position] for position in positions]


class Recordings:
    """The CUDA graphs of a function, one for each stream and each set of sizes.

    The arguments at `static` positions are read where they lie, and the others are copied. So are
    the results, which therefore stay valid after the next call.
    """

    def __init__(self, device: Any, static: Collection[int], count: int) -> None:
        self._device, self._static_among = device, getter_of(sorted(static))
        self._changing = [position for position in range(count) if position not in static]
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._pools: dict[int, tuple[Any, Any]] = {}
        """The stream that captures for each stream, and the memory that its graphs share."""
        self._lock = threading.Lock()

    def run(self, function: Callable[[Sequence[Any]], Any], arguments: Sequence[Any]) -> Any:
        """Return `function(arguments)`. It is recorded at the second call with the same sizes."""
        stream = current_cuda_stream(self._device.index)
        addresses = map(torch.Tensor.data_ptr, self._static_among(arguments))
        sizes = (_sizes_of(arguments[position]) for position in self._changing)
        key = stream, torch.is_inference_mode_enabled(), precision_settings(), *addresses, *sizes
        with self._lock:
            if recording := self._recordings.get(key):
                return recording.replay(arguments)
            if key in self._recordings:
                recording = self._recordings[key] = self._record(function, arguments, stream)
                return recording.replay(arguments)
            results = function(arguments)
            if len(self._recordings) < _MOST_RECORDINGS:
                self._recordings[key] = None
            return results

    def _record(
        self, function: Callable[[Sequence[Any]], Any], arguments: Sequence[Any], stream: int
    ) -> "_Recording":
        with torch.cuda.device(self._device):
            side, pool = self._pools.get(stream) or (torch.cuda.Stream(), None)
            recording = _Recording(function, arguments, self._changing, side, pool)
        self._pools[stream] = side, recording.graph.pool()
        return recording


class _Recording:
    def __init__(
        self,
        function: Callable[[Sequence[Any]], Any],
        arguments: Sequence[Any],
        changing: list[int],
        stream: Any,
        pool: Any,
    ) -> None:
        copies, self._inputs = list(arguments), {}
        for position in changing:
            if torch.is_tensor(tensor := arguments[position]):
                self._inputs[position] = memory = memory_of(tensor).clone()
                copies[position] = memory.as_strided(tensor.shape, tensor.stride())
        self.graph = torch.cuda.CUDAGraph()
        with (
            engine.keeping_captured() as self._kernels_and_weights,
            torch.cuda.graph(self.graph, pool, stream, capture_error_mode="thread_local"),
        ):
            self._outputs = list(function(copies))
        self._storages = {
            each.untyped_storage(): None for each in self._outputs if torch.is_tensor(each)
        }

    def replay(self, arguments: Sequence[Any]) -> list[Any]:
        for position, memory in self._inputs.items():
            memory.copy_(memory_of(arguments[position]))
        self.graph.replay()
        # Whole storages are copied, so that outputs which are views of each other stay so.
        copies = {storage: storage.clone() for storage in self._storages}
        return [
            each.new_empty(0).set_(
                copies[each.untyped_storage()], each.storage_offset(), each.shape, each.stride()
            )
            if torch.is_tensor(each)
            else each
            for each in self._outputs
        ]


def _sizes_of(argument: Any) -> Hashable:
    return (argument.shape, argument.stride()) if torch.is_tensor(argument) else argument
