"""`tune`: many problems, here or on the workers of an executor."""

import math
import time
from collections.abc import Generator, Iterable
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import dataclass
from typing import TypeAlias

from convsel.errors import ArgumentError, WorkerError
from convsel.problem.enums import TuningMode
from convsel.problem.problem import ConvProblem
from convsel.runtime.lookup import DeviceLike, device_name, find_device
from convsel.runtime.threads import available_cores, set_num_threads, thread_limit
from convsel.selection.constraints import Constraints, MethodLike, constraints_of
from convsel.selection.result import Selection
from convsel.selection.selector import select
from convsel.tuning.lookup import load_tuning_data, valid_parts
from convsel.tuning.records import Record
from convsel.tuning.search import search
from convsel.tuning.store import default_store

_Results: TypeAlias = Generator[tuple[ConvProblem, Selection], None, None]


def tune(
    problems: Iterable[ConvProblem | str] | ConvProblem | str,
    *,
    mode: TuningMode | str = TuningMode.NORMAL,
    seconds: float | None = None,
    method: MethodLike = None,
    max_workspace: int | None = None,
    device: DeviceLike = None,
    executor: Executor | None = None,
    force: bool = False,
    progress: bool = True,
) -> list[Selection]:
    """Time the variants of each problem, and store the results for later selections.

    Each variant is checked against the reference before it is timed. Ctrl-C keeps what has been
    measured so far.

    Parameters
    ----------
    problems : iterable of ConvProblem or str
        The problems or their strings. A single one is accepted too.
    mode : TuningMode or str, default NORMAL
        How many variants to time.
    seconds : float, optional
        A time budget for the whole call. A build or run that has started is finished.
    method : ConvolutionMethod, str or a collection of them, optional
        The methods to time. The default is all of them.
    max_workspace : int, optional
        A limit on scratch memory, in bytes.
    device : Device, str, or a pyopencl device or queue, optional
        The device to tune for. Workers look it up by its name.
    executor : concurrent.futures.Executor, optional
        Workers to share the problems among. Each tunes for its own device.
    force : bool, default False
        Whether to measure a problem again that is already tuned in this mode or a higher one.
    progress : bool, default True
        Whether to show a progress bar in a terminal or a notebook.

    Returns
    -------
    list of Selection
        What is now selected for each problem, in order.

    Raises
    ------
    ArgumentError
        If a problem or an option is not valid.
    WorkerError
        If a worker failed. The results of the other problems are stored.

    Examples
    --------
    >>> import convsel
    >>> (selection,) = convsel.tune("src=1x5x9x8 filters=6x3x3", mode="rapid", device="numpy")
    >>> selection.source
    'tuned'
    """
    from convsel.runtime.progress import with_progress

    given = [problems] if isinstance(problems, ConvProblem | str) else list(problems)
    listed = [each if isinstance(each, ConvProblem) else ConvProblem.parse(each) for each in given]
    if seconds is not None and not seconds > 0:
        raise ArgumentError(f"seconds must be positive, not {seconds!r}")
    task = _Task(
        constraints_of(method, None, max_workspace),
        TuningMode(mode),
        force,
        time.time() + (seconds or math.inf),
        thread_limit(),
    )
    distinct, budget = list(dict.fromkeys(listed)), seconds or math.inf
    if executor is None:
        results = _tune_locally(task, distinct, device)
    else:
        results = _on_workers(task, distinct, budget, device_name(device), executor)
    with closing(results):
        found = dict(with_progress(results, "Tuning", len(distinct), progress))
    return [found[problem] for problem in listed]


@dataclass(frozen=True)
class _Task:
    constraints: Constraints
    mode: TuningMode
    force: bool
    deadline: float
    threads: int | None
    """The caller's limit, which holds on workers too. Dask would give each of them one thread."""

    def __call__(
        self, problem: ConvProblem, seconds: float, device: DeviceLike
    ) -> tuple[list[Record], Selection]:
        if thread_limit() != self.threads:
            set_num_threads(self.threads or available_cores())
        found, seconds = find_device(device), min(seconds, self.deadline - time.time())
        search(found, problem, self.constraints, self.mode, seconds, self.force)
        stored = default_store().find(found.facts.identity, problem.timing_key)
        records = [record for record in stored if valid_parts([record], found.facts)]
        tuning = load_tuning_data(problem, found.facts)
        return records, select(problem, found.facts, self.constraints, tuning).selection


def _tune_locally(task: _Task, problems: list[ConvProblem], device: DeviceLike) -> _Results:
    for done, problem in enumerate(problems):
        share = (task.deadline - time.time()) / (len(problems) - done)
        yield problem, task(problem, share, device)[1]


def _on_workers(
    task: _Task, problems: list[ConvProblem], seconds: float, device: str | None, executor: Executor
) -> _Results:
    """Tune on an executor. Each record is stored as it arrives, so a failure loses no other."""
    futures = {executor.submit(task, p, seconds / len(problems), device): p for p in problems}
    failures = []
    try:
        for future in as_completed(futures):
            try:
                records, selection = future.result()
            except Exception as error:  # each executor has its own for a lost worker
                failures.append((futures[future], error))
                continue
            for record in records:
                default_store().add(record)
            yield futures[future], selection
    finally:
        for future in futures:
            future.cancel()
    if failures:
        problem, cause = failures[0]
        raise WorkerError(
            f"{len(failures)} of {len(problems)} problems were not tuned; the others are stored."
            f" The first was {problem}: {type(cause).__name__}: {cause}"
        ) from cause
