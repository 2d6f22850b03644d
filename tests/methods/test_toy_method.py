"""A new method takes a folder, its kernels and one line of the registry."""

from dataclasses import replace

import pytest

import convsel
from convsel.methods.registry import METHODS
from convsel.selection.constraints import Constraints
from convsel.selection.profiles import nearest_profile
from convsel.selection.selector import select
from convsel.selection.tuning_data import TuningData
from tests.cases import data, problem
from tests.methods import toy

P = problem("src=2x5x9x8 filters=6x3x3 pad=1,1,1,1")


@pytest.fixture(autouse=True)
def registered():
    METHODS.append(toy.METHOD)
    yield
    METHODS.remove(toy.METHOD)


@pytest.mark.parametrize("target", ["cpu", "nvidia-h100", "mali-g76"])
def test_it_is_explained_and_does_not_win_for_having_no_prices(target):
    selection = convsel.explain(P, target=target)
    assert selection.method != "TOY" and "TOY" in str(selection)
    last = selection.candidates[-1]
    assert (last.method, last.estimated_seconds) == ("TOY", None)
    deep = convsel.explain(problem("src=1x64x9x9 filters=8x3x3"), target=target)
    assert convsel.Rejection("TOY", "it is a toy") in deep.rejections


def test_it_wins_once_a_calibration_finds_it_quick(device):
    shipped = nearest_profile(device.facts)
    evidence = TuningData(profile=replace(shipped, prices=shipped.prices | {"toy.product": 1e-15}))
    assert select(P, device.facts, Constraints(), evidence).selection.method == "TOY"


@pytest.mark.parametrize("on_numpy", [False, True])
def test_it_runs(device, on_numpy):
    x, w, b = data(P)
    layer = convsel.configure(P, method="toy", device="numpy" if on_numpy else device)
    convsel.testing.assert_close(layer.run(x, weights=w, biases=b), P, x, w, b)
    assert layer.method == "TOY"


def test_it_is_pinned_and_traced(device):
    name = f"toy_4_for_{device.facts.kind}s_wg64"
    trace = convsel.configure(
        *data(P), conv_info=convsel.PadStrideInfo(1, 1, 1, 1), variant=name
    ).trace()
    assert [(stage.kernel, stage.local_size) for stage in trace.stages] == [("toy", (64,))]
    assert trace.first_departure is None and "dst" in trace.buffers


def test_it_is_tuned(device, cache):
    (selection,) = convsel.tune(P, method=["toy", "direct"], device=device)
    timed = [each.variant for each in selection.candidates if each.measured_seconds]
    assert selection.source == "tuned" and sum(name.startswith("toy_") for name in timed) >= 2


def test_it_is_fuzzed(device):
    result = convsel.fuzz(2, method="toy", device=device)
    assert result and result.runs >= 2 and all(name.startswith("toy_") for name in result.variants)
