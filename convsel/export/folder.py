"""Writes an export's folder: fixed C that runs any plan, and this plan as tables for it."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from convsel.errors import ArgumentError
from convsel.export.checksums import MARK, is_export, record_checksums, refuse_edited
from convsel.graph.assemble import Network
from convsel.graph.values import Value
from convsel.plan.plan import Argument, Launch, Role, View
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.sources import source_of

FORMAT = 1
_FIXED = (
    "network.h",
    "network.c",
    "device.c",
    "files.c",
    "internal.h",
    "opencl.h",
    "main.c",
    "Makefile",
)
_GENERATED = ("kernels.cl", "weights.bin", "plan.c")


def write_folder(network: Network, facts: DeviceFacts, out: Path, force: bool = False) -> None:
    """Write the export. Nothing in `out` changes unless all of it could be written.

    Only the files of an earlier export are replaced, and those that were edited only with `force`.
    """
    import jinja2

    templates, names = files(__package__).joinpath("templates"), (*_FIXED, *_GENERATED)
    existing = [name for name in names if (out / name).exists()]
    if existing and not is_export(out):
        raise ArgumentError(
            f"{out} has a {existing[0]} that no export wrote; choose another folder"
        )
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".") as draft:
        with (
            Path(draft, "weights.bin").open("wb") as weights,
            Path(draft, "kernels.cl").open("wb") as kernels,
        ):
            plan = _Tables(network, weights, kernels)
            plan.fill()
            sizes = {"weights_bytes": weights.tell(), "kernels_bytes": kernels.tell()}
        page = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
        page.filters["literal"] = literal
        source = page.from_string(templates.joinpath("plan.c.jinja").read_text(encoding="utf-8"))
        text = source.render(plan=plan, facts=facts, mark=f"{MARK}, in format {FORMAT}", **sizes)
        Path(draft, "plan.c").write_text(text, encoding="ascii")
        for name in _FIXED:
            Path(draft, name).write_bytes(templates.joinpath(name).read_bytes())
        record_checksums(Path(draft), names)
        if not force:
            refuse_edited(out, existing, replacement=Path(draft))
        for name in names:
            move(Path(draft, name), out / name)


def literal(text: str | bytes) -> str:
    """Quote a C string, escaping whatever could end it, start a comment or form a trigraph."""
    raw = text.encode(errors="backslashreplace")[:1000] if isinstance(text, str) else text
    plain = (chr(c) if bytes([c]).isalnum() or c in b" _.-()" else f"\\{c:03o}" for c in raw)
    return f'"{"".join(plain)}"'


@dataclass
class _Tables:
    """The rows of plan.c, whose fields internal.h describes."""

    network: Network
    weights: BinaryIO
    kernels: BinaryIO
    buffers: list[tuple[int, int, int]] = field(default_factory=list)
    programs: list[tuple[int, int, int]] = field(default_factory=list)
    arguments: list[tuple[int, int, bytes | None]] = field(default_factory=list)
    launches: list[tuple[Any, ...]] = field(default_factory=list)
    loads: list[tuple[int, tuple[int, int, int], int]] = field(default_factory=list)
    first_run: int = 0
    _numbers: dict[tuple[str, int], int] = field(default_factory=dict)
    _sources: dict[str, int] = field(default_factory=dict)

    def fill(self) -> None:
        plan = self.network.plan
        for buffer in plan.buffers:
            self._numbers[buffer.name, 0] = len(self.buffers)
            self.buffers.append((max(buffer.size, 1), -1, 0))
            if buffer.data:
                self._load(buffer.name, buffer.data)
        for name, values in self.network.constants.items():
            self._load(name, values().tobytes())
        for number, parameters in enumerate(self.network.parameters):
            for name, values in parameters.items():
                self._load(self.network.buffers[number][name], values().tobytes())
            self._add([each for each in plan.prepare if each.section == str(number)])
        self.first_run = len(self.launches)
        self._add(plan.run)

    @property
    def needs_its_platform(self) -> bool:
        """Whether some kernel is not plain OpenCL C."""
        return not all(section.is_portable for section in self.network.sections)

    def ends(self, kind: str) -> Iterator[tuple[str, Value, int]]:
        """Each input or output, with the number of its buffer."""
        values = self.network.inputs if kind == Role.INPUT else self.network.outputs
        buffers = self.network.plan.having(Role(kind))
        for (name, value), buffer in zip(values.items(), buffers, strict=True):
            yield name, value, self._numbers[buffer.name, 0]

    def _load(self, buffer: str, data: bytes) -> None:
        self.loads.append(
            (self._numbers[buffer, 0], _stored(self.weights, data), len(self.launches))
        )

    def _add(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            source = source_of(launch.program.path, launch.program.defines)
            if source not in self._sources:
                self._sources[source] = len(self.programs)
                self.programs.append(_stored(self.kernels, source.encode()))
            call = self._sources[source], launch.kernel, len(self.arguments), len(launch.arguments)
            self.arguments += map(self._argument, launch.arguments.values())
            self.launches += [
                (*call, offset, size, launch.local_size) for offset, size in launch.pieces()
            ]

    def _argument(self, value: Argument) -> tuple[int, int, bytes | None]:
        if isinstance(value, View):
            if (key := (value.buffer, value.offset)) not in self._numbers:
                whole = self._numbers[value.buffer, 0]
                self._numbers[key] = len(self.buffers)
                self.buffers.append((self.buffers[whole][0] - value.offset, whole, value.offset))
            return self._numbers[key], 0, None
        raw = np.int32(value).tobytes() if isinstance(value, int) else value
        return -1, len(raw or b""), raw


def _stored(file: BinaryIO, data: bytes) -> tuple[int, int, int]:
    """Append to a file, and give the offset, size and checksum."""
    return file.tell(), file.write(data), zlib.adler32(data)
