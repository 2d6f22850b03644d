"""Turning the PTX of NVIDIA's OpenCL compiler into PTX that CUDA can launch.

The two differ in how a kernel learns of its launch: OpenCL's driver passes the first work-group,
the global offset and the number of work-groups in the undocumented registers %envreg0 to 8.
"""

import re

from convsel.errors import DeviceError

_REGISTERS = ("0",) * 6 + ("%nctaid.x", "%nctaid.y", "%nctaid.z")
_REGISTER = re.compile(r"%envreg(\d+)")
_TARGET = re.compile(r"^\.target sm_(\d+)", re.MULTILINE)
_ENTRY = re.compile(r"^(?:\.visible )?\.entry [^{;]*\{", re.MULTILINE)
_OPENCL_ONLY = {
    "calls a function of the OpenCL driver": re.compile(r"^\.extern\b.*", re.MULTILINE),
    "has an argument that only OpenCL can pass": re.compile(
        r"\.param .*\.(?:shared|const|texref|samplerref|surfref)\b.*"
    ),
}
_FIRST_OVERLAPPING = 90
_WAIT_FOR_EARLIER = "\n\tgriddepcontrol.wait;"


def overlaps(ptx: str) -> bool:
    """Whether `for_cuda` makes kernels that may be started before the last one has ended.

    Such a kernel first waits for that end, so only the latency of its launch is hidden.
    """
    target = _TARGET.search(ptx)
    return target is not None and int(target[1]) >= _FIRST_OVERLAPPING


def for_cuda(ptx: str) -> str:
    """The same kernels for launches with no offset. Anything unforeseen is a `DeviceError`."""
    entries = len(_ENTRY.findall(ptx))
    if not (_TARGET.search(ptx) and ".address_size 64" in ptx and entries):
        raise _refusal("is not 64-bit PTX")
    if entries != len(re.findall(r"\.entry\b", ptx)):
        raise _refusal("declares a kernel in an unknown form")
    for what, pattern in _OPENCL_ONLY.items():
        if found := pattern.search(ptx):
            raise _refusal(f"{what} ({found[0].strip():.80})")
    if unknown := [n for n in map(int, _REGISTER.findall(ptx)) if n >= len(_REGISTERS)]:
        raise _refusal(f"reads %envreg{unknown[0]}, whose meaning is not known")
    ptx = _REGISTER.sub(lambda found: _REGISTERS[int(found[1])], ptx)
    return _ENTRY.sub(lambda found: found[0] + _WAIT_FOR_EARLIER, ptx) if overlaps(ptx) else ptx


def _refusal(cause: str) -> DeviceError:
    return DeviceError(
        f"this driver's kernels cannot run on CUDA memory, as its compiler's output {cause};"
        " host arrays and OpenCL tensors still work"
    )
