import json
import subprocess
import sys
import warnings
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import convsel
from convsel.problem.device_facts import DeviceFacts
from convsel.runtime.sources import program_digest
from convsel.selection.profiles import nearest_profile
from convsel.selection.tuning_data import Timing
from convsel.tuning.records import Record, merge_timings
from convsel.tuning.store import Store, default_store
from tests.cases import DATA, ROOT, problem

pytestmark = pytest.mark.lowest_versions

P = problem("src=1x16x20x20 filters=16x3x3")


def record(device, p=P, **changes):
    """One in which the second candidate is by far the fastest."""
    first, second = convsel.explain(p, device=device).candidates[:2]
    fields = {
        "device": device.facts.identity,
        "driver": device.facts.driver,
        "problem": p.timing_key,
        "time": datetime.now(UTC),
        "mode": "NORMAL",
        "limits": "",
        "timings": {first.variant: Timing(2e-3, 0.01), second.variant: Timing(1e-3, 0.01)},
        "disqualified": {},
    }
    files = {"common/pack.cl": changes.pop("digest", program_digest("common/pack.cl"))}
    return Record(**fields | {"programs": dict.fromkeys(fields["timings"], files)} | changes)


def warned_once(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [action(), action()]
    assert len(caught) == 1
    return results[1], str(caught[0].message)


@pytest.mark.parametrize(
    ("field", "cause"), [("driver", "from driver old"), ("digest", "kernel source")]
)
def test_a_stale_record_is_kept_but_not_used(device, cache, field, cause):
    default_store().add(record(device, **{field: "old"}))
    selection = convsel.explain(P, device=device)
    assert selection.source == "heuristic" and cause in selection.reason
    default_store().add(record(device))
    assert convsel.explain(P, device=device).source == "tuned"
    assert len(default_store().everything()) == 2


def test_a_damaged_record_is_set_aside_and_no_other_is_lost(device, cache):
    default_store().add(record(device))
    (path,) = cache.glob("tuning/*/*.json")
    default_store().add(record(device, other := replace(P, batch=2)))
    path.write_bytes(damaged := path.read_bytes()[:99])
    selection, message = warned_once(lambda: convsel.explain(P, device=device))
    assert selection.source == "heuristic" and "set aside" in message
    assert [each.read_bytes() for each in path.parent.iterdir()] == [damaged]
    assert convsel.explain(other, device=device).source == "tuned"


def test_a_record_of_a_later_release_is_left_alone(device, cache):
    default_store().add(record(device))
    (path,) = cache.glob("tuning/*/*.json")
    path.write_text(path.read_text().replace('"version": 3', '"version": 9'))
    assert "upgrade" in warned_once(lambda: convsel.explain(P, device=device))[1] and path.exists()


def test_tuning_works_where_nothing_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CONVSEL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    (selection,), message = warned_once(lambda: convsel.tune(P, mode="rapid", device="numpy"))
    assert selection.source == "tuned" and "until this process ends" in message


def test_eight_processes_write_at_once(device, cache):
    (cache / "one.json").write_text(record(device).model_dump_json())
    script = (
        "import os, sys; from convsel.tuning.records import Record\n"
        "from convsel.tuning.store import default_store\n"
        "one = Record.model_validate_json(open(sys.argv[1]).read())\n"
        "for n in range(10):\n"
        "    default_store().add(one.model_copy(update={'limits': f'{os.getpid()} {n}'}))"
    )
    command = [sys.executable, "-W", "error", "-c", script, cache / "one.json"]
    writers = [subprocess.Popen(command, cwd=ROOT) for _ in range(8)]
    assert [each.wait() for each in writers] == [0] * 8 and len(default_store().everything()) == 80


def test_records_travel_as_json(device, cache, tmp_path, monkeypatch):
    default_store().add(own := record(device))
    file = tmp_path / "records.json"
    assert convsel.export_records(file) == 1
    monkeypatch.setenv("CONVSEL_CACHE_DIR", str(tmp_path / "elsewhere"))
    file.write_text(file.read_text(), encoding="utf-16")
    assert [convsel.merge_records(file) for _ in range(2)] == [1, 0]
    assert default_store().everything() == [own]
    for text in ("", "{}", file.read_text("utf-16").replace("0.001", "-1")):
        file.write_text(text)
        with pytest.raises(convsel.ArgumentError, match="cannot read tuning records"):
            convsel.merge_records(file)


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_versions_open_whole(cache, tmp_path, version):
    file = DATA / f"records_v{version}.json"
    assert [convsel.merge_records(file) for _ in range(2)] == [2, 0]
    convsel.export_records(tmp_path / "again.json")
    stored, again = (json.loads(p.read_text())["records"] for p in (file, tmp_path / "again.json"))
    for each in stored:
        digest = each.pop("kernels")
        each.setdefault("programs", {variant: {"*": digest} for variant in each["timings"]})
    assert again == stored


def test_a_record_of_version_2_is_used_while_its_own_kernels_are_unchanged(cache):
    convsel.merge_records(DATA / "records_v2.json")
    p = problem("src=1x8x12x12 filters=8x3x3")
    assert convsel.explain(p, device="numpy").source == "tuned"


def test_a_calibration_of_version_1_opens_whole(cache):
    stored = json.loads(text := (DATA / "profile_v1.json").read_text())
    facts, store = DeviceFacts(**stored["facts"]), Store(cache)
    store.profile_path(facts).parent.mkdir()
    store.profile_path(facts).write_text(text)
    assert store.profile(facts).prices.items() >= stored["prices"].items()


def test_older_timings_fill_gaps_at_the_newer_pace(device, cache):
    old = record(device, timings={"a": Timing(2, 0), "b": Timing(4, 0), "c": Timing(1, 0)})
    changes = {"time": old.time + timedelta(1), "timings": {"a": Timing(1, 0)}}
    new = old.model_copy(update=changes | {"disqualified": {"c": "wrong"}})
    assert merge_timings([old, new]) == ({"a": Timing(1, 0), "b": Timing(2, 0)}, {"c": "wrong"})


def test_a_calibration_is_used_on_its_own_driver_only(device, cache, monkeypatch):
    shipped = nearest_profile(device.facts)
    prices = {
        k: price * (1 if k.startswith(("fft", "host", "queue", "cuda")) else 1e4)
        for k, price in shipped.prices.items()
    }
    Store(cache).save_profile(replace(shipped, facts=device.facts, prices=prices))
    assert "calibration" in convsel.explain(P, device=device).reason
    assert convsel.explain(P, device=device).method == "FFT"
    monkeypatch.setattr(device, "facts", replace(device.facts, driver="newer"))
    assert "calibration is not used" in convsel.explain(P, device=device).reason
