"""`Device`: what every runtime's device offers, and the guard against use after `fork`."""

import os
from collections.abc import Callable

import pyopencl as cl

from convsel.errors import DeviceError, Fault
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import NUMPY_FACTS, DeviceFacts

_started = False
_forked = False


def _note_fork() -> None:
    global _forked
    _forked = _started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def claim_process() -> None:
    """Call before using OpenCL. A forked child has the driver's state but not its threads."""
    global _started
    _started = True
    if _forked:
        raise DeviceError(
            "OpenCL was started before this process was forked, and cannot be used after fork;"
            " start workers with multiprocessing.get_context('spawn')"
        )


def is_forked() -> bool:
    """Whether this process was forked from one that had started OpenCL."""
    return _forked


class Device:
    """An OpenCL device, a CUDA device, or NumPy on the host.

    Get one from `devices` or from a layer, and pass it as any ``device=`` argument.

    Attributes
    ----------
    name : str
        The device's name. Any part of it also works as a ``device=`` argument.

    Examples
    --------
    >>> import convsel
    >>> device = convsel.ConvolutionLayer().device  # the default device
    >>> device.sync()
    >>> convsel.ConvolutionLayer("numpy").device
    <Device numpy>
    """

    name: str
    on_fault: Callable[[Fault], DeviceError] | None = None
    """Makes the error for a fault of the plan that was started last."""

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    def __init__(self) -> None:
        self.name = "numpy"
        self.facts = NUMPY_FACTS

    @property
    def queue(self) -> cl.CommandQueue | None:
        """The pyopencl queue, or None for NumPy and CUDA."""
        return None

    @property
    def compiler(self) -> "Device":
        """The device that builds this one's programs, which for CUDA is an OpenCL device."""
        return self

    def facts_for(self, data_type: DataType) -> DeviceFacts:
        """Return the device's properties, having probed the instructions for this data type."""
        return self.facts

    def sync(self) -> None:
        """Wait for everything that was started on this device."""


NUMPY = Device()
