"""Resolves a `device=` argument to a `Device`."""

import os
import re
import threading
import warnings
from functools import cache
from typing import TypeAlias
from weakref import WeakValueDictionary

import pyopencl as cl

from convsel.errors import ArgumentError, DeviceError
from convsel.runtime.cuda.device import CudaDevice
from convsel.runtime.device import NUMPY, Device, claim_process
from convsel.runtime.opencl import drivers
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.opencl.environment import driver_settings
from convsel.runtime.opencl.installation import remedy
from convsel.selection.profiles import POCL

DeviceLike: TypeAlias = Device | cl.Device | cl.CommandQueue | str | None

_lock = threading.RLock()
_by_queue: WeakValueDictionary[int, OpenCLDevice] = WeakValueDictionary()
_by_ordinal: dict[int, CudaDevice] = {}


def devices() -> list[Device]:
    """List the OpenCL devices, and then NumPy. This starts the OpenCL drivers.

    Returns
    -------
    list of Device
        The devices, in the order in which they are tried as the default. One is tested only when
        it is first used, so the list may include a device that does not work.

    Examples
    --------
    >>> import convsel
    >>> convsel.devices()[-1].name
    'numpy'
    """
    return [*_listed(), NUMPY]


def find_device(device: DeviceLike) -> Device:
    """The device that an argument names. None is the environment's choice, or else the best.

    However it is named, a device that fails its test kernel is a `DeviceError`.
    """
    found = device if isinstance(device, Device) else _look_up(device)
    if isinstance(found, OpenCLDevice) and not found.proven:
        found.prove()
    return found


def _look_up(device: DeviceLike) -> Device:
    if device is None and (fragment := os.environ.get("CONVSEL_DEVICE")):
        device = fragment
    if isinstance(device, str) and device.lower() == NUMPY.name:
        return NUMPY
    claim_process()
    with _lock:
        if device is None:
            answers = os.environ.get("PYOPENCL_CTX")
            return _chosen_by_pyopencl(answers) if answers else _best()
        if isinstance(device, str) and (numbered := re.fullmatch(r"cuda:(\d+)", device.lower())):
            return cuda_device(int(numbered[1]))
        if isinstance(device, str):
            return _named(device.lower())
        if isinstance(device, cl.Device):
            return _wrapped(device)
        if isinstance(device, cl.CommandQueue):
            return _of_queue(device)
    raise ArgumentError(
        f"device must be a name, a Device, or a pyopencl device or queue, not {device!r:.60}"
    )


def cuda_device(ordinal: int) -> CudaDevice:
    """Return the GPU with this CUDA ordinal, after it has passed its test kernel."""
    claim_process()
    if ordinal not in _by_ordinal:
        with _lock, driver_settings():
            if ordinal not in _by_ordinal:
                _by_ordinal[ordinal] = CudaDevice(ordinal, _listed())
    return _by_ordinal[ordinal]


def device_name(device: DeviceLike) -> str | None:
    """Return the name by which another process can find the same device."""
    return device if device is None or isinstance(device, str) else find_device(device).name


def _listed() -> list[OpenCLDevice]:
    claim_process()
    with _lock:
        return [_wrapped(device) for device in drivers.opencl_devices()]


@cache
def _wrapped(device: cl.Device) -> OpenCLDevice:
    return OpenCLDevice(device)


def _first_working(candidates: list[OpenCLDevice]) -> OpenCLDevice:
    failures = []
    for device in candidates:
        try:
            device.prove()
        except DeviceError as error:
            failures.append(str(error))
            continue
        if failures:
            message = f"convsel uses {device.name}, because {'; '.join(failures)}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return device
    raise DeviceError("; ".join(failures) or "no OpenCL driver lists a device")


@cache
def _best() -> Device:
    try:
        return _first_working([d for d in _listed() if not drivers.is_simulator(d.opencl)])
    except DeviceError as error:
        warnings.warn(
            f"convsel falls back to NumPy, which is slow: {error}. To fix this, {remedy()}",
            RuntimeWarning,
            stacklevel=2,
        )
        return NUMPY


def matching(fragment: str) -> list[OpenCLDevice]:
    """Return the OpenCL devices, working or not, whose name or kind contains the fragment."""

    def words(device: OpenCLDevice) -> str:
        alias = "pocl" if device.facts.platform == POCL else ""
        return f"{device.name} {alias} {device.facts.kind}".lower()

    matches = [device for device in _listed() if fragment.lower() in words(device)]
    if fragment and not matches:
        known = ", ".join(repr(device.name) for device in devices())
        raise ArgumentError(f"no device matches {fragment!r}; there are {known}")
    return matches


@cache
def _named(fragment: str) -> Device:
    return _first_working(matching(fragment))


@cache
def _chosen_by_pyopencl(answers: str) -> Device:
    drivers.opencl_devices()  # starts the drivers with their settings
    try:
        chosen = cl.choose_devices(interactive=False, answers=answers.split(":"))
    except (cl.Error, RuntimeError) as error:
        raise ArgumentError(f"PYOPENCL_CTX={answers!r} names no device: {error}") from None
    return _wrapped(chosen[0])


def _of_queue(queue: cl.CommandQueue) -> OpenCLDevice:
    if (default := _wrapped(queue.device)).owns(queue):
        return default
    if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
        raise ArgumentError(
            "the queue is out of order, but a layer's launches need an in-order one"
        )
    device = _by_queue.get(queue.int_ptr)
    if device is None:
        device = _by_queue[queue.int_ptr] = OpenCLDevice(queue.device, queue)
        if not default.proven:
            device.prove()  # in the queue's context, as a second one is costly on a GPU
            default.take_proof_from(device)
        device.take_proof_from(default)
    return device
