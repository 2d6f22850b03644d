"""`Sandbox`: trials in a worker process, where a crash or a hang becomes a `Fault`."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

from convsel.diagnostics import oclgrind
from convsel.diagnostics.trials import Outcome, Trial, attempt, prepare
from convsel.errors import Fault
from convsel.methods.method import Method
from convsel.methods.registry import METHODS
from convsel.runtime.processes.worker import Worker, WorkerCrashed, WorkerTimedOut

_Result = TypeVar("_Result")


class Sandbox:
    """Runs trials on one device. A fault that may have damaged the process gets a new one."""

    def __init__(
        self, device: str | None, timeout: float, variables: Mapping[str, str] | None = None
    ) -> None:
        self.device, self.timeout = device, timeout
        named = device or os.environ.get("CONVSEL_DEVICE", "")
        self.simulated = oclgrind.NAME in named.lower()
        self._variables = {
            **(oclgrind.environment() if self.simulated else {}),
            **(variables or {}),
        }
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stop()

    def attempt(self, trial: Trial) -> Outcome:
        """Run a trial. An error that Oclgrind prints is a fault even if the result is right."""
        self.call(prepare, trial, timed=False)  # a slow oracle must not count as a hang
        worker = self._running_worker()
        try:
            outcome = worker.call(attempt, trial, self.device, timeout=self.timeout)
        except WorkerTimedOut as error:
            outcome = Outcome(Fault("hang", str(error)))
        except WorkerCrashed as error:
            outcome = Outcome(Fault("crash", str(error), log=worker.output().strip()[-500:]))
        if self.simulated and (message := oclgrind.first_error(worker.output())):
            outcome = Outcome(Fault("bad-access", message))
        if outcome.fault and outcome.fault.kind not in ("wrong-result", "build"):
            self._stop()
        return outcome

    def call(
        self, function: Callable[..., _Result], *arguments: Any, timed: bool = True
    ) -> _Result:
        """Return a function's result from the worker. Raises `WorkerError` if that is lost."""
        timeout = self.timeout if timed else None
        try:
            return self._running_worker().call(function, *arguments, timeout=timeout)
        except (WorkerCrashed, WorkerTimedOut):
            self._stop()
            raise

    def _running_worker(self) -> Worker:
        if self._worker is None:
            self._worker = Worker(self._variables)
            self._worker.call(_register_methods, METHODS)
        return self._worker

    def _stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


def _register_methods(methods: list[Method]) -> None:
    """Give the worker the parent's methods, which may include some from outside convsel."""
    METHODS[:] = methods
