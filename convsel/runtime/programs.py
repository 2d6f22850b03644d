"""Turning the files of cl_kernels/ and a set of defines into a built program."""

import re
import threading
import warnings
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import pyopencl as cl

from convsel.config.errors import BuildError
from convsel.runtime.drivers import cache_folder

_INCLUDE = re.compile(r'#include "(.+)"')
_SM_90A = b"//sm_90a "
"""Marks instructions that the compiler would refuse; see cl_kernels/nvidia/warpgroup.h."""
_WARNINGS_LOCK = threading.Lock()


def source_of(path: str, defines: Mapping[str, int | str]) -> str:
    """One self-contained source, so that every driver's cache sees all that affects the binary."""
    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + _expanded(path)


def build(context: cl.Context, device: cl.Device, source: str) -> cl.Program:
    """Build through pyopencl's or the driver's cache."""
    # Intel's and NVIDIA's compilers write to the log on every successful build.
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        try:
            cache_dir = str(cache_folder() / "programs")
            program: cl.Program = cl.Program(context, source).build(["-w"], [device], cache_dir)
            if "#define WARPGROUPS 1" in source and _SM_90A in (ptx := program.binaries[0]):
                ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", ptx).replace(_SM_90A, b"")
                program = cl.Program(context, [device], [ptx]).build()
            return program
        except cl.Error as error:
            raise BuildError(f"{device.name} could not build a kernel: {error}") from None


@cache
def _expanded(path: str) -> str:
    """A file with each header in place once, where it is first included."""
    seen = {path}

    def expand(name: str) -> str:
        # #line keeps the messages of compilers and of Oclgrind on the real lines.
        lines = [f'#line 1 "{name}"']
        text = files("convsel.cl_kernels").joinpath(name).read_text(encoding="utf-8")
        for number, line in enumerate(text.splitlines(), start=1):
            if not (included := _INCLUDE.match(line)):
                lines.append(line)
            elif included[1] in seen:
                lines.append("")
            else:
                seen.add(included[1])
                lines += expand(included[1]), f'#line {number + 1} "{name}"'
        return "\n".join(lines)

    return expand(path) + "\n"
