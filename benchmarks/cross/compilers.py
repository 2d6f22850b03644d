"""Compiling OpenCL C for GPUs that are not present, and counting what the compilers make."""

import gzip
import hashlib
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOTS = Path(__file__).with_name("roots.sh")
_BUILDER = Path(__file__).with_name("mesa_builder.py")
_BATCH = 32
"""The programs that are compiled before their logs are kept, so that an interrupt loses few."""
_MALI_PRODUCTS = {"FMA.f32": 1, "FMA.v2f16": 2, "IDPADD": 4}
"""The multiply-adds of each of a Mali's instructions for them."""


class Loop(NamedTuple):
    """The static counts of one iteration."""

    products: int
    instructions: int
    accesses: int


class Kernel(NamedTuple):
    """What a compiler made of one kernel."""

    spills: int
    """Registers on Mesa's and AMD's compilers, and bytes on Intel's."""
    scratch_bytes: int
    """Private variables that it left in memory."""
    main_loop: Loop | None = None
    """On a Mali, the shortest of the loops that have the most multiply-adds."""


Kernels = dict[str, Kernel]
WHOLE_PROGRAM = ""
"""Stands for all of a program's kernels, where a compiler does not name them."""


@cache
def folder() -> Path:
    """The folder that holds the compilers, and the logs that they have printed."""
    return Path(subprocess.check_output([ROOTS, "folder"], text=True).strip())


def _run(place: Path, *command: str) -> None:
    done = subprocess.run([ROOTS, *command], cwd=place, capture_output=True, text=True)
    if done.returncode:
        logs = sorted(place.glob("*.log"), key=lambda log: log.stat().st_mtime_ns)
        output = logs[-1].read_text(errors="replace") if logs else done.stdout + done.stderr
        raise RuntimeError(f"{command[0]} ended with status {done.returncode}: {output[-2000:]}")


def _options(file: Path) -> str:
    return "-w -cl-std=CL3.0" if "#define DOT_EXTENSION KHR" in file.read_text() else "-w"


def _with_mesa(device: str, files: Sequence[Path]) -> Iterator[str]:
    """One process builds them all, as Mesa takes ten seconds to start under qemu."""
    place = files[0].parent
    shutil.copy(_BUILDER, place)
    pairs = [each for file in files for each in (file.name, _options(file))]
    _run(place, device, "python3", _BUILDER.name, *pairs)
    return (Path(f"{file}.log").read_text(errors="replace") for file in files)


def _with_intel(files: Sequence[Path]) -> Iterator[str]:
    for file in files:
        arguments = "-file", file.name, "-device", "tgllp", "-options", _options(file)
        _run(file.parent, "amd64", "ocloc", "compile", *arguments)
        yield file.with_name(f"{file.stem}_tgllp.bin").read_text(errors="replace")


def _with_amd(files: Sequence[Path]) -> Iterator[str]:
    for file in files:
        machine = "--target=amdgcn-amd-amdhsa", "-mcpu=gfx1100"
        _run(file.parent, "amd64", "clang-21", *machine, "-O3", "-S", "-w", file.name)
        yield file.with_suffix(".s").read_text()


def _number(pattern: str, text: str) -> int:
    """The largest number that a pattern finds, or 0."""
    return max(map(int, re.findall(pattern, text, re.M)), default=0)


def _main_loop(shader: str) -> Loop:
    code = re.findall(r"^   ([A-Z].*)", shader, re.M)
    jumps = ((at, re.match(r"BRANCH.*offset:(-\d+)", line)) for at, line in enumerate(code))
    bodies = [code[at + 1 + int(back[1]) : at + 1] for at, back in jumps if back]
    loops = [
        Loop(
            sum(n for line in body for name, n in _MALI_PRODUCTS.items() if line.startswith(name)),
            len(body),
            sum(line.startswith(("LOAD", "STORE")) for line in body),
        )
        for body in bodies or [code]
    ]
    return max(loops, key=lambda loop: (loop.products, -loop.instructions))


def _read_mesa(log: str) -> Kernels:
    """Mesa prints a kernel once for each form that it compiles. The worst counts are kept."""
    kernels = Kernels()
    for shader in re.split(r"^(?:MESA: info: )?shader: MESA_SHADER", log, flags=re.M)[1:]:
        found = re.search(r"decl_function __wrapped_(\w+) .*entrypoint", shader)
        name = found[1] if found else WHOLE_PROGRAM
        before = kernels.get(name, Kernel(0, 0))
        kernels[name] = Kernel(
            max(before.spills, _number(r"(\d+):\d+ spills", shader), shader.count("spill.macro")),
            max(before.scratch_bytes, _number(r"^(?:MESA: info: )?scratch: (\d+)", shader)),
            _main_loop(shader) if " cvt, " in shader else None,
        )
    return kernels


def _read_intel(log: str) -> Kernels:
    parts = re.split(r"^  - name: +(\w+)$", log.partition("kernels_misc_info")[0], flags=re.M)
    return {
        name: Kernel(_number(r"spill_size: +(\d+)", text), _number(r"private_size: +(\d+)", text))
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def _read_amd(log: str) -> Kernels:
    fields = r"\.name: +(\w+)\s+\.private_segment_fixed_size: (\d+).*?\.vgpr_spill_count: (\d+)"
    found = re.findall(fields, log, re.S)
    return {name: Kernel(int(spills), int(scratch)) for name, scratch, spills in found}


class Compiler(NamedTuple):
    """How to get a log for each of some files in one folder, and how to read a log."""

    build: Callable[[Sequence[Path]], Iterator[str]]
    read: Callable[[str], Kernels]


COMPILERS = {
    "mali-g610": Compiler(partial(_with_mesa, "mali-g610"), _read_mesa),
    "adreno-740": Compiler(partial(_with_mesa, "adreno-740"), _read_mesa),
    "apple-m1": Compiler(partial(_with_mesa, "apple"), _read_mesa),
    "intel-xe": Compiler(_with_intel, _read_intel),
    "amd-rdna3": Compiler(_with_amd, _read_amd),
}
"""By the name of the target that each compiles for."""


def log_path(target: str, source: str) -> Path:
    """Where a source's log is kept. The key covers the compilers' versions, and their options."""
    key = (folder() / "packages").read_text() + source
    return folder() / "logs" / target / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.gz"


def compiled(target: str, sources: Sequence[str]) -> dict[str, Kernels]:
    """The kernels of each source. Only sources that have no log yet are compiled."""
    paths = {source: log_path(target, source) for source in sources}
    missing = [source for source, path in paths.items() if not path.exists()]
    for first in range(0, len(missing), _BATCH):
        batch = missing[first : first + _BATCH]
        with TemporaryDirectory() as place:
            files = [Path(place, f"program{number}.cl") for number in range(len(batch))]
            for file, source in zip(files, batch, strict=True):
                file.write_text(source)
            for source, log in zip(batch, COMPILERS[target].build(files), strict=True):
                paths[source].parent.mkdir(parents=True, exist_ok=True)
                paths[source].write_bytes(gzip.compress(log.encode(), 1))
    read = COMPILERS[target].read
    return {s: read(gzip.decompress(path.read_bytes()).decode()) for s, path in paths.items()}
