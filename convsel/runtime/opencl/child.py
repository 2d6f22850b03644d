"""`Child`: the same device in another process, which may build at the same time, or abort."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from typing import Self

import pyopencl as cl

from convsel.runtime.opencl import child_main
from convsel.runtime.opencl.environment import driver_settings


class Child:
    """Any failure is an `OSError`, and ends it."""

    def __init__(self, device: cl.Device) -> None:
        if getattr(sys, "frozen", False) or not sys.executable:
            raise ChildProcessError("this program has no Python to start")
        self._identity = child_main.identity(device)
        with driver_settings():
            variables = {**os.environ, "PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1"}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, map(str, sys.path)))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-Wignore", child_main.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=variables,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
        with suppress(OSError):
            self._process.__exit__(None, None, None)

    def kill(self) -> None:
        """End it, and so any question that another thread is waiting on."""
        self._process.kill()

    def start(self) -> None:
        """Wait until it has found the device."""
        self._ask(self._identity)

    def build(self, source: str, options: list[str], wants_binary: bool) -> bytes:
        """Build a program, which also leaves it in any cache of the driver's."""
        return self._ask((source, options, wants_binary, b""))

    def run(self, source: str, options: list[str], data: bytes) -> bytes:
        """Some data, after one work-item of a program's only kernel has worked on it."""
        return self._ask((source, options, False, data))

    def _ask(self, question: object) -> bytes:
        to, back = self._process.stdin, self._process.stdout
        assert to is not None
        assert back is not None
        pickle.dump(question, to)
        to.flush()
        try:
            answer: bytes = pickle.load(back)
        except (EOFError, pickle.UnpicklingError):
            raise ChildProcessError("the child process has ended") from None
        return answer
