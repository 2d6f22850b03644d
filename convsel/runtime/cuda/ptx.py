"""Turning the PTX of NVIDIA's OpenCL compiler into PTX that CUDA can launch.

The two differ in how a kernel learns of its launch: OpenCL's driver passes the first work-group,
the global offset and the number of work-groups in the undocumented registers %envreg0 to 8.
"""

import re

from convsel.errors import DeviceError

_REGISTERS = ("0",) * 6 + ("%nctaid.x", "%nctaid.y", "%nctaid.z")
_REGISTER = re.compile(r"%envreg(\d+)")
_OFFSET_READ = re.compile(r"mov\.[bus]32\s+(%\w+),\s*%envreg3;")
_PARAMETERS = re.compile(r"(\.entry \w+\([^)]*?)\s*\)")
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
_LET_LATER_START = "\n\tgriddepcontrol.launch_dependents;"
_SET_UP = "//set_up"
_LAUNCH_DEPENDENTS = "//launch_dependents"
"""The PTX comments that cl_kernels/common/early_launch.h leaves in place of instructions."""
_TENSOR_MAP = re.compile(r"//tensor_map (%\w+)")
"""Marks where a kernel wants the address of its map; see cl_kernels/nvidia/window_map.h."""
_ENTRY_AND_BODY = re.compile(rf"({_ENTRY.pattern})(.*?)(?=^[^\n]*\.entry |\Z)", re.M | re.S)
_GLOBAL_ACCESS = re.compile(r"\b(?:ld|ldu|st|cp|atom|red|prefetch)\.\S*global|\bcall\b")


def overlaps(ptx: str) -> bool:
    """Whether `for_cuda` makes kernels that may be started before the last one has ended.

    Such a kernel waits for that end before it touches global memory.
    """
    target = _TARGET.search(ptx)
    return target is not None and int(target[1]) >= _FIRST_OVERLAPPING


def for_cuda(ptx: str, sliced: bool = False) -> str:
    """The same kernels for CUDA. Anything unforeseen is a `DeviceError`.

    CUDA has no global offset, so `sliced` kernels take that of the first axis as another argument.
    After that comes the tensor map of a kernel that uses one.
    """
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
    if sliced:
        ptx = _PARAMETERS.sub(r"\1,\n\t.param .u32 slice_offset\n)", ptx)
        ptx = _OFFSET_READ.sub(r"ld.param.u32 \1, [slice_offset];", ptx)
        if re.search(r"%envreg3\b", ptx):
            raise _refusal("reads the global offset in an unknown form")
    ptx = _REGISTER.sub(lambda found: _REGISTERS[int(found[1])], ptx)
    if _TENSOR_MAP.search(ptx):
        ptx = _ENTRY_AND_BODY.sub(_with_tensor_map, ptx)
    return _ENTRY_AND_BODY.sub(_waiting, ptx) if overlaps(ptx) else ptx


def _with_tensor_map(kernel: re.Match[str]) -> str:
    entry, body = kernel.groups()
    body, uses = _TENSOR_MAP.subn(r"mov.b64 \1, tensor_map; cvta.param.u64 \1, \1;", body)
    if uses:
        entry = _PARAMETERS.sub(r"\1,\n\t.param .align 64 .b8 tensor_map[128]\n)", entry)
    return entry + body


def _waiting(kernel: re.Match[str]) -> str:
    """With the wait at its mark, unless it has none or the compiler moved an access before it."""
    entry, body = kernel.groups()
    body = body.replace(_LAUNCH_DEPENDENTS, _LET_LATER_START)
    before, *after = body.split(_SET_UP)
    if len(after) != 1 or _GLOBAL_ACCESS.search(before):
        return f"{entry}{_WAIT_FOR_EARLIER}{body}"
    return f"{entry}{before}{_WAIT_FOR_EARLIER}{after[0]}"


def _refusal(cause: str) -> DeviceError:
    return DeviceError(
        f"this driver's kernels cannot run on CUDA memory, as its compiler's output {cause};"
        " host arrays and OpenCL tensors still work"
    )
