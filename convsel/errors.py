"""The exceptions that convsel raises."""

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
    """The base of all convsel's errors.

    Only the constructors of the configuration classes raise something else, which is pydantic's
    `ValidationError`.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     convsel.ConvProblem.parse("src=1x3x8x8")
    ... except convsel.ConvselError as error:
    ...     print(error)
    a problem string needs src=NxCxHxW and filters=COUNTxHxW
    """


class ArgumentError(ConvselError, ValueError):
    """An argument is wrong, or the arguments do not describe a convolution.

    It is also a `ValueError`.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     convsel.configure((1, 3, 2, 2), (8, 3, 5, 5))
    ... except convsel.ArgumentError as error:
    ...     print(error)
    the kernel spans 5 in height, but the padded input has only 2
    """


class UnsupportedError(ArgumentError):
    """The convolution is valid, but none of the allowed methods can run it.

    It is an `ArgumentError`, and its message gives the reason for each method.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     convsel.explain((1, 8, 32, 32), (8, 8, 11, 11), method="winograd", target="cpu")
    ... except convsel.UnsupportedError:
    ...     print("the kernel is too large for Winograd")
    the kernel is too large for Winograd
    """


class StateError(ConvselError, RuntimeError):
    """A layer was used before it had a configuration or its data. It is also a `RuntimeError`.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     convsel.ConvolutionLayer().run()
    ... except convsel.StateError:
    ...     print("call configure first")
    call configure first
    """


class NotPicklableError(ConvselError, TypeError):
    """An object that lives on a device, such as a layer or a `Tensor`, cannot be pickled."""


class DeviceError(ConvselError, RuntimeError):
    """A device failed, cannot hold a buffer, or was used after `fork`.

    It is also a `RuntimeError`.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 1, 4, 4), "f"), np.ones((1, 1, 3, 3), "f")
    >>> try:
    ...     y = convsel.conv2d(x, w)
    ... except convsel.DeviceError:
    ...     y = convsel.conv2d(x, w, device="numpy")
    >>> y.shape
    (1, 1, 2, 2)
    """


class KernelFault(DeviceError):
    """A kernel did not build, failed to run, or gave a wrong result. It is a `DeviceError`.

    Parameters
    ----------
    message : str
        What happened.
    report : pathlib.Path, optional
        The folder of the fault report, for `diagnose` and `replay`. It is None if the report could
        not be written.
    fault : Fault, optional
        The kind of fault, the kernel, and what the compiler or the process printed.

    Examples
    --------
    >>> import convsel
    >>> try:
    ...     layer = convsel.configure((1, 4, 8, 8), (4, 4, 3, 3))
    ... except convsel.KernelFault as fault:
    ...     print(convsel.diagnose(fault.report))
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
    """A worker of the executor that was given to `tune` or `fuzz` failed or was lost.

    It is also a `RuntimeError`.

    Examples
    --------
    >>> import convsel
    >>> def tune_or_go_on(problems, executor):
    ...     try:
    ...         return convsel.tune(problems, executor=executor)
    ...     except convsel.WorkerError:
    ...         return convsel.tune(problems)  # on this machine instead
    """


class AccuracyError(ConvselError, AssertionError):
    """A result breaks the accuracy contract. It is also an `AssertionError`.

    Examples
    --------
    >>> import numpy as np
    >>> import convsel
    >>> x, w = np.ones((1, 1, 3, 3), "f"), np.ones((1, 1, 3, 3), "f")
    >>> y = np.full((1, 1, 1, 1), 8, "f")
    >>> try:
    ...     convsel.testing.assert_close(y, convsel.ConvProblem.from_args(x, w), x, w)
    ... except convsel.AccuracyError:
    ...     print("the sum should be 9")
    the sum should be 9
    """
