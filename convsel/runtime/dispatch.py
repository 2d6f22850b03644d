"""Building a plan with the runtime of a device."""

from convsel.plan.plan import Plan
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.cuda.executable import CudaExecutable
from convsel.runtime.device import Device
from convsel.runtime.executable import ErrorHandler, Executable, unreported
from convsel.runtime.numpy.executable import NumpyExecutable
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.executable import OpenCLExecutable


def build_plan(device: Device, plan: Plan, on_fault: ErrorHandler = unreported) -> Executable:
    """Build the programs and tables of any plan."""
    if isinstance(device, CudaDevice):
        return CudaExecutable(device, plan, on_fault)
    if isinstance(device, OpenCLDevice):
        return OpenCLExecutable(device, plan, on_fault)
    return NumpyExecutable(device, plan, on_fault)
