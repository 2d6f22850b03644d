"""Everything that convsel raises on purpose."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Fault:
    """What went wrong with a kernel."""

    kind: Literal["build", "launch", "wrong-result", "guard-band", "bad-access", "crash", "hang"]
    error: str
    kernel: str | None = None
    log: str = ""
    """What the compiler, or a dying process, printed."""
    bad_input: str | None = None
    """Why the accuracy contract does not cover the data, if it does not."""

    def __str__(self) -> str:
        kernel = f" in {self.kernel}" if self.kernel else ""
        return f"{self.kind.replace('-', ' ')} fault{kernel}: {self.error}"


class ConvselError(Exception):
    """The base of all convsel errors."""


class ArgumentError(ConvselError, ValueError):
    """An argument is wrong, or the arguments do not describe a convolution."""


class UnsupportedError(ArgumentError):
    """The convolution is valid, but none of the allowed methods can run it."""


class StateError(ConvselError, RuntimeError):
    """A layer was used before it had a configuration or its data."""


class NotPicklableError(ConvselError, TypeError):
    """Something that lives on a device was to be pickled."""


class DeviceError(ConvselError, RuntimeError):
    """An OpenCL device failed, or cannot be used from this process."""


class KernelFault(DeviceError):
    """A kernel did not build, failed to run, or was caught misbehaving.

    `report` is the folder that describes it, or None if that could not be written.
    """

    def __init__(
        self, message: str, report: Path | None = None, fault: Fault | None = None
    ) -> None:
        super().__init__(message)
        self.report, self.fault = report, fault


class GroupTooLarge(KernelFault):
    """The driver allows a kernel, as it built it, only work-groups of up to `largest`."""

    largest: int


class WorkerError(ConvselError, RuntimeError):
    """An executor's worker failed or was lost."""


class AccuracyError(ConvselError, AssertionError):
    """A result breaks the accuracy contract."""
