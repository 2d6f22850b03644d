"""Fault reports. They are written from host data only, as the device may no longer work."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, AwareDatetime, BaseModel

from convsel.errors import ArgumentError, Fault, KernelFault
from convsel.plan.plan import Launch, Role
from convsel.problem.describe import argument_errors
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem_string import migrate_stored
from convsel.runtime.folders import cache_folder
from convsel.runtime.sources import kernels_digest, source_of
from convsel.selection.job import Job

VERSION = 1
REPORTS_KEPT = 50
TENSORS_FILE = "tensors.npz"
_MAX_BYTES = 16 * 2**20
_LAUNCHES_LISTED = 64

_REPRO = '''\
"""Replays the convolution of the report.json beside this file, and fails if the fault recurs.

`convsel diagnose` on this folder also looks for the cause.
"""

from pathlib import Path

import convsel

convsel.replay(Path(__file__).parent)
print("The fault did not recur.")
'''

Tensors = Mapping[str, NDArray[Any]]


class ReportedLaunch(BaseModel, defer_build=True):
    """One kernel launch. `source` names the report's file that holds its whole program."""

    kernel: str
    file: str
    source: str
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    arguments: tuple[str | int, ...]


class _Header(BaseModel, defer_build=True):
    format: Literal["convsel-fault"] = "convsel-fault"
    version: int = VERSION


class Report(_Header):
    """The contents of report.json."""

    time: AwareDatetime
    fault: Fault
    device: DeviceFacts
    problem: Annotated[str, AfterValidator(migrate_stored)]
    method: str
    variant: str
    max_workspace: int | None
    kernels: str
    """A digest of all the kernels' source."""
    buffers: dict[str, int]
    launches: list[ReportedLaunch]
    data: tuple[str, int] | None = None
    """The kind and seed of the fuzzer's data."""


def kernel_fault(
    facts: DeviceFacts,
    job: Job,
    fault: Fault,
    tensors: Tensors | None = None,
    reported: bool = True,
) -> KernelFault:
    """Write a fault's report, and return the error to raise."""
    folder = write_report(facts, job, fault, tensors) if reported else None
    message = f"{job.name} on {facts.name}: {fault}"
    if folder:
        message += f"; `convsel diagnose {folder}` looks for the cause"
    return KernelFault(message, folder, fault)


@contextmanager
def reported_if_fatal(facts: DeviceFacts, job: Job, tensors: Tensors | None) -> Iterator[None]:
    """Write a report first and remove it afterwards, so that it stays if the process dies."""
    folder = write_report(facts, job, Fault("crash", "the process ended during the call"), tensors)
    try:
        yield
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def write_report(
    facts: DeviceFacts,
    job: Job,
    fault: Fault,
    tensors: Tensors | None = None,
    data: tuple[str, int] | None = None,
) -> Path | None:
    """Write a report and return its folder. Failing to write gives None, to not hide the fault."""
    plan, sources = job.plan, dict[str, str]()

    def described(launch: Launch) -> ReportedLaunch:
        text = source_of(launch.program.path, launch.program.defines)
        return ReportedLaunch(
            kernel=launch.kernel,
            file=launch.program.path,
            source=sources.setdefault(text, f"{len(sources) + 1}-{Path(launch.program.path).name}"),
            global_size=launch.global_size,
            local_size=launch.local_size,
            arguments=launch.listed_arguments,
        )

    report = Report(
        time=datetime.now(UTC),
        fault=fault,
        device=facts,
        problem=str(job.problem),
        method=job.method,
        variant=job.name,
        max_workspace=job.max_workspace,
        kernels=kernels_digest(),
        buffers={each.name: each.size for each in plan.buffers if each.role is not Role.CONSTANT},
        launches=[described(each) for each in (plan.prepare + plan.run)[:_LAUNCHES_LISTED]],
        data=data,
    )
    files = {name: text for text, name in sources.items()}
    files |= {"repro.py": _REPRO, "report.json": report.model_dump_json(indent=1)}
    try:
        (parent := cache_folder() / "faults").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{report.time:%Y%m%d-%H%M%S-%f}-", dir=parent))
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        if tensors and is_set("CONVSEL_REPORT_TENSORS"):
            np.savez(folder / TENSORS_FILE, allow_pickle=False, **tensors)
        for old in sorted(parent.glob("*-*-*-*"))[:-REPORTS_KEPT]:
            shutil.rmtree(old, ignore_errors=True)
    except OSError:
        return None
    return folder


def read_report(path: str | os.PathLike[str]) -> tuple[Report, Path]:
    """Read a report, given its folder or its report.json, and return it with its folder."""
    folder = Path(path).parent if Path(path).is_file() else Path(path)
    file = folder / "report.json"
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise ArgumentError(f"it is larger than the limit of {_MAX_BYTES:,} bytes")
        text = file.read_text(encoding="utf-8-sig")
        with argument_errors():
            if (version := _Header.model_validate_json(text).version) > VERSION:
                raise ArgumentError(f"it has version {version} of the format; upgrade convsel")
            return Report.model_validate_json(text), folder
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read the fault report {file}: {error!s:.300}") from None


def is_set(variable: str) -> bool:
    """Whether a switch in the environment is on."""
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")
