"""The device that a call is planned for, and the types that devices take."""

import numpy as np

from convsel.errors import DeviceError
from convsel.methods.arrays.shape import STORED_TYPES
from convsel.problem.correlation import DType
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.cache import memoize
from convsel.runtime.device import NUMPY, Device
from convsel.runtime.lookup import DeviceLike, find_device
from convsel.selection.device_views import device_views

NO_DOUBLES = "it needs doubles, which {} lacks"
OTHER_ROUNDING = "SciPy and {} round a sum of products differently"
_TYPES = {*STORED_TYPES, np.dtype(np.complex64), np.dtype(np.complex128)}


def usable_device(device: DeviceLike) -> Device | str:
    """The device that an argument names, or the reason why SciPy should run in its place."""
    try:
        found = find_device(device)
    except DeviceError as error:
        if device is not None:
            raise
        return str(error)  # as in a worker that was forked, where SciPy still runs
    return "the device is numpy" if found is NUMPY else found


@memoize
def planning_facts(device: Device) -> DeviceFacts:
    """The facts that a device's kernels are planned for."""
    return device_views(device.facts)[0]


def unsupported_type(*types: DType) -> str | None:
    """The reason why the kernels cannot read or write one of these types, if there is one."""
    return next((f"no device computes with {each}" for each in types if each not in _TYPES), None)
