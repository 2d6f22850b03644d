"""An exception at any point frees no memory that a kernel still uses, and ends a long run soon."""

import copy
import itertools
import pickle
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import convsel
from tests.cases import data, problem
from tests.interrupts import interrupted_after, repeat_until_interrupted

pytestmark = pytest.mark.opencl

SLOW = problem("src=1x64x128x128 filters=64x3x3 pad=1,1,1,1")
ENDLESS = "src=1x1x4000x4000 filters=1x1501x1501"


def interrupt_at(step, call, again=False):
    """Raise at the `step`-th line that convsel runs, and `again` in the handler of that.

    Returns whether the call had so many.
    """
    lines = itertools.count()

    def on_line(frame, event, argument):
        if "convsel" not in frame.f_globals.get("__name__", ""):
            return None
        # A signal is never handled between a `with` block's last line and its exit.
        if event == "line" and frame.f_lineno > seen.get(frame, 0) and next(lines) == step:
            sys.setprofile(on_call if again else None)
            raise KeyboardInterrupt
        seen[frame] = max(seen.get(frame, 0), frame.f_lineno)
        return on_line

    def on_call(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "wait_for_host_memory":
            raise KeyboardInterrupt

    seen = {}
    sys.settrace(on_line)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
        sys.setprofile(None)
        seen.clear()
    return False


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("through", ["run", "map"])
def test_arrays_outlive_the_kernels_whichever_line_is_interrupted(device, through, again):
    x, w, b = data(SLOW)
    layer = convsel.configure(SLOW, method="direct", device=device)
    expected = layer.run(x, weights=w, biases=b)
    for step in itertools.count():
        arrays = [x.copy(), np.empty_like(expected)]
        owners = [weakref.ref(each) for each in arrays]
        calls = {
            "run": lambda own=arrays: layer.run(own[0], weights=w, out=own[1]),
            "map": lambda own=arrays: list(layer.map(own[:1])),
        }
        was_interrupted = interrupt_at(step, calls[through], again)
        arrays.clear()
        if any(owner() is None for owner in owners[: 1 + (through == "run")]):
            others = [np.full_like(expected, 7) for _ in range(3)]
            device.sync()
            assert all((each == 7).all() for each in others)
        assert again or not device.host_memory
        if not was_interrupted:
            break
    assert step > 20
    np.testing.assert_array_equal(layer.run(x), expected)
    assert not device.host_memory


def test_a_run_that_a_timer_interrupts_leaves_other_arrays_alone(device):
    x, w, b = data(SLOW)
    layer = convsel.configure(x, w, b, None, convsel.PadStrideInfo(1, 1, 1, 1), device=device)
    expected = layer.run()
    for delay in np.linspace(1e-4, 5e-3, 40):
        repeat_until_interrupted(lambda: layer.run(x.copy()), delay)
        others = [np.full_like(expected, 7) for _ in range(3)]
        device.sync()
        assert all((each == 7).all() for each in others)
    np.testing.assert_array_equal(layer.run(), expected)


@pytest.mark.parametrize("resident", [False, True])
def test_a_run_of_hours_ends_within_two_seconds_of_an_interrupt(device, resident):
    p = problem(ENDLESS)
    x, w, b = data(p)
    layer = convsel.configure(x, w, b, method="direct", device=device)
    layer.prepare()
    src = convsel.Tensor.from_numpy(x, device=device) if resident else x
    for delay in (1.5, 0.3):  # a driver may still compile at the first launch
        start = time.monotonic()
        with pytest.raises(KeyboardInterrupt), interrupted_after(delay):
            layer.run(src)
        device.sync()
    assert time.monotonic() - start < delay + 2


def test_a_process_can_end_while_its_kernels_run(device):
    script = (
        "import numpy as np, convsel; x = np.ones((1, 64, 256, 256), 'f');"
        "layer = convsel.configure(convsel.Tensor.from_numpy(x), np.ones((64, 64, 3, 3), 'f'));"
        "[layer.run() for _ in range(20)]"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_what_lives_on_a_device_says_why_it_cannot_be_pickled(opencl_case, duplicate):
    for thing, way_out in (
        (opencl_case.layer(), "reshaped_weights"),
        (opencl_case.tensor(opencl_case.x), "numpy"),
    ):
        with pytest.raises(convsel.ConvselError, match=way_out) as caught:
            duplicate(thing)
        assert isinstance(caught.value, TypeError)
