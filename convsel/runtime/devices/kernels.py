"""Making a kernel of a built program.

pyopencl generates some Python for each kernel, keeps it in a database in pytools' cache folder, and
fails where that is damaged or cannot be written.
"""

import atexit
import importlib
import linecache
import os
from functools import cache
from tempfile import TemporaryDirectory

import platformdirs
import pyopencl as cl

from convsel.runtime.devices.drivers import understates_groups
from convsel.runtime.devices.environment import variables


def make_kernel(program: cl.Program, name: str) -> cl.Kernel:
    """A kernel that leaves nothing behind.

    Where its Python is generated anew, the text would stay in `linecache` for good, and make every
    later kernel slower to create.
    """
    _check_database_folder()
    before = set(linecache.cache)
    try:
        kernel = cl.Kernel(program, name)
    except cl.Error:
        raise
    except Exception:  # a damaged database can raise whatever unpickling can
        _use_spare_database()
        kernel = cl.Kernel(program, name)
    for added in set(linecache.cache) - before:
        if added.startswith("<generated"):
            linecache.cache.pop(added, None)
    return kernel


def largest_group(kernel: cl.Kernel, device: cl.Device) -> int:
    """The most work-items in a group of this kernel. Mali and Adreno allow a large one fewer."""
    if understates_groups(device):
        return device.max_work_group_size
    return kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)


@cache
def _check_database_folder() -> None:
    """pytools prints a traceback of its own if it cannot make this."""
    try:
        if "PYOPENCL_NO_CACHE" not in os.environ:
            platformdirs.user_cache_dir("pytools", "pytools", ensure_exists=True)
    except OSError:
        _use_spare_database()


def _use_spare_database() -> None:
    """Have pyopencl open its database anew, in a folder that lasts as long as this process."""
    folder = TemporaryDirectory(prefix="convsel-", ignore_cleanup_errors=True)
    atexit.register(folder.cleanup)
    with variables(dict.fromkeys(("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), folder.name)):
        importlib.reload(importlib.import_module("pyopencl.invoker"))
