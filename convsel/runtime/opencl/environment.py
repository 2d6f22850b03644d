"""The environment variables that drivers read as they start, which are set only for that time."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from convsel.runtime.folders import cache_folder

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"

_lock = threading.RLock()


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set some environment variables, and put them back afterwards."""
    with _lock:
        before = {name: os.environ.get(name) for name in values}
        try:
            os.environ.update(values)
            yield
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def driver_settings() -> AbstractContextManager[None]:
    """Set the drivers' variables around a call that may start one, such as listing devices."""
    return variables(_settings())


@cache
def _settings() -> dict[str, str]:
    """Choose the variables to set. Those that the user has set are not overridden."""
    ours = {}
    # Pinned threads keep their caches warm, but PoCL pins to CPUs 0, 1, ... whether or not they are
    # this process's to use.
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == os.cpu_count():
        ours["POCL_AFFINITY"] = "1"
    if os.environ.get("CONVSEL_CACHE_DIR"):
        ours["CUDA_CACHE_PATH"] = str(cache_folder() / "nvidia")
        with suppress(OSError):  # PoCL compiles in this folder, and cannot start without it
            (pocl := cache_folder() / "pocl").mkdir(parents=True, exist_ok=True)
            if os.access(pocl, os.W_OK):
                ours["POCL_CACHE_DIR"] = str(pocl)
    settings = {name: value for name, value in ours.items() if name not in os.environ}
    listed = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    if libraries := dict.fromkeys(filter(None, [*listed, *_unregistered_drivers()])):
        settings["OCL_ICD_FILENAMES"] = os.pathsep.join(libraries)
    return settings


def intel_runtime() -> str | None:
    """Return the path of the `cpu` extra's driver, if that is installed."""
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("intel-opencl-rt") or []:
            if file.name in ("libintelocl.so", "intelocl64.dll"):
                return str(Path(file.locate()).resolve())
    return None


def _unregistered_drivers() -> Iterator[str]:
    """Yield driver libraries that no .icd file names. The loader ignores any that are missing."""
    # The wheel's own .icd file names a path on the machine that built it.
    if library := intel_runtime():
        yield library
    # A container often has NVIDIA's library without its .icd file.
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    if sys.platform == "linux" and not any(vendors.glob("*nvidia*.icd")):
        yield _NVIDIA_LIBRARY
