"""Keeping a model's graph in the cache folder, so that another process need not read the model.

A file has its large arrays, then a pickle of all else, then that pickle's place and a checksum.
Its name covers the model's bytes and the code that lowers it, which stands for a version.
"""

import hashlib
import io
import os
import pickle
import struct
import threading
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from convsel.frontends.onnx.model import Interface, Lowered
from convsel.graph.values import Array, Value
from convsel.runtime.folders import cache_folder, write_whole

MOST_BYTES = 2**31
"""For all the files together. Those used longest ago make room."""
_LOWERING_CODE = ("frontends/onnx", "graph", "problem", "workloads/onnx")
_END = struct.Struct("<QI")
_LARGE = 2**14
_BLOCK = 2**20


@dataclass(frozen=True)
class Entry:
    """A model that is wholly on the device, lowered for some inputs."""

    interface: Interface
    inputs: Mapping[str, Value]
    lowered: Lowered
    external_files: Mapping[str, tuple[int, ...]]


def stamp(file: str) -> tuple[int, ...]:
    """Changes when a file does."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def path_for(model: Path) -> Path:
    """Where a model's entry is. Its folder counts, as its external data may differ in another."""
    with model.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(_code_digest() + os.fsencode(model.absolute().parent))
    return cache_folder() / "networks" / digest.hexdigest()


def load(path: Path) -> Entry | None:
    """None if it is absent, damaged or out of date. Its large arrays stay in the file."""
    with suppress(OSError, struct.error):
        source = _Source(path)
        source.file.seek(end := os.fstat(source.file.fileno()).st_size - _END.size)
        start, checksum = _END.unpack(source.file.read())
        if _checksum(source.file, end) != checksum or start > end:
            return None
        source.file.seek(start)
        with suppress(pickle.UnpicklingError, EOFError):
            entry: Entry = _Unpickler(source).load()
            if all(stamp(file) == own for file, own in entry.external_files.items()):
                with suppress(OSError):
                    path.touch()
                return entry
    return None


def save(path: Path, entry: Entry) -> None:
    """A failure only costs the next process some time."""

    def write(file: BinaryIO) -> None:
        pickler = _Pickler(file)
        pickler.dump(entry)
        start, rest = file.tell(), pickler.text.getvalue()
        file.write(rest + _END.pack(start, zlib.crc32(rest, pickler.checksum)))

    with suppress(OSError):
        write_whole(path, write)
        room = MOST_BYTES
        for each in sorted(path.parent.iterdir(), key=os.path.getmtime, reverse=True):
            if (room := room - each.stat().st_size) < 0:
                each.unlink()


class _Source:
    """An open file, which outlives its removal from the cache."""

    def __init__(self, path: Path) -> None:
        self.file, self.lock = path.open("rb"), threading.Lock()
        weakref.finalize(self, self.file.close)


@dataclass(frozen=True)
class _StoredArray:
    source: _Source
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        array = np.empty(self.shape, self.dtype)
        with self.source.lock:
            self.source.file.seek(self.offset)
            if self.source.file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise OSError(f"{self.source.file.name} was cut short while it was in use")
        return np.asarray(array, dtype)


class _Pickler(pickle.Pickler):
    def __init__(self, file: BinaryIO) -> None:
        self.text, self.checksum, self._file = io.BytesIO(), 0, file
        super().__init__(self.text)

    def reducer_override(self, value: Any) -> Any:
        data = value.data if isinstance(value, Value) else None
        if not isinstance(data, np.ndarray) or data.nbytes < _LARGE or data.dtype.hasobject:
            return NotImplemented
        place, raw = _Place(self._file.tell(), data.shape, data.dtype), data.tobytes()
        self._file.write(raw)
        self.checksum = zlib.crc32(raw, self.checksum)
        return Value, (value.shape, value.dtype, place)

    def persistent_id(self, value: Any) -> Any:
        return tuple(value) if isinstance(value, _Place) else None


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class _Unpickler(pickle.Unpickler):
    def __init__(self, source: _Source) -> None:
        super().__init__(source.file)
        self._source = source

    def persistent_load(self, place: Any) -> _StoredArray:
        return _StoredArray(self._source, *place)


def _checksum(file: BinaryIO, size: int) -> int:
    checksum = file.seek(0)
    for start in range(0, size, _BLOCK):
        checksum = zlib.crc32(file.read(min(_BLOCK, size - start)), checksum)
    return checksum


@cache
def _code_digest() -> bytes:
    def files() -> Iterator[Path]:
        for folder in _LOWERING_CODE:
            yield from sorted((Path(__file__).parents[2] / folder).rglob("*.py"))

    return hashlib.sha256(
        b"".join(map(Path.read_bytes, files())) + np.__version__.encode()
    ).digest()
