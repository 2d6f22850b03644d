"""Looking up the stored timings and calibration of a problem on a device."""

from collections.abc import Iterable

from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.runtime.sources import program_digest
from convsel.selection.tuning_data import TuningData
from convsel.tuning.records import Record, merge_timings
from convsel.tuning.store import default_store


def load_tuning_data(problem: ConvProblem, facts: DeviceFacts) -> TuningData:
    """The timings and calibration that are still valid, and a note on any that are not."""
    store, notes = default_store(), []
    records = store.find(facts.identity, problem.timing_key)
    current = valid_parts(records, facts)
    if records and not current:
        newest = max(records, key=lambda record: record.time)
        notes.append(f"its tuning record is not used, as {why_stale(newest, facts)}")
    elif lost := _variants(records, facts) - _variants(current, facts):
        notes.append(f"{len(lost)} of its timings are not used, as their kernels have changed")
    profile = store.profile(facts)
    if profile and profile.facts.driver != facts.driver:
        notes.append(f"the calibration is not used, as it is from driver {profile.facts.driver}")
        profile = None
    return TuningData(
        *merge_timings(current),
        profile,
        any(not each.limits for each in current),
        notes=tuple(notes),
    )


def why_stale(record: Record, facts: DeviceFacts) -> str | None:
    """What has changed since a record of this device was made, if anything has."""
    if record.driver != facts.driver:
        return f"it is from driver {record.driver}, and this is {facts.driver}"
    if not (changed := _changed(record)):
        return None
    if changed == {*record.timings, *record.disqualified}:
        return "it is from another version of the kernel source"
    return f"the kernel source of {', '.join(sorted(changed))} has changed"


def valid_parts(records: Iterable[Record], facts: DeviceFacts) -> list[Record]:
    """The records without the variants whose kernels have changed.

    A record that loses some is marked as an unfinished search.
    """
    parts = []
    for record in records:
        if record.driver != facts.driver:
            continue
        changed = _changed(record)
        timings = {v: t for v, t in record.timings.items() if v not in changed}
        refused = {v: why for v, why in record.disqualified.items() if v not in changed}
        if timings or refused:
            kept = {"timings": timings, "disqualified": refused, "mode": None}
            parts.append(record.model_copy(update=kept) if changed else record)
    return parts


def _changed(record: Record) -> set[str]:
    def is_current(variant: str) -> bool:
        files = record.programs.get(variant)
        return files is not None and all(program_digest(path) == files[path] for path in files)

    return {each for each in (*record.timings, *record.disqualified) if not is_current(each)}


def _variants(records: Iterable[Record], facts: DeviceFacts) -> set[str]:
    return {name for each in records if each.driver == facts.driver for name in each.timings}
