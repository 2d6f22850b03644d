"""What the store knows of a problem on a device, as evidence for the selector."""

from convsel.problem.device_facts import DeviceFacts
from convsel.problem.problem import ConvProblem
from convsel.runtime.sources import kernels_digest
from convsel.selection.evidence import Evidence
from convsel.tuning.records import Record, combined
from convsel.tuning.store import default_store


def recall(problem: ConvProblem, facts: DeviceFacts) -> Evidence:
    """The timings and calibration that still hold, and a note on any that do not."""
    store, notes = default_store(), []
    records = store.find(facts.identity, problem.timing_key)
    current = [record for record in records if not why_stale(record, facts)]
    if records and not current:
        newest = max(records, key=lambda record: record.time)
        notes.append(f"its tuning record is not used, as {why_stale(newest, facts)}")
    profile = store.profile(facts)
    if profile and profile.facts.driver != facts.driver:
        notes.append(f"the calibration is not used, as it is from driver {profile.facts.driver}")
        profile = None
    return Evidence(
        *combined(current), profile, any(not each.limits for each in current), notes=tuple(notes)
    )


def why_stale(record: Record, facts: DeviceFacts) -> str | None:
    """What has changed since a record of this device was made, if anything has."""
    if record.driver != facts.driver:
        return f"it is from driver {record.driver}, and this is {facts.driver}"
    if record.kernels != kernels_digest():
        return "it is from another version of the kernel source"
    return None
