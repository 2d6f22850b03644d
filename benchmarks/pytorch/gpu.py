"""Times whole models on a GPU against `torch.compile`: `python -m benchmarks.pytorch.gpu`.

Each side of each case has a process of its own, and many compile at once. Once both sides of a case
are ready and right, all other processes are paused, and the two take turns.
"""

import argparse
import json
import multiprocessing
import os
import signal
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from benchmarks.pytorch.gpu_sides import SETTINGS, SIDES, Case, Side, limit_threads
from benchmarks.pytorch.models import MODELS

_TURN_SECONDS = 0.03


def serve(case: Case, name: str, threads: int, pipe: Connection) -> None:
    """Compile and check one side, and then call the methods that the parent asks for."""
    os.setsid()
    limit_threads(threads)
    side = Side(case, name)
    pipe.send(side.first_call)
    while True:
        method, *arguments = pipe.recv()
        pipe.send(getattr(side, method)(*arguments))


class Worker:
    """The process of one side. `threads` limits its compilers."""

    def __init__(self, case: Case, side: str, threads: int) -> None:
        self.case, self.side, self.first_call = case, side, None
        self.pipe, other = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("forkserver").Process(
            target=serve, args=(case, side, threads, other)
        )
        self.process.start()
        other.close()

    def ask(self, *request: Any) -> Any:
        self.pipe.send(request)
        return self.pipe.recv()

    def signal(self, number: int) -> None:
        """Send a signal to the process and to its compilers."""
        assert self.process.pid
        with suppress(ProcessLookupError):
            os.kill(self.process.pid, number)
            os.killpg(self.process.pid, number)


@contextmanager
def paused(workers: list[Worker]) -> Iterator[None]:
    """Leave the cores and the GPU to the others."""
    for each in workers:
        each.signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for each in workers:
            each.signal(signal.SIGCONT)


def measure(sides: list[Worker], given: argparse.Namespace) -> dict[str, float]:
    """Print a case's line, and return the median of each side's turns."""
    samples = defaultdict(list)
    for _ in range(given.rounds + 1):  # the first is dropped
        for each in sides:
            samples[each.side].append(each.ask("seconds", _TURN_SECONDS))
    times = {side: statistics.median(turns[1:]) for side, turns in samples.items()}
    cells = (f"{w.side} {times[w.side] * 1e3:.3f} ms ({w.first_call})" for w in sides)
    print(f"{sides[0].case}: {ratio_of(times):.2f}; {'; '.join(cells)}", flush=True)
    for each in sides if given.kernels else ():
        with given.kernels.open("a") as file:
            print(json.dumps([*each.case, each.side, each.ask("kernels")]), file=file)
    return times


def ratio_of(times: dict[str, float]) -> float:
    """The time of PyTorch's fastest side over that of convsel's."""
    own = [seconds for side, seconds in times.items() if side.startswith("backend")]
    peers = [seconds for side, seconds in times.items() if not side.startswith("backend")]
    return min(peers) / min(own) if own and peers else float("nan")


def run_cases(cases: list[Case], given: argparse.Namespace) -> dict[Case, float]:
    """Return the ratio of each case whose sides all ran."""
    waiting = deque((case, side) for case in cases for side in given.sides)
    workers, ratios, end = list[Worker](), {}, time.monotonic() + given.limit
    try:
        while (waiting or workers) and time.monotonic() < end:
            while waiting and sum(each.first_call is None for each in workers) < given.jobs:
                workers.append(Worker(*waiting.popleft(), given.threads))
            ready = wait([each.pipe for each in workers], 1)
            if not (worker := next((each for each in workers if each.pipe in ready), None)):
                continue
            sides = [each for each in workers if each.case == worker.case]
            others = [each for each in workers if each not in sides]
            try:
                worker.first_call = worker.pipe.recv()
                if sum(each.first_call is not None for each in sides) < len(given.sides):
                    continue
                with paused(others):
                    ratios[worker.case] = ratio_of(measure(sides, given))
            except EOFError:
                print(f"{worker.case}: failed", flush=True)
                waiting = deque(each for each in waiting if each[0] != worker.case)
            for each in sides:
                each.signal(signal.SIGKILL)
            for each in sides:
                each.process.join()  # its GPU context is gone before the next case is timed
            workers = others
    finally:
        for each in workers:
            each.signal(signal.SIGKILL)
    return ratios


def main() -> None:
    """Print each case's ratio and times, and then the geometric mean of each setting."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help="MODEL or MODEL:SETTING")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=["graphs", "backend-graphs"])
    parser.add_argument(
        "--jobs",
        type=int,
        default=os.cpu_count(),
        help="sides that compile at once; fewer need less of the GPU's memory",
    )
    parser.add_argument("--threads", type=int, default=1, help="for each side's compilers")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--limit", type=float, default=3600, help="seconds for the whole run")
    parser.add_argument("--kernels", type=Path, help="a file for each side's kernels and times")
    given = parser.parse_args()
    named = (each.split(":") for each in given.models)
    cases = [Case(model, setting) for model, *own in named for setting in own or given.settings]
    multiprocessing.set_forkserver_preload(["torch", "sympy"])
    ratios = run_cases(cases, given)
    for setting in dict.fromkeys(case.setting for case in ratios):
        found = [ratio for case, ratio in ratios.items() if case.setting == setting]
        mean = statistics.geometric_mean(found)
        print(f"{setting}: {mean:.2f} over {len(found)} models, worst {min(found):.2f}")
    if missing := [str(case) for case in cases if case not in ratios]:
        raise SystemExit(f"not measured: {', '.join(missing)}")


if __name__ == "__main__":
    main()
