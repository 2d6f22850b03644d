"""The store of tuning records and calibrated profiles.

A record is a file that is named for its content and appears whole or not at all. So any number of
processes can write without a lock, and damage to one file loses no other record.
"""

import hashlib
import os
import uuid
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from convsel.errors import ArgumentError
from convsel.problem.describe import argument_errors
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.folders import cache_folder, write_whole
from convsel.selection.profiles import Profile, nearest_profile
from convsel.tuning import records
from convsel.tuning.records import NewerFormatError, Record

MAX_MERGED_BYTES = 256 * 2**20

_Content = TypeVar("_Content")


class Store:
    """The records in one cache folder. An unusable folder gives one warning, and no error."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unsaved: list[Record] = []
        self._profiles: dict[str, Profile | None] = {}
        self._warned = False

    def find(self, device: str, problem: str) -> list[Record]:
        """Every record of a problem on a device, from any driver."""
        folder = self._problem_folder(device, problem)
        found = self._read_records(Path(folder).glob("*.json") if os.path.exists(folder) else ())
        return [each for each in found if (each.device, each.problem) == (device, problem)]

    def everything(self) -> list[Record]:
        """Every record, sorted by device, problem and time."""
        found = self._read_records(self._folder.glob("tuning/*/*.json"))
        return sorted(found, key=lambda each: (each.device, each.problem, each.time))

    def add(self, record: Record) -> bool:
        """Keep a record, for this process alone if it cannot be written. True if it is new."""
        if record in self.find(record.device, record.problem):
            return False
        text = records.to_json([record])
        folder = self._problem_folder(record.device, record.problem)
        try:
            write_whole(Path(folder, f"{_digest(text)}.json"), text.encode())
        except OSError as error:
            self._unsaved.append(record)
            self._warn(f"tuning results last only until this process ends: {error}")
        return True

    def profile(self, facts: DeviceFacts) -> Profile | None:
        """A device's calibration, as it was when this process first asked."""
        if facts.identity not in self._profiles:
            found = self._read(self.profile_path(facts), _parse_profile)
            # Kernels that are newer than the calibration must not look free.
            self._profiles[facts.identity] = found and replace(
                found, prices=nearest_profile(facts).prices | found.prices
            )
        return self._profiles[facts.identity]

    def save_profile(self, profile: Profile) -> None:
        """Store a calibration, which then applies to its device."""
        write_whole(self.profile_path(profile.facts), profile_json(profile).encode())
        self._profiles[profile.facts.identity] = profile

    def profile_path(self, facts: DeviceFacts) -> Path:
        """Where a device's calibration is kept."""
        return self._folder / "profiles" / f"{_digest(facts.identity)}.json"

    def _problem_folder(self, device: str, problem: str) -> str:
        """The folder of a problem's records, as a string because a `Path` is slow to make."""
        return os.path.join(self._folder, "tuning", _digest(f"{device}\n{problem}"))

    def _read_records(self, paths: Iterable[Path]) -> list[Record]:
        found = list(self._unsaved)
        try:
            for path in paths:
                found += self._read(path, records.from_json) or []
        except OSError as error:
            self._warn(f"the tuning store cannot be read: {error}")
        return found

    def _read(self, path: Path, parse: Callable[[bytes], _Content]) -> _Content | None:
        try:
            return parse(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, NewerFormatError) as error:
            self._warn(f"{path} is not used: {error}")
        except ArgumentError as error:
            with suppress(OSError):
                path = path.rename(path.with_suffix(f".{uuid.uuid4().hex[:8]}.damaged"))
            self._warn(f"a damaged file is set aside, as {path}: {error}")
        return None

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"convsel: {message}", RuntimeWarning, stacklevel=2)


def default_store() -> Store:
    """The store in the cache folder."""
    return _store_in(cache_folder())


_store_in = lru_cache(8)(Store)


def export_records(path: str | os.PathLike[str]) -> int:
    """Write all stored tuning records to a JSON file, for `merge_records` on another machine.

    Parameters
    ----------
    path : str or path
        The file to write. It is replaced whole or not at all.

    Returns
    -------
    int
        The number of records written.

    Examples
    --------
    >>> import convsel
    >>> _ = convsel.tune("src=1x5x9x8 filters=6x3x3", mode="rapid", device="numpy")
    >>> convsel.export_records("records.json") > 0
    True
    """
    found = default_store().everything()
    write_whole(Path(path), records.to_json(found).encode())
    return len(found)


def merge_records(path: str | os.PathLike[str]) -> int:
    """Add the tuning records of a file from `export_records` to this machine's store.

    Parameters
    ----------
    path : str or path
        The file, of at most 256 MiB.

    Returns
    -------
    int
        The number of records that were new.

    Raises
    ------
    ArgumentError
        If the file is too large, is damaged, or comes from a later release.

    Examples
    --------
    >>> import convsel
    >>> _ = convsel.export_records("records.json")
    >>> convsel.merge_records("records.json")  # the store has them all already
    0
    """
    import charset_normalizer

    if os.path.getsize(path) > MAX_MERGED_BYTES:
        raise ArgumentError(f"{path} is larger than the limit of {MAX_MERGED_BYTES:,} bytes")
    try:
        found = records.from_json(str(charset_normalizer.from_path(path).best() or ""))
    except ArgumentError as error:
        raise ArgumentError(f"cannot read tuning records from {path}: {error!s:.300}") from None
    return sum(map(default_store().add, found))


def profile_json(profile: Profile) -> str:
    """The text of a profile, as it is stored and shipped."""
    return TypeAdapter(Profile).dump_json(profile, indent=1).decode() + "\n"


def _parse_profile(text: bytes) -> Profile:
    with argument_errors():
        profile = TypeAdapter(Profile).validate_json(text)
    if profile.version > 1:
        raise NewerFormatError("it is from a later release of convsel")
    return profile


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
