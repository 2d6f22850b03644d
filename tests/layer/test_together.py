import numpy as np
import pytest

import convsel
from convsel.reference.accuracy import Contract
from tests.cases import data, problem

TEXT = "src=1x4x6x6 filters=8x1x1"


def test_each_form_of_problem_gives_its_layer(device):
    p = problem(TEXT)
    x, w, b = data(p)
    given = [p, TEXT, {"src": x, "weights": w, "biases": b, "device": "numpy"}]
    first, second, third = convsel.configure_all(iter(given), device=device)
    assert (first.device, second.device, third.device.name) == (device, device, "numpy")
    for y in (first.run(x, weights=w, biases=b), second.run(x, weights=w, biases=b), third.run()):
        Contract(p, x, w, b).check(np.asarray(y))
    assert convsel.configure_all([]) == []


@pytest.mark.parametrize("bad", [3, "src=1x4", {"weights": (1, 1, 1, 1)}])
def test_a_bad_problem_is_named_by_its_number(bad):
    with pytest.raises(convsel.ArgumentError, match="in problem 1 of configure_all"):
        convsel.configure_all([TEXT, bad], device="numpy")


def test_a_lone_problem_is_refused():
    with pytest.raises(convsel.ArgumentError, match="takes a list"):
        convsel.configure_all(TEXT)
