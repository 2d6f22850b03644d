"""Creates the kernels of a built program.

pyopencl generates Python code for each kernel, and keeps it in a database in pytools' cache folder.
It opens the database for its first kernel, and fails if that is damaged or cannot be written.
"""

import atexit
import os
from functools import cache
from tempfile import TemporaryDirectory

import platformdirs
import pyopencl as cl

from convsel.errors import DeviceError
from convsel.runtime.opencl.drivers import understates_groups
from convsel.runtime.opencl.environment import variables


def make_kernel(program: cl.Program, name: str) -> cl.Kernel:
    """Create a kernel, with a temporary database if pyopencl cannot open its usual one."""
    try:
        if _has_database_folder():
            return cl.Kernel(program, name)
    except cl.Error:
        raise
    except Exception:  # a damaged database can raise whatever unpickling can
        pass
    folders = dict.fromkeys(("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), _spare_folder())
    try:
        with variables(folders):
            return cl.Kernel(program, name)
    except cl.Error:
        raise
    except Exception as error:
        raise DeviceError(
            f"pyopencl's cache is damaged ({error!r:.100}); delete {_database_folder()}, or set"
            " PYOPENCL_NO_CACHE=1"
        ) from error


def largest_group(kernel: cl.Kernel, device: cl.Device) -> int:
    """Return a kernel's largest work-group, which on Mali and Adreno may be below the device's."""
    if understates_groups(device):
        return device.max_work_group_size
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)


def _database_folder(create: bool = False) -> str:
    return platformdirs.user_cache_dir("pytools", "pytools", ensure_exists=create)


@cache
def _has_database_folder() -> bool:
    """Check the folder beforehand, as pytools prints a traceback if it cannot create it."""
    try:
        return "PYOPENCL_NO_CACHE" in os.environ or os.access(_database_folder(True), os.W_OK)
    except OSError:
        return False


@cache
def _spare_folder() -> str:
    """Create a temporary folder that lasts until this process exits."""
    folder = TemporaryDirectory(prefix="convsel-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    return folder.name
