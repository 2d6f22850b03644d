"""Finds which dot-product instructions a device has, and which syntax its compiler takes.

An unknown intrinsic aborts the process, and so does an instruction that the CPU lacks. Each is
therefore tried once in a child process, and the answer is cached.
"""

import hashlib
import platform
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pyopencl as cl
from pydantic import BaseModel, ValidationError

from convsel.errors import WorkerError
from convsel.problem.data_types import DataType
from convsel.problem.device_facts import DeviceFacts, Dot
from convsel.runtime.folders import cache_folder, write_whole
from convsel.runtime.opencl.compiler_process import CompilerProcess
from convsel.runtime.opencl.drivers import has_prefetch_builtin
from convsel.runtime.opencl.programs import options_of
from convsel.runtime.sources import program_digest, source_of
from convsel.selection.profiles import POCL

_PROBE = "dots/probe.cl"
_INTRINSICS, _ASSEMBLY = ("INTRINSIC", "INTRINSIC_OF_WORDS"), ("ASSEMBLY", "VEX_ASSEMBLY")
_X86_KINDS, _ARM_KINDS = ("BYTES", "PAIRS", "BFLOATS"), ("SIGNED_BYTES", "UNSIGNED_BYTES")
_INTEGERS = {
    "BYTES": (np.uint8, np.int8),
    "PAIRS": (np.int16, np.int16),
    "SIGNED_BYTES": (np.int8, np.int8),
    "UNSIGNED_BYTES": (np.uint8, np.uint8),
}


class _Answer(BaseModel):
    version: int = 1
    dots: tuple[Dot, ...]


def stored_dots(device: cl.Device, facts: DeviceFacts) -> tuple[Dot, ...] | None:
    """Return the instructions that are known to work, or None if they have not been probed."""
    if not (_candidates(facts) and has_prefetch_builtin(device)):  # LLVM's CPU runtimes
        return ()
    with suppress(OSError, ValidationError):
        return _Answer.model_validate_json(_path(facts).read_bytes()).dots
    return None


def find_dots(device: cl.Device, facts: DeviceFacts) -> tuple[Dot, ...]:
    """Return the working instructions, probing if need be. With no child there are none."""
    if (stored := stored_dots(device, facts)) is not None:
        return stored
    try:
        dots = _probe(device, facts)
    except (OSError, WorkerError):
        return ()
    with suppress(OSError):
        write_whole(_path(facts), _Answer(dots=dots).model_dump_json().encode())
    return dots


def _candidates(facts: DeviceFacts) -> dict[str, tuple[str, ...]]:
    """Return the instructions that this kind of CPU may have, each with its spellings."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64") and facts.vector_width >= 8:
        return dict.fromkeys(_X86_KINDS, _ASSEMBLY if facts.platform == POCL else _INTRINSICS)
    if machine in ("aarch64", "arm64") and facts.vector_width == 4:
        return dict.fromkeys(_ARM_KINDS, ("ASSEMBLY",))
    return {}


def _path(facts: DeviceFacts) -> Path:
    """Return the answer's cache file. Its key has the CPU's features, as VMs reuse CPU names."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions")
    key = facts.identity, facts.driver, facts.vector_width, extensions, program_digest(_PROBE)
    return cache_folder() / "dots" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"


def _probe(device: cl.Device, facts: DeviceFacts) -> tuple[Dot, ...]:
    found, child = list[Dot](), None
    with ExitStack() as stack:
        for kind, spellings in _candidates(facts).items():
            for spelling in spellings:
                if child is None:
                    child = stack.enter_context(CompilerProcess(device))
                    child.start()
                try:
                    if _is_right(child, device, Dot(kind, spelling), facts.vector_width):
                        found.append(Dot(kind, spelling))
                        break
                except WorkerError:
                    child = None
    return tuple(found)


def _is_right(child: CompilerProcess, device: cl.Device, dot: Dot, lanes: int) -> bool:
    """Test an instruction on extreme bytes, whose pairs of products would saturate 16 bits."""
    left, right = (DataType.BF16.dtype,) * 2 if dot.kind == "BFLOATS" else _INTEGERS[dot.kind]
    counts = np.arange(4 * lanes // np.dtype(left).itemsize)
    x, w = (255 - counts).astype(left), np.where(counts % 8 < 4, counts - 128, 127).astype(right)
    sums = np.arange(lanes, dtype=np.float32 if dot.kind == "BFLOATS" else np.int32)
    expected = sums + (x.astype(float) * w.astype(float)).reshape(lanes, -1).sum(axis=1)
    source = source_of(_PROBE, {"CPU": 1, "VEC": lanes, **dot.defines})
    data = child.run(source, options_of(device, source), sums.tobytes() + x.tobytes() + w.tobytes())
    return np.array_equal(np.frombuffer(data, sums.dtype, lanes), expected)
