"""The commands that look for faults: fuzz, diagnose and debug."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from convsel.cli import output
from convsel.cli.cluster import executor_at
from convsel.cli.options import DeviceName, Json, Layout, Limits, Methods, Problems, Scheduler
from convsel.diagnostics import debugger
from convsel.diagnostics.diagnose import diagnose as diagnose_report
from convsel.diagnostics.fuzz import FORMS
from convsel.diagnostics.fuzz import fuzz as run_fuzzer
from convsel.diagnostics.trials import Trial
from convsel.frontends.acl.queries import explain
from convsel.problem.quantization import with_scales
from convsel.runtime.lookup import find_device
from convsel.workloads.model_formats import refuse_other_model_format

Timeout = Annotated[float, Option(help="Seconds after which one run counts as a hang.")]


def fuzz(
    cases: Annotated[int | None, Option(help="How many problems to draw.")] = None,
    seed: int = 0,
    seconds: Annotated[float | None, Option(help="Stop after this long.")] = None,
    cases_per_layer: Annotated[int, Option(help="Cases that share one set of builds.")] = 8,
    variants_per_layer: Annotated[
        int | None, Option(help="Run only so many of a layer's variants, to reach more layers.")
    ] = None,
    method: Methods = None,
    variant: Annotated[str | None, Option(help="Only variants with this in their name.")] = None,
    dtype: Annotated[str | None, Option("--type", "--dtype", help="Only this input type.")] = None,
    layout: Layout = None,
    form: Annotated[str | None, Option(help=f"Only one of {', '.join(FORMS)}.")] = None,
    device: DeviceName = None,
    jobs: Annotated[int, Option(min=1, help="Child processes at once.")] = 1,
    scheduler: Scheduler = None,
    timeout: Timeout = 120,
    json: Json = False,
) -> None:
    """Run drawn problems through every variant against the oracle. A failure exits with 1."""
    with executor_at(scheduler, jobs) as executor:
        result = run_fuzzer(
            cases,
            seed,
            seconds=seconds,
            cases_per_layer=cases_per_layer,
            variants_per_layer=variants_per_layer,
            method=method or None,
            variant=variant,
            data_type="qasymm8" if dtype == "int8" else dtype,
            data_layout=layout,
            form=form,
            device=device,
            executor=executor,
            timeout=timeout,
        )
    if json:
        worst = [{"method": m, "type": t, "error": e} for (m, t), e in sorted(result.worst.items())]
        failures = [vars(each) | {"problem": str(each.problem)} for each in result.failures]
        counts = {
            n: getattr(result, n) for n in ("cases", "problems", "layers", "runs", "variants")
        }
        output.show_json(counts | {"worst": worst, "failures": failures})
    else:
        output.show(result)
    raise Exit(0 if result else 1)


def diagnose(
    report: Annotated[Path, Argument(help="A fault report's folder.")],
    device: DeviceName = None,
    timeout: Timeout = 120,
    json: Json = False,
) -> None:
    """Replay a fault report, also unoptimised and under Oclgrind, and name the cause."""
    refuse_other_model_format(report)
    (output.show_json if json else output.show)(
        diagnose_report(report, device=device, timeout=timeout)
    )


def debug(
    problems: Problems,
    limits: Limits,
    where: Annotated[str, Option("--break", help="FILE:LINE in cl_kernels/.")],
    data: Annotated[str, Option(help="A kind of data, as for inspect.")] = "random",
    seed: Annotated[int, Option(min=0)] = 0,
    json: Json = False,
) -> None:
    """Stop in a kernel under Oclgrind. Its commands include print, lmem, gmem, step and help."""
    problem, place = with_scales(problems.one()), debugger.parse_place(where)
    variants = [each.variant for each in explain(problem, **limits.keywords).candidates]
    trial = Trial(
        problem,
        variants[0],
        (data, seed),
        find_device(limits.device).facts_for(problem.data_type),
        limits.max_workspace,
    )
    trial = debugger.trial_reaching(trial, variants, place, pinned=bool(limits.variant))
    if not json:
        print(f"{trial.variant}, stopping at {place.file}:{place.line}", flush=True)
        raise Exit(debugger.debug(trial, place, sys.stdin))
    with tempfile.TemporaryFile("w+") as transcript:
        status = debugger.debug(trial, place, sys.stdin, transcript)
        transcript.seek(0)
        output.show_json({"variant": trial.variant, **vars(place), "output": transcript.read()})
    raise Exit(status)
