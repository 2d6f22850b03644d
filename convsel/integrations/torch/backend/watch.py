"""`Watch`: whether the tensors that a graph has folded are still as they were."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from convsel.integrations.torch.running.frozen import sample_of


class Watch:
    """It compares addresses and versions, all of each vector, and a value of each filter."""

    def __init__(self, tensors: list[Any]) -> None:
        self._versioned = [at for at, each in enumerate(tensors) if not each.is_inference()]
        self._stamp = self._stamp_of(tensors)
        kinds = defaultdict(list)
        for sample in map(sample_of, tensors):
            kinds[sample.device, sample.dtype, sample.is_contiguous()].append(sample)
        views = [[each.numpy() for each in own] for own in kinds.values() if own[0].is_cpu]
        self._on_host = [(own, np.concatenate(own)) for own in views]
        self._on_gpu = [(own, torch.cat(own)) for own in kinds.values() if not own[0].is_cpu]

    def has_changed(self, tensors: list[Any]) -> bool:
        """As far as can be told without waiting for a GPU."""
        return self._stamp_of(tensors) != self._stamp or not all(
            np.array_equal(np.concatenate(own), first) for own, first in self._on_host
        )

    def ask_gpu(self) -> Callable[[], bool]:
        """Start the comparison there. Its answer waits for no work that is started later."""
        if not self._on_gpu or torch.cuda.is_current_stream_capturing():
            return bool
        answers, events = [], []
        for own, first in self._on_gpu:
            answers.append((torch.cat(own) != first).any().to("cpu", non_blocking=True))
        for device in {first.device for _, first in self._on_gpu}:
            events.append(torch.cuda.current_stream(device).record_event())

        def has_changed() -> bool:
            for event in events:
                event.synchronize()
            return any(answers)

        return has_changed

    def _stamp_of(self, tensors: list[Any]) -> object:
        versions = [tensors[at]._version for at in self._versioned]
        return [each.data_ptr() for each in tensors], versions
