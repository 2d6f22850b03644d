"""A plan as the rows of plan.c, and the files that those point into. internal.h has the fields."""

import hashlib
import zlib
from collections.abc import Sequence
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np

from convsel.export.contents import Export
from convsel.export.samples import Sample
from convsel.plan.plan import Argument, Launch, Role, View, buffers_given
from convsel.runtime.host import raw_bytes
from convsel.runtime.opencl.programs import needs_opencl_3
from convsel.runtime.sources import source_of

Row = tuple[Any, ...]


class Tables:
    """Makes the rows, and appends to weights.bin and check.bin as it does so."""

    def __init__(self, export: Export, weights: BinaryIO, check: BinaryIO) -> None:
        self.network = network = export.network
        self.weights, self.check, self.kernels = weights, check, BytesIO()
        self.buffers: list[Row] = []
        self.programs: list[Row] = []
        self.arguments: list[Row] = []
        self.launches: list[Row] = []
        self.loads: list[Row] = []
        self.uses: list[Row] = []
        self._buffer_numbers: dict[tuple[str, int], int] = {}
        self._program_numbers: dict[str, int] = {}
        self._text_offsets: dict[bytes, int] = {}
        plan = network.plan
        self._tensors = [b.name for b in (*plan.having(Role.INPUT), *plan.having(Role.OUTPUT))]
        self._kept = buffers_given(plan.run).union(self._tensors)
        self._add_buffers()
        for number, parameters in enumerate(network.parameters):
            for name, values in parameters.items():
                self._load(network.buffers[number][name], values().tobytes())
            self._add_launches([each for each in plan.prepare if each.section == str(number)])
        self.first_run = len(self.launches)
        self._add_launches(plan.run)
        self.tensor_buffers = [self._buffer_numbers[name, 0] for name in self._tensors]
        summaries = (section.summary for section in network.sections)
        self.layers = list(zip(export.section_names, summaries, strict=True))
        self.samples = self._store_sample(export.sample) if export.sample else []
        self.kernels_range = 0, self.kernels.tell(), zlib.adler32(self.kernels.getvalue())

    def _add_buffers(self) -> None:
        for buffer in self.network.plan.buffers:
            self._buffer_numbers[buffer.name, 0] = len(self.buffers)
            self.buffers.append((max(buffer.size, 1), -1, 0, int(buffer.name in self._kept)))
            if buffer.data:
                self._load(buffer.name, buffer.data)
        for name, values in self.network.constants.items():
            self._load(name, values().tobytes())

    def _load(self, buffer: str, data: bytes) -> None:
        number = self._buffer_numbers[buffer, 0]
        self.loads.append((number, _stored(self.weights, data), len(self.launches)))

    def _add_launches(self, launches: Sequence[Launch]) -> None:
        for launch in launches:
            values = list(launch.arguments.values())
            call = self._program(launch), launch.kernel, len(self.arguments), len(values)
            self.arguments += map(self._argument, values)
            for offset, size in launch.pieces():
                self.uses += [
                    (len(self.launches), index, self._tensors.index(value.buffer))
                    for index, value in enumerate(values)
                    if isinstance(value, View) and value.buffer in self._tensors
                ]
                grid = len(size), offset, size, launch.local_size
                self.launches.append((int(launch.section), *call, *grid))

    def _program(self, launch: Launch) -> int:
        """Return a program's number. The code after its defines is stored only once."""
        source = source_of(launch.program.path, launch.program.defines)
        if source not in self._program_numbers:
            self._program_numbers[source] = len(self.programs)
            code = source_of(launch.program.path, {})
            # OpenCL reads a part of length 0 up to a terminator, so none may be empty.
            parts = [part.encode() for part in (source.removesuffix(code) or "\n", code)]
            digest = hashlib.sha256(source.encode()).hexdigest()[:32]
            places = list(map(self._text_offset, parts)), list(map(len, parts))
            self.programs.append((*places, digest, int(needs_opencl_3(source))))
        return self._program_numbers[source]

    def _text_offset(self, text: bytes) -> int:
        if text not in self._text_offsets:
            self._text_offsets[text] = self.kernels.tell()
            self.kernels.write(text)
        return self._text_offsets[text]

    def _argument(self, value: Argument) -> Row:
        if isinstance(value, View):
            if (key := (value.buffer, value.offset)) not in self._buffer_numbers:
                whole = self._buffer_numbers[value.buffer, 0]
                size, _, _, kept = self.buffers[whole]
                self._buffer_numbers[key] = len(self.buffers)
                self.buffers.append((size - value.offset, whole, value.offset, kept))
            return self._buffer_numbers[key], 0, None
        raw = np.int32(value).tobytes() if isinstance(value, int) else value
        return -1, len(raw or b""), raw or None

    def _store_sample(self, sample: Sample) -> list[Row]:
        tensors = [*((x, 0, 0) for x in sample.inputs), *sample.outputs]
        return [
            (_stored(self.check, raw_bytes(values).tobytes()), *allowed)
            for values, *allowed in tensors
        ]


def _stored(file: BinaryIO, data: bytes) -> Row:
    """Append to a file, and give the offset, size and checksum."""
    return file.tell(), file.write(data), zlib.adler32(data)
