"""What to tell a user who has no OpenCL runtime: the command that installs one on this platform."""

import platform
import sys
from contextlib import suppress
from importlib import metadata

from convsel.runtime.opencl.environment import intel_runtime

_POCL_COMMANDS = {
    "debian": "sudo apt-get install pocl-opencl-icd",
    "fedora": "sudo dnf install pocl",
    "arch": "sudo pacman -S pocl",
    "suse": "sudo zypper install pocl",
}
"""By the names in os-release's ID and ID_LIKE."""
_CPU_EXTRA = "install Intel's runtime, which is convsel's 'cpu' extra: pip install intel-opencl-rt"
_WINDOWS_DRIVERS = r"HKLM\SOFTWARE\Khronos\OpenCL\Vendors"


def remedy() -> str:
    """Return a clause that says how to get a runtime, such as "install PoCL: ..."."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if sys.platform == "win32":
        return _windows_remedy(is_x86)
    # conda's pyopencl sees only the drivers of its environment. On macOS, pip's sees only Apple's.
    if sys.platform == "darwin" or _is_pyopencl_from_conda():
        return "install PoCL with conda: conda install -c conda-forge pyopencl pocl"
    commands = [_POCL_COMMANDS[name] for name in _distributions() if name in _POCL_COMMANDS]
    pocl = f"install PoCL: {commands[0]}" if commands else "install your system's package of PoCL"
    has_wheels = sys.platform == "linux" and is_x86 and platform.libc_ver()[0] == "glibc"
    if has_wheels and not intel_runtime():
        return f"{_CPU_EXTRA} intel-cmplr-lib-rt; or {pocl}"
    return pocl


def _windows_remedy(is_x86: bool) -> str:
    """Windows' loader ignores OCL_ICD_FILENAMES in a process that has an administrator's rights."""
    if not is_x86:
        return "install Microsoft's OpenCL Compatibility Pack: winget install 9NQPSL29BFFF"
    if library := intel_runtime():
        return (
            "run without an administrator's rights, or register the 'cpu' extra's driver:"
            f' reg add {_WINDOWS_DRIVERS} /v "{library}" /t REG_DWORD /d 0'
        )
    return _CPU_EXTRA


def _is_pyopencl_from_conda() -> bool:
    with suppress(metadata.PackageNotFoundError):
        return (metadata.distribution("pyopencl").read_text("INSTALLER") or "").strip() == "conda"
    return False


def _distributions() -> list[str]:
    """Return the Linux distribution's name, and then the names of those that it is like."""
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        return [release["ID"], *release.get("ID_LIKE", "").split()]
    return []
