import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from dataclasses import replace

import pytest

import convsel
from convsel.tuning.store import default_store
from tests.cases import problem

PROBLEMS = [replace(problem("src=1x5x9x8 filters=6x3x3"), batch=n) for n in range(1, 7)]


class Faltering(Executor):
    """Loses its second job."""

    jobs = 0

    def submit(self, function, *arguments):
        future, self.jobs = Future(), self.jobs + 1
        if self.jobs == 2:
            future.set_exception(ConnectionError("gone"))
        else:
            future.set_result(function(*arguments))
        return future


def test_a_lost_job_loses_no_other(cache):
    with pytest.raises(convsel.WorkerError, match=r"1 of 3 .* gone"):
        convsel.tune(PROBLEMS[:3], mode="rapid", device="numpy", executor=Faltering())
    assert len(default_store().everything()) == 2


@pytest.mark.slow
def test_records_come_back_under_the_workers_device(cache, tmp_path, monkeypatch):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with monkeypatch.context() as worker:
            worker.setenv("CONVSEL_CACHE_DIR", str(tmp_path / "worker"))
            worker.setenv("CONVSEL_DEVICE", "numpy")
            pool.submit(os.getpid).result()
        (selection,) = convsel.tune(PROBLEMS[0], mode="rapid", executor=pool)
    assert [each.device for each in default_store().everything()] == ["numpy x1 (numpy)"]
    assert convsel.explain(PROBLEMS[0], device="numpy") == selection


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_that_loses_a_worker(cache, cli, tmp_path):
    from distributed import Client, LocalCluster

    variables = {"CONVSEL_CACHE_DIR": str(tmp_path / "workers"), "CONVSEL_DEVICE": "numpy"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            env=variables,
        ) as cluster,
        Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())

        def kill_after_the_first_record():
            while not list(cache.glob("tuning/*/*.json")):
                time.sleep(0.01)
            os.kill(victim, signal.SIGKILL)

        (killer := threading.Thread(target=kill_after_the_first_record, daemon=True)).start()
        status, out, _ = cli("tune", *PROBLEMS, "--scheduler", cluster.scheduler_address)
        killer.join(1)
        assert (status, out.count("tuned:"), killer.is_alive()) == (0, 6, False)
        assert {(r.device, r.problem) for r in default_store().everything()} == {
            ("numpy x1 (numpy)", str(p)) for p in PROBLEMS
        }
        status, out, _ = cli("fuzz", "--cases", 16, "--scheduler", cluster.scheduler_address)
        assert status == 0 and out.startswith("16 cases")
