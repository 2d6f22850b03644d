"""Finds the OpenCL devices and their properties. Nothing here runs at import."""

import os
import sys
from contextlib import suppress
from typing import Literal

import pyopencl as cl

from convsel.problem.device_facts import MOST_REGISTERS, DeviceFacts
from convsel.runtime.opencl.environment import driver_settings
from convsel.selection.profiles import POCL
from convsel.selection.targets import mali_target_of, registers_of

_HOPPER_LOCAL_BYTES = 224 * 1024
"""The driver reports 48 KiB, but gives a static `local` array all the shared memory there is."""
_NVIDIA_RESERVED_BYTES = 1024
"""On other NVIDIA GPUs the driver uses a few bytes itself, which cost a whole alignment step."""
_PLAUSIBLE_MHZ = range(100, 10_000)
"""Adreno reports a clock of 1 MHz."""
_FPGA_EMULATOR = "FPGA Emulation"
_EMULATORS = (_FPGA_EMULATOR, "llvmpipe", "SwiftShader", "Microsoft Basic Render")
"""Parts of the names of devices that emulate other hardware on a CPU."""


def opencl_devices() -> list[cl.Device]:
    """List each device once, in order of preference."""
    # A driver may be listed twice, and two platforms of one name may hold different devices.
    found: dict[tuple[str, str, int, str], cl.Device] = {}
    with driver_settings(), suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                for index, device in enumerate(platform.get_devices()):
                    found.setdefault((platform.name, platform.version, index, device.name), device)
    return sorted(found.values(), key=_rank)


def _rank(device: cl.Device) -> tuple[bool, ...]:
    emulated = any(part in device.name for part in _EMULATORS)
    gpu = bool(device.type & cl.device_type.GPU)
    return is_simulator(device), emulated, not gpu, not is_cpu(device), device.platform.name == POCL


def name_of(device: cl.Device) -> str:
    """Return the name that users see, which includes the platform's."""
    return f"{device.name.strip()} ({device.platform.name})"


def is_simulator(device: cl.Device) -> bool:
    """Whether this is Oclgrind, which claims every device type and is never a default."""
    return "oclgrind" in device.platform.name.lower()


def is_nvidia(device: cl.Device) -> bool:
    """Whether this is NVIDIA's own driver."""
    return "NVIDIA" in device.platform.name


def understates_groups(device: cl.Device) -> bool:
    """Whether a kernel runs in any work-group that the device allows, whatever limit it reports.

    NVIDIA's compiler fits registers to the required size. On llvmpipe every kernel reports 32.
    """
    return is_nvidia(device) or "llvmpipe" in device.name


def takes_host_pointers(device: cl.Device) -> bool:
    """Whether a kernel may be given the address of any NumPy array (system SVM)."""
    # OpenCL 1.2 does not know the question, and pyopencl built for it lacks the names.
    with suppress(cl.Error, AttributeError):
        system = cl.device_svm_capabilities.FINE_GRAIN_SYSTEM
        return hasattr(cl, "SVM") and is_cpu(device) and bool(device.svm_capabilities & system)
    return False


def starts_unflushed(device: cl.Device) -> bool:
    """Whether the driver starts each launch at once, so that a flush would only cost time."""
    return sys.platform == "linux" and is_nvidia(device)


def has_prefetch_builtin(device: cl.Device) -> bool:
    """Whether `__builtin_prefetch` is known to work. Mesa accepts it, and then aborts."""
    platform = device.platform.name
    return is_cpu(device) and (platform == POCL or platform.startswith("Intel"))


def facts_of(device: cl.Device) -> DeviceFacts:
    """Collect the properties of a device that selection uses."""
    width = device.native_vector_width_float
    lanes = 16 if width >= 16 else 8 if width >= 8 else 4
    x86 = any(maker in device.vendor for maker in ("Intel", "AMD"))
    nvidia = is_nvidia(device) and "cl_nv_device_attribute_query" in device.extensions
    capability = device.compute_capability_major_nv if nvidia else 0
    local_bytes = device.local_mem_size - _NVIDIA_RESERVED_BYTES * nvidia
    clock = device.max_clock_frequency
    options = os.environ.get("PYOPENCL_BUILD_OPTIONS")  # they change what was measured
    return DeviceFacts(
        name=device.name.strip(),
        kind="cpu" if is_cpu(device) else "gpu",
        compute_units=max(1, device.max_compute_units),
        clock_mhz=clock if clock in _PLAUSIBLE_MHZ else 0,
        platform=device.platform.name,
        driver=f"{device.driver_version} {options}" if options else device.driver_version,
        vector_width=lanes,
        vector_registers=16 if lanes == 8 or (lanes == 4 and x86) else 32,
        local_bytes=_HOPPER_LOCAL_BYTES if capability == 9 else local_bytes,
        tensor_cores=capability >= 8,
        warpgroups=capability == 9,
        max_group_size=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        max_buffer_bytes=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        mali_target=mali_target_of(device.name),
        doubles="cl_khr_fp64" in device.extensions,
        dot_extension=_dot_extension(device),
        registers=MOST_REGISTERS if is_cpu(device) else registers_of(device.name),
        local_is_global=device.local_mem_type == cl.device_local_mem_type.GLOBAL,
        halves=_has_halves(device),
    )


def _has_halves(device: cl.Device) -> bool:
    """Whether half arithmetic keeps subnormal values. A Mali's does, whatever Mesa says."""
    if "cl_khr_fp16" not in device.extensions.split():
        return False
    return bool(mali_target_of(device.name) or device.half_fp_config & cl.device_fp_config.DENORM)


def _dot_extension(device: cl.Device) -> Literal["", "KHR", "ARM"]:
    """Choose the dot-product extension. Arm's is preferred, as it works in OpenCL C 1.2."""
    names = device.extensions.split()
    if "cl_arm_integer_dot_product_int8" in names:
        return "ARM"
    takes_3 = not device.version.startswith(("OpenCL 1", "OpenCL 2"))
    return "KHR" if "cl_khr_integer_dot_product" in names and takes_3 else ""


def is_cpu(device: cl.Device) -> bool:
    """Whether this is a CPU and nothing else. Intel's FPGA emulator calls itself an accelerator."""
    if _FPGA_EMULATOR in device.name:
        return True
    return not device.type & cl.device_type.GPU and bool(device.type & cl.device_type.CPU)
