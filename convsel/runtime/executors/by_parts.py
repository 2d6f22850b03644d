"""Running a joined plan one part at a time."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from convsel.plan.plan import Role
from convsel.runtime.executors.launches import BoundLaunch
from convsel.runtime.executors.opencl import OpenCLExecutor
from convsel.runtime.tensors.arrays import AnyArray, fill_buffer


class PartsExecutor(OpenCLExecutor):
    """A part is one of the plans that were joined last."""

    def prepare_part(self, part: str) -> None:
        """Make one part's prepared buffers."""
        with self._device.lock, self._faults():
            self._launcher.start(self._preparing[part])

    def run_timed(self, inputs: Sequence[AnyArray]) -> dict[str, float]:
        """Each part's seconds by the wall clock, with a wait after it. The outputs are dropped."""
        seconds = {}
        with self._device.lock, self._faults():
            buffers = self._plan.having(Role.INPUT) + self._plan.having(Role.OUTPUT)
            ends = [self._staged(f"end {i}", each.size) for i, each in enumerate(buffers)]
            for end, values in zip(ends, inputs, strict=False):
                fill_buffer(self._queue, end, values)
            self._queue.finish()
            for part, launches in _by_part(self._run).items():
                start = time.perf_counter()
                self._launcher.start(launches, ends)
                self._queue.finish()
                seconds[part] = time.perf_counter() - start
        return seconds

    @cached_property
    def _preparing(self) -> dict[str, list[BoundLaunch]]:
        return _by_part(self._prepare)


def _by_part(launches: list[BoundLaunch]) -> dict[str, list[BoundLaunch]]:
    parts = defaultdict[str, list[BoundLaunch]](list)
    for bound in launches:
        parts[bound.launch.part.partition(".")[0]].append(bound)
    return parts
