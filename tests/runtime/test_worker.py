"""A worker process turns crashes and hangs into errors, and starts wherever Python runs."""

import multiprocessing
import os
import subprocess
import sys
import time

import psutil
import pytest

from convsel.runtime.processes.worker import Worker, WorkerCrashed, WorkerTimedOut
from tests.cases import ROOT

pytestmark = pytest.mark.lowest_versions


def test_it_returns_results_exceptions_and_output_without_importing_convsel(capfd):
    with Worker({"GREETING": "hello"}) as worker:
        assert worker.call(os.getenv, "GREETING") == "hello"
        with pytest.raises(ValueError, match="invalid literal"):
            worker.call(int, "x")
        worker.call(os.write, 1, b"from a driver")
        assert worker.output() == "from a driver"
        assert not worker.call(lambda: "convsel" in sys.modules)
    assert tuple(capfd.readouterr()) == ("", "")


def test_a_crash_names_its_signal():
    with Worker({}) as worker, pytest.raises(WorkerCrashed, match="SIGABRT"):
        worker.call(os.abort)


def test_a_hang_kills_the_process():
    with Worker({}) as worker:
        pid = worker.call(os.getpid)
        with pytest.raises(WorkerTimedOut, match=r"no answer in 0\.1 s"):
            worker.call(time.sleep, 60, timeout=0.1)
        assert not psutil.pid_exists(pid)


def test_a_daemon_can_start_one(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    with Worker({}) as worker:
        assert worker.call(os.getppid) == os.getpid()
    assert multiprocessing.current_process().daemon


def test_it_neither_runs_the_main_module_nor_outlives_it(tmp_path):
    (script := tmp_path / "main.py").write_text(
        "import os; from convsel.runtime.processes.worker import Worker\n"
        "worker = Worker({}); print(worker.call(os.getpid), flush=True); os._exit(0)"
    )
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]),
        "TMPDIR": str(tmp_path),
    }
    # The output ends only when all that share it have exited, which waits for the worker.
    done = subprocess.run(
        [sys.executable, script], env=variables, capture_output=True, text=True, timeout=120
    )
    assert len(done.stdout.split()) == 1, done.stderr
