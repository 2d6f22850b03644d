"""A `Trial`: one variant on one problem and its data, run under guard against the oracle."""

import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from convsel.engine.trace import trace
from convsel.errors import ArgumentError, DeviceError, Fault, KernelFault
from convsel.methods.registry import method_named
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.reference.accuracy import Contract
from convsel.reference.hard_data import Array, hard_data
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import Device
from convsel.runtime.jobs import GuardedJob, feed, run_once
from convsel.runtime.lookup import find_device
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.selection.constraints import Constraints
from convsel.selection.job import Job
from convsel.selection.selector import select

Data = tuple[str, int] | Path
"""A kind of hard data with its seed, or a file of the user's tensors."""

SIMULATED_FLOPS = 2e7
"""About what the simulator gets through in a minute."""


@dataclass(frozen=True)
class Trial:
    """One run to check. `facts` describe the device that it is planned for, even under Oclgrind."""

    problem: ConvProblem
    variant: str
    data: Data
    facts: DeviceFacts
    max_workspace: int | None = None

    def job(self) -> Job:
        """The job to run. Raises `UnsupportedError` if the variant does not accept the problem."""
        limits = Constraints(variant=self.variant, max_workspace=self.max_workspace)
        return select(self.problem, self.facts, limits).jobs[0]

    def check_simulable(self) -> None:
        """Raise `DeviceError` with the reason if Oclgrind cannot run this."""
        if self.facts.kind == "numpy" or not self.job().variant.is_portable:
            raise DeviceError("it runs only plain OpenCL C")
        if self.problem.flops > 10 * SIMULATED_FLOPS:
            raise DeviceError("the problem is too large for it")


@dataclass(frozen=True)
class Outcome:
    """A fault, or else the worst error as a share of what the contract allows."""

    fault: Fault | None = None
    error: float = 0.0


def facts_of(device: str | None) -> tuple[str, DeviceFacts]:
    """A device's full name and facts, for a process that should not open it itself."""
    found = find_device(device)
    return found.name, found.facts_for(DataType.QASYMM8)


def prepare(trial: Trial) -> None:
    """Compute the data and the oracle's result, so that `attempt` finds them cached."""
    _prepared(trial.problem, trial.data)


def attempt(trial: Trial, device: Device | str | None) -> Outcome:
    """Run a trial in this process."""
    job, found = trial.job(), find_device(device)
    tensors, contract = _prepared(trial.problem, trial.data)
    try:
        y = _convolve(found, job, tensors, contract)
    except KernelFault as error:
        return Outcome(error.fault)
    except DeviceError as error:
        return Outcome(Fault("launch", str(error)))
    if violation := contract.violation(y) or _inexact(trial, job, y, contract):
        return Outcome(Fault("wrong-result", violation))
    return Outcome(error=contract.error_ratio(y))


def first_departure(trial: Trial, device: str | None) -> tuple[str, str, str] | None:
    """The kernel, file and difference of the first stage whose output differs from NumPy's."""
    tensors, _ = _prepared(trial.problem, trial.data)
    stage = trace(find_device(device), trial.job(), *tensors).first_departure
    return (stage.kernel, stage.file, stage.departure or "") if stage else None


def _convolve(device: Device, job: Job, tensors: tuple[Array, ...], contract: Contract) -> Array:
    if isinstance(device, OpenCLDevice | CudaDevice):
        guarded = GuardedJob(device, job, reported=False)
        return guarded.verify(feed(guarded, job.problem, *tensors), contract)
    return run_once(device, job, *tensors)


def _inexact(trial: Trial, job: Job, y: Array, contract: Contract) -> str | None:
    p = trial.problem
    promised = (
        not isinstance(trial.data, Path)
        and trial.data[0] == "integers"
        and not method_named(job.method).error_scope
        and not p.data_type.is_quantized
        and p.act_info.function is None
    )
    if promised and not np.array_equal(y, contract.expected.astype(y.dtype)):
        return "the result on small integers is not exact"
    return None


@lru_cache(1)
def _prepared(problem: ConvProblem, data: Data) -> tuple[tuple[Array, ...], Contract]:
    if not isinstance(data, Path):
        tensors = hard_data(problem, *data)
        return tensors, Contract(problem, *tensors)
    names = ["x", "w", "b", *["residual"] * problem.residual]
    try:
        with np.load(data) as stored:
            # NumPy's files have no name for bfloat16, and keep it as two raw bytes.
            arrays = [stored[name] for name in names]
            tensors = tuple(
                a.view(problem.data_type.dtype) if a.dtype == "V2" else a for a in arrays
            )
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise ArgumentError(f"cannot read the tensors in {data}: {error}") from None
    return tensors, Contract(problem, *tensors)
