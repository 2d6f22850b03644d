"""The commands that take many problems: explain, tune and bench."""

from dataclasses import replace
from functools import cache, partial
from typing import Annotated

from typer import Option

from convsel.cli.cluster import executor_at
from convsel.cli.networks import bench_model
from convsel.cli.options import (
    DeviceName,
    Html,
    Json,
    Limits,
    MaxWorkspace,
    Methods,
    Problems,
    Scheduler,
)
from convsel.cli.reporting import Explainer, report
from convsel.errors import AccuracyError, UnsupportedError
from convsel.frontends.acl import queries
from convsel.frontends.acl.request import Request
from convsel.problem.problem import ConvProblem
from convsel.runtime.device import Device
from convsel.runtime.lookup import find_device
from convsel.runtime.progress import with_progress
from convsel.selection.constraints import constraints_of
from convsel.selection.result import Selection, best_per_method
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from convsel.tuning import tuner
from convsel.tuning.bench import Bench
from convsel.tuning.search import exclusive_device
from convsel.tuning.timer import InterleavedTimer
from convsel.workloads.findings import Findings, Row
from convsel.workloads.workload import Skipped, Workload

_BENCH_LAPS = 7
_BENCH_SPAN = 0.01


def explain(
    problems: Problems,
    limits: Limits,
    target: Annotated[
        str | None, Option(help="Hardware that need not be present: mali-g76, nvidia-h100, ...")
    ] = None,
    html: Html = None,
    json: Json = False,
) -> None:
    """Say which method each convolution gets, and why."""
    workload = problems.read()
    where = target_facts(target).name if target else find_device(limits.device).name
    explainer = partial(queries.explain, target=target, **limits.keywords)
    rows = _rows(workload, cache(explainer))
    report(Findings(rows, workload.skipped, where), explainer, html, json)


def tune(
    problems: Problems,
    mode: Annotated[str, Option(help="rapid, normal or exhaustive.")] = "normal",
    seconds: Annotated[float | None, Option(help="A budget for all the problems.")] = None,
    force: Annotated[bool, Option("--force", help="Measure tuned problems again.")] = False,
    device: DeviceName = None,
    method: Methods = None,
    max_workspace: MaxWorkspace = None,
    scheduler: Scheduler = None,
    html: Html = None,
    json: Json = False,
) -> None:
    """Time each convolution's variants, and store the results for later selection."""
    workload, limits = problems.read(), Limits(device, method, None, max_workspace)
    # The workers' device need not be here, and NumPy can say as well what no device could run.
    facts = find_device("numpy" if scheduler else device).facts
    allowed = constraints_of(method or None, None, max_workspace)
    entries = [row.entry for row in _rows(workload, lambda p: select(p, facts, allowed).selection)]
    explainer = partial(queries.explain, **limits.keywords)
    with executor_at(scheduler) as executor:
        selections = tuner.tune(
            [entry.problem for entry in entries],
            mode=mode,
            seconds=seconds,
            method=method or None,
            max_workspace=max_workspace,
            device=device,
            executor=executor,
            force=force,
        )
    where = "the workers" if scheduler else find_device(device).name
    rows = list(map(Row, entries, selections))
    report(Findings(rows, workload.skipped, where), None if scheduler else explainer, html, json)


def bench(
    problems: Problems,
    limits: Limits,
    every_method: Annotated[
        bool, Option("--all", help="Also time each other method's best.")
    ] = False,
    html: Html = None,
    json: Json = False,
) -> None:
    """Check and time each convolution as it is selected. Nothing is stored.

    One .onnx model is also run as a whole, with the time of each node.
    """
    workload, device = problems.read(), find_device(limits.device)
    with exclusive_device(device):
        network = bench_model(problems, limits)
        rows = _rows(workload, cache(partial(_timed, device, limits, every_method)))
    findings = Findings(rows, workload.skipped, device.name, checked=True)
    report(findings, partial(queries.explain, **limits.keywords), html, json, network)


def _timed(device: Device, limits: Limits, every_method: bool, problem: ConvProblem) -> Selection:
    if not problem.batch:
        raise UnsupportedError("the batch is 0, which leaves nothing to time")
    choice = Request.of(problem, None, limits.keywords).choose(device)
    bench = Bench(device, problem)
    timer = InterleavedTimer(bench, _BENCH_SPAN)
    for job in best_per_method(choice.jobs).values() if every_method else choice.jobs[:1]:
        if violation := bench.violation(run := bench.load(job)):
            raise AccuracyError(f"{job.name} is wrong for {problem}: {violation}")
        timer.add(job.name, run)
    for _ in range(_BENCH_LAPS):
        timer.time_round()
    times = {variant: timing.seconds for variant, timing in timer.timings().items()}
    timed = [replace(c, measured_seconds=times.get(c.variant)) for c in choice.selection.candidates]
    return replace(choice.selection, candidates=tuple(timed))


def _rows(workload: Workload, explainer: Explainer) -> list[Row]:
    """Select for each layer. One that no allowed method can run is added to the skipped ones."""
    rows = []
    for entry in with_progress(workload.entries, "Layers", len(workload.entries)):
        try:
            rows.append(Row(entry, explainer(entry.problem)))
        except UnsupportedError as error:
            workload.skipped.append(Skipped.of(entry.name or str(entry.problem), error))
    return rows
