"""Tuning records, and the one JSON format in which they are stored, exported and merged."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, model_validator

from convsel.errors import ArgumentError
from convsel.problem.describe import argument_errors
from convsel.problem.enums import TuningMode
from convsel.selection.tuning_data import Timing

VERSION = 3


class NewerFormatError(ArgumentError):
    """A file is valid, but is from a later release."""


class Record(BaseModel):
    """The timings and disqualifications from one search."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    device: str
    driver: str
    problem: str
    """The problem's string without its activation and scales, which barely affect the time."""
    time: AwareDatetime
    mode: TuningMode | None
    """None if the search was cut short."""
    limits: str
    """The constraints that the search ran under, or "" if there were none."""
    timings: dict[str, Timing]
    disqualified: dict[str, str]
    programs: dict[str, dict[str, str]]
    """For each variant, the digest of each source file that it was built from."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        """Read versions 1 and 2, which have one digest of all the sources in `kernels`.

        A variant with no digests of its own takes that one, under a name that matches no file. So
        its timing is kept, and counts as that of another version of the kernels.
        """
        if not isinstance(fields, dict) or "kernels" not in fields:
            return fields
        fields = dict(fields)
        digest = fields.pop("kernels")
        tables = [fields.get(name, {}) for name in ("timings", "disqualified", "programs")]
        if all(isinstance(table, dict) for table in tables):
            timings, disqualified, programs = tables
            fields["programs"] = {name: {"*": digest} for name in timings | disqualified} | programs
        return fields


class _Header(BaseModel, defer_build=True):
    format: Literal["convsel-tuning"]
    version: int


class _File(_Header):
    records: list[Record]


def to_json(records: Iterable[Record]) -> str:
    """The text of a file of records."""
    file = _File(format="convsel-tuning", version=VERSION, records=list(records))
    return file.model_dump_json(indent=1, exclude_defaults=True) + "\n"


def from_json(text: str | bytes) -> list[Record]:
    """The records of a file, or an `ArgumentError` that says what is wrong with it."""
    with argument_errors():
        if (version := _Header.model_validate_json(text).version) > VERSION:
            raise NewerFormatError(f"it has version {version} of the format; upgrade convsel")
        return _File.model_validate_json(text).records


def merge_timings(records: Sequence[Record]) -> tuple[dict[str, Timing], dict[str, str]]:
    """Merge the timings and disqualifications of one problem's records. The newest wins.

    Older timings fill the gaps, scaled by the ratio of the variants that both records timed.
    """
    timings: dict[str, Timing] = {}
    disqualified: dict[str, str] = {}
    for record in sorted(records, key=lambda record: record.time, reverse=True):
        shared = [timings[v].seconds / t.seconds for v, t in record.timings.items() if v in timings]
        scale = statistics.median(shared) if shared else 1.0
        for variant, timing in record.timings.items():
            if variant not in disqualified:
                timings.setdefault(variant, Timing(timing.seconds * scale, timing.noise))
        for variant, reason in record.disqualified.items():
            if variant not in timings:
                disqualified.setdefault(variant, reason)
    return timings, disqualified
