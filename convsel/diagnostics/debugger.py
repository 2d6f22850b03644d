"""Stopping in a kernel under Oclgrind's interactive debugger."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from convsel.diagnostics import oclgrind
from convsel.diagnostics.oclgrind import Place
from convsel.diagnostics.trials import Trial
from convsel.errors import ArgumentError
from convsel.reference.hard_data import hard_data
from convsel.runtime.jobs import GuardedJob, feed
from convsel.runtime.lookup import matching
from convsel.runtime.processes.worker import import_variables
from convsel.runtime.sources import origins, source_of
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import device_views
from convsel.selection.profiles import CPU_PROFILE
from convsel.selection.targets import target_facts


def parse_place(text: str) -> Place:
    """Parse a breakpoint of the form FILE:LINE."""
    if not (found := re.fullmatch(r"(.+):(\d+)", text)):
        raise ArgumentError(f"a breakpoint reads FILE:LINE, as in direct/dense.cl:30, not {text!r}")
    return Place(found[1].replace("\\", "/").rpartition("cl_kernels/")[2], int(found[2]))


def trial_reaching(trial: Trial, variants: Sequence[str], place: Place, pinned: bool) -> Trial:
    """The trial with the first variant that has the line, the portable GPU ones coming last."""
    if trial.facts.kind == "numpy":
        trial, variants = replace(trial, facts=target_facts(CPU_PROFILE)), []
    if not pinned:
        shapes = device_views(trial.facts)
        limits = Constraints(max_workspace=trial.max_workspace)
        more = [job.name for f in shapes for job in eligible_jobs(trial.problem, f, limits)[0]]
        variants = [*variants, *more]
    errors = []
    for candidate in (replace(trial, variant=v) for v in dict.fromkeys(variants)):
        if not candidate.job().variant.is_portable:
            continue
        try:
            _breakpoint(candidate, place)
        except ArgumentError as error:
            errors.append(error)
        else:
            return candidate
    raise (
        errors[0]
        if errors
        else ArgumentError("Oclgrind runs only plain OpenCL C, not NVIDIA's variants")
    )


def _breakpoint(trial: Trial, place: Place) -> tuple[int, int]:
    """The number of the launch to stop in, and the line in its program's whole source."""
    job, files = trial.job(), set[str]()
    launches = list(enumerate(job.plan.prepare + job.plan.run))
    found = []
    # A header's line is wanted in the run, rather than in the packing that includes it too.
    for number, launch in launches[len(job.plan.prepare) :] + launches[: len(job.plan.prepare)]:
        inside = None
        for index, (file, line, text) in enumerate(
            origins(source_of(launch.program.path, launch.program.defines))
        ):
            files.add(file)
            if defined := re.match(r"(?:kernel|KERNEL|GROUP_KERNEL) void (\w+)", text):
                inside = defined[1]
            elif text.startswith("}"):
                inside = None
            named = f"/{file}".endswith(f"/{place.file}")
            if named and line == place.line and inside in (None, launch.kernel):
                found.append((number, index + 1))
    if not found:
        raise ArgumentError(
            f"{trial.variant} does not run {place.file}:{place.line}; its files are"
            f" {', '.join(sorted(filter(None, files)))}"
        )
    return found[0]


def debug(trial: Trial, place: Place, commands: IO[str], output: IO[str] | None = None) -> int:
    """Run to a line, hand over to `commands`, and return the child's exit status."""
    launch, line = _breakpoint(trial, place)
    assert not isinstance(trial.data, Path)
    tensors = hard_data(trial.problem, *trial.data)
    # Oclgrind's debugger reads the process's standard input, so this cannot be a `Worker`.
    command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
    variables = {**os.environ, **import_variables()}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "trial").write_bytes(pickle.dumps((trial, tensors)))
        variables |= oclgrind.environment() | {"OCLGRIND_INTERACTIVE": "1"}
        variables["PYOPENCL_BUILD_OPTIONS"] = "-cl-opt-disable"
        del variables["OCLGRIND_DATA_RACES"]
        child = subprocess.Popen(
            [*command, path], stdin=subprocess.PIPE, stdout=output, env=variables, text=True
        )

        def relay() -> None:
            assert child.stdin
            with suppress(OSError), child.stdin as pipe:
                # The debugger stops at the start of every launch.
                print("continue\n" * launch + f"break {line}\ncontinue", file=pipe, flush=True)
                for typed in commands:
                    print(typed.rstrip("\n"), file=pipe, flush=True)

        threading.Thread(target=relay, daemon=True).start()
        return child.wait()


def serve() -> None:
    """The main function of the child process, which runs the trial under the debugger."""
    trial, (x, w, b) = pickle.loads(Path(sys.argv[1]).read_bytes())
    device = matching(oclgrind.NAME)[0]  # not proved, as the debugger would stop in that kernel
    device.queue  # noqa: B018 - this starts it
    build = device.program
    device.program = lambda source: build(_debuggable(source))  # type: ignore[assignment]
    executor = GuardedJob(device, trial.job(), reported=False)
    for _ in executor.steps(feed(executor, executor.job.problem, x, w, b), 0):
        pass


def _debuggable(source: str) -> str:
    """Adapt a source for the debugger: no inlining, and line numbers of the whole source."""
    plain = re.sub(r"\brestrict\b|__attribute__\(\(always_inline\)\)", "", source)
    return plain.replace("#line ", "// ")
