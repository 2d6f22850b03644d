import itertools
import time
from dataclasses import replace

import pytest

import convsel
from convsel.selection.tuning_data import Timing
from convsel.tuning import search
from convsel.tuning.bench import Bench
from convsel.tuning.store import default_store
from convsel.tuning.survey import jobs_of
from convsel.tuning.timer import InterleavedTimer
from tests.cases import data, problem

SMALL = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1")
TWO = {"gemm", "indirect"}

pytestmark = pytest.mark.usefixtures("cache")


def timed(selection):
    return {c.variant: c.measured_seconds for c in selection.candidates if c.measured_seconds}


def test_tuning_is_stored_and_reranked_without_measuring(device, monkeypatch):
    tuned = convsel.configure(SMALL, tune=True, method=TWO, device=device).selection
    assert tuned.source == "tuned" and {v.split("_")[0] for v in timed(tuned)} == TWO
    monkeypatch.setattr(Bench, "load", None)
    with_relu = replace(SMALL, act_info=convsel.ActivationLayerInfo("relu"))
    assert convsel.explain(with_relu, method=TWO, tune=True, device=device) == tuned
    for method in TWO:
        own = convsel.explain(SMALL, method=method, device=device)
        assert own.method == method.upper() and own.candidates[0].measured_seconds
    assert convsel.explain(replace(SMALL, batch=3), device=device).source == "heuristic"


def test_a_tuned_variant_is_right_on_other_shapes(device):
    (tuned,) = convsel.tune("src=1x32x16x16 filters=32x3x3", mode="rapid", device=device)
    other = problem("src=1x33x17x15 filters=32x3x3")
    x, w, b = data(other)
    if convsel.validate(other, variant=tuned.variant, device=device):
        y = convsel.configure(x, w, b, variant=tuned.variant, device=device).run()
    else:
        y = convsel.configure(x, w, b, method=tuned.method, device=device).run()
    convsel.testing.assert_close(y, other, x, w, b)


def test_a_fast_variant_with_wrong_results_is_disqualified(device, plant):
    plant(
        "direct/dense.cl",
        "for (int ky = 0; ky < KERNEL_ROWS; ++ky)",
        "for (int ky = 0; ky < 1; ++ky)",
    )
    p = problem("src=1x16x9x8 filters=16x3x3", "nhwc")
    only = {"method": {"direct", "indirect"}, "device": device}
    convsel.tune(p, mode="exhaustive", **only)
    selection = convsel.explain(p, **only)
    assert selection.method == "INDIRECT" and "DIRECT" not in [
        c.method for c in selection.candidates
    ]
    assert "disqualified direct_" in str(selection) and "outputs are wrong" in str(selection)
    with pytest.raises(convsel.UnsupportedError, match="disqualified"):
        convsel.explain(p, method="direct", device=device)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_large_problem_is_checked_at_both_ends(layout):
    p = problem("src=3x2x500x300 filters=3x3x2 stride=2x1 pad=2,3,1,0", layout, "u8*s8")
    numpy = convsel.ConvolutionLayer("numpy").device
    bench = Bench(numpy, p)
    run = bench.load(jobs_of(p, numpy.facts)["gemm_numpy"])
    assert bench.violation(run) is None

    def spoil_the_end():
        run()
        bench._dst.flat[-1] ^= 1

    assert "1 of" in bench.violation(spoil_the_end) and bench.violation(lambda: None)


def test_ctrl_c_keeps_what_was_measured(monkeypatch):
    laps, real = itertools.count(), InterleavedTimer.time_round

    def interrupted(timer):
        if next(laps) == 1:
            raise KeyboardInterrupt
        real(timer)

    monkeypatch.setattr(InterleavedTimer, "time_round", interrupted)
    with pytest.raises(KeyboardInterrupt):
        convsel.tune(SMALL, device="numpy")
    (record,) = default_store().everything()
    assert record.mode is None and len(record.timings) > 1
    convsel.tune(SMALL, device="numpy", mode="rapid")
    assert [each.mode for each in default_store().everything()] == [None, "RAPID"]


def test_a_budget_is_obeyed(monkeypatch):
    real = Bench.load
    monkeypatch.setattr(Bench, "load", lambda *both: time.sleep(0.2) or real(*both))
    start = time.monotonic()
    found = convsel.tune(
        [SMALL, replace(SMALL, batch=1)], mode="exhaustive", seconds=1, device="numpy"
    )
    assert time.monotonic() - start < 1.5 and 1 <= len(timed(found[0])) < len(found[0].candidates)


def test_a_budget_ends_the_wait_for_a_busy_device():
    with search.exclusive_device(convsel.ConvolutionLayer("numpy").device):
        assert convsel.tune(SMALL, seconds=0.2, device="numpy")[0].source == "heuristic"


def test_a_race_sees_through_drift_and_drops_the_hopeless():
    class Drifting:
        calls = itertools.count()

        def seconds(self, run, span):
            return run * (2 if next(self.calls) // 7 % 2 else 1)

    timer = InterleavedTimer(Drifting(), 0)
    for name, seconds in {"a": 1.1, "b": 1.0, "c": 20.0}.items():
        timer.add(name, seconds)
    assert list(timer.active) == ["a", "b"]
    for _ in range(21):
        timer.time_round()
    timings = timer.timings()
    assert timings["a"].seconds / timings["b"].seconds == pytest.approx(1.1)
    assert timings["c"] == Timing(20.0, 0.1)


def test_a_device_times_one_thing_at_a_time(monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    spans = []

    def record(self):
        start = time.monotonic()
        time.sleep(0.05)
        spans.append((start, time.monotonic()))

    monkeypatch.setattr(search._Search, "run", record)
    with ThreadPoolExecutor(3) as pool:
        convsel.tune([replace(SMALL, batch=n) for n in (1, 2, 3)], device="numpy", executor=pool)
    assert len(spans) == 3 and all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(spans)))


@pytest.mark.parametrize("keywords", [{"mode": "slow"}, {"seconds": 0}, {"method": "magic"}])
def test_bad_arguments_are_named(keywords):
    with pytest.raises(convsel.ArgumentError, match=r"slow|seconds|magic"):
        convsel.tune(SMALL, **keywords)


def test_a_change_to_one_methods_kernels_keeps_the_records_of_the_others(device, plant):
    p, limits = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1"), {"device": device}
    for method in ("gemm", "fft"):
        convsel.tune(p, mode="rapid", method=method, **limits)

    def timed():
        selection = convsel.explain(p, **limits)
        return {each.method for each in selection.candidates if each.measured_seconds}, selection

    assert timed()[0] == {"GEMM", "FFT"}
    plant("fft/butterflies.h", "// Mixed-radix", "// Changed: mixed-radix")
    methods, selection = timed()
    assert methods == {"GEMM"} and "as their kernels have changed" in selection.reason
