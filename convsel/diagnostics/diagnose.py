"""Replaying a fault report in several ways, to find what caused the fault."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from convsel.diagnostics import oclgrind
from convsel.diagnostics.oclgrind import Place
from convsel.diagnostics.sandbox import Sandbox
from convsel.diagnostics.shrink import shrink
from convsel.diagnostics.trials import (
    SIMULATED_FLOPS,
    Data,
    Trial,
    attempt,
    facts_of,
    first_departure,
)
from convsel.errors import ArgumentError, ConvselError, Fault, KernelFault
from convsel.problem.problem import ConvProblem
from convsel.reference.hard_data import KINDS
from convsel.runtime.lookup import DeviceLike, device_name, devices, find_device
from convsel.runtime.reports import TENSORS_FILE, Report, read_report
from convsel.runtime.sources import kernels_digest, origins, source_of

Verdict = Literal[
    "bad input", "kernel bug", "compiler or driver bug", "exhausted resources", "not reproduced"
]

_EXHAUSTED = re.compile("OUT_OF_RESOURCES|OUT_OF_HOST_MEMORY|MEM_OBJECT_ALLOCATION_FAILURE")


@dataclass(frozen=True)
class Diagnosis:
    """The conclusion of `diagnose`.

    Attributes
    ----------
    verdict : str
        "bad input", "kernel bug", "compiler or driver bug", "exhausted resources" or
        "not reproduced".
    evidence : tuple of str
        What each replay showed.
    file : str or None
        For a kernel bug, the file in ``cl_kernels/``, if it is known.
    line : int or None
        The line in that file.

    Examples
    --------
    >>> from convsel import Diagnosis
    >>> print(Diagnosis("kernel bug", ("Oclgrind: invalid write",), "direct/dense.cl", 42))
    Oclgrind: invalid write
    Verdict: kernel bug at direct/dense.cl:42
    """

    verdict: Verdict
    evidence: tuple[str, ...]
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line}" if self.file else ""
        return "\n".join([*self.evidence, f"Verdict: {self.verdict}{place}"])


def replay(report: str | os.PathLike[str], *, device: DeviceLike = None) -> None:
    """Run the convolution of a fault report again, in this process.

    It uses the report's data if it has any, and otherwise each kind of the fuzzer's data.

    Parameters
    ----------
    report : str or path
        The folder of a fault report, or its ``report.json``. `KernelFault.report` is such a folder.
    device : Device, str, or a pyopencl device or queue, optional
        Where to replay it. The default is the reported device if this machine has it, and
        otherwise the default device.

    Raises
    ------
    KernelFault
        If the fault occurs again.
    ArgumentError
        If the report cannot be read.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     layer = convsel.configure((1, 4, 8, 8), (4, 4, 3, 3))
    ... except convsel.KernelFault as fault:
    ...     convsel.replay(fault.report, device="pocl")  # does another driver fail too?
    """
    found, folder = read_report(report)
    target = find_device(device or _same_device(found.device.identity))
    for trial in _trials(found, folder):
        if fault := attempt(replace(trial, facts=target.facts), target).fault:
            raise KernelFault(f"{trial.variant} on {target.name}: {fault}", folder, fault)


def diagnose(
    report: str | os.PathLike[str], *, device: DeviceLike = None, timeout: float = 120
) -> Diagnosis:
    """Find the cause of a fault by replaying its report in child processes.

    The convolution is replayed on the device, again there without optimisation, and under the
    Oclgrind simulator if that is installed.

    Parameters
    ----------
    report : str or path
        The folder of a fault report, or its ``report.json``. `KernelFault.report` is such a folder.
    device : Device, str, or a pyopencl device or queue, optional
        Where to replay it. The default is the reported device if this machine has it, and
        otherwise the default device.
    timeout : float, default 120
        The seconds after which one replay counts as a hang.

    Returns
    -------
    Diagnosis
        The verdict and its evidence.

    Raises
    ------
    ArgumentError
        If the report cannot be read.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     layer = convsel.configure((1, 4, 8, 8), (4, 4, 3, 3))
    ... except convsel.KernelFault as fault:
    ...     print(convsel.diagnose(fault.report).verdict)
    """
    return _Diagnoser(*read_report(report), device_name(device), timeout).conclude()


def _same_device(identity: str) -> str | None:
    """The name of the device with that identity, if this machine has one."""
    return next((each.name for each in devices() if each.facts.identity == identity), None)


def _trials(report: Report, folder: Path) -> list[Trial]:
    """The report's own data if it has any, and otherwise each kind of hard data."""
    data: list[Data] = [(kind, 0) for kind in KINDS]
    if (folder / TENSORS_FILE).exists():
        data = [folder.resolve() / TENSORS_FILE]
    elif report.data:
        data = [report.data]
    problem = ConvProblem.parse(report.problem)
    return [Trial(problem, report.variant, d, report.device, report.max_workspace) for d in data]


class _Diagnoser:
    def __init__(self, report: Report, folder: Path, device: str | None, timeout: float) -> None:
        self._report, self._folder, self._device, self._timeout = report, folder, device, timeout
        self._evidence = [f"Reported: {report.variant} on {report.device.name}: {report.fault}"]
        self._unoptimised_passes = False

    def conclude(self) -> Diagnosis:
        reported = self._report.fault
        if reported.bad_input:
            return self._verdict("bad input", f"Accuracy is not promised, as {reported.bad_input}")
        try:
            trials = _trials(self._report, self._folder)
        except ArgumentError as error:
            return self._verdict("bad input", f"The problem is not valid: {error}")
        if self._report.kernels != kernels_digest():
            self._evidence.append("The installed kernels differ from the report's, and are used")
        trial, native = self._on_device(trials)
        simulated, finished = self._simulate(trial)
        if simulated:
            return self._kernel_bug(trial, simulated, oclgrind.NAME)
        if any(_EXHAUSTED.search(fault.error) for fault in (native, reported) if fault):
            return self._verdict("exhausted resources", "Try a smaller batch or max_workspace")
        if native is None:
            return self._verdict("not reproduced")
        if finished or self._unoptimised_passes:
            return self._verdict("compiler or driver bug")
        self._evidence.append("Without the simulator's word, the driver is not ruled out")
        return self._kernel_bug(trial, native, self._device)

    def _on_device(self, trials: list[Trial]) -> tuple[Trial, Fault | None]:
        """The first trial that fails, made small enough to simulate if it still fails then."""
        with Sandbox(self._device, self._timeout) as sandbox:
            if self._device is None and not sandbox.simulated:
                self._device = sandbox.device = sandbox.call(
                    _same_device, self._report.device.identity, timed=False
                )
            name, facts = sandbox.call(facts_of, self._device, timed=False)
            for trial in trials:
                local = replace(trial, facts=facts)
                try:
                    local.job()
                except ArgumentError as error:
                    self._evidence.append(f"On {name}: it cannot run there: {error!s:.200}")
                    return trials[0], None
                if fault := sandbox.attempt(local).fault:
                    break
            else:
                self._evidence.append(f"On {name}: it passes")
                return trials[0], None
            self._evidence.append(f"On {name}: {fault}")
            if local.problem.flops > SIMULATED_FLOPS / 100 and fault.kind != "hang":
                local, fault = shrink(
                    local, fault, sandbox.attempt, self._timeout / 4, sizes_only=True
                )
                self._evidence.append(f"The smallest failing size is {local.problem}")
        unoptimised = {"PYOPENCL_BUILD_OPTIONS": "-cl-opt-disable"}
        with Sandbox(self._device, self._timeout, unoptimised) as sandbox:
            again = sandbox.attempt(local).fault
        self._unoptimised_passes = again is None
        self._evidence.append(f"Without optimisation: {again or 'it passes'}")
        return local, fault

    def _simulate(self, trial: Trial) -> tuple[Fault | None, bool]:
        """The fault that Oclgrind finds, if any, and whether it ran to the end."""
        try:
            trial.check_simulable()
            with Sandbox(oclgrind.NAME, self._timeout) as sandbox:
                fault = sandbox.attempt(trial).fault
        except ConvselError as error:
            self._evidence.append(f"Under Oclgrind: not run, as {error!s:.200}")
            return None, False
        self._evidence.append(f"Under Oclgrind: {fault or 'it passes'}")
        if fault and fault.kind in ("hang", "crash", "launch"):
            return None, False
        return fault, True

    def _kernel_bug(self, trial: Trial, fault: Fault, device: str | None) -> Diagnosis:
        place = oclgrind.place_in(f"{fault.error}\n{fault.log}")
        kernel = fault.kernel
        if place is None and fault.kind == "wrong-result":
            with Sandbox(device, self._timeout) as sandbox, suppress(ConvselError):
                if departure := sandbox.call(first_departure, trial, device):
                    kernel, _, difference = departure
                    self._evidence.append(f"The first stage to depart is {kernel}: {difference}")
        place = place or _start_of(kernel, trial)
        found = self._verdict("kernel bug")
        return replace(found, file=place.file, line=place.line) if place else found

    def _verdict(self, verdict: Verdict, *more: str) -> Diagnosis:
        return Diagnosis(verdict, (*self._evidence, *more))


def _start_of(kernel: str | None, trial: Trial) -> Place | None:
    """Where a kernel's definition starts; without a name, the one that writes the output."""
    job = trial.job()
    for launch in reversed(job.plan.prepare + job.plan.run):
        if kernel in (None, launch.kernel):
            for file, line, text in origins(source_of(launch.program.path, launch.program.defines)):
                if f" void {launch.kernel}(" in text:
                    return Place(file, line)
    return None
