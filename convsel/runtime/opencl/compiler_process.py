"""`CompilerProcess`: a device's compiler in a worker, where it runs in parallel and may abort."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import pyopencl as cl

from convsel.errors import WorkerError
from convsel.runtime.opencl.environment import driver_settings
from convsel.runtime.processes import tasks
from convsel.runtime.processes.worker import Worker

_Result = TypeVar("_Result")


class CompilerProcess(Worker):
    """A worker that has the same device open. Any failure is a `WorkerError`."""

    def __init__(self, device: cl.Device) -> None:
        self._identity = tasks.identity_of(device)
        with driver_settings():
            variables = {**os.environ, "PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1"}
        super().__init__(variables | {"PYTHONWARNINGS": "ignore"})

    def start(self) -> None:
        """Start the process, and wait until it has found the device."""
        self._call(tasks.open_device, self._identity)

    def build(self, source: str, options: list[str], wants_binary: bool) -> bytes:
        """Build a program, which also leaves it in any cache of the driver's."""
        return self._call(tasks.build_program, source, options, wants_binary)

    def run(self, source: str, options: list[str], data: bytes) -> bytes:
        """Return `data` after one work-item of a program's only kernel has worked on it."""
        return self._call(tasks.build_program, source, options, False, data)

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return self.call(function, *arguments)
        except Exception as error:
            raise WorkerError(f"the compiler's process failed: {error}") from error
