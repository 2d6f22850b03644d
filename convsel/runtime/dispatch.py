"""Building a plan with the runtime of a device."""

from collections.abc import Sequence

from convsel.plan.plan import Plan
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.executable import CudaExecutable
from convsel.runtime.device import Device
from convsel.runtime.executable import ErrorHandler, Executable, unreported
from convsel.runtime.numpy.executable import NumpyExecutable
from convsel.runtime.opencl.builds import build_ahead
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.executable import OpenCLExecutable


def build_plan(device: Device, plan: Plan, on_fault: ErrorHandler = unreported) -> Executable:
    """Build the programs and tables of any plan."""
    if isinstance(device, CudaDevice):
        return CudaExecutable(device, plan, on_fault)
    if isinstance(device, OpenCLDevice):
        return OpenCLExecutable(device, plan, on_fault)
    return NumpyExecutable(device, plan, on_fault)


def build_programs(device: Device, plans: Sequence[Plan]) -> None:
    """Build what some plans will need on all cores, ahead of `build_plan`."""
    if isinstance(device, CudaDevice):
        device.build_ahead(plans)
    else:
        build_ahead(device, plans)
