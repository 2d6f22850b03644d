"""Replaying a trace gives what the traced code would, or says that it cannot."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from convsel.plan.sizes import ceil_div, even_piece
from convsel.plan.symbolic import SizeTrace, derive, largest, nominal, value_in


def table(size):
    if size == 13:
        raise ValueError
    return np.arange(size) % 7


def work(height, width):
    rows = (height + 2 - 3) // 2 + 1
    if rows > 4 and width % 3:
        rows = rows * 1 - 0 * width + int(width > 20)
    try:
        length = derive(len, derive(table, width))
    except ValueError:
        length = -1
    kept = len(range(height)) if height < 3 else 0
    return (
        rows,
        largest(rows, width),
        even_piece(width, 8),
        ceil_div(5 - height, width),
        length,
        kept,
    )


def record(sizes, function=work):
    trace = SizeTrace(sizes)
    with trace.recording():
        symbols = [derive(tuple.__getitem__, trace.inputs, i) for i in range(len(sizes))]
        for each in symbols:
            trace.set_nominal(each, 100)
        return trace, function(*symbols)


@given(*[st.tuples(st.integers(1, 40), st.integers(1, 40))] * 2)
def test_a_replay_is_right_whenever_its_guards_hold(first, second):
    trace, results = record(first)
    assert value_in(trace.replay(first), results) == work(*first)
    if values := trace.replay(second):
        assert value_in(values, results) == work(*second)


def test_sizes_that_take_the_same_branches_share_a_trace():
    trace, _ = record((20, 22))
    assert trace.replay((31, 25)) and not trace.replay((31, 24)) and not trace.replay((31, 13))


def test_a_nominal_size_ignores_the_example_unless_a_guard_fixes_it():
    def estimate(height, width):
        return width == 8 and nominal(height * width + 1)

    assert record((3, 8), estimate)[1] == record((50, 8), estimate)[1] == 801


def test_a_size_cannot_slip_past_its_guards_as_a_key_or_as_text():
    with pytest.raises(TypeError, match="key"):
        record((3,), lambda size: {size: 1})
    for show in (str, "{:,}".format, float, lambda size: np.array([size], np.int32)):
        trace, _ = record((3,), show)
        assert trace.replay((3,)) and not trace.replay((4,))


def test_constants_that_are_equal_but_differ_stay_apart():
    constants = [0.0, -0.0, (1,), (1.0,)]
    trace = SizeTrace(3)
    with trace.recording():
        derived = [derive("{} {}".format, trace.inputs, each) for each in constants]
    values = trace.replay(4)
    assert [value_in(values, each) for each in derived] == [f"4 {each}" for each in constants]
