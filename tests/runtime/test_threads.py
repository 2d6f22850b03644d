"""The limit on a CPU device's threads."""

import math

import numpy as np
import pytest

import convsel
from convsel.runtime import threads
from convsel.runtime.cache import clear_cache
from convsel.runtime.opencl.launches import Launcher
from tests.cases import METHODS, data, problem
from tests.interrupts import repeat_until_interrupted

pytestmark = pytest.mark.opencl


@pytest.fixture(autouse=True)
def no_limit(monkeypatch):
    monkeypatch.setattr(threads, "_limit", None)
    monkeypatch.delenv("CONVSEL_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield
    clear_cache()


@pytest.fixture
def work_groups(monkeypatch):
    """The number of work-groups of each launch that shares its work out among threads."""
    counts, start = [], Launcher.start

    def counting(self, launches, *arguments, **keywords):
        counts.extend(math.prod(each.launch.groups) for each in launches if each.launch.shares)
        return start(self, launches, *arguments, **keywords)

    monkeypatch.setattr(Launcher, "start", counting)
    return counts


@pytest.mark.parametrize("method", METHODS)
def test_a_call_after_the_limit_has_one_work_group(device, work_groups, method):
    p = problem("src=2x8x24x24 filters=16x3x3")
    x, w, b = data(p)
    convsel.conv2d(x, w, b, method=method)
    units = device.facts.compute_units
    work_groups.clear()
    convsel.set_num_threads(1)
    convsel.testing.assert_close(convsel.conv2d(x, w, b, method=method), p, x, w, b)
    if device.facts.kind == "cpu":
        assert set(work_groups) == {1}
    convsel.set_num_threads(10**6)
    assert device.facts.compute_units == units


def test_the_function_beats_both_variables_and_ours_beats_openmps(monkeypatch):
    assert convsel.get_num_threads() == threads.available_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert convsel.get_num_threads() == 5
    monkeypatch.setenv("CONVSEL_NUM_THREADS", "3")
    assert convsel.get_num_threads() == 3
    convsel.set_num_threads(np.int64(7))
    assert convsel.get_num_threads() == 7


@pytest.mark.parametrize("n", [0, -1, 1.5, "2", True, None])
def test_a_bad_number_is_refused(n):
    with pytest.raises(convsel.ArgumentError, match="positive whole number"):
        convsel.set_num_threads(n)


def test_a_bad_variable_is_named_unless_it_is_openmps(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert convsel.get_num_threads() == threads.available_cores()
    monkeypatch.setenv("CONVSEL_NUM_THREADS", "many")
    with pytest.raises(convsel.ArgumentError, match="CONVSEL_NUM_THREADS"):
        convsel.get_num_threads()


def test_reading_the_limit_loses_no_interrupt(monkeypatch):
    for name in "CONVSEL_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    for _ in range(300):
        repeat_until_interrupted(convsel.get_num_threads, 2e-4)
