"""`Watch`: whether the tensors that a graph has folded are still as they were."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from convsel.frontends.torch.running.frozen import sample_of
from convsel.frontends.torch.running.sites import perform
from convsel.plan.plan import View
from convsel.runtime.cuda.modules import KernelCall
from convsel.runtime.cuda.streams import Event
from convsel.runtime.lookup import cuda_device
from convsel.runtime.sources import source_of

_GROUP_SIZE = 1024


class Watch:
    """It compares addresses and versions, all of each vector, and a value of each filter."""

    def __init__(self, tensors: list[Any]) -> None:
        self._versioned = [at for at, each in enumerate(tensors) if not each.is_inference()]
        self._stamp = self._stamp_of(tensors)
        on_host, on_gpus = defaultdict(list), defaultdict(list)
        for sample in map(sample_of, tensors):
            if sample.is_cpu:
                on_host[sample.dtype].append(sample.numpy())
            else:
                on_gpus[sample.device].append(sample)
        self._on_host = [(own, np.concatenate(own)) for own in on_host.values()]
        self._has_gpus = bool(on_gpus)
        self._was_captured = self._has_gpus and torch.cuda.is_current_stream_capturing()
        self._on_gpus = [] if self._was_captured else [*map(_GpuWatch, on_gpus.values())]

    def has_changed(self, tensors: list[Any]) -> bool:
        """As far as can be told without waiting for a GPU. What a capture folded is not there."""
        if self._was_captured and not torch.cuda.is_current_stream_capturing():
            return True
        return self._stamp_of(tensors) != self._stamp or not all(
            np.array_equal(np.concatenate(own), first) for own, first in self._on_host
        )

    def ask_gpu(self) -> Callable[[], bool]:
        """Start the comparison there. Its answer waits for no work that is started later."""
        if not self._has_gpus or torch.cuda.is_current_stream_capturing():
            return bool
        asked = [(each, each.ask()) for each in self._on_gpus]
        return lambda: sum(each.answer(event) for each, event in asked) > 0

    def _stamp_of(self, tensors: list[Any]) -> object:
        versions = [tensors[at]._version for at in self._versioned]
        return [each.data_ptr() for each in tensors], versions


class _GpuWatch:
    """One launch of cl_kernels/common/compare.cl, which answers in the host's memory."""

    def __init__(self, samples: list[Any]) -> None:
        place, rows, start = samples[0].device, [], 0
        for each in samples:
            width = each.element_size()
            rows.append((each.data_ptr(), each.stride(0) * width, width, each.nbytes, start))
            start += each.nbytes
        copies = (each.clone(memory_format=torch.contiguous_format) for each in samples)
        tensors = {
            "originals": torch.cat([each.view(torch.uint8) for each in copies]),
            "samples": torch.tensor(rows, device=place),
            "changed": torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True),
        }
        torch.cuda.current_stream(place).synchronize()  # any stream may ask
        self._held, self._changed = (samples, tensors), tensors["changed"].numpy()
        self._addresses = {name: each.data_ptr() for name, each in tensors.items()}
        self._device = cuda_device(place.index)
        module = self._device.module(source_of("common/compare.cl", {}))
        arguments = View("samples"), View("originals"), View("changed")
        self._kernel = KernelCall(module, "compare", (len(rows),), _GROUP_SIZE, arguments)

    def ask(self) -> Event:
        def work(scratch: int, stream: int) -> Event:
            self._kernel.start(self._addresses, stream)
            return Event(self._device.context, stream)

        return perform(self._device, 0, self, self._held, work)

    def answer(self, asked: Event) -> bool:
        asked.wait()
        return bool(self._changed[0])
