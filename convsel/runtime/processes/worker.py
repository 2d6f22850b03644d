"""`Worker`: one child process that calls functions, and reports a crash or a hang as an error."""

import multiprocessing
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

from convsel.errors import WorkerError
from convsel.runtime.processes import tasks

_Result = TypeVar("_Result")

_starting = threading.Lock()


class WorkerCrashed(WorkerError):
    """The process died, or could not be started."""


class WorkerTimedOut(WorkerError):
    """A call took too long, and the process was killed."""


def import_variables() -> dict[str, str]:
    """The environment variables with which a new Python imports what this one does."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}


class Worker:
    """A loky executor with one process, which starts at the first call.

    `variables` are added to its environment. It never imports the program's main module.
    """

    def __init__(self, variables: Mapping[str, str]) -> None:
        # A compiler's memory grows, which loky would take for a leak and answer with a restart.
        settings = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18", "PYTHONFAULTHANDLER": ""}
        self._variables = {**variables, **import_variables(), **settings}
        self._log = tempfile.NamedTemporaryFile("a+b", suffix=".log")  # noqa: SIM115
        self._executor: Any = None
        self._killed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def call(
        self, function: Callable[..., _Result], *arguments: Any, timeout: float | None = None
    ) -> _Result:
        """Return a function's result from the process, or raise its exception."""
        try:
            future: Future[_Result] = self._submit(function, *arguments)
        except Exception as error:  # for example, where the system has no semaphores
            raise WorkerCrashed(f"the process is not running: {error}") from error
        if not wait([future], timeout and min(timeout, threading.TIMEOUT_MAX)).done:
            self.kill()
            raise WorkerTimedOut(f"no answer in {timeout:g} s")
        if isinstance(failure := future.exception(), BrokenExecutor):
            status = re.search(r"exit codes of the workers are \{(.+)\}", str(failure))
            raise WorkerCrashed(f"the process died ({status[1] if status else failure})") from None
        return future.result()

    def output(self) -> str:
        """What the process printed during the last call, up to 1 MiB."""
        self._log.seek(0)
        return self._log.read(2**20).decode(errors="replace")

    def kill(self) -> None:
        """End the process, and so any call that another thread is waiting for."""
        with _starting:
            self._killed = True
        if self._executor:
            self._executor.shutdown(kill_workers=True)

    def close(self) -> None:
        """End the process, and delete its output."""
        self.kill()
        with suppress(OSError):
            self._log.close()

    def _submit(self, function: Callable[..., _Result], *arguments: Any) -> Any:
        import cloudpickle
        import loky

        if getattr(sys, "frozen", False) or not sys.executable:
            raise RuntimeError("this program has no Python to start")
        with _starting, _children_allowed():
            if self._killed:
                raise RuntimeError("it was killed")
            if self._executor is None:
                cloudpickle.register_pickle_by_value(tasks)
                self._executor = loky.ProcessPoolExecutor(
                    1,
                    initializer=tasks.initialize,
                    initargs=(self._log.name, os.getpid()),
                    env=self._variables,
                )
            self._log.truncate(0)
            return self._executor.submit(function, *arguments)


@contextmanager
def _children_allowed() -> Iterator[None]:
    """Let a daemon, such as a worker of Dask or of a PyTorch data loader, start a process.

    Python forbids that because the process could be orphaned, but a worker exits with its parent.
    """
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    try:
        yield
    finally:
        process.daemon = was_daemon
