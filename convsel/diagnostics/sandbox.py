"""Trials in a child process, where a crash or a hang is a finding."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeVar

from convsel.diagnostics import oclgrind
from convsel.diagnostics.trials import Outcome, Trial, attempt, prepare
from convsel.errors import Fault, WorkerError
from convsel.methods.registry import METHODS

_Result = TypeVar("_Result")


class ChildLost(WorkerError):
    """The child died, or was stopped for taking too long."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(str(fault))
        self.fault = fault


def python_command(statement: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment of a new Python that imports what this one does."""
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    return [sys.executable, "-P", "-c", statement], {**os.environ, "PYTHONPATH": path}


class Sandbox:
    """One device in one child at a time. A child that has seen a fault is not used again."""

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
        self._child: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the sandbox

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._stop()
        self._log.close()

    def attempt(self, trial: Trial) -> Outcome:
        """Run a trial. Whatever the simulator complains of is a fault, right result or not."""
        self.call(prepare, trial, timed=False)  # a slow oracle is no hang of the kernel
        try:
            outcome = self.call(attempt, trial, self.device)
        except ChildLost as lost:
            outcome = Outcome(lost.fault)
        if self.simulated and (complaint := oclgrind.first_complaint(self._output())):
            outcome = Outcome(Fault("bad-access", complaint))
        harmless = outcome.fault is None or outcome.fault.kind in ("wrong-result", "build")
        if not harmless:
            self._stop()
        return outcome

    def call(
        self, function: Callable[..., _Result], *arguments: Any, timed: bool = True
    ) -> _Result:
        """The result of a module-level function in the child, or its exception."""
        child, late = self._child or self._start(), threading.Event()
        assert child.stdin and child.stdout

        def give_up() -> None:
            late.set()
            child.kill()

        self._log.truncate(0)
        (
            timer := threading.Timer(self.timeout if timed else threading.TIMEOUT_MAX, give_up)
        ).start()
        try:
            pickle.dump((function, arguments), child.stdin)
            child.stdin.flush()
            result, error = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = child.wait()
            self._stop()
            if late.is_set():
                raise ChildLost(Fault("hang", f"no answer in {self.timeout:g} s")) from None
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            last_words = self._output().strip()[-500:]
            raise ChildLost(Fault("crash", f"the process died ({cause})", log=last_words)) from None
        finally:
            timer.cancel()
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def _start(self) -> "subprocess.Popen[bytes]":
        command, variables = python_command(f"from {__name__} import serve; serve()")
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._log, env=variables | self._variables
        )
        assert self._child.stdin
        self._child.stdin.write(pickle.dumps(METHODS))
        return self._child

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError), child:
                child.kill()

    def _output(self) -> str:
        self._log.seek(0)
        return self._log.read(2**20).decode(errors="replace")


def serve() -> None:
    """The child's loop. What drivers print goes to standard error, clear of the answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError):
        METHODS[:] = pickle.load(sys.stdin.buffer)  # the parent may have added to them
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple[Any, Exception | None] = function(*arguments), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, answers)
            answers.flush()
