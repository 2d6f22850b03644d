"""`Snapshot`: a copy of a model's parameters, and the comparison of all their bytes with it.

Addresses and version counters miss edits through `.data`, through NumPy and from other processes,
so only the bytes themselves can show that packed weights are still right.
"""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import torch

from convsel import engine
from convsel.frontends.torch.running.devices import device_of
from convsel.frontends.torch.running.launch import launch
from convsel.frontends.torch.running.tensors import memory_of
from convsel.plan.plan import Buffer, Launch, Plan, Program, Role, View
from convsel.plan.sizes import round_up

_ALIGNMENT = 64
_GROUP_SIZE = 256
_CHUNK_BYTES = 2**15
"""What one work-group compares. Smaller chunks fill a GPU better, and need a longer table."""
_FEWEST_BYTES_FOR_A_KERNEL = 2**20
"""One thread compares fewer in about the time that it takes to wake the others."""
_HOST_BYTES_PER_SECOND = 15e9

_Range: TypeAlias = tuple[int, int, int]
"""The address of an original, that of its copy, and their size in bytes."""


class Snapshot:
    """It owns its copies, and keeps neither the original tensors nor views of their memory."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._layouts = list(map(_layout_of, tensors))
        self.copies: list[Any] = [None] * len(tensors)
        """A tensor like each original."""
        self._indices = defaultdict[Any, list[int]](list)
        for index, tensor in enumerate(tensors):
            self._indices[tensor.device].append(index)
        for device, indices in self._indices.items():
            originals = [tensors[index] for index in indices]
            for index, copy in zip(indices, _copy_together(originals, device), strict=True):
                self.copies[index] = copy
        self._tracked = self._track(tensors)

    def is_at(self, tensors: Sequence[Any]) -> bool:
        """Return whether some tensors lie where those that were last compared did."""
        return _addresses_of(tensors) == self._tracked[0]

    def start_comparison(self, tensors: Sequence[Any]) -> Callable[[], bool]:
        """Return a function that tells whether any byte differs. Only it waits for a GPU."""
        addresses, comparisons = self._tracked
        if _addresses_of(tensors) != addresses:
            if list(map(_layout_of, tensors)) != self._layouts:
                return lambda: True
            _, comparisons = self._tracked = self._track(tensors)
        answers = [comparison.start() for comparison in comparisons]
        return lambda: sum(answer() for answer in answers) > 0  # every GPU is waited for

    def _track(self, tensors: Sequence[Any]) -> tuple[list[int], list[Any]]:
        comparisons = []
        for device, indices in self._indices.items():
            originals = [_bytes_of(tensors[index]) for index in indices]
            ranges = [
                (original.data_ptr(), self.copies[index].data_ptr(), len(original))
                for index, original in zip(indices, originals, strict=True)
            ]
            comparisons.append(_comparison_of(ranges, device))
        return _addresses_of(tensors), comparisons


class _LibraryComparison:
    """The C library's `memcmp`, on this thread."""

    def __init__(self, ranges: list[_Range]) -> None:
        self._columns = list(zip(*ranges, strict=True))

    def start(self) -> Callable[[], bool]:
        differs = any(map(_memcmp(), *self._columns))
        return lambda: differs


class _KernelComparison:
    """One launch of cl_kernels/common/compare.cl. A GPU answers in pinned host memory."""

    def __init__(self, ranges: list[_Range], place: Any) -> None:
        chunks = [
            (original + start, copy + start, min(_CHUNK_BYTES, size - start))
            for original, copy, size in ranges
            for start in range(0, size or 1, _CHUNK_BYTES)
        ]
        self._place, self._on_gpu = place, place.type == "cuda"
        self._table = torch.tensor(chunks, dtype=torch.int64, device=place)
        self._differs = torch.zeros(
            len(chunks), dtype=torch.int32, device="cpu", pin_memory=self._on_gpu
        )
        self._executable = _compile_comparison(len(chunks), device_of(place, ""))
        self._seconds = sum(size for *_, size in ranges) / _HOST_BYTES_PER_SECOND
        if self._on_gpu:
            torch.cuda.current_stream(place).synchronize()  # so that any stream may compare

    def start(self) -> Callable[[], bool]:
        device = device_of(self._place, "")  # `set_num_threads` gives the host another
        if device is not self._executable.device and _reads_host_memory(device):
            self._executable = _compile_comparison(len(self._table), device)
        launch(self._executable, [self._table], [self._differs], self._seconds)
        finished = torch.cuda.current_stream(self._place).record_event() if self._on_gpu else None
        return partial(self._answer, finished)

    def _answer(self, finished: Any) -> bool:
        if finished is not None:
            finished.synchronize()
        return bool(self._differs.numpy().any())


def _compile_comparison(chunks: int, device: engine.Device) -> engine.BoundExecutable:
    buffers = (
        Buffer("chunks", 3 * 8 * chunks, Role.INPUT),
        Buffer("differs", 4 * chunks, Role.OUTPUT),
    )
    views = {each.name: View(each.name) for each in buffers}
    group_size = 1 if device.facts.kind == "cpu" else _GROUP_SIZE
    compare = Launch(Program("common/compare.cl"), "compare", views, (chunks,), group_size)
    return engine.compile_plan(Plan(buffers, (), (compare,)), device)


def _comparison_of(ranges: list[_Range], place: Any) -> _KernelComparison | _LibraryComparison:
    """On the host, a kernel has all the cores, if the device can read the host's addresses."""
    is_large = sum(size for *_, size in ranges) >= _FEWEST_BYTES_FOR_A_KERNEL
    if place.type == "cuda" or (is_large and _reads_host_memory(device_of(place, ""))):
        return _KernelComparison(ranges, place)
    return _LibraryComparison(ranges)


def _reads_host_memory(device: Any) -> bool:
    return bool(getattr(device, "takes_host_pointers", False) and device.facts.kind == "cpu")


def _copy_together(tensors: list[Any], device: Any) -> list[Any]:
    """One block holds all the copies. On the host it is NumPy's, which asks for huge pages."""
    originals = list(map(_bytes_of, tensors))
    *starts, size = accumulate((round_up(len(each), _ALIGNMENT) for each in originals), initial=0)
    if device.type == "cpu":
        block = torch.from_numpy(np.empty(size + _ALIGNMENT, np.uint8))
    else:
        block = torch.empty(size + _ALIGNMENT, dtype=torch.uint8, device=device)
    copies = []
    for tensor, original, start in zip(tensors, originals, starts, strict=True):
        elements = block[start : start + len(original)].copy_(original).view(tensor.dtype)
        copies.append(elements.as_strided(tensor.shape, tensor.stride()))
    return copies


def _bytes_of(tensor: Any) -> Any:
    return memory_of(tensor.detach()).view(torch.uint8)


def _layout_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device


def _addresses_of(tensors: Sequence[Any]) -> list[int]:
    return list(map(torch.Tensor.data_ptr, tensors))


@cache
def _memcmp() -> Any:
    """It keeps the GIL, as to give that up and take it back costs more than most calls do."""
    memcmp = ctypes.PyDLL(None).memcmp
    memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
    return memcmp
