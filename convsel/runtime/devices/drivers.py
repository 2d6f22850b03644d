"""Finding OpenCL drivers and their devices. Nothing here runs at import."""

import os
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

import pyopencl as cl

from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.folders import cache_folder
from convsel.selection.profiles import POCL
from convsel.selection.targets import mali_target_of

_HOPPER_LOCAL_BYTES = 224 * 1024
"""The driver reports 48 KiB, but gives a static `local` array all the shared memory there is."""


@cache
def prepare_drivers() -> None:
    """Set what drivers read when they load. A user's own settings are left alone."""
    with suppress(metadata.PackageNotFoundError):
        # The wheel's own .icd file names a path on the machine that built it.
        files = metadata.files("intel-opencl-rt") or []
        ours = [str(Path(f.locate()).resolve()) for f in files if f.name == "libintelocl.so"]
        listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(
            dict.fromkeys(filter(None, listed + ours))
        )
    # Pinned threads keep their caches warm, but PoCL pins to CPUs 0, 1, ... whether or not they are
    # this process's to use.
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        os.environ.setdefault("POCL_AFFINITY", "1")
    if os.environ.get("CONVSEL_CACHE_DIR"):
        os.environ.setdefault("CUDA_CACHE_PATH", str(cache_folder() / "nvidia"))
        with suppress(OSError):  # PoCL compiles in this folder, and cannot start without it
            (pocl := cache_folder() / "pocl").mkdir(parents=True, exist_ok=True)
            if os.access(pocl, os.W_OK):
                os.environ.setdefault("POCL_CACHE_DIR", str(pocl))


def opencl_devices() -> list[cl.Device]:
    """Every device once, the most promising first."""
    prepare_drivers()
    found: dict[tuple[str, str, int], cl.Device] = {}
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                for index, device in enumerate(platform.get_devices()):
                    found.setdefault((platform.name, platform.version, index), device)
    return sorted(
        found.values(), key=lambda d: (is_simulator(d), is_cpu(d), d.platform.name == POCL)
    )


def is_simulator(device: cl.Device) -> bool:
    """Whether this is Oclgrind, which claims every device type and is never a default."""
    return "oclgrind" in device.platform.name.lower()


def takes_host_pointers(device: cl.Device) -> bool:
    """Whether a kernel may be given the address of any NumPy array."""
    with suppress(cl.Error):  # OpenCL 1.2 does not know the question
        system = cl.device_svm_capabilities.FINE_GRAIN_SYSTEM
        return is_cpu(device) and bool(device.svm_capabilities & system)
    return False


def starts_unflushed(device: cl.Device) -> bool:
    """Whether the driver starts each launch at once, so that a flush would only cost time."""
    return sys.platform == "linux" and "NVIDIA" in device.platform.name


def facts_of(device: cl.Device) -> DeviceFacts:
    """What selection needs to know of a device."""
    width = device.native_vector_width_float
    lanes = 16 if width >= 16 else 8 if width >= 8 else 4
    x86 = any(maker in device.vendor for maker in ("Intel", "AMD"))
    nvidia = (
        "cl_nv_device_attribute_query" in device.extensions and "NVIDIA" in device.platform.name
    )
    capability = device.compute_capability_major_nv if nvidia else 0
    return DeviceFacts(
        name=device.name.strip(),
        kind="cpu" if is_cpu(device) else "gpu",
        compute_units=device.max_compute_units,
        clock_mhz=device.max_clock_frequency,
        platform=device.platform.name,
        driver=device.driver_version,
        vector_width=lanes,
        vector_registers=16 if lanes == 8 or (lanes == 4 and x86) else 32,
        local_bytes=_HOPPER_LOCAL_BYTES if capability == 9 else device.local_mem_size,
        tensor_cores=capability >= 8,
        warpgroups=capability == 9,
        max_group_size=device.max_work_group_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        memory_bytes=device.global_mem_size,
        mali_target=mali_target_of(device.name),
    )


def is_cpu(device: cl.Device) -> bool:
    """Whether this is a CPU and nothing else."""
    return not device.type & cl.device_type.GPU and bool(device.type & cl.device_type.CPU)
